"""Checks for your own stages and formats. They raise AssertionError, so any test runner will do."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from itertools import groupby, pairwise
from random import Random
from typing import Any, TypeAlias, TypeVar

from msgspec import Struct

from streamkit.errors import UsageError
from streamkit.events import (
    Arguments,
    BlockEnd,
    BlockStart,
    CallEnd,
    CallStart,
    Event,
    Finish,
    Reasoning,
    ReasoningEnd,
    Text,
)
from streamkit.pipeline import Pipeline, StageFunction, stage

T = TypeVar("T")
Cuts: TypeAlias = Sequence[int]

MAX_SINGLE_CUTS = 256
"""A longer input is cut in two at a sample of its places, so that the time stays linear."""

_SIZES = (1, 2, 3, 5, 8)
_RANDOM_CHUNKINGS = 8
_SHRINKING_RUNS = 512
_CONTEXT = 30
_KINDS: dict[type, str] = {Reasoning: "reasoning", Text: "text", Arguments: "call"}


def check_chunking(
    pipeline: Pipeline[Any, T] | StageFunction[Any, T],
    source: str | bytes | Sequence[Any],
    finish: Finish | None = None,
    *,
    well_formed: bool = True,
    seed: int = 0,
) -> list[T]:
    """Check that the output is the same however `source` is cut, and return it `joined`.

    `source` is a text, a list of token ids, bytes, or a list of a source's items. A stage that is
    annotated to take events gets a text as one block of answer. Events that come out must be well
    formed, unless `well_formed` is False. An error that every chunking raises is raised again.
    A failure shows the fewest cuts that cause it.
    """
    stages = stage(pipeline)
    if any(step.name == "serialize" for step in stages.steps):
        raise UsageError("serialize writes a frame for each piece. Check the stages before it.")
    whole = _Input(_items(source, stages.steps[0].takes, finish))
    expected = _Outcome.of(stages, whole.cut(()))

    def differs(cuts: Cuts) -> bool:
        return _Outcome.of(stages, whole.cut(cuts)).summary != expected.summary

    if differs(()):
        raise AssertionError("Two runs on the same input differ. Keep a stage's state inside it.")
    if failing := next(filter(differs, _chunkings(whole.length, Random(seed))), None):
        cuts = _shrink(failing, differs)
        got = _Outcome.of(stages, whole.cut(cuts))
        raise AssertionError(_report(whole, cuts, expected, got)) from got.error
    if well_formed and any(type(item) in (*_KINDS, ReasoningEnd) for item in expected.items):
        check_well_formed(expected.items, complete=expected.error is None)
    if expected.error:
        raise expected.error
    return expected.items


def check_well_formed(events: Iterable[Event], *, complete: bool = True) -> None:
    """Check that each block starts, takes deltas of its own kind, and ends.

    `ReasoningEnd` must come before text, a call or the finish, and again only if reasoning has
    reopened. A call that is not cut holds one JSON object. Pass `complete=False` for a stream that
    an error ended, and so has no `Finish`.
    """
    order, seen = _Order(), []
    for event in events:
        seen.append(event)
        if fault := order.fault(event):
            latest = "".join(f"\n  {item!r:.100}" for item in seen[-5:])
            raise AssertionError(f"Event {len(seen)} {fault}. The events up to it:{latest}")
    if complete and not order.finished:
        raise AssertionError("The events end without a Finish.")


def joined(items: Iterable[T]) -> list[T]:
    """The items, with neighbouring pieces of one kind made one, and empty pieces dropped."""
    result: list[Any] = []
    for kind, run in groupby((item for item in items if _content(item) not in ("", b"")), type):
        if kind in _KINDS or kind is str:
            result.append(kind("".join(map(_content, run))))
        elif kind is bytes:
            result.append(b"".join(map(_content, run)))
        else:
            result.extend(run)
    return result


class _Order:
    """Follows a stream's blocks."""

    def __init__(self) -> None:
        self.open: str | None = None
        self.owes_reasoning_end = True
        self.finished = self.has_cut_call = False
        self.arguments: list[str] = []

    def fault(self, event: Event) -> str | None:
        if self.finished:
            return "comes after Finish"
        match event:
            case BlockStart() | CallStart() | ReasoningEnd() | Finish() if self.open:
                return f"comes before the end of a {self.open} block"
            case BlockStart(kind="text") | CallStart() | Finish() if self.owes_reasoning_end:
                return "comes before ReasoningEnd"
            case BlockStart():
                self.open = event.kind
                self.owes_reasoning_end = event.kind == "reasoning"
            case CallStart():
                self.open, self.arguments = "call", []
            case ReasoningEnd():
                if not self.owes_reasoning_end:
                    return "ends reasoning again, though it has not reopened"
                self.owes_reasoning_end = False
            case Reasoning() | Text() | Arguments() if self.open != _KINDS[type(event)]:
                return f"is outside a {_KINDS[type(event)]} block"
            case Arguments():
                self.arguments.append(event.text)
            case BlockEnd() | CallEnd():
                return self._close(event)
            case Finish():
                self.finished = True
                if self.has_cut_call and event.reason == "stop":
                    return "says that the model stopped, though a call was cut"
            case _ if not isinstance(event, Event):
                return "is not an event"
        return None

    def _close(self, event: BlockEnd | CallEnd) -> str | None:
        kind = "call" if isinstance(event, CallEnd) else event.kind
        if self.open != kind:
            return f"ends a {kind} block, but none is open"
        self.open = None
        if kind == "call":
            self.has_cut_call |= event.cut
            if not event.cut and not _is_object("".join(self.arguments) or "{}"):
                return "completes a call whose arguments are not one JSON object"
        return None


