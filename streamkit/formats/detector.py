"""Finds the calls in the answer's text, and gives the argument syntaxes what they read with."""

from __future__ import annotations

from collections.abc import Callable
from json.encoder import encode_basestring as quote
from typing import TYPE_CHECKING, Any, NoReturn, get_args

from streamkit.errors import MalformedCallError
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
    Text,
)
from streamkit.formats.definition import Calls, Syntax
from streamkit.formats.openers import Opener, between_calls, closing, in_addressed_block, in_prose
from streamkit.formats.prose import ProseReader
from streamkit.formats.reader import Gathered, Reading
from streamkit.formats.templates import TOKEN, unwrap
from streamkit.formats.watch import Found, Memory, Outcome, Watch
from streamkit.jsonscan import LEAVES_STRING, STRING_BREAKS, JsonScanner, escape, inside_string
from streamkit.machine import Sink, misfit

if TYPE_CHECKING:
    from streamkit.turn import Turn

_EVENTS = frozenset(get_args(Event))
_AFTER_TEXT = frozenset([BlockStart, CallStart, CallEnd, Finish])
_NO_MARKERS = Watch()
_CALL_END = CallEnd()


def _in_string(text: str) -> Outcome:
    """Text that ends the string, or breaks it, is the grammar's."""
    body, waits = inside_string(text)
    return (body, text[len(body) :], None) if waits else ("", text, False)


_IN_STRING = Memory(_in_string).start


class Unfinished(Exception):
    """The text ended inside a call."""


