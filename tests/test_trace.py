"""Traces, and `streamkit trace`. tests/interactive steps through the page in a browser."""

import json
import re
from importlib.resources import files

import anyio
import pytest
import toy_model
from aiostream import pipe
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from replies import reader, redact

from streamkit import Finish, MalformedCallError, StreamError, Text, Turn, UsageError
from streamkit.cli import main
from streamkit.stages import decode, keep_alive, parse_sse, sanitize, serialize, stop_at
from streamkit.trace import Decision, Trace, chunks_of, log

TOOLS = [{"name": "get_weather", "input_schema": {"properties": {"days": {"type": "integer"}}}}]
CALL = '<tool_call>\n{"name": "get_weather", "arguments": {"days": 2}}\n</tool_call>'
OUTPUT = f"<think>\nRain?\n</think>\n\nIf 1 <2, yes.\n{CALL}"


def events(format="hermes", **options):
    return reader(Turn(format, tools=TOOLS, **options))


FRAMES = events() | serialize("anthropic", model="m", id="msg_1")


def held(trace, place):
    return [moment.stages[place].held for moment in trace.moments]


def decisions(trace, place):
    return [one for moment in trace.moments for one in moment.stages[place].decisions]


def emitted(trace, place):
    return [item for moment in trace.moments for item in moment.stages[place].emitted]


async def sentences(chunks):
    buffer = ""
    async for chunk in chunks:
        *whole, buffer = re.split(r"(?<=\.)", buffer + chunk)
        for sentence in whole:
            yield sentence
    yield buffer


async def unchanged(items):
    async for item in items:
        yield item


def test_a_tool_name_is_held_and_then_reclassified():
    rest = ["<|content_invoke_tool_json|>", '{"name":"get_weather","args":{}}', "<|end_message|>"]
    trace = Trace.of(events("inkling", prompt="<|message_model|>"), ["get", "_weather", *rest])
    assert held(trace, 0)[:3] == ["get", "get_weather", ""]
    assert trace.moments[1].stages[0].newly_held == "_weather"
    assert trace.moments[2].stages[0].decisions == [Decision("get_weather", "call header", False)]


def test_held_text_is_released_or_becomes_markup():
    trace = Trace.of(events(), ["<", "think><b>", "</", "b>"])
    assert decisions(trace, 0) == [
        Decision("<", "markup", False),
        Decision("</", "reasoning", True),
    ]


def test_a_name_and_a_typed_value_show_as_held_until_they_are_whole():
    assert "get_weather" in held(Trace.of(events(), chunks_of(CALL)), 1)
    call = "<tool_call>\n<function=get_weather>\n<parameter=days>\n12\n</parameter>\n</function>"
    trace = Trace.of(events("qwen3-coder"), chunks_of(call, 1))
    assert {"1", "12", "12\n</parameter>"} <= set(held(trace, 1))
    assert Decision("12", "arguments", True) in decisions(trace, 1)


def test_part_of_a_character_is_held():
    tokenizer = toy_model.byte_level()
    trace = Trace.of(decode(tokenizer), [[id] for id in tokenizer.encode("€").ids])
    assert held(trace, 0) == ["\\xe2", "\\xe2\\x82", "", ""]
    assert decisions(trace, 0) == [Decision("\\xe2\\x82", "raw text", False)]


def test_a_users_lookahead_is_seen():
    trace = Trace.of(redact, ["a sec", "ret, a se", "ed"])
    assert held(trace, 0) == ["sec", "se", "", ""]
    assert [(one.text, one.released) for one in decisions(trace, 0)] == [
        ("sec", False),
        ("se", True),
    ]


def test_a_users_own_buffer_is_inferred():
    trace = Trace.of(sentences, ["One", " two", ". Th", "ree"])
    assert held(trace, 0) == ["One", "One two", " Th", " Three", ""]
    assert [moment.stages[0].newly_held for moment in trace.moments][:4] == [
        "One",
        " two",
        " Th",
        "ree",
    ]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from([*chunks_of(OUTPUT), CALL, "</think>", "STOP"]), max_size=30))
def test_tracing_changes_no_output(chunks):
    pipeline = events() | stop_at("STOP") | unchanged
    trace = Trace(pipeline)
    outputs, errors = ([], []), [None, None]
    for at, one in enumerate((pipeline, trace.pipeline)):
        try:
            outputs[at].extend(one.run(chunks))
        except MalformedCallError as error:
            errors[at] = error
    assert outputs[0] == outputs[1] == emitted(trace, 3)
    assert repr(errors[0]) == repr(errors[1]) and trace.error is errors[1]


async def test_a_stream_is_traced_with_tasks_and_aiostream_operators():
    trace = Trace(
        events() | pipe.skip(0) | serialize("anthropic", model="m") | keep_alive("anthropic")
    )
    async with trace.pipeline.stream(chunks_of(OUTPUT)) as stream:
        frames = [frame async for frame in stream]
    assert emitted(trace, 3) == emitted(trace, 4) == frames
    assert [moment.item for moment in trace.moments] == [*chunks_of(OUTPUT), None]


async def test_leaving_a_traced_stream_closes_the_source_and_decides_nothing():
    closed = []

    async def source():
        try:
            yield "a sec"
            yield "x sec"
            await anyio.sleep_forever()
        finally:
            closed.append(True)

    trace = Trace(redact)
    with anyio.move_on_after(0.01):
        async with trace.pipeline.stream(source()) as chunks:
            [chunk async for chunk in chunks]
    assert closed and trace.error is None
    assert held(trace, 0) == ["sec", "sec"]


