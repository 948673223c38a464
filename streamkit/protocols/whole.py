"""One whole response in place of a stream."""

from collections.abc import Callable
from typing import Any

from streamkit.events import Finish, Usage
from streamkit.machine import Sink
from streamkit.protocols.frames import Body, to_json
from streamkit.protocols.writer import Block, Options, Writer, client_error


def whole_writer(writer: type[Writer]) -> Callable[[Callable[[Body], None], Options], Any]:
    """The same writer, keeping its blocks and emitting nothing but the final `Body`."""

    class Whole(writer):  # type: ignore[valid-type, misc]
        ended: bool

        def __init__(self, emit: Callable[[Body], None], options: Options) -> None:
            super().__init__(lambda frame: None, options)
            self.respond = emit

        def deltas(self, block: Block) -> Sink:
            return block.pieces.append

        def end(self, finish: Finish, usage: Usage) -> None:
            self.respond(Body(200, to_json(self.body(finish, usage))))

        def fail(self, error: Exception) -> bool:
            shown = client_error(error)
            if not self.ended:
                self.ended = True
                self.respond(self.refuse(shown))
            return True

    return Whole
