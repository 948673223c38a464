"""An engine's stream in a file. docs/engines.md describes the format."""

import time
from codecs import getincrementaldecoder
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec
from msgspec import Struct

from streamkit.errors import StreamError, UsageError
from streamkit.events import Chunk, Control, Decoding, Finish, Start
from streamkit.vocabulary import Vocabulary, vocabulary_of

VERSION = 1
_PROMPT_TAIL = 200

Item = TypeVar("Item")


class Header(Struct, frozen=True, omit_defaults=True):
    """A recording's first line. `controls` are the tokenizer's special tokens."""

    streamkit_recording: int
    model: str = ""
    format: str | None = None
    prompt_tail: str | None = None
    tools: list[dict[str, Any]] = []
    controls: list[str] = []


class Failure(Struct, frozen=True):
    """A recorded `StreamError`."""

    message: str
    status: int = 500
    code: str | None = None


class Step(Struct, frozen=True, omit_defaults=True):
    """One item of the stream, `at` seconds after the request.

    `texts` has what each of `ids` added to the text, and `control` the places in it of the real
    control tokens. An engine that gives text leaves `ids` empty.
    """

    at: float = 0
    start: Start | None = None
    ids: list[int] = []
    texts: list[str] = []
    control: list[int] = []
    finish: Finish | None = None
    error: Failure | None = None

    def ending(self) -> Finish | None:
        """The finish, if this step is one. Raises the error, if it is one."""
        if self.error:
            raise StreamError(self.error.message, status=self.error.status, code=self.error.code)
        return self.finish


class Recording(Struct, frozen=True):
    """A stream as it was recorded. `Replay` plays its ids, and `chunks` its text."""

    header: Header
    steps: list[Step]

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """Read the file that `record` wrote."""
        return cls.parse(Path(path).read_bytes(), str(path))

    @classmethod
    def parse(cls, data: bytes, name: str = "The recording") -> Self:
        """Read a recording's bytes. Errors call it `name`."""
        lines = enumerate(data.removeprefix(b"\xef\xbb\xbf").splitlines(), 1)
        first, *rest = [(number, line) for number, line in lines if line.strip()] or [(1, b"")]
        version = _read(_Version, name, *first).streamkit_recording
        if version != VERSION:
            raise UsageError(
                f"{name} is a version {version} recording, and this streamkit reads version "
                f"{VERSION}. Record it again, or use the streamkit that wrote it."
            )
        steps = [_read(Step, name, *line) for line in rest]
        if not (steps and (steps[-1].finish or steps[-1].error)):
            cut = Failure("The recording stops before its stream ended.")
            steps.append(Step(steps[-1].at if steps else 0, error=cut))
        return cls(_read(Header, name, *first), steps)

    def chunks(self) -> Iterator[Chunk]:
        """What `decode` gave for this stream, so that reading it needs no tokenizer."""
        decoding = Decoding(frozenset(self.header.controls))
        yield decoding
        for step in self.steps:
            if step.start:
                yield step.start
            for place, text in enumerate(step.texts):
                decoding.tokens += 1
                if text:
                    yield Control(text) if place in step.control else text
            if finish := step.ending():
                yield finish


class _Version(Struct):
    streamkit_recording: int


def _read(kind: type[Item], name: str, number: int, line: bytes) -> Item:
    try:
        return msgspec.json.decode(line, type=kind)
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise UsageError(
            f"{name}, line {number}: {error}. A recording is what streamkit.engines.record writes."
        ) from None


async def record(
    source: AsyncGenerator[Item, None],
    path: str | PathLike[str],
    tokenizer: Any,
    *,
    model: str = "",
    format: str | None = None,
    prompt: str | None = None,
    tools: Sequence[dict[str, Any]] = (),
) -> AsyncGenerator[Item, None]:
    """Pass an engine's stream on unchanged, and write it to `path` as it goes.

    The keywords are notes for whoever reads it back. Of `prompt`, only the tail is kept.
    """
    vocabulary = vocabulary_of(tokenizer)
    speller = _Speller(vocabulary)
    tail = prompt and prompt[-_PROMPT_TAIL:]
    header = Header(VERSION, model, format, tail, list(tools), sorted(vocabulary.controls))
    began = time.monotonic()

    def write(**fields: Any) -> None:
        step = Step(round(time.monotonic() - began, 3), **fields)
        file.write(msgspec.json.encode(step) + b"\n")

    async with aclosing(source):
        with Path(path).open("wb", buffering=0) as file:
            file.write(msgspec.json.encode(header) + b"\n")
            try:
                async for item in source:
                    if isinstance(item, Start):
                        write(start=item)
                    elif isinstance(item, Finish):
                        write(finish=item, **speller.rest())
                    elif isinstance(item, str):
                        write(texts=[str(item)], control=[0] if isinstance(item, Control) else [])
                    elif isinstance(item, Sequence):
                        write(**speller.spell(item))
                    yield item
            except StreamError as error:
                write(error=Failure(error.message, error.status, error.code))
                raise


class _Speller:
    """Tells what each id adds to the text: nothing, while it ends inside a character."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._join = getincrementaldecoder("utf-8")("replace").decode
        self._first = True

    def spell(self, ids: Sequence[int]) -> dict[str, Any]:
        texts, control = [], []
        for place, id in enumerate(ids):
            piece, self._first = self._vocabulary.piece(id, self._first), False
            if isinstance(piece, Control):
                control.append(place)
                texts.append(str(piece))
            else:
                texts.append(self._join(piece if isinstance(piece, bytes) else piece.encode()))
        return {"ids": list(ids), "texts": texts, "control": control}

    def rest(self) -> dict[str, Any]:
        cut = self._join(b"", True)
        return {"texts": [cut] if cut else []}
