"""What a request asks for, whichever protocol brought it."""

from typing import Any, Literal, TypeAlias

from msgspec import Struct

from streamkit.protocols.frames import Json
from streamkit.protocols.writer import Alias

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
