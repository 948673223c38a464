"""An ASGI response that sends a pipeline's output and stops it when the client leaves."""

from collections.abc import AsyncIterable, Iterable, Mapping
from math import inf
from time import monotonic
from typing import Any, TypeVar

import anyio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from streamkit.pipeline import Pipeline
from streamkit.protocols.frames import Body, Frame, Refusal
from streamkit.protocols.writer import log
from streamkit.silence import Watch, Watching, checked_seconds, helpers
from streamkit.stages.stall_timeout import PATIENCE

T = TypeVar("T")

_STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",  # or nginx would hold the stream back
}
_NO_WATCH = Watching[Any](Watch, inf)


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
        pipeline, watching = self._pipeline, _NO_WATCH
        # A last keep_alive beats straight to the client, which saves each frame a change of task.
        if pipeline.steps and isinstance(last := pipeline.steps[-1].start, Watching):
            pipeline, watching = Pipeline(pipeline.steps[:-1]), last
        async with helpers() as tasks:
            sender = _Sender(self, send, watching, tasks.cancel_scope)
            # In a task of its own, a token need not resume every middleware on its way.
            tasks.start_soon(sender.send_output, pipeline, self._source)
            tasks.start_soon(sender.fill_silences)
            tasks.start_soon(cancel_on_disconnect, receive, tasks.cancel_scope)
            await sender.wait_for_stall(self._send_timeout)
            log.warning("A client read nothing for %g s, and is dropped.", self._send_timeout)
        if self.background is not None:
            await self.background()


class _Sender:
    """The one way to a client, which the output and the heartbeats take in turn."""

    def __init__(
        self, response: Response, send: Send, watching: Watching[Any], scope: anyio.CancelScope
    ) -> None:
        self._response, self._send, self._scope = response, send, scope
        self._unsent: list[Any] = []
        self._watch, self._interval = watching.make_watch(self._unsent.append), watching.seconds
        self._started = self._over = False
        self._sending_since = 0.0
        self._beat_sent: anyio.Event | None = None

    async def send_output(self, pipeline: Pipeline[Any, Any], source: Any) -> None:
        async with pipeline.stream(source) as output:
            async for item in output:
                if self._beat_sent:
                    await self._beat_sent.wait()
                self._watch.feed(item)
                await self._flush()
                if self._over:
                    break
        if self._beat_sent:
            await self._beat_sent.wait()
        if not self._over:
            self._unsent.append(b"")
            await self._flush(more=False)
        self._scope.cancel()

    async def fill_silences(self) -> None:
        while True:
            await self._watch.wait_for_silence(self._interval)
            if not (self._unsent or self._over):
                self._beat_sent = sent = anyio.Event()
                self._watch.on_silence()
                await self._flush()
                self._beat_sent = None
                sent.set()

    async def wait_for_stall(self, seconds: float) -> None:
        """Return once one write has taken `seconds`."""
        while (taken := monotonic() - self._sending_since if self._unsent else 0) < seconds:
            await anyio.sleep(seconds - taken)

    async def _flush(self, more: bool = True) -> None:
        self._sending_since = monotonic()
        try:
            for item in self._unsent:
                wire = item if isinstance(item, bytes) else item.wire
                if not self._started:
                    first = wire.body if isinstance(wire, Refusal) else item
                    if isinstance(first, Body):
                        wire, more = first.wire, False
                    await self._start(first)
                await self._send({"type": "http.response.body", "body": wire, "more_body": more})
        except OSError:  # some ASGI servers' way to say that the client has gone
            more = False
            self._scope.cancel()
        self._over = not more
        self._unsent.clear()
        self._watch.last_seen = monotonic()  # a slow client is no silence

    async def _start(self, first: object) -> None:
        self._started, response = True, self._response
        status, headers = response.status_code, _STREAM_HEADERS
        if isinstance(first, Body):
            status = first.status
            headers = {"content-type": "application/json", "content-length": str(len(first.wire))}
        for name, value in headers.items():
            response.headers.setdefault(name, value)
        start = {"type": "http.response.start", "status": status, "headers": response.raw_headers}
        await self._send(start)


async def cancel_on_disconnect(receive: Receive, scope: anyio.CancelScope) -> None:
    """Cancel `scope` when the client leaves. The request's body must have been read."""
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()
