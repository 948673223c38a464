"""Reads Anthropic Messages."""

from streamkit.events import Finish, Start, Usage
from streamkit.protocols.frames import Json
from streamkit.protocols.payloads import ENDINGS, as_characters, error_in
from streamkit.protocols.reader import Reader, count


class AnthropicReader(Reader):
    _finish = Finish()
    _counts: Json
    _empty_call: int | None = None  # whole as it is, unless the stream was cut there

    def read(self, payload: Json) -> None:
        match payload:
            case {"type": "content_block_delta", "delta": delta}:
                self._delta(delta, payload["index"])
            case {"type": "content_block_start", "content_block": block}:
                self._close_empty_call()
                if block["type"] == "tool_use":
                    self._empty_call = payload["index"]
                    self.call_start(payload["index"], block["name"], block["id"])
                elif block["type"] not in ("text", "thinking"):
                    self.refuse("a block other than text, thinking or tool_use")
            case {"type": "message_start", "message": message}:
                self._counts = message["usage"]
                usage = _usage(self._counts)
                self.begin(message, Start(usage.prompt_tokens, usage.cached_tokens))
            case {"type": "message_delta", "delta": {"stop_reason": str(reason)} as delta}:
                self._counts |= {key: n for key, n in payload["usage"].items() if n}
                sequence = as_characters(delta.get("stop_sequence")) or None
                self._finish = Finish(ENDINGS.get(reason, "stop"), _usage(self._counts), sequence)
                if reason == "schema_enforcement_failed":
                    self.refuse(f"the stop reason {reason}")
            case {"type": "message_stop"}:
                if self._finish.reason == "stop":
                    self._close_empty_call()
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
                self._empty_call = None
                self.call_arguments(index, delta["partial_json"])

    def _close_empty_call(self) -> None:
        self.call_arguments(self._empty_call, "{}")
        self._empty_call = None


def _usage(usage: Json) -> Usage:
    cached = count(usage, "cache_read_input_tokens")
    prompt = count(usage, "input_tokens") + count(usage, "cache_creation_input_tokens") + cached
    return Usage(prompt, count(usage, "output_tokens"), cached)
