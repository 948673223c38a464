"""`streamkit check`: the breaches in a captured stream."""

import click

from streamkit import Repair
from streamkit.cli.captures import Capture, captured_stream
from streamkit.cli.inputs import printable
from streamkit.stages import sanitize

RULES = {
    "S1": "framing",
    "S2": "payload",
    "A1": "event name",
    "A2": "message start",
    "A3": "block order",
    "A4": "open block",
    "A5": "delta type",
    "A6": "block start",
    "A7": "tool input",
    "A8": "ending",
    "A9": "stop reason",
    "C1": "chunk",
    "C2": "role",
    "C3": "field type",
    "C4": "call index",
    "C5": "call header",
    "C6": "arguments",
    "C7": "finish reason",
    "C8": "ending",
    "C9": "usage",
    "R1": "type and number",
    "R2": "response",
    "R3": "item start",
    "R4": "open item",
    "R5": "part",
    "R6": "done event",
    "R7": "arguments",
    "R8": "ending",
    "R9": "usage",
    "L2": "held content",
    "L3": "blocks",
}
"""What each rule is about; docs/sanitizer.md states them."""


def describe(capture: Capture, repair: Repair) -> str:
    """One breach, in the form that editors can jump to."""
    line = capture.lines[repair.frame - 1]
    return printable(f"{capture.name}:{line}: {repair.rule} {RULES[repair.rule]}: {repair.action}")


@click.command()
@captured_stream
def check(capture: Capture) -> None:
    """Lint the event stream in FILE, or in standard input if FILE is -.

    It prints each breach with its line, its rule and the mend, and then exits with status 1.
    """
    repairs: list[Repair] = []
    list(sanitize(capture.protocol, on_repair=repairs.append).run(capture.frames))
    found = dict.fromkeys(sorted(repairs, key=lambda repair: repair.frame))
    for repair in found:
        click.echo(describe(capture, repair))
    verdict = f"{len(found)} breach{'es' * (len(found) != 1)}" if found else "valid"
    count = sum(not frame.wire.isspace() for frame in capture.frames)
    click.echo(f"{capture.protocol}, {count} frames: {verdict}", err=bool(found))
    if found:
        raise SystemExit(1)
