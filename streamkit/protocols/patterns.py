"""Most deltas differ from the one before in little but their text, and need no parsing."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, Self

from msgspec import DecodeError, Struct
from msgspec.json import Decoder

from streamkit.protocols.frames import Json

# Some servers change these from frame to frame, and no rule looks at more than their type.
_INCIDENTAL = ("obfuscation", "created", "completion_tokens", "total_tokens")
_decode_string, _decode_integer = Decoder(str).decode, Decoder(int).decode
_LF, _CR, _BACKSLASH = b"\n\r\\"


@cache
def _members(keys: tuple[str, ...]) -> re.Pattern[bytes]:
    """Finds these keys, each with its value if that is a string or a count."""
    names = "|".join(keys + _INCIDENTAL).encode()
    return re.compile(rb'"(%b)"\s*:\s*("(?:[^"\\]+|\\.)*+"|\d++(?![.eE])|)' % names)


class Pattern(Struct, gc=False):
    """A frame with gaps for values: what a mold is to another server's frames.

    Each gap has its key, the decoder of its type, and the bytes between it and the next.
    """

    head: bytes
    gaps: list[tuple[str, Callable[[bytes], Any], bytes]]
    tail: bytes

    @classmethod
    def of(cls, wire: bytes, keys: tuple[str, ...], earlier: bytes) -> Self | None:
        """The pattern of a frame of one data line, if there is no doubt where its `keys` are.

        They become gaps, and so does whatever is incidental and has changed since `earlier`.
        """
        names, decoders, fixed, at = [], [], [], 0
        for member in _members(keys).finditer(wire):
            name, value = member[1].decode(), member[2]
            if name in names or (name in keys and not value):
                return None
            if name in keys or (value and member[0] not in earlier):
                names.append(name)
                decoders.append(_decode_integer if value.isdigit() else _decode_string)
                fixed.append(wire[at : member.start(2)])
                at = member.end()
        tail = wire[at:]
        if _BACKSLASH in b"".join(fixed) + tail:  # an escape could hide a key, or feign one
            return None
        return cls(fixed[0], list(zip(names, decoders, [*fixed[1:], b""], strict=True)), tail)

    def read(self, wire: bytes) -> Json | None:
        """What `wire` has in each gap, if all the rest of it is the same."""
        headless = wire.removeprefix(self.head)
        rest = headless.removesuffix(self.tail)
        if not len(rest) < len(headless) < len(wire) or _LF in rest or _CR in rest:
            return None
        values = {}
        try:
            for key, decode, after in self.gaps:
                if after:
                    value, _, rest = rest.partition(after)
                    values[key] = decode(value)
                else:
                    values[key] = decode(rest)
        except (ValueError, DecodeError):
            return None
        return values
