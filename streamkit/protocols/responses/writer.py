"""Writes OpenAI Responses."""

import time
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from streamkit.errors import StreamError
from streamkit.events import Finish, Usage
from streamkit.protocols.chat.writer import openai_error
from streamkit.protocols.frames import DeltaFrame, Frame, Json, to_json
from streamkit.protocols.writer import SLOT, Block, Options, Writer, new_id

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
        "rs_", "reasoning_summary_text", "text", "reasoning_summary_part", {"summary_index": 0}
    ),
    "text": _Channel(
        "msg_", "output_text", "text", "content_part", {"content_index": 0}, {"logprobs": []}
    ),
    "call": _Channel("fc_", "function_call_arguments", "arguments"),
}


class ResponsesWriter(Writer):
    id_prefix = "resp_"
    call_prefix = "call_"
    keeps_blocks = True  # the done events and the last event repeat everything
    error_body = staticmethod(openai_error)

    def __init__(self, emit: Callable[[Frame], None], options: Options) -> None:
        super().__init__(emit, options)
        self._sequence = -1
        self._created_at = int(time.time())
        self._pieces: list[str] = []

    def feed(self, event: Any) -> None:
        if type(event) is self.flowing and event.text:
            self.write_delta(event.text)
        elif not self.ended:
            self._handle(event)

    def write_delta(self, text: str) -> None:
        self._pieces.append(text)
        self._sequence = sequence = self._sequence + 1
        self.emit(DeltaFrame(self.mold % (to_json(text), sequence), self.mold, text, sequence))

    def cast(self, frame: Frame) -> bytes:
        head, _, _ = frame.wire.rpartition(to_json(SLOT))
        return head + b'%s,"sequence_number":%d}\n\n'

    def begin(self) -> None:
        self._write("created", response=self._response("in_progress"))
        self._write("in_progress", response=self._response("in_progress"))

    def open(self, block: Block) -> Frame:
        channel = _CHANNELS[block.kind]
        block.id = new_id(channel.id_prefix)
        self._pieces = block.pieces
        place = self._place(block)
        self._write("output_item.added", output_index=self.index, item=_item(block, "in_progress"))
        if channel.part_event:
            self._write(f"{channel.part_event}.added", **place, part=_part(block))
        kind = f"response.{channel.value_event}.delta"
        return Frame.of({"type": kind, **place, **channel.extra, "delta": SLOT}, kind)

    def close(self, block: Block) -> None:
        if block.cut:
            return  # Codex runs a call on its done event, whatever its status
        channel, place = _CHANNELS[block.kind], self._place(block)
        block.pieces[:] = [block.text]
        value = {channel.value_field: block.text, **channel.extra}
        if block.kind == "call":
            value["name"] = block.name
        self._write(f"{channel.value_event}.done", **place, **value)
        if channel.part_event:
            self._write(f"{channel.part_event}.done", **place, part=_part(block))
        self._write("output_item.done", output_index=self.index, item=_item(block, "completed"))

    def end(self, finish: Finish, usage: Usage) -> None:
        response = self.body(finish, usage)
        self._write(response["status"], response=response)

    def body(self, finish: Finish, usage: Usage) -> Json:
        reason = _INCOMPLETE_REASONS.get(finish.reason)
        return self._response(
            "incomplete" if reason else "completed",
            incomplete_details={"reason": reason} if reason else None,
            output=[_item(b, "incomplete" if b.cut else "completed") for b in self.blocks],
            usage={
                "input_tokens": usage.prompt_tokens,
                "input_tokens_details": {"cached_tokens": usage.cached_tokens},
                "output_tokens": usage.output_tokens,
                "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
                "total_tokens": usage.prompt_tokens + usage.output_tokens,
            },
        )

    def write_error(self, error: StreamError) -> None:
        self._begin()
        cause = {"code": error.code or "server_error", "message": error.message}
        output = [_item(b, "incomplete" if b is self.block else "completed") for b in self.blocks]
        self._write("failed", response=self._response("failed", error=cause, output=output))

    def _write(self, name: str, /, **fields: Any) -> None:
        self._sequence += 1
        kind = f"response.{name}"
        self.emit(Frame.of({"type": kind, **fields, "sequence_number": self._sequence}, kind))

    def _place(self, block: Block) -> Json:
        return {"item_id": block.id, "output_index": self.index, **_CHANNELS[block.kind].part_index}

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


def _part(block: Block) -> Json:
    if block.kind == "reasoning":
        return {"type": "summary_text", "text": block.text}
    return {"type": "output_text", "text": block.text, "annotations": []}


def _item(block: Block, status: str) -> Json:
    item: Json = {"id": block.id, "status": status}
    if block.kind == "call":
        call = {"call_id": block.call_id, "name": block.name, "arguments": block.text}
        return {"type": "function_call", **item, **call}
    parts = [] if status == "in_progress" else [_part(block)]
    if block.kind == "reasoning":
        return {"type": "reasoning", **item, "summary": parts}
    return {"type": "message", **item, "role": "assistant", "content": parts}
