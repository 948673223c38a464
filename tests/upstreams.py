"""A scripted upstream server, and the SDKs as its clients."""

import asyncio

import anthropic
import openai
from starlette.requests import Request
from starlette.responses import StreamingResponse

EVENT_STREAM = {"content-type": "text/event-stream; charset=utf-8"}


class Upstream:
    """An ASGI app that answers with `chunks`. An awaitable among them is waited for."""

    def __init__(self, *chunks, status=200, headers=EVENT_STREAM):
        self.chunks, self.status, self.headers = chunks, status, headers
        self.requests = []
        self.open = 0

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return
        request = Request(scope, receive)
        self.requests.append((request, await request.body()))
        self.open += 1
        try:
            await StreamingResponse(self._body(), self.status, self.headers)(
                scope | {"asgi": {"spec_version": "2.0"}}, receive, send
            )  # that version makes Starlette listen for the disconnect
        finally:
            self.open -= 1

    async def _body(self):
        for chunk in self.chunks:
            if isinstance(chunk, Exception):
                raise chunk
            if callable(chunk):
                await chunk()
            else:
                yield chunk


async def forever():
    await asyncio.Event().wait()


async def sdk_calls(protocol, url, **options):
    """The name of each call that the official SDK's helper reads from `url`."""
    options |= {"api_key": "secret", "max_retries": 0}
    asked = {"model": "m", "messages": [{"role": "user", "content": "hi"}]}
    if protocol == "anthropic":
        async with (
            anthropic.AsyncAnthropic(base_url=url, **options) as client,
            client.messages.stream(max_tokens=9, **asked) as stream,
        ):
            content = (await stream.get_final_message()).content
        return [block.name for block in content if block.type == "tool_use"]
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", **options) as client:
        if protocol == "openai-chat":
            async with client.chat.completions.stream(**asked) as stream:
                message = (await stream.get_final_completion()).choices[0].message
            return [call.function.name for call in message.tool_calls]
        async with client.responses.stream(model="m", input="hi") as stream:
            output = (await stream.get_final_response()).output
        return [item.name for item in output if item.type == "function_call"]
