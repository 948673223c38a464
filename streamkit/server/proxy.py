"""A reverse proxy to one upstream, with the sanitizer in front."""

import re
from collections.abc import Collection, Iterable
from typing import Unpack

import aiohttp
import anyio
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send
from yarl import URL

from streamkit.errors import StreamError, UsageError
from streamkit.mending import Options
from streamkit.protocols.writer import log
from streamkit.server.guard import Guard, read_body, refusal
from streamkit.server.middleware import MAX_REQUEST, SanitizeMiddleware
from streamkit.server.sending import cancel_on_disconnect
from streamkit.silence import helpers
from streamkit.stages.keep_alive import INTERVAL
from streamkit.stages.stall_timeout import PATIENCE, stalled

CONNECT_TIMEOUT = 30.0

_HOP_BY_HOP = {
    b"connection",
    b"keep-alive",
    b"proxy-authenticate",
    b"proxy-authorization",
    b"proxy-connection",
    b"te",
    b"trailer",
    b"transfer-encoding",
    b"upgrade",
}
_OURS_TO_SET = {b"host", b"content-length", b"accept-encoding", b"expect"}
_DECODED = ("gzip", "deflate", "br", "zstd")
_ASKS_FOR_STREAM = re.compile(rb'"stream"\s*:\s*true')


def proxy_app(
    upstream: str,
    *,
    allow_origins: Collection[str] = (),
    keep_alive: float | None = INTERVAL,
    stall_timeout: float | None = PATIENCE,
    **options: Unpack[Options],
) -> ASGIApp:
    """An ASGI app, for asyncio, that passes each request to `upstream` and mends its streams.

    Web pages may call it only from `allow_origins`. The other options are those of
    `SanitizeMiddleware`.
    """
    forwarder = _Forwarder(_checked_url(upstream), stall_timeout)
    app = SanitizeMiddleware(
        forwarder, keep_alive=keep_alive, stall_timeout=stall_timeout, **options
    )
    return Guard(app, None, allow_origins)


def _checked_url(upstream: str) -> URL:
    try:
        url = URL(upstream)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise UsageError("The upstream must be a URL such as http://127.0.0.1:8000.")
    if url.user or url.password or url.query_string or url.fragment:
        raise UsageError("The upstream's URL takes no credentials or query: clients send theirs.")
    return url


class _Forwarder:
    def __init__(self, upstream: URL, stall_timeout: float | None) -> None:
        self._upstream, self._stall_timeout = upstream, stall_timeout
        self._session: aiohttp.ClientSession | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._lifespan(receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await self._exchange(scope, receive, send)

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        while (message := await receive())["type"] == "lifespan.startup":
            await send({"type": "lifespan.startup.complete"})
        if self._session:
            await self._session.close()
        await send({"type": f"{message['type']}.complete"})

    async def _exchange(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            url, body = self._url(scope), await read_body(Request(scope, receive), MAX_REQUEST)
        except StreamError as error:
            await refusal(scope, error)(scope, receive, send)
            return
        except ClientDisconnect:
            return
        async with helpers() as tasks:
            tasks.start_soon(cancel_on_disconnect, receive, tasks.cancel_scope)
            try:
                response = await self._request(scope, url, body)
            except StreamError as error:
                await refusal(scope, error)(scope, receive, send)
                return
            del body
            try:
                await _relay(response, send)
            finally:
                response.release()  # closes a connection whose response was not read to its end

    def _url(self, scope: Scope) -> URL:
        """The scheme and host are never taken from the request."""
        path = scope["raw_path"].decode("latin-1")
        if not path.startswith("/") or ".." in scope["path"].split("/"):
            raise StreamError("The path must start with / and have no .. in it.", status=400)
        return URL.build(
            scheme=self._upstream.scheme,
            authority=self._upstream.raw_authority,
            path=self._upstream.raw_path.rstrip("/") + path,
            query_string=scope["query_string"].decode("latin-1"),
            encoded=True,
        )

    async def _request(self, scope: Scope, url: URL, body: bytes) -> aiohttp.ClientResponse:
        self._session = self._session or aiohttp.ClientSession(
            # Uvicorn closes an idle connection after 5 s, perhaps just as it is used again.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            cookie_jar=aiohttp.DummyCookieJar(),  # one client's cookies are not another's
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_TIMEOUT),
            skip_auto_headers=("accept", "content-type", "user-agent"),
        )
        pairs = _end_to_end(scope["headers"], _OURS_TO_SET)
        headers = [(name.decode(), value.decode(errors="replace")) for name, value in pairs]
        headers.append(("accept-encoding", "identity"))  # a compressor holds frames back
        # A whole answer has no status until it is written, however long that takes.
        patience = self._stall_timeout if _ASKS_FOR_STREAM.search(body) else None
        try:
            with anyio.move_on_after(patience or None):
                return await self._session.request(
                    scope["method"], url, headers=headers, data=body or None, allow_redirects=False
                )
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise _upstream_error("gave no answer", error) from None
        raise stalled(patience or 0)


async def _relay(response: aiohttp.ClientResponse, send: Send) -> None:
    decoded = response.headers.get("content-encoding", "").lower() in _DECODED
    stale = {b"content-encoding", b"content-length"} if decoded else set()
    headers = _end_to_end(response.raw_headers, stale)
    await send({"type": "http.response.start", "status": response.status, "headers": headers})
    read = response.content.readany
    try:
        while chunk := await read():
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
    except aiohttp.ClientError as error:
        raise _upstream_error("broke off", error) from None
    await send({"type": "http.response.body", "body": b""})


def _end_to_end(
    headers: Iterable[tuple[bytes, bytes]], unwanted: set[bytes]
) -> list[tuple[bytes, bytes]]:
    pairs = [(name.lower(), value) for name, value in headers]
    listed = b",".join(value for name, value in pairs if name == b"connection").lower()
    dropped = _HOP_BY_HOP | unwanted | {name.strip() for name in listed.split(b",")}
    return [pair for pair in pairs if pair[0] not in dropped]


def _upstream_error(what: str, error: Exception) -> StreamError:
    # The error's own text can hold the URL, and so a key in its query.
    message = f"The upstream {what} ({type(error).__name__})."
    log.warning(message)
    return StreamError(message, status=502, code="upstream_error")
