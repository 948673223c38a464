"""Sources of tokens. An engine knows no format and no protocol."""

from streamkit.engines.base import Engine, Sampling
from streamkit.engines.local import LocalEngine
from streamkit.engines.recording import Recording, record
from streamkit.engines.replay import Replay
from streamkit.engines.upstream import connect
from streamkit.engines.vllm import VLLMEngine

__all__ = [
    "Engine",
    "LocalEngine",
    "Recording",
    "Replay",
    "Sampling",
    "VLLMEngine",
    "connect",
    "record",
]
