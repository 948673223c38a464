"""A cheap upstream for the benchmarks: python benchmarks/mock_upstream.py --port N

The request's first message is "TAG COUNT SECONDS". The answer is COUNT words that each start with
TAG, one every SECONDS, and each frame is written on its own. /health counts the open streams.
With MOCK_TOKENIZER, the path of a tokenizer.json, it is also a token server of vLLM's kind.
"""

import asyncio
import json
import os
import re
import sys
from functools import cache

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route
from tokenizers import Tokenizer

from streamkit import Finish, Text, Usage, stage
from streamkit.protocols.detect import protocol_of_path
from streamkit.server.response import PipelineResponse
from streamkit.stages import encode_sse, serialize

CONTEXT_LENGTH = 131_072

open_streams = set()


def request_for(tag, count, seconds=0, model="m"):
    """A request, good for Messages and Chat alike."""
    messages = [{"role": "user", "content": f"{tag} {count} {seconds}"}]
    return {"model": model, "max_tokens": 9999, "stream": True, "messages": messages}


async def words(tag, count, seconds):
    open_streams.add(token := object())
    try:
        for number in range(count):
            await asyncio.sleep(seconds)
            yield Text(f"{tag}-{number} ")
        yield Finish("stop", Usage(1, count))
    finally:
        open_streams.discard(token)


async def answer(request):
    content = json.loads(await request.body())["messages"][0]["content"]
    tag, count, seconds = (content if isinstance(content, str) else content[0]["text"]).split()
    pipeline = serialize(protocol_of_path(request.url.path), model="m") | encode_sse()
    return PipelineResponse(pipeline, words(tag, int(count), float(seconds)))


@cache
def tokenizer():
    return Tokenizer.from_file(os.environ["MOCK_TOKENIZER"])


async def as_token_events(events):
    async for event in events:
        if isinstance(event, Text):
            payloads = [{"choices": [{"token_ids": tokenizer().encode(event.text).ids}]}]
        else:
            last = {"token_ids": [0], "finish_reason": "stop"}
            usage = {"completion_tokens": event.usage.output_tokens}
            payloads = [{"choices": [last]}, {"choices": [], "usage": usage}]
        for payload in payloads:
            yield f"data: {json.dumps(payload)}\n\n".encode()


async def complete(request):
    prompt = tokenizer().decode(json.loads(await request.body())["prompt"])
    tag, count, seconds = re.search(r"(\S+) (\d+) ([\d.]+)", prompt).groups()
    return PipelineResponse(stage(as_token_events), words(tag, int(count), float(seconds)))


async def models(request):
    return JSONResponse({"data": [{"id": "m", "max_model_len": CONTEXT_LENGTH}]})


async def health(request):
    return JSONResponse({"open": len(open_streams)})


app = Starlette(
    routes=[
        Route("/health", health),
        Route("/v1/models", models),
        Route("/v1/completions", complete, methods=["POST"]),
        Route("/v1/{path:path}", answer, methods=["POST"]),
    ]
)

if __name__ == "__main__":
    uvicorn.run(
        app, port=int(sys.argv[2]), log_level="warning", backlog=4096, timeout_keep_alive=60
    )
