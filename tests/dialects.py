"""How each format's models write a reply, spelled out apart from the definitions under test.

`benchmarks/check_peers.py` has vLLM's and SGLang's parsers read these same replies.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

dump = partial(json.dumps, ensure_ascii=False)


def tagged(parameter, other=dump):
    def write(arguments):
        return "".join(
            fill(
                parameter,
                KEY=key,
                FLAG=dump(isinstance(value, str)),
                TYPE=type_of(value),
                VALUE=value if isinstance(value, str) else other(value),
            )
            for key, value in arguments.items()
        )

    return write


def fill(template, **fields):
    return re.sub(rf"\$({'|'.join(fields)})", lambda found: str(fields[found[1]]), template)


def type_of(value):
    kinds = {str: "string", bool: "boolean", list: "array", dict: "object", type(None): "null"}
    return kinds.get(type(value), "number")


def python(arguments):
    return ", ".join(f"{key}={value!r}" for key, value in arguments.items())


def gemma(value, quote='<|"|>'):
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{gemma(item, quote)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(gemma(item, quote) for item in value) + "]"
    return quote + value + quote if isinstance(value, str) else dump(value)


M3 = "]<]minimax[>["


def nested(value):
    if isinstance(value, dict | list):
        pairs = value.items() if isinstance(value, dict) else (("item", item) for item in value)
        return "".join(f"{M3}<{key}>{nested(item)}{M3}</{key}>" for key, item in pairs)
    return value if isinstance(value, str) else dump(value)


def minicpm(arguments):
    wrapped = {
        key: f"<![CDATA[{value}]]>"
        if isinstance(value, str) and re.search("[<&\n]", value)
        else value
        for key, value in arguments.items()
    }
    return tagged('<param name="$KEY">$VALUE</param>')(wrapped)


@dataclass(frozen=True)
class Dialect:
    """Templates with $REASONING, $TEXT, $CALLS, $NAME, $INDEX and $ARGS to fill in."""

    call: str
    arguments: Callable = dump
    calls: str = "$CALLS"
    separator: str = ""
    reasoning: str = "<think>$REASONING</think>"
    text: str = "$TEXT"
    between: str = ""  # blocks
    text_with_calls: bool = True

    def write(self, reasoning="", text="", calls=()):
        """The output, from the very start of the turn."""
        written = [
            fill(self.call, NAME=call["name"], INDEX=at, ARGS=self.arguments(call["arguments"]))
            for at, call in enumerate(calls)
        ]
        parts = [
            reasoning and fill(self.reasoning, REASONING=reasoning),
            text and fill(self.text, TEXT=text),
            written and fill(self.calls, CALLS=self.separator.join(written)),
        ]
        return self.between.join(filter(None, parts))

    def respelled(self, *pairs):
        def respell(text):
            for old, new in pairs:
                text = text.replace(old, new)
            return text

        fields = {name: respell(getattr(self, name)) for name in ("call", "calls", "reasoning")}
        return replace(self, **fields)


ENVELOPE = '{"name": "$NAME", "arguments": $ARGS}'
QWEN_THINK = "<think>\n$REASONING\n</think>\n\n"
hermes = Dialect(f"<tool_call>\n{ENVELOPE}\n</tool_call>", separator="\n", reasoning=QWEN_THINK)
qwen = replace(
    hermes,
    call="<tool_call>\n<function=$NAME>\n$ARGS</function>\n</tool_call>",
    arguments=tagged("<parameter=$KEY>\n$VALUE\n</parameter>\n"),
)
inline = replace(qwen, arguments=tagged("<parameter=$KEY>$VALUE</parameter>\n"))
glm = Dialect(
    "<tool_call>$NAME$ARGS</tool_call>",
    tagged("<arg_key>$KEY</arg_key><arg_value>$VALUE</arg_value>"),
)
minimax = Dialect(
    '<invoke name="$NAME">\n$ARGS</invoke>\n',
    tagged('<parameter name="$KEY">$VALUE</parameter>\n'),
    "<minimax:tool_call>\n$CALLS</minimax:tool_call>",
    reasoning=QWEN_THINK,
)
kimi = Dialect(
    "<|tool_call_begin|>functions.$NAME:$INDEX<|tool_call_argument_begin|>$ARGS<|tool_call_end|>",
    calls="<|tool_calls_section_begin|>$CALLS<|tool_calls_section_end|>",
)
harmony = Dialect(
    "<|channel|>commentary to=functions.$NAME <|constrain|>json<|message|>$ARGS",
    separator="<|end|><|start|>assistant",
    reasoning="<|channel|>analysis<|message|>$REASONING",
    text="<|channel|>final<|message|>$TEXT",
    between="<|end|><|start|>assistant",
)
gemma4 = Dialect(
    "<|tool_call>call:$NAME$ARGS<tool_call|>",
    gemma,
    reasoning="<|channel>thought\n$REASONING<channel|>",
)
DEEPSEEK_SECTION = "<｜tool▁calls▁begin｜>$CALLS<｜tool▁calls▁end｜>"


def dsml(token, wrapper):
    return Dialect(
        f'<{token}invoke name="$NAME">\n$ARGS</{token}invoke>\n',
        tagged(f'<{token}parameter name="$KEY" string="$FLAG">$VALUE</{token}parameter>\n'),
        f"\n\n<{token}{wrapper}>\n$CALLS</{token}{wrapper}>",
    )


def array(section, call=ENVELOPE, **fields):
    return Dialect(call, calls=section, separator=", ", **fields)


DIALECTS = {
    "inkling": Dialect(
        '$NAME<|content_invoke_tool_json|>{"name":"$NAME","args":$ARGS}<|end_message|>',
        separator="<|message_model|>",
        reasoning="<|content_thinking|>$REASONING<|end_message|>",
        text="<|content_text|>$TEXT<|end_message|>",
        between="<|message_model|>",
    ),
    "hermes": hermes,
    "qwen3-coder": qwen,
    "harmony": harmony,
    "deepseek-v3": Dialect(
        "<｜tool▁call▁begin｜>function<｜tool▁sep｜>$NAME\n```json\n$ARGS\n```<｜tool▁call▁end｜>",
        calls=DEEPSEEK_SECTION,
        separator="\n",
    ),
    "deepseek-v31": Dialect(
        "<｜tool▁call▁begin｜>$NAME<｜tool▁sep｜>$ARGS<｜tool▁call▁end｜>", calls=DEEPSEEK_SECTION
    ),
    "deepseek-v32": dsml("｜DSML｜", "function_calls"),
    "deepseek-v4": dsml("｜DSML｜", "tool_calls"),
    "kimi-k2": kimi,
    "glm": glm,
    "minimax-m2": minimax,
    "mistral": Dialect("[TOOL_CALLS]$NAME[ARGS]$ARGS", reasoning="[THINK]$REASONING[/THINK]"),
    "llama3-json": Dialect(
        '{"name": "$NAME", "parameters": $ARGS}',
        separator="; ",
        reasoning="",
        text_with_calls=False,
    ),
    "pythonic": array(
        "[$CALLS]", "$NAME($ARGS)", arguments=python, reasoning="", text_with_calls=False
    ),
    "gemma4": gemma4,
    "qwen4": replace(qwen, separator="", reasoning="<think>$REASONING</think>"),
    "step3p5": qwen,
    "mimo": inline,
    "zaya": qwen.respelled(("tool_call", "zyphra_tool_call")),
    "seed-oss": inline.respelled(("tool_call", "seed:tool_call"), ("think", "seed:think")),
    "iquest-q1": glm.respelled(("tool_call", "iquest_tool_call")),
    "xing4": replace(
        glm, arguments=tagged("<param_key>$KEY</param_key><param_value>$VALUE</param_value>")
    ),
    "hunyuan": Dialect(
        "<tool_call>$NAME<tool_sep>\n$ARGS</tool_call>\n",
        tagged("<arg_key>$KEY</arg_key>\n<arg_value>$VALUE</arg_value>\n"),
        "<tool_calls>\n$CALLS</tool_calls>",
    ),
    "k2-horizon": Dialect(
        "<ifm|tool_call>$NAME\n$ARGS</ifm|tool_call>\n",
        tagged("<ifm|arg_key>$KEY</ifm|arg_key>\n<ifm|arg_value>$VALUE</ifm|arg_value>\n"),
        "<ifm|tool_calls>\n$CALLS</ifm|tool_calls>",
        reasoning="<ifm|think>\n$REASONING</ifm|think>",
    ),
    "minimax-m3": Dialect(
        f'{M3}<invoke name="$NAME">$ARGS{M3}</invoke>\n',
        nested,
        f"{M3}<tool_call>\n$CALLS{M3}</tool_call>",
        reasoning="<mm:think>$REASONING</mm:think>",
    ),
    "dots": minimax.respelled(("minimax:tool_call", "dots_function_call")),
    "ernie55": minimax.respelled(("minimax:", "ernie:"), ("think", "ernie:think")),
    "step3": Dialect(
        '<｜tool_call_begin｜>function<｜tool_sep｜><steptml:invoke name="$NAME">\n$ARGS'
        "</steptml:invoke><｜tool_call_end｜>\n",
        tagged('<steptml:parameter name="$KEY">$VALUE</steptml:parameter>\n'),
        "<｜tool_calls_begin｜>\n$CALLS<｜tool_calls_end｜>",
    ),
    "minicpm5": replace(hermes, call='<function name="$NAME">$ARGS</function>', arguments=minicpm),
    "deepseek-v41": dsml("｜DSML｜ ", "calls"),
    "gigachat35": dsml("｜GCML｜", "tool_calls"),
    "longcat": hermes.respelled(("tool_call", "longcat_tool_call")),
    "ernie45": replace(hermes, text="<response>\n$TEXT\n</response>\n"),
    "ergo": Dialect(f"<ctrl3>{ENVELOPE}<ctrl4>", reasoning="<ctrl1>$REASONING<ctrl2>"),
    "internlm": Dialect(
        '<|action_start|> <|plugin|>\n{"name": "$NAME", "parameters": $ARGS}<|action_end|>'
    ),
    "gigachat3": Dialect("<|function_call|>" + ENVELOPE),
    "granite-20b-fc": Dialect("<function_call> " + ENVELOPE, separator="\n", reasoning=""),
    "granite": array(
        "<|tool_call|>[$CALLS]",
        reasoning="Here is my thought process:$REASONINGHere is my response:",
    ),
    "hunyuan-a13b": array(
        "<tool_calls>[$CALLS]</tool_calls>",
        reasoning="<think>\n$REASONING\n</think>\n",
        text="<answer>\n$TEXT\n</answer>",
    ),
    "phi4-mini-json": array("functools[$CALLS]", reasoning=""),
    "xlam": array("[$CALLS]", text_with_calls=False),
    "apertus": array(
        "<|tools_prefix|>[$CALLS]<|tools_suffix|>",
        '{"$NAME": $ARGS}',
        reasoning="<|inner_prefix|>$REASONING<|inner_suffix|>",
    ),
    "cohere": array(
        "<|START_ACTION|>[$CALLS]<|END_ACTION|>",
        '{"tool_call_id": "$INDEX", "tool_name": "$NAME", "parameters": $ARGS}',
        reasoning="<|START_THINKING|>$REASONING<|END_THINKING|>",
        text="<|START_RESPONSE|>$TEXT<|END_RESPONSE|>",
    ),
    "lfm2": array("<|tool_call_start|>[$CALLS]<|tool_call_end|>", "$NAME($ARGS)", arguments=python),
    "olmo3": Dialect("$NAME($ARGS)", python, "<function_calls>$CALLS</function_calls>", "\n"),
    "functiongemma": Dialect(
        "<start_function_call>call:$NAME$ARGS<end_function_call>",
        partial(gemma, quote="<escape>"),
        reasoning="",
    ),
    "kimi-k3": Dialect(
        '<|open|>call tool="$NAME" index="$INDEX"<|sep|>$ARGS<|close|>call<|sep|>',
        tagged('<|open|>argument key="$KEY" type="$TYPE"<|sep|>$VALUE<|close|>argument<|sep|>'),
        "<|open|>tools<|sep|>$CALLS<|close|>tools<|sep|>",
        reasoning="<|open|>think<|sep|>$REASONING<|close|>think<|sep|>",
        text="<|open|>response<|sep|>$TEXT<|close|>response<|sep|>",
    ),
    "kimi-vl": replace(kimi, reasoning="◁think▷$REASONING◁/think▷"),
    "plamo3": Dialect(
        "<|plamo:begin_tool_request:plamo|><|plamo:begin_tool_name:plamo|>$NAME"
        "<|plamo:end_tool_name:plamo|><|plamo:begin_tool_arguments:plamo|>"
        "<|plamo:constrain|>json<|plamo:msg|>$ARGS<|plamo:end_tool_arguments:plamo|>"
        "<|plamo:end_tool_request:plamo|>",
        calls="<|plamo:begin_tool_requests:plamo|>$CALLS<|plamo:end_tool_requests:plamo|>",
        reasoning="<|plamo:begin_think:plamo|>$REASONING<|plamo:end_think:plamo|>",
    ),
    "muse": Dialect(
        ' to=$NAME<|message|><atem:function_calls>\n<atem:invoke name="$NAME">\n$ARGS'
        "</atem:invoke>\n</atem:function_calls>",
        tagged('<atem:parameter name="$KEY">$VALUE</atem:parameter>\n'),
        separator="<|eom|><|start|>assistant",
        reasoning=" to=self<|message|>$REASONING",
        text=" to=user<|message|>$TEXT",
        between="<|eom|><|start|>assistant",
    ),
    "beam": replace(
        harmony,
        call=" to=$NAME<|channel|>analysis <|constrain|>xml<|message|>$ARGS",
        arguments=tagged('<rfl:parameter name="$KEY">\n$VALUE\n</rfl:parameter>'),
    ),
    "solar-open": Dialect(
        "<|tool_call:begin|>id$INDEX<|tool_call:name|>$NAME<|tool_call:args|>$ARGS<|tool_call:end|>",
        calls="<|tool_calls|>$CALLS",
        reasoning="<|think|>$REASONING",
        text="<|content|>$TEXT",
        between="<|end|><|begin|>assistant",
    ),
}


def markers(name):
    """The pieces of a dialect's markup that a real vocabulary might have as single tokens."""
    call = {"name": "f", "arguments": {"k": "v"}}
    written = DIALECTS[name].write("r" * bool(DIALECTS[name].reasoning), "t", [call])
    tag = r'<(?!/?(?:k>|param|function>|invoke))[^<>\s="]+>'
    token = rf'\]<\]minimax\[>\[|<\|"\|>|{tag}|｜\w+｜|\[/?[A-Z_]+\]'
    return sorted(
        {found for found in re.findall(token, written) if not re.search("｜[A-Z]+｜.", found)}
    )
