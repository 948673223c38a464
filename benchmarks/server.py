"""Front-end CPU per token: `streamkit serve` beside vLLM's Python and Rust front ends.

Each runs before the same paced, scripted engine, whose process is not counted. Events are counted,
because a front end that falls behind merges tokens and so looks cheaper than it is. They take turns
round by round, so that a busy spell falls on all alike. `floor` is server_floor.py.

    make .venv-vllm/ready && .venv-vllm/bin/python benchmarks/server.py [FRONT END]...
"""

import asyncio
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import aiohttp
import psutil

os.environ["STREAMKIT_TIER"] = "scripted"
sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("tests", "tests/real")]

from harness import ENGINE_FLAGS, MODEL, Script
from serving import PATHS, TOOLS, body, call, process

STREAMS, STEP_SECONDS, ROUNDS = 8, 0.02, 7
PROSE = "The test fails because the parser drops the last line of a file. "
ANSWER = PROSE * 20 + call(city=PROSE * 8)

VLLM = [Path(sys.executable).with_name("vllm"), "serve", MODEL, "--host", "127.0.0.1"]
VLLM += ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
OURS = [sys.executable, "-m", "streamkit", "serve", MODEL]
FRONT_ENDS = {
    "streamkit": (OURS, {}),
    "no-stats": ([*OURS, "--disable-log-stats"], {}),
    "floor": ([sys.executable, Path(__file__).with_name("server_floor.py"), MODEL], {}),
    "vllm": (VLLM, {"VLLM_USE_RUST_FRONTEND": "0"}),
    "vllm-rs": (VLLM, {"VLLM_USE_RUST_FRONTEND": "1"}),
}


def cpu_seconds(server):
    parent = psutil.Process(server.pid)
    front = [p for p in (parent, *parent.children(recursive=True)) if "EngineCor" not in p.name()]
    return sum(sum(p.cpu_times()[:2]) for p in front)


async def count_events(url, protocol):
    request = body(protocol, model=MODEL, stream=True, max_tokens=2000, tools=TOOLS[protocol])

    async def one_stream(session):
        async with session.post(url + PATHS[protocol], json=request) as response:
            response.raise_for_status()
            return (await response.read()).count(b"data: ")

    async with aiohttp.ClientSession() as session:
        return sum(await asyncio.gather(*(one_stream(session) for _ in range(STREAMS))))


def one_round(server, protocol):
    before = cpu_seconds(server)
    events = asyncio.run(count_events(server.url, protocol))
    return cpu_seconds(server) - before, events


def main(names):
    with TemporaryDirectory() as folder, ExitStack() as stack:
        os.environ["SCRIPT_FILE"] = str(Path(folder, "script.json"))
        script, servers = Script(Path(os.environ["SCRIPT_FILE"])), []
        for name in names:
            command, environment = FRONT_ENDS[name]
            running = process([*command, *ENGINE_FLAGS], Path(folder, name), **environment)
            servers.append(stack.enter_context(running))
        print(f"{'front end':<10} {'protocol':<17} {'tokens':>6} {'events':>6} {'µs a token':>11}")
        for protocol in PATHS:
            script(ANSWER)
            for server in servers:
                one_round(server, protocol)  # to warm up
            tokens = STREAMS * len(script(ANSWER, delay=STEP_SECONDS))
            rounds = [[one_round(server, protocol) for server in servers] for _ in range(ROUNDS)]
            for name, *own in zip(names, *rounds, strict=True):
                seconds, events = map(median, zip(*own, strict=True))
                cost = seconds / tokens * 1e6
                print(
                    f"{name:<10} {protocol:<17} {tokens:>6} {events:>6} {cost:>11.0f}", flush=True
                )


if __name__ == "__main__":
    main(sys.argv[1:] or FRONT_ENDS)
