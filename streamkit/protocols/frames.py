"""What goes on the wire: SSE frames, and whole responses."""

from typing import Any, Self, TypeAlias

from msgspec import Struct
from msgspec.json import Encoder

Json: TypeAlias = dict[str, Any]

to_json = Encoder().encode


class Frame(Struct, frozen=True, gc=False):
    """One server-sent event, as its exact bytes, blank line included."""

    wire: bytes

    @classmethod
    def of(cls, payload: Json, event: str | None = None) -> Self:
        """The frame whose data is `payload`."""
        name = f"event: {event}\n".encode() if event else b""
        return cls(b"%sdata: %s\n\n" % (name, to_json(payload)))


class DeltaFrame(Frame, frozen=True):
    """A frame that a writer cast from a prepared `mold`.

    Frames with the same mold (by identity) differ only in `text` and, for Responses, `sequence`,
    so a later stage that has read one need not parse the others.
    """

    mold: Any
    text: str
    sequence: int = 0


class Body(Struct, frozen=True):
    """A whole response: its HTTP status and its JSON."""

    status: int
    wire: bytes


class Refusal(bytes):
    """The first frame of a stream that failed before it began.

    A server that has sent no status yet should answer with `body` instead.
    """

    body: Body
