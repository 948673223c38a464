"""Reading reasoning or text, in which call markup may be real or only quoted."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from streamkit.events import BlockEnd, BlockKind, BlockStart, Control, Event, Reasoning, Text
from streamkit.formats.openers import Opener
from streamkit.formats.reader import Reader, Reading
from streamkit.formats.templates import TOKEN
from streamkit.formats.watch import Found, Watch

if TYPE_CHECKING:
    from streamkit.turn import Turn

BACKTICK = frozenset("`")
"""The only character that `say` does more with than write it."""

_WORD = re.compile(r"[\w.:-]*")
_FIRST = re.compile(f"\n*(?:{TOKEN.pattern}|.)", re.DOTALL)
_STARTS = {kind: BlockStart(kind) for kind in ("reasoning", "text")}


class ProseReader(Reader):
    """Writes blocks of prose, and follows enough of their Markdown to see what is quoted."""

    def __init__(self, emit: Callable[[Event], None], turn: Turn) -> None:
        super().__init__(emit)
        self.turn = turn
        self.format = turn.format
        self.kind: BlockKind = "text"
        self.write = self.write_first
        self.is_open = self.fenced = False

    def begin_prose(self, kind: BlockKind, prefill: str = "") -> None:
        """What `say` writes from here on. The block opens with its first character."""
        self.kind = kind
        self.fenced, self.last = False, "\n"
        if prefill:
            self._follow(prefill)

    def open_block(self) -> None:
        self.is_open = True
        self.emit(_STARTS[self.kind])

    def end_prose(self, cut: bool = False) -> None:
        if self.is_open:
            self.is_open, self.write = False, self.write_first
            self.emit(BlockEnd(self.kind, cut))

    def write_first(self, text: str) -> None:
        """The first piece opens the block all the way down, so the rest have a shorter way."""
        if not self.is_open:
            self.open_block()
        kind = Text if self.kind == "text" else Reasoning
        self.emit(kind(text))
        self.write = self.outlet(kind)

    def say(self, text: str) -> None:
        if "`" in text:
            self._follow(text)
        else:
            self.last = text
        self.write(text)

    def say_token(self, token: str) -> None:
        """A control token never shows, unless it is a marker of ours that the model quoted."""
        if token in self.format.layout_text or (self.turn.tools and token in self.format.call_text):
            self.say(token)
        else:
            self.emit(Control(token))

    def prose(self, watch: Watch) -> Reading[Found | None]:
        """Say everything up to a marker, passing over call markup that does not commit."""
        while found := (yield from self.until(watch, self.say, self.say_token, BACKTICK)):
            if not isinstance(found.label, Opener) or self.commits(found):
                return found
            self.say_instead(found)
        self.flush(self.say, self.say_token)
        return None

    def say_instead(self, found: Found) -> None:
        """Say the start of a rejected marker. The rest may yet hold another."""
        self.unread(found.text)
        first = _FIRST.match(self.buffer)
        assert first is not None
        self.buffer = self.buffer[first.end() :]
        self.release(first[0], self.say, self.say_token)

    def commits(self, found: Found) -> bool:
        """Whether call markup really begins a call, even one that breaks off in its header."""
        opener: Opener = found.label
        after_backtick = self.last[-1] == "`" and self.last[-2:] != "``"
        if self.fenced or (after_backtick and not (found.text or found.after).startswith("\n")):
            return False
        if opener.whole:
            return opener.marked or found.field("name") in self.turn.tools
        if not found.at_end:
            return False
        if not opener.marked:
            is_tag = opener.calls.bare == "line"
            return (self.was_cut or is_tag) and self.turn.could_name(found.field("name"))
        rest = self.buffer.strip()
        names = rest, re.split("[.:]", rest)[-1]
        return self.was_cut or not _WORD.fullmatch(rest) or any(map(self.turn.could_name, names))

    def _follow(self, text: str) -> None:
        seen = self.last[-3:] + text
        self.fenced ^= seen.count("\n```") % 2 == 1
        self.last = seen[-3:]
