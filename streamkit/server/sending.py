"""Writing to a client that may be slow or gone. The response class and the middleware share it."""

from collections.abc import Callable
from time import monotonic

import anyio
from anyio.lowlevel import checkpoint
from starlette.types import Message, Receive, Send

from streamkit.protocols.writer import log
from streamkit.silence import Silence

_WRITES_IN_A_ROW = 256


class Sender:
    """The one way to a client, which a response's output and its heartbeats take in turn.

    It cancels `scope` if the client has gone or stalls. `head` makes the response's start, if that
    is still to be sent.
    """

    def __init__(
        self, send: Send, scope: anyio.CancelScope, head: Callable[[], Message] | None = None
    ) -> None:
        self._send, self._scope, self.head = send, scope, head
        self._quiet = Silence()
        self._over = False
        self._writers = self._writes = 0
        self._writing_since = 0.0
        self._waiting: list[anyio.Event] = []  # a lock would cost every token a microsecond

    async def write(self, body: bytes, more: bool = True) -> None:
        """Send a part of the body, after any that is under way."""
        if self._over:
            return
        self._over, turn = not more, None
        self._writers += 1
        try:
            if self._writers > 1:
                self._waiting.append(turn := anyio.Event())
                await turn.wait()
            self._writing_since = self._quiet.last_seen = monotonic()
            if self.head:
                head, self.head = self.head(), None
                await self._send(head)
            await self._send({"type": "http.response.body", "body": body, "more_body": more})
        except OSError:  # some ASGI servers' way to say that the client has gone
            self._over = True
            self._scope.cancel()
            await checkpoint()
        finally:
            self._writers -= 1
            if turn and not turn.is_set():
                self._waiting.remove(turn)
            elif self._waiting:
                self._waiting.pop(0).set()
        self._writes += 1
        if not self._writes % _WRITES_IN_A_ROW:
            await checkpoint()  # if the source never waits, nothing else would let the loop run

    async def fill_silences(self, seconds: float, beat: Callable[[], bytes]) -> None:
        """Write what `beat` gives after each silence of `seconds`."""
        while True:
            await self._quiet.wait(seconds)
            if not (self._writers or self._over) and (body := beat()):
                await self.write(body)

    async def drop_if_stalled(self, seconds: float) -> None:
        """Give up once one write has taken `seconds`."""
        taken = 0.0
        while taken < seconds:
            await anyio.sleep(seconds - taken)
            taken = monotonic() - self._writing_since if self._writers else 0
        log.warning("A client read nothing for %g s, and is dropped.", seconds)
        self._scope.cancel()


async def cancel_on_disconnect(receive: Receive, scope: anyio.CancelScope) -> None:
    """Cancel `scope` when the client leaves. The request's body must have been read."""
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()
