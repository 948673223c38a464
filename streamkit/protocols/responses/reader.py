"""Reads OpenAI Responses."""

from streamkit.events import Finish, Start, Usage
from streamkit.jsonscan import escape
from streamkit.protocols.frames import Json
from streamkit.protocols.payloads import ENDINGS, as_characters, as_str, error_in
from streamkit.protocols.reader import Reader, count
from streamkit.protocols.responses.items import CALLS
from streamkit.protocols.writer import Alias


class ResponsesReader(Reader):
    """A custom tool's free text becomes the argument `input`, as the writer expects it."""

    def read(self, payload: Json) -> None:
        index = payload.get("output_index")
        match as_str(payload.get("type")).removeprefix("response."):
            case "output_text.delta" | "refusal.delta":
                self.prose("text", payload["delta"])
            case "reasoning_text.delta" | "reasoning_summary_text.delta":
                self.prose("reasoning", payload["delta"])
            case "function_call_arguments.delta":
                self.call_arguments(index, payload["delta"])
            case "custom_tool_call_input.delta":
                self.call_arguments(index, escape(payload["delta"]))
            case "output_item.added":
                self._item(payload["output_index"], payload["item"])
            case "output_item.done" if payload["item"]["type"] == "custom_tool_call":
                if payload["item"].get("status") != "incomplete":
                    self.call_arguments(index, '"}')
            case "created":
                self.begin(payload["response"], Start())
            case "completed" | "incomplete":
                self.end(_finish(payload["response"]))
            case "failed":
                self.error = error_in(payload["response"])

    def _item(self, index: int, item: Json) -> None:
        if item["type"] in CALLS:
            name, namespace = as_characters(item["name"]), as_characters(item.get("namespace"))
            alias = Alias(name, namespace, item["type"] == "custom_tool_call")
            if namespace or alias.custom:
                name = f"{namespace}.{name}" if namespace else name
                self.aliases[name] = alias
            self.call_start(index, name, item["call_id"])
            if alias.custom:
                self.call_arguments(index, '{"input":"')
        elif item["type"] not in ("message", "reasoning"):
            self.refuse("an item other than a message, reasoning or a call")


def _finish(response: Json) -> Finish:
    usage = Usage(
        count(response, "usage", "input_tokens"),
        count(response, "usage", "output_tokens"),
        count(response, "usage", "input_tokens_details", "cached_tokens"),
        count(response, "usage", "output_tokens_details", "reasoning_tokens"),
    )
    if response["status"] == "completed":
        return Finish("stop", usage)
    filtered = ENDINGS.get(response["incomplete_details"]["reason"]) == "content_filter"
    return Finish("content_filter" if filtered else "length", usage)
