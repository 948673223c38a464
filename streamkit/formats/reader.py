"""The base of the machines that read a model's text.

A reader's grammar is a generator that reads like a parser of the whole text, and yields when it
has to wait for more. While it waits for a marker, text that cannot begin one skips the grammar.
"""

import re
from collections.abc import Callable, Generator
from typing import Any, TypeAlias, TypeVar

from streamkit.errors import StreamError
from streamkit.events import Event
from streamkit.formats.templates import TOKEN, TOKEN_END, TOKEN_START
from streamkit.formats.watch import Found, Search, Watch
from streamkit.lookahead import SLICE
from streamkit.machine import Machine, Sink

T = TypeVar("T")
Reading: TypeAlias = Generator[None, None, T]

MAX_GATHERED = 16 * 1024 * 1024
NOTHING: frozenset[str] = frozenset()
_USUAL_TOKEN = 10  # longer text seldom comes twice, so it is not worth remembering


class Gathered(list[str]):
    """Text that cannot be sent yet, up to a limit."""

    size = 0

    def add(self, text: str) -> None:
        self.size = len(text) + (self.size if self else 0)
        if self.size > MAX_GATHERED:
            raise StreamError(f"More than {MAX_GATHERED} characters could not be classified.")
        self.append(text)

    def __str__(self) -> str:
        return "".join(self)


class Reader(Machine[Any, Event]):
    """Runs a grammar over text in which real control tokens are marked."""

    write: Sink  # takes text that has none of `stops`
    sink: Sink  # takes other text, once it is known to be no marker
    usual_stops: frozenset[str]
    trouble: re.Pattern[str]  # finds what could be a marker, or the start of one

    def __init__(self, emit: Callable[[Event], None]) -> None:
        self.emit = emit
        self.controls = NOTHING
        self.buffer = ""
        self.ended = self.was_cut = False
        self.grammar: Reading[None] | None = None
        self.stops: frozenset[str] | None = None  # None while no text may go straight to `write`
        self.last = "\n"  # the latest characters written
        self.awaited: Search | None = None

    # Driving the grammar.

    def read(self, text: str) -> Sink | None:
        """Take more text. The grammar goes on only if what it waits for is now decided."""
        stops = self.stops
        if stops is not None and stops.isdisjoint(text):
            self.last, write = text, self.write
            write(text)
            return None if stops else self.write
        if len(text) > _USUAL_TOKEN:
            if len(text) > SLICE:
                for start in range(0, len(text), SLICE):
                    self.read(text[start : start + SLICE])
                return None
            if stops is not None and not self.trouble.search(text):
                self.sink(text)
                return None
        if self.awaited is None:
            self.buffer += text
            self._resume()
        else:
            released, self.buffer, found, self.awaited = self.awaited[text]
            self.stops = None if self.buffer else self.usual_stops
            if released:
                self.sink(released)
            if found is not None:
                self._resume()
        return None

    def read_control(self, token: str) -> None:
        self.buffer += TOKEN_START + token + TOKEN_END
        self._resume()

    def end(self, cut: bool) -> None:
        """No more text is coming, so the grammar runs to its end."""
        self.ended, self.was_cut = True, cut
        self._resume()
        self.grammar = None

    def _resume(self) -> None:
        self.stops = self.awaited = None
        next(self.grammar or self.start_grammar(), None)

    def start_grammar(self) -> Reading[None]:
        """Text has come while there is no grammar to read it."""
        raise NotImplementedError

    # What grammars are made of.

    def until(
        self, watch: Watch, sink: Sink, on_token: Sink, notable: frozenset[str] = NOTHING
    ) -> Reading[Found | None]:
        """Pass text to `sink`, and stray control tokens to `on_token`, up to the next marker.

        Text without `notable` characters may go to `write` instead. At the end of the text it
        returns None, leaving any unfinished marker in `buffer`.
        """
        markers = watch[self.controls]
        while True:
            released, self.buffer, found, following = markers.anywhere[self.buffer]
            if released:
                sink(released)
            if not found:
                if not self.ended:
                    self.awaited, self.sink = following, sink
                    self.usual_stops, self.trouble = markers.stops(notable), markers.searcher
                    yield
                    continue
                found = markers.last(self.buffer) if self.buffer else None
                if not found or (found.label is None and self.was_cut):
                    return None
            self.buffer = found.after
            if found.label is not None:
                return found
            on_token(found.text[1:-1])

    def expect(self, watch: Watch) -> Reading[Found | None]:
        """Take the marker that comes next, or return None if none does."""
        markers = watch[self.controls]
        while True:
            _, _, found, following = markers.at_start[self.buffer]
            if found is not None:
                break
            if self.ended:
                found = markers.last(self.buffer) if self.buffer else None
                break
            self.awaited = following
            yield
        if not found or found.label is None:
            return None
        self.buffer = found.after
        return found

    def could_be(self, watch: Watch) -> bool:
        """Whether what is left could be the start of a marker."""
        return watch[self.controls].at_start[self.buffer][2] is None

    def space(self, gap: Gathered) -> Reading[None]:
        """Take any whitespace that comes next."""
        while True:
            if (rest := self.buffer.lstrip(" \t\r\n")) != self.buffer:
                gap.add(self.buffer.removesuffix(rest))
                self.buffer = rest
            if rest or self.ended:
                return
            yield

    def unread(self, text: str) -> None:
        self.buffer = text + self.buffer

    def release(self, text: str, sink: Sink, on_token: Sink) -> None:
        """Pass on text that turned out to be no marker."""
        for at, piece in enumerate(TOKEN.split(text)):
            if piece:
                (on_token if at % 2 else sink)(piece)

    def flush(self, sink: Sink, on_token: Sink) -> None:
        """Release an unfinished marker, unless a real token shows it to be cut framing."""
        text, self.buffer = self.buffer, ""
        if text and not (self.was_cut and TOKEN_START in text):
            self.release(text, sink, on_token)
