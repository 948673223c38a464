"""The formats that are written as their difference from a main one."""

from dataclasses import replace
from typing import Any

from streamkit.formats.definition import Blocks, Calls, Think
from streamkit.formats.families import (
    DEEPSEEK_V4,
    ENVELOPE,
    GEMMA4,
    GLM,
    GLM_CALLS,
    GLM_PARAMETERS,
    HARMONY,
    HERMES,
    KIMI_K2,
    MINIMAX_CALLS,
    MINIMAX_M2,
    NO_THINKING,
    QWEN3_CODER,
    QWEN_CALLS,
    QWEN_PARAMETERS,
    json_array,
)
from streamkit.formats.literal_syntax import PYTHON
from streamkit.formats.nested_syntax import Nested
from streamkit.formats.tagged_syntax import Tagged


def _tag(old: str, new: str) -> dict[str, str]:
    """The respelling of an opening and a closing tag."""
    return {f"<{old}>": f"<{new}>", f"</{old}>": f"</{new}>"}


def _json_in(tag: str) -> Calls:
    return Calls(f"<{tag}>", "", ENVELOPE, f"</{tag}>")


_INLINE = replace(
    QWEN_CALLS, body=replace(QWEN_PARAMETERS, padded=False, lax=False, containers=PYTHON)
)
_HUNYUAN_TAGS = ("think", "tool_calls", "tool_call", "tool_sep", "arg_key", "arg_value")
_SECTIONED_GLM = replace(
    GLM_CALLS,
    opener=("<tool_calls>", ""),
    header=(
        "<tool_call>~{name}~<tool_sep>",
        "<tool_call>~{name}{peek}~<arg_key>",
        "<tool_call>~{name}{peek}~</tool_call>",
    ),
    closer="</tool_call>",
    end="</tool_calls>",
    separator="",
)
_TYPED = "<arg_key>{key}</arg_key>~<arg_type>{type}</arg_type>~<arg_value>"
_K2_EFFORTS = ("think", "think_fast", "think_faster")
_M3 = "]<]minimax[>["
_GIGACHAT: dict[str, Any] = {"ends": ("<|message_sep|>", "</s>"), "turn": "assistant<|role_sep|>"}
_FUNCTION_ROLE = "function call<|role_sep|>"
_BARE_ARRAY = replace(json_array(()), bare="answer")
_BEAM_PARAMETERS = Tagged(
    '<rfl:parameter name="{key}">', "</rfl:parameter>", (), padded=True, lax=True
)
assert isinstance(HARMONY.layout, Blocks)

