"""Dialects, recoveries and start states, beyond the well-formed replies of test_guarantees."""

import pytest
from dialects import DIALECTS
from replies import TOOLS, reader, summary, tool

from streamkit import Call, MalformedCallError, Turn, UsageError, parse
from streamkit.formats import FORMATS, Calls, Format, JsonArguments, Think, get_format
from streamkit.formats.registry import ALIASES
from streamkit.testing import check_chunking

OSLO = [{"name": "get_weather", "arguments": {"city": "Oslo"}}]
JSON = '{"name": "get_weather", "arguments": {"city": "Oslo"}}'
INVOKE = '<｜DSML｜invoke name="get_weather">{}</｜DSML｜invoke>'
DSML = f"<｜DSML｜tool_calls>\n{INVOKE}\n</｜DSML｜tool_calls>"


def read(format, output, **turn):
    return summary(check_chunking(reader(Turn(format, **{"tools": TOOLS, **turn})), output))


@pytest.mark.parametrize(
    ("format", "output"),
    [
        ("hermes", f"<tool_call>\n{JSON}"),
        ("hermes", f"<tool_call>\n{JSON[:-1]}\n</tool_call>"),
        ("hermes", f"<tool_call>\n{JSON}}}\n</tool_call></tool_call><|im_end|>\n"),
        ("hermes", '<tool_call>{"name": "get_weather", "arguments": "{\\"city\\": \\"Oslo\\"}"}'),
        ("hermes", f"<think>\n<tool_call>{JSON}</tool_call>\n</think>"),
        (
            "qwen3-coder",
            "<tool_call><function=get_weather><parameter=city>Oslo</parameter></tool_call>",
        ),
        ("qwen3-coder", "<tool_call>\n<function=get_weather>\n<parameter=city>\nOslo\n</function>"),
        ("deepseek-v4", DSML.format('{"city": "Oslo"}')),
        ("deepseek-v4", DSML.format('<｜DSML｜parameter name="city">Oslo</｜DSML｜parameter>')),
        (
            "deepseek-v32",
            DSML.format(
                '<｜DSML｜parameter name="input" string="false">'
                '{"city": "Oslo"}</｜DSML｜parameter>'
            ),
        ),
        (
            "kimi-k2",
            '<|tool_call_begin|>functions.get_weather<|tool_call_argument_begin|>{"city":"Oslo"}',
        ),
        (
            "glm",
            "<tool_call><tool_call>get_weather<arg_key>city</arg_key><arg_value>Oslo</arg_value></tool_call>",
        ),
        ("mistral", '[TOOL_CALLS]get_weather{"city": "Oslo"}</s>'),
        ("mistral", f"[TOOL_CALLS] [{JSON}]"),
        (
            "llama3-json",
            '{"type": "function", "name": "get_weather", "parameters": {"city": "Oslo"}}',
        ),
        ("pythonic", "[ get_weather( city = '''Osl\\x6f''', ), ]"),
        ("gemma4", '<|tool_call>get_weather{city:Oslo<|"|>}<tool_call|><|tool_response>'),
        ("gemma4", 'call:get_weather{city:<|"|>Oslo<|"|>}<tool_call|>'),
        ("harmony", ' to=get_weather<|channel|>analysis code<|message|>{"city":"Oslo"}<|call|>'),
        (
            "inkling",
            'get_weather<|content_invoke_tool_json|>{"args":{"city":"Oslo"}}<|end_message|>\n',
        ),
        (
            "hunyuan",
            "<tool_calls:x><tool_call:x>get_weather<arg_key:x>city</arg_key:x>"
            "<arg_value:x>Oslo</arg_value:x></tool_call:x></tool_calls:x>",
        ),
        ("k2-horizon", f"<ifm|tool_calls><ifm|tool_call>{JSON}</ifm|tool_call></ifm|tool_calls>"),
        ("mistral", "[TOOL_CALLS][{'name': 'get_weather', 'arguments': {'city': 'Oslo'}}]"),
        (
            "glm",
            "<tool_call>get_weather<arg_key><arg_key>city</arg_key><arg_value>Oslo</arg_value></tool_call>",
        ),
        ("harmony", '<|channel|>commentary? to=functions.get_weather,\n<|message|>{"city":"Oslo"}'),
        ("llama3-json", f"<|python_start|>{JSON}<|python_end|>"),
        ("xlam", f"```json\n[{JSON}]\n```"),
    ],
)
def test_a_dialect_or_a_slip_loses_nothing(format, output):
    assert read(format, output, start="turn") == {"reasoning": "", "text": "", "calls": OSLO}


