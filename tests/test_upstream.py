"""The upstream engines, before servers that send what the real ones do. tests/real has those."""

import asyncio
import json
import socket
from contextlib import aclosing, asynccontextmanager

import pytest
from serving import PATHS, TOOLS, body, call, free_port, listening, until
from starlette.applications import Starlette
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route
from toy_model import client_of, shared_tokenizer

from streamkit import Control, Decoding, Finish, Start, StreamError, Usage, UsageError
from streamkit.engines import Sampling, connect


@asynccontextmanager
async def upstream(owner, events, status=200, health=lambda: 200, **options):
    """An engine before a server that answers with `events`. `seen` has the requests' bodies."""
    seen, sending = [], []

    async def send_events():
        sending.append(True)
        try:
            for event in events:
                if isinstance(event, asyncio.Event):
                    await event.wait()
                else:
                    yield f"data: {json.dumps(event)}\n\n"
        finally:
            sending.pop()

    async def generate(request):
        seen.append(await request.json())
        if status != 200:
            return JSONResponse(events[0], status)
        return StreamingResponse(send_events(), media_type="text/event-stream")

    def models(request):
        length = {} if owner == "llamacpp" else {"max_model_len": 1000}
        allowed = request.headers.get("authorization") == "Bearer key"
        return JSONResponse(
            {"data": [{"id": "m", "owned_by": owner, **length}]}, 200 if allowed else 401
        )

    path = {"vllm": "/v1/completions", "sglang": "/generate", "llamacpp": "/completion"}[owner]
    routes = [
        Route(path, generate, methods=["POST"]),
        Route("/v1/models", models),
        Route("/health", lambda _: JSONResponse({}, health())),
        Route("/props", lambda _: JSONResponse({"default_generation_settings": {"n_ctx": 1000}})),
    ]
    async with listening(Starlette(routes=routes)) as url:
        engine = await connect(f"{url}/v1/", shared_tokenizer(), api_key="key", **options)
        engine.url, engine.seen, engine.sending = url, seen, sending
        yield engine


async def items_of(engine, sampling=None):
    return [item async for item in engine.generate([5, 6], sampling or Sampling())]


def vllm(ids, reason=None):
    return {"choices": [{"index": 0, "token_ids": ids, "finish_reason": reason}]}


def sglang(ids, count, **ending):
    meta = {"completion_tokens": count, "cached_tokens": 1, "finish_reason": ending or None}
    return {"output_ids": ids, "meta_info": meta}


def llama(content, ids, count, stop_type=None):
    end = {"stop_type": stop_type, "timings": {"cache_n": 1}} if stop_type else {}
    return {"content": content, "tokens": ids, "tokens_predicted": count, "stop": bool(end), **end}


USAGE = {"completion_tokens": 4, "prompt_tokens_details": {"cached_tokens": 1}}


@pytest.mark.parametrize(
    ("owner", "events"),
    [
        ("vllm", [vllm([7]), vllm([8, 9, 1], "stop"), {"choices": [], "usage": USAGE}]),
        ("sglang", [sglang([7], 1), sglang([7, 8, 9, 1], 4, type="stop", matched=1)]),
        ("sglang", [sglang([7], 1), sglang([8, 9, 1], 4, type="stop", matched=1)]),
    ],
    ids=["vllm", "cumulative sglang", "incremental sglang"],
)
async def test_ids_come_once_and_without_the_stop_token(owner, events):
    async with upstream(owner, events) as engine:
        start, *rest = await items_of(engine)
    assert (engine.model, engine.context_length, start.prompt_tokens) == ("m", 1000, 2)
    assert rest == [[7], [8, 9], Finish("stop", Usage(2, 4, 1))]


async def test_llama_cpp_gives_text_and_control_tokens_but_not_the_last():
    events = [llama("🌧", [9], 3), llama("", [0], 4), llama("", [1], 5), llama("", [], 5, "eos")]
    async with upstream("llamacpp", events) as engine:
        start, decoding, *texts, finish = await items_of(engine)
    assert (start, finish) == (Start(2), Finish("stop", Usage(2, 5, 1)))
    assert decoding == Decoding(frozenset({"<|im_start|>", "<|im_end|>"}), 5)
    assert [(type(text), text) for text in texts] == [(str, "🌧"), (Control, "<|im_start|>")]


async def test_the_server_reads_calls_from_an_engine_of_text():
    events = [llama(call(city="Paris"), [9], 20), llama("", [], 21, "eos")]
    async with upstream("llamacpp", events) as engine, client_of(engine) as client:
        request = body("anthropic", tools=TOOLS["anthropic"])
        message = (await client.post(PATHS["anthropic"], json=request)).json()
    assert message["content"][0]["input"] == {"city": "Paris"}


