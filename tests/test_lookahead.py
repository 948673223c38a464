import json
import re
from random import Random

import pytest
from replies import TOOLS, reader, sse, summary

from streamkit import Finish, Lookahead, StreamError, Turn, UsageError
from streamkit.formats import watch
from streamkit.jsonscan import MAX_DEPTH, JsonScanner
from streamkit.lookahead import MORE
from streamkit.stages import stop_at
from streamkit.testing import check_chunking


def replaced(markers, pieces):
    look = Lookahead(*markers)
    output = [*(item for piece in pieces for item in look.feed(piece)), *look.flush()]
    return "".join(item if isinstance(item, str) else f"[{item[0]}]" for item in output)


def test_it_agrees_with_a_search_of_the_whole_text():
    random = Random(0)
    patterns = ["aab", "ab", "b{1,3}c?", "(?:a|cb){2}c", "[^a]c", "c.{0,2}?b"]
    for _ in range(500):
        chosen = random.sample(patterns, random.randint(1, 3))
        text = "".join(random.choices("abc", k=12))
        expected = re.sub("|".join(chosen), r"[\g<0>]", text)
        markers = list(map(re.compile, chosen))
        assert replaced(markers, text) == replaced(markers, [text]) == expected, chosen


def test_it_holds_only_what_is_ambiguous():
    look = Lookahead("<stop>", re.compile(r"key-(?P<digits>\d{2})", re.IGNORECASE))
    assert list(look.feed("a <s")) == ["a "] and look.held == "<s"
    assert list(look.feed("o KEY-1")) == ["<so "] and look.held == "KEY-1"
    assert next(look.feed("2"))["digits"] == "12" and look.held == ""


def test_the_markers_can_change_between_two_yields():
    look, seen = Lookahead("("), []
    for item in look.feed("a)(b()c"):
        seen.append(item if isinstance(item, str) else item.re.pattern)
        if not isinstance(item, str):
            look.watch(")" if item[0] == "(" else "(")
    assert seen == ["a)", r"\(", "b(", r"\)", "c"]


@pytest.mark.parametrize("pattern", ["a+", "a{2,}", "(?=a)b", r"(a)\1", "^a", "a?"])
def test_a_pattern_that_could_hold_for_ever_is_refused(pattern):
    with pytest.raises(UsageError, match=r"bounded repeats|must not be empty"):
        Lookahead(re.compile(pattern))


def test_a_stop_string_ends_visible_text_only():
    call = '<tool_call>{"name": "edit", "arguments": {"path": "END"}}</tool_call>'
    stages = reader(Turn("hermes", tools=TOOLS)) | stop_at(["END", "\n\nQ:"])
    events = check_chunking(stages, f"<think>END</think>{call}EN D\n\nQ: more END")
    assert summary(events) == {
        "reasoning": "END",
        "text": "EN D",
        "calls": [{"name": "edit", "arguments": {"path": "END"}}],
    }
    assert events[-1] == Finish("stop", stop_sequence="\n\nQ:")


def test_a_stop_string_closes_the_source_and_is_echoed():
    pulled = []

    def source():
        for piece in ["one S", "TOP", " two"]:
            pulled.append(piece)
            yield piece

    stages = reader(Turn("hermes")) | stop_at("STOP")
    assert summary(stages.run(source()))["text"] == "one "
    assert pulled == ["one S", "TOP"]
    assert b'"stop_reason":"stop_sequence","stop_sequence":"STOP"' in sse(
        stages, "anthropic", "aSTOP"
    )
    assert summary(stages.run(["a ST"]))["text"] == "a ST"


def test_no_character_passes_for_the_end_of_the_text():
    text = f"x{MORE} a{MORE} ab"
    assert replaced(["ab"], text) == replaced(["ab"], [text]) == text.replace("ab", "[ab]")
    assert "".join(Lookahead("ab").feed(f"a{MORE}.")) == f"a{MORE}."


def test_remembered_searches_are_bounded_even_if_a_reader_holds_one(monkeypatch):
    monkeypatch.setattr(watch, "_MAX_REMEMBERED", 16)
    markers = watch.Watch(tag="<a>")[frozenset()]
    search = markers.anywhere["<"][3]
    for number in range(200):
        released, rest, _, search = search[f"{number}<"]
        assert (released, rest) == (f"<{number}", "<")
        assert len(search) <= 16


def test_too_many_stop_strings_are_refused():
    with pytest.raises(StreamError, match="4096 characters"):
        stop_at(["x" * 100] * 41)


def scan(pieces):
    scanner, accepted = JsonScanner(), ""
    for piece in pieces:
        if not (scanner.done or scanner.error):
            accepted += scanner.feed(piece)
    return accepted, scanner.done, scanner.error


def test_the_json_scanner_agrees_with_the_standard_parser():
    random = Random(0)
    valid = json.dumps({"a": [1, -2.5e-3, True, None, {}], 'b"\\': {"c": "é😀\n"}, "d": []})
    for _ in range(3000):
        at = random.randrange(1, len(valid))
        text = (
            valid[:at]
            + random.choice(["", *'{}[],:"\\0e-.tv '])
            + valid[at + random.randint(0, 1) :]
        )
        try:
            value, end = json.JSONDecoder().raw_decode(text)
            json.dumps(value, ensure_ascii=False).encode()  # no half of a surrogate pair
        except ValueError:
            end = None
        accepted, done, _ = result = scan([text])
        assert scan(text) == result
        assert (accepted if done else None) == (end and text[:end]), text


def test_the_json_scanner_mends_raw_newlines_and_limits_depth():
    assert scan(['{"a": "x\n\ty"} rest'])[:2] == ('{"a": "x\\n\\ty"}', True)
    assert scan(["[" * MAX_DEPTH + "]" * MAX_DEPTH])[1]
    assert "nested more than" in scan(["[" * (MAX_DEPTH + 1)])[2]
