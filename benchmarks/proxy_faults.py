"""Tries to break `streamkit proxy`, on loopback: python benchmarks/proxy_faults.py [REQUESTS]

It runs 1,000 streams at once with slow readers and disconnects, measures the added latency and
the memory over many requests, and then kills the upstream under 1,000 streams.
"""

import asyncio
import random
import re
import resource
import sys
import time
from collections import Counter
from pathlib import Path
from statistics import quantiles
from tempfile import TemporaryDirectory

import aiohttp
import psutil
from mock_upstream import request_for

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from judge import violations
from serving import PATHS, process, until

STREAMS = 1000
PROTOCOLS = list(PATHS)
# In Responses, only the deltas: the done events repeat the words.
WORD = re.compile(rb'"(?:text|content|delta)":"(s\d+-\d+) "[,}]')


async def stream(session, url, number, count, seconds, habit="reads"):
    """How one stream ended. Its words must be its own, in order, and its frames legal."""
    protocol, sse = PROTOCOLS[number % 3], b""
    rng = random.Random(number)
    request = request_for(f"s{number}", count, seconds)
    async with session.post(url + PATHS[protocol], json=request) as response:
        async for chunk in response.content.iter_any():
            sse += chunk
            if habit == "leaves" and rng.random() < 0.2:
                response.close()
                return "left"
            if habit == "dawdles":
                await asyncio.sleep(rng.random())
    words = list(dict.fromkeys(WORD.findall(sse)))
    assert words == [b"s%d-%d" % (number, at) for at in range(len(words))]
    assert violations(protocol, sse) == []
    if b"The upstream broke off" in sse:
        return "error"
    assert len(words) == count, "a false success"
    return "whole"


def sockets(server):
    return len(psutil.Process(server.pid).net_connections())


def megabytes(server):
    return psutil.Process(server.pid).memory_info().rss / 1e6


async def open_at(session, upstream):
    async with session.get(f"{upstream.url}/health") as response:
        return (await response.json())["open"]


async def crowd(session, proxy, upstream):
    habits = [("reads", "dawdles", "leaves", "reads")[n % 4] for n in range(STREAMS)]
    runs = [stream(session, proxy.url, n, 100, 0.1, habit) for n, habit in enumerate(habits)]
    ends = Counter(await asyncio.gather(*runs))
    left_over = await open_at(session, upstream)
    print(f"{STREAMS} streams: {dict(ends)}; {left_over} left upstream; {megabytes(proxy):.0f} MB")
    assert not ends["error"]
    assert not left_over


async def latency(session, proxy, upstream):
    """From a request to its end, directly and by proxy in turn."""
    times = {upstream.url: [], proxy.url: []}
    for _ in range(1000):
        for url, samples in times.items():
            start = time.perf_counter()
            async with session.post(url + PATHS["anthropic"], json=request_for("s", 1)) as response:
                await response.read()
            samples.append((time.perf_counter() - start) * 1e3)
    direct, proxied = (quantiles(samples, n=100) for samples in times.values())
    for name, at in ("median", 49), ("99th percentile", 98):
        print(f"a one-word request, {name}: {direct[at]:.2f} ms direct, {proxied[at]:.2f} proxied")


async def memory(session, proxy, requests):
    async def client(count):
        for number in range(count):
            assert await stream(session, proxy.url, number, 2, 0) == "whole"

    sizes = []
    for _ in range(5):
        await asyncio.gather(*(client(requests // 100) for _ in range(20)))
        sizes.append(f"{megabytes(proxy):.1f}")
    print(f"MB after each fifth of {requests} requests: {', '.join(sizes)}")


async def kill(session, proxy, upstream):
    runs = asyncio.gather(*(stream(session, proxy.url, n, 600, 0.2) for n in range(STREAMS)))
    while await open_at(session, upstream) < STREAMS:
        await asyncio.sleep(0.2)
    await asyncio.sleep(1)
    upstream.kill()
    ends = Counter(await runs)
    print(f"upstream killed: {dict(ends)}")
    assert ends == {"error": STREAMS}


async def run(proxy, upstream, requests):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await latency(session, proxy, upstream)
        await memory(session, proxy, requests)
        await crowd(session, proxy, upstream)
        await kill(session, proxy, upstream)
    await until(lambda: sockets(proxy) == 1)
    print("the proxy has only its listening socket left")


def main(requests=100_000):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(8192, most_files), most_files))
    mock = [sys.executable, Path(__file__).with_name("mock_upstream.py")]
    with TemporaryDirectory() as folder, process(mock, f"{folder}/mock") as upstream:
        command = [sys.executable, "-m", "streamkit", "proxy", "--upstream", upstream.url]
        with process(command, log := Path(folder, "proxy")) as proxy:
            asyncio.run(run(proxy, upstream, int(requests)))
        assert "Traceback" not in log.read_text(), log.read_text()[:4000]


if __name__ == "__main__":
    main(*sys.argv[1:])
