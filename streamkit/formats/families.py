"""The main formats, from which the others differ little."""

from dataclasses import replace
from hashlib import sha256

from streamkit.formats.definition import Blocks, Calls, Format, Syntax, Think
from streamkit.formats.json_syntax import JsonArguments, JsonEnvelope, QuotedEnvelope
from streamkit.formats.literal_syntax import PYTHON, Literals
from streamkit.formats.tagged_syntax import Tagged
from streamkit.formats.templates import Templates

NO_THINKING = Think((), ())
JSON = JsonArguments()
ENVELOPE = JsonEnvelope()


def json_array(opener: Templates, end: Templates = (), body: Syntax = ENVELOPE) -> Calls:
    """`opener`, an array of objects that each hold a call, and `end` if there is one."""
    closer = ("]", ",") if end else (",",)
    return Calls(opener, "", body, end or "]", lead="[", closer=closer, separator=",")


INKLING = Format(
    "inkling",
    Blocks(
        opener="<|message_model|>",
        header="{author}",
        kind=(
            "<|content_text|>",
            "<|content_thinking|>",
            "<|content_invoke_tool_json|>",
            "<|content_invoke_tool_text|>",
            "<|content_tool_error|>",
        ),
        closer="<|end_message|>",
        routes=(
            (r"<\|content_thinking", "reasoning"),
            (r"(?P<name>[\w.:/@$-]*)<\|content_invoke_tool_json", "call"),
            (r"<\|content_invoke_tool_text", "invocation"),
        ),
        longest_header=64,
        reasoning_header="<|content_thinking|>",
        text_header="<|content_text|>",
    ),
    (Calls((), "", JsonEnvelope(argument_keys=("args", "arguments")), addressed=True),),
    ends="<|content_model_end_sampling|>",
    signs=(("<|content_invoke_tool_json|>",),),
    call_spelling=(
        '{name}<|content_invoke_tool_json|>{"name":"{name}","args":',
        "}<|end_message|>",
    ),
)

HERMES = Format(
    "hermes",
    Think(),
    (Calls("<tool_call>", "", ENVELOPE, "</tool_call>", separator=("", ",")),),
    ends=("<|im_end|>", "<|endoftext|>", "<|end_of_text|>"),
    turn=("<|im_start|>assistant", "assistant<|end_of_role|>"),
    signs=(("<tool_call>", '"arguments"', "!<function=", "!_key>"),),
    structural_tag="qwen_3",
)

QWEN_PARAMETERS = Tagged(
    "<parameter={key}>",
    "</parameter>",
    ("</function>", "{peek}</tool_call>", "{peek}<tool_call>", "{peek}<function="),
    padded=True,
    lax=True,
)
QWEN_CALLS = Calls(
    "<tool_call>",
    "<function={name}>",
    QWEN_PARAMETERS,
    "</tool_call>",
    closer="</function>",
    bare="line",
)
QWEN3_CODER = HERMES.variant(
    "qwen3-coder",
    calls=(QWEN_CALLS,),
    signs=(("<tool_call>", "<function=", "<parameter="),),
    structural_tag="qwen_3_coder",
)

HARMONY = Format(
    "harmony",
    Blocks(
        opener="<|start|>assistant",
        header=(
            "<|channel|>{words}",
            "<|constrain|>{words}",
            "~to={words}",
            "~{author}{peek}<|channel|>",
        ),
        kind="<|message|>",
        # Models sometimes run on into the next header.
        closer=(
            "<|end|>",
            "{peek}<|start|>assistant<|channel|>",
            "{peek}<|start|>assistant to=",
            "{peek}<|channel|>final<|message|>",
        ),
        routes=(
            (r"to=functions\.(?P<name>[\w.:/@-]+)", "call"),
            # The built-in python tool takes raw code, so it is left to its channel.
            (r"to=(?!(?:python|assistant|user|all)[\s<])(?P<name>[\w.:/@-]+)", "call"),
            (r"<\|channel\|> ?analysis", "reasoning"),
        ),
        json_calls=True,
        reasoning_header="<|channel|>analysis<|message|>",
        text_header="<|channel|>final<|message|>",
    ),
    (Calls((), "{peek}{", JSON, separator=(), addressed=True),),
    ends=("<|return|>", "<|call|>", "<|endoftext|>"),
    signs=(("<|channel|>", "<|message|>", "<|call|>"),),
    structural_tag="harmony",
)

