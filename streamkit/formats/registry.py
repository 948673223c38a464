"""The built-in formats, by their own names and by vLLM's and SGLang's parser names."""

from difflib import get_close_matches

from streamkit.errors import UsageError
from streamkit.formats.definition import Format
from streamkit.formats.families import MAIN
from streamkit.formats.standalone import STANDALONE
from streamkit.formats.variants import VARIANTS

FORMATS = {format.name: format for format in (*MAIN, *VARIANTS, *STANDALONE)}

# Letter case does not count, and "_" is the same as "-".
ALIASES = {
    "inkling": "inkling2",
    "hermes": "qwen qwen3 qwen3_json qwen3-thinking granite4 ripple trinity",
    "qwen3-coder": "qwen3_xml nemotron_v3 nemotron_3 granite_toolcall_parser "
    "granite_thinking_parser nanbeige minicpmv",
    "harmony": "openai openai_gptoss gpt-oss",
    "deepseek-v3": "deepseekv3 deepseek_r1",
    "deepseek-v31": "deepseekv31 holo2",
    "deepseek-v32": "deepseekv32",
    "deepseek-v4": "deepseekv4",
    "deepseek-v41": "deepseekv41",
    "glm": "glm45 glm47 ling3 poolside_v1 flint spark25",
    "minimax-m2": "minimax minimax_m2_append_think minimax-append-think",
    "llama3-json": "llama3 llama4_json",
    "pythonic": "llama4_pythonic",
    "step3p5": "step5",
    "zaya": "zaya_xml zyphra_xml",
    "xing4": "xing4_0",
    "hunyuan": "hy_v3 hy_v4",
    "gigachat35": "gigachat4",
    "internlm": "interns1",
    "apertus": "apertus2509",
    "cohere": "cohere_command3 cohere_command4",
    "kimi-vl": "kimi",
    "muse": "musespark muse_glimmer",
}
_FROM_CHECKPOINT = ("hf", "response-template")


def _key(name: str) -> str:
    return str(name).strip().lower().replace("_", "-")


_BY_KEY = FORMATS | {
    _key(alias): FORMATS[name] for name, aliases in ALIASES.items() for alias in aliases.split()
}


def get_format(name: str) -> Format:
    """The built-in format with this name, or with this parser name of vLLM's or SGLang's."""
    if found := FORMATS.get(name) or _BY_KEY.get(_key(name)):
        return found
    if _key(name) in _FROM_CHECKPOINT:
        raise UsageError(
            f"The format {name!r} is defined by each checkpoint. Leave the format to be detected, "
            "or pass from_response_template(tokenizer.response_template)."
        )
    close = get_close_matches(_key(name), _BY_KEY, n=1)
    guess = f"Did you mean {close[0]!r}?" if close else "Try hermes, qwen3-coder or inkling."
    raise UsageError(f"Unknown format {name!r}. {guess} `streamkit formats` lists them all.")
