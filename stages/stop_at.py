"""Stop strings."""

import re
from collections.abc import Callable, Iterable

from streamkit.errors import StreamError
from streamkit.events import BlockEnd, Control, Diagnostic, Event, Finish, Text
from streamkit.lookahead import Lookahead
from streamkit.machine import Done, Machine, Sink
from streamkit.pipeline import Pipeline, machine_stage

MAX_STOP_CHARACTERS = 4096


class _Stopper(Machine[Event, Event]):
    def __init__(self, emit: Callable[[Event], None], strings: list[str]) -> None:
        self.emit = emit
        self._write = self.outlet(Text)
        self._look = Lookahead(*strings)
        self._starts = frozenset(string[0] for string in strings)

    def feed(self, event: Event) -> None:
        if type(event) is Text:
            self._take(event.text)
            return
        if self._look.held and not isinstance(event, Control | Diagnostic):
            self.finish()
        self.emit(event)

    def inlet(self, kind: Callable[[str], Event]) -> Sink:
        # Other kinds of block begin with an event that has released what was held.
        return self._take if kind is Text else self.outlet(kind)

    def _take(self, text: str) -> None:
        if self._look.held or not self._starts.isdisjoint(text):
            self._pass_on(self._look.feed(text))
        else:
            self._write(text)

    def finish(self) -> None:
        self._pass_on(self._look.flush())

    cut = finish

    @property
    def held(self) -> str:
        return self._look.held

    def _pass_on(self, pieces: Iterable[str | re.Match[str]]) -> None:
        for piece in pieces:
            if isinstance(piece, str):
                self._write(piece)
            else:
                self.emit(BlockEnd("text"))
                self.emit(Finish("stop", stop_sequence=piece[0]))
                raise Done


def stop_at(strings: str | Iterable[str] | None) -> Pipeline[Event, Event]:
    """End the turn, and stop the engine, where the visible text reaches one of `strings`.

    Put it after `detect_tools`. Reasoning and arguments never match, and the string is not shown.
    """
    stops = sorted(filter(None, [strings] if isinstance(strings, str) else strings or ()), key=len)
    if sum(map(len, stops)) > MAX_STOP_CHARACTERS:
        message = f"The stop strings are longer than {MAX_STOP_CHARACTERS} characters in all."
        raise StreamError(message, status=400)
    return machine_stage("stop_at", Event, Event, lambda emit: _Stopper(emit, stops))
