"""The one lookahead primitive: hold text while it could begin a marker, and no longer."""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import TypeAlias

from streamkit.errors import UsageError

Marker: TypeAlias = str | re.Pattern[str]

SLICE = 1024
"""Long input is read in pieces of this size, so that cutting text off the front stays cheap."""

# Stands for "whatever comes next". Being a lone surrogate, it is in no real text.
MORE = "\udbff"
_NOT_MORE = "\udbfe"  # what is searched in its place, in a broken text that has it
_PATTERN_PART = re.compile(
    r"""(?P<refused>[*+^$]|\{\d*,\}|\\[AZbB1-9]|\(\?(?!:|P<))
      | (?P<group>\((?:\?:|\?P<\w+>)?)
      | (?P<syntax>[|)?]|\{\d*,?\d+\})
      | \[\^?\]?(?:\\.|[^\]\\])*\] | \\x.. | \\u.{4} | \\U.{8} | \\N\{.*?\} | \\. | .""",
    re.VERBOSE | re.DOTALL,
)


def _partial(pattern: re.Pattern[str]) -> str:
    """The pattern without its captures, which also matches on reaching MORE."""

    def part(found: re.Match[str]) -> str:
        if found["refused"]:
            raise UsageError(
                f"A lookahead pattern cannot use {found[0]!r}, as {pattern.pattern!r} does. Use "
                "characters, classes, groups and bounded repeats such as {1,64}."
            )
        if found["group"]:
            return "(?:"
        # `re` passes quickly over an alternative that begins with a bare character.
        is_first = not found.start() and not pattern.pattern.startswith(("?", "{"), found.end())
        return found[0] if found["syntax"] or is_first else rf"(?:{found[0]}|{MORE}|\Z)"

    if pattern.flags & re.VERBOSE or pattern.match(""):
        raise UsageError(f"The marker {pattern.pattern!r} must not be empty or verbose.")
    flags = "".join(name for name in "ais" if pattern.flags & re.RegexFlag[name.upper()])
    return f"(?{flags}:{_PATTERN_PART.sub(part, pattern.pattern)})()"


class Markers:
    """Strings and patterns to look for. The earliest in the text wins, then the first listed."""

    def __init__(self, *markers: Marker) -> None:
        self.patterns = [re.compile(re.escape(m) if isinstance(m, str) else m) for m in markers]
        # Alternative n ends in group n, so `lastindex` tells which one matched.
        self._partial = re.compile("|".join([*map(_partial, self.patterns), f"{MORE}()"]))

    def could_begin(self, text: str) -> bool:
        """Whether `text` is the start of a marker, or starts with one."""
        return self._partial.match(text + MORE) is not None

    def find(self, text: str, anchored: bool = False) -> tuple[int, re.Match[str] | None]:
        """Where the first marker starts, and its match if no later text could change that.

        If `anchored`, it must start the text, and the position is -1 if none can.
        """
        open_ended = text.replace(MORE, _NOT_MORE) + MORE
        probe = self._partial.match(open_ended) if anchored else self.searcher.search(open_ended)
        if probe is None:
            return -1 if anchored else len(text), None
        start, which = probe.start(), probe.lastindex or 0
        if probe.end(which) > len(text):
            return start, None
        return start, self.patterns[which - 1].match(text, start)

    @cached_property
    def searcher(self) -> re.Pattern[str]:
        """Matches where a marker starts, or could."""
        return self._partial

    def match(self, text: str) -> re.Match[str] | None:
        """The marker that starts `text`, given that no more will come."""
        return next(filter(None, (pattern.match(text) for pattern in self.patterns)), None)


_compile = lru_cache(maxsize=256)(Markers)


class Lookahead:
    """Finds markers in text that arrives in pieces, with the same result however it is cut.

    A marker is a string, or a compiled pattern of bounded length. `feed` and `flush` yield a
    `str` for text that is released and an `re.Match` for a marker, which the caller reclassifies
    as it likes. What is still ambiguous waits in `held`.
    """

    def __init__(self, *markers: Marker) -> None:
        self.held = ""
        self.watch(*markers)

    def watch(self, *markers: Marker) -> None:
        """Look for other markers from here on. It may be called between two yields."""
        self._markers = _compile(*markers)

    def feed(self, text: str) -> Iterator[str | re.Match[str]]:
        """Take more text, and yield all that is now decided."""
        for start in range(0, len(text), SLICE):
            self.held += text[start : start + SLICE]
            yield from self._decided()

    def flush(self) -> Iterator[str | re.Match[str]]:
        """The text has ended: yield what is held."""
        while self.held:
            match = self._markers.match(self.held)
            length = match.end() if match else 1
            released, self.held = self.held[:length], self.held[length:]
            yield match or released
            yield from self._decided()

    def _decided(self) -> Iterator[str | re.Match[str]]:
        while self.held:
            text = self.held
            start, match = self._markers.find(text)
            self.held = text[match.end() if match else start :]
            if start:
                yield text[:start]
            if match is None:
                return
            yield match
