"""The server when requests, clients or the engine misbehave."""

import asyncio
import gc
import json
import logging
import threading

import anthropic
import openai
import pytest
from judge import accumulate, violations
from serving import PATHS, body, tool_loop, until
from toy_model import Model, client_of, for_chat

from streamkit import Finish, Start, StreamError, Text, UsageError
from streamkit.engines import Replay
from streamkit.server.app import create_app
from streamkit.server.response import PipelineResponse
from streamkit.stages import keep_alive, serialize

ANTHROPIC, CHAT, RESPONSES = PATHS
every_protocol = pytest.mark.parametrize("protocol", PATHS)
streamed_and_whole = pytest.mark.parametrize("stream", [True, False])


class Scripted(Model):
    """Gives each step's items, raises its error or waits for its event."""

    def __init__(self, *steps, **options):
        super().__init__("unused", **options)
        self.steps, self.error = steps, None

    async def items(self, prompt, sampling):
        for step in self.steps:
            if isinstance(step, asyncio.Event):
                await step.wait()
            elif isinstance(step, Exception):
                self.error = step
                raise step
            else:
                yield self.tokenizer.encode(step) if isinstance(step, str) else step

    async def check_health(self):
        if self.error:
            raise self.error


async def raw_request(client, path, payload, length=None):
    """A connection that has sent a request, and reads nothing unless asked to."""
    reader, writer = await asyncio.open_connection("127.0.0.1", client.base_url.port)
    data = json.dumps(payload).encode()
    head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length or len(data)}"
    writer.write(f"{head}\r\n\r\n".encode() + data)
    return reader, writer


@every_protocol
@streamed_and_whole
async def test_an_engines_refusal_is_a_status_in_the_protocols_shape(protocol, stream):
    async with client_of(Scripted(StreamError("Full.", status=503))) as client:
        response = await client.post(PATHS[protocol], json=body(protocol, stream=stream))
    assert response.status_code == 503
    assert response.json() == (
        {"type": "error", "error": {"type": "overloaded_error", "message": "Full."}}
        if protocol == ANTHROPIC
        else {"error": {"message": "Full.", "type": "server_error", "param": None, "code": None}}
    )


@streamed_and_whole
async def test_a_refusal_of_several_choices_is_a_status_too(stream):
    async with client_of(Scripted(StreamError("Full.", status=503))) as client:
        response = await client.post(PATHS[CHAT], json=body(CHAT, stream=stream, n=3))
    assert (response.status_code, response.json()["error"]["message"]) == (503, "Full.")


async def test_unknown_routes_and_broken_json_have_the_protocols_shape():
    async with client_of(Model("Hi.")) as client:
        missing = await client.post("/v1/messages/batches")
        wrong_method = await client.get(PATHS[CHAT])
        broken = [await client.post(PATHS[CHAT], content=data) for data in (b"{", b"[]", b"\xff")]
        marked = await client.post(
            PATHS[CHAT], content=b"\xef\xbb\xbf" + json.dumps(body(CHAT)).encode()
        )
    assert (missing.status_code, missing.json()["error"]["type"]) == (404, "not_found_error")
    assert wrong_method.status_code == 405
    assert [(r.status_code, "JSON" in r.json()["error"]["message"]) for r in broken] == [
        (400, True)
    ] * 3
    assert marked.status_code == 200


@every_protocol
async def test_overflow_is_told_in_the_words_that_make_agents_compact(protocol):
    errors = (anthropic.BadRequestError, openai.BadRequestError)
    async with client_of(Model("Hi.", context_length=50)) as client:
        with pytest.raises(errors, match=r"prompt is too long: \d+ tokens > 49 maximum") as error:
            await tool_loop(protocol, client.url, stream=True)
    assert protocol == ANTHROPIC or error.value.code == "context_length_exceeded"


@pytest.mark.parametrize(
    ("protocol", "beat"),
    [(ANTHROPIC, b"event: ping"), (CHAT, b": keep"), (RESPONSES, b"event: response.in_progress")],
)
async def test_heartbeats_flow_during_a_long_prefill(protocol, beat):
    prefilled = asyncio.Event()
    engine = Scripted(prefilled, Start(3), "Hi.", Finish())
    sse = b""
    async with (
        client_of(engine, heartbeat=0.01) as client,
        client.stream("POST", PATHS[protocol], json=body(protocol, stream=True)) as response,
    ):
        async for chunk in response.aiter_bytes():
            sse += chunk
            if sse.count(beat) >= 2:
                prefilled.set()
    assert violations(protocol, sse) == []
    assert accumulate(protocol, sse)["text"] == "Hi."


