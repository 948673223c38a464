"""Works out which call a Chat Completions fragment belongs to, whatever its index and id say."""

from msgspec import Struct

from streamkit.protocols.arguments import CallArguments
from streamkit.protocols.frames import Json
from streamkit.protocols.payloads import as_dict, as_int, as_str, as_text

TEXT_KEYS = {"function": "arguments", "custom": "input"}
"""For each type of call, where its text is. A custom tool's is free text, which no rule reads."""


class Fragment(Struct, gc=False):
    """One entry of `tool_calls`, as the upstream gave it."""

    json: Json
    index: int | None
    id: str
    name: str
    arguments: str
    type: str

    @classmethod
    def of(cls, entry: Json) -> "Fragment":
        """Read an entry, whose name and arguments may lie outside `function`."""
        is_custom = as_dict(entry.get("custom")) and entry.get("type") != "function"
        kind = "custom" if is_custom else "function"
        body = as_dict(entry.get(kind)) or entry
        name, text = as_str(body.get("name")), as_text(body.get(TEXT_KEYS[kind]))
        return cls(entry, as_int(entry.get("index")), as_str(entry.get("id")), name, text, kind)

    def may_share_index(self, other: "Fragment") -> bool:
        """Whether nothing in their indexes tells the two fragments' calls apart."""
        return self.index is None or other.index in (self.index, None)


class Call(Struct, gc=False):
    """A call that has been announced as number `index`, starting from the fragment `first`."""

    index: int
    first: Fragment
    name: str
    arguments: CallArguments


class Calls:
    """One choice's calls."""

    def __init__(self) -> None:
        self.all: list[Call] = []
        self.ids: set[str] = set()
        self._by_index: dict[int | None, Call] = {}
        self._by_id: dict[str, Call] = {}

    def any_is_cut(self) -> bool:
        """Whether some call's arguments are unfinished."""
        return any(call.arguments.is_cut for call in self.all)

    def add(self, fragment: Fragment, name: str, sent_id: str) -> Call:
        """Begin a call."""
        call = Call(len(self.all), fragment, name, CallArguments("C6"))
        self.all.append(call)
        self.ids.add(sent_id)
        self._by_index[fragment.index] = self._by_index[None] = call
        if fragment.id:
            self._by_id[fragment.id] = call
        return call

    def find(self, fragment: Fragment) -> Call | None:
        """The call that `fragment` continues, or None if it begins one."""
        call, named = self._by_index.get(fragment.index), self._by_id.get(fragment.id)
        if call is None:  # a new index, which some servers give to every fragment
            call = named or self._by_index.get(None)
            if not call or (fragment.id and not named):
                return None
            going = not call.arguments.whole and not (fragment.name and call.arguments.empty)
            return call if going and (named or not fragment.name) else None
        if named and fragment.id != call.first.id:
            call = named
        return None if _begins_another(call, fragment) else call


def _begins_another(call: Call, fragment: Fragment) -> bool:
    if not (fragment.id or fragment.name):
        return False
    new_id = bool(fragment.id and call.first.id and fragment.id != call.first.id)
    if fragment.name and fragment.name not in call.name:
        return new_id or call.arguments.whole or fragment.index is None
    if call.arguments.whole:
        if new_id and fragment.name:
            return True
        if call.first.id and not new_id and not fragment.name:
            return False
        opens = fragment.arguments.lstrip().startswith("{")
        return opens and (new_id or not call.arguments.repeats(fragment.arguments))
    # A new id on every fragment is one fault, and two calls without arguments another.
    return new_id and bool(fragment.name) and call.arguments.empty and not fragment.arguments


def whole_name(first: Fragment, later: list[Fragment]) -> str:
    """The name of a call, which may come late or in pieces."""
    name, begun = first.name, bool(first.arguments)
    for fragment in later:
        if name and (begun or fragment.index is None or fragment.id not in ("", first.id)):
            break
        name = fragment.name if fragment.name.startswith(name) else name + fragment.name
        begun = begun or bool(fragment.arguments)
    return name
