"""`streamkit trace`: what each stage does with a model's saved output."""

import json
import re
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import click
from tokenizers import Tokenizer

from streamkit import Finish, Pipeline, Turn, UsageError
from streamkit.cli.transcripts import mention_missing_tools, model_output
from streamkit.engines.recording import Recording
from streamkit.events import Chunk, Event, FinishReason
from streamkit.protocols import WRITERS
from streamkit.stages import decode, detect_tools, serialize, split_reasoning
from streamkit.trace import Trace, chunks_of
from streamkit.vocabulary import vocabulary_of

MAX_CHUNKS = 200_000
MAX_CHARACTERS = 1_000_000

_WARM_UP = 2000
_RECORDING = re.compile(r'\s*\{\s*(?:".*)?"streamkit_recording"\s*:')


@click.command()
@model_output
@click.option("--chunk", type=click.IntRange(1), help="Characters a chunk, or tokens if real ones.")
@click.option("--tokenizer", help="Cut into real tokens: a model's name, or its tokenizer.json.")
@click.option(
    "--to",
    type=click.Choice(list(WRITERS), case_sensitive=False),
    help="Also show a protocol's frames.",
)
@click.option(
    "--html",
    type=click.File("w", encoding="utf-8"),
    metavar="OUT",
    help="Write one self-contained page instead.",
)
def trace(
    text: str,
    turn: Turn,
    finish: FinishReason,
    chunk: int | None,
    tokenizer: str | None,
    to: str | None,
    html: TextIO | None,
) -> None:
    """Show what each stage emits and holds, for the raw output or the recording in FILE."""
    pipeline: Any
    source: Callable[[], Iterable[Any]]
    if _RECORDING.match(text):
        if chunk or tokenizer:
            raise UsageError("A recording has its own tokens. Leave out --chunk and --tokenizer.")
        recording = Recording.parse(text.encode())
        _check_length(sum(len(step.texts) for step in recording.steps), MAX_CHUNKS, "tokens")
        turn = _turn_of(recording, turn)
        pipeline, source = _events(turn), recording.chunks
    else:
        _check_length(len(text), MAX_CHARACTERS, "characters")
        if tokenizer:
            loaded, size = _load_tokenizer(tokenizer), chunk or 1
            ids = vocabulary_of(loaded).encode(text)
            chunks: list[Any] = [ids[at : at + size] for at in range(0, len(ids), size)]
            pipeline = decode(loaded) | _events(turn)
        else:
            pipeline, chunks = _events(turn), chunks_of(text, chunk)
        _check_length(len(chunks), MAX_CHUNKS, "chunks")
        source = [*chunks, Finish(finish)].copy
    Trace.of(pipeline, islice(source(), _WARM_UP))  # a format compiles its markers on first use
    if to:
        pipeline |= serialize(to, model=turn.format.name)
    traced = Trace.of(pipeline, source(), title=" → ".join(filter(None, [turn.format.name, to])))
    if html:
        html.write(traced.html())
    else:
        traced.show()
    mention_missing_tools(turn)


def _events(turn: Turn) -> Pipeline[Chunk, Event]:
    return split_reasoning(turn) | detect_tools(turn)


def _check_length(length: int, limit: int, unit: str) -> None:
    if length > limit:
        raise UsageError(f"A trace shows up to {limit} {unit}, not {length}. Give it a part.")


def _turn_of(recording: Recording, given: Turn) -> Turn:
    """The turn that the recording notes, unless the options describe one."""
    options = click.get_current_context().params
    if any(options[name] for name in ("tools", "prompt", "start")):
        return given
    return Turn(given.format, prompt=recording.header.prompt_tail, tools=recording.header.tools)


def _load_tokenizer(name: str) -> Any:
    path = Path(name, "tokenizer.json") if Path(name).is_dir() else Path(name)
    try:
        saved = path.read_bytes() if path.is_file() else Tokenizer.from_pretrained(name).to_str()
        # Some files would cut or pad a text to the length that their model was trained at.
        whole = json.loads(saved) | {"truncation": None, "padding": None}
        return Tokenizer.from_str(json.dumps(whole))
    except Exception as error:  # tokenizers raises nothing narrower
        cause = str(error).partition("\n")[0]
        raise UsageError(
            f"Cannot load the tokenizer {name}: {cause}. Give a model's name "
            "on the Hugging Face Hub, or the path of a tokenizer.json."
        ) from None
