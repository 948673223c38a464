"""The sanitizer on the client's side: transports for the official SDKs' HTTP client."""

from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, Unpack

from streamkit.errors import require
from streamkit.mending import Mender, Options, checked_options, is_event_stream

if TYPE_CHECKING:
    import httpx2
else:
    httpx2 = require("httpx2", "client")


class SanitizeTransport(httpx2.BaseTransport):
    """Mends the streams that come through `inner`, which is httpx2's own transport by default.

    The options are those of `streamkit.mending.Options`.
    """

    def __init__(self, inner: httpx2.BaseTransport | None = None, **options: Unpack[Options]):
        self._options = checked_options(options)
        self._inner = inner or httpx2.HTTPTransport()

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        return _mended(request, self._inner.handle_request(request), self._options)

    def close(self) -> None:
        self._inner.close()


class AsyncSanitizeTransport(httpx2.AsyncBaseTransport):
    """`SanitizeTransport`, for the async clients."""

    def __init__(self, inner: httpx2.AsyncBaseTransport | None = None, **options: Unpack[Options]):
        self._options = checked_options(options)
        self._inner = inner or httpx2.AsyncHTTPTransport()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        return _mended(request, await self._inner.handle_async_request(request), self._options)

    async def aclose(self) -> None:
        await self._inner.aclose()


class _MendedStream(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """A broken connection still raises httpx2's own error, which callers know how to retry."""

    def __init__(self, response: httpx2.Response, mender: Mender) -> None:
        self._response, self._mender = response, mender

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._response.iter_bytes():
            yield self._mender.feed(chunk)
            if self._mender.done:
                return
        yield self._mender.end()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._response.aiter_bytes():
            yield self._mender.feed(chunk)
            if self._mender.done:
                return
        yield self._mender.end()

    def close(self) -> None:
        self._response.close()

    async def aclose(self) -> None:
        await self._response.aclose()


def _mended(
    request: httpx2.Request, response: httpx2.Response, options: Options
) -> httpx2.Response:
    content_type = response.headers.get("content-type", "")
    if request.method != "POST" or not is_event_stream(response.status_code, content_type):
        return response
    response.request = request
    body = request.content if isinstance(request.stream, httpx2.ByteStream) else b""
    stream = _MendedStream(response, Mender(options, request.url.path, body))
    stale = (b"content-encoding", b"content-length")
    headers = [(name, value) for name, value in response.headers.raw if name.lower() not in stale]
    return httpx2.Response(200, headers=headers, stream=stream, extensions=response.extensions)
