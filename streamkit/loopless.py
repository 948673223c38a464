"""Drives stages by hand, so that they need no event loop and disturb none."""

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
from typing import TYPE_CHECKING, Any, TypeVar

from streamkit.errors import UsageError
from streamkit.machine import Chain, MachineFactory

if TYPE_CHECKING:
    from streamkit.pipeline import Pipeline

T = TypeVar("T")

# How asyncio, anyio and trio each say that no loop is running.
_NO_LOOP = ("event loop", "async context")


def chain_of(pipeline: "Pipeline[Any, Any]", *after: MachineFactory[Any, Any]) -> Chain:
    """One run of built-in stages, for a caller that pushes items in as they come."""
    return Chain([*(step.start for step in pipeline.steps), *after])


def ending_with(error: Exception | None, items: Iterable[T] = ()) -> Iterator[T]:
    """A source that gives `items`, and then fails if there is an `error`."""
    yield from items
    if error:
        raise error


def _needs_loop(name: str) -> UsageError:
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
            raise _needs_loop(name)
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
        steps.throw(_needs_loop(name))
    except StopIteration as done:
        result: T = done.value
        return result
    except RuntimeError as error:
        if any(words in str(error) for words in _NO_LOOP):
            raise _needs_loop(name) from error
        raise
    raise _needs_loop(name)
