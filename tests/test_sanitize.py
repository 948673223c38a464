"""The sanitizer, case by case: its repairs, its reports, what it holds, and its limits."""

import json
import logging
import tracemalloc
from itertools import pairwise

import pytest
from breaches import (
    BREACHES,
    CALLED,
    FINISHED,
    FULL,
    ROLE,
    START,
    chunk,
    closes,
    gives,
    header,
    more,
    says,
    tool,
)
from judge import accumulate, violations
from replies import PROTOCOLS
from streams import CASES, frames_of, payloads_of, repaired, sse_of

from streamkit import (
    Arguments,
    BreachError,
    CallEnd,
    CallStart,
    Frame,
    Reasoning,
    StageMismatchError,
    StreamError,
    Text,
)
from streamkit.protocols import repair
from streamkit.protocols.anthropic.repair import AnthropicRepairer
from streamkit.stages import encode_sse, parse_sse, sanitize, serialize

ALL = CASES | BREACHES
VALID = [name for name, case in CASES.items() if case["valid"]]
every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


@pytest.mark.parametrize("name", ALL)
def test_every_case_comes_out_legal_and_right(name):
    case, repairs = ALL[name], []
    protocol, sse = case["protocol"], case["sse"]
    output = repaired(protocol, sse, on_repair=repairs.append)
    assert violations(protocol, output) == []
    assert accumulate(protocol, output) == case["expect"]
    assert (output == sse) == (not repairs) == case["valid"]
    assert repaired(protocol, output, strict=True) == output
    if "rule" in case:
        assert case["rule"] in {found.rule for found in repairs}


@pytest.mark.parametrize("name", VALID)
def test_text_never_waits_in_a_valid_stream(name):
    sent = []

    def source():
        for frame in parse_sse().run([CASES[name]["sse"]]):
            yield frame
            if any(word in frame.wire for word in (b"rains.", b"It ", b"short.", b"Checking.")):
                assert sent[-1] is frame

    for frame in sanitize(CASES[name]["protocol"]).run(source()):
        sent.append(frame)
    assert len(sent) == len(frames_of(CASES[name]["sse"]))


@pytest.mark.parametrize("reason", ["tool_calls", "length"])
def test_an_object_nested_in_its_own_key_is_no_repetition(reason):
    last = [more("}")] if reason == "tool_calls" else []
    sse = sse_of(ROLE, header(), more('{"a":'), more('{"a":1}'), *last, chunk(reason), "[DONE]")
    assert repaired("openai-chat", sse) == sse


@pytest.mark.parametrize("cumulative", [True, False])
def test_long_arguments_that_are_sent_again(cumulative):
    text = json.dumps({"city": "Oslo " * 2000})
    cuts = [*range(0, len(text), 700), len(text)]
    pieces = [text[0 if cumulative else a : b] for a, b in pairwise(cuts)]
    output = repaired("openai-chat", sse_of(ROLE, header(), *map(more, [*pieces, text]), *FINISHED))
    assert accumulate("openai-chat", output)["calls"][0]["arguments"] == json.loads(text)


@pytest.mark.parametrize(
    "text", [b'b","role":"assistant', b"\xff", b"a\\", b'a"}}]}\ndata: {"a":[{"b":{"c":"', b"a\tb"]
)
def test_a_frame_that_only_looks_like_the_one_before_is_checked(text):
    frame = sse_of(chunk(content="a"))
    sse = sse_of(ROLE, frame, frame.replace(b'"a"', b'"%s"' % text), chunk("stop"), "[DONE]")
    assert violations("openai-chat", sse) != []
    assert violations("openai-chat", repaired("openai-chat", sse)) == []


def test_equal_deltas_are_both_kept_where_the_numbers_say_nothing():
    laugh = FULL[11] | {"delta": "ha"}
    sse = sse_of(*(event | {"sequence_number": 0} for event in (FULL[0], laugh, laugh)))
    assert accumulate("openai-responses", repaired("openai-responses", sse))["text"] == "haha"


