"""`streamkit parse`: a model's saved output, as a client would get it."""

import json

import click
from msgspec import to_builtins

from streamkit import Finish, MalformedCallError, Message, Turn, UsageError
from streamkit.cli.inputs import printable
from streamkit.cli.transcripts import mention_missing_tools, model_output
from streamkit.events import Event, FinishReason
from streamkit.loopless import ending_with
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
    events: list[Event] = []
    failure = None
    try:
        events.extend((split_reasoning(turn) | detect_tools(turn)).run([text, Finish(finish)]))
    except MalformedCallError as error:
        failure = error
    if to == "json":
        output = json.dumps(to_builtins(Message.of(events)), indent=2, ensure_ascii=False) + "\n"
    else:
        written = serialize(to, model=turn.format.name) | encode_sse()
        output = b"".join(written.run(ending_with(failure, events))).decode()
    click.echo(printable(output), nl=False)
    if failure:
        hint = " If the token limit cut it, pass --finish length." if finish == "stop" else ""
        raise UsageError(f"{failure}{hint}")
    mention_missing_tools(turn)
