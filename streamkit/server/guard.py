"""Who may call the server, how much they may send, and what a refusal looks like."""

import re
from collections.abc import Collection
from hmac import compare_digest

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from streamkit.errors import StreamError
from streamkit.protocols import WRITERS

# No one can point these names at an address of their choosing.
_FIXED_HOST = re.compile(r"(localhost|[\d.]+|\[[\da-f:.]+\])(:\d+)?", re.IGNORECASE)


def refusal(scope: Scope, error: StreamError) -> Response:
    """`error` in the shape of the protocol that the request is in."""
    is_anthropic = "/v1/messages" in scope["path"] or "anthropic-version" in Headers(scope=scope)
    body = WRITERS["anthropic" if is_anthropic else "openai-chat"].refuse(error)
    return Response(body.wire, body.status, media_type="application/json")


async def read_body(request: Request, limit: int) -> bytes:
    """Raises a 413 as soon as the body is known to be longer than `limit`."""
    body = bytearray()
    if int(request.headers.get("content-length", 0)) <= limit:
        async for chunk in request.stream():
            body += chunk
            if len(body) > limit:
                break
        else:
            return bytes(body)
    raise StreamError(f"The body is larger than the limit of {limit} bytes.", status=413)


class Guard:
    """Refuses web pages, other than those of `origins`, and anyone without the key, if set."""

    def __init__(self, app: ASGIApp, api_key: str | None, origins: Collection[str]) -> None:
        self._app, self._key, self._origins = app, api_key and api_key.encode(), origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        error = self._objection(scope) if scope["type"] == "http" else None
        await (refusal(scope, error) if error else self._app)(scope, receive, send)

    def _objection(self, scope: Scope) -> StreamError | None:
        if scope["path"].removeprefix(scope.get("root_path", "")) == "/health":
            return None
        headers = Headers(scope=scope)
        origin = headers.get("origin")
        if origin is not None and origin not in self._origins and "*" not in self._origins:
            message = "Web pages may not call this server. Allow one with --allow-origin."
            return StreamError(message, status=403)
        if self._key:
            bearer = headers.get("authorization", "").partition(" ")[2].strip()
            offered = (bearer, headers.get("x-api-key", ""))
            if not any(compare_digest(key.encode("latin-1"), self._key) for key in offered):
                message = "The API key is missing or wrong. Send it as a bearer token or x-api-key."
                return StreamError(message, status=401, code="invalid_api_key")
        elif scope["method"] != "POST" and _may_be_rebound(scope, headers):
            message = "Without an API key, call this server as localhost or by its address."
            return StreamError(message, status=403)
        return None


def _may_be_rebound(scope: Scope, headers: Headers) -> bool:
    """A page whose own name resolves to loopback can GET with no Origin header."""
    address = (scope.get("server") or ("",))[0]
    on_loopback = address.startswith("127.") or address == "::1"
    return on_loopback and not _FIXED_HOST.fullmatch(headers.get("host", "localhost"))
