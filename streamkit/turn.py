"""What the stages need to know about one request."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from streamkit.errors import UsageError
from streamkit.formats import get_format
from streamkit.formats.definition import Format, StartState
from streamkit.formats.opening import Opening, opening_after
from streamkit.formats.schema import Schema

_OPENINGS = {"turn": Opening(), "reasoning": Opening("reasoning"), "text": Opening("text")}
_NO_CALLS = ("none", {"type": "none"})
_SHAPES = (
    'Write each as {"type": "function", "function": {"name": ..., "parameters": {...}}} '
    'or as {"name": ..., "input_schema": {...}}.'
)


class Turn:
    """One request's format, start state and tools. It never changes, and can be shared.

    `prompt` is the prompt's text or any tail of it, and sets the start state. Without it, `start`
    names the state: "turn" (the model may open reasoning itself), "reasoning" or "text".
    `tools` are in OpenAI's or Anthropic's shape. With none, or with `tool_choice="none"`, call
    syntax is read as text.
    """

    __slots__ = ("format", "opening", "tools")

    def __init__(
        self,
        format: str | Format,
        *,
        prompt: str | None = None,
        tools: Iterable[Mapping[str, Any]] | None = None,
        start: StartState | None = None,
        tool_choice: Literal["auto", "none"] | Any = "auto",
    ) -> None:
        self.format = format if isinstance(format, Format) else get_format(format)
        if start is not None and start not in _OPENINGS:
            raise UsageError(f"Unknown start {start!r}. Use one of: {', '.join(_OPENINGS)}.")
        if prompt is not None and not isinstance(prompt, str):
            raise UsageError("The prompt must be text. Decode its ids, keeping special tokens.")
        if prompt and not start:
            self.opening = opening_after(self.format, prompt)
        else:
            self.opening = _OPENINGS[start or self.format.start]
        schemas = _schemas(tools) if tools else {}
        self.tools = {} if tool_choice in _NO_CALLS else schemas

    def __repr__(self) -> str:
        start = self.opening.route or "turn"
        return f"Turn({self.format.name!r}, start={start!r}, tools={list(self.tools)})"

    def schema(self, name: str) -> Schema:
        """The schema of a tool's arguments. An undeclared tool's admits anything."""
        return Schema(self.tools.get(name))

    def could_name(self, start: str) -> bool:
        """Whether a declared tool's name begins like this."""
        return bool(start) and any(name.startswith(start) for name in self.tools)


def checked(turn: Turn) -> Turn:
    """Catch a format's name, or the like, where a turn belongs."""
    if not isinstance(turn, Turn):
        raise UsageError(f"This stage takes a Turn, not {turn!r:.40}. Pass Turn(format, ...).")
    return turn


def _schemas(tools: Any) -> dict[str, Any]:
    if isinstance(tools, (str, bytes, dict)) or not hasattr(tools, "__iter__"):
        raise UsageError(f"The tools must be a list, not a {type(tools).__name__}. {_SHAPES}")
    schemas = {}
    for at, tool in enumerate(tools):
        try:
            function = tool.get("function", tool)
            name = function["name"]
            schema = function.get("parameters") or function.get("input_schema") or {}
        except (AttributeError, KeyError, TypeError):
            name = None
        if not name or not isinstance(name, str):
            raise UsageError(f"tools[{at}] has no name. {_SHAPES}")
        if not isinstance(schema, dict) or not isinstance(schema.get("properties") or {}, dict):
            raise UsageError(f"The schema of the tool {name!r} is malformed. {_SHAPES}")
        schemas[name] = schema
    return schemas
