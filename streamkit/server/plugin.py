"""Serves our routes inside `vllm serve`, in place of its own. Set VLLM_PLUGINS=streamkit."""

import os
from typing import Any

from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from streamkit.engines import VLLMEngine
from streamkit.server.app import create_app
from streamkit.server.routes import MODEL_ROUTES


class Plugin:
    """The `vllm.endpoint_plugins` entry point. STREAMKIT_FORMAT overrides the detected format."""

    name = "streamkit"
    required_tasks = ("generate",)
    _app: ASGIApp

    def attach_router(self, app: Any) -> None:
        """Our routes go first, and all are under /v1, which vLLM's API key guards."""
        app.router.routes[:0] = [Route(path, self, methods=["POST"]) for path in MODEL_ROUTES]

    async def init_state(self, engine_client: Any, state: Any, args: Any) -> None:
        """Called once the engine is up."""
        from vllm.renderers.chat_utils import load_chat_template

        self._app = create_app(
            VLLMEngine(engine_client),
            format=os.environ.get("STREAMKIT_FORMAT") or None,
            chat_template=load_chat_template(args.chat_template),
            # vLLM allows every origin by default, so only those that are named count.
            allowed_origins=[origin for origin in args.allowed_origins if origin != "*"],
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(dict(scope), receive, send)
