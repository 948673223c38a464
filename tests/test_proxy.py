"""The proxy, between real sockets."""

import asyncio
import gzip
import sys
from contextlib import asynccontextmanager

import httpx2
import pytest
from judge import accumulate, violations
from serving import PATHS, free_port, listening, until
from streams import CASES
from upstreams import EVENT_STREAM, Upstream, forever, sdk_calls

from streamkit import UsageError
from streamkit.server import proxy
from streamkit.server.proxy import proxy_app


@asynccontextmanager
async def proxied(upstream, prefix="", **options):
    async with (
        listening(upstream) as behind,
        listening(proxy_app(behind + prefix, **options)) as url,
        httpx2.AsyncClient(base_url=url, trust_env=False) as client,
    ):
        yield client


async def raw_request(client, head):
    reader, writer = await asyncio.open_connection(client.base_url.host, client.base_url.port)
    writer.write(head + b"\r\nconnection: close\r\n\r\n")
    reply = await reader.read()
    writer.close()
    return reply


@pytest.mark.parametrize("name", ["a-index-gap", "c-all-index-0", "r-no-output-index"])
async def test_the_sdks_get_the_calls_of_a_broken_stream(name):
    case = CASES[name]
    async with proxied(Upstream(case["sse"])) as client:
        names = await sdk_calls(case["protocol"], str(client.base_url).rstrip("/"))
    assert names == [call["name"] for call in case["expect"]["calls"]]


async def test_passes_on_the_request_and_the_answer():
    headers = {"content-type": "application/json", "retry-after": "7", "set-cookie": "a=b"}
    upstream = Upstream(b'{"error": ', b"1}", status=429, headers=headers)
    sent = {"x-api-key": "k", "authorization": "Bearer t", "connection": "x-hop", "x-hop": "1"}
    async with proxied(upstream, "/base/") as client:
        response = await client.put("/v1/a%2Fb?beta=true&q=%20+", content=b"body", headers=sent)
        client.cookies.clear()
        await client.get("/")
    (request, body), (second, _) = upstream.requests
    assert (request.method, body) == ("PUT", b"body")
    assert request.scope["raw_path"] == b"/base/v1/a%2Fb"
    assert request.scope["query_string"] == b"beta=true&q=%20+"
    assert (request.headers["x-api-key"], request.headers["authorization"]) == ("k", "Bearer t")
    assert "x-hop" not in request.headers
    assert "cookie" not in second.headers
    assert (response.status_code, response.content) == (429, b'{"error": 1}')
    assert response.headers["retry-after"] == "7"


async def test_a_web_page_reaches_the_upstream_only_if_allowed():
    upstream = Upstream(b"{}", headers={"content-type": "application/json"})
    async with proxied(upstream, allow_origins=["https://mine.example"]) as client:
        for origin, status in ("https://other.example", 403), ("https://mine.example", 200):
            response = await client.post("/v1/messages", headers={"origin": origin})
            assert response.status_code == status
    assert len(upstream.requests) == 1


async def test_only_ever_calls_its_upstream():
    other = Upstream()
    async with listening(other) as elsewhere:
        upstream = Upstream(status=307, headers={"location": elsewhere})
        host = elsewhere.removeprefix("http://").encode()
        async with proxied(upstream, "/base") as client:
            for target in (b"/", b"//%s/" % host, b"http://%s/" % host, b"/@%s/" % host):
                reply = await raw_request(client, b"GET %s HTTP/1.1\r\nhost: %s" % (target, host))
                assert reply.startswith((b"HTTP/1.1 307", b"HTTP/1.1 400"))
            reply = await raw_request(client, b"GET /%2e%2e/admin HTTP/1.1\r\nhost: localhost")
    assert reply.startswith(b"HTTP/1.1 400")
    assert not other.requests


