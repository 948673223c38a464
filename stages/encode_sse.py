"""Frames to bytes."""

from streamkit.machine import Machine, misfit
from streamkit.pipeline import Pipeline, machine_stage
from streamkit.protocols.frames import Frame


class _Encoder(Machine[Frame, bytes]):
    def feed(self, frame: Frame) -> None:
        try:
            wire = frame.wire
        except AttributeError:
            raise misfit("encode_sse", frame, "Put serialize or parse_sse before it.") from None
        self.emit(wire)


def encode_sse() -> Pipeline[Frame, bytes]:
    """Give each frame's bytes, as soon as it comes."""
    return machine_stage("encode_sse", Frame, bytes, _Encoder)
