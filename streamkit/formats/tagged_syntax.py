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
from streamkit.formats.reader import Reading
from streamkit.formats.schema import NOT_STRING, STRING
from streamkit.formats.templates import Templates, each, head, unwrap
from streamkit.formats.watch import Found, Watch
from streamkit.jsonscan import escape

if TYPE_CHECKING:
    from streamkit.formats.detector import Detector

_NEWLINE = Watch(newline="\n")
_BRACKET = Watch(bracket=("~{peek}{", "~{peek}["))
_BRACE = Watch(brace="~{peek}{")
_CDATA = Watch(open="<![CDATA[")
_STATED_TYPES = {"string": STRING, "true": STRING} | dict.fromkeys([*NOT_STRING, "false"], JSON)
_WRAPPER_KEYS = ("arguments", "input")
_UNWRAPPED = Diagnostic("unwrapped", "Arguments wrapped in one undeclared key were unwrapped.")
_REPEATED = Diagnostic("repeated_key", "The model gave one parameter twice.")


@dataclass(frozen=True, eq=False)
class Tagged(Syntax):
    """Any number of `open`, value, `close`; then `end`, or else the end of the block.

    `open` has a {key} and may have a {type}: "string" or "true" says that the value is one, and
    another type or "false" that it is JSON. Otherwise the schema says. `padded` values have a
    newline on each side, and `lax` ones may lack their `close`. Objects and arrays are JSON, unless
    `containers` reads them. With `cdata`, a string may be a CDATA section. One JSON object may
    stand in for all the parameters.
    """

    open: Templates
    close: str
    end: Templates
    padded: bool = False
    lax: bool = False
    containers: Literals | None = None
    cdata: bool = False

    @property
    def may_be_empty(self) -> bool:
        return not self.end

    @cached_property
    def _closes(self) -> list[str]:
        return ["\n" + self.close, self.close] if self.padded else [self.close]

    @cached_property
    def _next(self) -> Watch:
        opens, ends = (["~" + tag for tag in each(tags)] for tags in (self.open, self.end))
        return Watch(end=ends, open=opens, json="~{peek}{")

    @cached_property
    def _close(self) -> Watch:
        return Watch(close=["~" + close for close in self._closes])

    @cached_property
    def _value_end(self) -> Watch:
        """A closer ends the value only if structure follows it, or nothing does."""
        ends = [end.removeprefix("{peek}") for end in each(self.end)]
        structure = dict.fromkeys([*map(head, each(self.open)), *ends])
        closes = self._closes
        entries = [("close", f"{close}{{peek}}~{tag}") for close in closes for tag in structure]
        entries += [("last", close + "{peek}") for close in closes]
        if self.lax:
            entries += [("open", "\n{peek}" + tag) for tag in each(self.open)]
            for at, end in enumerate(ends):
                if end.startswith("</"):
                    entries += [("close", f"\n{{peek}}{end}~{outer}") for outer in ends[at + 1 :]]
                    entries += [("last", f"\n{{peek}}{end}~")]
        entries.sort(key=lambda entry: entry[0] == "last")
        return Watch(*entries)

    @cached_property
    def _padding(self) -> Watch:
        return Watch(open=["{peek}\n" + tag for tag in each(self.open)], newline="\n")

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
                # With every parameter there, only the closer is missing.
                is_whole = (declared and not unused) or not (self.end or reader.buffer.strip())
                if reader.was_cut or not is_whole:
                    raise
                reader.buffer = ""
                break
            if found.label == "end":
                break
            key = found.field("key").strip()
            stated = _STATED_TYPES.get(found.field("type"))
            if separator == "{" and (
                not key or (_may_wrap(key, stated, declared) and (yield from reader.expect(_BRACE)))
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
            yield from self._value(reader, stated or schema.member(key).types, unused)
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
        padding = self.padded and (yield from reader.expect(self._padding))
        if padding and padding.label == "open" and not _ends_value(padding, unused):
            yield from reader.expect(_NEWLINE)
        is_container = "string" not in types and ("object" in types or "array" in types)
        if is_container and (yield from reader.expect(_BRACKET)):
            yield from (
                self.containers.value(reader) if self.containers else reader.json(reader.argue)
            )
            yield from reader.expect(self._close)
            return
        in_cdata = self.cdata and (yield from reader.expect(_CDATA))
        if reader.ended:
            raise Unfinished
        value = RawValue(reader, STRING if in_cdata and "string" in types else types)
        watch = self._cdata_end if in_cdata else self._value_end
        while found := (yield from reader.value_until(watch, value.sink)):
            if _ends_value(found, unused):
                value.close()
                return
            if found.label != "join":
                value.sink(unwrap(found.text))
        raise Unfinished


def _may_wrap(key: str, stated: frozenset[str] | None, declared: frozenset[str]) -> bool:
    """Whether a first parameter may hold all the arguments."""
    is_surplus = key in _WRAPPER_KEYS and bool(declared) and key not in declared
    return is_surplus and (stated is not STRING or key == "arguments")


def _ends_value(found: Found, unused: set[str]) -> bool:
    if found.label == "open":
        return found.field("key") in unused
    return found.label == "close" or (found.label == "last" and found.at_end)
