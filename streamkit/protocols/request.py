"""What the protocols' request models share. Only the server imports them, as they need pydantic."""

import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import from_json

from streamkit.errors import StreamError
from streamkit.protocols.conversation import Conversation
from streamkit.protocols.frames import Json

MAX_NESTING = 64
MAX_VALUES = 250_000
MAX_MESSAGES = 10_000  # some chat templates take quadratic time

# The last quote is optional, or an unfinished string would take quadratic time.
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')

T = TypeVar("T")


def _as_list(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


Content = Annotated[list[T], BeforeValidator(_as_list)]
"""A list of parts, for which a string may stand."""
Name = Annotated[str, Field(min_length=1, max_length=256)]
TokenLimit = Annotated[int, Field(ge=1)]
_Int64 = Annotated[int, Field(ge=-(2**63), lt=2**63)]


def invalid(message: str) -> StreamError:
    """The error for a request that is at fault."""
    return StreamError(message, status=400)


def unsupported(what: str, mend: str = "Leave it out.") -> StreamError:
    """The error for what would change the answer if it were ignored."""
    return StreamError(f"{what} is not supported. {mend}", status=400, code="unsupported")


def _check_values(data: bytes, what: str) -> None:
    """Counts before parsing, which would stall every stream and take a hundred times the memory."""

    def too_many(text: bytes) -> bool:
        return sum(map(text.count, b",[{")) > MAX_VALUES

    if too_many(data) and too_many(_STRING.sub(b"", data, 2 * MAX_VALUES)):
        raise invalid(f"{what} has more than the limit of {MAX_VALUES} JSON values.")


def _load_object(data: str | bytes, what: str) -> Json:
    """Parse a JSON object that is within MAX_NESTING."""
    too_deep = invalid(f"{what} nests deeper than the limit of {MAX_NESTING} levels.")
    try:
        value = from_json(data, allow_inf_nan=False)
    except ValueError as error:
        not_json = invalid(f"{what} is not valid JSON: {error}.")
        raise too_deep if "recursion" in str(error) else not_json from None
    if not isinstance(value, dict):
        raise invalid(f"{what} must be a JSON object.")
    level: list[Any] = [value]
    for _ in range(MAX_NESTING):
        if not (level := [inner for outer in level for inner in _containers_in(outer)]):
            return value
    raise too_deep


def _containers_in(outer: Any) -> Iterator[Any]:
    values = outer.values() if isinstance(outer, dict) else outer
    return (value for value in values if isinstance(value, dict | list))


def check_arguments(texts: Iterable[str]) -> None:
    """The past calls' arguments share one limit. Call this before `load_arguments`."""
    _check_values("".join(texts).encode(), "The text of the past calls' arguments")


def load_arguments(text: str, place: str) -> Json:
    """A past call's arguments."""
    return _load_object(text.strip() or "{}", f"{place}.arguments")


def function_tool(name: str, description: str, parameters: Json) -> Json:
    """A tool in the shape that chat templates expect."""
    schema = parameters or {"type": "object", "properties": {}}
    function = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": function}


class Model(BaseModel):
    """Ignores unknown fields, and reads null as absent."""

    model_config = ConfigDict(protected_namespaces=(), hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data


class Part(Model):
    """A part of a message's content."""

    type: str = "text"
    text: str = ""
    refusal: str = ""
    tool_name: str = ""

    def as_text(self, place: str) -> str:
        """Raises for a part that is not text, such as an image."""
        if self.type == "text" or self.type.endswith("_text"):
            if "text" not in self.model_fields_set:
                raise invalid(f"{place}: a part of type {self.type!r} needs a text.")
            return self.text
        if self.type in ("refusal", "tool_reference"):
            return self.refusal or self.tool_name
        raise unsupported(f"{place}: content of type {self.type!r}", "Send text only.")


def text_of(parts: Iterable[Part], place: str, separator: str = "\n") -> str:
    """The parts' text, joined."""
    return separator.join(part.as_text(place) for part in parts)


class OutputFormat(Model):
    """What the answer's text must be."""

    type: Literal["text", "json_object", "json_schema"] = "text"
    schema_: Json | None = Field(default=None, alias="schema")

    def required_schema(self) -> Json | None:
        """The JSON schema that the answer must fit, if any."""
        if self.type == "json_schema" and self.schema_ is None:
            raise invalid("An output format of type json_schema needs a schema.")
        return {"json_object": {"type": "object"}, "json_schema": self.schema_}.get(self.type)


class _Sampling(Model):
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=-1, lt=2**31)
    min_p: float | None = Field(None, ge=0, le=1)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    repetition_penalty: float | None = Field(None, gt=0, le=100)
    seed: _Int64 | None = None
    logit_bias: dict[_Int64, Annotated[float, Field(ge=-100, le=100)]] | None = None


class Request(_Sampling):
    """A protocol's request. Any model name is taken to mean the one that is served."""

    stream: bool = False

    @classmethod
    def read(cls, body: bytes) -> Self:
        """Validate a request's body, or raise a 400 that says where it is wrong."""
        _check_values(body, "The body")
        try:
            return cls.model_validate(_load_object(body.removeprefix(b"\xef\xbb\xbf"), "The body"))
        except ValidationError as error:
            faults = error.errors(include_input=False, include_url=False)[:3]
            found = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in faults)
            raise invalid("; ".join(found)) from None

    def conversation(self) -> Conversation:
        """What the request asks for. Raises a 400 for what is not supported."""
        raise NotImplementedError

    def _refuse(self, *fields: str) -> None:
        for field in fields:
            if getattr(self, field):
                raise unsupported(field)

    def _conversation(self, max_tokens: int | None, **fields: Any) -> Conversation:
        sampling = {name: getattr(self, name) for name in _Sampling.model_fields}
        conversation = Conversation(
            sampling={"max_tokens": max_tokens, **sampling}, stream=self.stream, **fields
        )
        _check(conversation)
        return conversation


def tool_choice(mode: str, name: str = "", parallel: bool = True) -> dict[str, Any]:
    """A conversation's fields for a choice of "auto", "none" or "required", or of one tool."""
    if name:
        return {"tool_choice": "required", "allowed": [name], "parallel_calls": False}
    if mode not in ("auto", "none", "required"):
        raise unsupported(f"A tool_choice of {mode!r}", "Use auto, none, required or a name.")
    return {"tool_choice": mode, "parallel_calls": parallel}


def _check(conversation: Conversation) -> None:
    if not conversation.history:
        raise invalid("The request has no messages.")
    if len(conversation.history) > MAX_MESSAGES:
        raise invalid(f"The history is longer than the limit of {MAX_MESSAGES} messages.")
    names: set[str] = set()
    for tool in conversation.tools:
        if (name := tool["function"]["name"]) in names:
            raise invalid(f"Two tools are named {name!r}. Give each a name of its own.")
        if not isinstance((tool["function"].get("parameters") or {}).get("properties") or {}, dict):
            raise invalid(f"In the schema of the tool {name!r}, properties must be an object.")
        names.add(name)
    for name in conversation.allowed or ():
        if name not in names:
            raise invalid(f"tool_choice names {name!r}, which is not a tool that the client runs.")
    if conversation.tool_choice == "required" and (not names or conversation.allowed == []):
        raise invalid("tool_choice requires a call, but there is no tool that the client runs.")
