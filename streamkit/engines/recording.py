"""An engine's stream in a file. docs/engines.md describes the format."""

import time
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from os import PathLike
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec
from msgspec import Struct

from streamkit.errors import StreamError, UsageError
from streamkit.events import Chunk, Control, Decoding, Finish, Start
from streamkit.stages import decode
from streamkit.vocabulary import vocabulary_of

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
        if b"\0" in data[:4]:  # JSON in UTF-8 has none
            raise UsageError(f"{name} is not UTF-8; it looks like UTF-16. Save it as UTF-8.")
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
    speller, controls = _Speller(tokenizer), sorted(vocabulary_of(tokenizer).controls)
    tail = prompt and prompt[-_PROMPT_TAIL:]
    header = Header(VERSION, model, format, tail, list(tools), controls)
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
                        write(**_text_fields([item]))
                    elif isinstance(item, Sequence):
                        write(**speller.spell(item))
                    yield item
            except StreamError as error:
                write(error=Failure(error.message, error.status, error.code))
                raise


class _Speller:
    """Feeds `decode` one id at a time, to tell what each adds to the text."""

    def __init__(self, tokenizer: Any) -> None:
        self._chunks: list[Chunk] = []
        self._decoder = decode(tokenizer).steps[0].start(self._chunks.append)

    def spell(self, ids: Sequence[int]) -> dict[str, Any]:
        texts: list[str] = []
        for id in ids:
            self._decoder.feed([id])
            texts += self._taken() or [""]
        return {"ids": list(ids), **_text_fields(texts)}

    def rest(self) -> dict[str, Any]:
        self._decoder.cut()
        return _text_fields(self._taken())

    def _taken(self) -> list[str]:
        texts = [chunk for chunk in self._chunks if isinstance(chunk, str)]
        self._chunks.clear()
        return texts


def _text_fields(texts: Sequence[str]) -> dict[str, Any]:
    control = [place for place, text in enumerate(texts) if isinstance(text, Control)]
    return {"texts": list(map(str, texts)), "control": control}
