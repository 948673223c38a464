"""The test kit finds the faults that it is for."""

from collections.abc import AsyncIterator

import pytest
import toy_model
from replies import reader, redact

from streamkit import (
    Arguments,
    BlockEnd,
    BlockStart,
    CallEnd,
    CallStart,
    Control,
    Decoding,
    Event,
    Finish,
    MalformedCallError,
    Reasoning,
    ReasoningEnd,
    Text,
    Turn,
    UsageError,
)
from streamkit.stages import decode, serialize
from streamkit.testing import check_chunking, check_well_formed, joined

EVENTS = reader(Turn("hermes", tools=[{"name": "f", "input_schema": {}}]))
OUTPUT = '<think>Hm.</think>Sure.<tool_call>{"name": "f", "arguments": {"a": "é"}}</tool_call>'
END, OPEN, CLOSE = ReasoningEnd(), BlockStart("text"), BlockEnd("text")
THOUGHT = [BlockStart("reasoning"), Reasoning("Hm."), BlockEnd("reasoning")]
CALL = [CallStart("f"), Arguments('{"a": "é"}'), CallEnd()]
EXPECTED = [*THOUGHT, END, OPEN, Text("Sure."), CLOSE, *CALL, Finish()]


async def naive_redact(events: AsyncIterator[Event]) -> AsyncIterator[Event]:
    async for event in events:
        yield Text(event.text.replace("secret", "***")) if isinstance(event, Text) else event


def test_the_joined_output_is_returned():
    assert check_chunking(EVENTS, OUTPUT) == EXPECTED
    assert check_chunking(redact, "a secret sec") == ["a *** sec"]


def test_ids_are_cut_too():
    tokenizer = toy_model.byte_level()
    output = check_chunking(decode(tokenizer) | EVENTS, tokenizer.encode(OUTPUT).ids)
    assert output[1:] == EXPECTED


def test_a_list_of_items_keeps_its_control_tokens_whole():
    source = [Decoding(frozenset(["<|x|>"])), "a", "b", Control("<|x|>"), "c"]
    output = check_chunking(EVENTS, source, Finish("length"))
    assert output[3:6] == [Text("ab"), "<|x|>", Text("c")] and type(output[4]) is Control
    assert output[-1] == Finish("length")


def test_a_failure_shows_the_split_and_both_outputs():
    with pytest.raises(AssertionError) as failure:
        check_chunking(naive_redact, "a secret")
    assert str(failure.value).splitlines() == [
        "The output depends on the chunking. It changes with 1 cut, at 3:",
        "  input:  'a s' | 'ecret'",
        "Item 3 of the joined output:",
        "  whole:  Text(text='a ***')",
        "  split:  Text(text='a secret')",
    ]


def test_a_failure_in_a_long_text_shrinks_to_the_cuts_that_it_needs():
    async def drops_a_lone_x(chunks):
        async for chunk in chunks:
            if chunk != "x":
                yield chunk

    with pytest.raises(AssertionError, match="2 cuts, at 3000, 3001:") as failure:
        check_chunking(drops_a_lone_x, "a" * 3000 + "x" + "b" * 3000)
    assert len(str(failure.value)) < 700


def test_an_error_that_only_some_chunkings_raise_is_a_failure():
    async def needs_two(chunks):
        async for chunk in chunks:
            yield chunk[0] + chunk[1] + chunk[2:]

    with pytest.raises(AssertionError, match="split:  raises IndexError") as failure:
        check_chunking(needs_two, "abcd")
    assert isinstance(failure.value.__cause__, IndexError)


def test_an_error_that_every_chunking_raises_is_raised_again():
    with pytest.raises(MalformedCallError):
        check_chunking(EVENTS, OUTPUT.partition("é")[0])


def test_state_that_outlives_a_run_is_a_failure():
    seen = []

    async def remembers(chunks):
        seen.extend([chunk async for chunk in chunks])
        yield "".join(seen)

    with pytest.raises(AssertionError, match="Two runs on the same input differ"):
        check_chunking(remembers, "ab")


def test_the_output_must_be_well_formed_unless_that_is_waived():
    async def drops_ends(events):
        async for event in events:
            if not isinstance(event, BlockEnd):
                yield event

    with pytest.raises(AssertionError, match="before the end of a reasoning block"):
        check_chunking(EVENTS | drops_ends, OUTPUT)
    assert CLOSE not in check_chunking(EVENTS | drops_ends, OUTPUT, well_formed=False)


def test_frames_are_refused():
    with pytest.raises(UsageError, match="stages before it"):
        check_chunking(EVENTS | serialize("anthropic", model="m"), OUTPUT)


@pytest.mark.parametrize(
    ("events", "fault"),
    [
        ([OPEN], "before ReasoningEnd"),
        ([Finish()], "before ReasoningEnd"),
        ([END, *THOUGHT, *CALL], "before ReasoningEnd"),
        ([END, END], "has not reopened"),
        ([END, Text("a")], "outside a text block"),
        ([END, CallStart("f"), Text("a")], "outside a text block"),
        ([END, OPEN, Finish()], "before the end of a text block"),
        ([END, OPEN, CallEnd()], "none is open"),
        ([END, CallStart("f"), Arguments("{"), CallEnd()], "not one JSON object"),
        ([END, CallStart("f"), Arguments('{"a": NaN}'), CallEnd()], "not one JSON object"),
        ([END, CallStart("f"), CallEnd(cut=True), Finish()], "a call was cut"),
        ([END, Finish(), Finish()], "after Finish"),
        ([END, "text"], "not an event"),
        ([END], "without a Finish"),
    ],
)
def test_ill_formed_events(events, fault):
    with pytest.raises(AssertionError, match=fault):
        check_well_formed(events)


def test_joining_drops_empty_pieces_and_keeps_kinds_apart():
    pieces = [Text("a"), Reasoning(""), Text("b"), "c", "d", Control("e"), b"f", b"g"]
    assert joined(pieces) == [Text("ab"), "cd", "e", b"fg"]
