"""Reads the events in a frame, however badly it is written."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from msgspec import DecodeError
from msgspec.json import Decoder

from streamkit.protocols.frames import Json, fields
from streamkit.protocols.payloads import END_MARKER, Unmendable, parse_object

_LENIENT = json.JSONDecoder(strict=False)  # takes raw control characters inside strings
_EVENT_LINE = re.compile(rb"event: ?([\w.]{1,80})\n")
_SPACE = re.compile(r"\s*")
_WHOLE_FRAME = re.compile(rb"[\r\n](?:\r|(?<=\n)\n|\r\n)\Z")
_decode_object = Decoder(dict).decode
_CR = ord("\r")
_FIELDS = ("event", "data", "", "id", "retry")


def read_plain(wire: bytes) -> tuple[str | None, Json] | None:
    """The name and payload (empty for `[DONE]`) of a frame that is written in the usual way."""
    if _CR in wire and _CR in (wire := wire.replace(b"\r\n", b"\n")):
        return None
    head, _, data = wire.partition(b"data:")
    if data.find(b"\n") != len(data) - 2 or data[-1:] != b"\n":
        return None
    try:
        name = _event_name(head) if head else None
        if data in (b" [DONE]\n\n", b"[DONE]\n\n"):
            return name, {}
        return (name, payload) if (payload := _decode_object(data)) else None
    except (ValueError, DecodeError, RecursionError):
        return None


@lru_cache(maxsize=256)
def _event_name(head: bytes) -> str:
    if not (line := _EVENT_LINE.fullmatch(head)):
        raise ValueError  # which keeps long or odd heads out of the cache
    return line[1].decode()


def salvage(wire: bytes, report: Callable[[str, str], None]) -> Iterator[tuple[str | None, Any]]:
    """The event name and payload (an object, or END_MARKER) of each event in a frame.

    Each breach of the framing rules goes to `report` before the event that it touches.
    """
    if wire.startswith(BOM_UTF8):  # legal SSE, but the official SDKs lose the first line to it
        report("S1", "removed a byte-order mark")
        wire = wire.removeprefix(BOM_UTF8)
    if wire.decode(errors="replace").encode() != wire:
        report("S1", "replaced bytes that are not UTF-8")
    events = _events(wire, report)
    cut = not _WHOLE_FRAME.search(wire[-4:])
    if cut and (events or not wire.endswith((b"\r", b"\n"))):
        report("S1", "ended the last frame, which had no blank line")
    for name, lines in events:
        data = "\n".join(lines)
        payload = END_MARKER if data == END_MARKER else parse_object(data)
        if payload is not None:
            yield name, payload
        elif name == "error" and not data.lstrip().startswith("{"):
            report("S2", "put an error's text into an object")
            yield name, {"error": data}
        else:
            yield from ((name, value) for value in _values(data, cut, report))


def _events(wire: bytes, report: Callable[[str, str], None]) -> list[tuple[str | None, list[str]]]:
    """Each event's name and data lines. A frame has several if blank lines are missing."""
    if wire.lstrip().startswith(b"{"):
        report("S1", "put bare JSON into a data field")
        return [(None, [wire.decode(errors="replace")])]
    events: list[tuple[str | None, list[str]]] = [(None, [])]
    for field, value in fields(wire):
        name, lines = events[-1]
        if field == "data":
            lines.append(value)
        elif field == "event" and name and lines:
            report("S1", "added the blank line between two frames")
            events.append((value, []))
        elif field == "event":
            events[-1] = (value, lines)
        elif field == "error":
            report("S1", "turned an error field into an error event")
            events.append(("error", [value]))
        elif field.lstrip() == "data" or field.startswith("{"):
            report("S1", "put a stray line into a data field")
            lines.append(f"{field}:{value}" if field.startswith("{") else value)
        elif field not in _FIELDS:
            report("S1", "dropped a line that is not SSE")
    return [(name, lines) for name, lines in events if name or lines]


def _values(data: str, cut: bool, report: Callable[[str, str], None]) -> Iterator[Any]:
    """The payloads in data that is not exactly one."""
    report("S2", "rewrote or dropped data that is not one JSON object")
    at = 0
    while (at := _SPACE.match(data, at).end()) < len(data):  # type: ignore[union-attr]
        if data.startswith(END_MARKER, at):
            yield END_MARKER
            at += len(END_MARKER)
        elif data[at] == "{":
            try:
                payload, at = _LENIENT.raw_decode(data, at)
            except (ValueError, RecursionError):
                break
            yield payload
        else:
            break
    # Words such as "keep-alive" carry nothing, and the ending deals with a cut frame.
    if not cut and any(mark in data[at:] for mark in "{}"):
        raise Unmendable("S2", "a frame's JSON cannot be read")