async def test_mends_a_compressed_stream():
    case = CASES["a-seed-001"]
    upstream = Upstream(
        gzip.compress(case["sse"]), headers=EVENT_STREAM | {"content-encoding": "gzip"}
    )
    async with proxied(upstream) as client:
        response = await client.post("/v1/messages")
    assert "content-encoding" not in response.headers
    assert violations("anthropic", response.content) == []
    assert accumulate("anthropic", response.content) == case["expect"]


@pytest.mark.parametrize("answers", [True, False])
async def test_closes_the_upstream_when_the_client_leaves(answers):
    waiting = []

    async def silent(scope, receive, send):
        if scope["type"] == "http":
            waiting.append(True)
            if answers:
                await send({"type": "http.response.start", "status": 200, "headers": []})
            while (await receive())["type"] != "http.disconnect":
                pass
            waiting.clear()

    async with proxied(silent) as client:
        asking = asyncio.create_task(client.post("/v1/messages"))
        await until(lambda: waiting)
        asking.cancel()
        await until(lambda: not waiting)
    assert asking.cancelled()


@pytest.mark.parametrize("name", ["a-cut-in-call", "c-cut-in-text", "r-cut"])
async def test_an_upstream_that_dies_ends_as_an_error(name):
    case = CASES[name]
    async with proxied(Upstream(case["sse"], lambda: asyncio.sleep(0.01), KeyError())) as client:
        sse = (await client.post(PATHS[case["protocol"]])).content
    assert violations(case["protocol"], sse) == []
    assert accumulate(case["protocol"], sse)["end"] == "error"
    assert b"broke off" in sse


async def test_a_cut_body_is_not_passed_off_as_whole():
    upstream = Upstream(b'{"a"', KeyError(), headers={"content-type": "application/json"})
    async with proxied(upstream) as client:
        with pytest.raises(httpx2.TransportError):
            await client.post("/v1/messages")


async def test_a_stalled_upstream_is_closed():
    upstream = Upstream(CASES["a-cut-in-text"]["sse"], forever)
    async with proxied(upstream, stall_timeout=0.05) as client:
        sse = (await client.post("/v1/messages")).content
        await until(lambda: not upstream.open)
    assert b"sent nothing" in sse


async def test_only_a_stream_must_have_its_status_in_time():
    asked, late = [], asyncio.Event()

    async def slow(scope, receive, send):
        if scope["type"] == "http":
            asked.append(True)
            await late.wait()
            await Upstream(b"{}", headers={})(scope, receive, send)

    async with proxied(slow, stall_timeout=0.05) as client:
        whole = asyncio.create_task(client.post("/v1/messages", json={"x": '"stream": true'}))
        await until(lambda: asked)
        streamed = await client.post("/v1/messages", json={"stream": True})
        late.set()
        assert (await whole).content == b"{}"
    assert (streamed.status_code, streamed.json()["type"]) == (504, "error")


async def test_a_request_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(proxy, "MAX_REQUEST", 10)
    upstream = Upstream()
    async with proxied(upstream) as client:
        response = await client.post("/v1/messages", content=b"x" * 11)
    assert (response.status_code, response.json()["error"]["type"]) == (413, "request_too_large")
    assert not upstream.requests


@pytest.mark.parametrize(
    "url", ["localhost:80", "ftp://127.0.0.1", "http://u:p@127.0.0.1", "http://["]
)
def test_a_wrong_upstream_is_refused(url):
    with pytest.raises(UsageError, match="upstream"):
        proxy_app(url)


async def test_the_command_answers_502_for_an_upstream_that_is_down():
    port = free_port()
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "streamkit", "proxy", "--port", str(port)),
        *("--upstream", f"http://127.0.0.1:{free_port()}"),
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        await process.stderr.readuntil(b"running on http://127.0.0.1:")
        async with httpx2.AsyncClient(trust_env=False) as client:
            response = await client.post(f"http://127.0.0.1:{port}/v1/messages?key=secret")
    finally:
        process.terminate()
        _, log = await process.communicate()
    assert (response.status_code, response.json()["type"]) == (502, "error")
    assert b"secret" not in log + response.content
