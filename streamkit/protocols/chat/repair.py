"""Mends OpenAI Chat Completions."""

from collections.abc import Callable, Iterator
from typing import Any

from msgspec import Struct

from streamkit.errors import StreamError
from streamkit.protocols.arguments import CallArguments
from streamkit.protocols.chat.calls import Calls, Fragment, whole_name
from streamkit.protocols.chat.writer import DONE, ChatWriter, openai_error
from streamkit.protocols.frames import Frame, Json
from streamkit.protocols.payloads import (
    END_MARKER,
    Unmendable,
    as_dict,
    as_dicts,
    as_int,
    as_str,
    as_text,
    error_in,
    write_frame,
)
from streamkit.protocols.repair import COMMENT, ENDINGS, Message, Repair, Repairer, first_payload
from streamkit.protocols.writer import new_id

_OBJECT = "chat.completion.chunk"
_TEXTS = ("content", "reasoning", "reasoning_content", "refusal")
_NO_REASON = (None, "", "null")


class _Choice(Struct, gc=False):
    index: int
    calls: Calls | None = None
    finished: bool = False
    claimed: Any = None  # a finish_reason that came too early


class ChatRepairer(Repairer):
    """The rules of chunks, choices and calls."""

    _failed = _any_finished = False
    _chunks_with_the_id = 0

    def __init__(
        self, emit: Callable[[Frame], None], on_repair: Callable[[Repair], None] | None
    ) -> None:
        super().__init__(emit, on_repair)
        self._head: Json = {}
        self._choices: dict[int, _Choice] = {}

    def classify(self, name: str | None, payload: Json) -> str:
        if payload.get("error"):
            return "error"
        if "choices" in payload:
            return "chunk"
        if "error" in (name, payload.get("object"), payload.get("type")):
            return "error"
        return "chunk" if payload.get("usage") else "noise"

    def handle(self, message: Message) -> None:
        kind = message.kind
        if kind == COMMENT:
            self.send(message)
        elif kind == END_MARKER and (self._failed or not self.over):
            if not self._failed:
                self._finish_the_rest()
            self.emit(message.frame or DONE)
            self.over, self._failed = True, False
        elif self.over:
            self.report("C8", "dropped data after the end")
        elif kind == "chunk":
            self._chunk(message)
        elif kind == "error":
            if type(as_dict(message.payload.get("error")).get("message")) is not str:
                self.mend("C8", "gave the error its usual shape")
                message.name, message.payload = None, openai_error(error_in(message.payload))
            self.send(message)
            self.over = self._failed = True
        else:
            self.report("C1", "dropped an object that is not a chunk")

    def conclude(self) -> None:
        if not self._choices or not all(choice.finished for choice in self._choices.values()):
            raise Unmendable("C7", "it ended before its finish_reason")
        self.report("C8", "added [DONE]")
        self.emit(DONE)
        self.over = True

    def write_error(self, error: StreamError) -> None:
        self.emit(write_frame(openai_error(error), None))
        self.emit(DONE)

    def _chunk(self, message: Message) -> None:
        chunk, head = message.payload, self._head
        entries = chunk.get("choices")
        if type(entries) is not list:
            entries = self._objects(chunk, "choices", "C1")
        for entry in entries:
            if type(entry) is not dict or type(delta := entry.get("delta")) is not dict:
                entries = self._mend_deltas(chunk)
                break
        if message.ahead is None and self._is_in_doubt(message, entries):
            return
        if (
            head
            and chunk.get("id") == head["id"]
            and chunk.get("model") == head["model"]
            and chunk.get("object") == _OBJECT
            and type(chunk.get("created")) is int
        ):
            self._chunks_with_the_id += 1
        else:
            self._mend_head(message, entries)
        if chunk.get("usage") is not None:
            usage = self.object_at(chunk, "usage", "C9")
            self.fill_usage(usage, ("prompt_tokens", "completion_tokens"), "C9")
        arguments = None
        for place, entry in enumerate(entries):
            arguments = self._choice(entry, place)
        self.send(message)
        if len(entries) == 1 and "role" not in (delta := entries[0]["delta"]):
            going = entries[0].get("finish_reason") is None and not self._any_finished
            if going and (arguments or not delta.get("tool_calls")):
                self.trust(message, arguments)

    def _is_in_doubt(self, message: Message, entries: list[Json]) -> bool:
        """Hold a chunk that the next ones could prove wrong, unless it has text in it."""
        if not entries:  # Azure opens with a chunk that has no id
            return not (self._head or message.payload.get("id")) and self.wait(_is_data)
        for place, entry in enumerate(entries):
            if entry["delta"].get("tool_calls"):
                calls = self._choices.get(_given(entry, place), _Choice(0)).calls
                for fragment in _fragments(entry):
                    call = calls and calls.find(fragment)
                    if not (call or fragment.name):
                        return self.wait(_names_a_call)
                    text = fragment.arguments
                    doubted = call.arguments.doubts(text) if call else text in ("", "{}")
                    if doubted and not _has_text(entries) and not entry.get("finish_reason"):
                        return self.wait(_settles_a_fragment)
            if entry.get("finish_reason") not in _NO_REASON:
                choice = self._choices.get(_given(entry, place)) or _Choice(0)
                if not choice.finished and (choice.claimed or not _has_text(entries)):
                    return self.wait(_settles_a_finish)
        return False

    def _mend_head(self, message: Message, entries: list[Json]) -> None:
        chunk = message.payload
        if not self._head:
            source = message.ahead[-1].payload if message.ahead else {}
            source = chunk if chunk.get("id") else source | chunk | {"id": source.get("id")}
            self._head = {
                "id": as_str(source.get("id")),
                "object": _OBJECT,
                "created": as_int(source.get("created")),
                "model": as_str(source.get("model")),
            }
            if not all(self._head.values()):
                pattern = first_payload(ChatWriter)
                self._head = {key: value or pattern[key] for key, value in self._head.items()}
            self._chunks_with_the_id = 1
        elif as_str(chunk.get("id")) not in ("", self._head["id"]):
            if self._chunks_with_the_id > 1 and any(
                entry["delta"].get("role") and _given(entry, place) in self._choices
                for place, entry in enumerate(entries)
                if entry.get("finish_reason") is None and not entry["delta"].get("tool_calls")
            ):
                raise Unmendable("C1", "a second completion begins inside the first")
            self._chunks_with_the_id = 0
        for key, value in self._head.items():
            may_vary = key in ("created", "model") and type(chunk.get(key)) is type(value)
            if not may_vary or chunk[key] == "":
                self.put(chunk, key, value, "C1")

    def _objects(self, target: Json, key: str, rule: str) -> list[Json]:
        """Make `target[key]` a list of objects."""
        value = target.get(key)
        items = [item for item in (value if type(value) is list else [value]) if item]
        if len(as_dicts(items)) < len(items):
            raise Unmendable(rule, f"{key} holds something other than objects")
        if items != value:
            self.put(target, key, items, rule, f"made {key} a list of objects")
        found: list[Json] = target[key]
        return found

    def _mend_deltas(self, chunk: Json) -> list[Json]:
        entries = self._objects(chunk, "choices", "C1")
        for entry in entries:
            if type(delta := entry.get("delta")) is not dict:
                # A whole message is the content only where nothing was streamed before it.
                whole = {} if self._choices else as_dict(entry.pop("message", None))
                text = delta or entry.get("text")
                self.put(entry, "delta", {"content": text} if text else whole, "C1")
        return entries

    def _choice(self, entry: Json, place: int) -> CallArguments | None:
        """Mend one choice. If it only continues one call, return that call's arguments."""
        given, delta = _given(entry, place), entry["delta"]
        choice = self._choices.get(given)
        if choice is None:
            self.limit("choices", len(self._choices))
            choice = self._choices[given] = _Choice(len(self._choices))
            self.put(delta, "role", "assistant", "C2", "added the role")
        elif delta.get("role") is not None:
            self.mend("C2", "removed a repeated role")
            del delta["role"]
        self.put(entry, "index", choice.index, "C1", "renumbered a choice")
        for key in _TEXTS:
            if key in delta and type(delta[key]) is not str and delta[key] is not None:
                self._mend_text(delta, key)
        arguments = None
        if choice.finished:
            self._after_the_finish(choice, entry)
            return None
        if delta.get("tool_calls") is not None:
            for fragment in self._objects(delta, "tool_calls", "C3"):
                arguments = self._fragment(choice, given, fragment)
        if entry.get("finish_reason") is not None:
            self._finish_reason(choice, given, entry)
        return arguments

    def _mend_text(self, delta: Json, key: str) -> None:
        self.mend("C3", "turned a text field into a string")
        value = delta[key]
        if type(value) not in (list, dict):
            delta[key] = as_text(value)
            return
        parts = value if type(value) is list else [value]
        delta[key] = "".join(_text_of(part, "text") for part in parts)
        if thinking := "".join(_text_of(as_dict(part).get("thinking"), "text") for part in parts):
            delta["reasoning_content"] = as_str(delta.get("reasoning_content")) + thinking

    def _fragment(self, choice: _Choice, given: int, entry: Json) -> CallArguments | None:
        calls = choice.calls = choice.calls or Calls()
        fragment = Fragment.of(entry)
        ahead = self.current.ahead or ()
        later = [f for f in _fragments_ahead(ahead, given) if fragment.may_share_index(f)]
        call = continued = calls.find(fragment)
        if type(entry.get("function")) is not dict and (
            not call or fragment.arguments or "function" in entry
        ):
            self.put(entry, "function", {"arguments": fragment.arguments}, "C5")
        function = as_dict(entry.get("function"))
        if call is None:
            self.limit("calls", len(calls.all))
            if not (name := whole_name(fragment, later)):
                raise Unmendable("C5", "a call has no name")
            if not fragment.id or fragment.id in calls.ids:
                self.put(entry, "id", new_id(ChatWriter.call_prefix), "C5", "gave a call an id")
            self.put(entry, "type", "function", "C5")
            self.put(function, "name", name, "C5", "put the whole name in a call's first fragment")
            call = calls.add(fragment, name, entry["id"])
        elif entry.get("id") or function.get("name") or entry.get("type", "function") != "function":
            self.mend("C5", "removed the id, name and type from a later fragment")
            for target, key in (entry, "id"), (entry, "type"), (function, "name"):
                target.pop(key, None)
        self.put(entry, "index", call.index, "C4", "renumbered a call")
        if function.get("arguments") is not None:
            last = ahead[-1] if ahead else self.current
            following = None
            if call.arguments.doubts(fragment.arguments):
                following = _following(call.first, later, last)
            self.mend_fragment(function, "arguments", call.arguments, following)
        return call.arguments if continued else None

    def _after_the_finish(self, choice: _Choice, entry: Json) -> None:
        if _has_text([entry]):
            raise Unmendable("C7", "text follows a finish_reason that has been sent")
        for fragment in _fragments(entry):
            call = choice.calls and choice.calls.find(fragment)
            if not (call and call.arguments.whole and call.arguments.repeats(fragment.arguments)):
                raise Unmendable("C7", "a call follows a finish_reason that has been sent")
        if entry["delta"].get("tool_calls") not in (None, []):
            self.put(entry["delta"], "tool_calls", None, "C7", "dropped calls that were repeated")
        self.put(entry, "finish_reason", None, "C7", "dropped a second finish_reason")

    def _finish_reason(self, choice: _Choice, given: int, entry: Json) -> None:
        reason = entry["finish_reason"]
        later = list(_entries_ahead(self.current.ahead or (), given))
        if reason in _NO_REASON:
            self.put(entry, "finish_reason", None, "C7", "made an empty finish_reason null")
        elif any(map(_has_content, later)):
            self.put(entry, "finish_reason", None, "C7", "put off a finish_reason that came early")
            choice.claimed = reason
        else:
            for other in later:  # a limit or a failure outranks a normal end
                word = other.get("finish_reason")
                if word not in _NO_REASON and ENDINGS.get(as_str(word)) != "stop":
                    reason = word
            self._finish(choice, entry, reason)

    def _finish(self, choice: _Choice, entry: Json, reason: Any) -> None:
        true: str = self.ending(reason, "C7")
        calls = choice.calls.all if choice.calls else []
        for call in calls:
            call.arguments.check()
        if true == "stop" and calls:
            true = "length" if _any_is_cut(choice) else "tool_calls"
        for call in calls if true == "tool_calls" else ():
            if call.arguments.empty:
                self.mend("C6", "gave {} to a call without arguments")
                _append_arguments(entry["delta"], call.index, call.arguments.mend("{}"))
        self.put(entry, "finish_reason", true, "C7", "corrected the finish_reason")
        choice.finished = self._any_finished = True

    def _finish_the_rest(self) -> None:
        """`[DONE]` without a reason means success, if no call was cut."""
        if not self._choices:
            raise Unmendable("C7", "it ended before it began")
        marker = self.current.frame
        for choice in self._choices.values():
            if not choice.finished:
                if _any_is_cut(choice) and not choice.claimed:
                    raise Unmendable("C6", "it ended inside a call")
                entry = {"index": choice.index, "delta": {}}
                self._finish(choice, entry, choice.claimed or "stop")
                self.emit(write_frame({**self._head, "choices": [entry]}, None))
        self.current.frame = marker