@pytest.mark.parametrize(
    ("format", "output"),
    [
        ("hermes", "It ends with <tool_call>"),
        ("hermes", 'Use <tool_call>{"name": <function-name>}</tool_call>'),
        ("hermes", f"`<tool_call>{JSON}</tool_call>`"),
        ("hermes", "<|im_end|> is its stop token"),
        ("hermes", "\n \n"),
        ("qwen3-coder", "<function=other>\n</function>"),
        ("qwen4", "<function=get_time>\n</function>"),
        ("mistral", "Calls follow [TOOL_CALLS] there."),
        ("llama3-json", '{"name": "get_weather", "description": "A tool."}'),
        ("pythonic", "[get_weather(city) is one](a.md)"),
        ("inkling", "x" * 65),
        ("harmony", "No header at all."),
    ],
)
def test_what_is_no_call_stays_text(format, output):
    assert read(format, output) == {"reasoning": "", "text": output, "calls": []}


@pytest.mark.parametrize(
    ("format", "output", "cause"),
    [
        ("hermes", '<tool_call>{"name": "get_wea', "stopped before its end"),
        ("hermes", '<tool_call>{"name": "edit", "path": "a"}', "no 'arguments' key"),
        ("hermes", '<tool_call>{"arguments": {}}', "names no tool"),
        ("hermes", '<tool_call>{"name": "edit", "arguments": [1]}', "object of its arguments"),
        ("hermes", '<tool_call>{"name": "edit", "arguments": {"path": "\\d"}}', "invalid escape"),
        ("hermes", '<tool_call>{"name": "edit", "arguments": {"a": ' + "[" * 200, "nested more"),
        ("hermes", "<tool_call>{'name': 'edit', 'arguments': {}}", "key of its JSON"),
        ("harmony", "<|channel|>commentary to=functions.edit", "header has no end"),
        ("inkling", "<|content_text|>a<|end_message|><|message_model|>edit", "header has no end"),
        ("gemma4", "<|tool_call>call:edit", "stopped before"),
        ("kimi-k2", "<|tool_call_begin|>functions.edit", "stopped before"),
        ("deepseek-v31", "<｜tool▁call▁begin｜>edit<｜tool▁sep｜>oops", "object of its arguments"),
        ("pythonic", "[edit(count=(1))]", "not a literal"),
        ("pythonic", "[edit(tags=" + "[" * 200, "nested more"),
        ("pythonic", "[edit(path=os.getcwd())]", "not a literal"),
        ("deepseek-v4", DSML.format("<｜DSML｜parameter city>Oslo"), "tag is missing or malformed"),
        (
            "inkling",
            '<|content_invoke_tool_json|>{"name":"edit","args":{"path":"<|end_message|>',
            "stopped",
        ),
    ],
)
def test_an_unusable_call_is_an_error_that_names_the_cause(format, output, cause):
    with pytest.raises(MalformedCallError, match=cause):
        read(format, output)


def test_parse_keeps_what_came_before_an_error():
    with pytest.raises(MalformedCallError) as raised:
        parse('Hi<tool_call>{"name": "edit", "arguments": {"a', Turn("hermes", tools=TOOLS))
    assert raised.value.partial.text == "Hi"


@pytest.mark.parametrize(
    ("schema", "written", "value"),
    [
        ({"type": ["string", "null"]}, "None", None),
        ({"type": ["string", "null"]}, "none", "none"),
        ({"type": "integer"}, "1.5", "1.5"),
        ({"type": "integer"}, "007", "007"),
        ({"type": "integer"}, " 2.0 ", 2.0),
        ({"type": "boolean"}, "True", True),
        ({"enum": [1, "a"]}, "1", 1),
        ({"enum": ["1"]}, "1", "1"),
        ({"type": ["string", "object"]}, '{"a": 1} and so on', '{"a": 1} and so on'),
        (
            {"type": "object"},
            '{"a": "\n</parameter>\n</function>"}',
            {"a": "\n</parameter>\n</function>"},
        ),
        ({"type": "string"}, "<x>\n</function>\n</x>", "<x>\n</function>\n</x>"),
        ({"$ref": "#/properties/k"}, "[1]", [1]),
        ({"anyOf": [{}, {"type": "null"}]}, "12", 12),
        ({"allOf": [{"type": ["string", "integer"]}, {"type": "string"}]}, "12", "12"),
        ({}, '"quoted"', '"quoted"'),
    ],
)
def test_the_schema_types_a_raw_value(schema, written, value):
    output = f"<tool_call>\n<function=f>\n<parameter=k>\n{written}\n</parameter>\n</function>"
    (call,) = read("qwen3-coder", output, tools=[tool("f", k=schema)])["calls"]
    assert repr(call["arguments"]["k"]) == repr(value)


