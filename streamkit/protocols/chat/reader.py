"""Reads OpenAI Chat Completions."""

from streamkit.events import Finish, FinishReason, Start, Usage
from streamkit.protocols.frames import Json
from streamkit.protocols.payloads import ENDINGS, as_dict, error_in
from streamkit.protocols.reader import Reader, count


class ChatReader(Reader):
    _reason: FinishReason = "stop"
    _usage: Usage | None = None

    def read(self, payload: Json) -> None:
        if not payload:
            self.end(Finish(self._reason, self._usage))
        elif payload.get("error"):
            self.error = error_in(payload)
        else:
            self.begin(payload, Start())
            for choice in payload["choices"]:
                self._choice(choice)
            if usage := payload.get("usage"):
                self._usage = Usage(
                    count(usage, "prompt_tokens"),
                    count(usage, "completion_tokens"),
                    count(usage, "prompt_tokens_details", "cached_tokens"),
                    count(usage, "completion_tokens_details", "reasoning_tokens"),
                )

    def _choice(self, choice: Json) -> None:
        if choice["index"]:
            self.refuse("several choices")
            return
        delta = choice["delta"]
        if delta.get("function_call"):
            self.refuse("a function_call of the kind before tool_calls")
            return
        self.prose("reasoning", delta.get("reasoning_content") or delta.get("reasoning"))
        self.prose("text", delta.get("content"))
        self.prose("text", delta.get("refusal"))
        for entry in delta.get("tool_calls") or ():
            if entry.get("type") == "custom":
                self.refuse("a call to a custom tool")
                return
            function = as_dict(entry.get("function"))
            if function.get("name"):
                self.call_start(entry["index"], function["name"], entry["id"])
            self.call_arguments(entry["index"], function.get("arguments"))
        if reason := choice.get("finish_reason"):
            self._reason = ENDINGS[reason]
