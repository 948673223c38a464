"""The markers that begin a call, as both `split_reasoning` and `detect_tools` look for them."""

from typing import Literal, TypeAlias

from msgspec import Struct

from streamkit.formats.definition import Calls, Format
from streamkit.formats.templates import each, head


class Opener(Struct, frozen=True):
    """Labels a call's first markup. Unless `whole`, no valid header came after it."""

    calls: Calls
    marked: bool = True
    whole: bool = True


Entry: TypeAlias = tuple[Opener, str]


def headers(calls: Calls, marked: bool, before: str = "") -> list[Entry]:
    """A call's header with what must follow it, after `before`."""
    label = Opener(calls, marked)
    return [
        (label, (before + "~" if before else "") + header + then)
        for header in each(calls.header)
        for then in calls.body.headers(marked)
    ]


def openers(format: Format, place: Literal["prose", "line", "answer"]) -> list[Entry]:
    """What begins a call in running prose, at the start of a line, or at that of the answer."""
    layout, new_line = ("{newlines}", "\n{newlines}") if place == "prose" else ("", "")
    entries: list[Entry] = []
    for calls in format.calls:
        for opener in each(calls.opener):
            marked = headers(calls, True, _join(opener, calls.lead))
            starts = [opener or head(template) for _, template in marked]
            marked += [(Opener(calls, whole=False), start) for start in starts]
            entries += [(label, layout + template) for label, template in marked]
        if calls.bare == "line" or calls.bare == place:
            bare = headers(calls, False, calls.lead)
            starts = ["".join(template.partition("{name}")[:2]) for _, template in bare]
            bare += [(Opener(calls, marked=False, whole=False), start) for start in starts]
            entries += [(label, new_line + template) for label, template in bare]
    return sorted(dict.fromkeys(entries), key=lambda entry: not entry[0].whole)


def _join(*templates: str) -> str:
    return "~".join(filter(None, templates))
