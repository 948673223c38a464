"""The output items of a Responses stream, as they have been sent so far."""

from typing import Any

from msgspec import Struct

from streamkit.protocols.arguments import CallArguments
from streamkit.protocols.frames import Json
from streamkit.protocols.payloads import as_dicts, as_str

IDENTITY = ("type", "id", "call_id", "name", "namespace")
CALLS = ("function_call", "custom_tool_call")


class Channel(Struct, frozen=True):
    """One kind of streamed value. A call's has no parts, so it has no `holder`.

    `stem` names its events, and `field` its value in them. It belongs to an item of type `owner`,
    in the list `holder`, as a part of type `part`.
    """

    stem: str
    field: str
    owner: str
    holder: str = ""
    part: str = ""

    @property
    def index_key(self) -> str:
        """The field by which events name a part."""
        return f"{self.holder}_index"

    @property
    def part_stem(self) -> str:
        """The name of the events that add and close a part."""
        return "content_part" if self.holder == "content" else "reasoning_summary_part"


CHANNELS = {
    channel.stem: channel
    for channel in (
        Channel("output_text", "text", "message", "content", "output_text"),
        Channel("refusal", "refusal", "message", "content", "refusal"),
        Channel("reasoning_text", "text", "reasoning", "content", "reasoning_text"),
        Channel("reasoning_summary_text", "text", "reasoning", "summary", "summary_text"),
        Channel("function_call_arguments", "arguments", "function_call"),
        Channel("custom_tool_call_input", "input", "custom_tool_call"),
    )
}
CALL_CHANNELS = {c.owner: c for c in CHANNELS.values() if not c.holder}


def channel_of(owner: str, holder: str, part: Json) -> Channel:
    """The channel that streams `part`."""
    if holder == "summary":
        return CHANNELS["reasoning_summary_text"]
    if owner == "reasoning":
        return CHANNELS["reasoning_text"]
    return CHANNELS["refusal" if part.get("type") == "refusal" else "output_text"]


class Part(Struct):
    """One streamed value: a part of a message or of reasoning, or a call's input."""

    channel: Channel
    index: int = 0
    given: int | None = None
    pieces: list[str] = []
    owes_value: bool = False
    owes_part: bool = False

    @property
    def text(self) -> str:
        """Everything that has been streamed."""
        if len(self.pieces) != 1:
            self.pieces[:] = ["".join(self.pieces)]
        return self.pieces[0]

    def json(self, text: str) -> Json:
        """The part, as events and items hold it."""
        extra: Json = {"annotations": []} if self.channel.part == "output_text" else {}
        return {"type": self.channel.part, self.channel.field: text, **extra}


class Item(Struct):
    """An item that was announced as `added` at `index`. The upstream knows it as `given`."""

    added: Json
    index: int
    given: int | None
    first: Json
    parts: dict[str, list[Part]]
    arguments: CallArguments | None = None
    done: Json | None = None

    @property
    def kind(self) -> str:
        """The item's type."""
        kind: str = self.added["type"]
        return kind

    def streamed(self) -> dict[str, list[Any]]:
        """Its values as they were streamed, in the shape that `values` gives."""
        texts = {holder: [part.text for part in parts] for holder, parts in self.parts.items()}
        return {"content": [], "summary": [], "": [""]} | texts

    def rebuilt(self, claimed: Json) -> Json:
        """`claimed`, with the ids and values that were streamed."""
        item = {k: v for k, v in (self.added | claimed).items() if k not in IDENTITY}
        item |= {key: self.added[key] for key in IDENTITY if key in self.added}
        if not self.parts:
            return item
        for key in ("content", "summary", "arguments", "input"):
            item.pop(key, None)
        for holder, parts in self.parts.items():
            if not holder:
                item[parts[0].channel.field] = parts[0].text
            elif parts or holder == "summary" or self.kind == "message":
                old = as_dicts(claimed.get(holder))
                item[holder] = [_with_text(p, old[p.index : p.index + 1]) for p in parts]
        return item


def _with_text(part: Part, old: list[Json]) -> Json:
    new = part.json(part.text)
    kept = old[0] if old and old[0].get("type") == new["type"] and "text" in new else {}
    return new | kept | {part.channel.field: part.text}


def identity(item: Json) -> list[Any]:
    """What must not change between an item's copies."""
    return list(map(item.get, IDENTITY))


def values(item: Json) -> dict[str, list[Any]]:
    """The values that an item holds, by the list that they are in."""
    found = {"": [item.get("arguments", item.get("input", ""))]}
    for holder in ("content", "summary"):
        parts = item.get(holder)
        found[holder] = [
            part.get("text", part.get("refusal")) if type(part) is dict else None
            for part in (parts if type(parts) is list else ())
        ]
    return found


class Items:
    """Finds the item that an event means, by whichever of its names the upstream got right."""

    def __init__(self) -> None:
        self.all: list[Item] = []
        self.ids: set[str] = set()
        self.placed: dict[int | None, Item] = {}  # by the upstream's index
        self._by_name: dict[tuple[str, Any], Item] = {}

    def add(self, item: Item) -> None:
        """Remember a new item."""
        self.all.append(item)
        self.ids.update((item.added["id"], as_str(item.added.get("call_id"))))
        for name in (as_str(item.first.get("id")), as_str(item.first.get("call_id")), item.given):
            if name not in ("", None):
                self._by_name[item.kind, name] = item
        self._by_name[item.kind, None] = self.placed[item.given] = item

    def named(self, kind: str, *names: Any) -> Item | None:
        """The item of this type to which the upstream gave one of these ids."""
        for name in names:
            if type(name) is str and (item := self._by_name.get((kind, name))):
                return item
        return None

    def find(self, kind: str, index: Any, *names: Any) -> Item | None:
        """The item of this type that an event with this index and these ids is about."""
        placed = self._by_name.get((kind, index if type(index) is int else None))
        if placed and placed.done is None and placed.first.get("id") == names[0]:
            return placed
        if named := self.named(kind, *names):
            return named
        has_id = any(map(as_str, names))
        if placed:
            return None if placed.done is not None and has_id else placed
        last = self._by_name.get((kind, None))
        distinct = has_id and last and last.first.get("id") and last.given is not None
        return last if last and last.done is None and not distinct else None


def guess_type(item: Json) -> str:
    """The type of an item that names none."""
    signs = {"arguments": "function_call", "input": "custom_tool_call", "summary": "reasoning"}
    return next((k for key, k in (signs | {"content": "message"}).items() if key in item), "")


def is_ghost(item: Json) -> bool:
    """Whether this is a message with nothing in it."""
    content = item.get("content")
    return item["type"] == "message" and not (as_str(content) or any(values(item)["content"]))
