"""Finding a model's format, and making one from a `response_template`."""

import json
import os
from pathlib import Path

import pytest
import toy_model
from dialects import DIALECTS
from replies import TOOLS, full_reply, reader, summary, tokenizer_for
from transformers import PreTrainedTokenizerFast

from streamkit import Arguments, Turn, UsageError, parse
from streamkit.formats import detect_format, from_response_template
from streamkit.testing import check_chunking

# Real chat templates are other people's, so they are not kept here.
TEMPLATES = Path(os.environ.get("STREAMKIT_TEMPLATES", "../shared/templates"))
FORMAT_OF = {
    "apertus": "apertus",
    "cohere": "cohere2-moe",
    "deepseek-v3": "deepseek-v3",
    "deepseek-v31": "deepseek-v3.1",
    "deepseek-v32": "deepseek-v3.2",
    "deepseek-v4": "deepseek-v4",
    "deepseek-v41": "deepseek-v4.1",
    "gemma4": "gemma-4-31b gemma-4-e2b",
    "gigachat3": "gigachat-3.1",
    "glm": "glm-4.5 glm-4.7 glm-5.3 laguna",
    "harmony": "gpt-oss",
    "hermes": "qwen2.5 qwen3 qwen3-thinking-2507 granite-4.1",
    "inkling": "inkling inkling-2",
    "k2-horizon": "k2-horizon",
    "kimi-k2": "kimi-k2 kimi-k2.5",
    "kimi-k3": "kimi-k3",
    "lfm2": "lfm2.5",
    "llama3-json": "llama-3.1",
    "minicpm5": "minicpm5",
    "minimax-m2": "minimax-m2",
    "minimax-m3": "minimax-m3",
    "mistral": "ministral-3 mistral-large-4 mistral-nemo",
    "muse": "muse-spark",
    "olmo3": "olmo-3",
    "pythonic": "llama-3.2-pythonic llama-4-pythonic",
    "qwen3-coder": "qwen3-coder qwen3.5 qwen3.6 nemotron-3.5",
    "seed-oss": "seed-oss",
    "solar-open": "solar-open",
}
ARGUMENTS = {"path": "a <b\n'c\" 🌧", "count": 2, "tags": ["x", "1"], "name": {"at": [1.5]}}


@pytest.mark.parametrize(
    ("name", "stem"), [(name, stem) for name, stems in FORMAT_OF.items() for stem in stems.split()]
)
def test_a_real_template_is_detected_and_read_back(name, stem):
    file = next(TEMPLATES.glob(f"*/{stem}.jinja"), None)
    if file is None:
        pytest.skip("set STREAMKIT_TEMPLATES to a folder of folders of chat templates")
    template = file.read_text("utf-8")
    format = detect_format(chat_template=template)
    assert format.name == name

    # These two templates do not write the literals that their models do.
    arguments = {"llama-3.2-pythonic": {"count": 2}, "llama-4-pythonic": {"path": "a"}}
    arguments = arguments.get(stem, ARGUMENTS)
    as_string = name in ("deepseek-v3", "deepseek-v31")
    function = {"name": "edit", "arguments": json.dumps(arguments) if as_string else arguments}
    call = {"id": format.history_id("edit", 0, "call_1"), "type": "function", "function": function}
    reply = {"role": "assistant", "content": "", "tool_calls": [call]}
    reply |= dict.fromkeys(("reasoning_content", "thinking"), "Hm.")
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=toy_model.byte_level(), bos_token="<s>")
    tokenizer.eos_token = format.ends if isinstance(format.ends, str) else format.ends[0]
    tools = [{**tool, "function": {**tool["function"], "description": "d"}} for tool in TOOLS]
    options = {"tools": tools, "chat_template": template, "tokenize": False}
    options |= {"enable_thinking": True, "thinking": name != "deepseek-v31"}
    user = {"role": "user", "content": "Go."}
    prompt = tokenizer.apply_chat_template([user], add_generation_prompt=True, **options)
    whole = tokenizer.apply_chat_template([user, reply], **options)
    prompt = os.path.commonprefix([prompt, whole])  # noqa: RUF071 (these are texts, not paths)
    got = summary(parse(whole.removeprefix(prompt), Turn(format, prompt=prompt, tools=TOOLS)))
    assert got["calls"] == [{"name": "edit", "arguments": arguments}]
    assert (got["reasoning"].strip(), got["text"]) == ("Hm." * ("Hm." in whole), "")


