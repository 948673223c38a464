"""An ASGI response that sends a pipeline's output and stops it when the client leaves."""

from collections.abc import AsyncIterable, Iterable, Mapping
from functools import partial
from math import inf
from typing import Any, TypeVar

from anyio.abc import TaskGroup
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from streamkit.pipeline import Pipeline
from streamkit.protocols.frames import Body, Frame, Refusal
from streamkit.server.sending import Sender, cancel_on_disconnect
from streamkit.silence import Watch, Watching, checked_seconds, helpers
from streamkit.stages.stall_timeout import PATIENCE

T = TypeVar("T")

_STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",  # or nginx would hold the stream back
}


class PipelineResponse(Response):
    """Runs `pipeline` on `source`, and closes both however the response ends.

    The pipeline gives bytes or frames for a stream, or one `Body`. The status waits for the
    first of them, so a request that the engine refuses gets an HTTP error, not a 200. A client
    that reads nothing for `send_timeout` seconds is dropped; None waits for ever.
    """

    def __init__(
        self,
        pipeline: Pipeline[T, bytes | Frame | Body],
        source: AsyncIterable[T] | Iterable[T],
        *,
        headers: Mapping[str, str] | None = None,
        send_timeout: float | None = PATIENCE,
    ) -> None:
        self._pipeline, self._source = pipeline, source
        self._send_timeout = checked_seconds("send_timeout", send_timeout or inf)
        self.status_code = 200
        self.background = None
        self.init_headers(headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with helpers() as tasks:
            sender = Sender(send, tasks.cancel_scope, self._head)
            # In a task of its own, a token need not resume every middleware on its way.
            tasks.start_soon(self._send_output, sender, tasks)
            tasks.start_soon(cancel_on_disconnect, receive, tasks.cancel_scope)
            await sender.drop_if_stalled(self._send_timeout)
        if self.background is not None:
            await self.background()

    async def _send_output(self, sender: Sender, tasks: TaskGroup) -> None:
        pipeline: Pipeline[Any, Any] = self._pipeline
        passed: list[Any] = []
        watch = None
        # A last keep_alive beats straight to the client, which saves each frame a change of task.
        if pipeline.steps and isinstance(last := pipeline.steps[-1].start, Watching):
            pipeline, watch = Pipeline(pipeline.steps[:-1]), last.make_watch(passed.append)
            tasks.start_soon(sender.fill_silences, last.seconds, partial(_beat, watch, passed))
            if type(watch).feed is Watch.feed:  # it would only pass each item on
                watch = None
        async with pipeline.stream(self._source) as output:
            async for item in output:
                if watch:
                    watch.feed(item)
                    item = passed.pop()
                wire = item if isinstance(item, bytes) else item.wire
                if sender.head:
                    first = wire.body if isinstance(wire, Refusal) else item
                    if isinstance(first, Body):
                        sender.head = partial(self._head, first)
                        await sender.write(first.wire, more=False)
                        break
                await sender.write(wire)
        await sender.write(b"", more=False)
        tasks.cancel_scope.cancel()

    def _head(self, whole: Body | None = None) -> Message:
        status, headers = self.status_code, _STREAM_HEADERS
        if whole:
            status = whole.status
            headers = {"content-type": "application/json", "content-length": str(len(whole.wire))}
        for name, value in headers.items():
            self.headers.setdefault(name, value)
        return {"type": "http.response.start", "status": status, "headers": self.raw_headers}


def _beat(watch: Watch[Frame], passed: list[Frame]) -> bytes:
    watch.on_silence()
    return passed.pop().wire
