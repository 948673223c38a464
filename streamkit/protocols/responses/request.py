"""Reads a Responses request."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Annotated, Any, Literal

from pydantic import Field

from streamkit.protocols.conversation import (
    Conversation,
    Effort,
    Entry,
    PastCall,
    function_tool,
    invalid,
    unsupported,
)
from streamkit.protocols.frames import Json
from streamkit.protocols.loading import check_arguments, load_arguments
from streamkit.protocols.request import (
    Content,
    Model,
    OutputFormat,
    Part,
    Request,
    TokenLimit,
    or_string,
    text_of,
    tool_choice,
)
from streamkit.protocols.writer import Alias

_STATELESS = "This server keeps no state, so send the whole history as input."


def _flat_name(namespace: str, name: str) -> str:
    """The one name that a model knows a tool by."""
    return name if namespace in ("", "functions") else f"{namespace.rstrip('_')}__{name}"


class _Grammar(Model):
    syntax: str = ""
    definition: str = ""


class _Tool(Model):
    """A tool, a namespace of tools, or a choice of either."""

    type: str
    name: str = ""
    namespace: str = ""
    description: str = ""
    parameters: Json = {}
    format: _Grammar = _Grammar()
    tools: list["_Tool"] = []
    mode: str = "auto"

    def as_function(self, name: str) -> Json:
        if not self.name:
            raise invalid(f"A tool of type {self.type} needs a name.")
        if self.type == "function":
            return function_tool(name, self.description, self.parameters)
        # Models are trained to call functions, so free text becomes a function's one argument.
        about = "The tool's whole input, as plain text."
        if self.format.definition:
            about += f" It must follow this {self.format.syntax} grammar:\n{self.format.definition}"
        properties = {"input": {"type": "string", "description": about}}
        schema = {"type": "object", "properties": properties, "required": ["input"]}
        return function_tool(name, self.description, schema)


def _callable(tools: Iterable[_Tool], namespace: str = "") -> Iterator[tuple[str, _Tool]]:
    """Leaves out what only OpenAI can run, such as the web_search that Codex always sends."""
    for tool in tools:
        if tool.type == "namespace":
            members = list(_callable(tool.tools, tool.name))
            if members and tool.description:  # a template has no other place for it
                inner, first = members[0]
                both = f"{first.description}\n\nAbout all of {tool.name}: {tool.description}"
                members[0] = inner, first.model_copy(update={"description": both.lstrip()})
            yield from members
        elif tool.type in ("function", "custom"):
            yield namespace, tool


class _Item(Model):
    type: str = "message"
    role: Literal["system", "developer", "user", "assistant"] = "user"
    content: Content[Part] = []
    summary: list[Part] = []
    call_id: str = ""
    name: str = ""
    namespace: str = ""
    arguments: Any = ""
    input: str = ""
    output: Content[Part] = []
    tools: list[_Tool] = []

    def entry(self, place: str) -> Entry:
        match self.type:
            case "message" if self.model_fields_set.isdisjoint(("role", "content")):
                raise unsupported(f"{place}: a reference to an item", _STATELESS)
            case "message":
                role = "system" if self.role == "developer" else self.role
                return Entry(role, text_of(self.content, place))
            case "reasoning":
                return Entry("assistant", reasoning=text_of(self.content or self.summary, place))
            case "function_call" if isinstance(self.arguments, str):
                return self._call(load_arguments(self.arguments, place))
            case "function_call":
                raise invalid(f"{place}.arguments must be a string of JSON.")
            case "custom_tool_call":
                return self._call({"input": self.input})
            case "function_call_output" | "custom_tool_call_output":
                return Entry("tool", text_of(self.output, place), call_id=self.call_id)
        raise unsupported(f"{place}: an item of type {self.type!r}")

    def _call(self, arguments: Json) -> Entry:
        call = PastCall(self.call_id, _flat_name(self.namespace, self.name), arguments)
        return Entry("assistant", calls=(call,))


class _Reasoning(Model):
    effort: Effort | None = None


class _Text(Model):
    format: OutputFormat = OutputFormat()


class ResponsesRequest(Request):
    """The body of /v1/responses."""

    input: Annotated[list[_Item], or_string(lambda text: [{"content": text}])] = []
    instructions: str = ""
    max_output_tokens: TokenLimit | None = None
    tools: list[_Tool] = []
    tool_choice: Annotated[_Tool, or_string(lambda mode: {"type": mode})] = _Tool(type="auto")
    parallel_tool_calls: bool = True
    reasoning: _Reasoning = _Reasoning()
    text: _Text = _Text()
    include: list[str] = []
    previous_response_id: Any = None
    stored_conversation: Any = Field(None, alias="conversation")
    prompt: Any = None
    background: Any = None
    top_logprobs: Any = None

    def conversation(self) -> Conversation:
        """See `Request.conversation`."""
        if self.previous_response_id or self.stored_conversation:
            field = "previous_response_id" if self.previous_response_id else "conversation"
            raise unsupported(field, _STATELESS)
        self._refuse("prompt", "background", "top_logprobs")
        if "message.output_text.logprobs" in self.include:
            raise unsupported("include: message.output_text.logprobs")
        tools, aliases = [], {}
        additional = [tool for item in self.input for tool in item.tools]
        for namespace, tool in _callable(self.tools + additional):
            name = _flat_name(namespace, tool.name)
            tools.append(tool.as_function(name))
            if namespace or tool.type == "custom":
                aliases[name] = Alias(tool.name, namespace, tool.type == "custom")
        return self._conversation(
            self.max_output_tokens,
            history=self._history(),
            tools=tools,
            aliases=aliases,
            **self._choice(),
            schema=self.text.format.required_schema(),
            effort=self.reasoning.effort,
        )

    def _history(self) -> list[Entry]:
        check_arguments(item.arguments for item in self.input if isinstance(item.arguments, str))
        entries = [Entry("system", self.instructions)] if self.instructions else []
        for at, item in enumerate(self.input):
            if item.type != "additional_tools":
                entries.append(item.entry(f"input.{at}"))
        history: list[Entry] = []
        for role, group in groupby(entries, lambda entry: entry.role):
            run = list(group)
            history += [_one_turn(run)] if role == "assistant" else run
        return history

    def _choice(self) -> dict[str, Any]:
        choice, parallel = self.tool_choice, self.parallel_tool_calls
        if choice.type == "allowed_tools":
            names = [_flat_name(tool.namespace, tool.name) for tool in choice.tools if tool.name]
            return {**tool_choice(choice.mode, parallel=parallel), "allowed": names}
        name = choice.name and _flat_name(choice.namespace, choice.name)
        return tool_choice(choice.type, name, parallel)


def _one_turn(items: list[Entry]) -> Entry:
    """A turn's reasoning, text and calls come as separate items."""
    return Entry(
        "assistant",
        "".join(item.text for item in items),
        "".join(item.reasoning for item in items),
        tuple(call for item in items for call in item.calls),
    )