_DEEPSEEK_CALLS = Calls(
    ("<｜tool▁calls▁begin｜>", ""),
    "<｜tool▁call▁begin｜>~{name}~<｜tool▁sep｜>",
    JSON,
    end="<｜tool▁calls▁end｜>",
    closer="<｜tool▁call▁end｜>",
)
DEEPSEEK_V31 = Format(
    "deepseek-v31",
    Think(),
    (_DEEPSEEK_CALLS,),
    ends="<｜end▁of▁sentence｜>",
    turn=("<｜Assistant｜>", "<｜tool▁output▁end｜>", "<｜tool▁outputs▁end｜>"),
    signs=(("<｜tool▁call▁begin｜>", "tool_calls", "!｜DSML｜"),),
    structural_tag="deepseek_v3_1",
)

_FENCED = "<｜tool▁call▁begin｜>~function~<｜tool▁sep｜>~{name}~"
DEEPSEEK_V3 = DEEPSEEK_V31.variant(
    "deepseek-v3",
    calls=(
        replace(
            _DEEPSEEK_CALLS,
            header=(_FENCED + "```json", _FENCED + "```{peek}~{", _FENCED + "{peek}{"),
            closer="```",
            end=("<｜tool▁call▁end｜>", "<｜tool▁calls▁end｜>"),
        ),
    ),
    signs=(("<｜tool▁call▁begin｜>", "tool_calls", "```json"),),
    structural_tag="deepseek_r1",
)

# Models misspell the wrapper at long context, or use the other version's.
_WRAPPERS = ("tool_calls", "function_calls", "toolcalls", "tool_call", "tool")
_WRAPPER_ENDS = tuple(f"</｜DSML｜{wrapper}>" for wrapper in _WRAPPERS)
_DSML_CALLS = Calls(
    tuple(f"<｜DSML｜{wrapper}>" for wrapper in _WRAPPERS),
    '<｜DSML｜invoke name="{name}">',
    Tagged(
        ('<｜DSML｜parameter name="{key}" string="{type}">', '<｜DSML｜parameter name="{key}">'),
        "</｜DSML｜parameter>",
        ("</｜DSML｜invoke>", *("{peek}" + end for end in (*_WRAPPER_ENDS[:2], "<｜DSML｜invoke"))),
        lax=True,
    ),
    _WRAPPER_ENDS,
    bare="line",
)
DEEPSEEK_V4 = DEEPSEEK_V31.variant(
    "deepseek-v4",
    calls=(
        _DSML_CALLS,
        replace(_DSML_CALLS, header='<｜DSML｜invoke name="{name}"~/>', body=Syntax()),
    ),
    # The three versions have the same tokens, so a vocabulary alone fits them all.
    signs=(
        ("｜DSML｜", "invoke name=", "! invoke name=", "!function_calls"),
        ("｜DSML｜", "!invoke"),
    ),
    structural_tag="deepseek_v4",
)
DEEPSEEK_V32 = DEEPSEEK_V4.variant(
    "deepseek-v32",
    signs=(("｜DSML｜", "invoke name=", "function_calls"), ("｜DSML｜", "!invoke")),
    structural_tag="deepseek_v3_2",
)

KIMI_K2 = Format(
    "kimi-k2",
    Think(),
    (
        Calls(
            ("<|tool_calls_section_begin|>", "<|tool_call_section_begin|>", ""),
            tuple(
                f"<|tool_call_begin|>~{call_id}~<|tool_call_argument_begin|>"
                for call_id in (
                    "functions.{name}:{index}",
                    "{name}:{index}",
                    "functions.{name}",
                    "{name}",
                )
            ),
            JSON,
            end=("<|tool_calls_section_end|>", "<|tool_call_section_end|>"),
            closer="<|tool_call_end|>",
        ),
    ),
    ends="<|im_end|>",
    turn="assistant<|im_middle|>",
    signs=(("<|tool_call_argument_begin|>",),),
    # The id is the only place where history holds the tool's name.
    call_id=lambda name, index, _: f"functions.{name}:{index}",
    structural_tag="kimi",
)

GLM_PARAMETERS = Tagged(
    (
        "<arg_key>{key}</arg_key>~<arg_value>",
        "<arg_key>{key}</arg_key>~</arg_key>~<arg_value>",
        "<arg_key>~<arg_key>{key}</arg_key>~<arg_value>",
    ),
    "</arg_value>",
    ("{peek}</tool_call>", "{peek}<tool_call>"),
)
GLM_CALLS = Calls(
    ("<tool_call>", "<tool_call>~<tool_call>"),
    ("{name}{peek}~<arg_key>", "{name}{peek}~</tool_call>"),
    GLM_PARAMETERS,
    "</tool_call>",
    separator=(),
)
GLM = Format(
    "glm",
    Think(),
    (GLM_CALLS,),
    ends=("<|observation|>", "<|user|>", "<|endoftext|>", "</assistant>"),
    turn=("<|assistant|>", "<assistant>"),
    signs=(("<tool_call>", "<arg_key>", "!<tool_calls"),),
    structural_tag="glm_4_7",
)

