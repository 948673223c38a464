"""Arguments written as raw values between tags."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from streamkit.events import Diagnostic
from streamkit.formats.definition import Syntax
from streamkit.formats.detector import Unfinished
from streamkit.formats.literal_syntax import Literals
from streamkit.formats.raw_value import JSON, RawValue
from streamkit.formats.reader import Found, Reading
from streamkit.formats.schema import STRING
from streamkit.formats.templates import Templates, Watch, each, literal_start, unwrap
from streamkit.jsonscan import escape

if TYPE_CHECKING:
    from streamkit.formats.detector import Detector

_NEWLINE = Watch(newline="\n")
_BRACKET = Watch(bracket=("~{peek}{", "~{peek}["))
_BRACE = Watch(brace="~{peek}{")
_CDATA = Watch(open="<![CDATA[")
_WRAPPER_KEYS = ("arguments", "input")
_UNWRAPPED = Diagnostic("unwrapped", "Arguments wrapped in one undeclared key were unwrapped.")
_REPEATED = Diagnostic("repeated_key", "The model gave one parameter twice.")


@dataclass(frozen=True, eq=False)
class Tagged(Syntax):
    """Any number of `open`, value, `close`; then `end`. A JSON object may stand in for them all.

    `open` has a {key} and may have a {type}: "string" or "true" says that the value is one, and
    anything else that it is JSON. Otherwise the schema says. `padded` values have a newline on
    each side, and may lack their `close`. Objects and arrays are JSON, unless `containers` reads
    them. With `cdata`, a string may be a CDATA section.
    """

    open: Templates
    close: str
    end: Templates
    padded: bool = False
    containers: Literals | None = None
    cdata: bool = False

    @cached_property
    def _next(self) -> Watch:
        opens, ends = (["~" + tag for tag in each(tags)] for tags in (self.open, self.end))
        return Watch(open=opens, end=ends, json="~{peek}{")

    @cached_property
    def _close(self) -> Watch:
        return Watch(close="~" + self.close)

    @cached_property
    def _value_end(self) -> Watch:
        """A closer ends the value only if structure follows it, or nothing does."""
        ends = [end.removeprefix("{peek}") for end in each(self.end)]
        structure = dict.fromkeys([*map(literal_start, each(self.open)), *ends])
        closes = ["\n" + self.close, self.close] if self.padded else [self.close]
        entries = [("close", f"{close}{{peek}}~{tag}") for close in closes for tag in structure]
        entries += [("last", close + "{peek}") for close in closes]
        if self.padded:
            entries += [("open", "\n{peek}" + tag) for tag in each(self.open)]
            entries += [("close", f"\n{{peek}}{ends[0]}~{outer}") for outer in ends[1:]]
            entries += [("last", f"\n{{peek}}{end}~") for end in ends]
        return Watch(*entries)

    @cached_property
    def _cdata_end(self) -> Watch:
        return Watch(close="]]>~" + self.close, join="]]><![CDATA[")

    def read(self, reader: Detector, name: str, call_id: str | None) -> Reading[None]:
        reader.start_call(name, call_id)
        schema = reader.turn.schema(name)
        unused, separator = schema.keys, "{"
        declared = frozenset(unused)
        while True:
            try:
                found = yield from reader.need(self._next, "a parameter's tag")
            except Unfinished:
                if reader.was_cut or unused or not declared:
                    raise
                reader.buffer = ""
                break  # every parameter is there, so only the closer is missing
            if found.label == "end":
                break
            key = found.field("key").strip()
            is_wrapper = key in _WRAPPER_KEYS and declared and key not in declared
            if separator == "{" and (
                not key or (is_wrapper and (yield from reader.expect(_BRACE)))
            ):
                yield from self._json_body(reader, wrapped=bool(key))
                return
            if not key:
                reader.reject("a parameter's tag is missing or malformed")
            if key in declared and key not in unused:
                reader.emit(_REPEATED)
            unused.discard(key)
            reader.argue(f'{separator}"{escape(key)}": ')
            separator = ", "
            stated = found.field("type")
            types = STRING if stated in ("string", "true") else JSON if stated else None
            yield from self._value(reader, types or schema.member(key).types, unused)
        reader.argue("{}" if separator == "{" else "}")
        reader.end_call()

    def _json_body(self, reader: Detector, wrapped: bool) -> Reading[None]:
        yield from reader.json(reader.argue)
        reader.end_call()
        if wrapped:
            reader.emit(_UNWRAPPED)
            yield from reader.need(self._close, "a parameter's closing tag")
        if (yield from reader.need(self._next, "its closing tag")).label != "end":
            reader.reject("more parameters follow its JSON")

    def _value(self, reader: Detector, types: frozenset[str], unused: set[str]) -> Reading[None]:
        if self.padded:
            yield from reader.expect(_NEWLINE)
        is_container = "string" not in types and not types.isdisjoint(("object", "array"))
        if is_container and (yield from reader.expect(_BRACKET)):
            yield from (
                self.containers.value(reader) if self.containers else reader.json(reader.argue)
            )
            yield from reader.expect(self._close)
            return
        in_cdata = self.cdata and (yield from reader.expect(_CDATA))
        value = RawValue(reader, STRING if in_cdata else types)
        watch = self._cdata_end if in_cdata else self._value_end
        while found := (yield from reader.until(watch, value.sink, value.sink)):
            if _ends_value(found, unused):
                value.close()
                return
            if found.label != "join":
                value.sink(unwrap(found.text))
        raise Unfinished


def _ends_value(found: Found, unused: set[str]) -> bool:
    if found.label == "open":
        return found.field("key") in unused
    return found.label == "close" or (found.label == "last" and found.at_end)
