"""Gives a stage that owns a task group a task to live in, where no `async with` can hold it.

A generator must not yield inside a task group, and aiostream reads each item in another task.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

import anyio

from streamkit.errors import UsageError
from streamkit.machine import close

T = TypeVar("T")


def hosted(name: str, start: Callable[[Any], Any], items: AsyncIterator[Any]) -> Any:
    """The output of the stage function `start`, as something that any task may iterate."""
    output = start(items)
    return output if hasattr(output, "__aiter__") else _relay(name, output)


async def _relay(
    name: str, opening: AbstractAsyncContextManager[AsyncIterable[T]]
) -> AsyncGenerator[T, None]:
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        raise UsageError(
            f"The stage {name} owns a task, so calling its pipeline needs asyncio. "
            "Use `async with pipeline.stream(source)` instead."
        ) from None
    send, receive = anyio.create_memory_object_stream[T]()
    scope = anyio.CancelScope()

    async def host() -> None:
        with scope, send:
            async with opening as output:
                items = aiter(output)
                try:
                    async for item in items:
                        await send.send(item)
                finally:
                    await close(items)

    task = loop.create_task(host())
    with receive:
        try:
            async for item in receive:
                yield item
        finally:
            scope.cancel()
            with anyio.CancelScope(shield=True):
                await task
