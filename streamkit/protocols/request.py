"""What the protocols' request models share. Only the server imports them, as they need pydantic."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from streamkit.protocols.conversation import Conversation, invalid, unsupported
from streamkit.protocols.frames import Json
from streamkit.protocols.loading import load_body

T = TypeVar("T")


def or_string(meaning: Callable[[str], Any]) -> BeforeValidator:
    """Lets a string stand for a field's value."""
    return BeforeValidator(lambda value: meaning(value) if isinstance(value, str) else value)


Content = Annotated[list[T], or_string(lambda text: [{"type": "text", "text": text}])]
"""A list of parts, for which a string may stand."""
Name = Annotated[str, Field(min_length=1, max_length=256)]
TokenLimit = Annotated[int, Field(ge=1)]
_Int64 = Annotated[int, Field(ge=-(2**63), lt=2**63)]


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
    top_p: float | None = Field(None, ge=0, le=1)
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
        try:
            return cls.model_validate(load_body(body))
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
        if self.top_p == 0:  # the likeliest token alone, which engines refuse in this spelling
            sampling |= {"top_p": None, "top_k": 1}
        sampling["max_tokens"] = max_tokens
        return Conversation(sampling=sampling, stream=self.stream, **fields).checked()


def tool_choice(mode: str, name: str = "", parallel: bool = True) -> dict[str, Any]:
    """A conversation's fields for a choice of "auto", "none" or "required", or of one tool."""
    if name:
        return {"tool_choice": "required", "allowed": [name], "parallel_calls": False}
    if mode not in ("auto", "none", "required"):
        raise unsupported(f"A tool_choice of {mode!r}", "Use auto, none, required or a name.")
    return {"tool_choice": mode, "parallel_calls": parallel}
