"""The local engine, on a real model. `make test-local` runs these."""

import anthropic
import anyio
import pytest
import torch
from notebooks import execute, text_of
from serving import serve

from streamkit import Finish, Start, StreamError, Usage, UsageError
from streamkit.engines import LocalEngine, Sampling
from streamkit.engines.local import PROMPT_SLICE

MODEL = "ibm-granite/granite-4.0-350m"
WEATHER = {
    "name": "get_weather",
    "description": "Get the current weather in a city.",
    "input_schema": {"type": "object", "properties": {"city": {"type": "string"}}},
}


@pytest.fixture(scope="module")
def engine():
    return LocalEngine.from_model(MODEL)


@pytest.fixture
def passes(engine):
    """Grows by one with each pass of the model."""
    made = []
    with engine.network.register_forward_hook(lambda *_: made.append(True)):
        yield made


def prompt_of(engine, question):
    messages = [{"role": "user", "content": question}]
    return engine.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


async def ids_of(engine, prompt, **sampling):
    stream = engine.generate(prompt, Sampling(**sampling))
    return [item[0] async for item in stream if isinstance(item, list)]


@pytest.mark.parametrize("penalty", [1.0, 1.5])
async def test_it_writes_what_transformers_own_loop_does(engine, penalty):
    prompt = prompt_of(engine, "Tell a story. " * 70)
    assert len(prompt) > PROMPT_SLICE
    options = {"max_new_tokens": 10, "do_sample": False, "repetition_penalty": penalty}
    expected = engine.network.generate(torch.tensor([prompt]), **options)[0, len(prompt) :]
    ours = await ids_of(engine, prompt, temperature=0, max_tokens=10, repetition_penalty=penalty)
    assert ours == expected.tolist()


async def test_the_stop_token_is_counted_and_not_given(engine):
    bias = {engine.tokenizer.eos_token_id: 100.0}
    items = [item async for item in engine.generate([5, 6], Sampling(logit_bias=bias))]
    assert items == [Start(2), Finish("stop", Usage(2, 1))]


async def test_the_limit_ends_a_turn_as_length(engine):
    sampling = Sampling(max_tokens=2, logit_bias={7: 100.0})
    items = [item async for item in engine.generate([5], sampling)]
    assert items == [Start(1), [7], [7], Finish("length", Usage(1, 2))]


@pytest.mark.parametrize("penalty", ["presence_penalty", "frequency_penalty"])
async def test_a_penalty_counts_the_output(engine, penalty):
    bias = {7: 200.0, 8: 100.0}
    assert await ids_of(engine, [7], max_tokens=2, logit_bias=bias, **{penalty: 150.0}) == [7, 8]


async def test_a_seed_holds_beside_other_requests(engine):
    prompt, results = prompt_of(engine, "Invent a long name."), {}

    async def sample(name, seed):
        options = {"temperature": 1.5, "top_k": 50, "top_p": 0.99, "min_p": 0.001}
        results[name] = await ids_of(engine, prompt, seed=seed, max_tokens=8, **options)

    await sample("alone", 1)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(sample, "beside", 1)
        tasks.start_soon(sample, "other", 2)
    assert results["alone"] == results["beside"] != results["other"]


async def test_closing_stops_the_model(engine, passes):
    stream = engine.generate([5], Sampling(logit_bias={7: 100.0}))
    assert [await anext(stream) for _ in range(3)] == [Start(1), [7], [7]]
    await stream.aclose()
    await anyio.sleep(0.3)
    assert len(passes) == 2


async def test_cancelling_stops_it_inside_a_long_prompt(engine, passes):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(ids_of, engine, [5] * 20 * PROMPT_SLICE)
        while not passes:
            await anyio.sleep(0.01)
        tasks.cancel_scope.cancel()
    assert len(passes) < 20


@pytest.mark.parametrize(
    ("prompt", "sampling", "message"),
    [
        ([5] * 40_000, Sampling(), "prompt is too long"),
        ([], Sampling(), "at least 1 token"),
        ([5], Sampling(max_tokens=0), "at least 1 token"),
        ([5], Sampling(logit_bias={10**9: 1}), "not a token id"),
        ([5], Sampling(top_p=7), "top_p"),
        ([5], Sampling(structural_tag="{}"), "cannot use structural_tag"),
        ([5], Sampling(extra={"beams": 2}), "cannot use beams"),
    ],
)
async def test_a_bad_request_is_refused_before_the_start(engine, prompt, sampling, message):
    with pytest.raises(StreamError, match=message) as refusal:
        await anext(engine.generate(prompt, sampling))
    assert refusal.value.status == 400


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(UsageError, match="Cannot load"):
        LocalEngine.from_model(str(tmp_path))


def test_streamkit_serve_makes_a_real_call(tmp_path):
    with serve(MODEL, "--local", log=tmp_path / "log") as served:
        client = anthropic.Anthropic(base_url=served.url, api_key="none")
        messages = [{"role": "user", "content": "What is the weather in Paris?"}]
        request = {"model": MODEL, "max_tokens": 60, "messages": messages, "tools": [WEATHER]}
        with client.messages.stream(**request, extra_body={"temperature": 0}) as stream:
            [call] = stream.get_final_message().content
    assert (call.name, call.input) == ("get_weather", {"city": "Paris"})


def test_the_notebooks_live_cells():
    shown = text_of(execute("compose", live_model=True))
    assert "Masked\nanswer: 'The capital of France is █████" in shown
    assert """call get_weather: '{"city": "Paris"}'""" in shown
    assert all(f"seed {seed}\nanswer" in shown for seed in range(3))