@every_protocol
async def test_an_engine_that_dies_ends_streams_with_an_error_and_fails_health(protocol):
    async with client_of(Scripted(Start(3), "Half", StreamError("Died."))) as client:
        assert (await client.get("/health")).status_code == 200
        response = await client.post(PATHS[protocol], json=body(protocol, stream=True))
        assert (await client.get("/health")).status_code == 503
    assert violations(protocol, response.content) == []
    assert accumulate(protocol, response.content)["end"] == "error"


@streamed_and_whole
@pytest.mark.parametrize("choices", [1, 3])
@pytest.mark.parametrize("said", [(), (Start(3), "Hi")], ids=["in prefill", "in the answer"])
async def test_a_disconnect_aborts_generation(stream, choices, said):
    engine = Scripted(*said, asyncio.Event())
    async with client_of(engine) as client:
        _, writer = await raw_request(client, PATHS[CHAT], body(CHAT, stream=stream, n=choices))
        await until(lambda: engine.running == choices)
        writer.close()
        await until(lambda: engine.running == 0)
        assert len(engine.prompts) == choices


class Endless(Model):
    """Without a token limit, it soon fills a socket that is not read."""

    def __init__(self):
        super().__init__("unused", model="m" * 2000)
        self.given = 0

    async def items(self, prompt, sampling):
        yield Start(1)
        while sampling.max_tokens is None:
            self.given += 1
            yield self.tokenizer.encode("<think>" * 50)
            await asyncio.sleep(0)
        yield Finish()


async def test_a_client_that_never_reads_gives_up_its_place():
    engine = Endless()
    async with client_of(engine, send_timeout=0.05, heartbeat=0.01, max_requests=1) as client:
        reader, writer = await raw_request(client, PATHS[CHAT], body(CHAT, stream=True))
        await until(lambda: engine.given and not engine.running)
        sent = await reader.read()
        writer.close()
        assert (await client.post(PATHS[CHAT], json=body(CHAT, max_tokens=1))).status_code == 200
    assert b"[DONE]" not in sent and not sent.endswith(b"\r\n0\r\n\r\n")


async def test_a_client_that_waits_for_the_engine_is_not_dropped():
    prefilled = asyncio.Event()
    engine = Scripted(Start(3), "Hi", prefilled, ".", Finish())
    async with client_of(engine, send_timeout=0.001) as client:
        asyncio.get_running_loop().call_later(0.1, prefilled.set)
        response = await client.post(PATHS[CHAT], json=body(CHAT, stream=True))
    assert accumulate(CHAT, response.content)["text"] == "Hi."


async def test_a_frame_waits_for_a_heartbeat_that_is_being_sent():
    beating, given, sending, sent = asyncio.Event(), asyncio.Event(), [], []

    async def events():
        await beating.wait()
        given.set()
        yield Text("Hi.")

    async def send(message):
        assert not sending
        sending.append(message)
        beating.set()
        await given.wait()
        sent.append(sending.pop().get("body", b""))

    names = {"model": "m", "id": "resp_1"}
    pipeline = serialize(RESPONSES, **names) | keep_alive(RESPONSES, 0.001, **names)
    await PipelineResponse(pipeline, events())({"type": "http"}, asyncio.Event().wait, send)
    assert violations(RESPONSES, b"".join(sent)) == []
    assert accumulate(RESPONSES, b"".join(sent))["text"] == "Hi."


async def test_a_send_that_fails_ends_the_response_quietly():
    async def send(message):
        raise OSError

    engine = Scripted(Start(3), asyncio.Event())
    response = PipelineResponse(serialize(ANTHROPIC, model="m"), engine.generate([], None))
    await response({"type": "http"}, asyncio.Event().wait, send)
    assert (len(engine.prompts), engine.running) == (1, 0)


