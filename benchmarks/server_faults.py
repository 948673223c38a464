"""Tries to break `streamkit serve`, on loopback: python benchmarks/server_faults.py [REQUESTS]

One server takes the load of server_load.py, and loses its upstream under 1,000 streams. Another,
with its memory capped, is taken past each limit in docs/server.md. It needs Linux and glibc.
"""

import asyncio
import json
import random
import re
import resource
import signal
import sys
import time
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import server_load as load
from mock_upstream import request_for
from server_load import PATHS, until
from toy_model import for_chat

from streamkit.server.app import MAX_BODY_BYTES, MAX_REQUESTS
from streamkit.server.routes import BODY_SECONDS

MEMORY_CAP, SECONDS_CAP = 1 << 30, 10
IDLE_TASKS = 2  # uvicorn's own, and the lifespan's
CHAT, COUNT_TOKENS = PATHS["openai-chat"], "/v1/messages/count_tokens"

# The real command, under the usual limit on open files. A signal makes it log what it holds.
# A small object counts as 16 bytes, the least that it takes.
COMMAND = """
import asyncio, ctypes, gc, resource, signal, sys
from streamkit.cli import main

class Mallinfo(ctypes.Structure):
    _fields_ = [("sizes", ctypes.c_size_t * 10)]

def report(*_):
    gc.collect()
    sizes = mallinfo().sizes  # the fifth is what is mapped, and the eighth what arenas have in use
    live = sizes[4] + sizes[7] + 16 * sys.getallocatedblocks()
    print(f"{len(asyncio.all_tasks())} tasks, {live} bytes", flush=True)

mallinfo = ctypes.CDLL(None).mallinfo2
mallinfo.restype = Mallinfo
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
signal.signal(signal.SIGUSR1, report)
main()
"""


@contextmanager
def serving(folder, upstream):
    command = [sys.executable, "-c", COMMAND, "serve", folder, "--upstream", upstream.url]
    with load.process(command, log := Path(folder, "server")) as server:
        server.log = log
        yield server
    faults = re.search("(Traceback|Unclosed|never retrieved).{0,4000}", log.read_text(), re.DOTALL)
    assert not faults, faults[0]


async def held(server, unit):
    start = server.log.stat().st_size
    server.send_signal(signal.SIGUSR1)
    await until(lambda: b" bytes" in server.log.read_bytes()[start:])
    return int(re.search(rf"(\d+) {unit}".encode(), server.log.read_bytes()[start:])[1])


async def nothing_is_left(server):
    async with load.client() as session, session.get(f"{server.url}/metrics") as response:
        assert "streamkit_open_requests 0.0" in await response.text()
    await load.no_socket_is_left(server)
    assert (count := await held(server, "tasks")) == IDLE_TASKS, count
    print("no request and no task is left")


async def under_load(server, upstream, prompt, requests):
    async with load.client() as session:
        await load.latency(session, server, f"{upstream.url}/v1/completions", {"prompt": prompt})
        await load.memory(session, server, requests, partial(held, unit="bytes"))
        await load.crowd(session, server, upstream)
        await early_leavers(session, server, upstream)
        await load.kill(session, server, upstream)
        async with session.get(f"{server.url}/health") as response:
            assert response.status == 503
    await nothing_is_left(server)


