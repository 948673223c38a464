"""Parses a request's JSON, within limits."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic_core import from_json

from streamkit.protocols.conversation import invalid
from streamkit.protocols.frames import Json

MAX_NESTING = 64
MAX_VALUES = 250_000

# The last quote is optional, or an unfinished string would take quadratic time.
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_LONE_SURROGATE = re.compile(
    rb"\\ud(?:[89ab][\da-f]{2}(?!\\ud[c-f])|(?<!\\ud[89ab]..\\ud)[c-f][\da-f]{2})", re.IGNORECASE
)


def load_body(body: bytes) -> Json:
    """A request's fields, or a 400."""
    _check_values([body], "The body")
    try:
        fields = _load(body.removeprefix(b"\xef\xbb\xbf"), "The body")
    except ValueError as error:
        raise invalid(f"The body is not valid JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise invalid("The body must be a JSON object.")
    return fields


def check_arguments(texts: Iterable[str]) -> None:
    """The past calls' arguments share one limit. Call this before `load_arguments`."""
    _check_values([text.encode() for text in texts], "The text of the past calls' arguments")


def load_arguments(text: str, place: str) -> Json:
    """A past call's arguments, or what was whole of them where the token limit cut the call.

    A client resends its history with each turn, so refusing a broken call would stop it for good.
    """
    try:
        arguments = _load(text.encode(), f"{place}.arguments", partial=True)
    except ValueError:
        return {}
    return arguments if isinstance(arguments, dict) else {}


def _check_values(texts: list[bytes], what: str) -> None:
    """Counts before parsing, which would stall every stream and take a hundred times the memory."""

    def too_many(texts: Iterable[bytes]) -> bool:
        return sum(text.count(mark) for text in texts for mark in b",[{") > MAX_VALUES

    if too_many(texts) and too_many(_STRING.sub(b"", text, 2 * MAX_VALUES) for text in texts):
        raise invalid(f"{what} has more than the limit of {MAX_VALUES} JSON values.")


def _load(data: bytes, what: str, partial: bool = False) -> Any:
    """Parse JSON that is within MAX_NESTING. Raises ValueError if it is not JSON."""
    too_deep = invalid(f"{what} nests deeper than the limit of {MAX_NESTING} levels.")
    try:
        value = from_json(_whole_characters(data), allow_inf_nan=False, allow_partial=partial)
    except ValueError as error:
        raise too_deep if "recursion" in str(error) else error from None
    level = [[value]]
    for _ in range(MAX_NESTING + 1):
        if not (level := [inner for outer in level for inner in _containers_in(outer)]):
            return value
    raise too_deep


def _whole_characters(data: bytes) -> bytes:
    """JavaScript leaves half a surrogate pair where it slices an emoji. That becomes U+FFFD."""
    if not re.search(rb"\\u[dD]", data):
        return data
    # With escaped backslashes respelled, each one that is left begins an escape.
    return _LONE_SURROGATE.sub("\ufffd".encode(), data.replace(rb"\\", rb"\u005c"))


def _containers_in(outer: Any) -> Iterator[Any]:
    values = outer.values() if isinstance(outer, dict) else outer
    return (value for value in values if isinstance(value, dict | list))
