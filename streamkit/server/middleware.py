"""ASGI middleware that sanitizes an app's model streams and leaves all else alone."""

from time import monotonic
from typing import Unpack

import anyio
from anyio.abc import TaskGroup
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamkit.errors import StreamError
from streamkit.mending import Mender, Options, checked_options, is_event_stream
from streamkit.server.sending import Sender
from streamkit.silence import Silence, checked_seconds, helpers
from streamkit.stages.stall_timeout import stalled

MAX_REQUEST = 64 * 2**20


class SanitizeMiddleware:
    """Mends the Anthropic and OpenAI streams with which `app` answers a POST.

    `keep_alive` and `stall_timeout` are in seconds, as for the stages of those names, and a client
    that reads nothing for `stall_timeout` is dropped. The other options are those of
    `streamkit.mending.Options`. An app that fails in mid-stream, or whose stream cannot be mended,
    is stopped, and the client gets the protocol's error.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        keep_alive: float | None = None,
        stall_timeout: float | None = None,
        **options: Unpack[Options],
    ) -> None:
        self.app = app
        self.options = checked_options(options)
        self.keep_alive = keep_alive and checked_seconds("keep_alive", keep_alive)
        self.stall_timeout = stall_timeout and checked_seconds("stall_timeout", stall_timeout)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] != "POST":
            await self.app(scope, receive, send)
            return
        async with helpers() as tasks:
            exchange = _Exchange(self, scope["path"], receive, send, tasks)
            if self.options.get("format"):
                receive = exchange.receive
            try:
                await self.app(scope, receive, exchange.send)
            except Exception as error:
                if not (await exchange.end(error) and isinstance(error, StreamError)):
                    raise
            else:
                await exchange.end()


class _Exchange:
    """One response. Its chunks are mended in the app's own task, so they cost no hand-over."""

    def __init__(
        self,
        middleware: SanitizeMiddleware,
        path: str,
        receive: Receive,
        send: Send,
        tasks: TaskGroup,
    ) -> None:
        self._middleware, self._path, self._tasks = middleware, path, tasks
        self._receive, self._send = receive, send
        self._request = bytearray()
        self._mender: Mender | None = None
        self._source = Silence()
        self._app_is_sending = False
        self._sender = Sender(send, tasks.cancel_scope)

    async def receive(self) -> Message:
        """Keep the request, whose tools recovery needs."""
        message = await self._receive()
        if len(self._request) < MAX_REQUEST:
            self._request += message.get("body", b"")
        return message

    async def send(self, message: Message) -> None:
        mender = self._mender
        if mender is None or message["type"] != "http.response.body":
            starts = message["type"] == "http.response.start"
            await (self._start(message) if starts else self._send(message))
            return
        if mender.done:
            return
        self._app_is_sending = True
        body, more = mender.feed(bytes(message.get("body", b""))), message.get("more_body", False)
        if more and not mender.done:
            if body:
                await self._sender.write(body)
        else:
            await self._sender.write(body if mender.done else body + mender.end(), more=False)
            if more:
                self._tasks.cancel_scope.cancel()
                await anyio.lowlevel.checkpoint()
        self._app_is_sending = False
        self._source.last_seen = monotonic()

    async def end(self, error: Exception | None = None) -> bool:
        """End a stream that the app left open, and return whether there was one."""
        mender = self._mender
        if not mender or not mender.heartbeat or mender.done or self._app_is_sending:
            return False  # a send that never returned means that the client has gone
        body = mender.end(error or StreamError("The server stopped in mid-stream.", status=502))
        await self._sender.write(body, more=False)
        return True

    async def _start(self, message: Message) -> None:
        pairs, settings = list(message.get("headers", ())), self._middleware
        headers = Headers(raw=[(name.lower(), value) for name, value in pairs])
        plain = headers.get("content-encoding", "identity") == "identity"
        if plain and is_event_stream(message["status"], headers.get("content-type", "")):
            self._mender = Mender(settings.options, self._path, bytes(self._request))
            pairs = [pair for pair in pairs if pair[0].lower() != b"content-length"]
        self._request.clear()
        await self._send({**message, "headers": pairs})
        self._source.last_seen = monotonic()
        if self._mender and settings.keep_alive:
            self._tasks.start_soon(
                self._sender.fill_silences, settings.keep_alive, self._mender.beat
            )
        if self._mender and settings.stall_timeout:
            self._tasks.start_soon(self._sender.drop_if_stalled, settings.stall_timeout)
            self._tasks.start_soon(self._end_a_silent_app, settings.stall_timeout)

    async def _end_a_silent_app(self, seconds: float) -> None:
        while True:
            await self._source.wait(seconds)
            if await self.end(stalled(seconds)):
                self._tasks.cancel_scope.cancel()
