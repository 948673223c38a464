"""`streamkit parse`: a model's saved output, as a client would get it."""

import json

import click
from msgspec import to_builtins

from streamkit import Finish, MalformedCallError, Message, Turn, UsageError
from streamkit import parse as parse_text
from streamkit.cli.inputs import mention_missing_tools, model_output, printable
from streamkit.events import FinishReason
from streamkit.protocols import WRITERS
from streamkit.stages import detect_tools, encode_sse, serialize, split_reasoning


@click.command()
@model_output
@click.option(
    "--to",
    type=click.Choice(["json", *WRITERS], case_sensitive=False),
    default="json",
    help="A summary in JSON, or a protocol's stream.",
)
def parse(text: str, turn: Turn, finish: FinishReason, to: str) -> None:
    """Read a model's raw output from FILE, or from standard input if FILE is -."""
    failure = None
    try:
        message = parse_text(text, turn, finish=finish)
    except MalformedCallError as error:
        message, failure = error.partial, error
    click.echo(
        printable(_summary(message) if to == "json" else _stream(text, turn, finish, to)), nl=False
    )
    if failure:
        raise UsageError(f"{failure} If the token limit cut it, pass --finish length.")
    mention_missing_tools(turn)


def _summary(message: Message) -> str:
    return json.dumps(to_builtins(message), indent=2, ensure_ascii=False) + "\n"


def _stream(text: str, turn: Turn, finish: FinishReason, protocol: str) -> str:
    written = serialize(protocol, model=turn.format.name) | encode_sse()
    pipeline = split_reasoning(turn) | detect_tools(turn) | written
    return b"".join(pipeline.run([text, Finish(finish)])).decode()
