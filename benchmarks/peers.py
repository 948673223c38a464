"""The peers' own serving code, with only the engine replaced by a list of token ids."""

import importlib
import importlib.abc
import importlib.machinery
import os
import sys
from functools import cache
from types import SimpleNamespace
from unittest.mock import MagicMock

from dialects import markers

from streamkit.formats import FORMATS
from streamkit.formats.templates import each

os.environ.setdefault("VLLM_LOGGING_LEVEL", "CRITICAL")
os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")

BASE_TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
VLLM_PARSERS = {
    "hermes": ("qwen3", "hermes"),
    "qwen3-coder": ("qwen3", "qwen3_coder"),
    "deepseek-v4": ("deepseek_v4", "deepseek_v4"),
    "inkling": ("inkling", "inkling"),
}


@cache
def tokenizer_for(name):
    """A real byte-level vocabulary in which each of the format's markers is one token."""
    from transformers import AddedToken, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(BASE_TOKENIZER, model_max_length=10**9)
    tokenizer.add_tokens([AddedToken(marker, normalized=False) for marker in markers(name)])
    ends = [end for end in each(FORMATS[name].ends) if "{" not in end]
    tokenizer.add_tokens(ends[:1], special_tokens=True)  # as every model's own vocabulary has it
    return tokenizer


def finish_now(coroutine):
    """Run a coroutine that never waits, so that no event loop is timed."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    raise RuntimeError("the stream suspended")


def vllm_chat(job):
    """A function that runs one request through vLLM's detokenizer and chat handler."""
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.outputs import CompletionOutput, RequestOutput
    from vllm.v1.engine.detokenizer import IncrementalDetokenizer

    server = _vllm_server(job.format)
    tokenizer = server.renderer.tokenizer
    switches = dict.fromkeys(("enable_thinking", "thinking"), bool(job.reply["reasoning"]))
    messages = [{"role": "user", "content": "Hi"}]
    request = ChatCompletionRequest(
        model="m", messages=messages, stream=True, tools=job.tools, tool_choice="auto"
    )
    request = server._make_parser(request, tokenizer, switches).adjust_request(request)
    sampling = request.to_sampling_params(len(job.ids) + 1, {})
    prompt = tokenizer.encode("Hi")
    steps = [*job.steps, [tokenizer.eos_token_id]]

    async def engine():
        started = SimpleNamespace(request_id="r", prompt_token_ids=prompt, sampling_params=sampling)
        detokenizer = IncrementalDetokenizer.from_new_request(tokenizer, started)
        for ids in steps:
            last = ids is steps[-1]
            detokenizer.update(ids, last)
            text = detokenizer.get_next_output_text(last, True)
            output = CompletionOutput(
                0, text, ids, None, None, finish_reason="stop" if last else None
            )
            yield RequestOutput("r", None, prompt, None, [output], last)

    async def respond():
        arguments = request, engine(), "chatcmpl-r", "m", [], tokenizer, SimpleNamespace()
        frames = server.chat_completion_stream_generator(*arguments, chat_template_kwargs=switches)
        return [frame.encode() async for frame in frames]

    return lambda: finish_now(respond())


@cache
def _vllm_server(name):
    from vllm.entrypoints.openai.chat_completion.serving import OpenAIServingChat
    from vllm.tokenizers.hf import get_cached_tokenizer

    reasoning, tool = VLLM_PARSERS[name]
    config = SimpleNamespace(model_type="other", architectures=[])
    engine = MagicMock()
    engine.renderer.tokenizer = get_cached_tokenizer(tokenizer_for(name))
    engine.model_config = SimpleNamespace(
        model="m",
        hf_config=config,
        hf_text_config=config,
        hf_overrides={},
        generation_config="auto",
        get_diff_sampling_param=dict,
    )
    server = OpenAIServingChat(
        engine,
        MagicMock(),
        "assistant",
        online_renderer=MagicMock(),
        request_logger=None,
        reasoning_parser=reasoning,
        tool_parser=tool,
        enable_auto_tools=True,
    )
    server.system_fingerprint = None
    return server


def deepseek_recipe(job):
    """The same for DeepSeek's Rust pipeline, in which only the framing is Python."""
    import deepseek_recipe as recipe

    vocabulary = _recipe_vocabulary(job.tokenizer)
    request = recipe.ConversationRequest(recipe.Conversation(), recipe.ModelVersion.DeepseekV4Pro)
    thinks = bool(job.reply["reasoning"])
    steps = [ids for ids in [job.steps[0][thinks:], *job.steps[1:]] if ids]  # less `<think>`
    start = recipe.ThinkingInitialStage.ReasoningStart if thinks else None

    def run():
        options = recipe.ParsingOptions(parse_tool_calls=True, thinking_initial_stage=start)
        writer = recipe.ChatCompletionRequest.chunk_generator(request, "r", "m")
        stream = recipe.StreamProcessor(writer, options, vocabulary)
        chunks = (
            chunk for ids in steps for chunk in stream.push(recipe.InferenceChunk.tokens(ids))
        )
        frames = [f"data: {chunk.to_json()}\n\n".encode() for chunk in chunks]
        last = stream.push(recipe.InferenceChunk.finish(recipe.InferenceFinishReason.Stop))
        return frames + [f"data: {chunk.to_json()}\n\n".encode() for chunk in last]

    return run


@cache
def _recipe_vocabulary(tokenizer):
    from deepseek_recipe import Tokenizer

    return Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())


class _Absent(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Stands in for GPU and image packages that SGLang imports but its parsers never call."""

    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] in ("triton", "torchvision"):
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def exec_module(self, module):
        def anything(name):
            if name.startswith("__"):
                raise AttributeError(name)
            return MagicMock()

        module.__version__, module.__getattr__ = "3.0.0", anything


def import_sglang():
    """Make SGLang importable without a GPU."""
    for name in ("torch._inductor.compile_fx", "transformers.modeling_utils", "vllm.tool_parsers"):
        importlib.import_module(name)  # these must see the packages as absent
    sys.meta_path.append(_Absent())
    from sglang.srt.runtime_context import get_context

    get_context().override_server_args(device="cpu").install()