@pytest.mark.parametrize("beats", [False, True])
async def test_a_disconnect_stops_a_source_that_never_waits(beats):
    words = (Text("Hi.") for _ in range(10_000))
    sent = []

    async def send(message):
        sent.append(message)

    async def receive():
        return {"type": "http.disconnect"}

    pipeline = serialize(CHAT, model="m")
    response = PipelineResponse(pipeline | keep_alive(CHAT) if beats else pipeline, words)
    await response({"type": "http"}, receive, send)
    assert len(sent) < 1000
    assert next(words, None) is None


async def test_no_object_outlives_its_request():
    async def objects_after(rounds):
        for protocol in [*PATHS] * rounds:
            for stream in True, False:
                await client.post(PATHS[protocol], json=body(protocol, stream=stream))
        gc.collect()
        return len(gc.get_objects())

    async with client_of(Replay(for_chat(), "Hi.")) as client:
        before = await objects_after(10)
        assert await objects_after(50) - before < 150  # half an object a request


async def test_a_client_that_does_not_read_stalls_no_one_else():
    engine = Endless()
    async with client_of(engine) as client:
        _, writer = await raw_request(client, PATHS[CHAT], body(CHAT, stream=True))
        await until(lambda: engine.given)
        given = 0
        while given != engine.given:  # until the server has stopped reading for that client
            given = engine.given
            other = await client.post(PATHS[CHAT], json=body(CHAT, max_tokens=1))
            assert other.status_code == 200
        assert engine.running == 1
        writer.transport.abort()
        await until(lambda: engine.running == 0)


async def test_tokenizing_a_long_prompt_stalls_no_one_else(monkeypatch):
    tokenizer, entered, others_served = for_chat(), threading.Event(), threading.Event()
    encode = type(tokenizer).__call__

    def held_up(self, text, **options):
        if len(text) > 100_000:
            entered.set()
            assert others_served.wait(30)
        return encode(self, text, **options)

    monkeypatch.setattr(type(tokenizer), "__call__", held_up)
    async with client_of(Model("Hi.", tokenizer=tokenizer)) as client:
        long = asyncio.create_task(client.post(PATHS[CHAT], json=body(CHAT, " is" * 200_000)))
        await until(entered.is_set)
        assert (await client.post(PATHS[CHAT], json=body(CHAT))).status_code == 200
        others_served.set()
        assert (await long).json()["usage"]["prompt_tokens"] > 200_000


async def test_the_key_guards_every_route_but_health():
    paths = [route.path for route in create_app(Model("Hi.")).routes] + ["/absent", "/x/health"]
    async with client_of(Model("Hi."), api_key="secret") as client:

        async def refused(**headers):
            answers = {path: await client.get(path, headers=headers) for path in paths}
            return {path for path, answer in answers.items() if answer.status_code == 401}

        guarded = set(paths) - {"/health"}
        assert await refused() == await refused(authorization="Bearer secre") == guarded
        assert await refused(**{"x-api-key": "é".encode()}) == guarded
        assert await refused(authorization="Bearer secret") == set()
        assert await refused(**{"x-api-key": "secret"}) == set()


@pytest.mark.parametrize("option", [{"api_key": ""}, {"heartbeat": 0}, {"send_timeout": -1}])
def test_a_setting_that_cannot_work_fails_at_start_up(option):
    with pytest.raises(UsageError, match=r"is empty|more than 0 seconds"):
        create_app(Model("Hi."), **option)


async def test_a_web_page_cannot_call_it_unless_allowed():
    page, engine = {"origin": "https://page.example"}, Model("Hi.")
    asks = page | {"access-control-request-method": "POST"}
    async with client_of(engine) as client:
        for answer in (
            await client.post(PATHS[CHAT], json=body(CHAT), headers=page),
            await client.post(PATHS[CHAT], json=body(CHAT), headers={"origin": "null"}),
            await client.options(PATHS[CHAT], headers=asks),
            await client.get("/metrics", headers={"host": "rebound.example:8000"}),
        ):
            assert answer.status_code == 403
            assert "access-control-allow-origin" not in answer.headers
    assert engine.prompts == []
    async with client_of(engine, allowed_origins=[page["origin"]], api_key="k") as client:
        assert (await client.options(PATHS[CHAT], headers=asks)).status_code == 200
        answer = await client.post(PATHS[CHAT], json=body(CHAT), headers=page | {"x-api-key": "k"})
    assert (answer.status_code, answer.headers["access-control-allow-origin"]) == (
        200,
        *page.values(),
    )