def test_an_unknown_delta_inside_a_call_keeps_its_place():
    unknown = gives(0, "") | {"delta": {"type": "x_delta"}}
    sse = sse_of(START, tool(0), gives(0, "{"), unknown, gives(0, "}"), closes(0), *CALLED)
    assert repaired("anthropic", sse) == sse


def test_half_surrogates_and_infinities_survive():
    text = chunk(content="\ud83c") | {"logprob": float("-inf")}
    valid = sse_of(ROLE, text, chunk("stop"), "[DONE]")
    assert repaired("openai-chat", valid) == valid
    mended = payloads_of(repaired("openai-chat", sse_of(text, "[DONE]")))[0]
    assert (mended["choices"][0]["delta"]["content"], mended["logprob"]) == ("\ud83c", -1e999)


def test_unknown_fields_and_events_follow_a_renumbered_item():
    searching = {"type": "response.x_call.searching", "output_index": 5, "x": 1}
    added = FULL[3] | {"output_index": 5, "y": 2}
    _, added, searching, _ = payloads_of(
        repaired("openai-responses", sse_of(FULL[0], added, searching))
    )
    assert (added["output_index"], added["y"]) == (0, 2)
    assert (searching["output_index"], searching["x"]) == (0, 1)


def test_a_cut_call_never_gets_the_event_on_which_codex_runs_it():
    events = payloads_of(
        repaired("openai-responses", BREACHES["openai-responses: hidden limit"]["sse"])
    )
    done = [event["item"]["type"] for event in events if event["type"].endswith("item.done")]
    assert done == ["reasoning", "message"]


def test_reports_name_the_frame_and_hold_no_content(caplog):
    repairs = []
    with caplog.at_level(logging.WARNING, "streamkit"):
        for case in ALL.values():
            repaired(case["protocol"], case["sse"], on_repair=repairs.append)
    told = caplog.text + "".join(map(str, repairs))
    assert "frame 9 breaks A5" in caplog.text
    assert not any(word in told for word in ("Oslo", "rains", "get_weather", "short", "city"))


def test_a_fault_in_every_frame_is_logged_once(caplog):
    repairs = []
    repaired("openai-chat", sse_of(*[ROLE] * 9, chunk("stop"), "[DONE]"), on_repair=repairs.append)
    assert (len(repairs), len(caplog.records)) == (8, 1)


def test_strict_mode_raises_at_the_first_breach():
    with pytest.raises(BreachError, match="Frame 9 breaks A5") as raised:
        repaired("anthropic", CASES["a-seed-001"]["sse"], strict=True)
    assert raised.value.repair.rule == "A5"


@pytest.mark.parametrize("name", ["a-no-message-stop", "c-no-done", "r-cut"])
def test_a_source_that_fails_never_ends_in_success(name):
    protocol = CASES[name]["protocol"]

    def source():
        yield CASES[name]["sse"]
        raise StreamError("the engine died")

    output = b"".join((parse_sse() | sanitize(protocol) | encode_sse()).run(source()))
    assert violations(protocol, output) == []
    assert accumulate(protocol, output)["end"] == "error"
    assert b"the engine died" in output


def test_an_unmendable_stream_is_not_read_any_further():
    source = iter([CASES["a-spliced-retry"]["sse"], b": more\n\n"])
    list((parse_sse() | sanitize("anthropic")).run(source))
    assert next(source) == b": more\n\n"


@every_protocol
def test_arguments_that_a_stage_spoils_are_caught_after_serialize(protocol):
    events = [CallStart("f"), *map(Arguments, ['{"a": ', "[hidden]", "}"]), CallEnd()]
    pipeline = serialize(protocol, model="m") | sanitize(protocol) | encode_sse()
    output = b"".join(pipeline.run(events))
    assert violations(protocol, output) == []
    assert b"in a call's arguments" in output


