import json

import anthropic
import anyio
import openai
import pytest
import toy_model
from dialects import DIALECTS
from judge import accumulate, violations
from replies import PROTOCOLS, TOOLS, full_reply, reader, sse, tokenizer_for

from streamkit import (
    Arguments,
    CallEnd,
    CallStart,
    Finish,
    Reasoning,
    Start,
    StreamError,
    Text,
    Turn,
    Usage,
    UsageError,
)
from streamkit.protocols.frames import Frame
from streamkit.server.response import PipelineResponse
from streamkit.stages import encode_sse, sanitize, serialize, stop_at

protocols = pytest.mark.parametrize("protocol", PROTOCOLS)
READER = reader(Turn("hermes", tools=TOOLS))
REPLY = full_reply("hermes")
OUTPUT = DIALECTS["hermes"].write(**REPLY)


def whole(protocol, items, stages=READER):
    (body,) = (stages | serialize(protocol, model="m", stream=False)).run(items)
    return body.status, json.loads(body.wire)


def test_a_whole_message():
    _, body = whole("anthropic", [Start(100, 60), OUTPUT, Finish(usage=Usage(output_tokens=9))])
    message = anthropic.types.Message.model_validate(body)
    thinking, text, *calls = message.content
    assert (thinking.thinking, text.text) == (REPLY["reasoning"], REPLY["text"])
    assert thinking.signature and message.stop_reason == "tool_use"
    assert [{"name": call.name, "arguments": call.input} for call in calls] == REPLY["calls"]
    assert body["usage"] == {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 9}


def test_a_whole_chat_completion():
    _, body = whole("openai-chat", [Start(100, 60), *OUTPUT])
    completion = openai.types.chat.ChatCompletion.model_validate(body)
    message = completion.choices[0].message
    assert (message.reasoning_content, message.content) == (REPLY["reasoning"], REPLY["text"])
    assert json.loads(message.tool_calls[0].function.arguments) == REPLY["calls"][0]["arguments"]
    assert completion.choices[0].finish_reason == "tool_calls"
    usage = completion.usage
    assert (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens) == (100, 60)


def test_a_whole_response():
    _, body = whole("openai-responses", [OUTPUT])
    response = openai.types.responses.Response.model_validate(body)
    assert (response.status, response.output_text) == ("completed", REPLY["text"])
    assert [item.type for item in response.output][::2] == ["reasoning", "function_call"]


def test_a_cut_call_is_not_offered_for_running():
    cut = OUTPUT[: OUTPUT.index("<c")]
    _, message = whole("anthropic", [cut, Finish("length")])
    assert [block["type"] for block in message["content"]] == ["thinking", "text"]
    assert message["stop_reason"] == "max_tokens"
    stream = sse(READER, "openai-responses", [cut], "length")
    assert stream.count(b"event: response.output_item.done") == 2
    assert b"function_call_arguments.done" not in stream and b"response.incomplete" in stream


@protocols
def test_invalid_arguments_end_with_the_protocols_error(protocol):
    output = 'Hi<tool_call>{"name": "edit", "arguments": {"count": 1,}}</tool_call>'
    stream = sse(READER, protocol, output)
    assert violations(protocol, stream) == []
    assert accumulate(protocol, stream) == {
        "reasoning": "",
        "text": "Hi",
        "calls": [],
        "end": "error",
    }
    status, body = whole(protocol, [output])
    assert status == 500 and "call to edit" in body["error"]["message"]
    assert "not valid JSON" in body["error"]["message"]


@protocols
def test_events_in_any_order_make_a_legal_stream(protocol):
    text = "data: [DONE]\n\n\0%s\u2028"
    events = [Text(text), Reasoning("r"), CallStart("a%s"), Text("!"), Arguments("{}"), CallEnd()]
    pipeline = serialize(protocol, model="%d\0") | encode_sse()
    stream = b"".join(pipeline.run([*events, CallStart("b"), CallEnd()]))
    assert violations(protocol, stream) == []
    got = accumulate(protocol, stream)
    assert (got["text"], [call["name"] for call in got["calls"]]) == (text + "!", ["a%s", "b"])


def test_usage_is_counted_when_a_stop_string_ends_the_turn():
    tokenizer = toy_model.byte_level()
    thought, answer = (tokenizer.encode(text).ids for text in ("<think>hm</think>", "a b STOP"))
    stages = reader(Turn("hermes"), tokenizer) | stop_at("STOP")
    _, body = whole("openai-chat", [Start(7), *([id] for id in thought), answer, answer], stages)
    assert body["usage"]["total_tokens"] == 7 + len(thought) + len(answer)
    assert 0 < body["usage"]["completion_tokens_details"]["reasoning_tokens"] <= len(thought)


