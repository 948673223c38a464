"""Frames to bytes."""

from collections.abc import Callable
from typing import Any

from streamkit.machine import Machine, Sink, misfit
from streamkit.pipeline import Pipeline, machine_stage
from streamkit.protocols.frames import Frame
from streamkit.protocols.molds import Mold


class _Encoder(Machine[Frame, bytes]):
    def feed(self, frame: Frame) -> None:
        try:
            wire = frame.wire
        except AttributeError:
            raise misfit("encode_sse", frame, "Put serialize or parse_sse before it.") from None
        self.emit(wire)

    def inlet(self, kind: Callable[[str], Any]) -> Sink:
        return kind.pouring(self.emit) if isinstance(kind, Mold) else super().inlet(kind)


def encode_sse() -> Pipeline[Frame, bytes]:
    """Give each frame's bytes, as soon as it comes."""
    return machine_stage("encode_sse", Frame, bytes, _Encoder)
