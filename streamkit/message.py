"""A whole reply at once: the same stages, run to their end."""

import json
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from streamkit.errors import MalformedCallError
from streamkit.events import (
    Arguments,
    CallEnd,
    CallStart,
    Diagnostic,
    Event,
    Finish,
    FinishReason,
    Reasoning,
    Text,
)
from streamkit.turn import Turn


class Call(Struct):
    """A complete tool call. `id` is set only where the format has ids of its own."""

    name: str
    arguments: dict[str, Any]
    id: str | None = None


class Message(Struct):
    """What a model said. A call that was cut short is not among `calls`."""

    reasoning: str = ""
    text: str = ""
    calls: list[Call] = []
    finish: FinishReason = "stop"
    diagnostics: list[Diagnostic] = []

    @classmethod
    def of(cls, events: Iterable[Event]) -> "Message":
        """Gather events. A `MalformedCallError` gets what came before it as its `partial`."""
        message, call = cls(), CallStart("")
        pieces: dict[type, list[str]] = {Reasoning: [], Text: [], Arguments: []}
        try:
            for event in events:
                match event:
                    case Reasoning() | Text() | Arguments():
                        pieces[type(event)].append(event.text)
                    case CallStart():
                        call, pieces[Arguments] = event, []
                    case CallEnd(cut=False):
                        arguments = json.loads("".join(pieces[Arguments]) or "{}")
                        message.calls.append(Call(call.name, arguments, call.id))
                    case Diagnostic():
                        message.diagnostics.append(event)
                    case Finish():
                        message.finish = event.reason
        except MalformedCallError as error:
            error.partial = message
            raise
        finally:
            message.reasoning, message.text = "".join(pieces[Reasoning]), "".join(pieces[Text])
        return message


def parse(text: str, turn: Turn, *, finish: FinishReason = "stop") -> Message:
    """Read a model's whole output. Pass `finish="length"` if the token limit cut it."""
    from streamkit.stages import detect_tools, split_reasoning  # they bring all the other stages

    return Message.of((split_reasoning(turn) | detect_tools(turn)).run([text, Finish(finish)]))
