"""Reads a model's saved output, with the tools and the prompt that go with it."""

import json
from collections.abc import Callable
from functools import wraps
from typing import Any, TextIO

import click

from streamkit import Turn, UsageError
from streamkit.cli.inputs import START_STATE, TEXT_FILE, hush_the_log, read_text
from streamkit.mending import tools_of


def read_tools(file: TextIO | None) -> Any:
    """A JSON list of tools, one tool, or the tools of a saved request."""
    if file is None:
        return None
    try:
        tools = json.loads(read_text(file))
    except (json.JSONDecodeError, RecursionError) as error:
        raise UsageError(f"{file.name} is not valid JSON: {error}.") from None
    if not isinstance(tools, dict):
        return tools
    return tools_of(tools) if tools.keys() & {"tools", "messages", "input"} else [tools]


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
    @click.option("--start", type=START_STATE, help="Where the output starts, if no --prompt.")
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
        hush_the_log()
        tail = read_text(prompt) if prompt else None
        turn = Turn(format, prompt=tail, tools=read_tools(tools), start=start)
        command(text=read_text(file), turn=turn, **options)

    return read
