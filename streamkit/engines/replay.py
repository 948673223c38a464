"""An engine that plays what it was given, for tests and demos."""

from collections.abc import AsyncGenerator, Sequence
from itertools import cycle
from typing import Any

import anyio
from msgspec.structs import replace

from streamkit.engines.base import DEFAULT_SAMPLING, Engine, Sampling
from streamkit.engines.recording import Recording, Step
from streamkit.errors import UsageError
from streamkit.events import Finish, Start, Tokens, Usage
from streamkit.vocabulary import vocabulary_of


class Replay(Engine[Tokens]):
    """Answers each request with the next of `turns`, and then starts over.

    A turn is a `Recording` made with this tokenizer, or a model's raw output as text. `pace` is
    in tokens a second; without it a recording keeps its own timing, and a text never waits. Of
    the sampling parameters, only `max_tokens` has an effect.
    """

    def __init__(
        self,
        tokenizer: Any,
        *turns: Recording | str,
        pace: float | None = None,
        model: str = "replay",
        context_length: int | None = None,
    ) -> None:
        if not turns:
            raise UsageError("Replay has nothing to play. Give it a recording or a text.")
        if pace is not None and not pace > 0:
            raise UsageError(f"A pace of {pace} never ends. Give tokens a second, above 0.")
        self.model = model
        self.tokenizer = tokenizer
        self.context_length = context_length
        self._turns = cycle([_paced(self._steps(turn), pace) for turn in turns])

    async def generate(
        self, prompt: Sequence[int] = (), sampling: Sampling = DEFAULT_SAMPLING
    ) -> AsyncGenerator[Tokens, None]:
        """See `Engine.generate`. Without a prompt, a recording keeps its own prompt's counts."""
        limit = self.room_after(prompt, sampling.max_tokens)
        steps = next(self._turns)
        began, count = anyio.current_time(), 0
        start = Start(len(prompt))
        for step in steps:
            await anyio.sleep_until(began + step.at)
            if step.start:
                start = start if prompt else step.start
                yield start
            ids = step.ids if limit is None else step.ids[: limit - count]
            count += len(ids)
            if ids:
                yield ids
            if finish := Finish("length") if len(ids) < len(step.ids) else step.ending():
                output_tokens = finish.usage.output_tokens if finish.usage else count
                usage = Usage(start.prompt_tokens, output_tokens, start.cached_tokens)
                yield replace(finish, usage=usage)
                return

    def _steps(self, turn: Recording | str) -> list[Step]:
        encode = vocabulary_of(self.tokenizer).encode
        if isinstance(turn, str):
            tokens = [Step(ids=[id]) for id in encode(turn)]
            return [Step(start=Start()), *tokens, Step(finish=Finish())]
        if any(step.ids for step in turn.steps):
            return turn.steps
        return [replace(step, ids=encode("".join(step.texts))) for step in turn.steps]


def _paced(steps: list[Step], pace: float | None) -> list[Step]:
    if pace is None:
        return steps
    paced, count = [], 0
    for step in steps:
        count += len(step.ids)
        paced.append(replace(step, at=count / pace))
    return paced
