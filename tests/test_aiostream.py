"""Pipelines in aiostream's chains, its streams and operators in pipelines, and the clean-up."""

import asyncio
import subprocess
import sys
from contextlib import aclosing, asynccontextmanager

import anyio
import pytest
import trio
from aiostream import pipe, stream

from streamkit import Finish, Message, Text, Turn, UsageError, stage
from streamkit.stages import detect_tools, keep_alive, serialize, split_reasoning

pytestmark = pytest.mark.filterwarnings("error")

TURN = Turn("hermes")
EVENTS = split_reasoning(TURN) | detect_tools(TURN)
FRAMES = EVENTS | serialize("anthropic", model="m", id="msg_1")
BEATING = FRAMES | keep_alive("anthropic")
CHUNKS = ["<thi", "nk>Hm.</th", "ink>Hel", "lo"]
BOTH_KINDS = pytest.mark.parametrize("pipeline", [FRAMES, BEATING], ids=["plain", "owns a task"])


class Source:
    """Gives the chunks, then waits for ever."""

    def __init__(self):
        self.started = self.closed = False
        self.waiting = anyio.Event()

    async def __call__(self):
        self.started = True
        try:
            for chunk in CHUNKS:
                yield chunk
            self.waiting.set()
            await anyio.sleep_forever()
        finally:
            self.closed = True


@pytest.fixture(autouse=True)
async def no_task_is_left():
    yield
    assert asyncio.all_tasks() == {asyncio.current_task()}


@stage
async def shout(events):
    async for event in events:
        yield Text(event.text.upper()) if isinstance(event, Text) else event


async def test_stages_work_in_an_aiostream_chain_which_stays_repeatable():
    chain = stream.iterate(CHUNKS) | EVENTS | shout | pipe.list()
    assert Message.of(await chain) == Message.of(await chain) == Message("Hm.", "HELLO")


async def test_an_aiostream_stream_is_a_source():
    async with EVENTS.stream(stream.iterate(CHUNKS) + stream.just(Finish("length"))) as events:
        message = Message.of([event async for event in events])
    assert message == Message("Hm.", "Hello", finish="length")


async def test_an_aiostream_operator_is_a_stage():
    texts = EVENTS | pipe.filter(lambda event: isinstance(event, Text))
    async with texts.stream(CHUNKS) as events:
        assert [event async for event in events] == [Text("Hel"), Text("lo")]


@BOTH_KINDS
async def test_merged_pipelines_keep_their_own_order(pipeline):
    def tagged(tag):
        return stream.iterate(CHUNKS) | pipeline | pipe.map(lambda frame: (tag, frame))

    merged = await stream.list(stream.merge(tagged("a"), tagged("b")))
    for wanted in "ab":
        assert [frame for tag, frame in merged if tag == wanted] == list(FRAMES.run(CHUNKS))


@BOTH_KINDS
async def test_ending_early_closes_every_merged_source(pipeline):
    sources = [Source(), Source()]
    merged = stream.merge(*(stream.iterate(source()) | pipeline for source in sources))
    await (merged | pipe.until(lambda _: all(source.started for source in sources)))
    assert all(source.closed for source in sources)


@BOTH_KINDS
async def test_the_consumers_error_closes_the_source_and_stays_its_own(pipeline):
    source = Source()
    with pytest.raises(KeyError):
        async with (stream.iterate(source()) | pipeline).stream() as frames:
            async for _ in frames:
                raise KeyError
    assert source.closed


@BOTH_KINDS
async def test_cancelling_the_task_closes_the_source(pipeline):
    source = Source()
    task = asyncio.ensure_future(stream.iterate(source()) | pipeline)
    await source.waiting.wait()
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled() and source.closed


@BOTH_KINDS
async def test_cancelling_a_scope_closes_the_source(pipeline):
    source = Source()

    async def consume():
        await (stream.iterate(source()) | pipeline)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(consume)
        await source.waiting.wait()
        tasks.cancel_scope.cancel()
    assert source.closed


@BOTH_KINDS
async def test_leaving_a_pipeline_closes_its_aiostream_source(pipeline):
    source = Source()
    async with pipeline.stream(stream.iterate(source()) | pipe.map(str.lower)) as frames:
        await anext(frames)
    assert source.closed


async def test_a_stages_deadline_is_an_error_and_never_cancels_the_consumer():
    scopes = []

    @stage
    @asynccontextmanager
    async def deadline(items):
        with anyio.fail_after(60) as scope:
            scopes.append(scope)
            yield items

    source = Source()
    async with aclosing(deadline(source())) as chunks:
        await anext(chunks)
        scopes[0].deadline = anyio.current_time()
        await anyio.wait_all_tasks_blocked()  # the consumer's own wait
        with pytest.raises(TimeoutError):
            [chunk async for chunk in chunks]
    assert source.closed


async def test_on_trio_only_a_stage_that_owns_a_task_needs_stream():
    async def chunks():
        for chunk in CHUNKS:
            yield chunk

    async def main():
        assert await stream.list(stream.iterate(chunks()) | FRAMES) == list(FRAMES.run(CHUNKS))
        with pytest.raises(UsageError, match="keep_alive owns a task"):
            await (stream.iterate(chunks()) | BEATING)
        return True

    assert await asyncio.to_thread(trio.run, main)


async def test_the_core_never_imports_aiostream():
    script = "import sys, streamkit.hosting, streamkit.stages; print('aiostream' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
