"""Sets of labelled markers, and what becomes of a text that is searched for them."""

import re
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from streamkit.formats.templates import TOKEN, TOKEN_START, each, pattern_of
from streamkit.lookahead import MORE, Markers

_MAX_REMEMBERED, _LONGEST_REMEMBERED = 4096, 128


class Found(Struct, gc=False):
    """A marker, and the text `after` it. A control token that is no marker has the label None.

    `at_end` means that a longer marker was still possible when the text ended.
    """

    label: Any
    text: str
    after: str
    fields: dict[str, str]
    at_end: bool

    def field(self, name: str) -> str:
        """What a template's field matched, or "" if it has no such field."""
        return self.fields.get(name, "")


Outcome: TypeAlias = tuple[str, str, frozenset[str] | None, Found | Literal[False] | None]
"""The text that is released; the rest; if none is left, the characters that can begin a marker;
and the marker that starts the rest: False if none can, or None while more text must decide."""


class Outcomes(dict[str, Outcome]):
    """Markup, and text that looks like it, comes in few spellings, so searches are remembered."""

    def __init__(self, search: Callable[[str], Outcome]) -> None:
        self._search = search

    def __missing__(self, text: str) -> Outcome:
        outcome = self._search(text)
        if len(text) <= _LONGEST_REMEMBERED:
            if len(self) >= _MAX_REMEMBERED:
                self.clear()
            self[text] = outcome
        return outcome


class BoundWatch(Markers):
    """A watch, compiled for one tokenizer's control tokens.

    Index `anywhere` with a text to search it, or `at_start` for a marker that must come first.
    """

    def __init__(self, entries: list[tuple[Any, str]], controls: frozenset[str]) -> None:
        super().__init__(*(pattern_of(template, controls) for _, template in entries), TOKEN)
        labels = [*(label for label, _ in entries), None]
        self._labels = dict(reversed(list(zip(self.patterns, labels, strict=True))))
        characters = set("~ \t\r\n\\").union(*(template for _, template in entries))
        self._starts = frozenset(filter(self.could_begin, characters))
        self._start = re.compile(f"[{re.escape(''.join(self._starts))}{TOKEN_START}{MORE}]")
        self.anywhere, self.at_start = Outcomes(self._anywhere), Outcomes(self._at_start)

    def last(self, text: str) -> Found | None:
        """The marker that starts `text`, given that no more will come."""
        match = self.match(text)
        return match and self._found(match, at_end=True)

    def _anywhere(self, text: str) -> Outcome:
        start, match = self.find(text)
        rest = text[start:]
        return text[:start], rest, None if rest else self._starts, match and self._found(match)

    def _at_start(self, text: str) -> Outcome:
        start, match = self.find(text, anchored=True)
        return "", text, None, False if start else match and self._found(match)

    def _found(self, match: re.Match[str], at_end: bool = False) -> Found:
        fields, text = match.groupdict(), match.string
        end = match.end("peek") if "peek" in fields else match.end()
        return Found(self._labels[match.re], text[match.start() : end], text[end:], fields, at_end)

    def _search(self, text: str) -> re.Match[str] | None:
        starts = (found.start() for found in self._start.finditer(text))
        return next(filter(None, (self._partial.match(text, start) for start in starts)), None)


class Watch(dict[frozenset[str], BoundWatch]):
    """Labelled templates to look for. Index it by a tokenizer's control tokens to compile it."""

    def __init__(self, *entries: tuple[Any, Iterable[str]], **named: Iterable[str]) -> None:
        self.entries = [
            (label, template)
            for label, group in (*entries, *named.items())
            for template in each(group)
        ]

    def __missing__(self, controls: frozenset[str]) -> BoundWatch:
        self[controls] = BoundWatch(self.entries, controls)
        return self[controls]
