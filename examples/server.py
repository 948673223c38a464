"""A pipeline on vLLM, behind two protocols: python examples/server.py MODEL FORMAT [vLLM flags]"""

import sys

import uvicorn
from starlette.applications import Starlette
from starlette.routing import Route

from streamkit import Turn
from streamkit.engines import Sampling, VLLMEngine
from streamkit.server.response import PipelineResponse
from streamkit.stages import decode, detect_tools, encode_sse, serialize, split_reasoning

PROTOCOLS = {"/v1/messages": "anthropic", "/v1/chat/completions": "openai-chat"}


def make_app(engine, format):
    async def respond(request):
        body, tokenizer = await request.json(), engine.tokenizer
        prompt = tokenizer.apply_chat_template(
            body["messages"], tools=body.get("tools"), add_generation_prompt=True, tokenize=False
        )
        turn = Turn(format, prompt=prompt, tools=body.get("tools"))
        events = decode(tokenizer) | split_reasoning(turn) | detect_tools(turn)
        frames = serialize(PROTOCOLS[request.url.path], model=engine.model)
        sampling = Sampling(max_tokens=body.get("max_tokens"), temperature=body.get("temperature"))
        tokens = engine.generate(tokenizer.encode(prompt, add_special_tokens=False), sampling)
        return PipelineResponse(events | frames | encode_sse(), tokens)

    return Starlette(routes=[Route(path, respond, methods=["POST"]) for path in PROTOCOLS])


if __name__ == "__main__":  # vLLM spawns processes, which import this file again
    model, format, *flags = sys.argv[1:]
    uvicorn.run(make_app(VLLMEngine.from_command_line(model, flags), format))
