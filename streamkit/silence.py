"""Stages that act when their source is silent.

Timing out a read would kill the source, so it is read in a task of its own.
"""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager
from time import monotonic
from typing import Any, Generic, TypeAlias, TypeVar

from msgspec import Struct

from streamkit.errors import StreamError, UsageError
from streamkit.machine import Machine, close
from streamkit.pipeline import Pipeline, Step

T = TypeVar("T")

_READ_AHEAD = 64


class Silence:
    """The time since `last_seen`. One sleeper serves all the items, so none costs a timer."""

    def __init__(self) -> None:
        self.last_seen = monotonic()

    async def wait(self, seconds: float) -> None:
        """Return once nothing has passed for `seconds`, and begin the next silence."""
        import anyio  # importing the stages must stay light

        while (left := self.last_seen + seconds - monotonic()) > 0:
            await anyio.sleep(left)
        self.last_seen = monotonic()


class Watch(Machine[T, T]):
    """Passes items on, and is told of each silence between them."""

    def feed(self, item: T, /) -> None:
        self.emit(item)

    def on_silence(self) -> None:
        """Emit one item, or raise StreamError."""
        raise NotImplementedError


WatchFactory: TypeAlias = Callable[[Callable[[T], None]], Watch[T]]


def checked_seconds(name: str, seconds: float) -> float:
    """Refuse a length of time that would make a watch spin."""
    if not seconds > 0:
        raise UsageError(f"{name} needs more than 0 seconds, not {seconds}.")
    return seconds


def watch_stage(name: str, items: Any, seconds: float, factory: WatchFactory[T]) -> Pipeline[T, T]:
    """Make a stage that tells its watch of each silence of `seconds`."""
    start = Watching(factory, checked_seconds(name, seconds))
    return Pipeline((Step(name, items, items, start, is_machine=False),))


class Watching(Struct, Generic[T], frozen=True):
    """The stage function of `watch_stage`."""

    make_watch: WatchFactory[T]
    seconds: float

    @asynccontextmanager
    async def __call__(self, source: AsyncIterator[T]) -> AsyncIterator[AsyncIterator[T]]:
        relay = _Relay(self.make_watch)
        async with helpers() as tasks:
            tasks.start_soon(relay.pump, source)
            tasks.start_soon(relay.watch, self.seconds)
            yield relay.read()


@asynccontextmanager
async def helpers() -> AsyncIterator[Any]:
    """A task group whose tasks end with the block, and which raises an error as it is."""
    import anyio

    try:
        async with anyio.create_task_group() as tasks:
            yield tasks
            tasks.cancel_scope.cancel()
    except BaseExceptionGroup as group:
        error = group.exceptions[0]
        raise error from error.__cause__


class _Relay(Generic[T]):
    """Items cross in a deque, and a side is woken only if it waits: a channel costs far more."""

    def __init__(self, make_watch: WatchFactory[T]) -> None:
        import anyio

        self._items: deque[T] = deque()
        self._watch, self._silence = make_watch(self._items.append), Silence()
        self._filled, self._drained = anyio.Semaphore(0), anyio.Semaphore(0)
        self._reader_waits = self._pump_waits = self._ended = False
        self._error: Exception | None = None

    async def pump(self, source: AsyncIterator[T]) -> None:
        feed, silence, items = self._watch.feed, self._silence, self._items
        try:
            async for item in source:
                silence.last_seen = monotonic()
                feed(item)
                if self._reader_waits:
                    self._wake_reader()
                if len(items) >= _READ_AHEAD:
                    self._pump_waits = True
                    await self._drained.acquire()
                    silence.last_seen = monotonic()  # the reader was slow, not the source
        except Exception as error:
            self._error = error
        finally:
            await close(source)
        self._ended = True
        self._wake_reader()

    async def watch(self, seconds: float) -> None:
        while True:
            await self._silence.wait(seconds)
            if not (self._items or self._ended or self._pump_waits):
                try:
                    self._watch.on_silence()
                except StreamError as error:
                    self._error = error
                self._wake_reader()

    async def read(self) -> AsyncGenerator[T, None]:
        items = self._items
        while True:
            while items:
                yield items.popleft()
            if self._error:
                raise self._error
            if self._ended:
                return
            if self._pump_waits:
                self._pump_waits = False
                self._drained.release()
            self._reader_waits = True
            await self._filled.acquire()

    def _wake_reader(self) -> None:
        if self._reader_waits:
            self._reader_waits = False
            self._filled.release()
