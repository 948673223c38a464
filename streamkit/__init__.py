"""Composable stages that turn an engine's tokens into correct Anthropic and OpenAI streams."""

from streamkit.errors import MalformedCallError, StageMismatchError, StreamError, UsageError
from streamkit.events import (
    Arguments,
    BlockEnd,
    BlockStart,
    CallEnd,
    CallStart,
    Chunk,
    Control,
    Decoding,
    Diagnostic,
    Event,
    Finish,
    Reasoning,
    ReasoningEnd,
    Start,
    Text,
    Tokens,
    Usage,
)
from streamkit.lookahead import Lookahead
from streamkit.message import Call, Message, parse
from streamkit.pipeline import Pipeline, stage
from streamkit.protocols.frames import Body, Frame
from streamkit.protocols.repair import BreachError, Repair
from streamkit.turn import Turn

__all__ = [
    "Arguments",
    "BlockEnd",
    "BlockStart",
    "Body",
    "BreachError",
    "Call",
    "CallEnd",
    "CallStart",
    "Chunk",
    "Control",
    "Decoding",
    "Diagnostic",
    "Event",
    "Finish",
    "Frame",
    "Lookahead",
    "MalformedCallError",
    "Message",
    "Pipeline",
    "Reasoning",
    "ReasoningEnd",
    "Repair",
    "StageMismatchError",
    "Start",
    "StreamError",
    "Text",
    "Tokens",
    "Turn",
    "Usage",
    "UsageError",
    "parse",
    "stage",
]