def _given(entry: Json, place: int) -> int:
    index = entry.get("index")
    return index if type(index) is int else place


def _text_of(value: Any, key: str) -> str:
    """The text in a string, a content part or a list of parts."""
    parts = value if type(value) is list else [value]
    return "".join(as_str(part) or as_str(as_dict(part).get(key)) for part in parts)


def _has_text(entries: list[Json]) -> bool:
    return any(any(map(as_dict(entry.get("delta")).get, _TEXTS)) for entry in entries)


def _has_content(entry: Json) -> bool:
    return _has_text([entry]) or bool(as_dict(entry.get("delta")).get("tool_calls"))


def _any_is_cut(choice: _Choice) -> bool:
    calls = choice.calls.all if choice.calls else []
    return any(not (call.arguments.whole or call.arguments.empty) for call in calls)


def _append_arguments(delta: Json, index: int, text: str) -> None:
    entries = delta["tool_calls"] = delta.get("tool_calls") or []
    entry = next((entry for entry in entries if entry["index"] == index), None)
    if entry is None:
        entries.append(entry := {"index": index})
    entry["function"] = as_dict(entry.get("function")) | {"arguments": text}


def _fragments(entry: Json) -> list[Fragment]:
    value = as_dict(entry.get("delta")).get("tool_calls")
    return [Fragment.of(item) for item in as_dicts(value if type(value) is list else [value])]


