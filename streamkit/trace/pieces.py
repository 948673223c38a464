"""How any item is shown, in the page and in the terminal alike."""

import re
from typing import NamedTuple

from streamkit.events import (
    Arguments,
    BlockEnd,
    BlockStart,
    CallEnd,
    CallStart,
    Control,
    Decoding,
    Diagnostic,
    Finish,
    Reasoning,
    ReasoningEnd,
    Start,
    Text,
)
from streamkit.protocols.frames import Body, DeltaFrame, Frame

_EVENT_NAME = re.compile(rb"event: ?([\w.]+)")


class Piece(NamedTuple):
    """An item's look. `kind` picks its colour, and `label` is the model's text or a short name."""

    kind: str
    label: str
    detail: str
    is_text: bool = False


def piece_of(item: object) -> Piece:
    """The look of `item`. None stands for the end of the source."""
    match item:
        case None:
            return Piece("mark", "end", "The source has ended.")
        case Control():
            return Piece("control", str(item), repr(item), True)
        case str():
            return Piece("raw", item, repr(item), True)
        case Reasoning():
            return Piece("reasoning", item.text, repr(item), True)
        case Text():
            return Piece("text", item.text, repr(item), True)
        case Arguments():
            return Piece("call", item.text, repr(item), True)
        case BlockStart():
            return Piece(item.kind, "start", repr(item))
        case BlockEnd():
            return Piece(item.kind, "cut" if item.cut else "end", repr(item))
        case ReasoningEnd():
            return Piece("reasoning", "reasoning over", repr(item))
        case CallStart():
            return Piece("call", f"call {item.name}", repr(item))
        case CallEnd():
            return Piece("call", "cut" if item.cut else "end", repr(item))
        case Diagnostic():
            return Piece("diagnostic", item.code, f"{item.code}: {item.message}")
        case Finish():
            return Piece("mark", f"finish: {item.reason}", repr(item))
        case Start() | Decoding():
            return Piece("mark", type(item).__name__.lower(), repr(item))
        case Frame():
            return Piece("wire", _frame_name(item), _spelled(item.wire))
        case Body():
            return Piece("wire", f"HTTP {item.status}", _spelled(item.wire))
        case bytes():
            return Piece("wire", f"{len(item)} B", _spelled(item))
        case list() | tuple() if all(isinstance(id, int) for id in item):
            return Piece("raw", " ".join(map(str, item)), f"ids {list(item)}")
    return Piece("mark", type(item).__name__, repr(item))


def duration(seconds: float) -> str:
    """A time in the unit that suits it."""
    if seconds < 0.001:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.1f} ms" if seconds < 1 else f"{seconds:.1f} s"


def _frame_name(frame: Frame) -> str:
    if isinstance(frame, DeltaFrame):
        return "delta"
    named = _EVENT_NAME.match(frame.wire)
    name = named[1].decode() if named else "data"
    return " ".join(re.split("[._]", name)[-2:])


def _spelled(wire: bytes) -> str:
    return wire.decode(errors="backslashreplace").rstrip("\r\n")
