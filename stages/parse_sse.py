"""Bytes to frames."""

import re
from collections.abc import Callable

from streamkit.errors import StreamError
from streamkit.machine import Machine, misfit
from streamkit.pipeline import Pipeline, machine_stage
from streamkit.protocols.frames import Frame

MAX_FRAME = 16 * 2**20

# After LF CR, only the next byte tells whether the blank line's end is CR or CRLF.
_FRAME_END = re.compile(rb"\n\n|\r\r|\n\r(?:\n|(?=[^\n]))")
_LONGEST_PARTIAL_END = 2
_CR = ord("\r")


class _Splitter(Machine[bytes, Frame]):
    def __init__(self, emit: Callable[[Frame], None], max_frame: int) -> None:
        self.emit = emit
        self._max_frame = max_frame
        self._rest = bytearray()

    def feed(self, chunk: bytes) -> None:
        if type(chunk) is not bytes:
            if not isinstance(chunk, bytes | bytearray):
                raise misfit("parse_sse", chunk, "Give it the response's bytes.")
            chunk = bytes(chunk)
        end = _crlf_end(chunk) if _CR in chunk else b"\n\n"
        if self._rest or not end or len(chunk) > self._max_frame:
            self._search(chunk)
            return
        frames = chunk.split(end)
        if rest := frames.pop():
            self._rest += rest
        for frame in frames:
            self.emit(Frame(frame + end))

    def finish(self) -> None:
        if self._rest:
            self.emit(Frame(bytes(self._rest)))

    @property
    def held(self) -> str:
        return self._rest.decode(errors="replace")

    def _search(self, chunk: bytes) -> None:
        resume = max(len(self._rest) - _LONGEST_PARTIAL_END, 0)
        self._rest += chunk
        start = 0
        for end in [found.end() for found in _FRAME_END.finditer(self._rest, resume)]:
            self._check_size(end - start)
            self.emit(Frame(bytes(self._rest[start:end])))
            start = end
        del self._rest[:start]
        self._check_size(len(self._rest))

    def _check_size(self, size: int) -> None:
        if size > self._max_frame:
            raise StreamError(
                f"The stream has a frame of more than {self._max_frame} bytes.",
                status=502,
                code="frame_too_large",
            )


def _crlf_end(chunk: bytes) -> bytes:
    """What ends a frame, if every line of `chunk` ends in CRLF."""
    uniform = chunk.count(b"\r") == chunk.count(b"\r\n") == chunk.count(b"\n")
    return b"\r\n\r\n" if uniform else b""


def parse_sse(*, max_frame: int = MAX_FRAME) -> Pipeline[bytes, Frame]:
    """Cut a byte stream into frames, which join into exactly the same bytes.

    Comments are frames too, and so is an unfinished tail. A frame of more than `max_frame` bytes
    fails the stream.
    """
    return machine_stage("parse_sse", bytes, Frame, lambda emit: _Splitter(emit, max_frame))