def test_the_rules_show_what_they_hold():
    frames = [sse_of(event) for event in (START, tool(0), gives(0, "{"), says(1, "Hi"))]
    rules = AnthropicRepairer(lambda frame: None, None)
    for wire in frames:
        rules.feed(Frame(wire))
    assert rules.held == frames[-1].decode()
    rules.feed(Frame(sse_of(gives(0, "}"))))
    rules.feed(Frame(finish := sse_of(CALLED[0])))
    assert rules.held == finish.decode()


def test_other_items_get_a_clear_error():
    with pytest.raises(StageMismatchError, match="parse_sse"):
        list(sanitize("anthropic").run([b"data: {}\n\n"]))


def _item(at):
    return FULL[3] | {"output_index": at, "item": {"type": "reasoning", "id": f"r{at}"}}


@pytest.mark.parametrize(
    ("protocol", "payloads", "words"),
    [
        ("anthropic", [START, *map(tool, range(70))], "more than 64 open blocks"),
        ("anthropic", [START, tool(0), gives(0, "{"), *[says(0, "x" * 999)] * 99], "holding more"),
        ("anthropic", [START, tool(0), gives(0, '{"a":' + "[" * 300), *CALLED], "192 deep"),
        ("openai-chat", [header(at, arguments="{ }") for at in range(1025)], "1024 calls"),
        ("openai-chat", [ROLE, header(0, ""), *[more(" " * 999)] * 99], "holding more"),
        ("openai-responses", map(_item, range(1025)), "more than 1024 items"),
        (
            "openai-responses",
            [FULL[5] | {"delta": str(n) * 999} for n in range(99)],
            "holding more",
        ),
    ],
)
def test_past_a_limit_the_stream_ends_with_a_clear_error(protocol, payloads, words, monkeypatch):
    monkeypatch.setattr(repair, "MAX_HELD", 50_000)
    output = repaired(protocol, sse_of(*payloads))
    assert violations(protocol, output) == []
    assert words.encode() in output


@pytest.mark.parametrize("protocol", ["anthropic", "openai-chat"])
@pytest.mark.parametrize("foreign", [False, True])
def test_memory_is_flat_in_the_length_of_text_and_arguments(protocol, foreign):
    def events():
        yield from (Reasoning(f"word {n} ") for n in range(1500))
        yield from (Text(f"word {n} ") for n in range(1500))
        yield from (CallStart("f"), Arguments('{"a": "'))
        yield from (Arguments(f"a long line, number {n}") for n in range(1500))

    def frames():
        for frame in serialize(protocol, model="m").run(events()):
            yield Frame(frame.wire) if foreign else frame

    tracemalloc.start()
    try:
        for at, _ in enumerate(sanitize(protocol).run(frames())):
            if at == 4499:
                used = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert used < 20_000


def test_a_writer_of_another_protocol_is_not_trusted():
    pipeline = serialize("anthropic", model="m") | sanitize("openai-chat") | encode_sse()
    assert violations("openai-chat", b"".join(pipeline.run([Text("Hi")]))) == []


@every_protocol
@pytest.mark.parametrize("before", [1, 63, 64, 700])
def test_a_late_fault_in_arguments_is_reported_at_its_own_frame(protocol, before):
    pieces = ['{"a": "', *["some words "] * before, "\u00a0", "\n", '"}']
    events = [*[Text("Hi")] * 5, CallStart("f"), *map(Arguments, pieces), CallEnd()]
    writer, direct, from_bytes = serialize(protocol, model="m", id="r"), [], []
    pipeline = writer | sanitize(protocol, on_repair=direct.append) | encode_sse()
    output = b"".join(pipeline.run(events))
    repaired(protocol, b"".join((writer | encode_sse()).run(events)), on_repair=from_bytes.append)
    assert violations(protocol, output) == []
    assert direct and direct == from_bytes
