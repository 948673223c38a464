"""The load that proxy_faults.py and server_faults.py put on a server before the mock upstream."""

import asyncio
import random
import re
import resource
import sys
import time
from collections import Counter
from itertools import islice
from pathlib import Path
from statistics import quantiles

import aiohttp
import psutil
from mock_upstream import request_for

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from judge import violations
from serving import PATHS, process, until

STREAMS = 1000
# In MB. Resident memory moves with the phases of the collector and the allocator.
RESIDENT_NOISE, LIVE_NOISE = 4, 1
PROTOCOLS = list(PATHS)
DELTAS = {
    protocol: re.compile(rb'"%s":"([^"]*)"' % field)
    for protocol, field in zip(PATHS, (b"text", b"content", b"delta"), strict=True)
}


def mock_process(folder, **environment):
    """Runs the mock upstream. From then on, every process may have thousands of sockets."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(8192, most_files), most_files))
    command = [sys.executable, Path(__file__).with_name("mock_upstream.py")]
    return process(command, Path(folder, "mock"), **environment)


def client():
    """It drops an idle connection before the server does, so that none is met as it closes."""
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2))


async def stream(session, url, number, count, seconds, habit="reads"):
    """How one stream ended. Its words must be its own, in order, and its frames legal."""
    protocol, sse = PROTOCOLS[number % 3], b""
    rng = random.Random(number)
    # A tokenizer caches up to 10,000 words in each thread, so the prompts differ but share words.
    tag = "s" + ".".join(str(number))
    request = request_for(tag, count, seconds)
    if protocol == "openai-responses":
        request["input"] = request["messages"]
    async with session.post(url + PATHS[protocol], json=request) as response:
        assert response.status == 200, await response.text()
        async for chunk in response.content.iter_any():
            sse += chunk
            if habit == "leaves" and rng.random() < 0.2:
                response.close()
                return "left"
            if habit == "dawdles":
                await asyncio.sleep(rng.random())
    words = b"".join(DELTAS[protocol].findall(sse)).split()
    assert words == [f"{tag}-{at}".encode() for at in range(len(words))]
    assert violations(protocol, sse) == []
    if b'"error":{' in sse:
        return "error"
    assert len(words) == count, "a false success"
    return "whole"


def megabytes(server):
    return psutil.Process(server.pid).memory_info().rss / 1e6


async def open_at(session, upstream):
    async with session.get(f"{upstream.url}/health") as response:
        return (await response.json())["open"]


async def crowd(session, server, upstream):
    habits = [("reads", "dawdles", "leaves", "reads")[n % 4] for n in range(STREAMS)]
    runs = [stream(session, server.url, n, 100, 0.1, habit) for n, habit in enumerate(habits)]
    ends = Counter(await asyncio.gather(*runs))
    left_over = await open_at(session, upstream)
    print(f"{STREAMS} streams: {dict(ends)}; {left_over} left upstream; {megabytes(server):.0f} MB")
    assert not ends["error"]
    assert not left_over


async def latency(session, server, direct_url, direct_request):
    """From a one-word request to its end, at the upstream and through the server in turn."""
    direct, through = [], []
    ways = [
        (direct_url, direct_request, direct),
        (server.url + PATHS["anthropic"], request_for("s", 1), through),
    ]
    for url, request, samples in ways * 1000:
        start = time.perf_counter()
        async with session.post(url, json=request, raise_for_status=True) as response:
            await response.read()
        samples.append((time.perf_counter() - start) * 1e3)
    for name, at in ("median", 49), ("99th percentile", 98):
        near, far = (quantiles(samples, n=100)[at] for samples in (direct, through))
        print(f"a one-word request, {name}: {near:.2f} ms direct, {far:.2f} through the server")


async def memory(session, server, requests, heap=None):
    """Fails if the server grows after the first fifth, in which its bounded caches must fill.

    No two requests are alike. `heap` gives the live bytes, which show a far smaller leak.
    """
    numbers = iter(range(requests))

    async def ask():
        for number in islice(numbers, requests // 100):
            assert await stream(session, server.url, number, 2, 0) == "whole"

    resident, live = [], []
    for _ in range(5):
        await asyncio.gather(*(ask() for _ in range(20)))
        resident.append(megabytes(server))
        if heap:
            live.append(await heap(server) / 1e6)
    for name, sizes, noise in ("resident", resident, RESIDENT_NOISE), ("live", live, LIVE_NOISE):
        if sizes:
            figures = ", ".join(f"{size:.2f}" for size in sizes)
            print(f"MB {name} after each fifth of {requests} requests: {figures}")
            assert sizes[-1] - sizes[0] < noise, "memory is not flat"


async def kill(session, server, upstream):
    runs = asyncio.gather(*(stream(session, server.url, n, 600, 0.2) for n in range(STREAMS)))
    while not runs.done() and await open_at(session, upstream) < STREAMS:
        await asyncio.sleep(0.2)
    await asyncio.sleep(1)
    upstream.kill()
    ends = Counter(await runs)
    print(f"upstream killed: {dict(ends)}")
    assert ends == {"error": STREAMS}


async def no_socket_is_left(server):
    await until(lambda: len(psutil.Process(server.pid).net_connections()) == 1)
    print("only the listening socket is left")
