"""Pipelines: stages joined with `|`, and the two ways to run them."""

from __future__ import annotations

import sys
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Generator,
    Iterable,
)
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
)
from functools import partial
from itertools import groupby
from operator import attrgetter
from types import AsyncGeneratorType
from typing import Any, Generic, TypeAlias, TypeVar, overload

from msgspec import Struct
from msgspec.structs import replace

from streamkit.errors import StageMismatchError
from streamkit.fit import check_fit, item_types
from streamkit.loopless import as_async, step_through
from streamkit.machine import Chain, MachineFactory, close

In = TypeVar("In", contravariant=True)
Out = TypeVar("Out", covariant=True)
A = TypeVar("A")
B = TypeVar("B")

_IS_MACHINE, _START = attrgetter("is_machine"), attrgetter("start")

StageFunction: TypeAlias = Callable[
    [AsyncIterator[A]], AsyncIterable[B] | AbstractAsyncContextManager[AsyncIterable[B]]
]


class Step(Struct, frozen=True):
    """One stage of a pipeline. `start` makes a built-in's machine, or is a stage function."""

    name: str
    takes: Any
    gives: Any
    start: Callable[[Any], Any]
    is_machine: bool


class Pipeline(Struct, Generic[In, Out], eq=False):
    """One or more stages. It keeps no state between runs, and is itself a stage."""

    steps: tuple[Step, ...]

    def __repr__(self) -> str:
        return " | ".join(step.name for step in self.steps)

    @overload
    def __or__(self, other: Pipeline[Out, B]) -> Pipeline[In, B]: ...
    @overload
    def __or__(self, other: StageFunction[Out, B]) -> Pipeline[In, B]: ...
    def __or__(self, other: Any) -> Pipeline[In, Any]:
        after = (other if isinstance(other, Pipeline) else stage(other)).steps
        left, right = self.steps[-1], after[0]
        if left.gives is not right.takes:
            check_fit(left.name, left.gives, right.name, right.takes)
        return Pipeline(self.steps + after)

    @overload
    def __ror__(self, other: AsyncIterable[In]) -> AsyncIterable[Out]: ...
    @overload
    def __ror__(self, other: StageFunction[A, In]) -> Pipeline[A, Out]: ...
    def __ror__(self, other: Any) -> Any:
        return self(other) if isinstance(other, AsyncIterable) else stage(other) | self

    def __call__(self, source: AsyncIterable[In]) -> AsyncIterable[Out]:
        """Act as a plain stage function, as an aiostream chain needs. Prefer `stream`."""
        aiostream = sys.modules.get("aiostream.core")  # GPL, so never imported from here
        if aiostream and isinstance(source, aiostream.BaseStream):
            chained: AsyncIterable[Out] = aiostream.Stream(lambda: self._generate(source))
            return chained
        return self._generate(source)

    def stream(
        self, source: AsyncIterable[In] | Iterable[In]
    ) -> AbstractAsyncContextManager[AsyncIterator[Out]]:
        """Run on `source`. Leaving the block, in any way, closes every stage and the source."""
        parts = self._parts()
        if len(parts) == 1 and isinstance(parts[0], Chain) and type(source) is AsyncGeneratorType:
            return _Closing(parts[0].stream(source), source)
        return self._stream(parts, source)

    @asynccontextmanager
    async def _stream(self, parts: list[Chain | Step], source: Any) -> AsyncIterator[Any]:
        async with AsyncExitStack() as stack:
            items = await _open(stack, source)
            for part in parts:
                items = await _open(
                    stack, part.stream(items) if isinstance(part, Chain) else part.start(items)
                )
            yield items

    def run(self, source: Iterable[In]) -> Generator[Out, None, None]:
        """Run on `source` lazily, with no event loop. No stage may wait for anything."""
        items: Any = iter(source)
        for part in self._parts():
            if isinstance(part, Chain):
                items = part.run(items)
            else:
                items = step_through(part.name, part.start, items)
        output: Generator[Out, None, None] = items
        return output

    async def _generate(self, source: AsyncIterable[In]) -> AsyncGenerator[Out, None]:
        from streamkit.hosting import hosted  # it loads asyncio, which `run` does without

        steps = tuple(
            step if step.is_machine else replace(step, start=partial(hosted, step.name, step.start))
            for step in self.steps
        )
        async with Pipeline[In, Out](steps).stream(source) as items:
            async for item in items:
                yield item

    def _parts(self) -> list[Chain | Step]:
        parts: list[Chain | Step] = []
        for is_machine, group in groupby(self.steps, _IS_MACHINE):
            steps = list(group)
            parts += [Chain(list(map(_START, steps)))] if is_machine else steps
        return parts


class _Closing(Struct):
    """Closes one chain and its source. An exit stack would cost as much as ten tokens."""

    output: AsyncIterator[Any]
    source: AsyncIterator[Any]

    async def __aenter__(self) -> AsyncIterator[Any]:
        return self.output

    async def __aexit__(self, *_: object) -> None:
        try:
            await close(self.output)
        finally:
            await close(self.source)


async def _open(stack: AsyncExitStack, items: Any) -> AsyncIterator[Any]:
    """Start on a source or a stage's output, and leave its closing to `stack`."""
    if not hasattr(items, "__aiter__"):
        if hasattr(items, "__aenter__"):  # a stage that owns a task
            items = await stack.enter_async_context(items)
        else:
            items = iter(items)
            if hasattr(items, "close"):
                stack.callback(items.close)
            items = as_async(items)
    iterator: Any = aiter(items)
    if iterator is not items and hasattr(iterator, "__aenter__"):  # as aiostream's must be
        await stack.enter_async_context(iterator)
    stack.push_async_callback(close, iterator)
    opened: AsyncIterator[Any] = iterator
    return opened


def stage(function: StageFunction[A, B]) -> Pipeline[A, B]:
    """Make a stage function joinable with `|` to another plain function.

    It is an async generator function that takes the items, or, if it needs a task of its own,
    an async context manager that takes them and gives the output.
    """
    if isinstance(function, Pipeline):
        return function
    if not callable(function):
        raise StageMismatchError(
            f"A {type(function).__name__} is not a stage. Join the async generator function "
            "itself, without calling it, and pass the source to stream() or run()."
        )
    name = getattr(function, "__name__", type(function).__name__)
    return Pipeline((Step(name, *item_types(name, function), function, is_machine=False),))


def machine_stage(
    name: str, takes: Any, gives: Any, factory: MachineFactory[A, B]
) -> Pipeline[A, B]:
    """Make a built-in stage from a function that builds its machine, given `emit`."""
    return Pipeline((Step(name, takes, gives, factory, True),))
