"""`VLLMEngine` and the example server, on one vLLM in this process."""

import json
import os
import runpy
import signal
from contextlib import aclosing
from pathlib import Path

import anthropic
import anyio
import httpx2
import openai
import psutil
import pytest
import pytest_asyncio
from harness import ENGINE_FLAGS, MODEL, model_only, scripted_only
from prometheus_client import REGISTRY
from serving import QUESTION, TOOLS, call, listening, until

from streamkit import Finish, Start, StreamError, Usage
from streamkit.engines import Sampling, VLLMEngine

pytestmark = pytest.mark.asyncio(loop_scope="module")

ENDLESS = Sampling(extra={"ignore_eos": True})


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def engine(script):
    engine = VLLMEngine.from_command_line(MODEL, ENGINE_FLAGS)
    yield engine
    await engine.aclose()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def example(engine):
    make_app = runpy.run_path(Path(__file__).parents[2] / "examples/server.py")["make_app"]
    async with listening(make_app(engine, "hermes")) as url:
        yield url


def reported(name, **labels):
    """A figure that vLLM's scheduler, in its own process, has reported."""
    return REGISTRY.get_sample_value(f"vllm:{name}", {"model_name": MODEL, "engine": "0", **labels})


class Abort:
    """Tells an abort from a request that ran to its end."""

    def __init__(self):
        self.ended = self._ended()

    def _ended(self):
        return [reported("request_success_total", finished_reason=r) for r in ("stop", "length")]

    async def began(self):
        await until(lambda: reported("num_requests_running") == 1)

    async def was_seen(self):
        await until(lambda: reported("num_requests_running") == 0)
        return self._ended() == self.ended


async def anthropic_calls(url, question=QUESTION):
    client = anthropic.AsyncAnthropic(base_url=url, api_key="none")
    request = {"model": "m", "max_tokens": 200, "extra_body": {"temperature": 0}}
    async with client.messages.stream(messages=question, tools=TOOLS["anthropic"], **request) as s:
        message = await s.get_final_message()
    assert message.stop_reason == "tool_use"
    return [(block.name, block.input) for block in message.content if block.type == "tool_use"]


async def openai_calls(url, question=QUESTION):
    client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none")
    request = {"model": "m", "max_tokens": 200, "temperature": 0, "tools": TOOLS["openai-chat"]}
    async with client.chat.completions.stream(messages=question, **request) as stream:
        [choice] = (await stream.get_final_completion()).choices
    assert choice.finish_reason == "tool_calls"
    return [(c.function.name, json.loads(c.function.arguments)) for c in choice.message.tool_calls]


@scripted_only
@pytest.mark.parametrize("calls_from", [anthropic_calls, openai_calls])
async def test_the_sdks_get_parallel_calls(example, script, calls_from):
    script(f"<think>Two cities.</think>{call(city='Paris')}\n{call(city='東京 🗼')}", delay=0.002)
    assert await calls_from(example) == [
        ("get_weather", {"city": "Paris"}),
        ("get_weather", {"city": "東京 🗼"}),
    ]


@model_only
@pytest.mark.parametrize("calls_from", [anthropic_calls, openai_calls])
async def test_a_real_model_makes_an_unforced_call(example, calls_from):
    assert await calls_from(example) == [("get_weather", {"city": "Paris"})]


@scripted_only
async def test_ids_come_without_the_stop_token(engine, script):
    *said, _ = script("Rain 🌧 in 北京.")
    start, *lists, finish = [item async for item in engine.generate([5, 6, 7])]
    assert [id for ids in lists for id in ids] == said
    assert (start, finish) == (Start(3), Finish("stop", Usage(3, len(said) + 1)))


async def test_vllm_keeps_no_figures_but_its_metrics(engine):
    assert [type(kept).__name__ for kept in engine.llm.logger_manager.stat_loggers] == [
        "BatchedMetrics"
    ]


