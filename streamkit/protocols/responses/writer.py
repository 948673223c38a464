"""Writes OpenAI Responses."""

import time
from collections.abc import Callable
from typing import Any

from msgspec import MsgspecError, Raw, Struct
from msgspec.json import decode

from streamkit.errors import StreamError
from streamkit.events import Finish, Usage
from streamkit.protocols.chat.writer import openai_error
from streamkit.protocols.frames import Frame, Json, sse, to_json
from streamkit.protocols.molds import SLOT, Mold, NumberedMold
from streamkit.protocols.writer import Block, Options, Writer, new_id

_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}


class _Channel(Struct, frozen=True):
    """How one kind of block is streamed: its events' names, and what each of them carries."""

    id_prefix: str
    value_event: str
    value_field: str
    part_event: str = ""
    part_index: Json = {}
    extra: Json = {}


# Reasoning goes out as a summary, because Codex and the AI SDK hide raw reasoning text.
_CHANNELS = {
    "reasoning": _Channel(
        "rs_",
        "response.reasoning_summary_text",
        "text",
        "response.reasoning_summary_part",
        {"summary_index": 0},
    ),
    "text": _Channel(
        "msg_",
        "response.output_text",
        "text",
        "response.content_part",
        {"content_index": 0},
        {"logprobs": []},
    ),
    "call": _Channel("fc_", "response.function_call_arguments", "arguments"),
}
_CUSTOM_CALL = _Channel("ctc_", "response.custom_tool_call_input", "input")


class _CustomArguments(Struct):
    input: str


class ResponsesWriter(Writer):
    protocol = "openai-responses"
    id_prefix = "resp_"
    call_prefix = "call_"
    error_body = staticmethod(openai_error)

    def __init__(self, emit: Callable[[Frame], None], options: Options) -> None:
        super().__init__(emit, options)
        self._sequence = -1  # of the last event, leaving out the deltas of the latest mold
        self._created_at = int(time.time())

    def begin(self) -> None:
        response = Raw(to_json(self._response("in_progress")))
        self._event({"type": "response.created", "response": response})
        self._event({"type": "response.in_progress", "response": response})

    def open(self, block: Block, index: int) -> Mold:
        if alias := self.options.aliases.get(block.name):
            block.name, block.namespace, block.custom = alias.name, alias.namespace, alias.custom
        channel = self._channel = _CUSTOM_CALL if block.custom else _CHANNELS[block.kind]
        block.id = new_id(channel.id_prefix)
        place = self._place = {"item_id": block.id, "output_index": index, **channel.part_index}
        item = _item(block, "in_progress")
        self._event({"type": "response.output_item.added", "output_index": index, "item": item})
        if channel.part_event:
            self._event({"type": f"{channel.part_event}.added", **place, "part": _part(block, "")})
        kind = f"{channel.value_event}.delta"
        model = sse({"type": kind, **place, **channel.extra, "delta": SLOT}, kind)
        self._sequence += self.mold.count
        is_json = block.kind == "call" and not block.custom
        return NumberedMold(model, is_json, block.pieces, self._sequence)

    def close(self, block: Block, index: int) -> None:
        if block.cut:
            return  # Codex runs a call on its done event, whatever its status
        channel, place = self._channel, self._place
        if block.custom:
            self.deltas(block)(_custom_input("".join(block.wrapped)))
        block.pieces = [text := block.text]
        value = {channel.value_field: text, **channel.extra}
        if self.mold.is_json:
            value["name"] = block.name
        self._event({"type": f"{channel.value_event}.done", **place, **value})
        if channel.part_event:
            self._event({"type": f"{channel.part_event}.done", **place, "part": _part(block, text)})
        item = _item(block, "completed")
        self._event({"type": "response.output_item.done", "output_index": index, "item": item})

    def end(self, finish: Finish, usage: Usage) -> None:
        response = self.body(finish, usage)
        self._event({"type": f"response.{response['status']}", "response": response})

    def body(self, finish: Finish, usage: Usage) -> Json:
        reason = _INCOMPLETE_REASONS.get(finish.reason)
        return self._response(
            "incomplete" if reason else "completed",
            incomplete_details={"reason": reason} if reason else None,
            output=[_item(b, "incomplete" if b.cut else "completed") for b in self.blocks],
            usage={
                "input_tokens": usage.prompt_tokens,
                "input_tokens_details": {
                    "cached_tokens": usage.cached_tokens,
                    "cache_write_tokens": 0,
                },
                "output_tokens": usage.output_tokens,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
                "total_tokens": usage.prompt_tokens + usage.output_tokens,
            },
        )

    def write_error(self, error: StreamError) -> None:
        self._begin()
        cause = {"code": error.code or "server_error", "message": error.message}
        output = [_item(b, "incomplete" if b is self.block else "completed") for b in self.blocks]
        response = self._response("failed", error=cause, output=output)
        self._event({"type": "response.failed", "response": response})

    def _event(self, event: Json) -> None:
        self._sequence += 1
        event["sequence_number"] = self._sequence + self.mold.count
        self.send(sse(event, event["type"]))

    def _response(self, status: str, **fields: Any) -> Json:
        return {
            "id": self.id,
            "object": "response",
            "created_at": self._created_at,
            "model": self.options.model,
            "status": status,
            "output": [],
            "error": None,
            "incomplete_details": None,
            "usage": None,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            **fields,
        }


def _custom_input(arguments: str) -> str:
    """Arguments of another shape pass as they are, so that the tool can tell the model."""
    try:
        return decode(arguments, type=_CustomArguments).input
    except MsgspecError:
        return arguments


def _part(block: Block, text: str) -> Json:
    if block.kind == "reasoning":
        return {"type": "summary_text", "text": text}
    return {"type": "output_text", "text": text, "annotations": []}


def _item(block: Block, status: str) -> Json:
    id, text = block.id, block.text
    if block.kind == "call":
        call = {"id": id, "status": status, "call_id": block.call_id, "name": block.name}
        if block.namespace:
            call["namespace"] = block.namespace
        if block.custom:
            return {"type": "custom_tool_call", **call, "input": text}
        return {"type": "function_call", **call, "arguments": text}
    parts = [] if status == "in_progress" else [_part(block, text)]
    if block.kind == "reasoning":
        return {"type": "reasoning", "id": id, "status": status, "summary": parts}
    return {"type": "message", "id": id, "status": status, "role": "assistant", "content": parts}
