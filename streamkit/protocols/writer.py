"""What the protocols' writers share: one open block at a time, usage, and honest endings."""

import logging
import os
from collections.abc import Callable, Mapping
from typing import Any, Literal, NoReturn, TypeAlias

from msgspec import Struct

from streamkit.errors import MalformedCallError, StreamError
from streamkit.events import (
    Arguments,
    BlockEnd,
    BlockStart,
    CallEnd,
    CallStart,
    Control,
    Decoding,
    Diagnostic,
    Event,
    Finish,
    Reasoning,
    ReasoningEnd,
    Start,
    Text,
    Usage,
)
from streamkit.machine import Machine, Sink, misfit
from streamkit.protocols.frames import Body, FirstFrame, Frame, Json, Refusal, to_json
from streamkit.protocols.molds import Mold

log = logging.getLogger("streamkit")

Kind: TypeAlias = Literal["reasoning", "text", "call"]
Delta: TypeAlias = Reasoning | Text | Arguments

_DELTA_TYPES: dict[Kind, type[Delta]] = {"reasoning": Reasoning, "text": Text, "call": Arguments}
_NO_MOLD = Mold(b"", False, [])
_NO_START = Start()
_NO_DECODING = Decoding(frozenset())


def new_id(prefix: str) -> str:
    return prefix + os.urandom(12).hex()


def client_error(error: Exception) -> StreamError:
    """What the client may know of `error`. Any message but our own stays in the log."""
    if isinstance(error, StreamError):
        log.warning("The stream ended with an error: %s", error.code or error.status)
        return error
    log.error("The stream failed", exc_info=error)
    return StreamError(f"The stream failed with {type(error).__name__}; see the server's log.")


class Alias(Struct, frozen=True):
    """What a Responses client calls a tool that the model knows as a plain function.

    A `custom` tool takes free text, which the model writes as the argument `input`.
    """

    name: str
    namespace: str = ""
    custom: bool = False


class Options(Struct, frozen=True):
    """The keyword arguments of `serialize`."""

    model: str
    id: str | None = None
    include_usage: bool = False
    native_ids: bool = True
    on_diagnostic: Callable[[Diagnostic], None] | None = None
    choice: int = 0
    aliases: Mapping[str, Alias] = {}


