"""Bytes to frames, and what a frame shows of itself."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from judge import accumulate

from streamkit import Frame, StageMismatchError, StreamError
from streamkit.loopless import chain_of
from streamkit.stages import encode_sse, parse_sse, sanitize

pieces = st.sampled_from([b"\n", b"\r", b"\r\n", b"data: x", b":", "\u2028".encode()])


def wires(*chunks, **options):
    return [frame.wire for frame in parse_sse(**options).run(chunks)]


@settings(max_examples=300, derandomize=True, database=None)
@given(st.lists(pieces).map(b"".join), st.sets(st.integers(0, 60)))
def test_chunking_never_matters_and_nothing_is_lost(sse, cuts):
    chunks = [sse[a:b] for a, b in pairwise(sorted(cuts | {0, len(sse)}))]
    assert wires(*chunks) == wires(sse)
    assert b"".join(wires(sse)) == sse


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_a_frame_leaves_with_its_last_byte(end):
    wire = b"event: a" + end + b"data: 1" + end + end
    source = iter([bytes([byte]) for byte in wire + b"x"])
    assert next(parse_sse().run(source)).wire == wire
    assert next(source) == b"x"


def test_a_frames_fields():
    frame = Frame(': note\r\nevent:a\r\ndata: {"b":\r\ndata: "\u2028"}\r\n\r\n'.encode())
    assert (frame.event, frame.json()) == ("a", {"b": "\u2028"})
    assert (Frame(b": note\n\n").data, Frame(b"data: [DONE]\n\n").json()) == (None, {})


@pytest.mark.parametrize("chunks", [[b"x" * 11 + b"\n\n"], [b"x"] * 11], ids=["whole", "endless"])
def test_a_frame_past_the_limit_fails_the_stream(chunks):
    with pytest.raises(StreamError, match="more than 10 bytes"):
        wires(*chunks, max_frame=10)
    sse = b"".join((parse_sse(max_frame=10) | sanitize("anthropic") | encode_sse()).run(chunks))
    assert accumulate("anthropic", sse)["end"] == "error"


def test_many_small_frames_in_one_chunk_are_within_the_limit():
    assert len(wires(b"data: 1\n\n" * 9, max_frame=10)) == 9


def test_an_unfinished_frame_shows_as_held():
    splitter = chain_of(parse_sse()).machines[0]
    splitter.feed(b"data: 1\n\ndata: 2\n")
    assert splitter.held == "data: 2\n"


def test_text_gets_a_clear_error():
    with pytest.raises(StageMismatchError, match="bytes"):
        wires("data: 1\n\n")
