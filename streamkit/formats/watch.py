"""Sets of labelled markers, and what becomes of a text that is searched for them."""

import re
from collections.abc import Callable, Iterable, Sized
from functools import cached_property, lru_cache
from typing import Any, Literal, TypeAlias, TypeVar

from msgspec import Struct

from streamkit.formats.templates import TOKEN, TOKEN_START, each, pattern_of
from streamkit.lookahead import MORE, Markers

K = TypeVar("K", bound=Sized)
V = TypeVar("V")

_MAX_REMEMBERED, _LONGEST_REMEMBERED = 4096, 128

made_once = lru_cache(maxsize=1024)
"""For a function that makes a watch from a format, since a watch is dear to compile."""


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


Outcome: TypeAlias = tuple[str, str, Found | Literal[False] | None]
"""The text that is released, the rest, and the marker that starts the rest: False if none can,
or None while only more text can tell."""


class Remembered(dict[K, V]):
    """A function's results for short keys, at the price of a look-up.

    Markup, and text that looks like it, comes in few spellings.
    """

    def __init__(self, function: Callable[[K], V]) -> None:
        self._function = function

    def __missing__(self, key: K) -> V:
        value = self._function(key)
        if len(key) <= _LONGEST_REMEMBERED:
            if len(self) >= _MAX_REMEMBERED:
                self.clear()
            self[key] = value
        return value


class BoundWatch(Markers):
    """A watch, compiled for one tokenizer's control tokens.

    Index `anywhere` with a text to search it, or `at_start` for a marker that must come first.
    `stops` adds to some characters those that can begin a marker.
    """

    def __init__(self, entries: list[tuple[Any, str]], controls: frozenset[str]) -> None:
        super().__init__(*(pattern_of(template, controls) for _, template in entries), TOKEN)
        labels = [*(label for label, _ in entries), None]
        self._labels = dict(reversed(list(zip(self.patterns, labels, strict=True))))
        self._characters = set("~ \t\r\n\\").union(*(template for _, template in entries))
        self.anywhere, self.at_start = Remembered(self._anywhere), Remembered(self._at_start)
        self.stops = Remembered(self._stops)

    def last(self, text: str) -> Found | None:
        """The marker that starts `text`, given that no more will come."""
        match = self.match(text)
        return match and self._found(match, at_end=True)

    def _anywhere(self, text: str) -> Outcome:
        start, match = self.find(text)
        return text[:start], text[start:], match and self._found(match)

    def _at_start(self, text: str) -> Outcome:
        start, match = self.find(text, anchored=True)
        return "", text, False if start else match and self._found(match)

    def _found(self, match: re.Match[str], at_end: bool = False) -> Found:
        fields, text = match.groupdict(), match.string
        end = match.end("peek") if "peek" in fields else match.end()
        return Found(self._labels[match.re], text[match.start() : end], text[end:], fields, at_end)

    def _stops(self, others: frozenset[str]) -> frozenset[str]:
        return others.union(filter(self.could_begin, self._characters))

    @cached_property
    def _searcher(self) -> re.Pattern[str]:
        """`re` skips quickly to a first character, but only if the pattern starts with its set."""
        starts = re.escape("".join(self._stops(frozenset([TOKEN_START, MORE]))))
        return re.compile(rf"[{starts}](?<=(?={self._partial.pattern})[\s\S])")

    def _search(self, text: str) -> re.Match[str] | None:
        return self._searcher.search(text)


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
