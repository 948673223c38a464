"""What later events say about a Responses call that is waiting for them."""

from streamkit.protocols.frames import Json
from streamkit.protocols.payloads import END_MARKER, as_dict, as_dicts, as_str
from streamkit.protocols.repair import COMMENT, Message
from streamkit.protocols.responses.items import CALLS


def is_data(message: Message) -> bool:
    """Whether an event is more than a heartbeat or an empty delta."""
    return message.kind not in (COMMENT, "in_progress") and message.payload.get("delta") != ""


def _calls_in(message: Message) -> list[Json]:
    output = as_dicts(as_dict(message.payload.get("response")).get("output"))
    items = [as_dict(message.payload.get("item")), *output]
    return [item for item in items if item.get("type") in CALLS and as_str(item.get("name"))]


def names_a_call(message: Message) -> bool:
    """Whether an event ends the wait for a call's name."""
    return message.kind == END_MARKER or bool(_calls_in(message))


def call_ahead(message: Message) -> Json:
    """The name and call id that a later event gives to the call which `message` is about."""
    own = as_dict(message.payload.get("item")).get("id") or message.payload.get("item_id")
    calls = _calls_in(message.ahead[-1]) if message.ahead else []
    call = next((call for call in calls if call.get("id") in (own, None) or not own), {})
    return {key: call[key] for key in ("name", "call_id", "namespace") if key in call}


def next_fragment(message: Message, if_continued: str) -> str | None:
    """The call's next fragment, as `CallArguments.mend` wants it."""
    payload = message.ahead[-1].payload if message.ahead else {}
    if payload.get("item_id") not in (message.payload.get("item_id"), None):
        return None
    whole = as_str((as_dict(payload.get("item")) or payload).get("arguments"))
    return as_str(payload.get("delta")) or (None if whole in ("", if_continued) else whole)