def test_time_goes_to_the_stage_that_spent_it(monkeypatch):
    now = [0]
    monkeypatch.setattr(log, "perf_counter", lambda: now[0])

    def source():
        for chunk in "ab":
            now[0] += 100
            yield chunk

    async def slow(items):
        async for item in items:
            now[0] += isinstance(item, Text)
            yield item

    assert Trace.of(events() | slow | unchanged, source()).seconds == [0, 0, 2, 0]


def test_errors_are_kept_also_when_serialize_writes_them():
    def failing():
        yield "<thi"
        raise StreamError("The engine died.")

    assert isinstance(Trace.of(events(), [CALL[:50]]).error, MalformedCallError)
    trace = Trace.of(FRAMES, failing())
    assert str(trace.error) == "The engine died."
    assert b"The engine died." in trace.moments[-1].stages[2].emitted[-1].wire


def test_a_diagnostic_is_listed_once():
    trace = Trace.of(events() | unchanged, ["Hi.", CALL.replace("get_weather", "other")])
    assert [(index, found.code) for index, found in trace.diagnostics] == [(1, "unknown_tool")]


def test_a_trace_holds_one_run():
    with pytest.raises(UsageError, match="one run"):
        list(Trace.of(FRAMES, ["a"]).pipeline.run(["b"]))


def test_long_held_text_is_kept_by_its_end():
    trace = Trace.of(sentences, [*["word "] * 1000, "."])
    assert max(map(len, held(trace, 0))) == log.MAX_HELD + 1
    assert decisions(trace, 0) == [Decision("word " * 1000, "raw text", True)]


@given(st.text(), st.none() | st.integers(1, 5))
@settings(derandomize=True, max_examples=50)
def test_chunks_join_into_their_text(text, size):
    assert "".join(chunks_of(text, size)) == text


def command(*arguments, text=OUTPUT):
    return CliRunner().invoke(main, ["trace", *map(str, arguments)], input=text)


def test_the_terminal_shows_holding_and_decisions():
    result = command("-", "--format", "hermes", "--to", "openai-chat", "--chunk", 3)
    assert result.exit_code == 0
    for part in ("holds '<th'", "↳ became markup", "reasoning 'R", "serialize", "No --tools"):
        assert part in result.output


def test_model_text_cannot_drive_the_terminal(capsys):
    attack = "\x1b]0;x\x07\x9b2J\r\u202e"
    call = CALL.replace("get_weather", "\\u001b]0;x\\u0007")[:-20]
    Trace.of(FRAMES, [attack, "\n", call, Finish()]).show(200)
    shown = capsys.readouterr().out
    assert shown.replace("\n", "").isprintable()
    assert "MalformedCallError" in shown and "call \\x1b]0;x\\x07" in shown


def test_real_tokens_and_a_page(tmp_path):
    toy_model.byte_level().save(str(tmp_path / "tokenizer.json"))
    page = tmp_path / "trace.html"
    result = command("-", "--format", "hermes", "--tokenizer", tmp_path, "--html", page)
    assert (result.exit_code, result.stdout) == (0, "")
    assert '"name":"decode"' in page.read_text(encoding="utf-8")


def test_a_tokenizer_file_is_read_as_it_was_saved_and_cuts_nothing_off(tmp_path):
    tokenizer = toy_model.byte_level()
    count = len(tokenizer.encode(OUTPUT).ids)
    tokenizer.enable_truncation(3)
    tokenizer.enable_padding(length=200)
    (path := tmp_path / "tokenizer.json").write_text(tokenizer.to_str(), "utf-8-sig")
    shown = command("-", "--format", "hermes", "--tokenizer", path).stdout
    assert re.search(rf"^ *{count + 1} │ finish: stop", shown, re.MULTILINE)


@pytest.mark.parametrize("sort_keys", [False, True])
def test_a_recording_brings_its_own_tools(sort_keys):
    lines = (files("streamkit.cli") / "recorded.jsonl").read_bytes().splitlines()
    text = "\r\n".join(json.dumps(json.loads(line), sort_keys=sort_keys) for line in lines)
    assert "call get_weather" in command("-", "--format", "hermes", text=text).stdout


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a" * 200_001, ["--chunk", 1], "up to 200000 chunks"),
        ("a" * 1_000_001, [], "up to 1000000 characters"),
        ("a", ["--tokenizer", __file__], "Cannot load the tokenizer"),
        ('{"streamkit_recording":1}', ["--chunk", 1], "its own tokens"),
    ],
    ids=["chunks", "characters", "tokenizer", "recording"],
)
def test_bad_input_is_refused(text, options, message):
    result = command("-", "--format", "hermes", *options, text=text)
    assert result.exit_code == 1 and message in result.stderr


def test_a_partial_frame_and_a_delayed_finish_are_held():
    choice = '{"index":0,"delta":{"role":"assistant"},"finish_reason":"stop"}'
    head = '"id":"c","object":"chat.completion.chunk","created":1,"model":"m"'
    frame = f'data: {{{head},"choices":[{choice}]}}\n\n'.encode()
    stages = parse_sse() | sanitize("openai-chat")
    trace = Trace.of(stages, [frame[:9], frame[9:], b"data: [DONE]\n\n"])
    assert held(trace, 0)[:2] == ['data: {"i', ""]
    assert ['"stop"' in text for text in held(trace, 1)] == [False, True, False, False]
