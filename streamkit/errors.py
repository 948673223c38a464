"""What can go wrong: the caller's mistakes, and failures of a stream."""

from importlib import import_module
from types import ModuleType
from typing import Any


class UsageError(ValueError):
    """A mistake in the calling code. It always reaches the caller, never the client."""


class StageMismatchError(UsageError, TypeError):
    """A stage was given items that it cannot take."""


class StreamError(Exception):
    """A failure that the client may read: `serialize` ends the stream with its message.

    `status` is the HTTP status that fits it, and `code` OpenAI's machine-readable name.
    """

    def __init__(self, message: str, *, status: int = 500, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.code = code


class MalformedCallError(StreamError):
    """The model left a tool call unfinished, or wrote arguments that cannot be read.

    From `parse`, `partial` is the `Message` that was read before it.
    """

    partial: Any = None

    def __init__(self, message: str) -> None:
        super().__init__(message, code="malformed_tool_call")


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{error.name} is not installed. It comes with streamkit's {extra!r} extra: "
            f"run pip install '.[{extra}]' in the streamkit folder."
        ) from error
