"""A model on transformers, for a laptop without vLLM."""

from collections import Counter
from collections.abc import AsyncGenerator, Iterator, Sequence
from threading import Lock
from typing import Any, Self

import anyio

from streamkit.engines.base import DEFAULT_SAMPLING, Engine, Sampling, model_defaults
from streamkit.errors import StreamError, UsageError, require
from streamkit.events import Finish, FinishReason, Start, Tokens, Usage

PROMPT_SLICE = 256
"""A prompt is read this many tokens at a time, so that leaving need not wait for all of it."""


class LocalEngine(Engine[Tokens]):
    """Wraps a causal model of transformers that you already have. `from_model` loads one.

    A token is computed only when the stream is read, and requests take turns token by token.
    """

    takes_structural_tag = False

    def __init__(self, network: Any, tokenizer: Any) -> None:
        self.network = network.eval()
        self.tokenizer = tokenizer
        self.model = network.name_or_path
        text_config = network.config.get_text_config()
        self.context_length = getattr(text_config, "max_position_embeddings", None)
        self._vocabulary_size = text_config.vocab_size
        self._defaults = model_defaults(network.generation_config)
        ends = network.generation_config.eos_token_id
        self._ends = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
        self._turn = Lock()

    @classmethod
    def from_model(
        cls, model: str, *, device: str = "cpu", trust_remote_code: bool = False
    ) -> Self:
        """Load `model`, a folder or a name on the Hugging Face hub, onto one of torch's devices."""
        require("torch", "local")
        transformers = require("transformers", "local")
        options = {"trust_remote_code": trust_remote_code}
        dtype = "float32" if device == "cpu" else "auto"  # many CPUs are slow at 16 bits
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(model, **options)
            load = transformers.AutoModelForCausalLM.from_pretrained
            return cls(load(model, dtype=dtype, **options).to(device), tokenizer)
        except (OSError, ValueError, RuntimeError, AssertionError) as error:
            cause = str(error).partition("\n")[0]
            raise UsageError(
                f"Cannot load {model!r} on the device {device!r}: {cause}\nGive a folder, or a "
                "name on the Hugging Face hub, with a causal model, and a device that torch has."
            ) from error

    async def generate(
        self, prompt: Sequence[int], sampling: Sampling = DEFAULT_SAMPLING
    ) -> AsyncGenerator[Tokens, None]:
        """See `Engine.generate`. It takes no `structural_tag` and no `extra`."""
        self._check(prompt, sampling)
        limit = self.room_after(prompt, sampling.max_tokens)
        steps = self._steps(list(prompt), _Sampler(self._defaults | sampling.parameters()))
        yield Start(len(prompt))
        count = 0
        reason: FinishReason = "length"
        while count != limit:
            token = await anyio.to_thread.run_sync(next, steps)
            if token is None:
                continue
            count += 1
            if token in self._ends:
                reason = "stop"
                break
            yield [token]
        yield Finish(reason, Usage(len(prompt), count))

    def _check(self, prompt: Sequence[int], sampling: Sampling) -> None:
        if unknown := ["structural_tag"] if sampling.structural_tag else list(sampling.extra):
            raise StreamError(f"The local engine cannot use {unknown[0]}; vLLM can.", status=400)
        if not prompt or (sampling.max_tokens is not None and sampling.max_tokens < 1):
            raise StreamError("The prompt and max_tokens need at least 1 token each.", status=400)
        for token in (*prompt, *(sampling.logit_bias or ())):
            if not (isinstance(token, int) and 0 <= token < self._vocabulary_size):
                raise StreamError(f"{token!r:.40} is not a token id of this model.", status=400)

    def _steps(self, ids: list[int], sampler: "_Sampler") -> Iterator[int | None]:
        """One pass of the model a step: None while it reads the prompt, then each new token."""
        import torch

        cache, read = None, 0
        while True:
            new = torch.tensor([ids[read : read + PROMPT_SLICE]], device=self.network.device)
            read += new.shape[1]
            with self._turn, torch.inference_mode():
                output = self.network(new, cache=cache, use_cache=True, logits_to_keep=1)
                token = sampler.pick(ids, output.logits[:, -1]) if read == len(ids) else None
            cache = output.cache
            if token is not None:
                ids.append(token)
            yield token


class _Sampler:
    """One request's sampling. Its random numbers are its own, so a seed holds beside others."""

    def __init__(self, parameters: dict[str, Any]) -> None:
        import torch
        import transformers

        self._parameters = parameters
        self._counts: Counter[int] = Counter()
        self._greedy = parameters.get("temperature") == 0
        self._random = torch.Generator()
        self._random.manual_seed(parameters.get("seed", self._random.seed()) % 2**64)
        kinds: dict[str, Any] = {
            "repetition_penalty": lambda v: transformers.RepetitionPenaltyLogitsProcessor(float(v)),
            "temperature": lambda v: transformers.TemperatureLogitsWarper(max(float(v), 0.01)),
            "min_p": transformers.MinPLogitsWarper,
            "top_k": transformers.TopKLogitsWarper,
            "top_p": transformers.TopPLogitsWarper,
        }
        if parameters.get("top_k") == -1:  # as in vLLM, it means all, and so does 0
            del parameters["top_k"]
        try:
            self._processors = [
                make(parameters[name]) for name, make in kinds.items() if parameters.get(name)
            ]
        except ValueError as error:
            raise StreamError(str(error), status=400) from None

    def pick(self, ids: list[int], logits: Any) -> int:
        import torch

        scores, get = logits.float().cpu(), self._parameters.get
        for token, bias in get("logit_bias", {}).items():
            scores[0, token] += bias
        if get("presence_penalty") or get("frequency_penalty"):
            counts = torch.tensor(list(self._counts.values()))
            penalties = get("presence_penalty", 0) + get("frequency_penalty", 0) * counts
            scores[0, list(self._counts)] -= penalties
        so_far = torch.tensor([ids]) if get("repetition_penalty") else None
        for process in self._processors:
            scores = process(so_far, scores)
        if self._greedy:
            picked = int(scores.argmax())
        else:
            picked = int(torch.multinomial(scores.softmax(-1), 1, generator=self._random))
        self._counts[picked] += 1
        return picked
