"""A trace as a table of text: a row for each input, and a column for each stage."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, TypeAlias

import click
from rich.cells import cell_len, chop_cells

from streamkit.trace.log import Activity
from streamkit.trace.pieces import duration, piece_of

if TYPE_CHECKING:
    from streamkit.trace.trace import Trace

Line: TypeAlias = tuple[str, str]  # a kind, and what to print in its colour

_NARROWEST = 12
_COLOURS = {
    "reasoning": "magenta",
    "text": "blue",
    "call": "green",
    "held": "yellow",
    "diagnostic": "red",
    "control": "cyan",
}
_NOUNS = {"reasoning": "reasoning ", "text": "text ", "call": "call ", "control": "control "}


def show(trace: Trace[Any, Any], width: int | None) -> None:
    """Print the table. Rich's own would take ten times as long for a long trace."""
    digits, columns = len(str(len(trace.moments))), len(trace.stages) + 1
    room = (width or shutil.get_terminal_size((120, 24)).columns) - digits
    size = max(room // columns - 3, _NARROWEST)

    def print_row(number: object, cells: Sequence[Sequence[Line]]) -> None:
        wrapped = [_wrapped(cell, size) for cell in cells]
        for parts in zip_longest([f"{number:>{digits}}"], *wrapped, fillvalue=" " * size):
            click.echo(" │ ".join([parts[0][:digits], *parts[1:]]).rstrip())

    rule = "─┼─".join(["─" * digits, *["─" * size] * columns])
    print_row("#", [[("", name)] for name in ("input", *trace.stages)])
    click.echo(rule)
    for number, moment in enumerate(trace.moments, 1):
        print_row(number, [[_line(moment.item)], *map(list, map(_lines, moment.stages))])
    click.echo(rule)
    print_row("", [[("", "time")], *([("", duration(seconds))] for seconds in trace.seconds)])
    notes = [f"At {index + 1}, {piece_of(found).detail}" for index, found in trace.diagnostics]
    if trace.error:
        notes.append(f"The run failed with {type(trace.error).__name__}: {trace.error}")
    for note in notes:
        click.secho(_escaped(note), fg=_COLOURS["diagnostic"])


def _lines(activity: Activity) -> Iterator[Line]:
    for decision in activity.decisions:
        verb = "released as" if decision.released else "became"
        yield "held", repr(decision.text)
        yield "held", f"↳ {verb} {decision.became}"
    yield from map(_line, activity.emitted)
    if activity.held:
        yield "held", f"holds {activity.held!r}"


def _line(item: object) -> Line:
    piece = piece_of(item)
    noun = _NOUNS.get(piece.kind, "")
    if piece.is_text:
        return piece.kind, f"{'arguments ' if piece.kind == 'call' else noun}{piece.label!r}"
    return piece.kind, piece.label if piece.label.startswith(noun) else noun + piece.label


def _wrapped(cell: Sequence[Line], size: int) -> list[str]:
    return [
        click.style(part, fg=_COLOURS.get(kind), reset=kind in _COLOURS)
        + " " * (size - cell_len(part))
        for kind, text in cell
        for part in chop_cells(_escaped(text), size)
    ]


def _escaped(text: str) -> str:
    """A tool's name or an error can hold a model's escape codes too."""
    return text if text.isprintable() else repr(text)[1:-1]
