"""The guarantees about reading, as seeded properties of every built-in format."""

import json
import re
from contextlib import suppress
from random import Random

import pytest
from dialects import DIALECTS, markers
from judge import violations
from replies import (
    PROTOCOLS,
    draw_reply,
    full_reply,
    outcome,
    reader,
    sse,
    summary,
    tokenizer_for,
    turn_for,
)

from streamkit import (
    Arguments,
    CallEnd,
    CallStart,
    Finish,
    MalformedCallError,
    Message,
    Reasoning,
    ReasoningEnd,
    Text,
    parse,
)
from streamkit.formats import FORMATS
from streamkit.stages import encode_sse, parse_sse, sanitize, serialize, split_reasoning
from streamkit.testing import check_chunking, check_well_formed, joined

pytestmark = pytest.mark.parametrize("name", FORMATS)


def same_json(left, right):
    return json.dumps(left) == json.dumps(right)


def soup(name, random):
    """The format's own markup, chopped and shuffled among awkward text."""
    written = DIALECTS[name].write(**full_reply(name))
    pieces = []
    for _ in range(random.randint(1, 8)):
        start = random.randrange(len(written))
        pieces += [
            written[start : start + random.randint(1, 90)],
            random.choice([*markers(name), "", "", "\n", "`", "\n```", '"', "\\", "{", "}", " "]),
        ]
    return written[: random.randrange(len(written))] + "".join(pieces)


def test_chunking_never_matters(name):
    reply = full_reply(name)
    events = check_chunking(reader(turn_for(name)), DIALECTS[name].write(**reply))
    assert summary(events) == reply


@pytest.mark.parametrize("special", [None, False, True], ids=["text", "tokens", "control tokens"])
def test_nothing_is_lost_and_nothing_leaks(name, special):
    random = Random(name)
    tokenizer = None if special is None else tokenizer_for(name, special)
    for _ in range(25):
        reply = draw_reply(name, random)
        output = DIALECTS[name].write(**reply)
        items = [[token] for token in tokenizer.encode(output).ids] if tokenizer else list(output)
        events, error = outcome(reader(turn_for(name), tokenizer), items)
        got = summary(events)
        assert error is None
        assert same_json(got | {"text": got["text"].rstrip("\n")}, reply), output


def test_marker_soup_gives_one_legal_result(name):
    random = Random(name)
    tokenizer = tokenizer_for(name)
    for round in range(40):
        text, finish = soup(name, random), random.choice(["stop", "length"])
        whole, stages = text, reader(turn_for(name))
        pieces = list(text)
        if round % 2:
            whole, stages = tokenizer.encode(text).ids, reader(turn_for(name), tokenizer)
            pieces = [[token] for token in whole]
        results = [outcome(stages, [*items, Finish(finish)]) for items in ([whole], pieces)]
        assert repr(results[0]) == repr(results[1]), text
        protocol = PROTOCOLS[round % 3]
        stream = sse(stages, protocol, [whole], finish)
        assert violations(protocol, stream) == [], text
        repair = parse_sse() | sanitize(protocol, strict=True) | encode_sse()
        assert b"".join(repair.run([stream])) == stream


def test_reasoning_ends_even_without_detect_tools(name):
    random = Random(name)
    for _ in range(15):
        reply = draw_reply(name, random)
        events = list(split_reasoning(turn_for(name)).run(DIALECTS[name].write(**reply)))
        check_well_formed(events)
        assert events.count(ReasoningEnd()) == 1
        assert Message.of(events).reasoning == reply["reasoning"]


def test_plain_text_leaves_with_the_piece_that_brought_it(name):
    words = [f" w{number}." for number in range(60)]
    long = "".join(words)
    reply = full_reply(name)
    reply["calls"][0]["arguments"]["path"] = long
    reply |= {key: "A" + long for key in ("reasoning", "text") if reply[key]}
    output = DIALECTS[name].write(**reply)
    fed, prompt = [], 0

    def source():
        for piece in re.split(r"( w\d+\.)", output):
            fed.append(piece)
            yield piece

    for event in reader(turn_for(name)).run(source()):
        if isinstance(event, Reasoning | Text | Arguments) and fed[-1] in words:
            prompt += event.text.endswith(fed[-1])
    assert prompt == output.count(" w")


def test_a_cut_is_never_dressed_up(name):
    reply = full_reply(name)
    output = DIALECTS[name].write(**reply)
    whole = joined(reader(turn_for(name)).run([output]))
    arguments = [event.text for event in whole if isinstance(event, Arguments)]
    for end in range(len(output)):
        events, error = outcome(reader(turn_for(name)), [output[:end], Finish("length")])
        got = summary(events)
        assert error is None and events[-1] == Finish("length"), output[:end]
        assert got["calls"] == reply["calls"][: len(got["calls"])]
        assert "edit" not in got["text"] and "get_" not in got["text"], output[:end]
        if CallEnd(cut=True) in events and isinstance(events[-3], Arguments):
            started = sum(isinstance(event, CallStart) for event in events)
            assert arguments[started - 1].startswith(events[-3].text)
            assert arguments[started - 1] != events[-3].text


def test_a_call_that_the_model_abandons_is_never_run(name):
    reply = full_reply(name)
    output = DIALECTS[name].write(**reply)
    inside = re.search("<c\\b", output).start()
    with pytest.raises(MalformedCallError, match="call to edit"):
        parse(output[:inside], turn_for(name))
    if name == "beam":  # its arguments have no closer, so any whole parameter may be the last
        return
    for end in range(len(output)):
        with suppress(MalformedCallError):
            calls = summary(parse(output[:end], turn_for(name)))["calls"]
            assert calls == reply["calls"][: len(calls)], output[:end]


def test_a_failing_source_ends_as_an_error(name):
    output = DIALECTS[name].write(**full_reply(name))

    def source(end):
        yield output[:end]
        raise ConnectionError("secret detail")

    for end in range(0, len(output) + 1, 7):
        protocol = PROTOCOLS[end % 3]
        stages = reader(turn_for(name)) | serialize(protocol, model="m") | encode_sse()
        stream = b"".join(stages.run(source(end)))
        assert violations(protocol, stream) == []
        assert b"ConnectionError" in stream and b"secret" not in stream
        assert not re.search(rb'message_stop|"finish_reason":"|response\.completed', stream)


def test_a_lone_surrogate_is_no_control_token(name):
    reply = full_reply(name) | {"text": "a\ud800b\ud801c", "calls": []}
    assert parse(DIALECTS[name].write(**reply), turn_for(name)).text.strip() == "a\ufffdb\ufffdc"
