"""Wraps stages to watch them. A pipeline that is not traced never meets this code."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

from streamkit.lookahead import Lookahead
from streamkit.machine import Machine, MachineFactory, close
from streamkit.pipeline import Pipeline, stage
from streamkit.trace.log import Log, Probe

# Opens and closes a stage's output as any pipeline would.
_UNCHANGED: Pipeline[Any, Any] = stage(lambda items: items)


class WatchedMachine(Machine[Any, Any]):
    """A built-in stage's machine, which notes what it does."""

    def __init__(
        self, log: Log, place: int, factory: MachineFactory[Any, Any], emit: Callable[[Any], None]
    ) -> None:
        self.emit = emit
        self._probe = Probe(log, place)
        self._machine = factory(self._pass_on)

    def feed(self, item: Any) -> None:
        self._probe.take(item)
        self._call(self._machine.feed, item)

    def finish(self) -> None:
        self._probe.take(None)
        self._call(self._machine.finish)

    def cut(self) -> None:
        self._probe.take(None)
        self._call(self._machine.cut)

    def fail(self, error: Exception) -> bool:
        self._probe.log.fail(error)
        return bool(self._call(self._machine.fail, error))

    def _pass_on(self, item: Any) -> None:
        self._probe.clock(False)
        self._probe.give(item)
        self.emit(item)
        self._probe.clock(True)

    def _call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        self._probe.clock(True)
        try:
            return method(*arguments)
        finally:
            self._probe.clock(False)
            self._probe.settle(lambda: self._machine.held)


class WatchedFunction:
    """A run of a stage function. The stage is at work while it is awaited and awaits no input."""

    def __init__(self, log: Log, place: int) -> None:
        self._probe = Probe(log, place)
        self._output: object = None
        self._awaited = self._starved = False

    @classmethod
    def start(
        cls, log: Log, place: int, function: Callable[[Any], Any], items: AsyncIterator[Any]
    ) -> Any:
        run = cls(log, place)
        output = function(run._inputs(items))
        return run._outputs(output) if hasattr(output, "__aiter__") else run._entered(output)

    @asynccontextmanager
    async def _entered(
        self, opening: AbstractAsyncContextManager[AsyncIterable[Any]]
    ) -> AsyncIterator[AsyncIterator[Any]]:
        async with opening as output:
            yield self._outputs(output)

    async def _inputs(self, items: AsyncIterator[Any]) -> AsyncGenerator[Any, None]:
        while True:
            self._set(self._awaited, starved=True)
            self._probe.settle(self._held)
            try:
                item = await anext(items)
            except Exception as ending:
                self._take(None)
                if isinstance(ending, StopAsyncIteration):
                    return
                raise
            self._take(item)
            try:
                yield item
            except GeneratorExit:
                await close(items)
                raise

    async def _outputs(self, output: AsyncIterable[Any]) -> AsyncGenerator[Any, None]:
        async with _UNCHANGED.stream(output) as items:
            self._output = items
            self._set(True, self._starved)
            try:
                async for item in items:
                    self._set(False, self._starved)
                    self._probe.give(item)
                    yield item
                    self._set(True, self._starved)
            except Exception as error:
                self._probe.log.fail(error)
                raise
            finally:
                self._set(False, self._starved)
            self._probe.settle(lambda: "")

    def _take(self, item: Any) -> None:
        self._probe.take(item)
        self._set(self._awaited, starved=False)

    def _set(self, awaited: bool, starved: bool) -> None:
        self._awaited, self._starved = awaited, starved
        self._probe.clock(awaited and not starved)

    def _held(self) -> str:
        """What waits in any `Lookahead` among the generator's local variables."""
        frame = getattr(self._output, "ag_frame", None)
        variables = frame.f_locals.values() if frame else ()
        return "".join(look.held for look in variables if isinstance(look, Lookahead))
