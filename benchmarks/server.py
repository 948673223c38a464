"""Front-end CPU per token: `streamkit serve` beside vLLM's Python and Rust front ends.

Each runs before the same paced, scripted engine, whose process is not counted. Events are counted,
because a front end that falls behind merges tokens and so looks cheaper than it is.

    make .venv-vllm/ready && .venv-vllm/bin/python benchmarks/server.py [FRONT END]...
"""

import asyncio
import os
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import aiohttp
import psutil

os.environ["STREAMKIT_TIER"] = "scripted"
sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("tests", "tests/real")]

from harness import ENGINE_FLAGS, MODEL, Script
from serving import PATHS, TOOLS, body, call, process

STREAMS, STEP_SECONDS, ROUNDS = 8, 0.02, 3
PROSE = "The test fails because the parser drops the last line of a file. "
ANSWER = PROSE * 20 + call(city=PROSE * 8)

VLLM = [Path(sys.executable).with_name("vllm"), "serve", MODEL, "--host", "127.0.0.1"]
VLLM += ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
FRONT_ENDS = {
    "streamkit": ([sys.executable, "-m", "streamkit", "serve", MODEL], {}),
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


def main(names):
    with TemporaryDirectory() as folder:
        os.environ["SCRIPT_FILE"] = str(Path(folder, "script.json"))
        script = Script(Path(os.environ["SCRIPT_FILE"]))
        print(f"{'front end':<10} {'protocol':<17} {'tokens':>6} {'events':>6} {'µs a token':>11}")
        for name in names:
            command, environment = FRONT_ENDS[name]
            with process([*command, *ENGINE_FLAGS], Path(folder, "log"), **environment) as server:
                for protocol in PATHS:
                    script(ANSWER)
                    asyncio.run(count_events(server.url, protocol))  # to warm up
                    tokens, costs = STREAMS * len(script(ANSWER, delay=STEP_SECONDS)), []
                    for _ in range(ROUNDS):
                        before = cpu_seconds(server)
                        events = asyncio.run(count_events(server.url, protocol))
                        costs.append((cpu_seconds(server) - before) / tokens * 1e6)
                    row = (
                        f"{name:<10} {protocol:<17} {tokens:>6} {events:>6} {median(costs):>11.0f}"
                    )
                    print(row, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or FRONT_ENDS)
