"""The typed items that pass between stages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from msgspec import Struct

from streamkit.errors import UsageError

BlockKind: TypeAlias = Literal["reasoning", "text"]
FinishReason: TypeAlias = Literal["stop", "length", "content_filter"]
_FINISH_REASONS = get_args(FinishReason)


class _Value(Struct, frozen=True, gc=False):
    pass


class Usage(_Value, frozen=True):
    """Token counts. The prompt's include the cached ones, and the output's the reasoning."""

    prompt_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0


class Start(_Value, frozen=True):
    """A source's optional first item: the counts that Anthropic's first frame needs."""

    prompt_tokens: int = 0
    cached_tokens: int = 0


class Finish(_Value, frozen=True):
    """The last item. `stop_sequence` is the stop string that ended the turn, if one did."""

    reason: FinishReason = "stop"
    usage: Usage | None = None
    stop_sequence: str | None = None

    def __post_init__(self) -> None:
        if self.reason not in _FINISH_REASONS:
            raise UsageError(
                f"Finish reason {self.reason!r} is not one of {', '.join(_FINISH_REASONS)}. "
                "To report a failure, raise StreamError from the source."
            )


@dataclass(slots=True)  # quicker to count in than a Struct
class Decoding:
    """Sent once by `decode`, to say that the text comes from token ids.

    `controls` are the tokenizer's special tokens. `tokens` is a live count, so that a turn
    which a later stage ends early still reports its usage.
    """

    controls: frozenset[str]
    tokens: int = 0

    def __repr__(self) -> str:
        return f"Decoding({len(self.controls)} control tokens)"


class Control(str):
    """A real control token, as opposed to text that spells one. Clients never see it."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"Control({super().__repr__()})"


class BlockStart(_Value, frozen=True):
    """Opens a block of reasoning or text.

    Before `detect_tools`, `recipient` is set on text that a header addressed to a tool. It is
    empty if the header named none.
    """

    kind: BlockKind
    recipient: str | None = None


class Reasoning(_Value, frozen=True):
    """A piece of the model's reasoning."""

    text: str


class Text(_Value, frozen=True):
    """A piece of the visible answer."""

    text: str


class BlockEnd(_Value, frozen=True):
    """Closes a block. `cut` means that the model was stopped before it could."""

    kind: BlockKind
    cut: bool = False


class ReasoningEnd(_Value, frozen=True):
    """Reasoning is over. Sent before the first text or call even if the model never thought."""


class CallStart(_Value, frozen=True):
    """Opens a tool call. `id` is set only where the format has ids of its own."""

    name: str
    id: str | None = None


class Arguments(_Value, frozen=True):
    """A piece of the open call's arguments. The pieces join into one JSON object."""

    text: str


class CallEnd(_Value, frozen=True):
    """Closes a call. If `cut`, its JSON is unfinished and it must not be run."""

    cut: bool = False


class Diagnostic(_Value, frozen=True):
    """A recovery from odd model output. The message never quotes reasoning, text or values."""

    code: str
    message: str


Tokens: TypeAlias = Sequence[int] | Start | Finish
"""What an engine gives and `decode` takes."""

Chunk: TypeAlias = str | Decoding | Start | Finish
"""What `decode` gives and `split_reasoning` takes: the model's raw text."""

Event: TypeAlias = (
    Start
    | Decoding
    | Control
    | BlockStart
    | Reasoning
    | Text
    | BlockEnd
    | ReasoningEnd
    | CallStart
    | Arguments
    | CallEnd
    | Diagnostic
    | Finish
)
"""What passes from `split_reasoning` to `serialize`."""
