"""Heartbeats during a silence."""

from streamkit.pipeline import Pipeline
from streamkit.protocols import protocol_name
from streamkit.protocols.frames import Frame
from streamkit.protocols.heartbeat import HEARTBEATS
from streamkit.silence import watch_stage

INTERVAL = 15.0  # Claude Code warns after about 20 silent seconds


def keep_alive(
    protocol: str, interval: float = INTERVAL, *, model: str = "unknown", id: str | None = None
) -> Pipeline[Frame, Frame]:
    """Send the protocol's heartbeat after each `interval` seconds of silence.

    It goes after `serialize` or `sanitize`, and also beats before their first frame. For
    Responses that early beat is a comment, which Codex ignores, unless `model` and `id` are given
    as they are to `serialize`: then it can create the response itself.
    """
    heartbeat = HEARTBEATS[protocol_name(protocol)]
    return watch_stage("keep_alive", Frame, interval, lambda emit: heartbeat(emit, model, id))
