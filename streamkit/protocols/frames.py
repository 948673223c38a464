"""What goes on the wire: SSE frames, and whole responses."""

import json
from typing import Any, Self, TypeAlias

from msgspec import Struct
from msgspec.json import Encoder

Json: TypeAlias = dict[str, Any]

to_json = Encoder().encode


def sse(payload: object, event: str | None = None) -> bytes:
    """The bytes of the frame whose data is `payload`."""
    if event:
        return b"event: %b\ndata: %b\n\n" % (event.encode(), to_json(payload))
    return b"data: %b\n\n" % to_json(payload)


class Frame(Struct, frozen=True, gc=False):
    """One server-sent event, as its exact bytes, blank line included."""

    wire: bytes

    @classmethod
    def of(cls, payload: Json, event: str | None = None) -> Self:
        """The frame whose data is `payload`."""
        return cls(sse(payload, event))

    @property
    def event(self) -> str | None:
        """The frame's event name, if it has one."""
        names = self._values("event")
        return names[-1] if names else None

    @property
    def data(self) -> str | None:
        """The frame's data; a comment has none."""
        lines = self._values("data")
        return "\n".join(lines) if lines else None

    def json(self) -> Json:
        """A fresh copy of the payload. It is empty for a comment and for `[DONE]`."""
        data = self.data
        return {} if data in (None, "[DONE]") else dict(json.loads(data))

    def _values(self, field: str) -> list[str]:
        return [value for name, value in fields(self.wire) if name == field]


def fields(wire: bytes) -> list[tuple[str, str]]:
    """The name and value on each line of a frame. A comment's name is empty."""
    # Unlike str's, bytes' splitlines breaks only where SSE does.
    lines = (line.decode(errors="replace").partition(":") for line in wire.splitlines() if line)
    return [(name, value.removeprefix(" ")) for name, _, value in lines]


class _WrittenFrame(Frame, frozen=True):
    """A frame with its writer's notes, which make no difference to what it equals."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frame) and self.wire == other.wire

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(Frame(self.wire))

    def __repr__(self) -> str:
        return repr(Frame(self.wire))


class DeltaFrame(_WrittenFrame, frozen=True):
    """A delta as its writer made it: the `number`th cast of `mold`, counted from 1."""

    mold: Any
    text: str
    number: int


class FirstFrame(_WrittenFrame, frozen=True):
    """A writer's first frame, with the trail of all that it sends.

    The trail grows as it writes: a frame's bytes, a mold for a block's deltas, and None at the end.
    """

    protocol: str
    trail: list[Any]


class Body(Struct, frozen=True):
    """A whole response: its HTTP status and its JSON."""

    status: int
    wire: bytes


class Refusal(bytes):
    """The first frame of a stream that failed before it began.

    A server that has sent no status yet should answer with `body` instead.
    """

    body: Body