class Block(Struct):
    """A block as written so far. `pieces` is filled only if later frames or a body repeat it."""

    kind: Kind
    name: str = ""
    call_id: str = ""
    id: str = ""
    cut: bool = False
    pieces: list[str] = []
    namespace: str = ""
    custom: bool = False
    wrapped: list[str] = []  # a custom call's arguments, since only the whole JSON can be unwrapped

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class Writer(Machine[Event, Frame]):
    """Turns events into frames in a legal order, whatever order the events come in.

    A protocol supplies the frames. Blocks open on their first delta, so none is empty, and a
    user's stage may drop or add text without minding block boundaries.
    """

    protocol: str
    id_prefix: str
    call_prefix: str

    def __init__(self, emit: Callable[[Frame], None], options: Options) -> None:
        self.emit = emit
        self.options = options
        self.id = options.id or new_id(self.id_prefix)
        self.start = _NO_START
        self.block: Block | None = None
        self.blocks: list[Block] = []
        self.call_ids: set[str] = set()
        self.begun = self.ended = False
        self.mold = _NO_MOLD
        self._trail: list[bytes | Mold | None] = []
        self._flowing: Any = None  # the type of the open block's deltas
        self._decoding = _NO_DECODING
        self._reasoning_began_at = self._reasoning_tokens = 0
        self._deferred: list[Event] = []

    # A protocol's part.

    def begin(self) -> None:
        """Write the stream's first frames."""
        raise NotImplementedError

    def open(self, block: Block, index: int) -> Mold:
        """Write a block's opening, and return the mold of its deltas."""
        raise NotImplementedError

    def close(self, block: Block, index: int) -> None:
        """Write a block's closing."""

    def end(self, finish: Finish, usage: Usage) -> None:
        """Write the stream's last frames."""
        raise NotImplementedError

    def body(self, finish: Finish, usage: Usage) -> Json:
        """The whole response, from the kept blocks."""
        raise NotImplementedError

    def write_error(self, error: StreamError) -> None:
        """End the stream with `error`."""
        raise NotImplementedError

    @staticmethod
    def error_body(error: StreamError) -> Json:
        """The JSON of an HTTP error."""
        raise NotImplementedError

    # The shared part.

    @classmethod
    def refuse(cls, error: StreamError) -> Body:
        """The HTTP response for `error`."""
        return Body(error.status, to_json(cls.error_body(error)))

    def feed(self, event: Any) -> None:
        if type(event) is self._flowing:
            if event.text:
                self._write(event.text)
        elif not self.ended:
            _HANDLERS.get(type(event), Writer._misfit)(self, event)

    def inlet(self, kind: Callable[[str], Any]) -> Sink:
        return self._write if kind is self._flowing else super().inlet(kind)

    def finish(self) -> None:
        if not self.ended:
            self._finish(Finish())

    def fail(self, error: Exception) -> bool:
        shown = client_error(error)
        if self.ended:
            return True
        self.ended, self._flowing = True, None
        if self.begun:
            self.write_error(shown)
            return True
        emit, frames = self.emit, list[Frame]()
        self.emit = frames.append
        self.write_error(shown)
        first = Refusal(frames[0].wire)
        first.body = self.refuse(shown)
        for frame in (Frame(first), *frames[1:]):
            emit(frame)
        return True

    def send(self, wire: bytes) -> None:
        """Write a frame that is no delta."""
        trail = self._trail
        trail.append(wire)
        if len(trail) > 1 or not self.options.model:  # no model is a breach, so no trail helps
            self.emit(Frame(wire))
        else:
            self.emit(FirstFrame(wire, self.protocol, trail))

    def deltas(self, block: Block) -> Sink:
        """Where the open block's text goes."""
        return self.outlet(self.mold)

    def _start(self, start: Start) -> None:
        self.start = start
        self._begin()

    def _count_with(self, decoding: Decoding) -> None:
        self._decoding = decoding

    def _first_piece(self, piece: Text | Reasoning) -> None:
        if self._flowing is Arguments:
            self._deferred.append(piece)
        elif piece.text:
            self._open(Block("text" if type(piece) is Text else "reasoning"))
            self._write(piece.text)

    def _boundary(self, event: BlockStart | BlockEnd) -> None:
        if self.block and self._flowing is not Arguments:
            self._close()
        if event.kind != "reasoning":
            return
        if isinstance(event, BlockEnd):
            self._reasoning_tokens += self._decoding.tokens - self._reasoning_began_at
        else:
            self._reasoning_began_at = max(self._decoding.tokens - 1, 0)

    def _end_call(self, event: CallEnd) -> None:
        if not self.block or self._flowing is not Arguments:
            self._without_call(event)
        self.block.cut = event.cut  # only the finish can tell how a cut call ends
        if not event.cut:
            self._close()

    def _diagnose(self, diagnostic: Diagnostic) -> None:
        log.info("%s: %s", diagnostic.code, diagnostic.message)
        if self.options.on_diagnostic:
            self.options.on_diagnostic(diagnostic)

    def _without_call(self, event: Arguments | CallEnd) -> NoReturn:
        raise misfit("serialize", event, "No call is open: drop a call whole, or keep it.")

    def _misfit(self, item: object) -> NoReturn:
        raise misfit("serialize", item, "Put split_reasoning(turn) before it.")

    def _begin(self) -> None:
        if not self.begun:
            self.begun = True
            self.begin()

    def _open(self, block: Block) -> None:
        self._begin()
        if self.block:
            self._close()
        self.block = block
        self.blocks.append(block)
        self.mold = self.open(block, len(self.blocks) - 1)
        self._trail.append(self.mold)
        self._write = block.wrapped.append if block.custom else self.deltas(block)
        self._flowing = _DELTA_TYPES[block.kind]

    def _start_call(self, event: CallStart) -> None:
        self._check_no_call_is_open()
        if not event.name:
            raise MalformedCallError("A call has no name.")
        usable = self.options.native_ids and event.id not in self.call_ids
        call_id = (usable and event.id) or new_id(self.call_prefix)
        self.call_ids.add(call_id)
        self._open(Block("call", event.name, call_id))

    def _check_no_call_is_open(self) -> None:
        if self.block and self.block.kind == "call":
            raise MalformedCallError(f"The call to {self.block.name} was left unfinished.")

    def _close(self) -> None:
        if block := self.block:
            if not (self.mold.count or block.pieces or block.cut or block.custom):
                self._write("{}")
            self.close(block, len(self.blocks) - 1)
            self.block = self._flowing = None
            deferred, self._deferred = self._deferred, []
            for event in deferred:
                self.feed(event)

    def _finish(self, finish: Finish) -> None:
        if finish.reason == "stop":
            self._check_no_call_is_open()
        elif self.block and self.block.kind == "call":
            self.block.cut = True
        self._begin()
        while self.block:
            self._close()
        start = self.start
        usage = finish.usage or Usage(output_tokens=self._decoding.tokens)
        usage = Usage(
            usage.prompt_tokens or start.prompt_tokens,
            usage.output_tokens,
            usage.cached_tokens or start.cached_tokens,
            usage.reasoning_tokens or min(self._reasoning_tokens, usage.output_tokens),
        )
        self.end(finish, usage)
        self.ended = True  # only now, so that a failure to write the end is reported
        self._trail.append(None)


_HANDLERS: dict[type, Callable[[Writer, Any], None]] = {
    Start: Writer._start,
    Decoding: Writer._count_with,
    BlockStart: Writer._boundary,
    Text: Writer._first_piece,
    Reasoning: Writer._first_piece,
    BlockEnd: Writer._boundary,
    CallStart: Writer._start_call,
    Arguments: Writer._without_call,
    CallEnd: Writer._end_call,
    Diagnostic: Writer._diagnose,
    Finish: Writer._finish,
    ReasoningEnd: lambda writer, event: None,
    Control: lambda writer, event: None,
}
