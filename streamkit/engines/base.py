"""The interface that every engine has."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Sequence
from typing import Any, Generic, TypeVar

from msgspec import Struct
from msgspec.structs import asdict

from streamkit.errors import StreamError

Item = TypeVar("Item", covariant=True)


class Sampling(Struct, frozen=True, kw_only=True):
    """How to generate. What is None takes the model's own default.

    `structural_tag` is an xgrammar structural tag, as JSON, that the output must follow.
    `extra` goes to the engine as it is, for the parameters that only it knows.
    """

    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    seed: int | None = None
    logit_bias: dict[int, float] | None = None
    structural_tag: str | None = None
    extra: dict[str, Any] = {}

    def parameters(self) -> dict[str, Any]:
        """What is set, by vLLM's names, without the structural tag."""
        fields = asdict(self) | {"structural_tag": None, "extra": None}
        return {name: value for name, value in fields.items() if value is not None} | self.extra


DEFAULT_SAMPLING = Sampling()


def model_defaults(generation_config: Any) -> dict[str, Any]:
    """The sampling parameters that a model sets in transformers' `GenerationConfig`."""
    names = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")
    return {k: v for k, v in generation_config.to_diff_dict().items() if k in names}


class Engine(ABC, Generic[Item]):
    """Generates from token ids. A subclass sets the attributes and writes `generate`."""

    model: str
    """The name that clients see."""
    tokenizer: Any
    context_length: int | None = None
    gives_text = False
    """True if the stream holds text in place of ids, and so needs no `decode`."""
    takes_structural_tag = True

    @abstractmethod
    def generate(
        self, prompt: Sequence[int], sampling: Sampling = DEFAULT_SAMPLING
    ) -> AsyncGenerator[Item, None]:
        """Give `Start`, then lists of ids without the stop token, then `Finish`.

        A refused request raises `StreamError` before `Start`. Closing or cancelling the stream
        aborts the request.
        """

    async def check_health(self) -> None:
        """Raise `StreamError` if the engine cannot serve."""

    async def render(self, messages: list[dict[str, Any]], **options: Any) -> list[int]:
        """The prompt for a model that has no chat template. `options` are a template's."""
        raise StreamError(
            "This model has no chat template. Start the server with --chat-template FILE.",
            status=400,
        )

    async def aclose(self) -> None:
        """Release what the engine holds."""

    def room_after(self, prompt: Sequence[int], wanted: int | None = None) -> int | None:
        """How many of the `wanted` tokens fit after `prompt`. Raises if none does."""
        if self.context_length is None:
            return wanted
        room = self.context_length - len(prompt)
        if room < 1:
            # Claude Code and opencode compact their history on this wording, Codex on this code.
            raise StreamError(
                f"prompt is too long: {len(prompt)} tokens > {self.context_length - 1} maximum",
                status=400,
                code="context_length_exceeded",
            )
        return room if wanted is None else min(room, wanted)
