"""The formats that resemble no main one, and from which no other is derived."""

from dataclasses import replace

from streamkit.formats.definition import Blocks, Calls, Format, Think
from streamkit.formats.families import ENVELOPE, JSON, NO_THINKING, json_array
from streamkit.formats.json_syntax import JsonEnvelope
from streamkit.formats.tagged_syntax import Tagged

_K3_STARTS = ("<|open|>response<|sep|>", "<|close|>response<|sep|>", "<|close|>message<|sep|>")
_PLAMO_HEADER = (
    "<|plamo:begin_tool_request:plamo|>~<|plamo:begin_tool_name:plamo|>{name}"
    "<|plamo:end_tool_name:plamo|>~<|plamo:begin_tool_arguments:plamo|>"
    "<|plamo:constrain|>json<|plamo:msg|>"
)

STANDALONE = (
    Format(
        "granite-20b-fc",
        NO_THINKING,
        (Calls("<function_call>", "", ENVELOPE),),
        ends="<|endoftext|>",
        signs=(("<function_call>", "<|function_call_library|>"),),
    ),
    Format(
        "hunyuan-a13b",
        Think(framing=("<answer>{newlines}", "{newlines}</answer>")),
        (json_array("<tool_calls>", "</tool_calls>"),),
        ends=(),
        signs=(("<tool_calls>", "<answer>"),),
    ),
    Format(
        "phi4-mini-json",
        NO_THINKING,
        (json_array("functools"),),
        ends=("<|end|>", "<|endoftext|>"),
        turn="<|assistant|>",
        signs=(("functools[",),),
    ),
    Format(
        "apertus",
        Think("<|inner_prefix|>", "<|inner_suffix|>"),
        (
            replace(
                json_array("<|tools_prefix|>", "<|tools_suffix|>", JSON),
                header='{~"{name}"~:',
                closer=("}", "]"),
            ),
        ),
        ends="<|assistant_end|>",
        turn="<|assistant_start|>",
        signs=(("<|tools_prefix|>",),),
    ),
    Format(
        "cohere",
        Think(
            "<|START_THINKING|>",
            "<|END_THINKING|>",
            ("<|START_RESPONSE|>", "<|END_RESPONSE|>", "<|START_TEXT|>", "<|END_TEXT|>"),
        ),
        (
            json_array(
                "<|START_ACTION|>",
                "<|END_ACTION|>",
                JsonEnvelope("tool_name", ("parameters",), ("tool_call_id",)),
            ),
        ),
        ends="<|END_OF_TURN_TOKEN|>",
        turn="<|CHATBOT_TOKEN|>",
        signs=(("<|START_ACTION|>",),),
    ),
    Format(
        "kimi-k3",
        Think("<|open|>think<|sep|>", "<|close|>think<|sep|>", _K3_STARTS),
        (
            Calls(
                ("<|open|>tools<|sep|>", ""),
                (
                    '<|open|>call tool="{name}" index="{index}"<|sep|>',
                    '<|open|>call tool="{name}"<|sep|>',
                ),
                Tagged(
                    (
                        '<|open|>argument key="{key}" type="{type}"<|sep|>',
                        '<|open|>argument key="{key}"<|sep|>',
                    ),
                    "<|close|>argument<|sep|>",
                    "<|close|>call<|sep|>",
                ),
                "<|close|>tools<|sep|>",
            ),
        ),
        ends="<|end_of_msg|>",
        turn='role="assistant"<|sep|>',
        start="reasoning",
        signs=(("<|open|>", "<|close|>", "<|sep|>"),),
        structural_tag="kimi_k3",
    ),
    Format(
        "plamo3",
        Think("<|plamo:begin_think:plamo|>", "<|plamo:end_think:plamo|>"),
        (
            Calls(
                "<|plamo:begin_tool_requests:plamo|>",
                _PLAMO_HEADER,
                JSON,
                "<|plamo:end_tool_requests:plamo|>",
                closer=("<|plamo:end_tool_arguments:plamo|>", "<|plamo:end_tool_request:plamo|>"),
            ),
        ),
        ends="<|plamo:tag|>",
        signs=(("<|plamo:begin_",),),
    ),
    Format(
        "muse",
        Blocks(
            opener="<|start|>assistant",
            header="~to={words}",
            kind="<|message|>",
            closer="<|eom|>",
            routes=(
                (r"to=(?:user|commentary)[ <]", "text"),
                (r"to=(?!(?:self|developer)[ <])(?P<name>[\w.:/@-]+)", "call"),
                ("", "reasoning"),
            ),
        ),
        (
            Calls(
                ("<atem:function_calls>", ""),
                '<atem:invoke name="{name}">',
                Tagged('<atem:parameter name="{key}">', "</atem:parameter>", "</atem:invoke>"),
                "</atem:function_calls>",
            ),
        ),
        ends=("<|eot|>", "<|end_of_text|>"),
        signs=(("<atem:invoke",),),
    ),
    Format(
        "solar-open",
        Blocks(
            opener="<|begin|>assistant",
            header=(),
            kind=("<|think|>", "<|content|>", "<|tool_calls|>"),
            closer=("<|end|>", "{peek}<|tool_calls|>"),
            routes=(("think", "reasoning"), ("tool_calls", "call")),
            json_calls=True,
        ),
        (
            Calls(
                "",
                "<|tool_call:begin|>{id}<|tool_call:name|>{name}<|tool_call:args|>",
                JSON,
                "<|tool_call:end|>",
            ),
        ),
        ends="<|calls|>",
        signs=(("<|tool_call:begin|>",),),
    ),
)
