"""Steps async stages by hand, so that `run` needs no event loop and disturbs none."""

from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Iterator,
)
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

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


def step_through(
    name: str, stage: Callable[[Any], Any], source: Iterator[Any]
) -> Generator[Any, None, None]:
    """Iterate over what the stage `name` makes of `source`, and close both afterwards."""
    with ExitStack() as stack:
        if hasattr(source, "close"):
            stack.callback(source.close)
        output = stage(as_async(source))
        if not isinstance(output, AsyncIterable):
            raise needs_loop(name)
        items = aiter(output)
        if hasattr(items, "aclose"):
            stack.callback(lambda: _result(name, items.aclose()))
        with suppress(StopAsyncIteration):
            while True:
                yield _result(name, anext(items))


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
