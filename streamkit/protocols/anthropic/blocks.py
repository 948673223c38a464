"""Mends the content blocks of Anthropic Messages: one at a time, each with deltas of its kind."""

from typing import Any

from msgspec import Struct

from streamkit.protocols.anthropic.writer import SIGNATURE, AnthropicWriter
from streamkit.protocols.arguments import CallArguments
from streamkit.protocols.frames import Json
from streamkit.protocols.payloads import (
    ENDINGS,
    Unmendable,
    as_dict,
    as_int,
    as_str,
    as_text,
    write_frame,
)
from streamkit.protocols.repair import COMMENT, Message, Repairer
from streamkit.protocols.writer import new_id

MAX_OPEN = 64

_ARGUMENTS = "input_json_delta"
# Each delta's field, and the blocks that take it.
_DELTAS = {
    "text_delta": ("text", ("text",)),
    "thinking_delta": ("thinking", ("thinking",)),
    _ARGUMENTS: ("partial_json", ("tool_use", "server_tool_use", "mcp_tool_use")),
    "signature_delta": ("signature", ("thinking",)),
    "citations_delta": ("citation", ("text",)),
}
_KNOWN_BLOCKS = {kind for _, kinds in _DELTAS.values() for kind in kinds}


class _Block(Struct, gc=False):
    """The open block. `given` is the upstream's index for it, and `start` its first content."""

    kind: str
    given: int | None
    start: Json
    arguments: CallArguments | None = None
    signed: bool = False
    abandoned: bool = False  # no more of its arguments will come