def _entries(message: Message) -> list[Json]:
    return as_dicts(message.payload.get("choices"))


def _entries_ahead(ahead: Any, given: int) -> Iterator[Json]:
    for message in ahead:
        yield from (e for place, e in enumerate(_entries(message)) if _given(e, place) == given)


def _fragments_ahead(ahead: Any, given: int) -> Iterator[Fragment]:
    for entry in _entries_ahead(ahead, given):
        yield from _fragments(entry)


def _following(first: Fragment, later: list[Fragment], last: Message) -> str | None:
    """The call's next fragment, as `CallArguments.mend` wants it."""
    for fragment in later:
        if fragment.id not in ("", first.id) or fragment.name not in ("", first.name):
            return ""
        if fragment.arguments:
            return fragment.arguments
    reasons = [as_str(entry.get("finish_reason")) for entry in _entries(last)]
    ended = last.kind == END_MARKER or any(ENDINGS.get(word) == "stop" for word in reasons)
    return "" if ended else None


def _is_data(message: Message) -> bool:
    return message.kind != COMMENT


def _is_last(message: Message) -> bool:
    return message.kind in (END_MARKER, "error")


def _names_a_call(message: Message) -> bool:
    return _is_last(message) or any(f.name for e in _entries(message) for f in _fragments(e))


def _settles_a_fragment(message: Message) -> bool:
    entries = _entries(message)
    return (
        _is_last(message)
        or any(f.arguments or f.id for entry in entries for f in _fragments(entry))
        or any(entry.get("finish_reason") for entry in entries)
        or _has_text(entries)
    )


def _settles_a_finish(message: Message) -> bool:
    return _is_last(message) or any(map(_has_content, _entries(message)))
