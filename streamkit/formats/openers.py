"""The markers around calls that are looked for, at each place in a turn."""

from typing import Literal, TypeAlias

from msgspec import Struct

from streamkit.formats.definition import Calls, Format
from streamkit.formats.templates import Templates, each, head
from streamkit.formats.watch import Watch, made_once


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


@made_once
def in_prose(format: Format, unclosed: Calls | None) -> Watch:
    """In the answer's text, perhaps after a call whose closers have yet to come."""
    ends, closers = (unclosed.end, unclosed.closer) if unclosed else ((), ())
    return Watch(*openers(format, "prose"), end=_tags(ends), closer=_tags(closers))


@made_once
def between_calls(format: Format, last: Calls | None, in_section: bool, has_spoken: bool) -> Watch:
    """At the start of a text block, or after a call that was written as `last`."""
    starts = openers(format, "line" if last or has_spoken else "answer")
    if last is None:
        return Watch(*starts)
    if not in_section:
        return Watch(*starts, end=_tags(last.end) + _tags(last.closer))
    # With nothing to show that the section is still open, only a declared name will do.
    again = [
        entry
        for separator in each(last.separator)
        for entry in headers(last, bool(last.end or separator), separator)
    ]
    surplus = ("}",) if last.end or last.addressed else ()
    return Watch(*again, *starts, end=last.end, closer=each(last.closer) + surplus)


@made_once
def in_addressed_block(format: Format) -> Watch:
    """At the start of a block whose header addressed it to a tool."""
    addressed = [calls for calls in format.calls if calls.addressed]
    entries = [entry for calls in addressed for entry in headers(calls, True, calls.lead)]
    return Watch(*entries, *openers(format, "line"))


@made_once
def closing(calls: Calls) -> Watch:
    """Peeks at a tag that closes a call."""
    return Watch(closer=["{peek}~" + tag for tag in _tags(calls.closer) + _tags(calls.end)])


def _tags(markers: Templates) -> list[str]:
    """The markers that are no punctuation, and so mean nothing else in prose."""
    return [marker for marker in each(markers) if len(marker) > 3]


def _join(*templates: str) -> str:
    return "~".join(filter(None, templates))