@pytest.mark.parametrize(
    ("owner", "expected"),
    [
        ("vllm", {"max_tokens": 998, "seed": 3, "repetition_penalty": 1.1}),
        ("sglang", {"max_new_tokens": 998, "sampling_seed": 3, "repetition_penalty": 1.1}),
        ("llamacpp", {"n_predict": 998, "seed": 3, "repeat_penalty": 1.1}),
    ],
)
async def test_parameters_have_each_servers_names_and_fit_its_context(owner, expected):
    async with upstream(owner, []) as engine:
        with pytest.raises(StreamError, match="ended before the answer did"):
            await items_of(engine, Sampling(max_tokens=5000, seed=3, repetition_penalty=1.1))
    [sent] = engine.seen
    assert expected.items() <= sent.get("sampling_params", sent).items()


@pytest.mark.parametrize(
    ("event", "status", "ours", "message"),
    [
        ({"error": {"message": "Bad schema.", "code": 400}}, 200, 400, "Bad schema."),
        ({"error": {"message": "Bad id."}}, 400, 400, "Bad id."),
        ({"object": "error", "message": "Bad seed."}, 400, 400, "Bad seed."),
        ({"error": "Unauthorized"}, 401, 502, "status 401"),
        ({"error": {"message": "Full.", "code": 503}}, 503, 503, "status 503"),
        ({"surprise": 1}, 200, 502, "not as expected"),
    ],
)
async def test_a_failure_becomes_ours(event, status, ours, message):
    async with upstream("vllm", [event], status) as engine:
        with pytest.raises(StreamError, match=message) as failure:
            await items_of(engine)
    assert failure.value.status == ours


async def test_a_stream_that_stops_short_is_no_success():
    async with upstream("vllm", [vllm([7])]) as engine:
        with pytest.raises(StreamError, match="ended before the answer did"):
            await items_of(engine)


@pytest.mark.parametrize(
    ("said", "health"), [([], 503), ([vllm([7])], 200)], ids=["in prefill", "in the answer"]
)
async def test_an_upstream_that_hangs_fails_and_is_left(said, health):
    events = [*said, asyncio.Event()]
    async with upstream("vllm", events, health=lambda: health, stall_timeout=0.05) as engine:
        with pytest.raises(StreamError, match="did not answer in time") as failure:
            await items_of(engine)
        await until(lambda: not engine.sending)
    assert failure.value.status == 504


async def test_a_request_waits_in_the_queue_of_a_healthy_upstream():
    probes = []

    class Queue(asyncio.Event):
        async def wait(self):
            await until(lambda: len(probes) > 5)  # longer than the stall timeout

    def health():
        probes.append(True)
        return 503 if len(probes) == 2 else 200

    async with (
        upstream("vllm", [Queue(), vllm([7])], health=health, stall_timeout=1) as engine,
        aclosing(engine.generate([5])) as stream,
    ):
        assert await anext(stream) == Start(1)


async def test_a_slow_reader_is_no_silence_of_the_upstream():
    read = asyncio.Event()
    end = {"choices": [], "usage": {"completion_tokens": 2}}
    events = [vllm([7]), read, vllm([8], "length"), end]
    async with upstream("vllm", events, stall_timeout=0.2) as engine:
        stream = engine.generate([5])
        assert [await anext(stream), await anext(stream)] == [Start(1), [7]]
        await asyncio.sleep(0.3)
        read.set()
        assert [item async for item in stream] == [[8], Finish("length", Usage(1, 2))]


async def test_an_upstream_that_never_takes_the_request_fails():
    async with upstream("vllm", [], stall_timeout=0.05) as engine:
        engine.context_length = None
    with (
        socket.create_server(("127.0.0.1", int(engine.url.rpartition(":")[2]))),
        pytest.raises(StreamError, match="did not answer in time"),
    ):
        await anext(engine.generate([100_000] * 3_000_000))  # more than the sockets hold


async def test_leaving_closes_the_connection():
    async with upstream("vllm", [vllm([7]), asyncio.Event()]) as engine:
        async with aclosing(engine.generate([5])) as stream:
            await anext(stream)
            assert engine.sending
        await until(lambda: not engine.sending)


async def test_health_is_the_upstreams():
    async with upstream("vllm", []) as engine:
        await engine.check_health()
    with pytest.raises(StreamError, match="connection to the upstream failed"):
        await engine.check_health()


async def test_a_wrong_url_or_key_is_told_without_the_password():
    async with upstream("vllm", []) as engine:
        with pytest.raises(UsageError, match="status 401"):
            await connect(engine.url, engine.tokenizer)
    for url in (f"http://user:PRIVATE@127.0.0.1:{free_port()}", "no url"):
        with pytest.raises(UsageError, match="Check that it is running") as error:
            await connect(url, engine.tokenizer)
        assert "PRIVATE" not in str(error.value)
