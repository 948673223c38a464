"""Tells which protocol a stream is in."""

from contextlib import suppress

from streamkit.protocols.frames import Frame
from streamkit.protocols.framing import salvage
from streamkit.protocols.payloads import Unmendable, as_dict, as_dicts, as_str

_PATHS = {
    "/v1/messages": "anthropic",
    "/chat/completions": "openai-chat",
    "/v1/responses": "openai-responses",
}
_ANTHROPIC_EVENTS = ("message_start", "content_block_start", "content_block_delta")


def protocol_of_path(path: str) -> str | None:
    """The protocol whose endpoint this is, under any prefix."""
    return next((name for end, name in _PATHS.items() if path.rstrip("/").endswith(end)), None)


def protocol_of_frame(frame: Frame) -> str | None:
    """The protocol to which alone this frame can belong."""
    with suppress(Unmendable):
        for name, data in salvage(frame.wire, lambda rule, action: None):
            payload = as_dict(data)
            kind = as_str(payload.get("type")) or name or ""
            if kind in _ANTHROPIC_EVENTS and payload.keys() & {"message", "content_block", "delta"}:
                return "anthropic"
            if kind.startswith("response.") and payload.keys() & {"response", "output_index", "id"}:
                return "openai-responses"
            if payload.get("object") == "chat.completion.chunk" or any(
                "delta" in choice for choice in as_dicts(payload.get("choices"))
            ):
                return "openai-chat"
    return None
