"""What the readers of both layouts share: the turn's ends, and the end of reasoning."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from streamkit.errors import UsageError
from streamkit.events import Control, Decoding, Event, Finish, ReasoningEnd, Start
from streamkit.formats.definition import Format
from streamkit.formats.prose import ProseReader
from streamkit.formats.reader import Reading
from streamkit.formats.templates import unwrap
from streamkit.formats.watch import Found
from streamkit.machine import Sink, misfit

if TYPE_CHECKING:
    from streamkit.turn import Turn

_REASONING_END = ReasoningEnd()
# It could pass for a control token's bracket, and no writer can encode it. `decode` gives none.
_SURROGATE = re.compile("[\ud800-\udfff]")


def turn_ends(format: Format, controls: frozenset[str]) -> tuple[str, list[str]]:
    """The watch entry that `is_turn_end` needs."""
    return "turn end", [end + "{peek}~" for end in format.ends_for(controls)]


class Splitter(ProseReader):
    """The machine of `split_reasoning`. A layout supplies `read_turn`."""

    def __init__(self, emit: Callable[[Event], None], turn: Turn) -> None:
        super().__init__(emit, turn)
        self.owes_reasoning_end = True
        self.grammar = self.read_turn()

    def read_turn(self) -> Reading[None]:
        raise NotImplementedError

    def feed(self, item: Any) -> None:
        if type(item) is str:
            if item:
                self.read(item if item.isascii() else _SURROGATE.sub("\ufffd", item))
        elif type(item) is Control:
            self.read_control(item)
        elif isinstance(item, Decoding):
            self.controls = item.controls
            self.emit(item)
        elif isinstance(item, Start):
            self.emit(item)
        elif isinstance(item, Finish):
            self._close(cut=item.reason != "stop")
            self.emit(item)
        elif isinstance(item, str):
            self.feed(str(item))
        else:
            raise misfit("split_reasoning", item, "Give it text, or put decode(tokenizer) first.")

    def inlet(self, kind: Callable[[str], Any]) -> Sink:
        return self.read if kind is str else super().inlet(kind)

    def start_grammar(self) -> Reading[None]:
        raise UsageError("The source gave text after Finish, which must be the last item.")

    def finish(self) -> None:
        if not self.ended:
            self.feed(Finish())

    def cut(self) -> None:
        if not self.ended:
            self._close(cut=True)

    @property
    def held(self) -> str:
        return unwrap(self.buffer)

    def open_block(self) -> None:
        self.owes_reasoning_end = self.kind == "reasoning"
        super().open_block()

    def end_reasoning(self) -> None:
        if self.owes_reasoning_end:
            self.owes_reasoning_end = False
            self.emit(_REASONING_END)

    def is_turn_end(self, found: Found, sink: Sink, on_token: Sink) -> bool:
        """Drop an end-of-turn marker if it was last. If the model went on, it is content."""
        if found.at_end:
            self.buffer = ""
        else:
            self.release(found.text, sink, on_token)
        return found.at_end

    def pass_text(self, text: str) -> None:
        """Like `say`, for text whose markup is left to `detect_tools`."""
        self.write(text)

    def pass_token(self, token: str) -> None:
        if not self.is_open:
            self.open_block()
        self.emit(Control(token))

    def _close(self, cut: bool) -> None:
        if self.ended:
            raise UsageError("The source gave a second Finish. It must be the last item.")
        self.end(cut)
        self.end_prose(cut)
        self.end_reasoning()
