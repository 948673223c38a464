"""Call markup in the answer to tool calls."""

from streamkit.events import Event
from streamkit.formats.detector import Detector
from streamkit.pipeline import Pipeline, machine_stage
from streamkit.turn import Turn, checked


def detect_tools(turn: Turn) -> Pipeline[Event, Event]:
    """Turn call markup into `CallStart`, `Arguments` and `CallEnd`, as it is written.

    A call that the model leaves unfinished or unreadable raises `MalformedCallError`.
    """
    checked(turn)
    return machine_stage("detect_tools", Event, Event, lambda emit: Detector(emit, turn))
