import asyncio
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import pytest
import toy_model
from judge import accumulate, violations
from replies import TOOLS, reader, sse, summary

from streamkit import (
    BlockEnd,
    Event,
    Finish,
    MalformedCallError,
    Reasoning,
    StageMismatchError,
    Text,
    Turn,
    UsageError,
    stage,
)
from streamkit.stages import (
    decode,
    deserialize,
    detect_tools,
    encode_sse,
    parse_sse,
    sanitize,
    serialize,
    split_reasoning,
    stop_at,
)

TURN = Turn("hermes")
backends = pytest.mark.parametrize("backend", ["asyncio", "trio"])


async def shout(events: AsyncIterator[Event]) -> AsyncIterator[Event]:
    async for event in events:
        yield Text(event.text.upper()) if isinstance(event, Text) else event


async def double(items):
    async for item in items:
        yield item * 2


class Source:
    """Never ends, and cleans up as an engine must: by waiting, under a shield."""

    def __init__(self):
        self.closed = []

    async def items(self):
        try:
            while True:
                yield "word "
                await anyio.sleep(0)
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.sleep(0)
            self.closed.append("source")

    async def careless_stage(self, items):
        try:
            async for item in items:
                yield item
        finally:
            self.closed.append("stage")


def test_plain_functions_join_on_either_side_and_a_pipeline_is_reusable():
    pipeline = double | split_reasoning(TURN) | shout | detect_tools(TURN)
    assert repr(pipeline) == "double | split_reasoning | shout | detect_tools"
    assert [summary(pipeline.run(["ab"]))["text"] for _ in range(2)] == ["ABAB", "ABAB"]
    assert list((stage(double) | double).run([1, 2])) == [4, 8]


@backends
def test_stream_and_run_agree_and_run_works_inside_a_loop(backend):
    pipeline = split_reasoning(TURN) | shout | detect_tools(TURN)

    async def main():
        async with pipeline.stream(["<think>a</think>", "b"]) as events:
            assert [event async for event in events] == list(
                pipeline.run(["<think>a</think>", "b"])
            )

    anyio.run(main, backend=backend)


@backends
@pytest.mark.parametrize("leave", ["break", "raise", "cancel", "cancel outside", "stop string"])
@pytest.mark.parametrize("after", [1, 2, 7])
def test_leaving_closes_every_stage_and_the_source(backend, leave, after):
    source = Source()
    stops = ["word word"] if leave == "stop string" else []
    pipeline = split_reasoning(TURN) | source.careless_stage | detect_tools(TURN) | stop_at(stops)

    async def main():
        with anyio.CancelScope() as scope:
            async with pipeline.stream(source.items()) as events:
                count = 0
                async for _ in events:
                    count += 1
                    if count == after and leave == "break":
                        break
                    if count == after and leave == "raise":
                        raise KeyError
                    if count == after and leave.startswith("cancel"):
                        scope.cancel()
                        if leave == "cancel outside":
                            await anyio.sleep_forever()

    async def checked():
        try:
            await main()
        except KeyError:
            assert leave == "raise"
        assert sorted(source.closed) == ["source", "stage"]

    anyio.run(checked, backend=backend)


def test_leaving_run_closes_the_source():
    closed = []

    def source():
        try:
            yield from "abc"
        finally:
            closed.append(True)

    items = source()
    output = (split_reasoning(TURN) | shout).run(items)
    next(output)
    output.close()
    assert closed


@backends
def test_a_stage_may_own_a_task(backend):
    source = Source()

    @asynccontextmanager
    async def read_ahead(items):
        send, receive = anyio.create_memory_object_stream(4)

        async def pump():
            async for item in items:
                await send.send(item)

        with send, receive:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(pump)
                yield receive
                tasks.cancel_scope.cancel()

    pipeline = read_ahead | split_reasoning(TURN)

    async def main():
        async with pipeline.stream(source.items()) as events:
            assert Text("word ") in [await anext(events) for _ in range(4)]
        assert source.closed == ["source"]

    anyio.run(main, backend=backend)
    with pytest.raises(UsageError, match=r"read_ahead .* pipeline\.stream"):
        list(pipeline.run(["a"]))


