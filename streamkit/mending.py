"""The sanitizer for one HTTP response, whose bytes are pushed in as they come.

The middleware, the proxy and the client transport share it.
"""

from collections.abc import Callable
from typing import TypedDict

from streamkit.errors import StreamError, UsageError
from streamkit.formats.definition import StartState
from streamkit.loopless import chain_of, ending_with
from streamkit.pipeline import Pipeline
from streamkit.protocols import protocol_name
from streamkit.protocols.detect import protocol_of_frame, protocol_of_path
from streamkit.protocols.frames import Frame, Json
from streamkit.protocols.heartbeat import HEARTBEATS, Heartbeat
from streamkit.protocols.payloads import as_dict, as_dicts, as_str, parse_object
from streamkit.protocols.repair import Repair
from streamkit.stages import parse_sse, recover, sanitize
from streamkit.turn import Turn


class Options(TypedDict, total=False):
    """How to mend.

    - `protocol`: that of every event stream, instead of telling by the path or the first event.
    - `format`: the model's format, to recover markup that the server left in the text.
    - `start`: where the model's output starts, as for `Turn`.
    - `on_repair`: called with each `Repair`, which is also logged.
    """

    protocol: str | None
    format: str | None
    start: StartState | None
    on_repair: Callable[[Repair], None] | None


def checked_options(options: Options) -> Options:
    """Refuse a mistake now, rather than in the first response."""
    if unknown := options.keys() - Options.__optional_keys__:
        known = ", ".join(Options.__annotations__)
        raise UsageError(f"Unknown option {min(unknown)!r}. Use one of: {known}.")
    if protocol := options.get("protocol"):
        options["protocol"] = protocol_name(protocol)
    if format := options.get("format"):
        Turn(format, start=options.get("start"))
    elif options.get("start"):
        raise UsageError("A start state only applies to recovery, so give the format too.")
    return options


def is_event_stream(status: int, content_type: str) -> bool:
    """Whether a response could be a model's stream."""
    return status == 200 and content_type.partition(";")[0].strip().lower() == "text/event-stream"


class Mender:
    """Takes a response's chunks, and returns the bytes to send in their place.

    A stream whose first event belongs to no protocol passes untouched.
    """

    def __init__(self, options: Options, path: str, request: bytes) -> None:
        self.done = False  # the stream has ended, whatever else its source has to say
        self.heartbeat: Heartbeat | None = None
        self._options, self._request = options, request
        self._undecided: bytearray | None = bytearray()
        self._chain = chain_of(parse_sse())
        if protocol := options.get("protocol") or protocol_of_path(path):
            self._begin(protocol)

    def feed(self, chunk: bytes) -> bytes:
        """The bytes that `chunk` releases."""
        if self.heartbeat is None:
            return chunk if self._undecided is None else self._sniff(self._undecided, chunk)
        try:
            self._chain.feed(chunk)
        except Exception as error:
            return self.end(error)
        return self._drain()

    def beat(self) -> bytes:
        """The protocol's heartbeat; nothing, unless the stream is known to be a model's."""
        if self.heartbeat is None:
            return b""
        self.heartbeat.on_silence()
        return self._drain()

    def end(self, error: Exception | None = None) -> bytes:
        """The last bytes. If the source failed with `error`, they hold the protocol's error."""
        self.done = True
        if self.heartbeat is None:
            return bytes(self._undecided or b"")
        return b"".join([frame.wire for frame in self._chain.run(ending_with(error))])

    def _drain(self) -> bytes:
        frames = self._chain.output
        if len(frames) == 1:
            wire: bytes = frames.pop().wire
            return wire
        joined = b"".join([frame.wire for frame in frames])
        frames.clear()
        return joined

    def _sniff(self, undecided: bytearray, chunk: bytes) -> bytes:
        undecided += chunk
        try:
            self._chain.feed(chunk)
        except StreamError:
            self._undecided = None
            return bytes(undecided)
        passed = bytearray()
        while self._chain.output:
            frame = self._chain.output.popleft()
            if protocol := protocol_of_frame(frame):
                self._begin(protocol)
                return bytes(passed) + self.feed(bytes(undecided))
            if frame.data is not None and frame.event != "ping":
                self._undecided = None
                return bytes(passed + undecided)
            passed += frame.wire
            del undecided[: len(frame.wire)]
        return bytes(passed)

    def _begin(self, protocol: str) -> None:
        options = self._options
        pipeline = parse_sse() | sanitize(protocol, on_repair=options.get("on_repair"))
        if format := options.get("format"):
            request = parse_object(self._request.decode(errors="replace")) or {}
            if request.get("n") in (None, 1):
                pipeline |= _recovery(protocol, format, options.get("start"), request)
        self._request, self._undecided = b"", None
        self._chain = chain_of(pipeline, HEARTBEATS[protocol])
        heartbeat = self._chain.machines[-1]
        assert isinstance(heartbeat, Heartbeat)
        self.heartbeat = heartbeat


def tools_of(request: Json) -> list[Json]:
    """A request's tools, less the server's own, such as web search, which have no name."""
    functions = [as_dict(tool.get("function")) or tool for tool in as_dicts(request.get("tools"))]
    return [tool for tool in functions if as_str(tool.get("name"))]


def _recovery(
    protocol: str, format: str, start: StartState | None, request: Json
) -> Pipeline[Frame, Frame]:
    """The `recover` stage for the answer to `request`."""
    tools, choice = tools_of(request), request.get("tool_choice")
    try:
        turn = Turn(format, tools=tools, start=start, tool_choice=choice)
    except UsageError:  # a schema that the upstream accepted must not fail the stream here
        names = [{"name": tool["name"]} for tool in tools]
        turn = Turn(format, tools=names, start=start, tool_choice=choice)
    include_usage = as_dict(request.get("stream_options")).get("include_usage") is True
    return recover(protocol, turn, include_usage=include_usage)
