"""Finds stages that do not fit each other, where their types are known."""

import inspect
from collections.abc import Callable
from functools import lru_cache
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from streamkit.errors import StageMismatchError
from streamkit.events import Chunk, Control, Decoding, Event, Finish, Start, Tokens

# Several kinds of stream carry these, so they say nothing about fit.
_COMMON = {Start, Finish, Decoding, Control}
_NAMES: dict[Any, str] = {Tokens: "token ids", Chunk: "raw text", Event: "events"}


@lru_cache(maxsize=256)
def check_fit(left: str, gives: Any, right: str, takes: Any) -> None:
    """Raise if nothing that `left` gives is something that `right` takes."""
    given, taken = _classes(gives), _classes(takes)
    if not given or not taken or any(_fits(a, b) for a in given for b in taken):
        return
    raise StageMismatchError(
        f"{left} gives {_describe(gives)}, but {right} takes {_describe(takes)}. The built-in "
        "stages go: decode | split_reasoning | detect_tools | serialize | sanitize | encode_sse."
    )


def item_types(name: str, function: Callable[..., Any]) -> tuple[Any, Any]:
    """The item types that a stage function is annotated to take and to give."""
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise StageMismatchError(
            f"{name} is not a stage. Write it with `async def`, and `yield` its output."
        )
    if getattr(function, "__module__", "").startswith("streamkit.stages."):
        raise StageMismatchError(f"{name} makes a stage, so call it: {name}(...).")
    try:
        hints = get_type_hints(function)
        first = next(iter(inspect.signature(function).parameters), "")
    except (NameError, TypeError):  # names that only a type checker can see, or a partial
        return Any, Any
    return _item(hints.get(first)), _item(hints.get("return"))


def _item(hint: Any) -> Any:
    """X, from AsyncIterator[X] and the like, however deeply they are wrapped."""
    if not hasattr(get_origin(hint), "__aiter__") or not get_args(hint):
        return Any
    inner = get_args(hint)[0]
    return _item(inner) if hasattr(get_origin(inner) or inner, "__aiter__") else inner


def _classes(hint: Any) -> set[type]:
    """The classes in a hint; none if it admits anything."""
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    classes = {get_origin(member) or member for member in members}
    known = all(
        isinstance(cls, type) and cls is not Any and not getattr(cls, "_is_protocol", False)
        for cls in classes
    )
    return classes - _COMMON if known else set()


def _fits(given: type, taken: type) -> bool:
    if issubclass(given, str | bytes):  # sequences too, but not of token ids
        return taken in (given, object)
    if taken in (str, bytes):
        return given is object
    return issubclass(given, taken) or issubclass(taken, given)


def _describe(hint: Any) -> str:
    return _NAMES.get(hint) or " or ".join(sorted(cls.__name__ for cls in _classes(hint)))
