"""The shape of a format: how a turn is laid out, and how a call is written."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from streamkit.formats.templates import Templates, each, literal_start

if TYPE_CHECKING:
    from streamkit.formats.detector import Detector
    from streamkit.formats.reader import Reading

StartState: TypeAlias = Literal["turn", "reasoning", "text"]
Route: TypeAlias = Literal["reasoning", "text", "call", "invocation"]


@dataclass(frozen=True, eq=False)
class Think:
    """A turn that may begin with one stretch of reasoning, between tags.

    `framing` is markup around the answer that carries no meaning. If `paired`, only the closer
    in the same place as the opener that was used ends the reasoning.
    """

    opener: Templates = "<think>"
    closer: Templates = "</think>"
    framing: Templates = ()
    paired: bool = False


@dataclass(frozen=True, eq=False)
class Blocks:
    """A turn of any number of blocks: `opener`, `header` parts, a `kind` marker, payload, `closer`.

    The first of `routes` whose regular expression is found in the header and kind says what the
    payload is; its group `name` is the tool. With none, it is text. `json_calls` makes a closer
    inside a call's JSON string mere content.
    """

    opener: str
    header: Templates
    kind: Templates
    closer: Templates
    routes: tuple[tuple[str, Route], ...]
    longest_header: int = 200
    json_calls: bool = False
    reasoning_header: str = ""
    """With `text_header`, the usual header and kind, for a grammar to spell out."""
    text_header: str = ""

    def route(self, header: str) -> tuple[Route, str]:
        """What a block with this header holds, and the name in it."""
        return _route(self.routes, header)


@lru_cache(maxsize=1024)
def _route(routes: tuple[tuple[str, Route], ...], header: str) -> tuple[Route, str]:
    for pattern, route in routes:
        if found := re.search(pattern, header):
            return route, found.groupdict().get("name") or ""
    return "text", ""


class Syntax:
    """A way to write a call's arguments."""

    @property
    def may_be_empty(self) -> bool:
        """Whether no text at all means no arguments."""
        return False

    def headers(self, marked: bool) -> tuple[str, ...]:
        """What must follow a call's own header for it to count as a call."""
        return ("",)

    def read(self, reader: Detector, name: str, call_id: str | None) -> Reading[None]:
        """Read one call, from just after its header. This base reads no arguments."""
        reader.start_call(name, call_id)
        reader.argue("{}")
        reader.end_call()
        yield from ()


@dataclass(frozen=True, eq=False)
class Calls:
    """One way to write calls: `opener`, `lead`, `header`, `body`, `closer`s, `end`.

    Whitespace may stand between the parts. Until the `end`, a `separator` and a header make a
    further call. Missing closers and ends are forgiven. An opener of "" says that the header is
    marker enough. `bare` allows a call to a declared tool with no opener, at the start of a
    "line" or of the "answer". An `addressed` call is the payload of a block routed to "call".
    """

    opener: Templates
    header: Templates
    body: Syntax
    end: Templates = ()
    lead: str = ""
    closer: Templates = ()
    separator: Templates = ""
    bare: Literal["line", "answer"] | None = None
    addressed: bool = False


@dataclass(frozen=True, eq=False)
class Format:
    """What one family of models writes.

    `ends` are its end-of-turn tokens, and `turn` the prompt text after which the model speaks.
    `start` applies when there is no prompt. A chat template or vocabulary that has all of
    one group of `signs`, and none that starts with "!", is of this format.
    `call_id` makes the id that history needs.
    """

    name: str
    layout: Think | Blocks
    calls: tuple[Calls, ...]
    ends: Templates
    turn: Templates = ()
    start: StartState = "turn"
    signs: tuple[tuple[str, ...], ...] = ()
    call_id: Callable[[str, int, str], str] | None = None
    structural_tag: str | None = None
    """xgrammar's name for the family's call grammar."""
    call_spelling: tuple[str, str] | None = None
    """Where xgrammar has none: the text before and after a call's JSON arguments."""

    def history_id(self, name: str, index: int, id: str) -> str:
        """The id that the chat template needs for a conversation's call number `index`."""
        return self.call_id(name, index, id) if self.call_id else id

    def variant(self, name: str, spelling: Mapping[str, str] = {}, **changes: Any) -> Format:
        """This format with other fields, and with each key of `spelling` replaced in its markers.

        The variant has signs only if they are given.
        """
        unset: dict[str, Any] = {"signs": (), "structural_tag": None, "call_spelling": None}
        changed = replace(self, name=name, **(unset | changes))
        if not spelling:
            return changed
        markers = ("layout", "calls", "ends", "turn")
        return replace(changed, **{k: _respell(getattr(changed, k), spelling) for k in markers})

    @cached_property
    def layout_text(self) -> str:
        """The layout's markers, joined, to tell whether a control token is among them."""
        layout = self.layout
        shown = (layout.opener, layout.closer) if isinstance(layout, Think) else layout
        return "\n".join(_strings(shown))

    @cached_property
    def call_text(self) -> str:
        """The same for the calls' markers."""
        return "\n".join(_strings(self.calls))

    def ends_for(self, controls: frozenset[str]) -> tuple[str, ...]:
        """A family lists the ends of all its members; a tokenizer shows which are its own."""
        return tuple(end for end in each(self.ends) if literal_start(end) in controls) or each(
            self.ends
        )


def _parts(value: Any) -> dict[str, Any]:
    return {part.name: getattr(value, part.name) for part in fields(value)}


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, tuple) or is_dataclass(value):
        for part in value if isinstance(value, tuple) else _parts(value).values():
            yield from _strings(part)


def _respell(value: Any, spelling: Mapping[str, str]) -> Any:
    if isinstance(value, str):
        for old, new in spelling.items():
            value = value.replace(old, new)
        return value
    if isinstance(value, tuple):
        return tuple(_respell(part, spelling) for part in value)
    if is_dataclass(value):
        parts = {name: _respell(part, spelling) for name, part in _parts(value).items()}
        return replace(value, **parts)  # type: ignore[type-var]
    return value
