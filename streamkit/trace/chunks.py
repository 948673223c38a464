"""Cuts a saved text as an engine might have sent it."""

import re

from streamkit.errors import UsageError

_LIKE_A_TOKEN = re.compile(
    r"<[|｜][^<>\s]{1,40}>|</|[ _]?[^\W_]{1,12}|\n{1,4}| ?[^\w\s<]{1,2}|.", re.DOTALL
)


def chunks_of(text: str, size: int | None = None) -> list[str]:
    """`text` in pieces of `size` characters or, without a size, in pieces that resemble tokens."""
    if size is None:
        return _LIKE_A_TOKEN.findall(text)
    if size < 1:
        raise UsageError(f"A chunk needs at least 1 character, not {size}.")
    return [text[at : at + size] for at in range(0, len(text), size)]