VARIANTS = (
    # Like Qwen3-Coder.
    QWEN3_CODER.variant("qwen4", calls=(replace(QWEN_CALLS, bare=None),)),
    QWEN3_CODER.variant("step3p5", start="reasoning"),
    QWEN3_CODER.variant(
        "mimo",
        calls=(_INLINE,),
        signs=(("<tool_call>", "<function=", "<parameter=", "MiMo"),),
        structural_tag="mimo",
    ),
    QWEN3_CODER.variant(
        "zaya", _tag("tool_call", "zyphra_tool_call"), signs=(("<zyphra_tool_call>",),)
    ),
    replace(QWEN3_CODER, calls=(_INLINE,)).variant(
        "seed-oss",
        _tag("tool_call", "seed:tool_call") | _tag("think", "seed:think"),
        ends="<seed:eos>",
        turn="<seed:bos>assistant",
        signs=(("<seed:tool_call>",),),
    ),
    # Like GLM.
    GLM.variant(
        "iquest-q1",
        _tag("tool_call", "iquest_tool_call"),
        start="reasoning",
        signs=(("<iquest_tool_call>",),),
    ),
    GLM.variant(
        "xing4",
        {"arg_": "param_"},
        calls=(
            replace(GLM_CALLS, header=(*GLM_CALLS.header, "{name}{peek}{")),
            _json_in("tool_call"),
        ),
        signs=(("<param_key>",),),
    ),
    GLM.variant(
        "hunyuan",
        {f"{tag}>": f"{tag}{{suffix}}>" for tag in _HUNYUAN_TAGS},
        calls=(_SECTIONED_GLM,),
        ends=(),
        turn=(),
        signs=(("<tool_calls", "<tool_call", "<arg_key"),),
    ),
    GLM.variant(
        "k2-horizon",
        {
            "<tool_": "<ifm|tool_",
            "</tool_": "</ifm|tool_",
            "<arg": "<ifm|arg",
            "</arg": "</ifm|arg",
        },
        layout=Think(
            tuple(f"<ifm|{tag}>" for tag in _K2_EFFORTS),
            tuple(f"</ifm|{tag}>" for tag in _K2_EFFORTS),
        ),
        calls=(
            replace(
                _SECTIONED_GLM, body=replace(GLM_PARAMETERS, open=(_TYPED, GLM_PARAMETERS.open[0]))
            ),
            replace(_SECTIONED_GLM, header="<tool_call>~", body=ENVELOPE),
        ),
        ends="<|ifm|im_end|>",
        turn="<|ifm|im_start|>assistant",
        signs=(("<ifm|tool_call>",),),
    ),
    # Like MiniMax.
    MINIMAX_M2.variant(
        "minimax-m3",
        _tag("think", "mm:think"),
        calls=(
            Calls(
                (_M3 + "<tool_call>", ""),
                _M3 + '<invoke name="{name}">',
                Nested(_M3),
                _M3 + "</tool_call>",
            ),
        ),
        start="turn",
        signs=((_M3,),),
        structural_tag="minimax_m3",
    ),
    HERMES.variant(
        "dots",
        _tag("minimax:tool_call", "dots_function_call"),
        calls=(MINIMAX_CALLS, _json_in("dots_function_call")),
        signs=(("<dots_function_call>",),),
    ),
    HERMES.variant(
        "ernie55",
        {"minimax:": "ernie:"} | _tag("think", "ernie:think"),
        calls=(MINIMAX_CALLS,),
        ends="<|ernie:im_end|>",
        turn=(),
        signs=(("<ernie:tool_call>",),),
    ),
    DEEPSEEK_V4.variant(
        "step3",
        calls=(
            Calls(
                ("<｜tool_calls_begin｜>", ""),
                '<｜tool_call_begin｜>~function<｜tool_sep｜>~<steptml:invoke name="{name}">',
                Tagged(
                    '<steptml:parameter name="{key}">', "</steptml:parameter>", "</steptml:invoke>"
                ),
                "<｜tool_calls_end｜>",
                closer="<｜tool_call_end｜>",
            ),
        ),
        turn=(),
        start="reasoning",
        signs=(("<steptml:invoke",),),
    ),
    HERMES.variant(
        "minicpm5",
        calls=(
            Calls(
                "",
                '<function name="{name}">',
                Tagged(
                    '<param name="{key}">', "</param>", "</function>", containers=PYTHON, cdata=True
                ),
            ),
        ),
        signs=(("<function name=", "<param name=", "<![CDATA["),),
    ),
    # Like DeepSeek V4.
    DEEPSEEK_V4.variant(
        "deepseek-v41",
        {"｜tool_calls": "｜ calls", "｜invoke": "｜ invoke", "｜parameter": "｜ parameter"},
        signs=(("｜DSML｜", " invoke name="), ("｜DSML｜", "!invoke")),
        structural_tag="deepseek_v4_1",
    ),
    DEEPSEEK_V4.variant("gigachat35", {"DSML": "GCML"}, **_GIGACHAT, signs=(("｜GCML｜",),)),
    # One JSON object a call.
    HERMES.variant(
        "longcat", _tag("tool_call", "longcat_tool_call"), signs=(("<longcat_tool_call>",),)
    ),
    HERMES.variant(
        "ernie45",
        layout=Think(framing=("<response>{newlines}", "{newlines}</response>{newlines}")),
        start="reasoning",
        signs=(("<tool_call>", '"arguments"', "<response>"),),
    ),
    HERMES.variant(
        "ergo",
        {"<tool_call>": "<ctrl3>", "</tool_call>": "<ctrl4>"},
        layout=Think("<ctrl1>", "<ctrl2>"),
        ends=(),
        turn="<ctrl0>",
        start="reasoning",
        signs=(("<ctrl3>", "<ctrl4>", "<ctrl1>"),),
    ),
    HERMES.variant(
        "internlm",
        calls=(Calls("<|action_start|>", "", ENVELOPE, "<|action_end|>", lead="<|plugin|>"),),
        signs=(("<|action_start|>",),),
    ),
    HERMES.variant(
        "gigachat3",
        calls=(
            Calls(
                ("<|function_call|>", "<|message_sep|>~" + _FUNCTION_ROLE, _FUNCTION_ROLE),
                "",
                ENVELOPE,
            ),
        ),
        **_GIGACHAT,
        signs=(("<|role_sep|>", "<|function_call|>"), ("<|role_sep|>", "function call", "!GCML")),
    ),
    # A JSON array of calls.
    HERMES.variant(
        "granite",
        layout=Think(
            ("Here is my thought process:", "Here's my thought process:"),
            ("Here is my response:", "Here's my response:"),
        ),
        calls=(json_array(("<|tool_call|>", "<tool_call>")),),
        signs=(("<|start_of_role|>", "<|tool_call|>"),),
    ),
    HERMES.variant(
        "xlam",
        calls=(
            _BARE_ARRAY,
            replace(_BARE_ARRAY, lead="```json~[", closer="]", end="```"),
            json_array("[TOOL_CALLS]"),
            json_array("<tool_call>", "</tool_call>"),
        ),
    ),
    # Literals.
    HERMES.variant(
        "lfm2",
        calls=(
            replace(
                json_array("<|tool_call_start|>", "<|tool_call_end|>", PYTHON), header="{name}"
            ),
        ),
        signs=(("<|tool_call_start|>",),),
    ),
    HERMES.variant(
        "olmo3",
        calls=(
            Calls("<function_calls>", "{name}", PYTHON, "</function_calls>", separator=("", ",")),
        ),
        signs=(("<function_calls>", "<functions>"),),
    ),
    GEMMA4.variant(
        "functiongemma",
        {
            "<|tool_call>": "<start_function_call>",
            "<tool_call|>": "<end_function_call>",
            '<|"|>': "<escape>",
        },
        layout=NO_THINKING,
        ends=("<end_of_turn>", "<start_function_response>", "<eos>"),
        turn="<start_of_turn>model",
        signs=(("<start_function_call>",),),
    ),
    # Others.
    KIMI_K2.variant("kimi-vl", layout=Think("◁think▷", "◁/think▷"), signs=(("◁think▷",),)),
    HARMONY.variant(
        "beam",
        layout=replace(HARMONY.layout, json_calls=False),
        calls=(Calls((), "{peek}<rfl:", _BEAM_PARAMETERS, separator=(), addressed=True),),
        signs=(("<|channel|>", "<rfl:parameter"),),
    ),
)
