"""Mends OpenAI Chat Completions."""

from typing import Any

from msgspec import Struct, field

from streamkit.errors import StreamError
from streamkit.protocols.arguments import CallArguments
from streamkit.protocols.chat.calls import TEXT_KEYS, Call, Calls, Fragment, whole_name
from streamkit.protocols.chat.chunks import TEXTS, Entry, ShapeRepairer
from streamkit.protocols.chat.writer import DONE, ChatWriter, openai_error
from streamkit.protocols.frames import Json
from streamkit.protocols.payloads import (
    END_MARKER,
    ENDINGS,
    Unmendable,
    as_dict,
    as_int,
    as_str,
    ending_of,
    error_in,
    write_frame,
)
from streamkit.protocols.repair import COMMENT, Message, first_payload
from streamkit.protocols.writer import new_id

_OBJECT = "chat.completion.chunk"
_FIXED = ("id", "object")  # `created` and `model` may change
_LAST = (END_MARKER, "error")


class _Choice(Struct, gc=False):
    index: int
    calls: Calls = field(default_factory=Calls)
    finished: bool = False
    claimed: Any = None  # a finish_reason that came too early


class ChatRepairer(ShapeRepairer):
    """The rules of chunks, choices and calls. A chunk's `view` is its entries."""

    def prepare(self) -> None:
        self._head: Json = {}
        self._choices: dict[int, _Choice] = {}
        self._chunks_with_the_id = 0
        self._failed = False

    def classify(self, message: Message) -> str:
        payload = message.payload
        if payload.get("error"):
            return "error"
        if "choices" not in payload:
            if "error" in (message.name, payload.get("object"), payload.get("type")):
                return "error"
            if not payload.get("usage"):
                return "noise"
        if not self.over:
            message.view = self.entries_of(payload)
        return "chunk"

    def handle(self, message: Message) -> None:
        kind = message.kind
        if kind == "chunk" and not self.over:
            self._chunk(message)
        elif kind == COMMENT:
            self.send(message)
        elif kind == END_MARKER and (self._failed or not self.over):
            if not self._failed:
                self._finish_the_rest()
            self.emit(message.frame or DONE)
            self.over, self._failed = True, False
        elif self.over:
            self.report("C8", "dropped data after the end")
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

    def write_error(self, error: StreamError) -> None:
        self.emit(write_frame(openai_error(error), None))
        self.emit(DONE)

    def _chunk(self, message: Message) -> None:
        chunk, entries = message.payload, message.view
        if message.ahead is None and self._is_in_doubt(message, entries):
            return
        self._head = self._head or _head_of(message)
        self._mend_head(chunk, entries)
        if chunk.get("usage") is not None:
            usage = self.object_at(chunk, "usage", "C9")
            self.fill_usage(usage, ("prompt_tokens", "completion_tokens"), "C9")
        for entry in entries:
            self._choice(entry)
        self.send(message)

    def _is_in_doubt(self, message: Message, entries: list[Entry]) -> bool:
        """Hold a chunk that the next ones could prove wrong, unless it has text in it."""
        if not entries:  # Azure opens with a chunk that has no id
            return not (self._head or message.payload.get("id")) and self.wait(_is_data)
        for entry in entries:
            if not entry.fragments and entry.reason is None:
                continue
            choice = self._choices.get(entry.given) or _Choice(0)
            may_wait = not any(other.text for other in entries)
            for fragment in entry.fragments:
                call = choice.calls.find(fragment)
                if not (call or fragment.name):
                    return self.wait(_names_a_call)
                text = fragment.arguments
                doubted = call.arguments.doubts(text) if call else text in ("", "{}")
                if doubted and may_wait and entry.reason is None:
                    return self.wait(_settles_a_fragment)
            if entry.reason is not None and not choice.finished and (may_wait or choice.claimed):
                return self.wait(_settles_a_finish)
        return False

    def _mend_head(self, chunk: Json, entries: list[Entry]) -> None:
        if chunk.get("id") == self._head["id"]:
            self._chunks_with_the_id += 1
        elif as_str(chunk.get("id")):
            if self._chunks_with_the_id > 1 and any(
                entry.delta.get("role") and entry.given in self._choices
                for entry in entries
                if entry.reason is None and not entry.fragments
            ):
                raise Unmendable("C1", "a second completion begins inside the first")
            self._chunks_with_the_id = 0
        for key, value in self._head.items():
            own = chunk.get(key)
            if type(own) is not type(value) or (own != value and (own == "" or key in _FIXED)):
                self.put(chunk, key, value, "C1")

    def _choice(self, entry: Entry) -> None:
        choice = known = self._choices.get(entry.given)
        if choice is None:
            self.limit("choices", len(self._choices))
            index = entry.given if self.catching_up else len(self._choices)
            choice = self._choices[entry.given] = _Choice(index)
            self.put(entry.delta, "role", "assistant", "C2", "added the role")
        elif entry.delta.get("role") is not None:
            self.mend("C2", "removed a repeated role")
            del entry.delta["role"]
        self.put(entry.json, "index", choice.index, "C1", "renumbered a choice")
        if choice.finished:
            self._after_the_finish(choice, entry)
            return
        continued = None
        for fragment in entry.fragments:
            continued = self._fragment(choice, entry.given, fragment)
        if entry.reason is not None:
            self._finish_reason(choice, entry)
        elif known and len(self.current.view) == 1 and self._chunks_with_the_id > 1:
            if entry.text and not entry.fragments:
                self.trust(None, *filter(entry.delta.get, TEXTS))
            elif continued and len(entry.fragments) == 1:
                self.trust(continued, "arguments")

    def _fragment(self, choice: _Choice, given: int, fragment: Fragment) -> CallArguments | None:
        """Mend one fragment. If it only continues a call's arguments, return those."""
        calls = choice.calls
        call = continued = calls.find(fragment)
        entry, kind = fragment.json, (call.first if call else fragment).type
        if type(function := entry.get(kind)) is not dict:
            function = {TEXT_KEYS[kind]: fragment.arguments}
            if not call or fragment.arguments or kind in entry:
                self.put(entry, kind, function, "C5")
        if call is None:
            call = self._begin_call(calls, fragment, self._fragments_ahead(given, fragment))
        elif entry.get("id") or function.get("name") or entry.get("type", kind) != kind:
            self.mend("C5", "removed the id, name and type from a later fragment")
            for target, key in (entry, "id"), (entry, "type"), (function, "name"):
                target.pop(key, None)
        if fragment.index != call.index:
            self.put(entry, "index", call.index, "C4", "renumbered a call")
        if kind == "function" and function.get("arguments") not in (None, ""):
            following = None
            if call.arguments.doubts(fragment.arguments):
                later = self._fragments_ahead(given, fragment)
                following = _following(call.first, later, self.current)
            self.mend_fragment(function, "arguments", call.arguments, following)
            return continued.arguments if continued else None
        return None

    def _begin_call(self, calls: Calls, fragment: Fragment, later: list[Fragment]) -> Call:
        entry = fragment.json
        self.limit("calls", len(calls.all))
        if not (name := whole_name(fragment, later)):
            raise Unmendable("C5", "a call has no name")
        if not fragment.id or fragment.id in calls.ids:
            self.put(entry, "id", new_id(ChatWriter.call_prefix), "C5", "gave a call an id")
        self.put(entry, "type", fragment.type, "C5")
        self.put(entry[fragment.type], "name", name, "C5", "put a call's whole name in its start")
        return calls.add(fragment, name, entry["id"])

    def _entries_ahead(self, given: int) -> list[Entry]:
        ahead = self.current.ahead or ()
        return [entry for message in ahead for entry in message.view if entry.given == given]

    def _fragments_ahead(self, given: int, fragment: Fragment) -> list[Fragment]:
        later = self._entries_ahead(given)
        return [other for e in later for other in e.fragments if fragment.may_share_index(other)]

    def _after_the_finish(self, choice: _Choice, entry: Entry) -> None:
        if entry.text:
            raise Unmendable("C7", "text follows a finish_reason that has been sent")
        for fragment in entry.fragments:
            call = choice.calls.find(fragment)
            if not (call and call.arguments.whole and call.arguments.repeats(fragment.arguments)):
                raise Unmendable("C7", "a call follows a finish_reason that has been sent")
            self.put(entry.delta, "tool_calls", None, "C7", "dropped calls that were repeated")
        self.put(entry.json, "finish_reason", None, "C7", "dropped a second finish_reason")

    def _finish_reason(self, choice: _Choice, entry: Entry) -> None:
        reason = entry.reason
        for later in self._entries_ahead(entry.given):
            if later.text or later.fragments:
                self.put(entry.json, "finish_reason", None, "C7", "put off an early finish_reason")
                choice.claimed = reason
                return
            if later.reason is not None and ENDINGS.get(as_str(later.reason)) != "stop":
                reason = later.reason  # a limit or a failure outranks a normal end
        self._finish(choice, entry.json, reason)

    def _finish(self, choice: _Choice, entry: Json, reason: Any) -> None:
        true: str = ending_of(reason, "C7")
        calls = choice.calls.all
        for call in calls:
            call.arguments.check()
        if true == "stop" and calls:
            true = "length" if choice.calls.any_is_cut() else "tool_calls"
        for call in calls if true == "tool_calls" else ():
            if call.arguments.empty and call.first.type == "function":
                self.mend("C6", "gave {} to a call without arguments")
                _append_arguments(entry["delta"], call.index, call.arguments.mend("{}"))
        self.put(entry, "finish_reason", true, "C7", "corrected the finish_reason")
        choice.finished = True

    def _finish_the_rest(self) -> None:
        """`[DONE]` without a reason means success, if no call was cut."""
        if not self._choices:
            raise Unmendable("C7", "it ended before it began")
        marker = self.current.frame
        for choice in self._choices.values():
            if not choice.finished:
                if choice.calls.any_is_cut() and not choice.claimed:
                    raise Unmendable("C6", "it ended inside a call")
                entry = {"index": choice.index, "delta": {}}
                self._finish(choice, entry, choice.claimed or "stop")
                self.emit(write_frame({**self._head, "choices": [entry]}, None))
        self.current.frame = marker