async def test_every_step_is_counted_by_a_requests_end(engine, script):
    script("la ", ends=False)
    before = reported("generation_tokens_total")
    sampling = Sampling(max_tokens=30, extra={"ignore_eos": True})
    *_, finish = [item async for item in engine.generate([5, 6, 7], sampling)]
    assert reported("generation_tokens_total") - before == finish.usage.output_tokens == 30


async def test_steps_are_counted_while_a_request_runs(engine, script):
    script("la ", ends=False, delay=0.02)
    before = reported("generation_tokens_total")
    async with aclosing(engine.generate([5, 6, 7], ENDLESS)) as items:
        await anext(items)
        await until(lambda: reported("generation_tokens_total") > before)
        assert reported("num_requests_running") == 1


async def test_a_repeated_prompt_is_counted_as_cached(engine, script):
    script("la ", ends=False)
    sampling = Sampling(max_tokens=2, extra={"ignore_eos": True})
    prompt = list(range(1000, 1400))
    first, second = [[item async for item in engine.generate(prompt, sampling)] for _ in range(2)]
    assert first[-1] == Finish("length", Usage(400, 2))
    assert second[0].cached_tokens == second[-1].usage.cached_tokens >= 256


@pytest.mark.parametrize(
    ("prompt", "sampling", "cause"),
    [
        ([5] * 40_000, Sampling(), r"prompt is too long: 40000 tokens > \d+ maximum"),
        ([], Sampling(), "empty"),
        ([10**7], Sampling(), "vocabulary"),
        ([5], Sampling(top_p=2), "top_p"),
        ([5], Sampling(structural_tag='{"type": "nonsense"}'), "grammar"),
    ],
    ids=["long", "empty", "id", "sampling", "tag"],
)
async def test_a_refusal_comes_before_the_start(engine, prompt, sampling, cause):
    with pytest.raises(StreamError, match=cause) as refusal:
        await anext(engine.generate(prompt, sampling))
    assert refusal.value.status == 400


async def test_a_refusal_reaches_the_sdk_as_a_status(example):
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        await anthropic_calls(example, [{"role": "user", "content": "la " * 40_000}])


async def test_closing_aborts(engine, script):
    script("la ", ends=False, delay=0.01)
    abort = Abort()
    async with aclosing(engine.generate([5], ENDLESS)) as stream:
        await anext(stream)
        await abort.began()
    assert await abort.was_seen()


async def test_anyio_cancellation_aborts(engine, script):
    script("la ", ends=False, delay=0.01)
    abort = Abort()

    async def read():
        async for _ in engine.generate([5], ENDLESS):
            pass

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(read)
        await abort.began()
        tasks.cancel_scope.cancel()
    assert await abort.was_seen()


async def test_a_disconnect_aborts(example, script):
    script("la ", ends=False, delay=0.01)
    abort = Abort()
    body = {"messages": [{"role": "user", "content": "Count to 500."}], "temperature": 0}
    async with (
        httpx2.AsyncClient(timeout=60) as client,
        client.stream("POST", f"{example}/v1/messages", json=body) as response,
    ):
        assert response.status_code == 200
        await abort.began()
    assert await abort.was_seen()


async def test_the_renderer_gives_the_templates_ids(engine):
    options = {"tools": TOOLS["openai-chat"], "add_generation_prompt": True}
    expected = engine.tokenizer.apply_chat_template(QUESTION, return_dict=False, **options)
    assert await engine.render(QUESTION, **options) == expected


async def test_death_ends_open_streams_and_fails_the_health_check(engine, script):
    """Last, because it kills the module's engine."""
    script("la ", ends=False, delay=0.01)
    await engine.check_health()
    stream = engine.generate([5], ENDLESS)
    await anext(stream)
    [core] = [child for child in psutil.Process().children() if "EngineCor" in child.name()]
    os.kill(core.pid, signal.SIGKILL)
    with pytest.raises(StreamError, match="died"):
        async for _ in stream:
            pass
    with pytest.raises(StreamError, match="died"):
        await engine.check_health()
