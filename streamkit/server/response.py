"""An ASGI response that sends a pipeline's output and stops it when the client leaves."""

from collections.abc import AsyncIterable, Iterable, Mapping
from functools import partial
from typing import TypeVar

import anyio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from streamkit.pipeline import Pipeline
from streamkit.protocols.frames import Body, Frame, Refusal

T = TypeVar("T")

# The second stops nginx from buffering the stream.
_STREAM_HEADERS = {"cache-control": "no-cache", "x-accel-buffering": "no"}


class PipelineResponse(Response):
    """Runs `pipeline` on `source`, and closes both however the response ends.

    The pipeline gives bytes or frames for a stream, or one `Body`. The status waits for the
    first of them, so a request that the engine refuses gets an HTTP error, not a 200.
    """

    def __init__(
        self,
        pipeline: Pipeline[T, bytes | Frame | Body],
        source: AsyncIterable[T] | Iterable[T],
        *,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self._open = partial(pipeline.stream, source)
        self.status_code = 200
        self.background = None
        self.init_headers(headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(cancel_on_disconnect, receive, tasks.cancel_scope)
                await self._send_output(send)
                tasks.cancel_scope.cancel()
        except ExceptionGroup as group:
            # ASGI servers raise OSError from `send` once the client has gone.
            if not isinstance(error := group.exceptions[0], _ClientGone):
                raise error from error.__cause__
        if self.background is not None:
            await self.background()

    async def _send_output(self, send: Send) -> None:
        started = False
        async with self._open() as output:
            async for item in output:
                wire = item if isinstance(item, bytes) else item.wire
                if not started:
                    body = wire.body if isinstance(wire, Refusal) else item
                    if isinstance(body, Body):
                        await self._send_whole(send, body)
                        return
                    started = True
                    await self._start_stream(send)
                try:
                    await send({"type": "http.response.body", "body": wire, "more_body": True})
                except OSError as error:
                    raise _ClientGone from error
        if not started:
            await self._start_stream(send)
        await send({"type": "http.response.body", "body": b""})

    async def _start_stream(self, send: Send) -> None:
        headers = {"content-type": "text/event-stream; charset=utf-8", **_STREAM_HEADERS}
        await self._start(send, self.status_code, headers)

    async def _send_whole(self, send: Send, body: Body) -> None:
        headers = {"content-type": "application/json", "content-length": str(len(body.wire))}
        await self._start(send, body.status, headers)
        await send({"type": "http.response.body", "body": body.wire})

    async def _start(self, send: Send, status: int, headers: dict[str, str]) -> None:
        for name, value in headers.items():
            self.headers.setdefault(name, value)
        await send({"type": "http.response.start", "status": status, "headers": self.raw_headers})


class _ClientGone(Exception):
    pass


async def cancel_on_disconnect(receive: Receive, scope: anyio.CancelScope) -> None:
    """Cancel `scope` when the client leaves. The request's body must have been read."""
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()
