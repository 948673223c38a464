"""Heartbeats and the stall timeout, on asyncio and trio."""

import anyio
import pytest
from judge import accumulate, violations
from replies import PROTOCOLS
from streams import CASES, frames_of, payloads_of

from streamkit import Finish, Text, UsageError
from streamkit.stages import encode_sse, keep_alive, parse_sse, sanitize, serialize, stall_timeout

backends = pytest.mark.parametrize("backend", ["asyncio", "trio"])
BEATS = {"anthropic": b"event: ping", "openai-chat": b": keep-alive"}


async def collect(pipeline, source):
    async with pipeline.stream(source) as chunks:
        return b"".join([chunk async for chunk in chunks])


def with_a_beat_before_each(items, pipeline, backend):
    """Give each item only after a heartbeat has come out, so that no test depends on timing."""

    async def main():
        sent, silent = [], anyio.Semaphore(0)

        async def source():
            for item in items:
                seen = len(sent)
                while len(sent) < seen + 6:  # more than one item's own frames
                    await silent.acquire()
                yield item

        async with pipeline.stream(source()) as chunks:
            async for chunk in chunks:
                sent.append(chunk)
                silent.release()
        return b"".join(sent)

    return anyio.run(main, backend=backend)


@backends
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_beats_legally_before_and_between_frames(protocol, backend):
    names = {"model": "m", "id": "resp_1"}
    pipeline = serialize(protocol, **names) | keep_alive(protocol, 0.001, **names) | encode_sse()
    sse = with_a_beat_before_each([Text("It "), Text("rains."), Finish()], pipeline, backend)
    assert sse.startswith(BEATS.get(protocol, b"event: response.created"))
    assert violations(protocol, sse) == []
    assert accumulate(protocol, sse)["text"] == "It rains."


def test_keeps_the_id_of_another_servers_response():
    case = CASES["r-ok-full"]
    protocol = case["protocol"]
    pipeline = parse_sse() | sanitize(protocol) | keep_alive(protocol, 0.001) | encode_sse()
    sse = with_a_beat_before_each([*frames_of(case["sse"]), b""], pipeline, "asyncio")
    assert sse.startswith(b": keep-alive")
    assert violations(protocol, sse) == []
    assert accumulate(protocol, sse) == case["expect"]
    assert {p["response"]["id"] for p in payloads_of(sse) if "response" in p} == {"resp_1"}


@pytest.mark.parametrize("name", ["a-ok-pings", "c-ok-usage", "r-ok-full"])
async def test_a_lively_stream_is_unchanged(name):
    case = CASES[name]
    pipeline = parse_sse() | keep_alive(case["protocol"]) | encode_sse()
    assert await collect(pipeline, [case["sse"]]) == case["sse"]


@backends
def test_leaving_closes_the_source_and_reads_little_ahead(backend):
    made, closed = [], []

    async def endless():
        try:
            while True:
                made.append(1)
                yield Text("a")
        finally:
            closed.append(True)

    async def main():
        pipeline = serialize("anthropic", model="m") | keep_alive("anthropic")
        with pytest.raises(KeyError):
            async with pipeline.stream(endless()) as frames:
                await anext(frames)
                await anyio.wait_all_tasks_blocked()
                raise KeyError

    anyio.run(main, backend=backend)
    assert closed == [True]
    assert len(made) < 100


async def test_a_failure_before_it_reaches_the_reader():
    async def failing():
        yield b": hello\n\n"
        raise KeyError

    with pytest.raises(KeyError):
        await collect(parse_sse() | keep_alive("anthropic") | encode_sse(), failing())


@backends
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_stall_ends_as_the_protocols_error(protocol, backend):
    async def stuck():
        yield Text("It ra")
        await anyio.sleep_forever()

    pipeline = stall_timeout(0.02) | serialize(protocol, model="m") | keep_alive(protocol, 0.002)
    sse = anyio.run(collect, pipeline | encode_sse(), stuck(), backend=backend)
    assert violations(protocol, sse) == []
    assert accumulate(protocol, sse)["end"] == "error"
    assert b"sent nothing for 0.02 s" in sse


def test_run_says_to_use_stream():
    with pytest.raises(UsageError, match="stream"):
        list((parse_sse() | keep_alive("anthropic")).run([b""]))
