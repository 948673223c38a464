"""Any server's frames to legal ones."""

from collections.abc import Callable

from streamkit.pipeline import Pipeline, machine_stage
from streamkit.protocols import protocol_name
from streamkit.protocols.anthropic.repair import AnthropicRepairer
from streamkit.protocols.chat.repair import ChatRepairer
from streamkit.protocols.frames import Frame
from streamkit.protocols.repair import BreachError, Repair, Repairer
from streamkit.protocols.responses.repair import ResponsesRepairer
from streamkit.protocols.trail import Follower

_REPAIRERS: dict[str, type[Repairer]] = {
    "anthropic": AnthropicRepairer,
    "openai-chat": ChatRepairer,
    "openai-responses": ResponsesRepairer,
}


def _refuse(repair: Repair) -> None:
    raise BreachError(repair)


def sanitize(
    protocol: str, *, on_repair: Callable[[Repair], None] | None = None, strict: bool = False
) -> Pipeline[Frame, Frame]:
    """Mend a stream of "anthropic", "openai-chat" or "openai-responses" frames.

    A valid stream passes byte for byte, and its text never waits. What cannot be mended, and a
    failure of the source, end the stream with the protocol's error. Each `Repair` goes to
    `on_repair` and to the log; with `strict`, the first raises `BreachError` instead.
    """
    name, report = protocol_name(protocol), _refuse if strict else on_repair

    return machine_stage(
        "sanitize",
        Frame,
        Frame,
        lambda emit: Follower(emit, name, lambda: _REPAIRERS[name](emit, report)),
    )
