"""A stream in a notebook, shown as it arrives, with reasoning, answer and calls apart."""

from collections.abc import AsyncIterable, Iterable
from html import escape
from time import monotonic
from typing import Any, TypeVar

from msgspec import Struct

from streamkit.errors import require
from streamkit.events import (
    Arguments,
    BlockEnd,
    CallEnd,
    CallStart,
    Diagnostic,
    Event,
    Finish,
    Reasoning,
    Text,
)
from streamkit.machine import misfit
from streamkit.message import Message
from streamkit.pipeline import Pipeline

T = TypeVar("T")

# Each redraw sends everything, so a long stream is redrawn less often.
_REDRAW_SECONDS = 0.05
_CHARACTERS_A_SECOND = 200_000

_KINDS: dict[type, str] = {Reasoning: "reasoning", Text: "answer", Arguments: "call"}

# They suit light and dark themes, which the view cannot tell apart.
_COLOURS = {"reasoning": "#9061f9", "answer": "#2f81f7", "call": "#0fa573", "problem": "#e5485f"}
_FONTS = {"reasoning": "opacity: 0.75", "call": "font-family: monospace"}


class _Block(Struct):
    kind: str
    heading: str
    pieces: list[str] = []


class LiveView:
    """Appears under the running cell, and shows the events that `add` is given."""

    def __init__(self, title: str = "") -> None:
        self.title = title
        self.events: list[Event] = []
        self._blocks: list[_Block] = []
        self._open: _Block | None = None
        self._status = "waiting…"
        self._redraw_at = 0.0
        display = require("IPython.display", "notebooks").display
        self._handle: Any = display(self, display_id=True)

    def add(self, event: Event) -> None:
        """Show the stream's next event."""
        self.events.append(event)
        match event:
            case Reasoning() | Text() | Arguments():
                kind = _KINDS[type(event)]
                if self._open is None or self._open.kind != kind:
                    self._open = self._start(kind, kind)
                self._open.pieces.append(event.text)
                self._status = "writing…"
            case CallStart():
                self._open = self._start("call", f"call {event.name}")
            case BlockEnd() | CallEnd():
                if self._open and event.cut:
                    self._open.heading += " (cut)"
                self._open = None
            case Diagnostic():
                self._start("problem", event.code).pieces.append(event.message)
            case Finish():
                count = f", {event.usage.output_tokens} tokens" if event.usage else ""
                self._status = f"finished: {event.reason}{count}"
            case _ if not isinstance(event, Event):
                raise misfit("The live view", event, "End the pipeline before serialize.")
            case _:
                return
        if isinstance(event, Finish) or monotonic() >= self._redraw_at:
            self._redraw()

    def fail(self, error: BaseException) -> None:
        """Show what ended the stream early."""
        self._start("problem", type(error).__name__).pieces.append(str(error))
        self._status = "stopped"
        self._redraw()

    def __repr__(self) -> str:
        # A heading may hold a tool's name, which is the model's text too.
        blocks = (f"{repr(b.heading)[1:-1]}: {''.join(b.pieces)!r}" for b in self._blocks)
        return "\n".join(filter(None, [self.title, *blocks, self._status]))

    def _repr_html_(self) -> str:
        # The classes keep MathJax from reading the model's dollar signs.
        return (
            '<div class="tex2jax_ignore mathjax_ignore" style="display: grid; gap: 8px; '
            'max-width: 900px; padding: 10px 14px; border: 1px solid #8884; border-radius: 10px">'
            f'<div style="display: flex; justify-content: space-between; gap: 12px">'
            f'<b>{escape(self.title)}</b><small style="opacity: 0.7">{self._status}</small></div>'
            f"{''.join(map(_block_html, self._blocks))}</div>"
        )

    def _start(self, kind: str, heading: str) -> _Block:
        self._blocks.append(_Block(kind, heading))
        return self._blocks[-1]

    def _redraw(self) -> None:
        if self._handle:  # outside IPython there is nothing to update
            self._handle.update(self)
        size = sum(len(piece) for block in self._blocks for piece in block.pieces)
        self._redraw_at = monotonic() + max(_REDRAW_SECONDS, size / _CHARACTERS_A_SECOND)


def _block_html(block: _Block) -> str:
    colour = _COLOURS[block.kind]
    return (
        f'<div style="padding-left: 10px; border-left: 3px solid {colour}">'
        f'<small style="color: {colour}; font-weight: 600">{escape(block.heading)}</small>'
        f'<div style="white-space: pre-wrap; overflow-wrap: anywhere; '
        f'{_FONTS.get(block.kind, "")}">{escape("".join(block.pieces))}</div></div>'
    )


async def show(
    pipeline: Pipeline[T, Event], source: AsyncIterable[T] | Iterable[T], *, title: str = ""
) -> Message:
    """Stream `source` through `pipeline` into a new `LiveView`, and give the whole message."""
    view = LiveView(title)
    try:
        async with pipeline.stream(source) as events:
            async for event in events:
                view.add(event)
    except BaseException as error:  # interrupting the cell too
        view.fail(error)
        raise
    return Message.of(view.events)
