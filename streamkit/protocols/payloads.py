"""Looks into untrusted JSON, and writes it back."""

import json
from typing import Any

from streamkit.errors import StreamError
from streamkit.events import FinishReason
from streamkit.protocols.frames import Frame, Json

END_MARKER = "[DONE]"

_ENDINGS: dict[FinishReason, str] = {
    "stop": "stop end_turn stop_sequence eos eos_token end complete completed "
    "tool_use tool_calls tool_call function_call",
    "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded",
    "content_filter": "content_filter refusal safety recitation sensitive",
}
ENDINGS = {word: ending for ending, words in _ENDINGS.items() for word in words.split()}
"""What each stop reason means, whichever server's word it is."""


class Unmendable(StreamError):
    """A breach of `rule` that no repair can make good."""

    def __init__(self, rule: str, cause: str) -> None:
        message = f"The upstream failed to send a legal stream: {cause} (rule {rule})."
        super().__init__(message, status=502, code="broken_stream")
        self.rule, self.cause = rule, cause


def as_dict(value: Any) -> Json:
    """`value` if it is an object, or else an empty one."""
    return value if type(value) is dict else {}


def as_dicts(value: Any) -> list[Json]:
    """The objects in `value`, if it is a list."""
    return [item for item in value if type(item) is dict] if type(value) is list else []


def as_str(value: Any) -> str:
    """`value` if it is a string, or else an empty one."""
    return value if type(value) is str else ""


def as_characters(value: Any) -> str:
    """Like `as_str`, with U+FFFD for half a surrogate pair, which a writer cannot encode."""
    return as_str(value).encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def as_int(value: Any) -> int | None:
    """`value` if it is an integer, which true and false are not."""
    return value if type(value) is int else None


def as_text(value: Any) -> str:
    """Content of the wrong type, as text: nothing for null, or else its JSON."""
    return value if type(value) is str else "" if value is None else json.dumps(value)


def parse_object(text: str) -> Json | None:
    """The JSON object that `text` is, if it is one."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if type(value) is dict else None


def as_event_name(text: str) -> str | None:
    """`text`, if it can stand on an event line."""
    return text if text and text.isprintable() and text == text.strip() else None


def write_frame(payload: Json, event: str | None) -> Frame:
    """Like `Frame.of`, but able to carry the half surrogate pairs that some servers send."""
    name = f"event: {event}\n" if event else ""
    text = f"{name}data: {json.dumps(payload, separators=(',', ':'), ensure_ascii=False)}\n\n"
    return Frame(text.encode(errors="backslashreplace"))


def ending_of(reason: Any, rule: str) -> FinishReason:
    """What a stop reason means. One that may be a failure is never taken for success."""
    word = as_str(reason).lower()
    if word not in ENDINGS:
        shown = repr(word) if word.isidentifier() and len(word) < 40 else "an unknown one"
        raise Unmendable(rule, f"its stop reason is {shown}")
    return ENDINGS[word]


def error_in(payload: Json) -> StreamError:
    """The failure that an error payload of any shape reports."""
    error = payload.get("error") or payload
    details = as_dict(error)
    message = as_str(error) or as_text(details.get("message") or details.get("detail"))
    status = as_int(details.get("code")) or 0
    return StreamError(
        as_characters(message) or "The upstream reported an error.",
        status=status if 400 <= status < 600 else 500,
        code=as_characters(details.get("code")) or None,
    )
