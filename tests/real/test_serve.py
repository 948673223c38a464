"""`streamkit serve`, with vLLM in its process."""

import json
import os

import agents
import httpx2
import psutil
import pytest
from harness import (
    ENGINE_FLAGS,
    MODEL,
    check_disconnect_aborts,
    check_tool_loop,
    every_protocol,
    model_only,
    scripted_only,
    streamed_and_whole,
)
from judge import accumulate, violations
from serving import CITY, PATHS, TOOLS, body, call, serve
from test_server import CLAUDE_CODE

KEY = "secret"
with_agents = pytest.mark.skipif("AGENTS" not in os.environ, reason="run make test-agents")


@pytest.fixture(scope="module")
def server(script, tmp_path_factory):
    log = tmp_path_factory.mktemp("serve") / "log"
    with serve(MODEL, *ENGINE_FLAGS, "--api-key", KEY, log=log) as server:
        server.log = log
        yield server


def posting(server, protocol, request):
    url, request = server.url + PATHS[protocol], request | {"stream": True, "temperature": 0}
    return httpx2.stream("POST", url, json=request, headers={"x-api-key": KEY}, timeout=300)


def answer_to(server, protocol, request):
    with posting(server, protocol, request) as response:
        sse = response.read()
    assert response.status_code == 200, sse
    assert violations(protocol, sse) == []
    return accumulate(protocol, sse)


@every_protocol
@streamed_and_whole
async def test_the_sdks_finish_a_tool_loop(server, script, protocol, stream):
    await check_tool_loop(script, protocol, server.url, stream, KEY)


@scripted_only
def test_a_request_shaped_as_claude_codes_is_answered(server, script):
    script("Done.")
    assert answer_to(server, "anthropic", CLAUDE_CODE)["text"] == "Done."


@scripted_only
@with_agents
@pytest.mark.parametrize(
    ("model", "said"),
    [
        ("m", call("exec_command", cmd="echo $((6*7))")),
        # For this name Codex sends a custom tool, inside a namespace, as an input item.
        ("gpt-6-sol", call("exec", input='await tools.exec_command({cmd: "echo $((6*7))"})')),
    ],
    ids=["function", "custom"],
)
def test_the_agent_codex_finishes_a_tool_loop(server, script, tmp_path, model, said):
    script(f"<think>Look.</think>{said}", "All done.")
    items = agents.codex(server.url, KEY, tmp_path, model)
    shown = [
        item.get("text") or item["aggregated_output"] for item in items if "message" not in item
    ]
    assert shown == ["Look.", "42\n", "All done."]


@scripted_only
@with_agents
@pytest.mark.parametrize("sdk", ["openai-compatible", "anthropic"])
def test_the_agent_opencode_finishes_a_tool_loop(server, script, tmp_path, sdk):
    (note := tmp_path / "note.txt").write_text("Buy milk.")
    script(f"<think>Look.</think>{call('read', filePath=str(note))}", "All done.")
    parts = agents.opencode(server.url, KEY, tmp_path, sdk)
    [result] = [part["state"] for part in parts if part["type"] == "tool"]
    assert (result["status"], "Buy milk." in result["output"]) == ("completed", True)
    assert [part["text"] for part in parts if "text" in part] == ["Look.", "All done."]


@model_only
@pytest.mark.parametrize(
    ("protocol", "choice"),
    [
        ("anthropic", {"type": "tool", "name": "get_weather"}),
        ("openai-chat", {"type": "function", "function": {"name": "get_weather"}}),
        ("openai-responses", "required"),
    ],
)
def test_a_tool_choice_forces_a_call_that_the_model_would_not_make(server, protocol, choice):
    request = body(protocol, "Say hello to me.", tools=TOOLS[protocol])
    assert answer_to(server, protocol, request)["calls"] == []
    answer = answer_to(server, protocol, request | {"tool_choice": choice})
    assert [(c["name"], list(c["arguments"])) for c in answer["calls"]] == [
        ("get_weather", ["city"])
    ]


@model_only
def test_a_tool_choice_of_none_stops_a_call_that_the_model_would_make(server):
    request = body("openai-chat", "What is the weather in Paris?", tools=TOOLS["openai-chat"])
    answer = answer_to(server, "openai-chat", request | {"tool_choice": "none", "max_tokens": 20})
    assert (answer["calls"], "<tool_call>" in answer["text"]) == ([], False)


@model_only
def test_a_json_schema_shapes_the_answer(server):
    schema = {"type": "json_schema", "schema": CITY | {"additionalProperties": False}}
    request = body("anthropic", "What is the capital of France?", output_config={"format": schema})
    assert json.loads(answer_to(server, "anthropic", request)["text"]) == {"city": "Paris"}


def test_a_schema_that_the_engine_cannot_compile_is_a_400(server):
    schema = {"type": "json_schema", "schema": {"$ref": "#/absent"}}
    with posting(server, "anthropic", body("anthropic", output_format=schema)) as response:
        assert response.status_code == 400


@streamed_and_whole
async def test_a_disconnect_aborts(server, script, stream):
    await check_disconnect_aborts(script, server.url, server.url, stream, KEY)


@scripted_only
def test_sigterm_drains_and_then_stops_the_engine(server, script):
    """Last, because it stops the module's server."""
    script("la " * 30, delay=0.03)
    children = psutil.Process(server.pid).children(recursive=True)
    with posting(server, "anthropic", body("anthropic", "PRIVATE")) as response:
        server.terminate()
        assert accumulate("anthropic", response.read())["end"] == "stop"
    server.wait(60)
    _, alive = psutil.wait_procs(children, timeout=30)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
    assert not {"PRIVATE", KEY} & set(server.log.read_text().split())
