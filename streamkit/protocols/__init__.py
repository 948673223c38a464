"""The wire protocols. Nothing here knows a model's format."""

from streamkit.errors import UsageError
from streamkit.protocols.anthropic.writer import AnthropicWriter
from streamkit.protocols.chat.writer import ChatWriter
from streamkit.protocols.responses.writer import ResponsesWriter
from streamkit.protocols.writer import Writer

_WRITERS = AnthropicWriter, ChatWriter, ResponsesWriter
WRITERS: dict[str, type[Writer]] = {writer.protocol: writer for writer in _WRITERS}


def protocol_name(name: str) -> str:
    """The protocol that `name` means, in any letter case."""
    known = str(name).lower()
    if known not in WRITERS:
        raise UsageError(f"Unknown protocol {name!r}. Use one of: {', '.join(WRITERS)}.")
    return known
