"""Reads Anthropic Messages."""

from streamkit.events import Finish, Start, Usage
from streamkit.protocols.frames import Json
from streamkit.protocols.payloads import as_str, error_in
from streamkit.protocols.reader import Reader, count
from streamkit.protocols.repair import ENDINGS


class AnthropicReader(Reader):
    _finish = Finish()
    _call_is_empty = False

    def read(self, payload: Json) -> None:
        match payload:
            case {"type": "content_block_delta", "delta": delta}:
                self._delta(delta, payload["index"])
            case {"type": "content_block_start", "content_block": {"type": "tool_use"} as block}:
                self._call_is_empty = True
                self.call_start(payload["index"], block["name"], block["id"])
            case {"type": "content_block_start", "content_block": block}:
                if block["type"] not in ("text", "thinking"):
                    self.refuse("a block other than text, thinking or tool_use")
            case {"type": "content_block_stop"} if self._call_is_empty:
                self._call_is_empty = False
                self.call_arguments(payload["index"], "{}")
            case {"type": "message_start", "message": message}:
                usage = _usage(message["usage"])
                self.begin(message, Start(usage.prompt_tokens, usage.cached_tokens))
            case {"type": "message_delta", "delta": {"stop_reason": str(reason)} as delta}:
                sequence = as_str(delta.get("stop_sequence")) or None
                ending = ENDINGS.get(reason, "stop")
                self._finish = Finish(ending, _usage(payload["usage"]), sequence)
                if reason == "schema_enforcement_failed":
                    self.refuse(f"the stop reason {reason}")
            case {"type": "message_stop"}:
                self.end(self._finish)
            case {"type": "error"}:
                self.error = error_in(payload)

    def _delta(self, delta: Json, index: int) -> None:
        match delta["type"]:
            case "text_delta":
                self.prose("text", delta["text"])
            case "thinking_delta":
                self.prose("reasoning", delta["thinking"])
            case "input_json_delta" if delta["partial_json"]:
                self._call_is_empty = False
                self.call_arguments(index, delta["partial_json"])


def _usage(usage: Json) -> Usage:
    cached = count(usage, "cache_read_input_tokens")
    prompt = count(usage, "input_tokens") + count(usage, "cache_creation_input_tokens") + cached
    return Usage(prompt, count(usage, "output_tokens"), cached)
