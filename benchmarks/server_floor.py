"""The least that a front end on vLLM's Python client can cost: one fixed frame for each token.

server.py runs it, as: python benchmarks/server_floor.py MODEL [VLLM FLAGS]... --port N
"""

import sys
from uuid import uuid4

import uvicorn
from vllm.sampling_params import RequestOutputKind, SamplingParams

from streamkit.engines import VLLMEngine

PROMPT = {"type": "token", "prompt_token_ids": [5] * 200}
FRAME = {"type": "http.response.body", "body": b"data: %s\n\n" % (b"x" * 150), "more_body": True}


def main(model, *flags):
    *engine_flags, _, port = flags
    llm = VLLMEngine.from_command_line(model, engine_flags).llm
    params = SamplingParams(max_tokens=2000, detokenize=False, output_kind=RequestOutputKind.DELTA)

    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        if scope["method"] == "POST":
            async for _ in llm.generate(PROMPT, params, uuid4().hex):
                await send(FRAME)
        await send({"type": "http.response.body"})

    uvicorn.run(app, port=int(port), lifespan="off")


if __name__ == "__main__":
    main(*sys.argv[1:])
