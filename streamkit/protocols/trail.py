"""The machine of `sanitize`, which spares a writer's own frames from being parsed again."""

from collections.abc import Callable
from typing import Any

from streamkit.machine import Machine, Sink
from streamkit.protocols.arguments import CallArguments
from streamkit.protocols.frames import DeltaFrame, FirstFrame, Frame
from streamkit.protocols.molds import Mold
from streamkit.protocols.repair import Repairer

_MOST = 256  # after so many entries the rules take over, with their limits
_BATCH = 64


class _Run:
    """The deltas of one mold that have arrived."""

    __slots__ = ("arguments", "count", "is_open", "mold", "poured", "unchecked")

    def __init__(self, mold: Mold) -> None:
        self.mold = mold
        self.arguments = CallArguments("") if mold.is_json else None
        self.count = 0
        self.poured = False  # the writer pours them in itself, so none can go astray
        self.is_open = False  # the call's object has begun, and has not ended
        self.unchecked: list[str] = []

    def takes(self, frame: DeltaFrame) -> bool:
        """Whether `frame` is the next delta, and needs no mending."""
        self.settle()
        if frame.number != self.count + 1:
            return False
        if arguments := self.arguments:
            if arguments.empty and frame.text == "{}":
                arguments.mend("{}")
            elif not arguments.takes(frame.text):
                self.is_open = False
                return False
            self.is_open = arguments.is_open
        self.count += 1
        return True

    def settle(self) -> None:
        """Take account of the deltas that were poured past."""
        if self.unchecked and self.arguments:
            self.arguments.extend("".join(self.unchecked))
            self.count += len(self.unchecked)
            self.is_open = self.arguments.is_open
            self.unchecked.clear()
        elif self.poured and not self.arguments:
            self.count = self.mold.count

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
        self._trail: list[Any] = []
        self._passed: list[bytes | _Run] = []
        self._run: _Run | None = None

    def feed(self, frame: Any) -> None:
        if repairer := self._repairer:
            repairer.feed(frame)
        elif self._accepts(frame):
            self.emit(frame)
        else:
            self._catch_up().feed(frame)

    def inlet(self, kind: Callable[[str], Any]) -> Sink:
        if not isinstance(kind, Mold) or self._repairer or not (run := self._begin_run(kind)):
            return super().inlet(kind)
        run.poured, pour, unchecked = True, self.outlet(kind), run.unchecked
        if not run.arguments:
            return pour

        def check(text: str) -> None:
            if run.is_open and "}" not in text and "{" not in text and text.isprintable():
                pour(text)
                unchecked.append(text)
                if len(unchecked) == _BATCH:
                    run.settle()
            else:
                self.feed(kind(text))

        return check

    def finish(self) -> None:
        if self._repairer or self._next() is not None:
            self._catch_up().finish()

    def fail(self, error: Exception) -> bool:
        return self._catch_up().fail(error)

    def _next(self) -> object:
        """What the trail has next, or False if nothing may come."""
        at = len(self._passed)
        if at == len(self._trail) or at == _MOST or (self._run and not self._run.is_whole()):
            return False
        return self._trail[at]

    def _accepts(self, frame: Any) -> bool:
        if type(frame) is DeltaFrame:
            run = self._run
            run = run if run and run.mold is frame.mold else self._begin_run(frame.mold)
            return run is not None and run.takes(frame)
        if type(frame) is not Frame:
            if self._passed or type(frame) is not FirstFrame or frame.protocol != self._protocol:
                return False
            self._trail = frame.trail
        if self._next() != frame.wire:
            return False
        self._run = None
        self._passed.append(frame.wire)
        return True

    def _begin_run(self, mold: Mold) -> _Run | None:
        if self._next() is not mold:
            return None
        self._run = _Run(mold)
        self._passed.append(self._run)
        return self._run

    def _catch_up(self) -> Repairer:
        """The rules, once they have learnt from the frames that passed."""
        if self._repairer is None:
            repairer = self._repairer = self._rules()
            repairer.emit = lambda frame: None
            for passed in self._passed:
                if isinstance(passed, bytes):
                    repairer.feed(Frame(passed))
                    continue
                passed.settle()
                passed.is_open = False
                if count := passed.count:  # one delta stands for them all
                    repairer.feed(Frame(passed.mold.sample("{", count)))
                    repairer.stand_for(count, passed.mold.pieces[:count], passed.arguments)
            repairer.flush()
            repairer.emit = self.emit
            self._trail, self._passed, self._run = [], [], None
        return self._repairer
