"""A writer's record of what it sent, by which `sanitize` sees that nothing changed on the way."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from streamkit.protocols.arguments import CallArguments
from streamkit.protocols.frames import DeltaFrame, Frame

_MOST = 256  # after so many, the rules take over, with their limits


class Deltas(Struct):
    """A place where deltas of `mold` belong. `pieces` is their text, if later frames repeat it."""

    mold: Any
    is_json: bool
    pieces: list[str] | None


class FirstFrame(Frame, frozen=True):
    """A writer's first frame. `entries` grows as it writes, and ends with None."""

    entries: list[bytes | Deltas | None]


class Trail:
    """The writer's side: every frame but a delta goes through `send`."""

    __slots__ = ("_emit", "entries")

    def __init__(self, emit: Callable[[Frame], None]) -> None:
        self._emit = emit
        self.entries: list[bytes | Deltas | None] = []

    def send(self, frame: Frame) -> None:
        """Record a frame, and pass it on."""
        self.entries.append(frame.wire)
        self._emit(frame if len(self.entries) > 1 else FirstFrame(frame.wire, self.entries))


class Run(Struct):
    """The deltas of one mold that have arrived."""

    place: Deltas
    first: DeltaFrame
    arguments: CallArguments | None
    pieces: list[str]

    def is_whole(self) -> bool:
        """Whether the frames that close the block are true of what arrived."""
        if self.arguments and not self.arguments.whole:
            return False
        return self.place.pieces is None or "".join(self.place.pieces) == "".join(self.pieces)


class Follower:
    """The sanitizer's side. A writer's order is legal, so frames that keep to it are too.

    What a writer takes on trust, a call's JSON, is checked here.
    """

    __slots__ = ("_entries", "passed", "run")

    def __init__(self, first: FirstFrame) -> None:
        self._entries = first.entries
        self.passed: list[Frame | Run] = []
        self.run: Run | None = None

    def accepts(self, frame: Frame | None) -> bool:
        """Whether `frame` is what the writer sent next. None stands for the end."""
        if len(self.passed) in (len(self._entries), _MOST) or (
            self.run and not self.run.is_whole()
        ):
            return False
        entry = self._entries[len(self.passed)]
        if frame is None:
            return entry is None
        if entry == frame.wire:
            self.run = None
        elif type(entry) is Deltas and type(frame) is DeltaFrame and frame.mold is entry.mold:
            arguments = CallArguments("") if entry.is_json else None
            if arguments and not arguments.takes(frame.text):
                if frame.text != "{}":
                    return False
                arguments.mend("{}")
            self.run = Run(entry, frame, arguments, [frame.text])
        else:
            return False
        self.passed.append(self.run or frame)
        return True
