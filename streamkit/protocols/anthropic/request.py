"""Reads a Messages request."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from streamkit.protocols.conversation import (
    Conversation,
    Effort,
    Entry,
    PastCall,
    function_tool,
    invalid,
)
from streamkit.protocols.frames import Json
from streamkit.protocols.request import (
    Content,
    Model,
    Name,
    OutputFormat,
    Part,
    Request,
    TokenLimit,
    text_of,
    tool_choice,
)

# Claude Code's first system line differs between requests, which would defeat prefix caching.
_BILLING_HEADER = re.compile(r"^x-anthropic-billing-header:.*\n*", re.MULTILINE)
_ASSISTANTS_OWN = ("thinking", "redacted_thinking", "tool_use")


class _Block(Part):
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: Json = {}
    tool_use_id: str = ""
    content: Content[Part] = []
    is_error: bool = False

    def result(self, place: str) -> Entry:
        text = text_of(self.content, place)
        if self.is_error and text[:5].lower() != "error":  # templates have no field for it
            text = f"Error: {text}" if text else "Error"
        return Entry("tool", text, call_id=self.tool_use_id)


class _Message(Model):
    role: Literal["user", "assistant", "system"]
    content: Content[_Block]

    def entries(self, place: str) -> Iterator[Entry]:
        blocks = self.content
        if self.role == "assistant":
            yield Entry(
                "assistant",
                text_of((b for b in blocks if b.type not in _ASSISTANTS_OWN), place, ""),
                "".join(b.thinking for b in blocks),
                tuple(PastCall(b.id, b.name, b.input) for b in blocks if b.type == "tool_use"),
            )
            return
        yield from (block.result(place) for block in blocks if block.type == "tool_result")
        rest = [block for block in blocks if block.type != "tool_result"]
        if rest or not blocks:  # without the empty message, the one before would be a prefill
            yield Entry(self.role, text_of(rest, place))


class _Tool(Model):
    name: Name | None = None
    type: str = "custom"
    description: str = ""
    input_schema: Json = {}

    def as_function(self) -> Json | None:
        """None for a tool of Anthropic's own, for which a local model has no schema."""
        if self.type not in ("custom", "function") and not self.input_schema:
            return None
        if not self.name or (self.type == "function" and not self.input_schema):
            raise invalid("In a Messages request, a tool needs a name and an input_schema.")
        return function_tool(self.name, self.description, self.input_schema)


class _ToolChoice(Model):
    type: Literal["auto", "none", "any", "tool"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class _Thinking(Model):
    type: Literal["enabled", "disabled", "adaptive"] = "adaptive"


class _OutputConfig(Model):
    effort: Effort | None = None
    format: OutputFormat | None = None


class MessagesRequest(Request):
    """The body of /v1/messages, and of its count_tokens."""

    messages: list[_Message]
    system: Content[Part] = []
    max_tokens: TokenLimit | None = None
    stop_sequences: list[str] = []
    tools: list[_Tool] = []
    tool_choice: _ToolChoice = _ToolChoice()
    thinking: _Thinking | None = None
    output_config: _OutputConfig = _OutputConfig()
    output_format: OutputFormat = OutputFormat()
    mcp_servers: Any = None
    container: Any = None

    def conversation(self) -> Conversation:
        """See `Request.conversation`."""
        self._refuse("mcp_servers", "container")
        system = _BILLING_HEADER.sub("", text_of(self.system, "system"))
        history = [Entry("system", system)] if system else []
        for at, message in enumerate(self.messages):
            history += message.entries(f"messages.{at}")
        last = history[-1] if history else Entry("user")
        choice = self.tool_choice
        mode = "required" if choice.type == "any" else choice.type
        return self._conversation(
            self.max_tokens,
            history=history,
            prefilled=last.role == "assistant" and not last.calls,
            tools=[function for tool in self.tools if (function := tool.as_function())],
            **tool_choice(mode, choice.name, not choice.disable_parallel_tool_use),
            schema=(self.output_config.format or self.output_format).required_schema(),
            thinking=self.thinking and self.thinking.type != "disabled",
            effort=self.output_config.effort,
            stop=self.stop_sequences,
        )
