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
from streamkit.pipeline import Pipeline, stage
from streamkit.protocols.frames import Body, Frame

__all__ = [
    "Arguments",
    "BlockEnd",
    "BlockStart",
    "Body",
    "CallEnd",
    "CallStart",
    "Chunk",
    "Control",
    "Decoding",
    "Diagnostic",
    "Event",
    "Finish",
    "Frame",
    "MalformedCallError",
    "Pipeline",
    "Reasoning",
    "ReasoningEnd",
    "StageMismatchError",
    "Start",
    "StreamError",
    "Text",
    "Tokens",
    "Usage",
    "UsageError",
    "stage",
]
