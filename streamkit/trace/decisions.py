"""Works out what became of held text, from what a stage took, gave and still holds."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from streamkit.events import Arguments, BlockStart, CallStart, Diagnostic, Reasoning, Text

_BECAME: dict[type, str] = {Reasoning: "reasoning", Text: "text", Arguments: "arguments"}


class Decision(Struct, frozen=True):
    """Held text that a stage let go of. If `released` it left as it was, else it was reclassified.

    It `became` "reasoning", "text", "arguments", "raw text", "call header", or "markup", which is
    text that was not passed on.
    """

    text: str
    became: str
    released: bool


def text_of(item: object) -> str:
    """The model's text in an item, if it has any."""
    if isinstance(item, Reasoning | Text | Arguments):
        return item.text
    return item if isinstance(item, str) else ""


def said_by(emitted: Sequence[Any]) -> list[str]:
    """The model's text in a stage's output, the names of its calls included."""
    texts = (item.name if isinstance(item, CallStart) else text_of(item) for item in emitted)
    return list(filter(None, texts))


def decide(before: str, taken: str, emitted: Sequence[Any], after: str) -> list[Decision]:
    """The fate of `before`, which a stage held until it took `taken`. It now holds `after`."""
    pending = before + taken
    if pending.endswith(after):
        gone = before[: len(pending) - len(after)]
    else:
        gone = "" if after.startswith(before) else before
    if not gone:
        return []
    # One character more tells "<" of a released "<b>" from "<" of a marker followed by "<b>".
    expected, matched, rest = pending[: len(gone) + 1], 0, 0
    decisions = []
    for at, item in enumerate(emitted):
        if matched < len(gone) and (text := text_of(item)):
            if not expected.startswith(text[: len(expected) - matched], matched):
                break
            matched, rest = matched + len(text), at + 1
            decisions = [Decision(gone[:matched], _became(item), released=True)]
    if matched < len(gone):
        became = _reclassified(emitted[rest:], taken)
        decisions.append(Decision(gone[matched:], became, released=False))
    return decisions


def _became(item: object) -> str:
    return _BECAME.get(type(item), "raw text")


def _reclassified(emitted: Sequence[Any], taken: str) -> str:
    for item in emitted:
        if isinstance(item, CallStart) or (isinstance(item, BlockStart) and item.recipient):
            return "call header"
    first = next((item for item in emitted if not isinstance(item, Diagnostic)), None)
    return "markup" if text_of(first) in taken else _became(first)
