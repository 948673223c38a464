"""What `deserialize` makes of streams that our own writers never send."""

import re

import pytest
from breaches import (
    CALLED,
    FINISHED,
    ROLE,
    START,
    STOP,
    STOPPED,
    TEXT,
    chunk,
    closes,
    ends,
    gives,
    header,
    tool,
)
from judge import violations
from replies import PROTOCOLS, turn_for
from streams import CASES, repaired, sse_of

from streamkit import Arguments, CallEnd, StreamError, Text, Usage
from streamkit.stages import deserialize, encode_sse, parse_sse, recover, sanitize, serialize


def events_of(protocol, *payloads):
    pipeline = parse_sse() | sanitize(protocol, strict=True) | deserialize(protocol)
    return list(pipeline.run([sse_of(*payloads)]))


@pytest.mark.parametrize("again", [{}, {"input_tokens": 2}, {"cache_read_input_tokens": None}])
def test_counts_that_only_message_start_has_are_kept(again):
    usage = {"input_tokens": 2, "cache_read_input_tokens": 30, "output_tokens": 1}
    start = START | {"message": START["message"] | {"usage": usage}}
    end = ends() | {"usage": {"output_tokens": 9} | again}
    assert events_of("anthropic", start, *TEXT, end, STOP)[-1].usage == Usage(32, 9, 30)


@pytest.mark.parametrize(
    ("ending", "last"),
    [(CALLED, [Arguments("{}"), CallEnd()]), ([ends("max_tokens"), STOP], [CallEnd(cut=True)])],
)
def test_a_call_cut_before_its_arguments_is_not_given_any(ending, last):
    events = events_of("anthropic", START, tool(0), closes(0), tool(1), closes(1), *ending)
    calls = [event for event in events if isinstance(event, Arguments | CallEnd)]
    assert calls == [Arguments("{}"), CallEnd(), *last]


def test_half_surrogate_pairs_are_joined_or_replaced():
    halves = ["a\ud83c", "\udf26", "\ud83c", "b\udf26"]
    events = events_of("openai-chat", ROLE, *(chunk(content=half) for half in halves), *STOPPED)
    assert "".join(e.text for e in events if isinstance(e, Text)) == "a🌦\ufffdb\ufffd"
    deltas = [gives(0, piece) for piece in ('{"a":"', *halves, '"}')]
    events = events_of("anthropic", START, tool(0), *deltas, closes(0), *CALLED)
    arguments = "".join(e.text for e in events if isinstance(e, Arguments))
    assert arguments == '{"a":"a🌦\ufffdb\ufffd"}'


def test_a_call_of_the_old_kind_is_not_silently_lost():
    call = chunk(function_call={"name": "f", "arguments": "{}"})
    with pytest.raises(StreamError, match="function_call"):
        events_of("openai-chat", ROLE, call, *STOPPED)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_half_a_surrogate_pair_in_any_field_can_be_written_again(protocol):
    field = re.compile(rb'("(?:id|call_id|model|name|namespace|message|code|stop_sequence)": ?")')
    legal = parse_sse() | sanitize(protocol)
    rewriters = [
        legal | recover(protocol, turn_for("hermes")) | encode_sse(),
        legal | deserialize(protocol) | serialize("openai-responses", model="m") | encode_sse(),
    ]
    for case in CASES.values():
        for rewriter in rewriters if case["valid"] and case["protocol"] == protocol else ():
            output = b"".join(rewriter.run([field.sub(rb"\1\\ud83c", case["sse"])]))
            assert output and b"UnicodeEncodeError" not in output, case["id"]


@pytest.mark.parametrize("pieces", [[], ["{}"], ["print(", "{", "1", "})\n"]])
def test_a_call_to_a_custom_tool_passes_but_cannot_be_rewritten(pieces):
    start = {"index": 0, "id": "c", "type": "custom", "custom": {"name": "run", "input": ""}}
    calls = [start, *({"index": 0, "custom": {"input": piece}} for piece in pieces)]
    custom = [chunk(tool_calls=[call]) for call in calls]
    payloads = [ROLE, *custom, header(1, arguments='{"a":1}'), *FINISHED]
    sse = sse_of(*payloads)
    assert violations("openai-chat", sse) == []
    assert repaired("openai-chat", sse, strict=True) == sse
    with pytest.raises(StreamError, match="custom tool"):
        events_of("openai-chat", *payloads)
