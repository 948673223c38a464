"""Where the model's output starts, going by the end of the prompt."""

import re
from functools import cache, lru_cache

from msgspec import Struct

from streamkit.formats.definition import Blocks, Format, Route, Think
from streamkit.formats.templates import Templates, each, literal_start, pattern_of

_LONGEST_USUAL = 128


class Opening(Struct, frozen=True):
    """`route` is the kind of block that is already open, if any; `prefill` is what it has so far.

    With none open, the prefill is the start of a header.
    """

    route: Route | None = None
    prefill: str = ""
    recipient: str = ""


def opening_after(format: Format, prompt: str) -> Opening:
    """Read the prompt's last assistant turn."""
    turn = prompt[_after_last(format.ends, prompt) :]
    return _in_turn(format, turn) if len(turn) > _LONGEST_USUAL else _in_usual_turn(format, turn)


def _in_turn(format: Format, turn: str) -> Opening:
    if isinstance(format.layout, Blocks):
        return _in_blocks(format.layout, turn)
    if start := _after_last(format.turn, turn):
        return _in_known_turn(format.layout, turn[start:])
    return _in_tail(format.layout, turn)


# A model's prompts nearly all end in the same few ways.
_in_usual_turn = lru_cache(maxsize=256)(_in_turn)


def _after_last(markers: Templates, text: str) -> int:
    """Where the last of the markers ends; 0 if there is none."""
    last = 0
    for start, pattern in _searches(markers):
        if (at := text.rfind(start)) >= 0 and (found := pattern.match(text, at)):
            last = max(last, found.end())
    return last


@cache
def _searches(markers: Templates) -> list[tuple[str, re.Pattern[str]]]:
    return [(literal_start(m), pattern_of(m)) for m in each(markers) if "{peek}" not in m]


def _in_known_turn(think: Think, turn: str) -> Opening:
    if not turn.strip():
        return Opening()
    if closed := _after_last(think.closer, turn):
        return Opening("text", turn[closed:])
    if any(pattern_of(opener).match(turn.lstrip()) for opener in each(think.opener)):
        return Opening("reasoning", turn[_after_last(think.opener, turn) :])
    return Opening("text", turn)


def _in_tail(think: Think, tail: str) -> Opening:
    """With no sign of where the turn began, text after the last tag may be a later header."""
    opened, closed = _after_last(think.opener, tail), _after_last(think.closer, tail)
    if opened > closed:
        return Opening("reasoning", tail[opened:])
    return Opening("text") if closed and not tail[closed:].strip() else Opening()


def _in_blocks(blocks: Blocks, turn: str) -> Opening:
    block = turn[_after_last(blocks.closer, turn) :]
    _, opener, block = block.rpartition(blocks.opener)
    if payload := _after_last(blocks.kind, block):
        route, recipient = blocks.route(block[:payload])
        return Opening(route, block[payload:], recipient)
    return Opening(None, block if opener else "")
