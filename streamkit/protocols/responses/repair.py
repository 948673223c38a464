"""Mends OpenAI Responses."""

from streamkit.errors import StreamError
from streamkit.protocols.chat.writer import DONE
from streamkit.protocols.frames import DeltaFrame, Json
from streamkit.protocols.payloads import (
    END_MARKER,
    Unmendable,
    as_dict,
    as_dicts,
    as_event_name,
    as_int,
    as_str,
    error_in,
)
from streamkit.protocols.repair import COMMENT, Message, first_payload
from streamkit.protocols.responses.items import (
    CALLS,
    CHANNELS,
    Item,
    guess_type,
    identity,
    is_ghost,
    values,
)
from streamkit.protocols.responses.output import OutputRepairer
from streamkit.protocols.responses.writer import ResponsesWriter

ENDS = ("completed", "incomplete", "failed")
"""The terminal events, from best to worst."""

_LIFECYCLE = ("created", "queued", "in_progress", *ENDS)
_PARTS = {"content_part": "content", "reasoning_summary_part": "summary"}
_UNTYPED = "untyped"


class ResponsesRepairer(OutputRepairer):
    """The response's rules, round those of its items."""

    _response: Json | None = None  # as it was created
    _given_id = ""
    _error: StreamError | None = None
    _marked = False  # the last event was [DONE]

    def classify(self, message: Message) -> str:
        name, payload = message.name, message.payload
        if name and name == payload.get("type") != "response.done":
            return name.removeprefix("response.") or _UNTYPED
        kind = as_str(payload.get("type")) or name or ""
        if not kind.startswith("response.") and name and name.startswith("response."):
            kind = name
        if kind == "response.done" and as_dict(payload.get("response")).get("status") in ENDS:
            return "completed"
        if not kind:
            return "error" if payload.get("error") else _UNTYPED
        return kind.removeprefix("response.") or _UNTYPED

    def handle(self, message: Message) -> None:
        kind, payload = message.kind, message.payload
        if kind == COMMENT:
            self.send(message)
        elif kind == END_MARKER:
            self._marked = True
            if self.over:
                self.emit(message.frame or DONE)
            else:
                self.report("R8", "dropped a [DONE] that came before the terminal event")
        elif self.over:
            self.report("R8", "dropped an event after the end")
        elif kind == _UNTYPED:
            if payload.keys() & {"delta", "item", "response"}:
                raise Unmendable("R1", "an event has neither a name nor a type")
            self.report("R1", "dropped a frame that is no event")
        elif self._is_doubled(message):
            self.report("R1", "dropped an event that was sent twice")
        else:
            self._marked = False
            self.last = message.frame or self.last
            self._event(message)

    def conclude(self) -> None:
        if self._error:
            self.report("R8", "added response.failed")
            self.send_error(self._error)
            return
        cut = any(item.arguments and item.arguments.is_cut for item in self.items.all)
        if cut or not (self._marked and self.items.all):
            raise Unmendable("R8", "it ended before its terminal event")
        self.report("R8", "added the terminal event")
        payload = {"response": as_dict(self._response) | {"status": "completed"}}
        self.take(Message("completed", "response.completed", payload, self.position))

    def write_error(self, error: StreamError) -> None:
        self._begin({})
        ending = {"status": "failed", "error": _error_json(error), "output": self._output()}
        self.insert("failed", response=as_dict(self._response) | ending)

    def _is_doubled(self, message: Message) -> bool:
        """Equal neighbours are one event only where the numbers have told events apart."""
        number = message.payload.get("sequence_number")
        if number != self.given_sequence or not (self.numbers_rise and message.frame):
            return False
        return message.frame == self.last or type(message.frame) is DeltaFrame

    def _event(self, message: Message) -> None:
        kind, payload = message.kind, message.payload
        if kind == "error" and self._is_last_word(message):
            return
        given = payload.get("type")
        if message.name not in (None, given) or given not in (f"response.{kind}", kind):
            self._name(message, kind, "R1")
        if kind in _LIFECYCLE:
            self._lifecycle(message)
            return
        if self._response is None:
            self.report("R2", "added response.created")
            self._begin({})
        stem, _, verb = kind.partition(".")
        if verb == "delta" and stem in CHANNELS:
            self.delta(message, CHANNELS[stem])
        elif verb == "done" and stem in CHANNELS:
            self.value_done(message, CHANNELS[stem])
        elif stem in _PARTS and verb in ("added", "done"):
            self.part_event(message, _PARTS[stem], added=verb == "added")
        elif kind == "output_item.added":
            self.item_added(message)
        elif kind == "output_item.done":
            self.item_done(message)
        elif (stem in CHANNELS or stem in _PARTS) and verb and "." not in verb:
            self.report("R4", "dropped an item event that does not exist")
        else:
            self._follow_its_item(payload)
            self.forward(message)

    def _name(self, message: Message, kind: str, rule: str) -> None:
        self.mend(rule, "corrected the event's name and type")
        known = kind.partition(".")[0] in (*_LIFECYCLE, *CHANNELS, *_PARTS, "output_item")
        name = as_str(message.payload.get("type")) or message.name or kind
        message.payload["type"] = name = f"response.{kind}" if known else name
        message.name = as_event_name(name)

    def _is_last_word(self, message: Message) -> bool:
        """Codex ignores a flat error event, so one that ends the stream becomes its failure."""
        self._error = error_in(message.payload)
        if self.wait(lambda later: later.kind != COMMENT):
            return True
        if message.ahead and message.ahead[-1].kind not in (COMMENT, END_MARKER):
            return False
        self.report("R8", "turned an error event into response.failed")
        self.send_error(self._error)
        return True

    def _follow_its_item(self, payload: Json) -> None:
        """Keep an event that we do not know pointing at an item that was renumbered."""
        given = as_int(payload.get("output_index"))
        item = self.items.placed.get(given) if given is not None else None
        if item:
            self.put(payload, "output_index", item.index)
            if "item_id" in payload and payload["item_id"] == item.first.get("id"):
                self.put(payload, "item_id", item.added["id"])

    def _begin(self, known: Json) -> None:
        if self._response is None:
            fresh: Json = {"status": "in_progress", "output": [], "error": None, "usage": None}
            self._response = first_payload(ResponsesWriter)["response"] | known | fresh
            self.insert("created", response=self._response)

    def _lifecycle(self, message: Message) -> None:
        kind, payload = message.kind, message.payload
        if type(payload.get("response")) is not dict:
            self.mend("R2", "nested the response in its event")
            keys = [key for key in payload if key not in ("type", "sequence_number", "response")]
            payload["response"] = {key: payload.pop(key) for key in keys}
        response = payload["response"]
        given_id = as_str(response.get("id"))
        if kind == "created" and self._response is not None:
            if self.items.all and given_id and self._given_id not in ("", given_id):
                raise Unmendable("R2", "a second response begins inside the first")
            self.report("R2", "dropped a second response.created")
            return
        self._mend_response(response)
        if kind == "created":
            self._response, self._given_id = response, given_id
            if response["output"]:  # clients would add the items a second time
                self.put(response, "output", [], "R2", "made the response start empty")
        elif self._response is None:
            self.report("R2", "added response.created")
            self._begin(response | {"incomplete_details": None})
        if kind in ENDS:
            self._end(message, response)
        self.forward(message)
        self.over = kind in ENDS

    def _mend_response(self, response: Json) -> None:
        created = self._response
        if not (
            as_str(response.get("id"))
            and as_str(response.get("model"))
            and type(response.get("created_at")) in (int, float)
        ):
            pattern = created or first_payload(ResponsesWriter)["response"]
            for key in ("id", "model"):
                self.put(response, key, as_str(response.get(key)) or pattern[key], "R2")
            if type(response.get("created_at")) not in (int, float):
                self.put(response, "created_at", pattern["created_at"], "R2")
        if created and response["id"] != created["id"]:
            self.put(response, "id", created["id"], "R2" if self._given_id else "")
        self.put(response, "object", "response", "R2")
        if type(response.get("output")) is not list:
            self.put(response, "output", [], "R2")

    def _end(self, message: Message, response: Json) -> None:
        status = "failed" if response.get("status") == "cancelled" else response.get("status")
        kind = max(message.kind, status if status in ENDS else message.kind, key=ENDS.index)
        if kind == "failed":
            error = as_dict(response.get("error"))
            if not type(error.get("code")) is type(error.get("message")) is str:
                cause = error_in(response) if response.get("error") else self._error or error_in({})
                action = "gave the error its code and message"
                self.put(response, "error", _error_json(cause), "R8", action)
        else:
            kind = self._end_output(kind, response)
            self._mend_usage(self.object_at(response, "usage", "R9"))
        if kind == "incomplete":
            details = self.object_at(response, "incomplete_details", "R8")
            self.put(details, "reason", as_str(details.get("reason")) or "max_output_tokens", "R8")
        self.put(response, "status", kind, "R8")
        if kind != message.kind:
            self._name(message, kind, "R8")

    def _end_output(self, kind: str, response: Json) -> str:
        """Close every item, stream those that only the final output has, and return the ending."""
        final = response["output"]
        self.limit("items", len(final) - 1)
        done = [item.done for item in self.items.all]
        if final != done or None in done:
            for item, claimed in self._pair(as_dicts(final)):
                self._end_item(item, claimed, cut_short=kind == "incomplete")
            still_open = [identity(item.added) for item in self.items.all if item.done is None]
            copies = [copy for copy in map(as_dict, final) if identity(copy) not in still_open]
            listed = [(identity(copy), values(copy)) for copy in copies]
            sent = [(identity(i.done), values(i.done)) for i in self.items.all if i.done]
            if listed != sent or (still_open and kind == "completed"):
                action = "made the final output repeat the items"
                self.put(response, "output", self._output(), "R8", action)
        for item in self.items.all:
            if item.arguments:
                item.arguments.check()  # a writer's are scanned late, and a cut call has no done
            if item.done is None or (item.arguments and not item.arguments.whole):
                kind = "incomplete"
        return kind

    def _pair(self, final: list[Json]) -> list[tuple[Item | None, Json]]:
        """Each streamed item with its final copy, then the copies of items never streamed."""
        copies: dict[int, Json] = {}
        strangers = []
        for claimed in final:
            if kind := as_str(claimed.get("type")) or guess_type(claimed):
                item = self.items.named(kind, claimed.get("id"), claimed.get("call_id"))
                if item and item.index not in copies:
                    copies[item.index] = claimed | {"type": kind}
                else:
                    strangers.append(claimed | {"type": kind})
        unseen: list[tuple[Item | None, Json]] = []
        for claimed in strangers:
            alike = (
                item
                for item in self.items.all
                if item.index not in copies
                and item.kind == claimed["type"]
                and claimed.get("name") in (item.added.get("name"), None)
            )
            if item := next(alike, None):
                copies[item.index] = claimed
            elif not is_ghost(claimed):
                unseen.append((None, claimed))
        return [*((item, copies.get(item.index, {})) for item in self.items.all), *unseen]

    def _end_item(self, item: Item | None, claimed: Json, cut_short: bool) -> None:
        if item and item.done is not None:
            return
        streamed = item is not None
        item = item or self.announce(claimed)
        if item.kind in CALLS and (cut_short or claimed.get("status") == "incomplete"):
            if not streamed:
                self.catch_up(item, claimed)
            if streamed or not (item.arguments and item.arguments.whole):
                return
        claimed = claimed or item.added | {"status": "incomplete" if cut_short else "completed"}
        if done := self.complete(item, claimed):
            self.report("R6", "closed an item")
            self.insert("output_item.done", output_index=item.index, item=done)

    def _output(self) -> list[Json]:
        return [item.done or item.rebuilt({"status": "incomplete"}) for item in self.items.all]

    def _mend_usage(self, usage: Json) -> None:
        self.fill_usage(usage, ("input_tokens", "output_tokens"), "R9")
        for side, count in ("input", "cached_tokens"), ("output", "reasoning_tokens"):
            self.fill_counts(self.object_at(usage, f"{side}_tokens_details", "R9"), (count,), "R9")


def _error_json(error: StreamError) -> Json:
    return {"code": error.code or "server_error", "message": error.message}
