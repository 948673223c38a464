"""`streamkit sanitize`: a captured stream, mended."""

import sys
from typing import Any, TextIO

import click

from streamkit import Turn, UsageError, stages
from streamkit.cli.captures import Capture, captured_stream, recovery_options
from streamkit.cli.check import describe
from streamkit.cli.inputs import TEXT_FILE, printable
from streamkit.cli.transcripts import mention_missing_tools, read_tools
from streamkit.mending import checked_options


@click.command()
@captured_stream
@recovery_options
@click.option(
    "--tools", type=TEXT_FILE, help="With --format: a JSON file of tools, or the request."
)
def sanitize(capture: Capture, format: str | None, start: Any, tools: TextIO | None) -> None:
    """Mend the event stream in FILE, or in standard input if FILE is -.

    The stream goes to standard output, and a line for each repair to standard error.
    """
    checked_options({"format": format, "start": start})
    if tools and not format:
        raise UsageError("--tools only applies to recovery, so pass --format too.")
    pipeline = stages.sanitize(
        capture.protocol, on_repair=lambda repair: click.echo(describe(capture, repair), err=True)
    )
    if format:
        turn = Turn(format, tools=read_tools(tools), start=start)
        mention_missing_tools(turn)
        pipeline |= stages.recover(capture.protocol, turn)
    sse = b"".join(frame.wire for frame in pipeline.run(capture.frames))
    if sys.stdout.isatty():
        click.echo(printable(sse.decode().replace("\r\n", "\n")), nl=False)
    else:
        click.echo(sse, nl=False)
