"""Arguments written as JSON, alone or in an object that also names the tool."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

from streamkit.events import Diagnostic
from streamkit.formats.definition import Syntax
from streamkit.formats.literal_syntax import PYTHON
from streamkit.formats.reader import Gathered, Reading
from streamkit.formats.watch import Watch
from streamkit.jsonscan import whole_json
from streamkit.machine import Sink

if TYPE_CHECKING:
    from streamkit.formats.detector import Detector

_ARGUMENTS = Watch(object="~{peek}{", string='~{peek}"', null="~null")
_OBJECT = Watch(open="~{")
_MEMBER = Watch(key=('~"{key}"~:~', '~,~"{key}"~:~'), close=("~}", "~,~}"))
_EXTRA = Diagnostic("extra_key", "A key beside the call's name and arguments was left out.")


def read_arguments(reader: Detector, sink: Sink) -> Reading[None]:
    """Read an object; or null or nothing, for an empty one; or a string that holds one."""
    found = yield from reader.expect(_ARGUMENTS)
    if found is None and (yield from reader.at_closer()):
        sink("{}")
        return
    found = found or (yield from reader.need(_ARGUMENTS, "the object of its arguments"))
    if found.label == "object":
        yield from reader.json(sink)
        return
    text = ""
    if found.label == "string":
        yield from reader.json((quoted := Gathered()).add)
        text = json.loads(str(quoted)).strip()
    arguments = whole_json(text or "{}")
    if not (arguments and arguments.startswith("{")):
        reader.reject("its arguments are a string, not a JSON object")
    sink(arguments)


@dataclass(frozen=True, eq=False)
class JsonArguments(Syntax):
    """`{"k": 1}`, after a header that names the tool."""

    def read(self, reader: Detector, name: str, call_id: str | None) -> Reading[None]:
        reader.start_call(name, call_id)
        yield from read_arguments(reader, reader.argue)
        reader.end_call()


@dataclass(frozen=True, eq=False)
class JsonEnvelope(Syntax):
    """`{"name": "f", "arguments": {"k": 1}}`, with its keys in any order."""

    name_key: str = "name"
    argument_keys: tuple[str, ...] = ("arguments", "parameters")
    other_keys: tuple[str, ...] = ("id", "type")

    def headers(self, marked: bool) -> tuple[str, ...]:
        if marked:
            starts = [f'"{key}"~:~"' for key in (self.name_key, *self.other_keys)]
            starts += [f"'{self.name_key}'~:~'"]  # not JSON, but no prose either
            starts += [f'"{key}"~:~{value}' for key in self.argument_keys for value in '{"']
        else:
            name = f'"{self.name_key}"~:~"{{name}}"~'
            ends = ["}", *(f',~"{key}"' for key in (*self.argument_keys, "type"))]
            kinds = ("", '"type"~:~"function"~,~')
            starts = [kind + name + end for kind in kinds for end in ends]
        return tuple("{peek}{~" + start for start in starts)

    def read(self, reader: Detector, name: str, call_id: str | None) -> Reading[None]:
        """The name in the object outranks any in the header."""
        early: Gathered | None = None  # arguments that came before the name
        done = extra = False
        yield from reader.need(_OBJECT, "its opening brace")
        while True:
            if done:  # the call stands even if the object is never closed
                found = yield from reader.expect(_MEMBER)
                if not found and reader.ended and reader.could_be(_MEMBER):
                    reader.buffer = ""
            else:
                found = yield from reader.need(_MEMBER, "a key of its JSON")
            if not found or found.label == "close":
                break
            key = found.field("key")
            if key in self.argument_keys and reader.in_call:
                yield from read_arguments(reader, reader.argue)
                reader.end_call()
                done = True
            elif key in self.argument_keys and early is None:
                yield from read_arguments(reader, (early := Gathered()).add)
                extra |= done
            else:
                yield from reader.json((value := Gathered()).add)
                if key == self.name_key and not (done or reader.in_call):
                    done = self._start(reader, json.loads(str(value)), call_id, early)
                else:
                    extra |= key not in self.other_keys
        if not done and early is None and extra:
            reader.reject(f"its JSON has no {self.argument_keys[0]!r} key")
        if not (done or reader.in_call):
            self._start(reader, name, call_id, early)
        if reader.in_call:
            reader.argue("{}")
            reader.end_call()
        if extra:
            reader.emit(_EXTRA)

    def _start(
        self, reader: Detector, name: object, call_id: str | None, arguments: Gathered | None
    ) -> bool:
        """Start the call, and say whether it is already complete."""
        if not name or not isinstance(name, str):
            reader.reject("it names no tool")
        reader.start_call(name, call_id)
        if arguments is not None:
            reader.argue(str(arguments))
            reader.end_call()
        return arguments is not None


@dataclass(frozen=True, eq=False)
class QuotedEnvelope(Syntax):
    """`{'name': 'f', 'arguments': {'k': 1}}`, as older models write it."""

    def headers(self, marked: bool) -> tuple[str, ...]:
        return ("{~'name'~:~'{name}'~,~'arguments'~:",)

    def read(self, reader: Detector, name: str, call_id: str | None) -> Reading[None]:
        yield from PYTHON.read(reader, name, call_id)