def test_a_thought_that_shares_a_step_with_its_closer_counts_both():
    tokenizer = tokenizer_for("hermes")
    opener, thought, closer = (tokenizer.encode(text).ids for text in ("<think>", "h", "</think>"))
    _, body = whole("openai-chat", [opener, thought + closer], reader(Turn("hermes"), tokenizer))
    assert body["usage"]["completion_tokens_details"]["reasoning_tokens"] == 2


@pytest.mark.parametrize("asked", [False, True])
def test_a_chunk_without_choices_comes_only_when_asked_for(asked):
    frames = (READER | serialize("openai-chat", model="m", include_usage=asked)).run(["a"])
    last = json.loads(list(frames)[-2].wire.removeprefix(b"data: "))
    assert "usage" in last and (last["choices"] == []) == asked


def test_native_ids_are_kept_but_never_repeated():
    events = [CallStart("f", "functions.f:0"), CallEnd()] * 2
    _, body = whole("openai-chat", events, stop_at(None))
    first, second = (call["id"] for call in body["choices"][0]["message"]["tool_calls"])
    assert first == "functions.f:0" and second.startswith("call_")


def test_diagnostics_reach_the_caller():
    seen = []
    pipeline = READER | serialize("anthropic", model="m", on_diagnostic=seen.append)
    list(pipeline.run(['<tool_call>{"name": "nope", "arguments": {}}</tool_call>']))
    assert [diagnostic.code for diagnostic in seen] == ["unknown_tool"]


def test_an_unknown_protocol_is_named():
    with pytest.raises(UsageError, match=r"'openai'.*openai-chat"):
        serialize("openai", model="m")


def respond(pipeline, source, backend="asyncio", leave_after=None):
    """What the response sends to an ASGI server whose client leaves after so many messages."""
    sent = []

    async def main():
        left = anyio.Event()

        async def receive():
            await left.wait()
            return {"type": "http.disconnect"}

        async def send(message):
            sent.append(message)
            if len(sent) == leave_after:
                left.set()

        await PipelineResponse(pipeline, source)({"type": "http"}, receive, send)

    anyio.run(main, backend=backend)
    return sent[0]["status"], b"".join(message["body"] for message in sent[1:])


@protocols
@pytest.mark.parametrize("stream", [True, False])
def test_a_refused_request_gets_its_status_not_a_200(protocol, stream):
    async def refuse():
        raise StreamError("prompt is too long", status=400)
        yield

    status, body = respond(READER | serialize(protocol, model="m", stream=stream), refuse())
    assert (status, json.loads(body)["error"]["message"]) == (400, "prompt is too long")


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_disconnect_closes_a_source_that_is_waiting(backend):
    closed = []

    async def stalled():
        try:
            yield "Hi"
            await anyio.sleep_forever()
        finally:
            closed.append(True)

    pipeline = READER | serialize("anthropic", model="m") | encode_sse()
    status, body = respond(pipeline, stalled(), backend, leave_after=2)
    assert status == 200 and b"message_stop" not in body and closed


def test_frames_are_equal_if_their_bytes_are():
    written = list(serialize("anthropic", model="m").run([Text("a"), Text("b")]))
    plain = [Frame(frame.wire) for frame in written]
    assert written == plain and plain == written and set(written) == set(plain)
    assert written[2] != written[3] and not written[2] != plain[2]  # noqa: SIM202
    assert repr(written) == repr(plain)


@protocols
@pytest.mark.parametrize("name", ["\0", 'a"\0', "%s %d", "\\u0000"])
def test_no_name_can_pass_for_the_place_of_a_deltas_text(protocol, name):
    events = [Reasoning("Hm"), Text(name), CallStart(name, name), Arguments("{}"), CallEnd()]
    stream = b"".join((serialize(protocol, model=name, id=name) | encode_sse()).run(events))
    assert violations(protocol, stream) == []
    assert accumulate(protocol, stream)["text"] == name


@protocols
def test_a_body_that_cannot_be_encoded_becomes_an_error(protocol):
    [body] = serialize(protocol, model="m", stream=False).run([Text("\udc80")])
    assert body.status == 500 and b"UnicodeEncodeError" in body.wire


def test_an_end_that_cannot_be_encoded_becomes_an_error():
    *_, last = serialize("anthropic", model="m").run([Text("a"), Finish(stop_sequence="\udc80")])
    assert last.event == "error"


def test_a_later_choice_keeps_its_index_through_sanitize():
    stages = serialize("openai-chat", model="m", choice=1) | sanitize("openai-chat", strict=True)
    *chunks, _ = stages.run([CallStart("f"), Arguments('{"a'), Finish("length")])
    assert [chunk.json()["choices"][0]["index"] for chunk in chunks] == [1] * 4
