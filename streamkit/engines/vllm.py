"""vLLM in this process."""

import os
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any, Self

import anyio

from streamkit.engines.base import DEFAULT_SAMPLING, Engine, Sampling
from streamkit.errors import StreamError, UsageError, require
from streamkit.events import Finish, FinishReason, Start, Tokens, Usage

_FINISH_REASONS: dict[str, FinishReason] = {
    "stop": "stop",
    "length": "length",
    "repetition": "length",  # cut off, so an open call must not pass for a whole one
}


class VLLMEngine(Engine[Tokens]):
    """Wraps an `AsyncLLM` that you already have. `from_model` makes one. It needs asyncio."""

    def __init__(self, llm: Any) -> None:
        self.llm = llm
        self.model = llm.model_config.served_model_name
        self.tokenizer = llm.get_tokenizer()
        self.context_length = llm.model_config.max_model_len
        self._defaults = llm.model_config.get_diff_sampling_param()

    @classmethod
    def from_model(cls, model: str, **engine_args: Any) -> Self:
        """Load `model`. The keywords are those of vLLM's `AsyncEngineArgs`.

        This blocks and spawns processes, so call it under `if __name__ == "__main__":`.
        """
        vllm = _import_vllm()
        try:
            arguments = vllm.AsyncEngineArgs(model=model, **engine_args)
        except TypeError as error:
            raise UsageError(f"{error}. See vLLM's list of engine arguments.") from None
        return cls._start(arguments)

    @classmethod
    def from_command_line(cls, model: str, flags: Sequence[str] = ()) -> Self:
        """As `from_model`, with the engine's flags as `vllm serve` takes them."""
        vllm = _import_vllm()
        from vllm.utils.argparse_utils import FlexibleArgumentParser

        parser = FlexibleArgumentParser(prog="vLLM", usage="see `vllm serve --help`")
        parsed = vllm.AsyncEngineArgs.add_cli_args(parser).parse_args(list(flags))
        parsed.model = model
        return cls._start(vllm.AsyncEngineArgs.from_cli_args(parsed))

    @classmethod
    def _start(cls, arguments: Any) -> Self:
        from vllm.v1.engine.async_llm import AsyncLLM

        from streamkit.engines.vllm_metrics import BatchedMetrics

        # Only the metrics: its default logger keeps each step's figures until told to print them.
        loggers = [] if arguments.disable_log_stats else [BatchedMetrics]
        arguments.disable_log_stats = True
        return cls(AsyncLLM.from_engine_args(arguments, stat_loggers=loggers))

    async def generate(
        self, prompt: Sequence[int], sampling: Sampling = DEFAULT_SAMPLING
    ) -> AsyncGenerator[Tokens, None]:
        """See `Engine.generate`. `Start` comes with the first token, to count the cache's hits."""
        request_id = os.urandom(12).hex()
        tokens = {"type": "token", "prompt_token_ids": list(prompt)}
        count = 0
        try:
            with _our_errors():
                # AsyncLLM.generate is this loop, but anyio can cancel the abort that it awaits.
                # A structural tag covers the reasoning too, so vLLM must not wait for that to end.
                params = self._params(prompt, sampling)
                queue = await self.llm.add_request(request_id, tokens, params, reasoning_ended=True)
                output = await queue.get()
                if output.finished:  # a failure here can still be a refusal
                    finish_for(output.outputs[0].finish_reason, Usage())
                yield (start := Start(len(prompt), output.num_cached_tokens or 0))
                while not output.finished:
                    count += len(ids := output.outputs[0].token_ids)
                    yield ids
                    output = await queue.get()
        except BaseException:
            with anyio.CancelScope(shield=True):
                await self.llm.abort(request_id)
            raise
        delta = output.outputs[0]
        count += len(delta.token_ids)
        if last := without_stop_token(delta.token_ids, delta.finish_reason):
            yield last
        yield finish_for(delta.finish_reason, Usage(len(prompt), count, start.cached_tokens))

    async def check_health(self) -> None:
        """See `Engine.check_health`."""
        with _our_errors():
            await self.llm.check_health()

    async def render(self, messages: list[dict[str, Any]], **options: Any) -> list[int]:
        """See `Engine.render`. vLLM has code in place of a template for some models."""
        from vllm.renderers import ChatParams, TokenizeParams

        # Without a limit, so that an overlong prompt is refused in the words that agents know.
        unlimited = TokenizeParams(max_total_tokens=None, add_special_tokens=False)
        with _our_errors():
            _, [prompt] = await self.llm.renderer.render_chat_async(
                [messages], ChatParams(chat_template_kwargs=options), unlimited
            )
        return list(prompt["prompt_token_ids"])

    async def aclose(self) -> None:
        """Stop vLLM's processes."""
        self.llm.shutdown()

    def _params(self, prompt: Sequence[int], sampling: Sampling) -> Any:
        from vllm.sampling_params import RequestOutputKind, SamplingParams, StructuredOutputsParams

        chosen = self._defaults | sampling.parameters()
        chosen["max_tokens"] = self.room_after(prompt, chosen.get("max_tokens"))
        if tag := sampling.structural_tag:
            chosen["structured_outputs"] = StructuredOutputsParams(structural_tag=tag)
        return SamplingParams(**chosen, detokenize=False, output_kind=RequestOutputKind.DELTA)


def without_stop_token(ids: Sequence[int], finish_reason: str | None) -> Sequence[int]:
    """vLLM's last ids include the token that it stopped on."""
    return ids[:-1] if finish_reason == "stop" else ids


def finish_for(finish_reason: str | None, usage: Usage) -> Finish:
    """The `Finish` for an engine's reason. Raises if the reason is a failure."""
    if finish_reason not in _FINISH_REASONS:
        raise StreamError(f"The engine ended the request early ({finish_reason}).", status=503)
    return Finish(_FINISH_REASONS[finish_reason], usage)


@contextmanager
def _our_errors() -> Iterator[None]:
    from vllm.exceptions import VLLMClientError, VLLMError
    from vllm.v1.engine.exceptions import EngineDeadError

    try:
        yield
    except EngineDeadError as error:
        raise StreamError("The engine has died; see the server's log.", status=503) from error
    except VLLMError as error:
        status = 400 if isinstance(error, VLLMClientError) else getattr(error, "http_status", 500)
        raise StreamError(str(error), status=int(status)) from error


def _import_vllm() -> ModuleType:
    vllm = require("vllm", "vllm")
    from vllm.platforms import current_platform

    if current_platform.is_unspecified():
        raise UsageError(
            "vLLM found no GPU that it can use. Check the driver with nvidia-smi. Without a GPU, "
            "use a token server elsewhere (streamkit serve --upstream URL), or replay recordings."
        )
    return vllm
