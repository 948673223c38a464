"""A server that sends text on an open tool block, and the line that mends it.

python examples/sanitize_middleware.py
curl -s -X POST localhost:8000/raw/v1/messages | streamkit check -
curl -s -X POST localhost:8000/v1/messages | streamkit check -
"""

import uvicorn
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Mount, Route

from streamkit import Frame
from streamkit.server.middleware import SanitizeMiddleware


def event(kind, **fields):
    return Frame.of({"type": kind, **fields}, kind).wire


async def faulty_stream():
    usage = {"input_tokens": 12, "output_tokens": 30}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": []}
    yield event("message_start", message=message | {"usage": usage})
    for index, city in enumerate(["Paris", "Oslo"]):
        call = {"type": "tool_use", "id": f"toolu_{index}", "name": "get_weather", "input": {}}
        arguments = {"type": "input_json_delta", "partial_json": f'{{"city": "{city}"}}'}
        newline = {"type": "text_delta", "text": "\n"}  # the fault: it crashes strict clients
        yield event("content_block_start", index=index, content_block=call)
        yield event("content_block_delta", index=index, delta=arguments)
        yield event("content_block_delta", index=index, delta=newline)
        yield event("content_block_stop", index=index)
    yield event("message_delta", delta={"stop_reason": "tool_use"}, usage=usage)
    yield event("message_stop")


def faulty_app():
    async def messages(request):
        return StreamingResponse(faulty_stream(), media_type="text/event-stream")

    return Starlette(routes=[Route("/v1/messages", messages, methods=["POST"])])


mended = faulty_app()
mended.add_middleware(SanitizeMiddleware)

app = Starlette(routes=[Mount("/raw", faulty_app()), Mount("/", mended)])

if __name__ == "__main__":
    uvicorn.run(app)
