"""Our structural tags, as the real xgrammar reads them."""

import pytest
import xgrammar
from harness import scripted_only
from serving import CITY, TOOLS, call
from xgrammar.testing import _is_grammar_accept_string

from streamkit import Turn
from streamkit.formats import FORMATS
from streamkit.protocols.conversation import Conversation, function_tool
from streamkit.server.constraints import structural_tag

pytestmark = scripted_only  # for its current xgrammar

BOTH = [*TOOLS["openai-chat"], function_tool("other", "", {})]
CALL, OTHER, JSON = call(city="Paris"), call("other"), '{"city": "Paris"}'
THOUGHT = "<think>Any <tool_call> {thought.</think>\n\n"
REQUIRED = {"tools": BOTH, "tool_choice": "required"}
NAMED = REQUIRED | {"allowed": ["get_weather"], "parallel_calls": False}
ANALYSIS = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"


def grammar(format, start, fields):
    conversation = Conversation(history=[], **fields)
    turn = Turn(format, start=start, tools=conversation.tools, tool_choice=conversation.tool_choice)
    return xgrammar.Grammar.from_structural_tag(structural_tag(conversation, turn))


@pytest.mark.parametrize(
    ("format", "start", "fields", "allowed", "banned"),
    [
        ("hermes", "turn", REQUIRED, [CALL, THOUGHT + OTHER, f"{CALL}\n{OTHER}"], ["Hi", THOUGHT]),
        ("hermes", "turn", NAMED, [CALL, THOUGHT + CALL], [OTHER, f"{CALL}\n{CALL}", call(city=1)]),
        ("hermes", "reasoning", NAMED, [f"Hm.</think>\n\n{CALL}"], [CALL]),
        ("hermes", "text", NAMED, [CALL], [THOUGHT + CALL]),
        ("hermes", "turn", {"tools": BOTH, "allowed": ["other"]}, ["Hi", OTHER], [CALL]),
        ("hermes", "turn", {"tools": BOTH, "tool_choice": "none"}, [THOUGHT + "Hi"], [CALL]),
        ("hermes", "turn", {"schema": CITY}, [JSON, THOUGHT + JSON], ["{}", "Hi", f"{JSON}."]),
        ("hermes", "turn", {"schema": CITY, "tools": BOTH}, [JSON, THOUGHT + CALL], ["Hi"]),
        (
            *("mistral", "turn", REQUIRED),
            [f"[THINK]Hm.[/THINK][TOOL_CALLS]get_weather[ARGS]{JSON}[TOOL_CALLS]other[ARGS]{{}}"],
            ["Hi", "[TOOL_CALLS]get_weather[ARGS]{}"],
        ),
        ("llama3-json", "turn", {"schema": CITY}, [JSON], [THOUGHT + JSON]),
        (
            *("harmony", "turn", {"schema": CITY}),
            [f"{ANALYSIS}<|channel|>final<|message|>{JSON}"],
            [ANALYSIS, JSON],
        ),
        (
            *("inkling", "turn", {"schema": CITY}),
            [f"<|content_thinking|>Hm.<|end_message|><|message_model|><|content_text|>{JSON}"],
            [JSON],
        ),
    ],
)
def test_a_tag_binds_the_answer_and_leaves_reasoning_free(format, start, fields, allowed, banned):
    compiled = grammar(format, start, fields)
    assert [
        text for text in allowed + banned if _is_grammar_accept_string(compiled, text)
    ] == allowed


@pytest.mark.parametrize(
    "format", [f.name for f in FORMATS.values() if f.structural_tag or f.call_spelling]
)
def test_every_format_with_a_call_grammar_can_force_a_call(format):
    compiled = grammar(format, "turn", NAMED)
    assert "get_weather" in str(compiled)
    assert "other" not in str(compiled)
    assert not _is_grammar_accept_string(compiled, "Hi")
