"""Writes OpenAI Chat Completions."""

import time

from streamkit.errors import StreamError
from streamkit.events import Finish, Usage
from streamkit.protocols.frames import Frame, Json, sse, to_json
from streamkit.protocols.molds import SLOT, Mold, around_slot
from streamkit.protocols.writer import Block, Writer

DONE = Frame(b"data: [DONE]\n\n")


def openai_error(error: StreamError) -> Json:
    kind = "invalid_request_error" if error.status < 500 else "server_error"
    return {"error": {"message": error.message, "type": kind, "param": None, "code": error.code}}


class ChatWriter(Writer):
    protocol = "openai-chat"
    id_prefix = "chatcmpl-"
    call_prefix = "call_"
    error_body = staticmethod(openai_error)

    def begin(self) -> None:
        self._head = {
            "id": self.id,
            "object": "chat.completion.chunk",
            "created": int(time.time()),
            "model": self.options.model,
        }
        self._around_delta = around_slot(self._chunk(SLOT))
        self.send(self._delta({"role": "assistant", "content": ""}))

    def open(self, block: Block, index: int) -> Mold:
        if block.kind == "call":
            at = len(self.call_ids) - 1
            self.send(self._delta({"tool_calls": [{"index": at, **_call(block)}]}))
            delta: Json = {"tool_calls": [{"index": at, "function": {"arguments": SLOT}}]}
        else:
            delta = {"content": SLOT} if block.kind == "text" else _reasoning(SLOT)
        return Mold(self._delta(delta), block.kind == "call", block.pieces)

    def end(self, finish: Finish, usage: Usage) -> None:
        # A chunk without choices crashes clients that did not ask for one.
        if self.options.include_usage:
            self.send(self._chunk({}, self._reason(finish)))
            self.send(sse({**self._head, "choices": [], "usage": _usage(usage)}))
        else:
            self.send(self._chunk({}, self._reason(finish), usage=_usage(usage)))
        self.send(DONE.wire)

    def body(self, finish: Finish, usage: Usage) -> Json:
        text = "".join(block.text for block in self.blocks if block.kind == "text")
        reasoning = "".join(block.text for block in self.blocks if block.kind == "reasoning")
        calls = [_call(block) for block in self.blocks if block.kind == "call"]
        message: Json = {"role": "assistant", "content": text or (None if calls else "")}
        if reasoning:
            message |= _reasoning(reasoning)
        if calls:
            message["tool_calls"] = calls
        reason = self._reason(finish)
        choice = {"index": self.options.choice, "message": message, "finish_reason": reason}
        whole = {"object": "chat.completion", "choices": [choice], "usage": _usage(usage)}
        return self._head | whole

    def write_error(self, error: StreamError) -> None:
        self.send(sse(openai_error(error)))
        self.send(DONE.wire)

    def _delta(self, delta: Json) -> bytes:
        return to_json(delta).join(self._around_delta)

    def _chunk(self, delta: Json | str, reason: str | None = None, **fields: Json) -> bytes:
        choice = {"index": self.options.choice, "delta": delta, "finish_reason": reason}
        return sse({**self._head, "choices": [choice], **fields})

    def _reason(self, finish: Finish) -> str:
        return "tool_calls" if finish.reason == "stop" and self.call_ids else finish.reason


def _reasoning(text: str) -> Json:
    """Clients read one name or the other, and count it once when they get both."""
    return {"reasoning": text, "reasoning_content": text}


def _call(block: Block) -> Json:
    function = {"name": block.name, "arguments": block.text}
    return {"id": block.call_id, "type": "function", "function": function}


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.prompt_tokens + usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
