"""Chat's `n`: several answers in one response."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeAlias

import anyio
from msgspec.json import decode

from streamkit.pipeline import Pipeline, stage
from streamkit.protocols.chat.writer import DONE
from streamkit.protocols.conversation import Conversation
from streamkit.protocols.frames import Body, DeltaFrame, Frame, Json, to_json
from streamkit.silence import helpers

Run: TypeAlias = tuple[Pipeline[Any, Any], Any]
"""A pipeline and its source."""


def merged(runs: Sequence[Run], conversation: Conversation) -> Run:
    """One run from several, which each write a choice and, if streamed, a last chunk of usage."""

    async def one_stream(frames: AsyncIterator[Frame]) -> AsyncIterator[Frame]:
        ends: list[Json] = []
        async for frame in frames:
            payload = {} if isinstance(frame, DeltaFrame) else frame.json()
            if "usage" in payload:
                ends.append(payload)
            elif frame != DONE:
                yield frame
                if "error" in payload:
                    break
        else:
            if conversation.include_usage:
                yield Frame.of(ends[0] | {"usage": _total_usage(ends)})
        yield DONE

    return stage(one_stream) if conversation.stream else stage(_one_body), _interleaved(runs)


async def _one_body(bodies: AsyncIterator[Body]) -> AsyncIterator[Body]:
    wholes: list[Json] = []
    async for body in bodies:
        if body.status != 200:
            yield body
            return
        wholes.append(decode(body.wire))
    choices = sorted((whole["choices"][0] for whole in wholes), key=lambda c: c["index"])
    yield Body(200, to_json(wholes[0] | {"choices": choices, "usage": _total_usage(wholes)}))


def _total_usage(answers: list[Json]) -> Json:
    """The prompt counts once."""
    usages = [answer["usage"] for answer in answers]
    output = sum(usage["completion_tokens"] for usage in usages)
    reasoning = sum(usage["completion_tokens_details"]["reasoning_tokens"] for usage in usages)
    return {
        **usages[0],
        "completion_tokens": output,
        "total_tokens": usages[0]["prompt_tokens"] + output,
        "completion_tokens_details": {"reasoning_tokens": reasoning},
    }


@asynccontextmanager
async def _interleaved(runs: Sequence[Run]) -> AsyncIterator[AsyncIterator[Any]]:
    sender, receiver = anyio.create_memory_object_stream[Any](len(runs))

    async def pump(pipeline: Pipeline[Any, Any], source: Any, own: Any) -> None:
        with own, suppress(anyio.BrokenResourceError):  # the reader has left
            async with pipeline.stream(source) as items:
                async for item in items:
                    await own.send(item)

    async with helpers() as tasks:
        with sender:
            for run in runs:
                tasks.start_soon(pump, *run, sender.clone())
        yield receiver
