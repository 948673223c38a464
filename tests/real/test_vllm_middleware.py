"""The sanitizer as middleware inside `vllm serve`, on vLLM's own endpoints and parsers."""

import json
import sys
from pathlib import Path

import httpx2
import pytest
from harness import ENGINE_FLAGS, MODEL, check_disconnect_aborts, every_protocol, scripted_only
from judge import accumulate, violations
from serving import PATHS, TOOLS, body, call, process

pytestmark = scripted_only

RULES = {"anthropic": "A9", "openai-chat": "C7", "openai-responses": "R7"}

# The way to give the middleware options. This one also steps aside unless it is asked.
RECOVERING = """
from streamkit.server.middleware import SanitizeMiddleware

class Recovering(SanitizeMiddleware):
    def __init__(self, app):
        super().__init__(app, format="hermes")

    async def __call__(self, scope, receive, send):
        asked = scope.get("query_string") == b"recover"
        await (super().__call__ if asked else self.app)(scope, receive, send)
"""


@pytest.fixture(scope="module")
def vllm(script, tmp_path_factory):
    folder = tmp_path_factory.mktemp("middleware")
    (folder / "recovering.py").write_text(RECOVERING)
    command = [Path(sys.executable).with_name("vllm"), "serve", MODEL, "--host", "127.0.0.1"]
    command += [*ENGINE_FLAGS, "--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
    command += ["--middleware", "streamkit.server.middleware.SanitizeMiddleware"]
    command += ["--middleware", "recovering.Recovering"]
    environment = {"VLLM_PLUGINS": "scripted", "PYTHONPATH": str(folder)}
    environment["LOG_LEVEL"] = "WARNING"  # a dependency of vLLM hides all but errors
    with process(command, folder / "log", **environment) as server:
        server.log = folder / "log"
        yield server


def ask(vllm, protocol, query=""):
    request = body(protocol, model=MODEL, tools=TOOLS[protocol], stream=True, max_tokens=200)
    sse = httpx2.post(vllm.url + PATHS[protocol] + query, json=request, timeout=120).content
    assert violations(protocol, sse) == []
    return accumulate(protocol, sse)


@every_protocol
def test_calls_come_through(vllm, script, protocol):
    script(f"Checking.\n{call(city='Paris')}\n{call(city='Rome')}")
    cities = [made["arguments"]["city"] for made in ask(vllm, protocol)["calls"]]
    assert cities == ["Paris", "Rome"]


@every_protocol
def test_half_a_call_is_not_reported_as_a_whole_one(vllm, script, protocol):
    script(call(city="Paris and Rome")[:-20])
    got = ask(vllm, protocol)
    assert (got["calls"], got["end"]) == ([], "length")
    assert f"breaks {RULES[protocol]}" in vllm.log.read_text()


@every_protocol
@pytest.mark.parametrize(
    "arguments", ['{"city": "a\nb"}', json.dumps(json.dumps({"city": "a\nb"}))]
)
def test_arguments_that_vllm_passes_on_unreadable_are_mended(vllm, script, protocol, arguments):
    script(f'<tool_call>\n{{"name": "get_weather", "arguments": {arguments}}}\n</tool_call>')
    assert ask(vllm, protocol)["calls"] == [{"name": "get_weather", "arguments": {"city": "a\nb"}}]


@every_protocol
def test_think_tags_that_vllm_leaves_in_the_text_are_recovered(vllm, script, protocol):
    script(f"<think>Look it up.</think>{call(city='Paris')}")
    assert "<think>" in ask(vllm, protocol)["text"]
    got = ask(vllm, protocol, "?recover")
    assert (got["reasoning"], got["text"], got["end"]) == ("Look it up.", "", "tool")


def test_a_plain_completion_is_left_alone(vllm, script):
    script("Hello.")
    request = {"model": MODEL, "prompt": "Hi", "stream": True}
    sse = httpx2.post(f"{vllm.url}/v1/completions", json=request, timeout=120).text
    assert '"object":"text_completion"' in sse
    assert '"delta"' not in sse


async def test_a_disconnect_still_aborts(vllm, script):
    await check_disconnect_aborts(script, vllm.url, vllm.url, stream=True)
