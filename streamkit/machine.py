"""Built-in stages are synchronous machines; a chain runs neighbouring ones as one."""

from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Sequence,
)
from traceback import walk_tb
from typing import Any, Generic, TypeAlias, TypeVar

from streamkit.errors import StageMismatchError, UsageError

In = TypeVar("In")
Out = TypeVar("Out")

Sink: TypeAlias = Callable[[str], Any]
"""Takes a piece of text. It may return a shorter way, good until something else is fed."""


class Machine(Generic[In, Out]):
    """One run of a built-in stage. It does no I/O, and passes its output to `emit`."""

    after: "Machine[Out, Any] | None" = None
    """In a chain, the machine that `emit` feeds."""

    def __init__(self, emit: Callable[[Out], None]) -> None:
        self.emit = emit

    def feed(self, item: In, /) -> None:
        """Take the next item."""
        raise NotImplementedError

    def finish(self) -> None:
        """The input has ended."""

    def cut(self) -> None:
        """The source has failed: release what is held, and claim nothing to be complete."""

    def fail(self, error: Exception) -> bool:
        """Write `error` into the output and return True, or leave it to a later stage."""
        return False

    def inlet(self, kind: Callable[[str], Any]) -> Sink:
        """A function that does what `feed(kind(text))` does, until the open block or call ends.

        Most items are pieces of text, so a machine may override this to skip their wrapping, or
        itself. The text is never empty.
        """
        return _wrapping(self.feed, kind)

    def outlet(self, kind: Callable[[str], Any]) -> Sink:
        """A function that does what `emit(kind(text))` does: the next machine's inlet, if any."""
        return self.after.inlet(kind) if self.after else _wrapping(self.emit, kind)

    @property
    def held(self) -> str:
        """The input that is still ambiguous."""
        return ""


def _wrapping(take: Callable[[Any], None], kind: Callable[[str], Any]) -> Sink:
    return lambda text: take(kind(text))


MachineFactory: TypeAlias = Callable[[Callable[[Any], None]], Machine[In, Out]]


class Done(Exception):
    """Raised by a machine that has ended its output and wants no more input."""


def misfit(stage: str, item: object, mend: str) -> StageMismatchError:
    """The error for an item that a stage cannot take."""
    return StageMismatchError(f"{stage} cannot take a {type(item).__name__} item. {mend}")


class Chain:
    """Machines that call each other directly, with one generator around them all."""

    def __init__(self, factories: Sequence[MachineFactory[Any, Any]]) -> None:
        self.output: deque[Any] = deque()
        self.machines: deque[Machine[Any, Any]] = deque()
        feed: Callable[[Any], None] = self.output.append
        after = None
        for factory in reversed(factories):
            machine = factory(feed)
            machine.after, after, feed = after, machine, machine.feed
            self.machines.appendleft(machine)
        self.feed = feed

    def run(self, source: Iterator[Any]) -> Generator[Any, None, None]:
        feed, output = self.feed, self.output
        try:
            for item in source:
                try:
                    feed(item)
                except Exception as error:
                    ending = self._end(error)
                    break
                while output:
                    yield output.popleft()
            else:
                ending = self._finish()
        except Exception as error:
            ending = self._end(error, of_source=True)
        finally:
            if hasattr(source, "close"):
                source.close()
        yield from ending

    async def stream(self, source: AsyncIterator[Any]) -> AsyncGenerator[Any, None]:
        feed, output = self.feed, self.output
        try:
            async for item in source:
                try:
                    feed(item)
                except Exception as error:
                    ending = self._end(error)
                    break
                while output:
                    yield output.popleft()
            else:
                ending = self._finish()
        except Exception as error:
            ending = self._end(error, of_source=True)
        await close(source)  # stop the engine now, however slowly the ending is read
        for item in ending:
            yield item

    def _finish(self) -> Iterable[Any]:
        try:
            for machine in self.machines:
                machine.finish()
        except Exception as error:
            return self._end(error)
        return self.output

    def _end(self, error: Exception | None, of_source: bool = False) -> Iterable[Any]:
        """Wind up after an error, yield the output, then raise what no machine reported."""
        waiting = deque(self.machines)
        while waiting:
            if error and not of_source:
                _skip_to_raiser(waiting, error)
            machine = waiting[0]
            try:
                if error is None:
                    machine.finish()
                elif isinstance(error, Done):
                    error = None
                elif not isinstance(error, UsageError):
                    if of_source:
                        machine.cut()
                    error = None if machine.fail(error) else error
            except Exception as later:
                may_report_it = error is None or of_source
                error, of_source = later, False
                if may_report_it:
                    continue
            waiting.popleft()
        yield from self.output
        if error is not None and not isinstance(error, Done):
            raise error


def _skip_to_raiser(machines: deque[Machine[Any, Any]], error: Exception) -> None:
    """Machines call each other, so only the traceback tells in which one an error began."""
    callers = [frame.f_locals.get("self") for frame, _ in walk_tb(error.__traceback__)]
    places = [at for at, machine in enumerate(machines) if any(machine is c for c in callers)]
    for _ in range(max(places, default=0)):
        machines.popleft()


async def close(iterator: object) -> None:
    """Close an async iterator, even in a task that is being cancelled."""
    if getattr(iterator, "ag_frame", True) is not None and hasattr(iterator, "aclose"):
        import anyio  # only an early exit needs it, and it would double our import time

        with anyio.CancelScope(shield=True):
            await iterator.aclose()
