"""Tries to break `streamkit proxy`, on loopback: python benchmarks/proxy_faults.py [REQUESTS]

It runs 1,000 streams at once with slow readers and disconnects, measures the added latency and
the memory over many requests, and then kills the upstream under 1,000 streams.
"""

import asyncio
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import server_load as load
from mock_upstream import request_for


async def run(proxy, upstream, requests):
    async with load.client() as session:
        direct = upstream.url + load.PATHS["anthropic"]
        await load.latency(session, proxy, direct, request_for("s", 1))
        await load.memory(session, proxy, requests)
        await load.crowd(session, proxy, upstream)
        await load.kill(session, proxy, upstream)
    await load.no_socket_is_left(proxy)


def main(requests=100_000):
    with TemporaryDirectory() as folder, load.mock_process(folder) as upstream:
        command = [sys.executable, "-m", "streamkit", "proxy", "--upstream", upstream.url]
        with load.process(command, log := Path(folder, "proxy")) as proxy:
            asyncio.run(run(proxy, upstream, int(requests)))
        assert "Traceback" not in log.read_text(), log.read_text()[:4000]


if __name__ == "__main__":
    main(*sys.argv[1:])
