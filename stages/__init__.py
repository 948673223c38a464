"""The built-in stages. Each function here makes one; join them with `|`."""

from streamkit.stages.encode_sse import encode_sse
from streamkit.stages.serialize import serialize

__all__ = ["encode_sse", "serialize"]