def excesses():
    """Each case's name, path, expected status and body. Most fill the body's limit."""
    room = MAX_BODY_BYTES - 1000

    def body(**fields):
        return json.dumps(request_for("s", 1) | fields, separators=(",", ":")).encode()

    def saying(text):
        return body(messages=[{"role": "user", "content": text}])

    def calling(arguments, times=1):
        calls = [{"function": {"name": "f", "arguments": arguments}}] * times
        return body(messages=[{"role": "assistant", "tool_calls": calls}])

    yield "body size", CHAT, 413, saying("x" * MAX_BODY_BYTES)
    yield "nesting", CHAT, 400, b"[" * 200_000
    yield "nesting in arguments", CHAT, 400, calling("[" * 200_000)
    yield "arrays", CHAT, 400, body(unknown=[[]] * (room // 3))
    yield "arrays in arguments", CHAT, 400, calling('{"a":[' + "[]," * (room // 3) + "0]}")
    yield "arrays in many calls", CHAT, 400, calling('{"a":[' + "[]," * 50_000 + "0]}", 100)
    yield "messages", CHAT, 400, body(messages=[{"role": "user"}] * 99_000)
    yield "unfinished string", CHAT, 400, b'"' + b'\\",' * (room // 3)
    yield "many faults", CHAT, 400, body(messages=[0] * 249_000)
    yield "wrong messages", CHAT, 400, body(messages=[0] * (room // 2))
    yield "wrong biases", CHAT, 400, body(logit_bias={f"x{n}": "" for n in range(249_000)})
    yield "stop sequences", CHAT, 400, body(stop=["x"] * (room // 4))
    yield "one stop sequence", CHAT, 400, body(stop="x" * room)
    yield "context", CHAT, 400, saying("x " * (room // 2))
    yield "context, in special tokens", CHAT, 400, saying("<|im_end|>" * (room // 10))
    yield "context, counted", COUNT_TOKENS, 200, saying("x " * (room // 2))


async def answered(session, server, name, path, status, body):
    start = time.perf_counter()
    async with asyncio.timeout(SECONDS_CAP):
        async with session.post(server.url + path, data=BytesIO(body)) as response:
            answer = await response.json()
    said = answer["error"]["message"][:90] if "error" in answer else answer
    print(f"{name}: {response.status} in {time.perf_counter() - start:.2f} s: {said}")
    assert response.status == status


async def unread(server, body, length):
    """A connection that sends `body`, and reads nothing unless asked to."""
    reader, writer = await asyncio.open_connection(*server.url.removeprefix("http://").split(":"))
    writer.write(f"POST {CHAT} HTTP/1.1\r\ncontent-length: {length}\r\n\r\n".encode() + body)
    return reader, writer


async def upstream_is_idle(session, upstream):
    async with asyncio.timeout(SECONDS_CAP):
        while await load.open_at(session, upstream):
            await asyncio.sleep(0.2)


async def early_leavers(session, server, upstream):
    """Whole responses and several choices too, left at any point from the request's last byte."""

    async def leave(number):
        rng = random.Random(number)
        shape = {"stream": rng.random() < 0.5, "n": rng.choice((1, 3))}
        body = json.dumps(request_for("s", 10**6, 0.01) | shape).encode()
        _, writer = await unread(server, body, len(body))
        await asyncio.sleep(rng.random() ** 3 / 10)
        writer.transport.abort()

    for first in range(0, 2000, 10):
        await asyncio.gather(*map(leave, range(first, first + 10)))
    await upstream_is_idle(session, upstream)
    print("2000 early leavers: 0 left upstream")


async def too_many(session, server, upstream):
    """The requests that fill the server are silent, but for one that is endless and never read."""
    bodies = [request_for("s", 1, 600)] * (MAX_REQUESTS - 1) + [request_for("s", 10**9)]
    held = [await unread(server, data := json.dumps(b).encode(), len(data)) for b in bodies]
    async with asyncio.timeout(60):
        while await load.open_at(session, upstream) < MAX_REQUESTS:
            await asyncio.sleep(0.2)
    await answered(session, server, "requests at once", CHAT, 503, b"{}")
    for _, writer in held:
        writer.transport.abort()
    await upstream_is_idle(session, upstream)


async def past_the_limits(server, upstream):
    process = psutil.Process(server.pid)
    async with load.client() as session:
        await too_many(session, server, upstream)
        process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + MEMORY_CAP,) * 2)
        reader, writer = await unread(server, b"{", 100)
        late = asyncio.create_task(asyncio.wait_for(reader.readline(), BODY_SECONDS + SECONDS_CAP))
        for case in excesses():
            await answered(session, server, *case)
        assert b" 408 " in await late
        print("time to send the body: 408")
        writer.close()
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())
    print(f"peak memory: {int(peak[1]) / 1e3:.0f} MB")
    await nothing_is_left(server)


def main(requests=100_000):
    with TemporaryDirectory() as folder:
        (tokenizer := for_chat()).save_pretrained(folder)
        with load.mock_process(folder, MOCK_TOKENIZER=f"{folder}/tokenizer.json") as upstream:
            with serving(folder, upstream) as server:
                asyncio.run(past_the_limits(server, upstream))
            with serving(folder, upstream) as server:
                asyncio.run(under_load(server, upstream, tokenizer.encode("s 1 0"), int(requests)))


if __name__ == "__main__":
    main(*sys.argv[1:])
