"""The built-in stages. Each function here makes one; join them with `|`."""

from streamkit.stages.decode import decode
from streamkit.stages.deserialize import deserialize
from streamkit.stages.detect_tools import detect_tools
from streamkit.stages.encode_sse import encode_sse
from streamkit.stages.keep_alive import keep_alive
from streamkit.stages.parse_sse import parse_sse
from streamkit.stages.recover import recover
from streamkit.stages.sanitize import sanitize
from streamkit.stages.serialize import serialize
from streamkit.stages.split_reasoning import split_reasoning
from streamkit.stages.stall_timeout import stall_timeout
from streamkit.stages.stop_at import stop_at

__all__ = [
    "decode",
    "deserialize",
    "detect_tools",
    "encode_sse",
    "keep_alive",
    "parse_sse",
    "recover",
    "sanitize",
    "serialize",
    "split_reasoning",
    "stall_timeout",
    "stop_at",
]
