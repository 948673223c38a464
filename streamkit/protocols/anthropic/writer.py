"""Writes Anthropic Messages."""

from typing import Any

from msgspec import Raw

from streamkit.errors import StreamError
from streamkit.events import Finish, Usage
from streamkit.protocols.frames import Json, sse
from streamkit.protocols.molds import SLOT, Mold
from streamkit.protocols.writer import Block, Writer

# Clients replay thinking only if it is signed; nothing here verifies the signature.
SIGNATURE = "c3RyZWFta2l0"

ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    529: "overloaded_error",
}
_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal"}
_DELTAS = {
    "reasoning": {"type": "thinking_delta", "thinking": SLOT},
    "text": {"type": "text_delta", "text": SLOT},
    "call": {"type": "input_json_delta", "partial_json": SLOT},
}


def event(kind: str, **fields: Any) -> bytes:
    return sse({"type": kind, **fields}, kind)


class AnthropicWriter(Writer):
    protocol = "anthropic"
    id_prefix = "msg_"
    call_prefix = "toolu_"

    def begin(self) -> None:
        usage = Usage(self.start.prompt_tokens, 0, self.start.cached_tokens)
        stop = {"stop_reason": None, "stop_sequence": None}
        self.send(event("message_start", message=self._message([], stop, usage)))

    def open(self, block: Block, index: int) -> Mold:
        content = _content(block, "", {})
        self.send(event("content_block_start", index=index, content_block=content))
        model = event("content_block_delta", index=index, delta=_DELTAS[block.kind])
        return Mold(model, block.kind == "call", block.pieces)

    def close(self, block: Block, index: int) -> None:
        if block.kind == "reasoning":
            signed = {"type": "signature_delta", "signature": SIGNATURE}
            self.send(event("content_block_delta", index=index, delta=signed))
        self.send(event("content_block_stop", index=index))

    def end(self, finish: Finish, usage: Usage) -> None:
        self.send(event("message_delta", delta=self._stop(finish), usage=_usage(usage)))
        self.send(_MESSAGE_STOP)

    def body(self, finish: Finish, usage: Usage) -> Json:
        # `input` must be an object, so a cut call has no honest form here.
        content = [_content(b, SIGNATURE, Raw(b.text)) for b in self.blocks if not b.cut]
        return self._message(content, self._stop(finish), usage)

    def write_error(self, error: StreamError) -> None:
        self.send(sse(self.error_body(error), "error"))

    @staticmethod
    def error_body(error: StreamError) -> Json:
        usual = ERROR_TYPES[400] if error.status < 500 else "api_error"
        kind = ERROR_TYPES.get(error.status, usual)
        return {"type": "error", "error": {"type": kind, "message": error.message}}

    def _message(self, content: list[Json], stop: Json, usage: Usage) -> Json:
        return {
            "id": self.id,
            "type": "message",
            "role": "assistant",
            "model": self.options.model,
            "content": content,
            **stop,
            "usage": _usage(usage),
        }

    def _stop(self, finish: Finish) -> Json:
        usual = "stop_sequence" if finish.stop_sequence else "end_turn"
        reason = _STOP_REASONS.get(finish.reason, "tool_use" if self.call_ids else usual)
        sequence = finish.stop_sequence if reason == "stop_sequence" else None
        return {"stop_reason": reason, "stop_sequence": sequence}


_MESSAGE_STOP = event("message_stop")


def _content(block: Block, signature: str, arguments: object) -> Json:
    if block.kind == "text":
        return {"type": "text", "text": block.text}
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": block.text, "signature": signature}
    return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": arguments}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "output_tokens": usage.output_tokens,
    }