def test_a_tokenizer_and_its_folder_are_detected_alike(tmp_path):
    tokenizer = toy_model.for_chat()
    tokenizer.save_pretrained(tmp_path / "deepseek-v4")
    assert detect_format(tokenizer).name == detect_format(tmp_path / "deepseek-v4").name == "hermes"


SIGNS = '<tool_call>{"arguments": ...'


def test_a_config_may_be_saved_on_windows_and_hold_nulls(tmp_path):
    config = {"chat_template": SIGNS, "added_tokens_decoder": None}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config), "utf-16")
    assert detect_format(tmp_path).name == "hermes"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("chat_template.jinja", SIGNS.encode("utf-16"), "utf-8"),
        ("tokenizer_config.json", b"[]", "Expected `object`"),
        ("tokenizer.json", b"version https://git-lfs", "line 1"),
    ],
)
def test_an_unreadable_file_is_named(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=f"{name} cannot be read.*{cause}"):
        detect_format(tmp_path)


def test_a_vocabulary_is_enough_where_its_tokens_are_distinct():
    assert detect_format(tokenizer_for("inkling")).name == "inkling"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hermes", "No known format fits"),
        ("deepseek-v4", "ambiguous.*deepseek-v32 and deepseek-v4"),
    ],
)
def test_detection_never_guesses(name, message):
    with pytest.raises(UsageError, match=message + ".*--format"):
        detect_format(tokenizer_for(name))


def response_template(calls):
    fields = {
        "thinking": {"open": "<r>", "close_pattern": r"</r>\s*"},
        "content": {"close": "<eot>"},
    }
    return {"start_anchor": "<bot>", "fields": fields | {"tool_calls": {"repeats": True, **calls}}}


NAMED = {"type": "function", "function": {"name": "{name}", "arguments": "{content}"}}
TAGS = {"tag_pattern": r"<p (?P<key>\w+)>(?P<value>.*?)</p>"}


@pytest.mark.parametrize(
    ("calls", "written"),
    [
        (
            {"open": "<c>", "content": "json", "transform": {"function": "{content}"}},
            '<c>{"name": "get_weather", "arguments": {"city": "Oslo", "days": 2}}',
        ),
        (
            {"open_pattern": r"\s*<c (?P<name>\w+)>", "content": "json", "transform": NAMED},
            '<c get_weather>{"city": "Oslo", "days": 2}',
        ),
        (
            {
                "open_pattern": r"<(?:c|call) (?P<name>[^>]+)>",
                "content": "xml-inline",
                "content_args": TAGS,
                "transform": NAMED,
            },
            "<call get_weather><p city>Oslo</p><p days>2</p>",
        ),
        (
            {
                "open": "<c>",
                "content": "python-call-list",
                "transform_each": True,
                "transform": {"function": {"name": "{name}", "arguments": "{arguments}"}},
            },
            "<c>[get_weather(city='Oslo', days=2)]",
        ),
    ],
)
def test_a_response_template_reads_as_transformers_has_it_and_streams(calls, written):
    tokenizer = toy_model.for_chat(template="No markers.")
    tokenizer.response_template = response_template(calls | {"close": "</c>"})
    output = f"why</r>Hi{written}</c><eot>"
    stages = reader(Turn(detect_format(tokenizer), prompt="<bot><r>", tools=TOOLS))
    theirs = tokenizer.parse_response(output, prefix="<bot><r>", tools=TOOLS)
    functions = [call["function"] for call in theirs["tool_calls"] for call in _listed(call)]
    assert functions == [{"name": "get_weather", "arguments": {"city": "Oslo", "days": 2}}]
    expected = {"reasoning": theirs["thinking"], "text": theirs["content"], "calls": functions}
    assert summary(check_chunking(stages, output)) == expected
    assert Arguments("s") in stages.run(output)


def _listed(value):
    return value if isinstance(value, list) else [value]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (response_template({"open": "<c>", "content": "kv-lines"}), "kv-lines"),
        (response_template({"open_pattern": r"<\d+>", "content": "json"}), "too general"),
        (response_template({"open_pattern": "(?s)<c>", "content": "json"}), "a flag"),
        ({"fields": {"score": {}}}, "'score'"),
        ({}, "malformed"),
    ],
)
def test_a_response_template_that_cannot_be_streamed_is_refused(spec, cause):
    with pytest.raises(UsageError, match=cause):
        from_response_template(spec)


def test_a_variant_is_a_respelling():
    mine = detect_format(toy_model.for_chat()).variant("mine", {"tool_call": "act"})
    output = DIALECTS["hermes"].write(**full_reply("hermes")).replace("tool_call", "act")
    assert summary(parse(output, Turn(mine, tools=TOOLS))) == full_reply("hermes")
