"""What each protocol may send during a silence, so that clients and proxies keep waiting."""

from collections.abc import Callable
from typing import Any

from streamkit.protocols.anthropic.writer import event as anthropic_event
from streamkit.protocols.frames import DeltaFrame, Frame, Json
from streamkit.protocols.payloads import as_event_name, write_frame
from streamkit.protocols.repair import first_payload
from streamkit.protocols.responses.repair import ENDS
from streamkit.protocols.responses.writer import ResponsesWriter
from streamkit.silence import Watch

_COMMENT = Frame(b": keep-alive\n\n")
_TERMINAL = [f"response.{kind}" for kind in ENDS]


class Heartbeat(Watch[Frame]):
    """Passes a legal stream on, and can beat between any two of its frames."""

    pulse = _COMMENT

    def __init__(
        self, emit: Callable[[Frame], None], model: str = "unknown", id: str | None = None
    ) -> None:
        super().__init__(emit)
        self._model, self._id = model, id

    def on_silence(self) -> None:
        self.emit(self.pulse)


class _AnthropicHeartbeat(Heartbeat):
    pulse = Frame(anthropic_event("ping"))


class _ResponsesHeartbeat(Heartbeat):
    """Codex ignores comments, so this repeats `response.in_progress`, which takes a number."""

    _first: Frame | None = None
    _latest: Frame | None = None  # as the upstream numbered it
    _added = 0

    def feed(self, frame: Any) -> None:
        if type(frame) is DeltaFrame:
            self._latest = frame
            if self._added:
                frame = Frame(frame.mold.sample(frame.text, frame.number + self._added))
        elif frame.wire.startswith((b"event: response.", b'data: {"')) or frame.json():
            self._first, self._latest = self._first or frame, frame
            if self._added:
                frame = self._renumbered(frame.json())
        self.emit(frame)

    def on_silence(self) -> None:
        latest = self._latest.json() if self._latest else {"sequence_number": -1}
        if latest.get("type") in _TERMINAL or not (self._first or self._id):
            self.emit(_COMMENT)
            return
        if self._first:
            kind, response = "in_progress", self._first.json()["response"]
        else:
            response = first_payload(ResponsesWriter, self._model, self._id)["response"]
            kind = "created"
        self._added += 1
        event = {"type": f"response.{kind}", "response": response}
        frame = self._numbered(event, latest["sequence_number"])
        self._first = self._first or frame
        self.emit(frame)

    def _renumbered(self, event: Json) -> Frame:
        if event["type"] == "response.created":  # a beat has sent that already
            event["type"] = "response.in_progress"
        return self._numbered(event, event["sequence_number"])

    def _numbered(self, event: Json, number: int) -> Frame:
        name = as_event_name(event["type"])
        return write_frame(event | {"sequence_number": number + self._added}, name)


HEARTBEATS: dict[str, type[Heartbeat]] = {
    "anthropic": _AnthropicHeartbeat,
    "openai-chat": Heartbeat,
    "openai-responses": _ResponsesHeartbeat,
}
