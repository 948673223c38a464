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
_NO_TRAIL: Iterator[Any] = iter(())


class _Run(Struct):
    """The deltas of one mold. If they are not counted, the writer pours them all in itself."""

    mold: Mold
    arguments: CallArguments | None
    counted: int | None = 0

    @property
    def count(self) -> int:
        return self.mold.count if self.counted is None else self.counted

    def takes(self, frame: DeltaFrame) -> bool:
        """Count one more delta, if it is the next and needs no mending."""
        if frame.number - 1 != self.counted:
            return False
        if self.arguments and not self.arguments.takes(frame.text):
            return False
        self.counted = frame.number
        return True

    def is_whole(self) -> bool:
        """Whether the frames that close the block are true of what arrived."""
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
        run.counted, pour = None, self.outlet(kind)
        if not run.arguments:
            return pour
        return run.arguments.gate(pour, lambda text: self._catch_up().feed(kind(text)))

    def finish(self) -> None:
        if not self._follows(None):
            self._catch_up().finish()

    def fail(self, error: Exception) -> bool:
        return self._catch_up().fail(error)

    @property
    def held(self) -> str:
        return self._repairer.held if self._repairer else ""

    def _accepts(self, frame: Any) -> bool:
        if type(frame) is DeltaFrame:
            run = self._run
            run = run if run and run.mold is frame.mold else self._begin_run(frame.mold)
            return run is not None and run.takes(frame)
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
        run = _Run(mold, CallArguments("", trusts_empty=True) if mold.is_json else None)
        return run if self._follows(mold, run) else None

    def _catch_up(self) -> Repairer:
        """The rules, once they have learnt from the frames that passed."""
        if self._repairer is None:
            if isinstance(self.after, Follower):  # it would count casts that these rules withhold
                self.after._catch_up()
            repairer = self._repairer = self._rules()
            repairer.emit, repairer.catching_up = lambda frame: None, True
            for passed in self._passed:
                if isinstance(passed, _Run):
                    _replay(passed, repairer)
                elif passed:
                    repairer.feed(Frame(passed))
            repairer.flush()
            repairer.emit, repairer.catching_up = self.emit, False
            self._trail, self._passed, self._run = _NO_TRAIL, [], None
        return self._repairer


def _replay(run: _Run, repairer: Repairer) -> None:
    """One delta stands for the whole run."""
    if run.count:
        repairer.feed(Frame(run.mold.sample("{", run.count)))
        repairer.stand_for(run.count, run.mold.pieces[: run.count], run.arguments)
