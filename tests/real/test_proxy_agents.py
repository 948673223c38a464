"""The real opencode and Codex CLI on broken streams: directly, and through the proxy."""

import asyncio
import json
import os

import agents
import pytest
from serving import listening
from starlette.requests import Request
from starlette.responses import Response
from streams import CASES, written

from streamkit import Text
from streamkit.server.proxy import proxy_app

pytestmark = pytest.mark.skipif("AGENTS" not in os.environ, reason="run make test-agents")


class BrokenOnce:
    """Answers with a broken stream, and then with text. The agent lacks its tools, so none runs."""

    def __init__(self, name):
        self.case = CASES[name]
        self.requests = []

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            self.requests.append(await Request(scope, receive).json())
            done = written(self.case["protocol"], Text("Done."))
            sse = self.case["sse"] if len(self.requests) == 1 else done
            await Response(sse, media_type="text/event-stream")(scope, receive, send)


async def test_the_agent_opencode_fails_on_text_in_a_tool_block(tmp_path):
    async with listening(upstream := BrokenOnce("a-seed-001")) as url:
        with pytest.raises(AssertionError, match="text part 1 not found"):
            await asyncio.to_thread(agents.opencode, url, "dummy", tmp_path, "anthropic")
    assert len(upstream.requests) == 1


async def test_the_agent_opencode_makes_both_calls_through_the_proxy(tmp_path):
    upstream = BrokenOnce("a-seed-001")
    async with listening(upstream) as behind, listening(proxy_app(behind)) as url:
        await asyncio.to_thread(agents.opencode, url, "dummy", tmp_path, "anthropic")
    *_, calls, results = upstream.requests[1]["messages"]
    assert [block["tool_use_id"] for block in results["content"]] == ["toolu_1", "toolu_2"]
    assert all(name in json.dumps(calls) for name in ("get_weather", "get_news"))


@pytest.mark.parametrize("proxied", [False, True])
async def test_the_agent_codex_finds_a_call_in_the_final_output_only_by_proxy(tmp_path, proxied):
    upstream = BrokenOnce("r-call-only-in-final")
    async with listening(upstream) as behind, listening(proxy_app(behind)) as url:
        await asyncio.to_thread(agents.codex, url if proxied else behind, "dummy", tmp_path, "m")
    replayed = [item.get("name") for item in upstream.requests[-1]["input"]]
    assert ("get_weather" in replayed) == proxied
