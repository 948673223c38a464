"""Options that several commands share, and text that is safe to print."""

import json
import re
from collections.abc import Callable
from functools import wraps
from typing import Any, TextIO, get_args

import click

from streamkit import Turn, UsageError
from streamkit.formats.definition import StartState

MAX_CHARACTERS = 256 * 1024 * 1024
TEXT_FILE = click.File(encoding="utf-8-sig")
START_STATE = click.Choice(get_args(StartState), case_sensitive=False)

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """`text` with the characters that a terminal would obey written as JSON escapes."""
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def read_text(file: TextIO) -> str:
    """A whole TEXT_FILE, with LF line ends."""
    try:
        text = file.read(MAX_CHARACTERS + 1)
    except UnicodeDecodeError as error:
        raise UsageError(f"{file.name} is not UTF-8 ({error.reason}). Save it as UTF-8.") from None
    if len(text) > MAX_CHARACTERS:
        raise UsageError(f"{file.name} is longer than {MAX_CHARACTERS} characters.")
    return text


def read_tools(file: TextIO | None) -> Any:
    """A JSON list of tools, or those of a saved request."""
    if file is None:
        return None
    try:
        tools = json.loads(read_text(file))
    except (json.JSONDecodeError, RecursionError) as error:
        raise UsageError(f"{file.name} is not valid JSON: {error}.") from None
    return tools.get("tools", [tools]) if isinstance(tools, dict) else tools


def mention_missing_tools(turn: Turn) -> None:
    """Say why calls came out as text, if that is the reason."""
    if not turn.tools:
        click.echo("No --tools were given, so any call is read as text.", err=True)


def model_output(command: Callable[..., None]) -> Callable[..., None]:
    """Add FILE and the options that say how to read it. The command gets text, turn and finish."""

    @click.argument("file", type=TEXT_FILE)
    @click.option("--format", required=True, help="The model's format; see `streamkit formats`.")
    @click.option("--tools", type=TEXT_FILE, help="A JSON file of tools. Without it, no calls.")
    @click.option("--prompt", type=TEXT_FILE, help="A file with the prompt, or its end.")
    @click.option(
        "--start",
        type=START_STATE,
        help="Where the output starts, if there is no prompt.",
    )
    @click.option(
        "--finish",
        type=click.Choice(["stop", "length"], case_sensitive=False),
        default="stop",
        help="`length` if the token limit cut the output.",
    )
    @wraps(command)
    def read(
        file: TextIO,
        format: str,
        tools: TextIO | None,
        prompt: TextIO | None,
        start: Any,
        **options: Any,
    ) -> None:
        tail = read_text(prompt) if prompt else None
        turn = Turn(format, prompt=tail, tools=read_tools(tools), start=start)
        command(text=read_text(file), turn=turn, **options)

    return read
