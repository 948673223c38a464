"""The sanitizer's guarantees, on streams that are generated and then damaged."""

import json
from itertools import pairwise

import pytest
from damage import damaged
from hypothesis import given, settings
from hypothesis import strategies as st
from judge import violations
from replies import PROTOCOLS
from streams import CASES, frames_of, payloads_of, repaired, written

from streamkit import Arguments, CallEnd, CallStart, Finish, Reasoning, Text
from streamkit.stages import deserialize, encode_sse, parse_sse, sanitize, serialize

seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)
every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)

words = st.text(' ab{}"\\\né\u2028', min_size=1, max_size=6)
values = st.recursive(
    words | st.integers() | st.none(),
    lambda inner: st.lists(inner) | st.dictionaries(words, inner),
    max_leaves=4,
)


@st.composite
def calls(draw):
    text = json.dumps(draw(st.dictionaries(words, values, max_size=3)), ensure_ascii=False)
    cuts = sorted(draw(st.sets(st.integers(0, len(text)), max_size=6)) | {0, len(text)})
    return [CallStart("f"), *(Arguments(text[a:b]) for a, b in pairwise(cuts)), CallEnd()]


@st.composite
def turns(draw):
    blocks = st.lists(words.map(Text) | words.map(Reasoning), max_size=3) | calls()
    events = [event for block in draw(st.lists(blocks, max_size=4)) for event in block]
    if draw(st.booleans()):
        return [*events, Finish()]
    return [*events[: draw(st.integers(0, len(events)))], Finish("length")]


def valid_streams(protocol):
    cases = [
        case["sse"] for case in CASES.values() if case["valid"] and case["protocol"] == protocol
    ]
    return st.sampled_from(cases) | turns().map(lambda events: written(protocol, *events))


def succeeds(sse):
    """Whether the last word of a legal stream is anything but an error."""
    return not any(
        isinstance(payload, dict)
        and (payload.get("error") or payload.get("type") == "response.failed")
        for payload in payloads_of(sse)
    )


def content(protocol, sse):
    """The text and the reasoning of a legal stream, even of one that fails."""
    pipeline = parse_sse() | deserialize(protocol) | serialize("anthropic", model="m")
    deltas = [frame.json().get("delta", {}) for frame in pipeline.run([sse])]
    return ["".join(delta.get(kind, "") for delta in deltas) for kind in ("text", "thinking")]


@every_protocol
@seeded
@given(data=st.data(), random=st.randoms(use_true_random=True), times=st.integers(1, 4))
def test_a_damaged_stream_comes_out_legal_and_stays_so(protocol, data, random, times):
    sse = damaged(data.draw(valid_streams(protocol)), random, times)
    output = repaired(protocol, sse)
    assert violations(protocol, output) == []
    assert repaired(protocol, output) == output
    if succeeds(output):
        endings = (b"[DONE]", b"message_stop", b"stop_reason", b'reason":"', b'reason": "')
        assert any(
            sign in sse for sign in (*endings, b"response.completed", b"response.incomplete")
        )


@every_protocol
@seeded
@given(events=turns(), share=st.floats(0, 1))
def test_a_stream_cut_before_its_reason_is_never_a_success(protocol, events, share):
    frames = frames_of(written(protocol, *events))
    last = frames[-1 if protocol == "openai-responses" else -2]
    whole = b"".join(frames[: frames.index(last) + 1]).rstrip()
    output = repaired(protocol, whole[: int(share * (len(whole) - 1))])
    assert violations(protocol, output) == []
    assert not succeeds(output)


@every_protocol
@seeded
@given(events=turns(), random=st.randoms(use_true_random=True))
def test_losing_or_doubling_a_frame_without_content_changes_no_content(protocol, events, random):
    sse = written(protocol, *(event for event in events if isinstance(event, Text | Reasoning)))
    frames = list(parse_sse().run([sse]))
    marks = (b'_delta","t', b'.delta"', b'"delta":{"content', b'"delta":{"reasoning')
    at = random.choice([n for n, f in enumerate(frames) if not any(m in f.wire for m in marks)])
    frames[at : at + 1] = random.choice([[], [frames[at]] * 2])
    output = b"".join((sanitize(protocol) | encode_sse()).run(frames))
    assert content(protocol, output) == content(protocol, sse)


@every_protocol
@seeded
@given(events=turns())
def test_there_is_nothing_to_repair_in_what_serialize_writes(protocol, events):
    frames = list(serialize(protocol, model="m").run(events))
    assert list(sanitize(protocol, strict=True).run(frames)) == frames
    sse = b"".join(frame.wire for frame in frames)
    assert repaired(protocol, sse, strict=True) == sse


@every_protocol
@seeded
@given(events=turns(), random=st.randoms(use_true_random=True))
def test_a_stage_between_serialize_and_sanitize_cannot_slip_anything_past(protocol, events, random):
    frames = list(serialize(protocol, model="m").run(events))
    for _ in range(random.randint(1, 2)):
        frame = frames[random.randrange(len(frames))]
        if random.random() < 0.6:
            frames.remove(frame)
        if random.random() < 0.6 or not frames:
            frames.insert(random.randint(0, len(frames)), frame)
    output = b"".join((sanitize(protocol) | encode_sse()).run(frames))
    assert violations(protocol, output) == []
    as_bytes = repaired(protocol, b"".join(frame.wire for frame in frames))
    if succeeds(output) and succeeds(as_bytes) and len(set(map(id, frames))) == len(frames):
        assert content(protocol, output) == content(protocol, as_bytes)


@every_protocol
@pytest.mark.parametrize(
    ("pieces", "usable"),
    [(['{"a": "x', '\ny"}'], True), (['{"a": 1}', '{"a": 1}'], True), (['{"a": ', "x}"], False)],
)
def test_arguments_that_a_stage_spoils_are_mended_or_refused(protocol, pieces, usable):
    events = [Text("Hi"), CallStart("f"), *map(Arguments, pieces), CallEnd()]
    pipeline = serialize(protocol, model="m") | sanitize(protocol) | encode_sse()
    output = b"".join(pipeline.run(events))
    assert violations(protocol, output) == []
    assert succeeds(output) == usable


@every_protocol
def test_a_second_sanitizer_finds_nothing_in_what_the_first_has_mended(protocol):
    pieces = ['{"a": "x', "\ny", "z", '"}', "}"]
    events = [CallStart("f"), *map(Arguments, pieces), CallEnd(), Text("Hi")]
    stages = serialize(protocol, model="m") | sanitize(protocol) | sanitize(protocol, strict=True)
    output = b"".join((stages | encode_sse()).run(events))
    assert violations(protocol, output) == []
    assert succeeds(output)


@every_protocol
def test_a_cut_does_not_hide_spoilt_arguments(protocol):
    events = [CallStart("f"), *map(Arguments, ['{"long key"', " 1 "]), Finish("length")]
    stages = serialize(protocol, model="m") | sanitize(protocol) | encode_sse()
    assert not succeeds(b"".join(stages.run(events)))
