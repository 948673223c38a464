"""CPU per chunk of `streamkit proxy` beside LiteLLM's, on the same load in one run.

python -m venv LITELLM && LITELLM/bin/pip install 'litellm[proxy]'
python benchmarks/proxy.py LITELLM/bin/litellm
"""

import asyncio
import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import aiohttp
import psutil
from mock_upstream import request_for

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from serving import PATHS, free_port, process

ROUNDS = 3
KEY = f"sk-{secrets.token_hex(32)}"
# Streams at once, chunks in each, and the seconds between chunks.
LOADS = {
    "1 stream, unpaced": (1, 5000, 0),
    "32 streams at 50 a second": (32, 200, 0.02),
    "1 stream at 200 a second": (1, 1000, 0.005),
}
OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_TELEMETRY": "False",
    "DO_NOT_TRACK": "1",
}
OFFLINE |= {"LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True", "LITELLM_LOCAL_BLOG_POSTS": "True"}


def litellm_config(upstream):
    routes = {
        "anthropic": ("anthropic/m", upstream),
        "openai-chat": ("hosted_vllm/m", f"{upstream}/v1"),
    }
    models = [
        {"model_name": name, "litellm_params": {"model": model, "api_base": base, "api_key": "k"}}
        for name, (model, base) in routes.items()
    ]
    return {"model_list": models, "litellm_settings": {"num_retries": 0, "telemetry": False}}


def cpu_seconds(server):
    parent = psutil.Process(server.pid)
    return sum(sum(p.cpu_times()[:2]) for p in (parent, *parent.children(recursive=True)))


async def cost(server, protocol, streams, count, seconds):
    """Microseconds of the proxy's CPU for each chunk, every one of which must arrive."""

    async def read(session):
        request = request_for("w", count, seconds, model=protocol)
        async with session.post(server.url + PATHS[protocol], json=request) as response:
            assert (await response.read()).count(b'"w-') == count

    async with aiohttp.ClientSession(headers={"authorization": f"Bearer {KEY}"}) as session:
        before = cpu_seconds(server)
        await asyncio.gather(*(read(session) for _ in range(streams)))
        return (cpu_seconds(server) - before) / (streams * count) * 1e6


def compare(ours, theirs):
    print("protocol | load | streamkit µs | LiteLLM µs | ratio")
    for protocol in ("anthropic", "openai-chat"):
        for server in ours, theirs:
            asyncio.run(cost(server, protocol, 2, 50, 0))
        for name, load in LOADS.items():
            rounds = [
                [asyncio.run(cost(server, protocol, *load)) for server in (ours, theirs)]
                for _ in range(ROUNDS)
            ]
            own, peer = map(median, zip(*rounds, strict=True))
            print(f"{protocol} | {name} | {own:.0f} | {peer:.0f} | {peer / own:.1f}x", flush=True)


@contextmanager
def litellm_proxy(program, config):
    """Unlike our servers, it answers /health only to its key."""
    port = free_port()
    command = [program, "--config", config, "--host", "127.0.0.1", "--port", str(port)]
    environment = os.environ | OFFLINE | {"LITELLM_MASTER_KEY": KEY}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as server:
        server.url = f"http://127.0.0.1:{port}"
        try:
            while "LISTEN" not in [c.status for c in psutil.Process(server.pid).net_connections()]:
                assert server.poll() is None
                time.sleep(0.2)
            yield server
        finally:
            server.terminate()


def main(litellm):
    mock = [sys.executable, Path(__file__).with_name("mock_upstream.py")]
    with TemporaryDirectory() as folder, process(mock, f"{folder}/mock") as upstream:
        config = Path(folder, "litellm.yaml")
        config.write_text(json.dumps(litellm_config(upstream.url)))
        own = [sys.executable, "-m", "streamkit", "proxy", "--upstream", upstream.url]
        with process(own, f"{folder}/own") as ours, litellm_proxy(litellm, config) as theirs:
            compare(ours, theirs)


if __name__ == "__main__":
    main(sys.argv[1])
