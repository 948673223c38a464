"""The three faults, each reported against a real server, that the design rules out."""

import json

import pytest
from judge import accumulate, violations
from replies import TOOLS, reader, sse, tokenizer_for

from streamkit import BlockStart, CallStart, Finish, ReasoningEnd, Text, Turn
from streamkit.stages import decode, encode_sse, parse_sse, sanitize, split_reasoning

INKLING_CALL = (
    'get_weather<|content_invoke_tool_json|>{"name":"get_weather","args":{}}<|end_message|>'
)


def inkling_steps(output):
    return [[token] for token in tokenizer_for("inkling").encode(output).ids]


@pytest.mark.parametrize("prompt", ["<|message_model|>", "<|end_message|>", None])
@pytest.mark.parametrize("before", ["", "<|message_model|>", "\n", "<|message_model|>\r\n "])
def test_a_tool_name_is_never_shown_as_text(prompt, before):
    stages = reader(Turn("inkling", prompt=prompt, tools=TOOLS), tokenizer_for("inkling"))
    events = list(stages.run(inkling_steps(before + INKLING_CALL)))
    assert CallStart("get_weather") in events
    assert not any(isinstance(event, Text) for event in events)


def test_the_newline_between_calls_is_no_text_delta():
    function = "<function=get_weather>\n<parameter=city>\n{}\n</parameter>\n</function>"
    call = f"<tool_call>\n{function}\n</tool_call>"
    output = "Two cities.\n</think>\n\n" + call.format("Oslo") + "\n" + call.format("Lima")
    turn = Turn("qwen3-coder", prompt="<think>\n", tools=TOOLS)
    stream = sse(reader(turn), "anthropic", list(output))
    assert b"text_delta" not in stream
    got = accumulate("anthropic", stream)
    assert got["reasoning"] == "Two cities."
    assert [call["arguments"] for call in got["calls"]] == [{"city": "Oslo"}, {"city": "Lima"}]

    stray = {
        "type": "content_block_delta",
        "index": 1,
        "delta": {"type": "text_delta", "text": "\n"},
    }
    stop = b'event: content_block_stop\ndata: {"type":"content_block_stop","index":1}'
    frame = f"event: content_block_delta\ndata: {json.dumps(stray)}\n\n".encode()
    broken = stream.replace(stop, frame + stop)
    assert violations("anthropic", broken) == ["A5: text_delta on a tool_use block"]
    repaired = b"".join((parse_sse() | sanitize("anthropic") | encode_sse()).run([broken]))
    assert violations("anthropic", repaired) == []
    assert accumulate("anthropic", repaired) == got


@pytest.mark.parametrize("output", ["", "<|content_text|>Sunny.<|end_message|>", INKLING_CALL])
@pytest.mark.parametrize("tools", [TOOLS, None])
def test_reasoning_ends_though_the_model_never_thought(output, tools):
    turn = Turn("inkling", prompt="<|message_model|>", tools=tools)
    stages = decode(tokenizer_for("inkling")) | split_reasoning(turn)
    kinds = [type(event) for event in stages.run(inkling_steps(output))]
    assert kinds.count(ReasoningEnd) == 1
    assert kinds.index(ReasoningEnd) < kinds.index(BlockStart if output else Finish)
