"""What the pipeline costs, in CPU microseconds a token, beside its peers. Run by `make bench`.

Every request builds its own `Turn` and pipeline, and its output is checked before it is timed.
Things that are compared run in alternation, and each figure is the best of its runs.
"""

import argparse
import asyncio
import gc
import logging
import os
import subprocess
import sys
import time
import tracemalloc
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import peers
from judge import accumulate, violations
from replies import PROTOCOLS, reader, tool
from tokenizers import Tokenizer, decoders, models
from workloads import AWKWARD, SIZES, TOOLS, deep_json, job, unrepeated

from streamkit import Finish, Turn, parse
from streamkit.formats import FORMATS
from streamkit.stages import decode, encode_sse, parse_sse, sanitize, serialize

LOOP = asyncio.new_event_loop()
ROUNDS, ROUND_SECONDS = 3, 0.05


async def pass_through(events):
    async for event in events:
        yield event


def build(job, protocol, middle=None):
    stages = reader(Turn(job.format, tools=TOOLS, start="turn"), job.tokenizer)
    stages = stages | middle if middle else stages
    return stages | serialize(protocol, model="m") | sanitize(protocol) | encode_sse()


def run(job, protocol):
    return list(build(job, protocol).run([*job.steps, Finish()]))


def stream(job, protocol, middle=None):
    async def source():
        for step in job.steps:
            yield step
        yield Finish()

    async def request():
        async with build(job, protocol, middle).stream(source()) as chunks:
            return [chunk async for chunk in chunks]

    return peers.finish_now(request())


def checked(job, request, protocol="openai-chat"):
    sse = b"".join(request())
    got = accumulate(protocol, sse)
    if {key: got[key] for key in job.reply} != job.reply:
        sys.exit(f"Wrong output for {job.format}: {got!r:.300}")
    return request


def ours(job, protocol="openai-chat", interface=run, **options):
    request = partial(interface, job, protocol, **options)
    if len(job.ids) < 5000 and (found := violations(protocol, b"".join(request()))):
        sys.exit(f"Illegal output for {job.format}: {found}")
    return checked(job, request, protocol) if len(job.ids) < 5000 else request


def seconds(*requests):
    gc.collect()
    gc.freeze()
    best = [float("inf")] * len(requests)
    for _ in range(ROUNDS):
        for at, request in enumerate(requests):
            deadline = time.process_time() + ROUND_SECONDS
            while (start := time.process_time()) < deadline:
                request()
                best[at] = min(best[at], time.process_time() - start)
    return best


def costs(job, *requests):
    return [taken * 1e6 / len(job.ids) for taken in seconds(*requests)]


def row(*cells):
    print("| " + " | ".join(f"{c:.2f}" if isinstance(c, float) else str(c) for c in cells) + " |")


def table(title, *headings):
    print(f"\n## {title}\n")
    row(*headings)
    row(*["---"] * len(headings))


def beside_rust():
    table("Beside deepseek-recipe (Rust)", "workload", "streamkit", "Rust", "times its speed")
    cases = [(workload, None, 1) for workload in SIZES]
    cases += [("chat", content, 1) for content in ("code", "Chinese", "emoji")]
    cases += [(workload, None, 8) for workload in ("chat", "write")]
    for workload, content, step in cases:
        work = job("deepseek-v4", workload, content, step)
        own, peer = costs(work, ours(work), checked(work, peers.deepseek_recipe(work)))
        label = ", ".join(filter(None, [workload, content, step > 1 and f"{step} tokens a step"]))
        row(label, own, peer, peer / own)
    for step in (1, 3, 8):
        own, peer = first_sight(list(unrepeated("deepseek-v4", 45, step)))
        row(f"write, unrepeated, {step} a step", own, peer, peer / own)


def first_sight(jobs):
    """The mean cost of each job's one run, once a third of them have warmed both sides up."""
    totals, tokens = [0.0, 0.0], 0
    list(decode(jobs[0].tokenizer).run(work.ids for work in jobs))  # `set_up` times this
    for at, work in enumerate(jobs):
        if at == len(jobs) // 3:
            totals, tokens = [0.0, 0.0], 0
        tokens += len(work.ids)
        requests = partial(run, work, "openai-chat"), peers.deepseek_recipe(work)
        for side, request in enumerate(requests):
            start = time.process_time()
            frames = request()
            totals[side] += time.process_time() - start
            checked(work, frames.copy)
    return [total * 1e6 / tokens for total in totals]


def beside_vllm():
    table("Beside vLLM", "format", "workload", "vLLM", *(f"{p} (times)" for p in PROTOCOLS))
    for format in peers.VLLM_PARSERS:
        for workload in ("short", "chat", "agent", "write"):
            work = job(format, workload)
            own = [ours(work, protocol, stream) for protocol in PROTOCOLS]
            peer, *own = costs(work, checked(work, peers.vllm_chat(work)), *own)
            row(format, workload, peer, *(f"{cost:.2f} ({peer / cost:.0f})" for cost in own))


