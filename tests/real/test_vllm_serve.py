"""Our plugin inside `vllm serve`, and two workers with that same server as their upstream."""

import sys
from pathlib import Path

import httpx2
import psutil
import pytest
from harness import (
    ENGINE_FLAGS,
    MODEL,
    TIER,
    check_disconnect_aborts,
    check_tool_loop,
    every_protocol,
    figure,
    streamed_and_whole,
)
from judge import accumulate
from serving import PATHS, QUESTION, TOOLS, body, call, process, serve

from streamkit.engines import connect

pytestmark = pytest.mark.skipif(TIER == "cpu", reason="`vllm serve` needs the official package")

KEY = "secret"
CHAT = "openai-chat"


@pytest.fixture(scope="module")
def vllm(script, tmp_path_factory):
    command = [Path(sys.executable).with_name("vllm"), "serve", MODEL, "--host", "127.0.0.1"]
    log = tmp_path_factory.mktemp("vllm") / "log"
    plugins = {"VLLM_PLUGINS": "streamkit,scripted"}
    with process([*command, *ENGINE_FLAGS, "--api-key", KEY], log, **plugins) as server:
        yield server


@pytest.fixture(scope="module")
def workers(vllm, tmp_path_factory):
    log = tmp_path_factory.mktemp("workers") / "log"
    options = ["--upstream", vllm.url, "--workers", 2]
    with serve(MODEL, *options, log=log, STREAMKIT_UPSTREAM_KEY=KEY) as server:
        yield server


@every_protocol
@streamed_and_whole
async def test_the_plugin_serves_a_tool_loop(vllm, script, protocol, stream):
    before = await figure(vllm.url, "streamkit_requests_total")
    await check_tool_loop(script, protocol, vllm.url, stream, KEY)
    assert await figure(vllm.url, "streamkit_requests_total") == before + 2


@every_protocol
def test_the_plugin_is_under_vllms_key(vllm, protocol):
    assert httpx2.post(vllm.url + PATHS[protocol], json=body(protocol)).status_code == 401


@every_protocol
@streamed_and_whole
async def test_workers_serve_a_tool_loop(workers, script, protocol, stream):
    before = await figure(workers.url, "streamkit_requests_total")
    await check_tool_loop(script, protocol, workers.url, stream)
    assert await figure(workers.url, "streamkit_requests_total") == before + 2


@streamed_and_whole
@pytest.mark.parametrize("front", ["vllm", "workers"])
async def test_a_disconnect_aborts(request, vllm, script, front, stream):
    await check_disconnect_aborts(script, request.getfixturevalue(front).url, vllm.url, stream, KEY)


def test_the_upstream_takes_a_forced_call_and_its_refusal_is_a_400(workers, script):
    script(call(city="Paris"))
    url, request = workers.url + PATHS[CHAT], body(CHAT, tools=TOOLS[CHAT], tool_choice="required")
    [choice] = httpx2.post(url, json=request, timeout=120).json()["choices"]
    assert choice["finish_reason"] == "tool_calls"
    schema = {"type": "json_schema", "json_schema": {"schema": {"$ref": "#/absent"}}}
    refused = httpx2.post(url, json=body(CHAT, stream=True, response_format=schema), timeout=120)
    assert refused.status_code == 400


async def test_the_upstream_tells_its_context_length_and_renders(vllm, script):
    engine = await connect(vllm.url, script.tokenizer, api_key=KEY)
    assert str(engine.context_length) == ENGINE_FLAGS[ENGINE_FLAGS.index("--max-model-len") + 1]
    options = {"tools": TOOLS[CHAT], "add_generation_prompt": True}
    assert "get_weather" in script.tokenizer.decode(await engine.render(QUESTION, **options))


def test_the_upstreams_death_ends_streams_with_an_error_and_fails_health(vllm, workers, script):
    """Last, because it kills the module's vLLM."""
    script("la ", ends=False, delay=0.01)
    request = body(CHAT, "Count to 500.", stream=True)
    with httpx2.stream("POST", workers.url + PATHS[CHAT], json=request, timeout=60) as response:
        for child in psutil.Process(vllm.pid).children():
            child.kill()
        assert accumulate(CHAT, response.read())["end"] == "error"
    assert httpx2.get(f"{workers.url}/health", timeout=60).status_code == 503
