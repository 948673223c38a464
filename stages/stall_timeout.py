"""An end to a source that has gone silent."""

from collections.abc import Callable
from typing import Any

from streamkit.errors import StreamError
from streamkit.pipeline import Pipeline
from streamkit.silence import Watch, watch_stage

PATIENCE = 600.0


def stalled(seconds: float) -> StreamError:
    """The failure of a source that has been silent for `seconds`."""
    return StreamError(f"The source sent nothing for {seconds:g} s.", status=504, code="timeout")


class _Stall(Watch[Any]):
    def __init__(self, emit: Callable[[Any], None], seconds: float) -> None:
        super().__init__(emit)
        self._seconds = seconds

    def on_silence(self) -> None:
        raise stalled(self._seconds)


def stall_timeout(seconds: float = PATIENCE) -> Pipeline[Any, Any]:
    """Stop the source and fail the stream if an item takes more than `seconds` to come.

    It goes before `serialize` or `sanitize`, which write the failure as the protocol's error.
    Time that a slow reader takes does not count.
    """
    return watch_stage("stall_timeout", Any, seconds, lambda emit: _Stall(emit, seconds))