@pytest.mark.parametrize(
    ("format", "prompt", "reasoning", "text"),
    [
        (
            "hermes",
            "<|im_start|>user\nWhat is <think>?<|im_end|>\n<|im_start|>assistant\n",
            "",
            "a</think>b",
        ),
        ("hermes", "</think>x<|im_end|>\n<|im_start|>assistant\n<think>\nFirst, ", "a", "b"),
        ("hermes", "<|im_start|>assistant\nThe <think> tag", "", "a</think>b"),
        ("hermes", "ink>\n", "", "a</think>b"),
        ("minimax-m2", None, "a", "b"),
        ("minimax-m2", "[e~[\n]~b]ai\n<think>\n\n</think>", "", "a</think>b"),
        ("inkling", "<|message_model|><|content_thinking|>So", "a</think>b", ""),
    ],
)
def test_the_prompt_sets_the_start_state(format, prompt, reasoning, text):
    got = read(format, "a</think>b", prompt=prompt)
    assert (got["reasoning"], got["text"]) == (reasoning, text)


def test_layout_newlines_are_framing_and_other_whitespace_is_kept():
    output = f"<think>\n r\n</think>\n\n  a\n<tool_call>{JSON}</tool_call>\nb\n"
    assert read("hermes", output) == {"reasoning": " r", "text": "  a\nb\n", "calls": OSLO}


def test_a_closer_in_a_harmony_string_is_content():
    quoted = '\\"<|end|><|start|>assistant<|call|>'
    output = f'<|channel|>commentary to=functions.edit<|message|>{{"path": "{quoted}"}}<|call|>'
    assert read("harmony", output)["calls"][0]["arguments"] == {"path": quoted[1:]}


def test_a_free_text_invocation_is_text_with_a_diagnostic():
    message = parse("sh<|content_invoke_tool_text|>ls<|end_message|>", Turn("inkling", tools=TOOLS))
    assert (message.text, message.diagnostics[0].code) == ("ls", "free_text_invocation")


def test_tool_choice_none_reads_calls_as_text():
    output = f"<tool_call>{JSON}</tool_call>"
    assert read("hermes", output, tool_choice="none")["text"] == output


def test_ids_that_history_needs():
    output = "<|tool_call_begin|>get_time:3<|tool_call_argument_begin|>{}"
    assert parse(output, Turn("kimi-k2", tools=TOOLS)).calls[0].id == "functions.get_time:3"
    assert get_format("kimi-k2").history_id("f", 2, "call_x") == "functions.f:2"
    mistral = get_format("mistral")
    assert mistral.history_id("f", 0, "a1B2c3D4e") == "a1B2c3D4e"
    assert len(hashed := mistral.history_id("f", 0, "toolu_01")) == 9 and hashed.isalnum()


def test_parser_names_work_in_any_letter_case():
    assert get_format("Qwen3_Coder") is FORMATS["qwen3-coder"]
    for name, aliases in ALIASES.items():
        assert {get_format(alias.upper()).name for alias in aliases.split()} == {name}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "hermez"}, "Did you mean 'hermes'"),
        ({"format": "hf"}, "defined by each checkpoint"),
        ({"tools": {"name": "f"}}, "must be a list"),
        ({"tools": [TOOLS[0], {"type": "function"}]}, r"tools\[1\] has no name"),
        ({"tools": ["f"]}, r"tools\[0\] has no name"),
        ({"tools": [{"name": "f", "input_schema": "object"}]}, "schema of the tool 'f'"),
        ({"start": "thinking"}, "turn, reasoning, text"),
        ({"prompt": [1, 2]}, "must be text"),
    ],
)
def test_a_bad_turn_says_how_to_mend_it(options, message):
    with pytest.raises(UsageError, match=message):
        Turn(**{"format": "hermes", **options})


