"""A value written without quotes, whose type only the schema can tell."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TYPE_CHECKING

from streamkit.formats.reader import Gathered
from streamkit.formats.schema import NOT_STRING, STRING
from streamkit.jsonscan import MAX_SCALAR, NUMBER, escape, whole_json
from streamkit.machine import Sink

if TYPE_CHECKING:
    from streamkit.formats.detector import Detector

JSON = NOT_STRING | {"quoted"}
"""The types of a value that the model says is JSON."""

WORDS = {
    "true": "true",
    "True": "true",
    "false": "false",
    "False": "false",
    "null": "null",
    "None": "null",
}
_WORD_TYPES = {word: "null" if json == "null" else "boolean" for word, json in WORDS.items()}
_TYPE_BEGUN = {word[:at]: kind for word, kind in _WORD_TYPES.items() for at in range(1, 6)}
_OPENS = {"{": "object", "[": "array", '"': "quoted"}
_NUMBER_START = re.compile(r"-?[0-9]*\.?[0-9]*(?:[eE][-+]?[0-9]*)?")


class RawValue:
    """Holds a value while it could be of an admitted type other than string; then streams it."""

    def __init__(self, reader: Detector, types: frozenset[str]) -> None:
        self._reader, self._types = reader, types
        self._held: Gathered | None = None if types == STRING else Gathered()
        self._start = ""  # the value so far, while it may be a scalar
        self.sink: Sink = reader.argue_string if self._held is None else self._add
        if self._held is None:
            reader.argue('"')

    def close(self) -> None:
        if self._held is None:
            self._reader.argue('"')
        else:
            text = str(self._held)
            self._reader.argue(_as_json(text.strip(), self._types) or f'"{escape(text)}"')

    def _add(self, text: str) -> None:
        if self._held is None:
            self._reader.argue_string(text)
            return
        self._held.add(text)
        if _OPENS.get(self._start[:1]) not in self._types:
            self._start = (self._start + text).lstrip()[: MAX_SCALAR + 1]  # a cache will keep it
            if not _could_convert(self._start, self._types):
                held, self._held = str(self._held), None
                self._reader.argue('"' + escape(held))


@lru_cache(maxsize=1024)
def _could_convert(start: str, types: frozenset[str]) -> bool:
    if not start or _OPENS.get(start[0]) in types:
        return True
    word = start.rstrip()
    if len(start) > MAX_SCALAR:
        return False
    if not types.isdisjoint(("number", "integer")) and _NUMBER_START.fullmatch(word):
        return True
    return _TYPE_BEGUN.get(word) in types


def _as_json(text: str, types: frozenset[str]) -> str | None:
    if _WORD_TYPES.get(text) in types:
        return WORDS[text]
    if NUMBER.fullmatch(text):
        whole = text.lstrip("-").isdigit() or float(text).is_integer()
        return text if "number" in types or (whole and "integer" in types) else None
    return whole_json(text) if _OPENS.get(text[:1]) in types else None
