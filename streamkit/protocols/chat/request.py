"""Reads a Chat Completions request."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidatorFunctionWrapHandler, WrapValidator

from streamkit.protocols.conversation import (
    Conversation,
    Effort,
    Entry,
    PastCall,
    invalid,
    unsupported,
)
from streamkit.protocols.frames import Json
from streamkit.protocols.loading import check_arguments, load_arguments
from streamkit.protocols.request import (
    Content,
    Model,
    Name,
    OutputFormat,
    Part,
    Request,
    TokenLimit,
    or_string,
    text_of,
    tool_choice,
)

MAX_CHOICES = 16


class _Function(Model):
    name: Name
    description: str = ""
    parameters: Json = {}
    arguments: str = ""


class _Tool(Model):
    """A tool, a choice of one, or a past call to one."""

    type: Literal["function"] = "function"
    id: str = ""
    function: _Function


def _as_sent(tool: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    """Templates print a tool's JSON, so its keys and their order are part of the prompt."""
    validate(tool)
    return tool


class _Message(Model):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Content[Part] = []
    reasoning: str = ""
    reasoning_content: str = ""
    tool_calls: list[_Tool] = []
    tool_call_id: str = ""
    name: str = ""
    prefix: bool = False
    refusal: str = ""
    audio: Any = None
    function_call: Any = None

    def entry(self, place: str) -> Entry:
        if self.audio or self.function_call:
            raise unsupported(f"{place}.{'audio' if self.audio else 'function_call'}")
        calls = tuple(
            PastCall(c.id, c.function.name, load_arguments(c.function.arguments, place))
            for c in self.tool_calls
        )
        return Entry(
            "system" if self.role == "developer" else self.role,
            text_of(self.content, place) or self.refusal,
            self.reasoning_content or self.reasoning,
            calls,
            self.tool_call_id,
            self.name,
        )


class _AllowedTools(Model):
    mode: str = "auto"
    tools: list[_Tool]


class _ToolChoice(Model):
    type: str = "auto"
    function: _Function | None = None
    allowed_tools: _AllowedTools | None = None


class _ResponseFormat(OutputFormat):
    json_schema: OutputFormat = OutputFormat()

    def required_schema(self) -> Json | None:
        return OutputFormat(type=self.type, schema=self.json_schema.schema_).required_schema()


class _StreamOptions(Model):
    include_usage: bool = False


class _TemplateOptions(Model):
    """Of vLLM's chat_template_kwargs, only these are read: a request never steers the template."""

    enable_thinking: bool | None = None
    thinking: bool | None = None
    reasoning_effort: Effort | None = None


class ChatRequest(Request):
    """The body of /v1/chat/completions."""

    messages: list[_Message]
    max_tokens: TokenLimit | None = None
    max_completion_tokens: TokenLimit | None = None
    n: int = Field(1, ge=1, le=MAX_CHOICES)
    stop: Annotated[list[str], or_string(lambda stop: [stop])] = []
    stream_options: _StreamOptions = _StreamOptions()
    tools: list[Annotated[_Tool, WrapValidator(_as_sent)]] = []
    tool_choice: Annotated[_ToolChoice, or_string(lambda mode: {"type": mode})] = _ToolChoice()
    parallel_tool_calls: bool = True
    response_format: _ResponseFormat = _ResponseFormat()
    reasoning_effort: Effort | None = None
    chat_template_kwargs: _TemplateOptions = _TemplateOptions()
    continue_final_message: bool = False
    modalities: list[str] = []
    audio: Any = None
    logprobs: Any = None
    top_logprobs: Any = None
    functions: Any = None
    structured_outputs: Any = None
    web_search_options: Any = None

    def conversation(self) -> Conversation:
        """See `Request.conversation`."""
        self._refuse("audio", "logprobs", "top_logprobs", "functions", "structured_outputs")
        if self.web_search_options is not None:
            raise unsupported("web_search_options")
        if others := set(self.modalities) - {"text"}:
            raise unsupported(f"The modality {min(others)!r}")
        check_arguments(c.function.arguments for m in self.messages for c in m.tool_calls)
        history = [message.entry(f"messages.{at}") for at, message in enumerate(self.messages)]
        prefilled = bool(history) and (self.continue_final_message or self.messages[-1].prefix)
        if prefilled and (history[-1].role != "assistant" or history[-1].calls):
            raise invalid("Only an assistant's message without calls can be continued.")
        options = self.chat_template_kwargs
        thinking = options.thinking if options.enable_thinking is None else options.enable_thinking
        return self._conversation(
            self.max_completion_tokens or self.max_tokens,
            history=history,
            prefilled=prefilled,
            tools=self.tools,
            **self._choice(),
            schema=self.response_format.required_schema(),
            thinking=thinking,
            effort=self.reasoning_effort or options.reasoning_effort,
            stop=self.stop,
            choices=self.n,
            include_usage=self.stream_options.include_usage,
        )

    def _choice(self) -> dict[str, Any]:
        choice, parallel = self.tool_choice, self.parallel_tool_calls
        if allowed := choice.allowed_tools:
            names = [tool.function.name for tool in allowed.tools]
            return {**tool_choice(allowed.mode, parallel=parallel), "allowed": names}
        return tool_choice(choice.type, choice.function.name if choice.function else "", parallel)
