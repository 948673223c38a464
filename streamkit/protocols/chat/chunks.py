"""Gives a Chat Completions chunk its proper shape, and reads it once for all the other rules."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from streamkit.protocols.chat.calls import Fragment
from streamkit.protocols.frames import Json
from streamkit.protocols.payloads import Unmendable, as_dict, as_str, as_text
from streamkit.protocols.repair import Repairer

TEXTS = ("content", "reasoning", "reasoning_content", "refusal")


class Entry(Struct, gc=False):
    """One entry of `choices`. `given` is the upstream's index, or else the entry's place.

    `text` is any one of its pieces of text or reasoning.
    """

    json: Json
    delta: Json
    given: int
    text: str
    fragments: Sequence[Fragment]
    reason: Any


class ShapeRepairer(Repairer):
    """The mends that need nothing but the chunk itself."""

    _has_choices = False

    def entries_of(self, chunk: Json) -> list[Entry]:
        """Mend the current chunk's shape, and return its choices."""
        entries: list[Entry] = []
        for entry in self._objects(chunk, "choices", "C1"):
            if type(delta := entry.get("delta")) is not dict:
                delta = self._add_delta(entry)
            text = ""
            for key, value in delta.items():
                if value is not None and key in TEXTS:
                    if type(value) is not str:
                        self._mend_texts(delta)
                        text = next(filter(None, map(delta.get, TEXTS)), "")
                        break
                    text = text or value
            fragments: Sequence[Fragment] = ()
            if delta.get("tool_calls") is not None:
                fragments = list(map(Fragment.of, self._objects(delta, "tool_calls", "C3")))
            if (reason := entry.get("finish_reason")) is not None and reason in ("", "null"):
                self.put(entry, "finish_reason", None, "C7", "made an empty finish_reason null")
                reason = None
            given = index if type(index := entry.get("index")) is int else len(entries)
            entries.append(Entry(entry, delta, given, text, fragments, reason))
            self._has_choices = True
        return entries

    def _objects(self, target: Json, key: str, rule: str) -> list[Json]:
        """Make `target[key]` a list of objects."""
        value = target.get(key)
        if type(value) is list:
            if len(value) > 1:
                self.limit(f"{key} in one chunk", len(value) - 1)
            for item in value:
                if type(item) is not dict or not item:
                    break
            else:
                return value
        items = [item for item in (value if type(value) is list else [value]) if item]
        if any(type(item) is not dict for item in items):
            raise Unmendable(rule, f"{key} holds something other than objects")
        self.put(target, key, items, rule, f"made {key} a list of objects")
        return items

    def _add_delta(self, entry: Json) -> Json:
        # A whole message is the content only where nothing was streamed before it.
        whole = {} if self._has_choices else as_dict(entry.pop("message", None))
        text = entry.get("delta") or entry.get("text")
        delta = {"content": text} if text else whole
        self.put(entry, "delta", delta, "C1")
        return delta

    def _mend_texts(self, delta: Json) -> None:
        self.mend("C3", "turned a text field into a string")
        thinking = ""
        for key in TEXTS:
            if type(value := delta.get(key)) in (list, dict):
                delta[key] = _text_of(value)
                thinking += "".join(_text_of(as_dict(p).get("thinking")) for p in _parts(value))
            elif value is not None:
                delta[key] = as_text(value)
        if thinking:
            delta["reasoning_content"] = as_str(delta.get("reasoning_content")) + thinking


def _parts(value: Any) -> list[Any]:
    return value if type(value) is list else [value]


def _text_of(value: Any) -> str:
    """The text in a string, a content part or a list of parts."""
    return "".join(as_str(part) or as_str(as_dict(part).get("text")) for part in _parts(value))