def test_a_user_can_define_a_format():
    calls = Calls("<<", "{name}:", JsonArguments(), end=">>")
    mine = Format("mine", Think("(hm)", "(ok)"), (calls,), ends="<eot>")
    message = parse('(hm)r(ok)t<<get_time: {"a": 1}>><eot>', Turn(mine, tools=TOOLS))
    assert (message.reasoning, message.text) == ("r", "t")
    assert message.calls == [Call("get_time", {"a": 1})]


@pytest.mark.parametrize(
    ("format", "missing"),
    [
        ("glm", "</tool_call>"),
        ("minimax-m2", "</invoke>\n"),
        ("deepseek-v4", "</｜DSML｜invoke>\n"),
        ("qwen3-coder", "</parameter>\n</function>\n"),
        ("qwen3-coder", "</function>\n</tool_call>\n<tool_call>\n"),
    ],
)
def test_a_missing_closer_does_not_swallow_the_next_call(format, missing):
    output = DIALECTS[format].write(calls=OSLO * 2).replace(missing, "", 1)
    assert read(format, output, start="turn") == {"reasoning": "", "text": "", "calls": OSLO * 2}


@pytest.mark.parametrize(
    ("format", "output", "arguments"),
    [
        (
            "gemma4",
            '<|tool_call>call:edit{a:12 St, f(x)<|"|>,my key:1}',
            {"a": "12 St, f(x)", "my key": 1},
        ),
        ("gemma4", "<|tool_call>call:edit{a:/tmp/x,b:[c,2]}", {"a": "/tmp/x", "b": ["c", 2]}),
        ("gemma4", "<|tool_call>call:edit<tool_call|>", {}),
        ("deepseek-v31", "<｜tool▁call▁begin｜>edit<｜tool▁sep｜><｜tool▁call▁end｜>", {}),
        ("harmony", "<|channel|>commentary to=functions.get_time<|message|><|call|>", {}),
        (
            "qwen3-coder",
            "<function=get_weather>\n<parameter=city>\n<parameter=days>\n2\n</function>",
            {"city": "", "days": 2},
        ),
    ],
)
def test_arguments_with_parts_left_out(format, output, arguments):
    got = read(format, output)
    assert (got["text"], [call["arguments"] for call in got["calls"]]) == ("", [arguments])


def test_a_fence_right_after_a_call_still_quotes():
    call = f"<tool_call>{JSON}</tool_call>"
    got = read("hermes", f"{call}\n```\n{call}\n```\n{call}")
    assert (got["text"], got["calls"]) == (f"```\n{call}\n```", OSLO * 2)


@pytest.mark.parametrize(
    ("format", "prompt", "output", "reasoning"),
    [
        ("mistral", "[/INST]", "[THINK]a</think>[/THINK]b", "a</think>"),
        (
            "harmony",
            "<|start|>assistant",
            "<|channel|>analysis?<|message|>a<|channel|>final<|message|>b",
            "a",
        ),
        ("gemma4", "<|channel>thought\n<channel|>", "<|channel>thought\n<channel|>b", ""),
    ],
)
def test_reasoning_ends_where_it_should(format, prompt, output, reasoning):
    assert read(format, output, prompt=prompt) == {"reasoning": reasoning, "text": "b", "calls": []}


@pytest.mark.parametrize(("output", "text"), [("3.14", "3.14"), ("get_w", "")])
def test_a_cut_first_word_is_kept_unless_it_may_be_a_tool(output, text):
    assert parse(output, Turn("inkling", tools=TOOLS), finish="length").text == text


@pytest.mark.parametrize(
    ("format", "output", "text"),
    [
        ("inkling", "\n<|content_text|>Hi<|end_message|>", "Hi"),
        ("inkling", "\n  Hi there", "\n  Hi there"),
        ("harmony", "\n<|channel|>final<|message|>Hi", "Hi"),
        ("ernie45", "<response>\nHi\n</response>\n", "Hi"),
    ],
)
def test_white_space_around_framing_is_no_text(format, output, text):
    assert parse(output, Turn(format, tools=TOOLS, start="turn")).text == text
    assert read(format, output, start="turn")["text"] == text
