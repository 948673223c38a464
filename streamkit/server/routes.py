"""The server's routes, and the limits on a request."""

import time
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from streamkit.engines import Engine
from streamkit.errors import StreamError
from streamkit.protocols import request as requests
from streamkit.protocols.anthropic.request import MessagesRequest
from streamkit.protocols.chat.request import ChatRequest
from streamkit.protocols.conversation import Conversation
from streamkit.protocols.responses.request import ResponsesRequest
from streamkit.protocols.writer import client_error
from streamkit.server import metrics
from streamkit.server.guard import read_body, refusal
from streamkit.server.responder import Responder

BODY_SECONDS = 60

_COUNT_TOKENS = "/v1/messages/count_tokens"
MODEL_ROUTES: dict[str, tuple[str, type[requests.Request]]] = {
    "/v1/messages": ("anthropic", MessagesRequest),
    _COUNT_TOKENS: ("anthropic", MessagesRequest),
    "/v1/chat/completions": ("openai-chat", ChatRequest),
    "/v1/responses": ("openai-responses", ResponsesRequest),
}


def routes(
    engine: Engine[Any], responder: Responder, max_body_bytes: int, max_requests: int
) -> list[Route]:
    """Every route of the server."""
    limits, listing = _Limits(max_body_bytes, max_requests), _listing(engine)

    async def health(request: Request) -> Response:
        try:
            await engine.check_health()
        except StreamError as error:
            return refusal(request.scope, StreamError(error.message, status=503))
        return JSONResponse({"status": "ok"})

    every = [
        Route("/", lambda _: Response()),  # Claude Code checks that it answers
        Route("/health", health),
        Route("/metrics", lambda _: Response(metrics.exposition(), media_type="text/plain")),
        Route("/v1/models", lambda _: JSONResponse(listing)),
        Route("/v1/models/{any_name:path}", lambda _: JSONResponse(listing["data"][0])),
    ]
    for path, (protocol, model) in MODEL_ROUTES.items():
        answer = responder.count_tokens if path == _COUNT_TOKENS else responder.respond
        every.append(Route(path, _Endpoint(protocol, model, answer, limits), methods=["POST"]))
    return every


async def no_route(request: Request, error: Any) -> Response:
    """The handler for a 404 or a 405."""
    message = f"{error.detail}. POST to {', '.join(MODEL_ROUTES)}."
    return refusal(request.scope, StreamError(message, status=error.status_code))


def _listing(engine: Engine[Any]) -> dict[str, Any]:
    """The list of models, with the fields of both OpenAI's and Anthropic's."""
    name, now = engine.model, time.time()
    card = {
        "id": name,
        "object": "model",
        "type": "model",
        "display_name": name,
        "owned_by": "streamkit",
        "created": int(now),
        "created_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now)),
        "max_model_len": engine.context_length,
    }
    return {"object": "list", "data": [card], "has_more": False, "first_id": name, "last_id": name}


class _Limits:
    """What the model routes share."""

    def __init__(self, max_body_bytes: int, max_requests: int) -> None:
        self.max_body_bytes, self.max_requests = max_body_bytes, max_requests
        self.open_requests = 0

    async def read_body(self, request: Request) -> bytes:
        if self.open_requests > self.max_requests:
            message = f"The server is at its limit of {self.max_requests} requests. Try again."
            raise StreamError(message, status=503)
        with anyio.move_on_after(BODY_SECONDS):
            return await read_body(request, self.max_body_bytes)
        raise StreamError(f"The body took over {BODY_SECONDS} seconds to arrive.", status=408)


class _Endpoint:
    """One model route. It is plain ASGI so that a request counts until its last byte is sent."""

    def __init__(
        self,
        protocol: str,
        model: type[requests.Request],
        answer: Callable[[str, Conversation], Awaitable[Response]],
        limits: _Limits,
    ) -> None:
        self._protocol, self._model, self._answer, self._limits = protocol, model, answer, limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        def counting_send(message: Message) -> Awaitable[None]:
            if "status" in message:
                metrics.REQUESTS.labels(self._protocol, message["status"]).inc()
            return send(message)

        self._limits.open_requests += 1
        try:
            with metrics.OPEN_REQUESTS.track_inprogress():
                response = await self._respond(Request(scope, receive))
                await response(scope, receive, counting_send)
        finally:
            self._limits.open_requests -= 1

    async def _respond(self, request: Request) -> Response:
        try:
            body = await self._limits.read_body(request)
            read = await anyio.to_thread.run_sync(lambda: self._model.read(body).conversation())
            return await self._answer(self._protocol, read)
        except ClientDisconnect:
            return Response(status_code=499)
        except StreamError as error:
            return refusal(request.scope, error)
        except Exception as error:
            return refusal(request.scope, client_error(error))
