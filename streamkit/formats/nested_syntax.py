"""Arguments written as nested elements, each named after its key."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from streamkit.formats.definition import Syntax
from streamkit.formats.detector import Unfinished
from streamkit.formats.raw_value import RawValue
from streamkit.formats.reader import Reading
from streamkit.formats.schema import Schema
from streamkit.formats.templates import unwrap
from streamkit.formats.watch import Found, Watch
from streamkit.jsonscan import MAX_DEPTH, escape

if TYPE_CHECKING:
    from streamkit.formats.detector import Detector

_EMPTY = {"array": "[]", "object": "{}", "string": '""', "null": "null"}


@dataclass(frozen=True, eq=False)
class Nested(Syntax):
    """`<k>value</k>`, with `prefix` before each tag. An array's elements are named `item`."""

    prefix: str
    item: str = "item"

    @cached_property
    def _tag(self) -> Watch:
        return Watch(close=f"~{self.prefix}</{{key}}>", open=f"~{self.prefix}<{{key}}>")

    @cached_property
    def _close(self) -> Watch:
        return Watch(close=f"{self.prefix}</{{key}}>")

    def read(self, reader: Detector, name: str, call_id: str | None) -> Reading[None]:
        reader.start_call(name, call_id)
        first = yield from reader.need(self._tag, "a parameter's tag")
        yield from self._children(reader, first, reader.turn.schema(name), False, 1)
        reader.end_call()

    def _children(
        self, reader: Detector, tag: Found, schema: Schema, is_array: bool, depth: int
    ) -> Reading[None]:
        if depth > MAX_DEPTH:
            reader.reject(f"its values are nested more than {MAX_DEPTH} deep")
        reader.argue("[" if is_array else "{")
        separator = ""
        while tag.label == "open":
            key = tag.field("key")
            if before := separator if is_array else f'{separator}"{escape(key)}": ':
                reader.argue(before)
            separator = ", "
            yield from self._element(
                reader, key, schema.item() if is_array else schema.member(key), depth
            )
            tag = yield from reader.need(self._tag, "a parameter's tag")
        reader.argue("]" if is_array else "}")

    def _element(self, reader: Detector, key: str, schema: Schema, depth: int) -> Reading[None]:
        types = schema.types
        if not types.isdisjoint(("object", "array", "null")):
            tag = yield from reader.expect(self._tag)
            if tag and tag.label == "open":
                is_array = "array" in types and tag.field("key") == self.item
                yield from self._children(reader, tag, schema, is_array, depth + 1)
                return
            if tag and "string" not in types:
                reader.argue(next(json for kind, json in _EMPTY.items() if kind in types))
                return
            if tag:
                reader.unread(tag.text)
        if reader.ended:
            raise Unfinished
        value = RawValue(reader, types)
        while found := (yield from reader.value_until(self._close, value.sink)):
            if found.field("key") == key:
                value.close()
                return
            value.sink(unwrap(found.text))
        raise Unfinished
