"""Steps async stages by hand, so that `run` needs no event loop and disturbs none."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Generator, Iterable
from typing import TypeVar

from streamkit.errors import UsageError

T = TypeVar("T")

# How asyncio, anyio and trio each say that no loop is running.
_NO_LOOP = ("event loop", "async context")


def needs_loop(name: str) -> UsageError:
    return UsageError(
        f"The stage {name} waits for something, which run() cannot do. "
        "Use `async with pipeline.stream(source)` instead."
    )


async def as_async(items: Iterable[T]) -> AsyncGenerator[T, None]:
    for item in items:
        yield item


def step_through(name: str, items: AsyncIterator[T]) -> Generator[T, None, None]:
    """Iterate over the output of the stage `name`, and close it afterwards."""
    try:
        while True:
            yield _result(name, anext(items))
    except StopAsyncIteration:
        return
    finally:
        if hasattr(items, "aclose"):
            _result(name, items.aclose())


def _result(name: str, awaitable: Awaitable[T]) -> T:
    steps = awaitable.__await__()
    try:
        steps.send(None)
        steps.throw(needs_loop(name))
    except StopIteration as done:
        result: T = done.value
        return result
    except RuntimeError as error:
        if any(words in str(error) for words in _NO_LOOP):
            raise needs_loop(name) from error
        raise
    raise needs_loop(name)