def formats():
    table("Each format, beside hermes", "format", "chat", "times", "write10x", "times")
    usual = {workload: job("hermes", workload) for workload in ("chat", "write10x")}
    for format in FORMATS:
        cells = []
        for workload, hermes in usual.items():
            work = job(format, workload)
            own, base = seconds(ours(work), ours(hermes))
            cells += [own * 1e6 / len(work.ids), own / len(work.ids) * len(hermes.ids) / base]
        row(format, *cells)


def interfaces():
    names = ["run", "stream", "a user's stage", "parse", "sanitize alone"]
    table("Each interface (hermes)", "protocol", "workload", *names)
    for protocol in PROTOCOLS:
        for workload in ("chat", "write"):
            work = job("hermes", workload)
            foreign, repair = run(work, protocol), parse_sse() | sanitize(protocol) | encode_sse()
            requests = [
                ours(work, protocol),
                ours(work, protocol, stream),
                ours(work, protocol, stream, middle=pass_through),
                lambda work=work: parse(work.output, Turn("hermes", tools=TOOLS)),
                lambda repair=repair, foreign=foreign: list(repair.run(foreign)),
            ]
            row(protocol, workload, *costs(work, *requests))


def growth():
    table("At ten times the size", "format", "input", "usual", "ten times", "ratio")
    cases = {("hermes", "deep JSON"): deep_json}
    for format in ("hermes", "qwen3-coder", "inkling"):
        for workload in ("chat", "write"):
            for content in (None, *AWKWARD):
                label = f"{workload}, {content}" if content else workload
                cases[format, label] = partial(job, format, workload, content, 1)
    for label, make in cases.items():
        small, large = make(1), make(10)
        times = seconds(ours(small), ours(large))
        usual, tenfold = (t * 1e6 / len(w.ids) for t, w in zip(times, (small, large), strict=True))
        row(*label, usual, tenfold, tenfold / usual)


def set_up():
    table("Set-up", "what", "milliseconds")
    many = [tool(f"t{n}", **{f"p{k}": {"type": "string"} for k in range(10)}) for n in range(100)]
    prompt = "<|im_start|>user\n" + "word " * 100_000 + "<|im_end|>\n<|im_start|>assistant\n"
    words = models.WordLevel({f"w{n}": n for n in range(200_000)}, unk_token="w0")

    def first_use():
        tokenizer = Tokenizer(words)
        tokenizer.decoder = decoders.Fuse()
        list(decode(tokenizer).run([list(range(1000))]))

    for what, request in {
        "a Turn with 100 tools": lambda: Turn("qwen3-coder", tools=many),
        "a Turn with a 100,000-token prompt": lambda: Turn("hermes", prompt=prompt),
        "the first 1,000 tokens of a 200,000-entry vocabulary": first_use,
    }.items():
        row(what, seconds(request)[0] * 1e3)
    first = "from streamkit import *; parse('<think>a</think>b', Turn('hermes', tools=[tool]))"
    first = "tool = {'name': 'f'}; " + first
    bare = wall("-c", "")
    row("import streamkit", wall("-c", "import streamkit") - bare)
    row("the same, and a format's first use", wall("-c", first) - bare)
    row("streamkit formats, with Python's own start", wall("-m", "streamkit", "formats"))


def wall(*arguments):
    def once():
        start = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=env)
        return (time.perf_counter() - start) * 1e3

    with TemporaryDirectory() as bytecode:  # as an installed package has it
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
        return min(once() for _ in range(7))


def memory():
    table("Memory of an open stream, in KB", "protocol", "after 400 tokens", "after 40,000")
    work = job("qwen3-coder", "write10x")

    async def held(protocol, tokens):
        async def source():
            for step in work.steps[:tokens]:
                yield step
            gc.collect()
            sizes.append(tracemalloc.get_traced_memory()[0] / 1024)

        sizes = []
        tracemalloc.start()
        async with build(work, protocol).stream(source()) as chunks:
            async for _ in chunks:
                pass
        tracemalloc.stop()
        return sizes[0]

    for protocol in PROTOCOLS:
        run(work, protocol)  # what all streams share is made now
        row(
            protocol,
            *(LOOP.run_until_complete(held(protocol, n)) for n in (400, len(work.ids) - 99)),
        )


SECTIONS = [beside_rust, beside_vllm, formats, interfaces, growth, set_up, memory]


def main():
    sections = {section.__name__: section for section in SECTIONS}
    cli = argparse.ArgumentParser(description=__doc__)
    cli.add_argument("--only", action="append", choices=list(sections))
    logging.disable()
    for name in cli.parse_args().only or sections:
        sections[name]()


if __name__ == "__main__":
    main()
