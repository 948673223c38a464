"""What a request asks for, whichever protocol brought it."""

from typing import Any, Literal, Self, TypeAlias

from msgspec import Struct

from streamkit.errors import StreamError
from streamkit.protocols.frames import Json
from streamkit.protocols.writer import Alias

MAX_MESSAGES = 10_000  # some chat templates take quadratic time

Role: TypeAlias = Literal["system", "user", "assistant", "tool"]
Effort: TypeAlias = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class PastCall(Struct, frozen=True):
    """A tool call in the history."""

    id: str
    name: str
    arguments: Json


class Entry(Struct, frozen=True):
    """One message of the history. A tool's result has the `call_id` that it answers."""

    role: Role
    text: str = ""
    reasoning: str = ""
    calls: tuple[PastCall, ...] = ()
    call_id: str = ""
    name: str = ""


class Conversation(Struct, frozen=True, kw_only=True):
    """A request. What is None is left to the model."""

    history: list[Entry]
    prefilled: bool = False
    """The last entry is the start of the answer, for the model to go on with."""
    tools: list[Json] = []
    """In Chat Completions' shape, which chat templates expect."""
    aliases: dict[str, Alias] = {}
    tool_choice: Literal["auto", "none", "required"] = "auto"
    allowed: list[str] | None = None
    """The only tools that may be called. A named choice is one of them, required, once."""
    parallel_calls: bool = True
    schema: Json | None = None
    thinking: bool | None = None
    effort: Effort | None = None
    stop: list[str] = []
    sampling: dict[str, Any] = {}
    """The keywords of `Sampling`."""
    choices: int = 1
    stream: bool = False
    include_usage: bool = False

    def checked(self) -> Self:
        """Raises a 400 if its parts do not fit together."""
        if not self.history:
            raise invalid("The request has no messages.")
        if len(self.history) > MAX_MESSAGES:
            raise invalid(f"The history is longer than the limit of {MAX_MESSAGES} messages.")
        names: set[str] = set()
        for function in (tool["function"] for tool in self.tools):
            name, schema = function["name"], function.get("parameters") or {}
            if name in names:
                raise invalid(f"Two tools are named {name!r}. Give each a name of its own.")
            if not isinstance(schema.get("properties") or {}, dict):
                raise invalid(f"In the schema of the tool {name!r}, properties must be an object.")
            names.add(name)
        for name in self.allowed or ():
            if name not in names:
                raise invalid(f"tool_choice names {name!r}, but the client runs no such tool.")
        if self.tool_choice == "required" and (not names or self.allowed == []):
            raise invalid("tool_choice requires a call, but the client runs no tool.")
        return self


def invalid(message: str) -> StreamError:
    """The error for a request that is at fault."""
    return StreamError(message, status=400)


def unsupported(what: str, mend: str = "Leave it out.") -> StreamError:
    """The error for what would change the answer if it were ignored."""
    return StreamError(f"{what} is not supported. {mend}", status=400, code="unsupported")


def function_tool(name: str, description: str, parameters: Json) -> Json:
    """A tool in the shape that chat templates expect."""
    schema = parameters or {"type": "object", "properties": {}}
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}
