"""The notes of one run: a moment for each input, and in it each stage's activity."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

from msgspec import Struct

from streamkit.errors import UsageError
from streamkit.trace.decisions import Decision, decide, said_by, text_of

MAX_HELD = 400
"""Of longer held text only the end is kept, so that a trace's size stays linear."""


class Activity(Struct):
    """What one stage did about one input. `newly_held` is the end of `held` that came with it."""

    held: str = ""
    newly_held: str = ""
    emitted: list[Any] = []
    decisions: list[Decision] = []
    seconds: float = 0

    def hold(self, text: str, new: int) -> None:
        """Note that the stage holds `text`, whose last `new` characters came with this input."""
        self.held = text if len(text) <= MAX_HELD else "…" + text[-MAX_HELD:]
        self.newly_held = self.held[-new:] if new > 0 else ""


class Moment(Struct):
    """One item of the source, and each stage's activity. The source's end has the item None."""

    item: Any
    stages: list[Activity]


class Log:
    """The moments of one run. Whatever a stage does belongs to the latest input."""

    def __init__(self, stages: int) -> None:
        self.moments: list[Moment] = []
        self.error: Exception | None = None
        self.now = [Activity() for _ in range(stages)]
        self.started = False

    def advance(self, item: Any) -> None:
        if self.moments:  # what came before the first input counts as its activity
            self.now = [Activity(activity.held) for activity in self.now]
        self.moments.append(Moment(item, self.now))

    def fail(self, error: Exception) -> None:
        self.error = self.error or error


class Probe:
    """Notes one stage's part of a run. Its clock runs only while the stage itself is at work."""

    def __init__(self, log: Log, place: int) -> None:
        self.log = log
        self.place = place
        self._held = self._taken = ""
        self._emitted: list[Any] = []
        self._since: float | None = None
        # By moment, the text that the stage neither passed on nor says that it holds.
        self._vanished: dict[int, str] = {}
        if place == 0:
            if log.started:
                raise UsageError("A trace holds one run. Make another Trace for this one.")
            log.started = True

    def clock(self, running: bool) -> None:
        if self._since is not None:
            self.log.now[self.place].seconds += perf_counter() - self._since
        self._since = perf_counter() if running else None

    def take(self, item: Any) -> None:
        """The stage is given an item, or None at the end of its input."""
        if self.place == 0:
            self.log.advance(item)
        self._taken = text_of(item)

    def give(self, item: Any) -> None:
        self._emitted.append(item)
        self.log.now[self.place].emitted.append(item)

    def settle(self, ask_held: Callable[[], str]) -> None:
        """The stage has done all that it can with what it took."""
        # A stage may join its pieces each time that it is asked, so a long wait goes unasked.
        waits_on = len(self._held) > MAX_HELD and self._taken and not self._emitted
        held = self._held + self._taken if waits_on else ask_held()
        said = said_by(self._emitted)
        before = self._reappeared(said[0]) + self._held if said else self._held
        decisions = decide(before, self._taken, self._emitted, held)
        kept = len(before) - sum(len(decision.text) for decision in decisions)
        activity = self.log.now[self.place]
        activity.hold(held, len(held) - kept + len(activity.newly_held))
        activity.decisions += decisions
        gone = (before + self._taken).removesuffix(held)
        if vanished := gone.partition("".join(said))[2] if said else gone:
            now = len(self.log.moments) - 1
            self._vanished[now] = self._vanished.get(now, "") + vanished
        self._held, self._taken, self._emitted = held, "", []

    def _reappeared(self, said: str) -> str:
        """The vanished text that `said` begins with. It was held after all, so note that."""
        vanished, self._vanished = self._vanished, {}
        earlier, known = "".join(vanished.values()), self._held + self._taken
        said = said.strip('"')  # a value gains quotes on its way out
        skip = (earlier + known).find(said, max(len(earlier) - len(said), 0))
        if said in known or not 0 <= skip < len(earlier):
            return ""
        reappeared, hidden, shown = earlier[skip:], "", 0
        for index in range(min(vanished), len(self.log.moments) - 1):
            text = vanished.get(index, "")
            part, skip = text[skip:], max(skip - len(text), 0)
            if hidden or part:
                activity = self.log.moments[index].stages[self.place]
                if hidden:
                    activity.decisions.clear()
                new, shown = len(part) + len(activity.held) - shown, len(activity.held)
                hidden = (hidden + part)[-MAX_HELD - 1 :]
                activity.hold(hidden + activity.held, new)
        return reappeared
