"""The server as an ASGI app."""

from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from streamkit.engines import Engine
from streamkit.errors import UsageError, require
from streamkit.events import Event
from streamkit.formats import Format
from streamkit.pipeline import StageFunction
from streamkit.server.guard import Guard
from streamkit.stages.stall_timeout import PATIENCE

MAX_BODY_BYTES = 16 << 20
MAX_REQUESTS = 1024


def create_app(
    engine: Engine[Any],
    *,
    format: str | Format | None = None,
    chat_template: str | None = None,
    stages: Sequence[StageFunction[Event, Event]] = (),
    api_key: str | None = None,
    allowed_origins: Collection[str] = (),
    max_body_bytes: int = MAX_BODY_BYTES,
    max_requests: int = MAX_REQUESTS,
    heartbeat: float = 10,
    send_timeout: float | None = PATIENCE,
    closes_engine: bool = False,
) -> Starlette:
    """The three protocols on `engine`, as an app to run on asyncio or to mount in your own.

    `format` is detected if not given. `chat_template` is a template's text, in place of the
    model's. Your `stages` see each answer's events just before they are serialized. `heartbeat`
    is the longest silence on a stream, and `send_timeout` the longest wait for a client to read,
    in seconds. With `closes_engine`, the app's shutdown closes the engine.
    """
    if api_key is not None and not api_key.strip():
        raise UsageError("The API key is empty. Give a real one, or none.")
    require("pydantic", "serve")
    require("prometheus_client", "serve")
    from streamkit.server.responder import Responder
    from streamkit.server.routes import no_route, routes

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        yield
        if closes_engine:
            await engine.aclose()

    responder = Responder(engine, format, chat_template, stages, heartbeat, send_timeout)
    app = Starlette(
        routes=routes(engine, responder, max_body_bytes, max_requests),
        exception_handlers={HTTPException: no_route},
        lifespan=lifespan,
    )
    app.add_middleware(Guard, api_key, allowed_origins)
    if allowed_origins:  # outside the guard, because a browser's preflight has no key
        app.add_middleware(CORSMiddleware, list(allowed_origins), ["*"], ["*"])
    app.state.format = responder.format
    return app
