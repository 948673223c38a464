"""The ASGI middleware, over a socket."""

import asyncio
import runpy
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest
from judge import accumulate, violations
from replies import PROTOCOLS
from serving import PATHS, TOOLS, call, listening, until
from starlette.responses import Response
from streams import CASES, frames_of, written
from upstreams import Upstream, forever

from streamkit import Text, UsageError
from streamkit.server.middleware import SanitizeMiddleware

BROKEN = {
    "anthropic": "a-seed-001",
    "openai-chat": "c-no-index",
    "openai-responses": "r-bare-deltas",
}
CUT = {"anthropic": "a-cut-in-text", "openai-chat": "c-cut-in-text", "openai-responses": "r-cut"}


@asynccontextmanager
async def client_of(app, **options):
    async with (
        listening(SanitizeMiddleware(app, **options)) as url,
        httpx2.AsyncClient(base_url=url, trust_env=False) as client,
    ):
        yield client


async def answer(app, path, method="POST", json=None, **options):
    transport = httpx2.ASGITransport(SanitizeMiddleware(app, **options), raise_app_exceptions=False)
    async with httpx2.AsyncClient(transport=transport, base_url="http://test") as client:
        return await client.request(method, path, json=json)


@pytest.mark.parametrize("path", ["its own", "/elsewhere"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_finds_the_protocol_by_the_path_or_the_first_event(protocol, path):
    case, repairs = CASES[BROKEN[protocol]], []
    sse = b": hello\n\n" + case["sse"]
    app = Upstream(*(sse[at : at + 50] for at in range(0, len(sse), 50)))
    path = PATHS[protocol] if path == "its own" else path
    mended = (await answer(app, path, on_repair=repairs.append)).content
    assert violations(protocol, mended) == []
    assert accumulate(protocol, mended) == case["expect"]
    assert mended.count(b": hello") == 1
    assert repairs


async def test_a_stream_sent_whole_loses_its_content_length():
    app = Response(CASES["c-no-done"]["sse"], media_type="text/event-stream")
    async with client_of(app) as client:
        assert (await client.post("/v1/chat/completions")).content.endswith(b"[DONE]\n\n")


@pytest.mark.parametrize(
    ("method", "path", "upstream"),
    [
        ("POST", "/v1/messages", Upstream(b'{"a":', b"1}", headers={"content-type": "text/json"})),
        ("POST", "/v1/messages", Upstream(b"data: no", status=500)),
        ("GET", "/v1/responses", Upstream(b'data: {"type":"response.x","id":1}\n\n')),
        ("POST", "/v1/completions", Upstream(b'data: {"choices":[{"te', b'xt":"a"}]}\n\n', b"x")),
        ("POST", "/mcp", Upstream(b": hi\n\nevent: message\r\ndata: {}\r\n\r\n", b"data: {\n\n")),
        ("POST", "/chat", Upstream(b'data: {"event":{"type":"message_start","message":{}}}\n\n')),
        ("POST", "/chat", Upstream(b"data: never", b" ended")),
    ],
)
async def test_leaves_other_traffic_alone(method, path, upstream):
    response = await answer(upstream, path, method)
    assert (response.status_code, response.content) == (upstream.status, b"".join(upstream.chunks))


async def test_another_stream_gets_no_heartbeat_and_may_be_silent():
    app = Upstream(b"data: 1\n\ndata: 2\n\n", lambda: asyncio.sleep(0.05), b"data: 3\n\n")
    response = await answer(app, "/mcp", keep_alive=0.005, stall_timeout=0.01)
    assert response.content == b"data: 1\n\ndata: 2\n\ndata: 3\n\n"


async def test_an_apps_tasks_write_in_turn_and_may_be_cancelled():
    read, sent = asyncio.Event(), []

    async def app(scope, receive, send):
        headers = [(b"content-type", b"text/event-stream")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        part = {"type": "http.response.body", "more_body": True}
        writes = [asyncio.create_task(send(part | {"body": b"data: %d\n\n" % n})) for n in range(4)]
        await asyncio.sleep(0)
        writes[0].cancel()  # as it sends
        writes[2].cancel()  # as it waits
        read.set()
        await asyncio.wait(writes, timeout=30)

    async def send(message):
        if "body" in message:
            await read.wait()
            sent.append(message["body"])

    await SanitizeMiddleware(app)({"type": "http", "method": "POST", "path": "/mcp"}, forever, send)
    assert sent == [b"data: 1\n\n", b"data: 3\n\n"]


async def test_text_is_passed_on_before_the_next_chunk_exists():
    first, text, *rest = frames_of(CASES["c-no-done"]["sse"])
    seen = asyncio.Event()
    async with (
        client_of(Upstream(first, text, seen.wait, *rest)) as client,
        client.stream("POST", "/v1/chat/completions") as response,
    ):
        async for chunk in response.aiter_bytes():
            if b"It rains." in chunk:
                seen.set()
    assert seen.is_set()


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_an_app_that_crashes_ends_as_an_error_without_its_message(protocol):
    app = Upstream(CASES[CUT[protocol]]["sse"], KeyError("a secret"))
    sse = (await answer(app, PATHS[protocol])).content
    assert violations(protocol, sse) == []
    assert accumulate(protocol, sse)["end"] == "error"
    assert b"KeyError" in sse
    assert b"a secret" not in sse


async def test_an_app_whose_stream_cannot_be_mended_is_stopped():
    app = Upstream(CASES["a-spliced-retry"]["sse"], forever)
    async with client_of(app) as client:
        sse = (await client.post("/v1/messages")).content
        await until(lambda: not app.open)
    assert accumulate("anthropic", sse)["end"] == "error"


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_beats_and_then_gives_up_on_a_silent_app(protocol):
    app = Upstream(CASES[CUT[protocol]]["sse"], forever)
    async with client_of(app, keep_alive=0.005, stall_timeout=0.1) as client:
        sse = (await client.post(PATHS[protocol])).content
        await until(lambda: not app.open)
    assert violations(protocol, sse) == []
    assert any(beat in sse for beat in (b"ping", b": keep-alive", b"response.in_progress"))
    assert b"sent nothing for 0.1 s" in sse


@pytest.mark.parametrize(
    ("reads", "app_waits"),
    [(1, True), (2, True), (2, False)],
    ids=["not the stream", "not a stall's error", "not the error of an app that stopped"],
)
async def test_a_client_that_stops_reading_is_dropped(reads, app_waits):
    stopped, sent = [], []

    async def app(scope, receive, send):
        headers = [(b"content-type", b"text/event-stream")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        body = CASES["a-cut-in-text"]["sse"]
        try:
            await send({"type": "http.response.body", "body": body, "more_body": True})
            if app_waits:
                await forever()
        finally:
            stopped.append(True)

    async def send(message):
        sent.append(message)
        if len(sent) > reads:
            await forever()

    scope = {"type": "http", "method": "POST", "path": "/v1/messages"}
    await asyncio.wait_for(SanitizeMiddleware(app, stall_timeout=0.02)(scope, forever, send), 30)
    assert (stopped, len(sent)) == ([True], reads + 1)


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_recovers_markup_with_the_tools_of_the_request(protocol):
    app = Upstream(written(protocol, Text("<think>Hm.</think>"), Text(call(city="Oslo"))))
    request = {"tools": [*TOOLS[protocol], {"type": "web_search"}]}
    response = await answer(app, PATHS[protocol], json=request, format="hermes")
    assert accumulate(protocol, response.content) == {
        "reasoning": "Hm.",
        "text": "",
        "calls": [{"name": "get_weather", "arguments": {"city": "Oslo"}}],
        "end": "tool",
    }


async def test_several_choices_are_sanitized_but_not_rewritten():
    sse = CASES["c-ok-n2"]["sse"]
    response = await answer(Upstream(sse), "/v1/chat/completions", json={"n": 2}, format="hermes")
    assert response.content == sse


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"format": "nope"}, "nope"),
        ({"protocol": "nope"}, "anthropic"),
        ({"start": "text"}, "format"),
        ({"keep_alive": -1}, "more than 0"),
        ({"fromat": "hermes"}, "fromat"),
    ],
)
def test_a_wrong_option_is_refused_at_once(options, words):
    with pytest.raises(UsageError, match=words):
        SanitizeMiddleware(Upstream(), **options)


async def test_the_example():
    app = runpy.run_path(str(Path(__file__).parents[1] / "examples/sanitize_middleware.py"))["app"]
    async with listening(app) as url, httpx2.AsyncClient(trust_env=False) as client:
        raw, mended = [await client.post(f"{url}{at}/v1/messages") for at in ("/raw", "")]
    assert violations("anthropic", raw.content) == ["A5: text_delta on a tool_use block"]
    assert violations("anthropic", mended.content) == []
    assert len(accumulate("anthropic", mended.content)["calls"]) == 2
