"""The machine of `sanitize`, which spares a writer's own frames from being parsed again."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from msgspec import Struct

from streamkit.machine import Machine, Sink
from streamkit.protocols.arguments import CallArguments
from streamkit.protocols.frames import DeltaFrame, FirstFrame, Frame
from streamkit.protocols.molds import Mold
from streamkit.protocols.repair import Repairer

_MOST = 256  # after so many entries the rules take over, with their limits
_BATCH = 64
_NO_TRAIL: Iterator[Any] = iter(())


class _Run(Struct):
    """The deltas of one mold that have arrived."""

    mold: Mold
    arguments: CallArguments | None
    count: int = 0
    is_poured: bool = False  # the writer pours text in itself, so that none can go astray
    is_open: bool = False  # the call's object has begun, and has not ended
    unchecked: list[str] = []

    def takes(self, text: str) -> bool:
        """Count one more delta, unless it needs mending."""
        if arguments := self.arguments:
            if self.unchecked:
                self.settle()
            if not self.count and text == "{}":
                arguments.mend(text)
            elif not arguments.takes(text):
                return False
            self.is_open = arguments.is_open
        self.count += 1
        return True

    def settle(self) -> None:
        """Take account of the deltas that were poured past."""
        if self.is_poured:
            self.count = self.mold.count
        elif self.unchecked and self.arguments:
            self.arguments.extend("".join(self.unchecked))
            self.count += len(self.unchecked)
            self.unchecked.clear()

    def is_whole(self) -> bool:
        """Whether the frames that close the block are true of what arrived."""
        self.settle()
        return self.count == self.mold.count and (not self.arguments or self.arguments.whole)


class Follower(Machine[Frame, Frame]):
    """A writer's order is legal, so frames that keep to its trail are too.

    What a writer takes on trust, a call's JSON, is checked here. All other frames go to the
    protocol's rules, from the first that leaves the trail.
    """

    def __init__(
        self, emit: Callable[[Frame], None], protocol: str, rules: Callable[[], Repairer]
    ) -> None:
        self.emit = emit
        self._protocol, self._rules = protocol, rules
        self._repairer: Repairer | None = None
        self._trail = _NO_TRAIL
        self._passed: list[bytes | _Run | None] = []
        self._run: _Run | None = None

    def feed(self, frame: Any) -> None:
        if repairer := self._repairer:
            repairer.feed(frame)
        elif self._follows(frame.wire) if type(frame) is Frame else self._accepts(frame):
            self.emit(frame)
        else:
            self._catch_up().feed(frame)

    def inlet(self, kind: Callable[[str], Any]) -> Sink:
        if not (isinstance(kind, Mold) and (run := self._begin_run(kind))):
            return super().inlet(kind)
        pour, unchecked = self.outlet(kind), run.unchecked
        if not run.arguments:
            run.is_poured = True
            return pour

        def check(text: str) -> None:
            if run.is_open and "}" not in text and "{" not in text and text.isprintable():
                pour(text)
                unchecked.append(text)
                if len(unchecked) == _BATCH:
                    run.settle()
            elif not self._repairer and run.takes(text):
                pour(text)
            else:
                self._catch_up().feed(kind(text))

        return check

    def finish(self) -> None:
        if not self._follows(None):
            self._catch_up().finish()

    def fail(self, error: Exception) -> bool:
        return self._catch_up().fail(error)

    def _accepts(self, frame: Any) -> bool:
        if type(frame) is DeltaFrame:
            run = self._run
            run = run if run and run.mold is frame.mold else self._begin_run(frame.mold)
            return run is not None and frame.number == run.count + 1 and run.takes(frame.text)
        if self._passed or type(frame) is not FirstFrame or frame.protocol != self._protocol:
            return False
        self._trail = islice(frame.trail, _MOST)
        return self._follows(frame.wire)

    def _follows(self, entry: bytes | Mold | None, run: _Run | None = None) -> bool:
        """Whether `entry` is next on the trail. If not, nothing more is."""
        if next(self._trail, False) != entry or (self._run and not self._run.is_whole()):
            self._trail = _NO_TRAIL
            return False
        self._run = run
        self._passed.append(run or entry)  # type: ignore[arg-type]
        return True

    def _begin_run(self, mold: Mold) -> _Run | None:
        run = _Run(mold, CallArguments("") if mold.is_json else None)
        return run if self._follows(mold, run) else None

    def _catch_up(self) -> Repairer:
        """The rules, once they have learnt from the frames that passed."""
        if self._repairer is None:
            repairer = self._repairer = self._rules()
            repairer.emit = lambda frame: None
            for passed in self._passed:
                if isinstance(passed, _Run):
                    _replay(passed, repairer)
                elif passed:
                    repairer.feed(Frame(passed))
            repairer.flush()
            repairer.emit = self.emit
            self._trail, self._passed, self._run = _NO_TRAIL, [], None
        return self._repairer


def _replay(run: _Run, repairer: Repairer) -> None:
    """One delta stands for the whole run."""
    run.settle()
    run.is_open = False
    if run.count:
        repairer.feed(Frame(run.mold.sample("{", run.count)))
        repairer.stand_for(run.count, run.mold.pieces[: run.count], run.arguments)
