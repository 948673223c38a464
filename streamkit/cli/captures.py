"""Reads a captured stream as people really save it."""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable
from functools import wraps
from typing import Any, BinaryIO

import click
from msgspec import Struct

from streamkit import Frame, UsageError
from streamkit.cli.inputs import MAX_CHARACTERS, START_STATE, hush_the_log
from streamkit.protocols import WRITERS
from streamkit.protocols.detect import protocol_of_frame
from streamkit.stages import parse_sse

# What `curl -i` puts on top: one block for each response, such as a 100 Continue.
_HEADERS = re.compile(rb"(?:\s*HTTP/[\d.]+ (\d{3})[^\r\n]*(?:\r?\n[^\r\n]+)*\r?\n\r?\n)*")


class Capture(Struct, frozen=True):
    """A stream's frames, and the line of the file on which each begins."""

    name: str
    protocol: str
    frames: list[Frame]
    lines: list[int]


def read_capture(file: BinaryIO, protocol: str | None) -> Capture:
    """Read a whole file, and find its protocol unless that is given."""
    data = file.read(MAX_CHARACTERS + 1)
    name = getattr(file, "name", "<stdin>")
    if len(data) > MAX_CHARACTERS:
        raise UsageError(f"{name} is larger than {MAX_CHARACTERS} bytes.")
    if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise UsageError(f"{name} is UTF-16. Save it as UTF-8, for example with `curl -o FILE`.")
    data = data.removeprefix(BOM_UTF8)
    headers = _HEADERS.match(data)
    assert headers is not None
    if headers[1] not in (None, b"200"):
        raise UsageError(f"{name} holds a response with status {int(headers[1])}, not a stream.")
    frames = list(parse_sse().run([data[headers.end() :].removeprefix(BOM_UTF8)]))
    if not frames:
        raise UsageError(f"{name} holds no stream.")
    protocol = protocol or next(filter(None, map(protocol_of_frame, frames)), None)
    if not protocol:
        raise UsageError(
            f"Nothing in {name} shows its protocol. If it is an event stream, pass --protocol."
        )
    lines, line = [], 1 + len(headers[0].splitlines())
    for frame in frames:
        own = frame.wire.splitlines()
        lines.append(line + next((at for at, text in enumerate(own) if text), 0))
        line += len(own)
    return Capture(name, protocol, frames, lines)


def captured_stream(command: Callable[..., None]) -> Callable[..., None]:
    """Add FILE and --protocol. The command gets the capture."""

    @click.argument("file", type=click.File("rb"))
    @click.option(
        "--protocol",
        type=click.Choice(list(WRITERS), case_sensitive=False),
        help="The stream's protocol, if its frames do not show it.",
    )
    @wraps(command)
    def read(file: BinaryIO, protocol: str | None, **options: Any) -> None:
        hush_the_log()
        command(capture=read_capture(file, protocol), **options)

    return read


def recovery_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --format and --start."""
    format = click.option(
        "--format", help="The model's format, to recover markup that was left in the text."
    )
    start = click.option("--start", type=START_STATE, help="With --format: where output starts.")
    return format(start(command))
