"""Mends Anthropic Messages."""

from typing import Any

from streamkit.errors import StreamError
from streamkit.protocols.anthropic.blocks import BlockRepairer
from streamkit.protocols.anthropic.writer import AnthropicWriter
from streamkit.protocols.frames import Json
from streamkit.protocols.payloads import (
    END_MARKER,
    Unmendable,
    as_dict,
    as_dicts,
    as_event_name,
    as_str,
    ending_of,
    error_in,
)
from streamkit.protocols.repair import COMMENT, Message, first_payload

_CONTENT = ("content_block_start", "content_block_delta")
_ENDS = ("content_block_stop", "message_delta", "message_stop", "error")
_EVENTS = {"message_start", "ping", *_CONTENT, *_ENDS}
_UNTYPED = "\n"  # which no event can be named
_OTHER_REASONS = (
    "max_tokens",
    "model_context_window_exceeded",
    "refusal",
    "pause_turn",
    "schema_enforcement_failed",
)


class AnthropicRepairer(BlockRepairer):
    """The message's rules, round those of its blocks."""

    _started = False
    _id: Any = None  # the upstream's, if it sent one
    _reason = ""
    _claimed: Any = None  # the reason in a message_delta that came too early
    _output_tokens = 0
    _marked = False  # the last event was [DONE]

    def classify(self, message: Message) -> str:
        name, payload = message.name, message.payload
        if name and name == payload.get("type"):
            return name
        kind = self._guess(name, payload)
        if kind != _UNTYPED:
            self.mend("A1", "made the event's name and type agree")
            message.name = payload["type"] = kind
        return kind

    def _guess(self, name: str | None, payload: Json) -> str:
        kind = payload.get("type")
        if type(kind) is str and kind in _EVENTS:
            return kind
        if name in _EVENTS:
            return name
        if payload.get("error") or payload.get("object") == "error":
            return "error"
        if "content_block" in payload:
            return "content_block_start"
        if "delta" in payload:
            ends = "stop_reason" in as_dict(payload["delta"])
            return "message_delta" if ends else "content_block_delta"
        return as_event_name(as_str(kind) or name or "") or _UNTYPED

    def handle(self, message: Message) -> None:
        kind = message.kind
        if kind in (END_MARKER, _UNTYPED):
            self.report("A1", "dropped a frame that is no event of this protocol")
            self._marked = kind == END_MARKER
        elif kind in (COMMENT, "ping"):
            self.pass_in_order(message)
        elif self.over:
            self.report("A8", "dropped an event after the end")
        elif kind == "message_start":
            self._start(message)
        elif kind == "error":
            self._error(message)
        else:
            if not self._started:
                self._start_unannounced(kind)
            self._handle_inside(message)

    def conclude(self) -> None:
        if not self._reason and not (self._marked and self._started):
            raise Unmendable("A8", "it ended before its stop reason")
        self._ensure_reason()
        self.report("A8", "added message_stop")
        self.insert("message_stop")

    def write_error(self, error: StreamError) -> None:
        self.insert("error", **AnthropicWriter.error_body(error))

    def _handle_inside(self, message: Message) -> None:
        kind = message.kind
        self._marked = self._marked and kind not in _EVENTS
        if kind in _CONTENT and self._reason:
            raise Unmendable("A3", "content follows its stop reason")
        if kind == "content_block_delta":
            self.block_delta(message)
        elif kind == "content_block_start":
            self.block_start(message)
        elif kind == "content_block_stop":
            self.block_stop(message)
        elif kind == "message_delta":
            self._message_delta(message)
        elif kind == "message_stop":
            self._ensure_reason()
            self.send(message)
            self.over = True
        else:
            self.pass_in_order(message)

    def _start_unannounced(self, kind: str) -> None:
        if kind == "message_stop":
            raise Unmendable("A2", "it ended before it began")
        self.report("A2", "added message_start")
        self.insert("message_start", **first_payload(AnthropicWriter))
        self._started = True

    def _start(self, message: Message) -> None:
        body = self.object_at(message.payload, "message", "A2")
        if self._started:
            if self.count and self._id not in (None, body.get("id")):
                raise Unmendable("A2", "a second message begins inside the first")
            self.report("A2", "dropped a second message_start")
            return
        self._started, self._id = True, body.get("id")
        content = body.get("content")
        if not (as_str(self._id) and as_str(body.get("model"))):
            for key, value in first_payload(AnthropicWriter)["message"].items():
                if key in ("id", "model"):
                    self.put(body, key, as_str(body.get(key)) or value, "A2")
        if (body.get("type"), body.get("role"), content) != ("message", "assistant", []):
            self.mend("A2", "set the message's type, role and empty content")
            body.update(type="message", role="assistant", content=[])
        usage = self.object_at(body, "usage", "A2")
        self.fill_counts(usage, ("input_tokens", "output_tokens"), "A2")
        self.send(message)
        for block in as_dicts(content) if content else ():
            if block.get("text") or block.get("thinking") or block.get("input"):
                kind = "content_block_start"
                payload = {"type": kind, "index": self.count, "content_block": block}
                self.take(Message(kind, kind, payload, message.position))

    def _error(self, message: Message) -> None:
        self.flush()
        error = as_dict(message.payload.get("error"))
        if type(error.get("type")) is type(error.get("message")) is str:
            self.send(message)
        else:
            self.report("A8", "gave the error its type and message")
            self.write_error(error_in(message.payload))
        self.over = True

    def _message_delta(self, message: Message) -> None:
        if not self._reason and self.wait(_settles_the_end):
            return
        payload = message.payload
        reason = as_dict(payload.get("delta")).get("stop_reason") or payload.get("stop_reason")
        if message.ahead and message.ahead[-1].kind in _CONTENT:
            self.report("A3", "dropped a message_delta that came before the content's end")
            self._claimed = reason or self._claimed
            return
        self.close_blocks()
        usage = self.object_at(payload, "usage", "A8")
        self.fill_counts(usage, ("output_tokens",), "A8")
        self._output_tokens = usage["output_tokens"]
        delta = self.object_at(payload, "delta", "A8")
        if reason or self._reason:
            if not reason or self._reason in _OTHER_REASONS:
                reason = self._reason
            self._reason = self._true_reason(reason)
            self.put(delta, "stop_reason", self._reason, "A9", "corrected the stop reason")
        self.send(message)

    def _ensure_reason(self) -> None:
        """An end marker without a reason means success, if no call was cut."""
        if self._reason:
            return
        self.close_blocks()
        if self.call_was_cut and not self._claimed:
            raise Unmendable("A7", "it ended inside a call")
        self.report("A8", "added message_delta")
        self._reason = self._true_reason(self._claimed or "end_turn")
        delta = {"stop_reason": self._reason, "stop_sequence": None}
        self.insert("message_delta", delta=delta, usage={"output_tokens": self._output_tokens})

    def _true_reason(self, reason: Any) -> str:
        if reason in _OTHER_REASONS:
            return str(reason)
        ending = ending_of(reason, "A9")
        if ending == "content_filter":
            return "refusal"
        if ending == "length" or self.call_was_cut:
            return "max_tokens"
        if self.call_ids:
            return "tool_use"
        return "stop_sequence" if reason == "stop_sequence" else "end_turn"


def _settles_the_end(message: Message) -> bool:
    return message.kind in ("message_stop", "error", *_CONTENT)
