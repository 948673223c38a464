"""Raw text to reasoning and answer."""

from streamkit.events import Chunk, Event
from streamkit.formats.blocks import BlockSplitter
from streamkit.formats.definition import Blocks
from streamkit.formats.think import ThinkSplitter
from streamkit.pipeline import Pipeline, machine_stage
from streamkit.turn import Turn, checked


def split_reasoning(turn: Turn) -> Pipeline[Chunk, Event]:
    """Split a model's text into blocks of `Reasoning` and `Text`, and signal `ReasoningEnd`.

    A call ends open reasoning. Its markup stays in the text, for `detect_tools`.
    """
    splitter = BlockSplitter if isinstance(checked(turn).format.layout, Blocks) else ThinkSplitter
    return machine_stage("split_reasoning", Chunk, Event, lambda emit: splitter(emit, turn))