@pytest.mark.parametrize("sleep", [asyncio.sleep, anyio.sleep])
@pytest.mark.parametrize("in_loop", [False, True])
def test_run_refuses_a_stage_that_waits(sleep, in_loop):
    async def slow(events):
        async for event in events:
            await sleep(1)
            yield event

    async def main():
        list(pipeline.run(["a"]))

    pipeline = split_reasoning(TURN) | slow | serialize("anthropic", model="m")
    with pytest.raises(UsageError, match=r"slow waits .* pipeline\.stream"):
        asyncio.run(main()) if in_loop else list(pipeline.run(["a"]))


def test_a_failing_stage_raises_unless_a_protocol_can_report_it():
    async def broken(events):
        async for event in events:
            if isinstance(event, Finish):
                raise KeyError("detail")
            yield event

    with pytest.raises(KeyError):
        list((reader(TURN) | broken).run(["a"]))
    pipeline = reader(TURN) | broken | serialize("openai-chat", model="m") | encode_sse()
    got = accumulate("openai-chat", b"".join(pipeline.run(["a"])))
    assert (got["text"], got["end"]) == ("a", "error")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: decode(toy_model.byte_level()) | detect_tools(TURN), "gives raw text, but"),
        (lambda: reader(TURN) | encode_sse(), "gives events, but encode_sse takes Frame"),
        (lambda: encode_sse() | shout, "gives bytes, but shout takes events"),
        (lambda: encode_sse() | decode(toy_model.byte_level()), "takes token ids"),
        (lambda: reader(TURN) | encode_sse, r"call it: encode_sse\(...\)"),
        (lambda: reader(TURN) | "text", "str is not a stage"),
        (lambda: list(reader(TURN).run([[1]])), r"put decode\(tokenizer\) first"),
        (lambda: list(detect_tools(TURN).run(["a"])), "Put split_reasoning"),
    ],
)
def test_stages_that_do_not_fit_say_why(build, message):
    with pytest.raises(StageMismatchError, match=message):
        build()


def test_nothing_may_follow_the_finish():
    with pytest.raises(UsageError, match="after Finish"):
        list(reader(TURN).run(["a", Finish(), "b"]))


def test_the_type_checker_sees_a_misfit(tmp_path):
    lines = [
        "from collections.abc import AsyncIterator",
        "from streamkit import Event, Turn",
        "from streamkit.stages import *",
        "async def mine(events: AsyncIterator[Event]) -> AsyncIterator[Event]:"
        " yield await anext(events)",
        "turn = Turn('hermes')",
        "decode(0) | split_reasoning(turn) | mine | serialize('', model='') | encode_sse()",
        "decode(0) | detect_tools(turn)",
        "encode_sse() | mine",
    ]
    command = [sys.executable, "-m", "mypy", "--config-file=", f"--cache-dir={tmp_path}"]
    command += ["--follow-imports=silent", "-c", "\n".join(lines)]
    report = subprocess.run(command, capture_output=True, text=True).stdout
    assert [line.split(":")[1] for line in report.splitlines() if ": error:" in line] == ["7", "8"]


def test_importing_loads_nothing_heavy():
    code = "import sys, streamkit, streamkit.stages; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {"aiostream", "anyio", "pydantic", "rich", "starlette", "tokenizers", "transformers"}
    assert heavy.isdisjoint(loaded)


def test_an_earlier_stage_cannot_swallow_a_later_ones_error():
    unfinished = 'Hi <tool_call>{"name": "get_'
    upstream = sse(reader(TURN), "anthropic", [unfinished])
    pipeline = parse_sse() | sanitize("anthropic") | deserialize("anthropic")
    with pytest.raises(MalformedCallError):
        list((pipeline | detect_tools(Turn("hermes", tools=TOOLS))).run([upstream]))


@pytest.mark.parametrize("between", [Reasoning("Hm"), BlockEnd("reasoning")])
def test_an_event_between_two_pieces_of_text_ends_their_block(between):
    stages = detect_tools(Turn("hermes")) | serialize("anthropic", model="m") | encode_sse()
    output = b"".join(stages.run([Text("a"), Text("b"), between, Text("c"), Text("d")]))
    assert violations("anthropic", output) == []
    assert accumulate("anthropic", output)["text"] == "abcd"