def _head_of(first: Message) -> Json:
    """What every chunk must repeat."""
    source = first.payload
    if first.ahead and not source.get("id"):
        source = first.ahead[-1].payload
    head = {
        "id": as_str(source.get("id")),
        "object": _OBJECT,
        "created": as_int(source.get("created")),
        "model": as_str(source.get("model")),
    }
    if all(head.values()):
        return head
    pattern = first_payload(ChatWriter)
    return {key: value or pattern[key] for key, value in head.items()}


def _append_arguments(delta: Json, index: int, text: str) -> None:
    entries = delta["tool_calls"] = delta.get("tool_calls") or []
    entry = next((entry for entry in entries if entry["index"] == index), None)
    if entry is None:
        entries.append(entry := {"index": index})
    entry["function"] = as_dict(entry.get("function")) | {"arguments": text}


def _following(first: Fragment, later: list[Fragment], current: Message) -> str | None:
    """The call's next fragment, as `CallArguments.mend` wants it."""
    for fragment in later:
        if fragment.id not in ("", first.id) or fragment.name not in ("", first.name):
            return ""
        if fragment.arguments:
            return fragment.arguments
    for message in (current, *(current.ahead or ())):
        for entry in message.view:
            if entry.reason is not None:
                return "" if ENDINGS.get(as_str(entry.reason)) == "stop" else None
    return "" if message.kind == END_MARKER else None


def _is_data(message: Message) -> bool:
    return message.kind != COMMENT


def _names_a_call(message: Message) -> bool:
    return message.kind in _LAST or any(f.name for entry in message.view for f in entry.fragments)


def _settles_a_fragment(message: Message) -> bool:
    return message.kind in _LAST or any(
        entry.text or entry.reason is not None or any(f.arguments or f.id for f in entry.fragments)
        for entry in message.view
    )


def _settles_a_finish(message: Message) -> bool:
    return message.kind in _LAST or any(entry.text or entry.fragments for entry in message.view)
