"""A protocol's frames back to events."""

from streamkit.events import Event
from streamkit.pipeline import Pipeline, machine_stage
from streamkit.protocols import protocol_name
from streamkit.protocols.anthropic.reader import AnthropicReader
from streamkit.protocols.chat.reader import ChatReader
from streamkit.protocols.frames import Frame
from streamkit.protocols.reader import Reader
from streamkit.protocols.responses.reader import ResponsesReader

READERS: dict[str, type[Reader]] = {
    "anthropic": AnthropicReader,
    "openai-chat": ChatReader,
    "openai-responses": ResponsesReader,
}


def deserialize(protocol: str) -> Pipeline[Frame, Event]:
    """Read a legal stream, such as `sanitize` gives, into reasoning, text, calls and usage.

    The stream's own error, and content for which there is no event, raise `StreamError`.
    """
    return machine_stage("deserialize", Frame, Event, READERS[protocol_name(protocol)])
