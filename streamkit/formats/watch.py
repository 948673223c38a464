"""Sets of labelled markers, and what becomes of a text that is searched for them."""

import re
from collections.abc import Callable, Iterable
from functools import cache, cached_property, lru_cache
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from streamkit.formats.templates import TOKEN, TOKEN_START, each, pattern_of
from streamkit.lookahead import Markers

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


Verdict: TypeAlias = Found | Literal[False] | None
"""The marker that starts a text: False if none can, or None while only more text can tell."""

Outcome: TypeAlias = tuple[str, str, Verdict]
"""The text that a search releases, the rest, and the verdict on the rest."""

Step: TypeAlias = tuple[str, str, Verdict, "Search"]


class Search(dict[str, Step]):
    """Index it with what follows the `held` text, for the outcome and the search that goes on."""

    __slots__ = ("_held", "_memory")

    def __init__(self, memory: "Memory", held: str) -> None:
        self._memory, self._held = memory, held

    def __missing__(self, piece: str) -> Step:
        memory, text = self._memory, self._held + piece
        released, rest, verdict = memory.decide(text)
        held = rest if verdict is None else ""
        # One look-up, since another thread may make room at any moment.
        if (following := memory.searches.get(held)) is None:
            following = Search(memory, held)
        step = released, rest, verdict, following
        if len(text) <= _LONGEST_REMEMBERED:
            self[piece], memory.searches[held] = step, following
            memory.make_room()
        return step


class Memory:
    """Markup, and text that looks like it, comes in few spellings, so short steps are kept."""

    def __init__(self, decide: Callable[[str], Outcome]) -> None:
        self.decide = decide
        self.start = Search(self, "")
        self.searches, self._steps = {"": self.start}, 0

    def make_room(self) -> None:
        self._steps += 1
        if self._steps > _MAX_REMEMBERED:
            forgotten, self.searches, self._steps = self.searches, {"": self.start}, 0
            for search in forgotten.copy().values():  # a reader that holds one would keep them all
                search.clear()


class BoundWatch(Markers):
    """A watch, compiled for one tokenizer's control tokens.

    Index `anywhere` with a text to search it, or `at_start` for a marker that must come first.
    `stops` gives the characters that can begin a marker, together with some others.
    """

    def __init__(self, entries: list[tuple[Any, str]], controls: frozenset[str]) -> None:
        super().__init__(*(pattern_of(template, controls) for _, template in entries), TOKEN)
        labels = [*(label for label, _ in entries), None]
        self._labels = dict(reversed(list(zip(self.patterns, labels, strict=True))))
        self._characters = set("~ \t\r\n\\").union(*(template for _, template in entries))
        self.anywhere, self.at_start = Memory(self._anywhere).start, Memory(self._at_start).start
        self.stops = cache(self._stops)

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
    def searcher(self) -> re.Pattern[str]:
        """`re` skips quickly to a first character, but only if the pattern starts with its set."""
        starts = re.escape("".join(self._stops(frozenset([TOKEN_START]))))
        return re.compile(rf"[{starts}](?<=(?={self._partial.pattern})[\s\S])")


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
