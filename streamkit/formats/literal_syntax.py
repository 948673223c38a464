"""Arguments written as Python's literals, or as Gemma's, translated to JSON as they come."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from streamkit.formats.definition import Syntax
from streamkit.formats.detector import Unfinished
from streamkit.formats.raw_value import WORDS
from streamkit.formats.reader import Gathered, Reading
from streamkit.formats.templates import unwrap
from streamkit.formats.watch import Found, Watch
from streamkit.jsonscan import MAX_DEPTH, NUMBER, escape

if TYPE_CHECKING:
    from streamkit.formats.detector import Detector

_QUOTES = ('"""', "'''", '"', "'")
_STRING_ENDS = {quote: Watch(escape="{escape}", end=quote) for quote in _QUOTES}
_CLOSERS = {"{": "}", "[": "]", "(": ")"}
_OPEN = Watch(open=("~{", "~("))
_ASSIGN = Watch(assign=("~:", "~="))
_AFTER = Watch(comma="~,", close=["~" + closer for closer in _CLOSERS.values()])
_ESCAPES = dict(zip("\\'\"abfnrtv\n", [*"\\'\"\a\b\f\n\r\t\v", ""], strict=True))


@dataclass(frozen=True, eq=False)
class Literals(Syntax):
    """`(k=1, s='a')` or `{k:1}`. Between two `raw_quote`s, a string has no escapes.

    Nothing is evaluated: a name or an expression is an error.
    """

    raw_quote: str | None = None

    def _watch(self, **bare: str | list[str]) -> Watch:
        return Watch(
            raw=["~" + self.raw_quote] if self.raw_quote else [],
            quote=[f"~{prefix}{quote}" for prefix in ("", "r") for quote in _QUOTES],
            open=["~" + opener for opener in _CLOSERS],
            close=["~" + closer for closer in _CLOSERS.values()],
            **bare,
        )

    @cached_property
    def _key_start(self) -> Watch:
        return self._watch(label="~{label}")

    @cached_property
    def _start(self) -> Watch:
        if not self.raw_quote:
            return self._watch(word="~{word}")
        return self._watch(
            word=[f"~{{word}}{{peek}}~{end}" for end in ",}])"], unopened="~{peek}{any}"
        )

    @cached_property
    def _raw_end(self) -> Watch:
        return Watch(end=self.raw_quote or ())

    @cached_property
    def _unopened_ends(self) -> dict[str, Watch]:
        """By the closer of the container that the string is in."""
        quote = self.raw_quote or ""
        return {
            closer: Watch(
                end=[quote, "{peek}" + closer, "{peek}," + ("~{word}~:" * (closer != "]"))]
            )
            for closer in _CLOSERS.values()
        }

    def headers(self, marked: bool) -> tuple[str, ...]:
        if self.raw_quote:
            return ("{peek}{", "{peek}(")
        return ("{peek}(",) if marked else ("{peek}(~)", "{peek}(~{word}~=")

    def read(self, reader: Detector, name: str, call_id: str | None) -> Reading[None]:
        reader.start_call(name, call_id)
        opener = yield from reader.need(_OPEN, "its opening bracket")
        yield from self._container(reader, opener.text[-1], True, 1)
        reader.end_call()

    def value(self, reader: Detector) -> Reading[None]:
        """Read one value."""
        yield from self._value(reader, (yield from reader.need(self._start, "a value")), "]", 1)

    def _container(self, reader: Detector, opener: str, keyed: bool, depth: int) -> Reading[None]:
        if depth > MAX_DEPTH:
            reader.reject(f"its values are nested more than {MAX_DEPTH} deep")
        reader.argue("{" if keyed else "[")
        closer, count = _CLOSERS[opener], 0
        start = self._key_start if keyed else self._start
        while (found := (yield from reader.need(start, "a value"))).label != "close":
            if count:
                reader.argue(", ")
            count += 1
            if keyed:
                yield from self._key(reader, found)
                found = yield from reader.need(self._start, "a value")
            yield from self._value(reader, found, closer, depth)
            found = yield from reader.need(_AFTER, "a comma or closing bracket")
            if found.label == "close":
                if count == 1 and closer == ")" and not keyed:
                    reader.reject("a value is an expression in round brackets, not a literal")
                break
        if found.text[-1] != closer:
            reader.reject("its brackets do not match")
        reader.argue("}" if keyed else "]")

    def _key(self, reader: Detector, found: Found) -> Reading[None]:
        if found.at_end:
            raise Unfinished
        if found.label == "label":
            reader.argue(f'"{escape(found.field("label").rstrip())}"')
        elif found.label == "open":
            reader.reject("an argument has no name")
        else:
            yield from self._string(reader, found)
        yield from reader.need(_ASSIGN, "an argument's name")
        reader.argue(": ")

    def _value(self, reader: Detector, found: Found, closer: str, depth: int) -> Reading[None]:
        if found.at_end:
            raise Unfinished
        if found.label == "open":
            yield from self._container(reader, found.text[-1], found.text[-1] == "{", depth + 1)
        elif found.label == "close":
            reader.reject("a value is missing")
        elif found.label in ("raw", "quote"):
            yield from self._string(reader, found)
        elif scalar := _scalar(found.field("word")):
            reader.argue(scalar)
        elif self.raw_quote:  # Gemma sometimes leaves out a string's first quote, or both
            (text := Gathered()).add(found.field("word"))
            if not (yield from reader.value_until(self._unopened_ends[closer], text.add)):
                raise Unfinished
            reader.argue(f'"{escape(str(text))}"')
        else:
            reader.reject("a value is a name or an expression, not a literal")

    def _string(self, reader: Detector, opener: Found) -> Reading[None]:
        quote = opener.text.lstrip()
        watch = self._raw_end if opener.label == "raw" else _STRING_ENDS[quote.removeprefix("r")]
        sink = reader.argue_string
        reader.argue('"')
        while found := (yield from reader.value_until(watch, sink)):
            if found.label == "end":
                reader.argue('"')
                return
            if found.at_end:
                break
            if text := unwrap(found.text) if quote[0] == "r" else _unescape(reader, found.text):
                sink(text)
        raise Unfinished


PYTHON = Literals()
"""Shared, because each instance compiles its own markers."""


def _unescape(reader: Detector, written: str) -> str:
    if written[1] in _ESCAPES:
        return _ESCAPES[written[1]]
    if len(written) == 2 and written[1] not in "01234567":
        return written  # as in Python, the backslash of an unknown escape stays
    try:
        text = written.encode().decode("unicode_escape")
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        reader.reject("a string has an invalid escape")


def _scalar(word: str) -> str | None:
    if word in WORDS or NUMBER.fullmatch(word):
        return WORDS.get(word, word)
    try:
        return str(int(word, 0))
    except ValueError:
        pass
    try:
        return repr(float(word)) if math.isfinite(float(word)) and not word.isdigit() else None
    except ValueError:
        return None