MINIMAX_CALLS = Calls(
    "<minimax:tool_call>",
    '<invoke name="{name}">',
    Tagged(
        '<parameter name="{key}">',
        "</parameter>",
        ("</invoke>", "{peek}</minimax:tool_call>", "{peek}<invoke "),
    ),
    "</minimax:tool_call>",
    bare="line",
)
MINIMAX_M2 = Format(
    "minimax-m2",
    Think(),
    (MINIMAX_CALLS,),
    ends="[e{tilde}[",
    turn="]{tilde}b]ai",
    start="reasoning",
    signs=(("<minimax:tool_call>",),),
    structural_tag="minimax",
)


def _mistral_id(name: str, index: int, call_id: str) -> str:
    """Mistral's templates refuse any id but nine letters and digits."""
    fits = len(call_id) == 9 and call_id.isascii() and call_id.isalnum()
    return call_id if fits else sha256(call_id.encode()).hexdigest()[:9]


MISTRAL = Format(
    "mistral",
    Think(("[THINK]", "<think>"), ("[/THINK]", "</think>"), paired=True),
    (
        Calls(
            "[TOOL_CALLS]",
            ("{name}~[CALL_ID]{id}[ARGS]", "{name}~[ARGS]", "{name}{peek}{"),
            JSON,
            separator=(),
        ),
        json_array("[TOOL_CALLS]", body=QuotedEnvelope()),
        json_array("[TOOL_CALLS]"),
    ),
    ends="</s>",
    turn=("[/INST]", "[/TOOL_RESULTS]"),
    signs=(("[TOOL_CALLS]",),),
    call_id=_mistral_id,
    call_spelling=("[TOOL_CALLS]{name}[ARGS]", ""),
)

LLAMA3_JSON = Format(
    "llama3-json",
    NO_THINKING,
    (
        Calls("<|python_tag|>", "", ENVELOPE, separator=(";", ",", ""), closer=";", bare="answer"),
        Calls("<|python_start|>", "", ENVELOPE, "<|python_end|>", separator=(";", ",", "")),
    ),
    ends=("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|eot|>", "<|eom|>"),
    turn=("assistant<|end_header_id|>", "assistant<|header_end|>"),
    signs=(("<|start_header_id|>", '"parameters"'), ("<|header_start|>", '"parameters"')),
    structural_tag="llama",
)

PYTHON_LIST = Calls(
    ("<|python_start|>", "<|python_tag|>"),
    "{name}",
    PYTHON,
    end=("]~<|python_end|>", "]"),
    lead="[",
    closer=(",", "<|python_end|>"),
    separator=",",
    bare="answer",
)
PYTHONIC = LLAMA3_JSON.variant(
    "pythonic",
    calls=(PYTHON_LIST,),
    signs=(("<|start_header_id|>", "[func_name1("), ("<|header_start|>", "[func_name1(")),
)

GEMMA4 = Format(
    "gemma4",
    Think(("<|channel>thought", "<|channel>"), "<channel|>"),
    (
        Calls(
            "<|tool_call>",
            ("call:{name}", ":{name}", "{name}"),
            Literals('<|"|>'),
            "<tool_call|>",
            separator=(),
        ),
        Calls("<|tool_call>", "call:{name}{peek}~<tool_call|>", Syntax(), "<tool_call|>"),
        Calls((), "call:{name}", Literals('<|"|>'), "<tool_call|>", bare="line"),
    ),
    ends=("<turn|>", "<|tool_response>", "<eos>"),
    turn=("<|turn>model", "<tool_response|>"),
    signs=(("<|tool_call>", '<|"|>'),),
    structural_tag="gemma_4",
)

MAIN = (
    *(INKLING, HERMES, QWEN3_CODER, HARMONY, DEEPSEEK_V3, DEEPSEEK_V31, DEEPSEEK_V32, DEEPSEEK_V4),
    *(KIMI_K2, GLM, MINIMAX_M2, MISTRAL, LLAMA3_JSON, PYTHONIC, GEMMA4),
)