class Detector(ProseReader):
    """The machine of `detect_tools`. Its grammar reads one text block."""

    _calls: Calls  # how the call being read is written
    argue: Sink  # takes the open call's arguments

    def __init__(self, emit: Callable[[Event], None], turn: Turn) -> None:
        super().__init__(emit, turn)
        self.name = ""  # of the call being read
        self.in_call = self._has_spoken = self._after_call = False
        self._calls_ended = 0
        self._gap = Gathered()  # whitespace that counts only if it is not beside a call
        self._prefill = turn.opening.prefill if turn.opening.route == "text" else ""

    def feed(self, event: Any) -> None:
        kind = type(event)
        if kind is Text:
            if event.text:
                self.read(event.text)
            return
        if kind is BlockStart or kind is BlockEnd:
            if event.kind == "text":
                self._end_block(cut=kind is BlockEnd and event.cut)
                if kind is BlockStart:
                    self.start_grammar(event.recipient)
                return
        elif kind is Control and self.grammar is not None:
            self.read_control(event)
            return
        elif kind is Decoding:
            self.controls = event.controls
        elif kind not in _EVENTS:
            raise misfit("detect_tools", event, "Put split_reasoning(turn) before it.")
        if kind in _AFTER_TEXT:
            self._end_text(cut=kind is Finish and event.reason != "stop")
        elif self.is_open:
            self.write = self.write_first  # the event may end the writer's text block
        self.emit(event)

    def inlet(self, kind: Callable[[str], Any]) -> Sink:
        return self.read if kind is Text else self.outlet(kind)

    def start_grammar(self, recipient: str | None = None) -> Reading[None]:
        self.ended = self.was_cut = False
        self.begin_prose("text", self._prefill)
        self._prefill = ""
        self.grammar = self._read_block(recipient) if self.turn.tools else self._read_plain()
        return self.grammar

    def finish(self) -> None:
        self._end_text(cut=False)

    def cut(self) -> None:
        self._end_text(cut=True)

    @property
    def held(self) -> str:
        return str(self._gap) + unwrap(self.buffer)

    def _end_block(self, cut: bool) -> None:
        if self.grammar is not None:
            self.end(cut)
            self.end_prose(cut)

    def _end_text(self, cut: bool) -> None:
        self._end_block(cut)
        if self._gap and not self._after_call:
            self._say_gap()
            self.end_prose()
        self._gap.clear()

    def _say_gap(self) -> None:
        gap = str(self._gap)
        self._gap.clear()
        if self._after_call and not self._has_spoken and gap.startswith("\n"):
            gap, self.last = gap.lstrip("\n"), "\n"
        if gap:
            self.say(gap)
        self._has_spoken, self._after_call = True, False

    # The grammar.

    def _read_plain(self) -> Reading[None]:
        yield from self.prose(_NO_MARKERS)

    def _read_block(self, recipient: str | None) -> Reading[None]:
        last: Calls | None = None  # how the latest call was written
        in_section = False
        if recipient is not None:
            last, in_section = (yield from self._addressed_call(recipient)), True
        while True:
            yield from self.space(self._gap)
            watch = between_calls(self.format, last, in_section, self._has_spoken)
            found = yield from self.expect(watch)
            if last and self.was_cut and (found.at_end if found else self.could_be(watch)):
                self.buffer = ""  # framing, or the next call's header
                return
            if found and isinstance(found.label, Opener) and not self.commits(found):
                self.unread(found.text)
                found = None
            if found is None:
                if not self.buffer:
                    return
                if token := TOKEN.match(self.buffer):  # with no prose before it, it is no quote
                    self.buffer = self.buffer[token.end() :]
                    self.emit(Control(token[1]))
                    continue
                self._say_gap()
                found = yield from self.prose(in_prose(self.format, last if in_section else None))
                if found is None:
                    return
            if isinstance(found.label, Opener):
                last, in_section = found.label.calls, True
                yield from self._call(found, "")
            else:
                self._gap.clear()
                in_section &= found.label != "end"

    def _addressed_call(self, recipient: str) -> Reading[Calls | None]:
        self.name = recipient
        yield from self.space(Gathered())
        found = yield from self.expect(in_addressed_block(self.format))
        if found:
            yield from self._call(found, recipient)
            return found.label.calls  # type: ignore[no-any-return]
        if not self.was_cut:
            if self.buffer or not self._needs_no_arguments(recipient):
                self.reject("its block does not hold a call's arguments")
            self._gap.clear()
            self._after_call = True
            yield from Syntax().read(self, recipient, None)
        self.buffer = ""
        return None

    def _needs_no_arguments(self, name: str) -> bool:
        if name in self.turn.tools and not self.turn.schema(name).keys:
            return True
        return bool(name) and any(calls.body.may_be_empty for calls in self.format.calls)

    def _call(self, found: Found, recipient: str) -> Reading[None]:
        opener: Opener = found.label
        self.end_prose()
        self._gap.clear()
        self._after_call = True
        self.name = name = found.field("name").strip() or recipient
        call_id = found.field("id") or None
        if self.format.call_id and (index := found.field("index")):
            call_id = self.format.call_id(name, int(index), "")
        calls_ended = self._calls_ended
        try:
            if not opener.whole:
                raise Unfinished
            self._calls = opener.calls
            yield from opener.calls.body.read(self, name, call_id)
        except Unfinished:
            self.buffer = ""
            if self._calls_ended == calls_ended and not self.was_cut:
                self.reject("the model stopped before its end")
            self._abandon_call()
        self.begin_prose("text")
        self.last, self.write = " ", self.write_first

    # What argument syntaxes are made of.

    def start_call(self, name: str, call_id: str | None) -> None:
        self.name, self.in_call = name, True
        if name not in self.turn.tools:
            self.emit(Diagnostic("unknown_tool", f"The tool {name!r:.128} is not declared."))
        self.emit(CallStart(name, call_id))
        self.argue = self.outlet(Arguments)

    def argue_string(self, text: str) -> None:
        self.argue(quote(text)[1:-1])  # `escape`, less a call on every token

    def end_call(self) -> None:
        self.in_call = False
        self._calls_ended += 1
        self.emit(_CALL_END)

    def reject(self, reason: str) -> NoReturn:
        self._abandon_call()
        call = f"call to {self.name:.128}" if self.name else "tool call"
        raise MalformedCallError(f"The model's {call} cannot be used: {reason}.")

    def need(self, watch: Watch, what: str) -> Reading[Found]:
        """Take the marker that must come next."""
        found = yield from self.expect(watch)
        if found is None:
            if self.ended:
                raise Unfinished
            self.reject(f"{what} is missing or malformed")
        return found

    def value_until(self, watch: Watch, sink: Sink) -> Reading[Found | None]:
        """Pass a value's text to `sink` up to a marker. Control tokens in it are content."""
        if sink == self.argue_string:
            self.write = self.argue
            return self.until(watch, sink, sink, STRING_BREAKS)
        self.write = sink
        return self.until(watch, sink, sink)

    def at_closer(self) -> Reading[bool]:
        """Whether a tag that closes the call comes next."""
        return bool((yield from self.expect(closing(self._calls))))

    def json(self, sink: Sink) -> Reading[None]:
        """Pass one JSON value to `sink`, as it is written."""
        scanner = JsonScanner()
        while True:
            text, self.buffer = self.buffer, ""
            if token := TOKEN.search(text):
                cut = token.start() or token.end()
                text, self.buffer = text[:cut] if token.start() else escape(token[1]), text[cut:]
            if accepted := scanner.feed(text):
                sink(accepted)
            if scanner.done:
                self.unread(scanner.rest)
                return
            if scanner.error:
                self.reject(f"its arguments are not valid JSON ({scanner.error})")
            if self.buffer:
                continue
            if self.ended:
                raise Unfinished
            if scanner.in_string and not scanner.held:
                self.awaited, self.usual_stops, self.trouble = (
                    _IN_STRING,
                    STRING_BREAKS,
                    LEAVES_STRING,
                )
                self.write = self.sink = sink
            yield

    def _abandon_call(self) -> None:
        if self.in_call:
            self.in_call = False
            self.emit(CallEnd(cut=True))
