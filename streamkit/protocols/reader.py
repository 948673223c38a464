"""What the protocols' readers share: a legal stream back into events, one block at a time."""

from codecs import getincrementaldecoder
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

from msgspec import Struct

from streamkit.errors import StreamError
from streamkit.events import (
    Arguments,
    BlockEnd,
    BlockKind,
    BlockStart,
    CallEnd,
    CallStart,
    Event,
    Finish,
    Reasoning,
    ReasoningEnd,
    Start,
    Text,
)
from streamkit.machine import Machine, misfit
from streamkit.protocols.arguments import CallArguments
from streamkit.protocols.frames import Frame, Json
from streamkit.protocols.payloads import END_MARKER, as_characters, as_dict, as_int, as_str
from streamkit.protocols.repair import MAX_HELD
from streamkit.protocols.writer import Alias


class _Characters:
    """Joins the surrogate pairs that a server splits between deltas. A lone half becomes U+FFFD."""

    def __init__(self) -> None:
        self._decode = getincrementaldecoder("utf-16-le")("replace").decode

    def of(self, text: Any) -> str:
        return self._decode(as_str(text).encode("utf-16-le", "surrogatepass"))


class _Call(Struct):
    """`unsent` are its events, which wait while an earlier call is open."""

    unsent: list[Event]
    arguments: CallArguments
    closed: bool = False


class Reader(Machine[Frame, Event]):
    """Reads what `sanitize` gives. Calls that interleave come out one after the other.

    An error in the stream is raised when the stream ends, so that it is this stage's own.
    """

    model = "unknown"
    id: str | None = None
    error: StreamError | None = None

    _block: BlockKind | None = None
    _started = _ended = False
    _owes_reasoning_end = True
    _held = 0

    def __init__(self, emit: Callable[[Event], None]) -> None:
        self.emit = emit
        self.aliases: dict[str, Alias] = {}
        self._calls: dict[Hashable, _Call] = {}
        self._deferred: list[tuple[BlockKind, str]] = []
        self._characters: dict[Hashable, _Characters] = defaultdict(_Characters)

    def read(self, payload: Json) -> None:
        """Read one event. The payload of `[DONE]` is empty."""
        raise NotImplementedError

    def feed(self, frame: Any) -> None:
        if not isinstance(frame, Frame):
            raise misfit("deserialize", frame, "Put parse_sse and sanitize before it.")
        if not (self._ended or self.error):
            payload = frame.json()
            if payload or frame.data == END_MARKER:
                self.read(payload)

    def finish(self) -> None:
        if not self._ended:
            raise self.error or StreamError("The stream ended before its end.", status=502)

    def begin(self, head: Json, start: Start) -> None:
        """Note the response's id and model, the first time."""
        if not self._started:
            self._started = True
            self.id, self.model = as_characters(head.get("id")), as_characters(head.get("model"))
            self.emit(start)

    def refuse(self, what: str) -> None:
        """Fail, rather than lose content for which there is no event."""
        self.error = StreamError(f"The stream has {what}, which cannot be rewritten.", status=502)

    def prose(self, kind: BlockKind, text: Any) -> None:
        """Read a piece of reasoning or text."""
        if text and (text := self._characters[kind].of(text)):
            self._prose(kind, text)

    def call_start(self, key: Hashable, name: str, id: str) -> None:
        """Begin the call that later events know by `key`."""
        self._leave_block()
        start = CallStart(as_characters(name), as_characters(id))
        self._calls[key] = _Call([start], CallArguments("A7"))
        self._advance()

    def call_arguments(self, key: Hashable, text: Any) -> None:
        """Read a piece of a call's arguments."""
        call = self._calls.get(key)
        if call and not call.closed and (text := self._characters[key].of(text)):
            if key != next(iter(self._calls)):
                self._hold(text)
            call.unsent.append(Arguments(call.arguments.mend(text)))
            call.closed = call.arguments.whole
            self._advance()

    def end(self, finish: Finish) -> None:
        """Close whatever is open, and finish."""
        while self._calls:
            next(iter(self._calls.values())).closed = True
            self._advance()
        self._leave_block(cut=finish.reason != "stop")
        self._ended = True
        self.emit(finish)

    def _advance(self) -> None:
        for key, call in list(self._calls.items()):
            for event in call.unsent:
                self.emit(event)
            call.unsent.clear()
            if not call.closed:
                return
            self.emit(CallEnd(cut=not call.arguments.whole))
            del self._calls[key]
        deferred, self._deferred, self._held = self._deferred, [], 0
        for kind, text in deferred:
            self._prose(kind, text)

    def _prose(self, kind: BlockKind, text: str) -> None:
        if self._calls:
            self._hold(text)
            self._deferred.append((kind, text))
            return
        if self._block != kind:
            self._leave_block(for_reasoning=kind == "reasoning")
            self._block = kind
            self.emit(BlockStart(kind))
        self.emit(Text(text) if kind == "text" else Reasoning(text))

    def _hold(self, text: str) -> None:
        self._held += len(text)
        if self._held > MAX_HELD:
            self.refuse(f"more than {MAX_HELD} characters behind an unfinished call")

    def _leave_block(self, for_reasoning: bool = False, cut: bool = False) -> None:
        if self._block:
            self.emit(BlockEnd(self._block, cut))
            self._block = None
        if self._owes_reasoning_end and not for_reasoning:
            self.emit(ReasoningEnd())
        self._owes_reasoning_end = for_reasoning


def count(usage: Any, *path: str) -> int:
    """The token count at `path`, or zero."""
    for key in path:
        usage = as_dict(usage).get(key)
    return as_int(usage) or 0
