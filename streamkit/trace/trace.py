"""The trace of one run."""

from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from streamkit.errors import UsageError
from streamkit.events import Diagnostic
from streamkit.pipeline import Pipeline, StageFunction, Step, stage
from streamkit.trace import page, terminal
from streamkit.trace.log import Log, Moment
from streamkit.trace.probes import WatchedFunction, WatchedMachine

In = TypeVar("In")
Out = TypeVar("Out")


class Trace(Generic[In, Out]):
    """What each stage did with each input. As a notebook cell's value, it displays itself.

    `pipeline` is the traced copy of the one given: run or stream it once, in the original's place.
    """

    def __init__(
        self, pipeline: Pipeline[In, Out] | StageFunction[In, Out], *, title: str = "Trace"
    ) -> None:
        steps = stage(pipeline).steps
        self.title = title
        self.stages = [step.name for step in steps]
        self._log = Log(len(steps))
        self.pipeline = Pipeline[In, Out](tuple(map(self._watched, range(len(steps)), steps)))

    @classmethod
    def of(
        cls,
        pipeline: Pipeline[In, Out] | StageFunction[In, Out],
        source: Iterable[In],
        *,
        title: str = "Trace",
    ) -> "Trace[In, Out]":
        """Run `pipeline` on `source` and give its trace. A failure is kept in `error`."""
        trace = cls(pipeline, title=title)
        try:
            deque(trace.pipeline.run(source), maxlen=0)
        except UsageError:
            raise
        except Exception as error:
            trace._log.fail(error)
        return trace

    @property
    def moments(self) -> list[Moment]:
        """One for each item of the source, and one for its end."""
        return self._log.moments

    @property
    def error(self) -> Exception | None:
        """What ended the run, if it failed; also if `serialize` wrote it into the stream."""
        return self._log.error

    @property
    def seconds(self) -> list[float]:
        """The time that each stage took, without that of its neighbours."""
        places = range(len(self.stages))
        return [sum(moment.stages[place].seconds for moment in self.moments) for place in places]

    @property
    def diagnostics(self) -> list[tuple[int, Diagnostic]]:
        """Each diagnostic once, with the index of its moment."""
        found: list[tuple[int, Diagnostic]] = []
        for index, moment in enumerate(self.moments):
            emitted = (item for activity in moment.stages for item in activity.emitted)
            distinct = dict.fromkeys(item for item in emitted if isinstance(item, Diagnostic))
            found += [(index, diagnostic) for diagnostic in distinct]
        return found

    def html(self) -> str:
        """One page that needs no other file and no network."""
        return page.render(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the page to `path`. It holds all of the model's output."""
        Path(path).write_text(self.html(), encoding="utf-8")

    def show(self, width: int | None = None) -> None:
        """Print the trace as a table, by default as wide as the terminal."""
        terminal.show(self, width)

    def __repr__(self) -> str:
        return f"<Trace of {self.pipeline}: {len(self.moments)} moments>"

    def _repr_html_(self) -> str:
        return page.framed(self)

    def _watched(self, place: int, step: Step) -> Step:
        watch: Callable[..., Any] = WatchedMachine if step.is_machine else WatchedFunction.start
        return replace(step, start=partial(watch, self._log, place, step.start))