def _is_object(text: str) -> bool:
    try:
        # Numbers stay text: a huge one is valid JSON, and NaN, which `int` refuses, is not.
        return isinstance(json.loads(text, parse_int=str, parse_constant=int), dict)
    except ValueError:
        return False


def _content(item: Any) -> Any:
    """The part of an item that may be cut, if it has one. A control token has none."""
    if type(item) in _KINDS:
        return item.text
    return item if type(item) in (str, bytes, list) else None


def _items(source: str | bytes | Sequence[Any], takes: Any, finish: Finish | None) -> list[Any]:
    if isinstance(source, str) and takes == Event:
        answer = [BlockStart("text"), Text(source), BlockEnd("text")]
        return [ReasoningEnd(), *answer, finish or Finish()]
    if isinstance(source, str | bytes):
        items: list[Any] = [source]
    else:
        items = [list(source)] if all(isinstance(id, int) for id in source) else joined(source)
    return [*items, finish] if finish else items


class _Input:
    """A source's items. A cut is a place in their contents, counted from the first's start."""

    def __init__(self, items: list[Any]) -> None:
        self.items = items
        self.length = sum(len(_content(item) or ()) for item in items)

    def cut(self, cuts: Cuts) -> Iterator[Any]:
        start = 0
        for item in self.items:
            if not (content := _content(item)):
                # `Decoding` is a live count, which one run must not leave to the next.
                yield copy(item)
                continue
            end = start + len(content)
            inside = cuts[bisect_right(cuts, start) : bisect_left(cuts, end)]
            for left, right in pairwise([start, *inside, end]):
                yield type(item)(content[left - start : right - start])
            start = end


class _Outcome(Struct):
    items: list[Any]
    error: Exception | None

    @classmethod
    def of(cls, pipeline: Pipeline[Any, Any], source: Iterable[Any]) -> "_Outcome":
        items: list[Any] = []
        try:
            items.extend(pipeline.run(source))
        except UsageError:
            raise
        except Exception as error:
            return cls(joined(items), error)
        return cls(joined(items), None)

    @property
    def summary(self) -> list[Any]:
        """What is compared. The types are there because a `Control` equals its spelling."""
        ending = [(type(self.error), str(self.error))] if self.error else []
        return [*((type(item), item) for item in self.items), *ending]

    def describe(self, at: int) -> str:
        if at < len(self.items):
            return repr(self.items[at])
        return f"raises {self.error!r}" if self.error else "ends"


def _chunkings(length: int, random: Random) -> Iterator[Cuts]:
    places = range(1, length)
    for place in sorted(random.sample(places, min(len(places), MAX_SINGLE_CUTS))):
        yield [place]
    for size in _SIZES:
        yield range(size, length, size)
    for _ in range(_RANDOM_CHUNKINGS):
        share = random.uniform(0.05, 0.6)
        yield [place for place in places if random.random() < share]


def _shrink(cuts: Cuts, fails: Callable[[Cuts], bool]) -> Cuts:
    """Drop runs of cuts, ever shorter, for as long as the rest still fails."""
    size, at = (len(cuts) + 1) // 2, 0
    for _ in range(_SHRINKING_RUNS):
        if at >= len(cuts):
            size, at = size // 2, 0
        if not size:
            break
        fewer = [*cuts[:at], *cuts[at + size :]]
        if fails(fewer):
            cuts = fewer
        else:
            at += size
    return cuts


def _report(whole: _Input, cuts: Cuts, expected: _Outcome, got: _Outcome) -> str:
    at = _first_difference(expected.summary, got.summary)
    right, wrong = expected.describe(at), got.describe(at)
    start = max(_first_difference(right, wrong) - 2 * _CONTEXT, 0)
    pieces = [repr(piece) for item in whole.cut(cuts) if (piece := _content(item))]
    split = " | ".join(map(_shortened, pieces[:_CONTEXT]))
    return (
        f"The output depends on the chunking. It changes with {len(cuts)} "
        f"cut{'s' * (len(cuts) > 1)}, at {', '.join(map(str, cuts[:_CONTEXT]))}:\n"
        f"  input:  {split}\n"
        f"Item {at + 1} of the joined output:\n"
        f"  whole:  {_from(right, start)}\n"
        f"  split:  {_from(wrong, start)}"
    )


def _first_difference(left: Sequence[Any], right: Sequence[Any]) -> int:
    pairs = enumerate(zip(left, right, strict=False))
    return next((at for at, (a, b) in pairs if a != b), min(len(left), len(right)))


def _shortened(text: str) -> str:
    return text if len(text) <= 2 * _CONTEXT else f"{text[:_CONTEXT]}…{text[-_CONTEXT:]}"


def _from(text: str, start: int) -> str:
    end = start + 4 * _CONTEXT
    return "…" * (start > 0) + text[start:end] + "…" * (end < len(text))
