"""What the tests of engines and servers share: sockets, processes, and the SDKs' tool loops."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import anthropic
import httpx2
import openai
import uvicorn

PATHS = {
    "anthropic": "/v1/messages",
    "openai-chat": "/v1/chat/completions",
    "openai-responses": "/v1/responses",
}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "Get the current weather in a city."}
TOOLS = {
    "anthropic": [{**WEATHER, "input_schema": CITY}],
    "openai-chat": [{"type": "function", "function": {**WEATHER, "parameters": CITY}}],
    "openai-responses": [{"type": "function", **WEATHER, "parameters": CITY}],
}
QUESTION = [{"role": "user", "content": "What is the weather in Paris?"}]
RESULT = "Sunny, 21 degrees."


def body(protocol, says="Hi", **fields):
    """The least request that `says` this."""
    messages = [{"role": "user", "content": says}]
    return {"input" if protocol == "openai-responses" else "messages": messages, **fields}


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


async def tool_loop(protocol, url, stream, key="none", **options):
    """Ask, run the calls and ask again, with the official SDK. Gives the calls and the answer."""
    if protocol == "anthropic":
        client = anthropic.AsyncAnthropic(base_url=url, auth_token=key, max_retries=0)
    else:
        client = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)
    request = {"model": "m", "tools": TOOLS[protocol], "extra_body": {"temperature": 0}, **options}
    history = list(QUESTION)
    async with client:
        calls, _ = await _TURNS[protocol](client, history, stream, request)
        more, answer = await _TURNS[protocol](client, history, stream, request)
    assert not more
    return calls, answer


async def _anthropic_turn(client, history, stream, request):
    request = {"messages": history, "max_tokens": 200, **request}
    if stream:
        async with client.messages.stream(**request) as events:
            message = await events.get_final_message()
    else:
        message = await client.messages.create(**request)
    calls = [block for block in message.content if block.type == "tool_use"]
    assert message.stop_reason == ("tool_use" if calls else "end_turn")
    results = [{"type": "tool_result", "tool_use_id": c.id, "content": RESULT} for c in calls]
    history += [
        {"role": "assistant", "content": message.content},
        {"role": "user", "content": results},
    ]
    text = "".join(block.text for block in message.content if block.type == "text")
    return [(c.name, c.input) for c in calls], text


async def _chat_turn(client, history, stream, request):
    if stream:
        async with client.chat.completions.stream(messages=history, **request) as events:
            [choice] = (await events.get_final_completion()).choices
    else:
        [choice] = (await client.chat.completions.create(messages=history, **request)).choices
    calls = choice.message.tool_calls or []
    assert choice.finish_reason == ("tool_calls" if calls else "stop")
    history.append(choice.message.model_dump())
    history += [{"role": "tool", "tool_call_id": c.id, "content": RESULT} for c in calls]
    named = [(c.function.name, json.loads(c.function.arguments)) for c in calls]
    return named, choice.message.content


async def _responses_turn(client, history, stream, request):
    if stream:
        async with client.responses.stream(input=history, **request) as events:
            response = await events.get_final_response()
    else:
        response = await client.responses.create(input=history, **request)
    assert response.status == "completed"
    calls = [item for item in response.output if item.type == "function_call"]
    history += [item.model_dump(warnings=False) for item in response.output]
    history += [
        {"type": "function_call_output", "call_id": c.call_id, "output": RESULT} for c in calls
    ]
    return [(c.name, json.loads(c.arguments)) for c in calls], response.output_text


_TURNS = dict(zip(PATHS, (_anthropic_turn, _chat_turn, _responses_turn), strict=True))


@contextmanager
def process(command, log, **environment):
    """Run a server's command until the block ends. Gives it, with a `url`, once it is healthy."""
    port = free_port()
    with open(log, "wb") as output:
        server = subprocess.Popen(
            [*map(str, command), "--port", str(port)],
            stdout=output,
            stderr=subprocess.STDOUT,
            env=os.environ | environment,
            start_new_session=True,
        )
    server.url = f"http://127.0.0.1:{port}"
    try:
        for _ in range(6000):
            assert server.poll() is None, Path(log).read_text()
            with suppress(httpx2.TransportError):
                if httpx2.get(f"{server.url}/health").status_code == 200:
                    break
            time.sleep(0.1)
        else:
            raise TimeoutError(Path(log).read_text())
        yield server
    finally:
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)  # whatever it has left behind


def serve(*arguments, log, **environment):
    """`streamkit serve`, as a `process`."""
    return process([sys.executable, "-m", "streamkit", "serve", *arguments], log, **environment)