async def test_a_large_body_is_refused_without_being_read():
    async def chunks():
        for _ in range(3):
            yield b" " * 400

    async with client_of(Model("Hi."), max_body_bytes=1000) as client:
        reader, writer = await raw_request(client, PATHS[CHAT], {}, length=10**12)
        assert b" 413 " in await reader.readline()
        writer.close()
        undeclared = await client.post(PATHS[ANTHROPIC], content=chunks())
    assert undeclared.json()["error"] == {
        "type": "request_too_large",
        "message": "The body is larger than the limit of 1000 bytes.",
    }


async def test_a_body_that_never_comes_gives_up_its_place(monkeypatch):
    monkeypatch.setattr("streamkit.server.routes.BODY_SECONDS", 0.01)
    async with client_of(Model("Hi.")) as client:
        reader, writer = await raw_request(client, PATHS[CHAT], {}, length=100)
        assert b" 408 " in await reader.readline()
        writer.close()


@pytest.mark.parametrize(("depth", "status"), [(63, 200), (64, 400), (100_000, 400)])
async def test_nesting_is_limited(depth, status):
    deep = '{"a":' + "[" * depth + "]" * depth
    call = {"function": {"name": "f", "arguments": deep + "}"}}
    async with client_of(Model("Hi.")) as client:
        for answer in (
            await client.post(PATHS[CHAT], content=f"{deep},{json.dumps(body(CHAT))[1:]}"),
            await client.post(
                PATHS[CHAT], json={"messages": [{"role": "assistant", "tool_calls": [call]}]}
            ),
        ):
            assert answer.status_code == status
            assert status == 200 or "limit of 64 levels" in answer.text


async def test_concurrent_requests_are_limited():
    go = asyncio.Event()
    engine = Scripted(Start(1), go, Finish())
    async with client_of(engine, max_requests=2) as client:

        def post():
            return asyncio.create_task(client.post(PATHS[CHAT], json=body(CHAT, stream=True)))

        admitted = [post(), post()]
        await until(lambda: engine.running == 2)
        refused = await post()
        assert (refused.status_code, "limit of 2 requests" in refused.text) == (503, True)
        assert (await client.get("/health")).status_code == 200
        go.set()
        assert [(await answer).status_code for answer in admitted] == [200, 200]
        assert (await post()).status_code == 200


async def test_no_prompt_or_key_is_logged(caplog):
    caplog.set_level(logging.DEBUG)
    template = "{% if 'raise' in messages[0].content %}{{ raise_exception(messages) }}{% endif %}x"
    engine = Model('<tool_call>{"name": "f", "arguments": {"PRIVATE": ', "PRIVATE")
    tools = [{"function": {"name": "f"}}]
    async with client_of(engine, api_key="PRIVATE", format="hermes", chat_template=template) as c:
        answers = [
            await c.post(PATHS[CHAT], json=request, headers={"x-api-key": key})
            for request, key in [
                (body(CHAT, "PRIVATE", tools=tools), "PRIVATE"),
                (body(CHAT, "PRIVATE"), "PRIVATE"),
                (body(CHAT, "PRIVATE raise"), "PRIVATE"),
                (body(CHAT, "PRIVATE", n="PRIVATE"), "PRIVATE"),
                (body(CHAT, "PRIVATE"), "PRIVATE, but wrong"),
            ]
        ]
    assert [answer.status_code for answer in answers] == [500, 200, 400, 400, 401]
    assert "malformed_tool_call" in caplog.text
    assert "PRIVATE" not in caplog.text


async def test_a_request_cannot_supply_a_template():
    engine, template = Model("Hi."), "{{ 6 * 7 }}"
    steering = {"chat_template": template, "messages": [], "add_generation_prompt": False}
    request = body(CHAT, template, chat_template=template, chat_template_kwargs=steering)
    async with client_of(engine) as client:
        await client.post(PATHS[CHAT], json=request)
    assert engine.prompt == f"<|im_start|>user\n{template}<|im_end|>\n<|im_start|>assistant\n"
