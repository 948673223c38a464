"""A delta that fits the last one's pattern is not parsed, and nothing else may tell."""

import json
import logging
import re
from random import Random
from unittest.mock import patch

import pytest
from damage import damaged
from replies import PROTOCOLS
from streams import frames_of, repaired, written

from streamkit import Arguments, CallEnd, CallStart, Frame, Reasoning, Text
from streamkit.protocols import repair

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)

WORDS = ["It", " rains", "\n", '"', "\\", " æ", "🌦", "{", "}", "{}", '","delta":"', "\u2028", "\t"]
STRAYS = [
    *(b"", b'"', b"\\", b"\n", b"\r", b"\n\n", b"\t", b" ", b"\xff", b"\\ud83c", b"0", b"-", b".5"),
    *(b"{", b"}", b"{}", b'\\"', b"\\n", b"\\\\", b'","role":"user', b'","delta":"x', b"9" * 30),
]
VALUE = re.compile(
    rb'"(?:text|thinking|partial_json|content|reasoning\w*|arguments|delta|sequence_number'
    rb'|created|obfuscation)": ?("(?:[^"\\]|\\.)*"|\d+)'
)


def _respelt(change=lambda payload, random, at: None, **options):
    def style(wire, random, at):
        frame = Frame(wire)
        if not (payload := frame.json()):
            return wire
        change(payload, random, at)
        name = f"event: {frame.event}\n" if frame.event else ""
        return f"{name}data: {json.dumps(payload, **options)}\n\n".encode()

    return style


def _obfuscate(payload, random, at):
    payload["obfuscation"] = "".join(random.choices("abcXYZ019", k=random.randrange(9)))


def _tick(payload, random, at):
    payload["created"] = 1_800_000_000 + at


def _count(payload, random, at):
    if "choices" in payload:
        payload["usage"] = {"prompt_tokens": 1, "completion_tokens": at, "total_tokens": at + 1}


STYLES = {
    "our own": lambda wire, random, at: wire,
    "spaces and escapes": _respelt(),
    "sorted keys": _respelt(sort_keys=True, ensure_ascii=False),
    "obfuscation": _respelt(_obfuscate),
    "a clock": _respelt(_tick),
    "running usage": _respelt(_count),
    "CRLF": lambda wire, random, at: wire.replace(b"\n", b"\r\n"),
    "no spaces": lambda wire, random, at: re.sub(rb"(?m)^(data|event): ", rb"\1:", wire),
}


def stream(protocol, style, random, length):
    events = [kind(word) for kind in (Reasoning, Text) for word in random.choices(WORDS, k=length)]
    for _ in range(2):
        inner = {"a": "".join(random.choices(WORDS, k=length))}
        text = json.dumps({"a": inner, "n": 125}, ensure_ascii=random.random() < 0.5)
        size = random.randint(1, 6)
        pieces = [text[at : at + size] for at in range(0, len(text), size)]
        events += [CallStart("f"), *map(Arguments, pieces), CallEnd()]
    wires = frames_of(written(protocol, *events))
    return b"".join(STYLES[style](wire, random, at) for at, wire in enumerate(wires))


def spoilt(sse, random):
    """`sse` with a fault just where a pattern has a gap."""
    values = list(VALUE.finditer(sse))
    at = random.randrange(1, len(values))
    start, end = values[at].span(1)
    if random.random() < 0.4:  # an earlier value again, or several joined as a server might
        earlier = [value[1] for value in values[max(at - random.randint(1, 9), 0) : at]]
        joined = b'"%b"' % b"".join(value[1:-1] for value in earlier if not value.isdigit())
        return sse[:start] + random.choice([earlier[0], joined]) + sse[end:]
    start = random.randint(start, end)
    return sse[:start] + random.choice(STRAYS) + sse[start + random.randrange(2) :]


def outcome(protocol, sse):
    repairs = []
    with patch("os.urandom", Random(0).randbytes), patch("time.time", lambda: 1):
        return repaired(protocol, sse, on_repair=repairs.append), repairs


def assert_patterns_change_nothing(protocol, sse):
    with patch.object(repair.Pattern, "of", lambda *arguments: None):
        by_the_rules = outcome(protocol, sse)
    assert outcome(protocol, sse) == by_the_rules


@every_protocol
@pytest.mark.parametrize("style", STYLES)
def test_patterns_change_neither_the_bytes_nor_the_repairs(protocol, style, caplog):
    caplog.set_level(logging.ERROR, "streamkit")
    for seed in range(40):
        random = Random(f"{style} {seed}")
        sse = stream(protocol, style, random, length=6)
        for _ in range(random.randrange(4)):
            sse = spoilt(sse, random)
        assert_patterns_change_nothing(protocol, damaged(sse, random, random.randrange(3)))


@every_protocol
@pytest.mark.parametrize("style", STYLES)
def test_few_frames_of_a_valid_stream_are_parsed(protocol, style):
    sse = stream(protocol, style, Random(1), length=300)
    with patch.object(repair, "read_plain", wraps=repair.read_plain) as parse:
        assert repaired(protocol, sse, strict=True) == sse
    assert parse.call_count < 50


@pytest.mark.parametrize(
    "members",
    [
        b'"arguments":"%b"},"x":{"arguments":"%b"}',
        b'"\\u0061rguments":"%b"},"x":{"arguments":"%b"}',
        b'"\\u0061rguments":"%b"},"x":{"\\"arguments":"%b"}',
    ],
)
def test_a_key_elsewhere_is_not_taken_for_the_text(members):
    head = frames_of(written("openai-chat", CallStart("f"), Arguments('{"a":"'), CallEnd()))[:3]
    form = head[2].replace(b'"arguments":"{\\"a\\":\\""}', members)
    deltas = [form % (b"x", decoy) for decoy in (b"x", b"y", b'\\"}')]
    sse = b"".join([*head, *deltas, b"data: [DONE]\n\n"])
    assert b"it ended inside a call" in repaired("openai-chat", sse)
