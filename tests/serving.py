"""What the tests of engines and servers share: sockets, waiting, and a tool."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

import uvicorn

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "Get the current weather in a city."}
TOOLS = {
    "anthropic": [{**WEATHER, "input_schema": CITY}],
    "openai-chat": [{"type": "function", "function": {**WEATHER, "parameters": CITY}}],
    "openai-responses": [{"type": "function", **WEATHER, "parameters": CITY}],
}
QUESTION = [{"role": "user", "content": "What is the weather in Paris?"}]


def call(name="get_weather", **arguments):
    """A call as a model of the hermes format writes it."""
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


async def until(condition, seconds=30):
    """Wait for `condition()` to be true. The limit only keeps a failing test from hanging."""
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.005)


@asynccontextmanager
async def listening(app):
    """Serve `app` on a loopback socket in this event loop, and give its URL."""
    port = free_port()
    config = uvicorn.Config(app, port=port, log_config=None, timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    config.load()
    server.lifespan = config.lifespan_class(config)
    await server.startup()
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        await server.shutdown()