class BlockRepairer(Repairer):
    """While a call's JSON is unfinished, other blocks' events are deferred until it is whole."""

    count = 0
    call_was_cut = False
    call_ids: frozenset[str] = frozenset()

    _block: _Block | None = None
    _last_call: CallArguments | None = None
    _empty_calls: frozenset[int | None] = frozenset()
    _drift = 0  # how far the upstream's indexes are from ours
    _deferred_starts: tuple[int | None, ...] = ()

    def prepare(self) -> None:
        self._deferred: list[Message] = []

    def held_messages(self) -> list[Message]:
        return self._deferred + super().held_messages()

    def insert(self, kind: str, /, **fields: Any) -> None:
        """Send an event that the upstream did not."""
        self.emit(write_frame({"type": kind, **fields}, kind))

    def pass_in_order(self, message: Message) -> None:
        """Send an event that belongs to no block."""
        if self._deferred:
            self._defer(message)
        else:
            self.send(message)

    def block_start(self, message: Message) -> None:
        """Handle content_block_start."""
        content = self.object_at(message.payload, "content_block", "A6")
        given, kind = as_int(message.payload.get("index")), as_str(content.get("type"))
        if not kind:
            kind = "tool_use" if "name" in content else "text"
            kind = "thinking" if "thinking" in content else kind
            self.put(content, "type", kind, "A6")
        if self._block:
            if self._starts_again(self._block, given, content):
                self.report("A3", "dropped a second start of the open block")
                self._block.given = given
                self._send_first_text(kind, content.get(kind))
                return
            if self._call_is_unfinished():
                self.limit("open blocks", len(self._deferred_starts), MAX_OPEN)
                self._deferred_starts += (given,)
                self._defer(message)
                return
            self._close("closed a block before the next one")
        block = _Block(kind, given, content, signed=type(content.get("signature")) is str)
        if kind == "tool_use":
            self._start_call(block)
        elif kind in ("text", "thinking") and content.get(kind) != "":
            block.start = dict(content)
            self.put(content, kind, "", "A6", "made a block start empty")
        if given != self.count:
            explained = given is not None and given - self.count == self._drift
            self.put(message.payload, "index", self.count, "" if explained else "A3", "renumbered")
            self._drift = (given or 0) - self.count
        self._block = block
        self.count += 1
        self.send(message)
        if block.start is not content:
            self._send_first_text(kind, block.start.get(kind))

    def block_delta(self, message: Message) -> None:
        """Handle content_block_delta."""
        delta = as_dict(message.payload.get("delta"))
        kind = as_str(delta.get("type"))
        field, takers = _DELTAS.get(kind, ("", ()))
        expected = dict if field == "citation" else str
        if not kind or (field and type(delta.get(field)) is not expected):
            kind = self._mend_delta(message.payload)
            if not kind:
                return
            field, takers = _DELTAS[kind]
        block, given = self._block, as_int(message.payload.get("index"))
        if block and block.arguments and kind == _ARGUMENTS:
            self._call_delta(message, block, block.arguments, given)
            return
        if self._call_is_unfinished() and (field or self._deferred):
            self._defer(message)
            return
        foreign = block and (
            not field or (block.kind not in _KNOWN_BLOCKS and given == block.given)
        )
        if not (foreign or (block and block.kind in takers)):
            block = self._rehouse(kind, message.payload["delta"].get(field), given)
        if block:
            block.signed = block.signed or field == "signature"
            self._address(message, block, given)
            self.send(message)
            if field and expected is str:
                self.trust(None, field)

    def block_stop(self, message: Message) -> None:
        """Handle content_block_stop."""
        block, given = self._block, as_int(message.payload.get("index"))
        own = block and given in (block.given, None) and given not in self._deferred_starts
        if block and block.arguments and self._call_is_unfinished():
            if not (own and block.arguments.empty):
                self._defer(message)
                return
            if self._deferred:
                self._defer(message)
                self.release()
                return
            if self.wait(_is_an_event):
                return
            if message.ahead and _fragment(message.ahead[-1]):
                self.report("A4", "kept a call open for arguments that came after its stop")
                return
        if block and own:
            self._address(message, block, given)
            self._complete(block)
            self.send(message)
        else:
            self.report("A4", "dropped the stop of a block that is not open")

    def close_blocks(self) -> None:
        """The content has ended."""
        if self._deferred:
            self.flush()
        if self._block:
            self._close("closed a block that was left open")

    def release(self) -> bool:
        if not (self._block and self._deferred):
            return False
        self._block.abandoned = True
        self._replay()
        return True

    def _starts_again(self, block: _Block, given: int | None, content: Json) -> bool:
        if content["type"] != block.kind:
            return False
        if not block.arguments:
            return given == block.given and block.kind in ("text", "thinking")
        same = content.get("id") == block.start.get("id") and content.get("id")
        if not as_str(content.get("name")):
            return not self._deferred_starts
        resumes = block.arguments.is_cut and not block.abandoned
        return bool(same and (given == block.given or resumes))

    def _start_call(self, block: _Block) -> None:
        content = block.start
        if self.call_was_cut:
            raise Unmendable("A7", "a call is left unfinished before the next")
        if not as_str(content.get("name")):
            raise Unmendable("A6", "a call has no name")
        self.limit("calls", len(self.call_ids))
        block.start = dict(content)
        if not as_str(content.get("id")) or content["id"] in self.call_ids:
            self.put(content, "id", new_id(AnthropicWriter.call_prefix), "A6", "gave a call an id")
        self.put(content, "input", {}, "A6", "made a call start with empty input")
        self.call_ids |= {content["id"]}
        block.arguments = self._last_call = CallArguments("A7")

    def _call_delta(
        self, message: Message, block: _Block, arguments: CallArguments, given: int | None
    ) -> None:
        if given in self._deferred_starts:
            self._defer(message)
            return
        if given != block.given and given in self._empty_calls:
            raise Unmendable("A4", "arguments came for a call that was closed without any")
        delta = message.payload["delta"]
        if arguments.doubts(delta["partial_json"]) and self.wait(_ends_doubt):
            return
        self.mend_fragment(delta, "partial_json", arguments, _following(message.ahead))
        self._address(message, block, given)
        self.send(message)
        if not self._deferred:
            self.trust(arguments, "partial_json")
        elif arguments.whole:
            self.report("A4", "moved a call's arguments ahead of what interrupted them")
            self._replay()

    def _mend_delta(self, payload: Json) -> str:
        """Give a delta a known type and that type's field. One with nothing in it has no type."""
        delta = payload.get("delta")
        usual = self._block.kind if self._block else "text"
        usual = next((k for k, (_, takers) in _DELTAS.items() if usual in takers), "text_delta")
        delta = delta if type(delta) is dict else {"type": usual, "content": delta}
        present = [kind for kind, (field, _) in _DELTAS.items() if delta.get(field) is not None]
        kind = as_str(delta.get("type")) or next(iter(present), usual)
        field = _DELTAS[kind][0]
        others = (value for key, value in delta.items() if key != "type" and value is not None)
        value = delta[field] if kind in present else next(others, None)
        if value is None or (field == "citation" and type(value) is not dict):
            self.report("A5", "dropped a delta with nothing in it")
            return ""
        self.mend("A5", "gave a delta its type and field")
        payload["delta"] = {"type": kind, field: value if field == "citation" else as_text(value)}
        return kind

    def _rehouse(self, kind: str, value: Any, given: int | None) -> _Block | None:
        """Open a block for a delta that the open one cannot take, unless it says nothing."""
        rule = "A5" if self._block else "A4"
        if kind == _ARGUMENTS and value.strip():
            if not (self._last_call and self._last_call.whole and self._last_call.repeats(value)):
                raise Unmendable(rule, "arguments came for no open call")
        elif kind in ("text_delta", "thinking_delta", "citations_delta") and value:
            between_calls = self._block and self._block.arguments and not as_text(value).strip()
            if not between_calls:
                if self._block:
                    self._close()
                self.report(rule, "opened a block for a delta that had none of its kind")
                home = _DELTAS[kind][1][0]
                content = {"type": home, home: ""}
                self.insert("content_block_start", index=self.count, content_block=content)
                self._block = _Block(home, given, {})
                self._drift = (given or 0) - self.count
                self.count += 1
                return self._block
        self.report(rule, "dropped a delta that fits no block and adds nothing")
        return None

    def _send_first_text(self, kind: str, text: Any) -> None:
        if kind in ("text", "thinking") and text:
            self._insert_delta({"type": f"{kind}_delta", kind: as_text(text)})

    def _insert_delta(self, delta: Json) -> None:
        self.insert("content_block_delta", index=self.count - 1, delta=delta)

    def _address(self, message: Message, block: _Block, given: int | None) -> None:
        if given != self.count - 1:
            rule = "" if given == block.given else "A4"
            self.put(message.payload, "index", self.count - 1, rule, "addressed the open block")

    def _complete(self, block: _Block) -> None:
        """Send what a block still lacks before its stop."""
        self._block = None
        if arguments := block.arguments:
            if arguments.empty and (arguments.blank or block.start.get("input")):
                text = arguments.mend(as_text(block.start.get("input") or None))
                text += arguments.mend("{}") if arguments.empty else ""
                self.report("A7", "sent a call's input as a delta")
                self._insert_delta({"type": _ARGUMENTS, "partial_json": text})
            arguments.check()
            self.call_was_cut = arguments.is_cut
            if arguments.empty:
                self._empty_calls |= {block.given}
        elif block.kind == "thinking" and not block.signed:
            if block.start:
                self.report("A6", "signed a thinking block")
            self._insert_delta({"type": "signature_delta", "signature": SIGNATURE})

    def _close(self, action: str = "") -> None:
        assert self._block
        if action:
            self.report("A4", action)
        self._complete(self._block)
        self.insert("content_block_stop", index=self.count - 1)

    def _call_is_unfinished(self) -> bool:
        block = self._block
        return bool(block and block.arguments and not (block.arguments.whole or block.abandoned))

    def _defer(self, message: Message) -> None:
        self.hold(message.size)
        self._deferred.append(message)

    def _replay(self) -> None:
        deferred, self._deferred, self._deferred_starts = self._deferred, [], ()
        self.take_again(deferred)


def _is_an_event(message: Message) -> bool:
    return message.kind not in (COMMENT, "ping")


def _fragment(message: Message) -> str:
    return as_str(as_dict(message.payload.get("delta")).get("partial_json"))


def _ends_doubt(message: Message) -> bool:
    if message.kind == "content_block_delta":
        return as_dict(message.payload.get("delta")).get("partial_json") != ""
    return _is_an_event(message) and message.kind != "content_block_stop"


def _following(ahead: list[Message] | None) -> str | None:
    """The next fragment, as `CallArguments.mend` wants it."""
    if not ahead or ahead[-1].kind == "error":
        return None
    reason = as_str(as_dict(ahead[-1].payload.get("delta")).get("stop_reason"))
    return _fragment(ahead[-1]) if ENDINGS.get(reason, "stop") == "stop" else None
