"""Markup that another server left in the visible text, back to reasoning and calls."""

import re
from collections.abc import Callable
from typing import Any

from streamkit.errors import StreamError
from streamkit.events import (
    Arguments,
    BlockEnd,
    CallEnd,
    CallStart,
    Diagnostic,
    Event,
    Finish,
    Reasoning,
    ReasoningEnd,
    Start,
    Text,
)
from streamkit.loopless import chain_of
from streamkit.machine import Chain, Done, Machine
from streamkit.pipeline import Pipeline, machine_stage
from streamkit.protocols import WRITERS, protocol_name
from streamkit.protocols.frames import Frame
from streamkit.protocols.writer import Options, Writer
from streamkit.stages.deserialize import READERS
from streamkit.stages.detect_tools import detect_tools
from streamkit.stages.split_reasoning import split_reasoning
from streamkit.turn import Turn, checked

_STRAY_NAME = Diagnostic("stray_tool_name", "A tool's name was removed from before its call.")
_SENTENCE_END = re.compile(r"(?<=[\n.!?:])")
_LONGEST_GAP = 8


class _NameFilter(Machine[Event, Event]):
    """Drops a tool's name that stands where a sentence would begin, just before its call.

    It outlives each run of the parsers, so it ignores their `Finish`.
    """

    def __init__(self, emit: Callable[[Event], None], turn: Turn) -> None:
        self.emit, self._turn = emit, turn
        self._held = ""
        self._at_start = True

    def feed(self, event: Event) -> None:
        match event:
            case Text():
                pieces = filter(None, _SENTENCE_END.split(event.text))
                if shown := "".join(map(self._decide, pieces)):
                    self.emit(Text(shown))
            case Diagnostic():
                self.emit(event)
            case Finish():
                pass
            case BlockEnd() | ReasoningEnd() if self._held:
                pass
            case _:
                if isinstance(event, CallStart) and self._held.strip() == event.name:
                    self._held = ""
                    self.emit(_STRAY_NAME)
                self.release()
                self.emit(event)

    def release(self) -> None:
        if self._held:
            self.emit(Text(self._held))
        self._held, self._at_start = "", True

    def _decide(self, piece: str) -> str:
        """Return the text that is now known not to be a stray name."""
        held, self._held = self._held, ""
        if self._at_start and self._could_be_name(held + piece):
            self._held = held + piece
            return ""
        if held.endswith(("\n", ".", ":")) and self._could_be_name(piece):
            self._held = piece
            return held
        self._at_start = piece[-1] in "\n.!?:"
        return held + piece

    def _could_be_name(self, text: str) -> bool:
        name = text.rstrip()
        if name == text:
            return self._turn.could_name(text)
        return name in self._turn.tools and len(text) - len(name) <= _LONGEST_GAP


class _Recoverer(Machine[Frame, Frame]):
    """Only visible text is read again. What the upstream did parse goes straight to the writer."""

    def __init__(
        self, emit: Callable[[Frame], None], protocol: str, turn: Turn, options: dict[str, Any]
    ) -> None:
        self.emit = emit
        self._protocol, self._turn, self._options = protocol, turn, options
        self._reader = READERS[protocol](self._route)
        self._writer = self._new_writer()
        self._names = _NameFilter(lambda event: self._writer.feed(event), turn)
        self._parsers: Chain | None = None

    def feed(self, frame: Frame) -> None:
        try:
            self._reader.feed(frame)
            if self._reader.error:
                raise self._reader.error
        except StreamError as error:
            self.fail(error)
            raise Done from None

    def finish(self) -> None:
        if not self._writer.ended:
            self._reader.finish()

    def fail(self, error: Exception) -> bool:
        if not self._writer.ended:
            if self._parsers and error is self._reader.error:
                for parser in self._parsers.machines:
                    parser.cut()
            self._names.release()
            self._writer.fail(error)
        return True

    def _new_writer(self) -> Writer:
        reader = self._reader
        options = Options(reader.model, reader.id, aliases=reader.aliases, **self._options)
        return WRITERS[self._protocol](self.emit, options)

    def _route(self, event: Event) -> None:
        """The upstream's own block boundaries go nowhere, because markup may span them."""
        match event:
            case Start():
                self._writer = self._new_writer()
                self._writer.feed(event)
            case Text():
                (self._parsers or self._start_parsers()).feed(event.text)
            case Reasoning() | CallStart() | Arguments() | CallEnd():
                if isinstance(event, CallStart):
                    self._end_parsers(Finish())
                if self._turn.opening.route:  # the upstream has dealt with what the prompt opened
                    tools = [{"name": n, "parameters": s} for n, s in self._turn.tools.items()]
                    self._turn = Turn(self._turn.format, tools=tools, start="turn")
                self._names.feed(event)
            case Finish():
                self._end_parsers(event)
                self._names.release()
                self._writer.feed(event)

    def _start_parsers(self) -> Chain:
        stages = split_reasoning(self._turn) | detect_tools(self._turn)
        self._parsers = chain_of(stages, lambda emit: self._names)
        return self._parsers

    def _end_parsers(self, finish: Finish) -> None:
        if self._parsers:
            self._parsers.feed(finish)
            self._parsers = None


def recover(
    protocol: str,
    turn: Turn,
    *,
    include_usage: bool = False,
    on_diagnostic: Callable[[Diagnostic], None] | None = None,
) -> Pipeline[Frame, Frame]:
    """Rewrite a legal stream whose text holds think tags, raw calls or a stray tool name.

    It goes after `sanitize`. The ids, the model and the usage are kept, but not signatures,
    citations, logprobs or unknown fields. The options are those of `serialize`.
    """
    name, turn = protocol_name(protocol), checked(turn)
    options = {"include_usage": include_usage, "on_diagnostic": on_diagnostic}
    return machine_stage("recover", Frame, Frame, lambda out: _Recoverer(out, name, turn, options))
