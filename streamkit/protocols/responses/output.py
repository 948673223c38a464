"""Mends the item events of a Responses stream: each is added, streamed and done, and they agree."""

from typing import Any

from streamkit.protocols.arguments import CallArguments
from streamkit.protocols.frames import Frame, Json
from streamkit.protocols.payloads import (
    Unmendable,
    as_dict,
    as_dicts,
    as_int,
    as_str,
    as_text,
    parse_object,
    write_frame,
)
from streamkit.protocols.repair import Message, Repairer
from streamkit.protocols.responses.ahead import call_ahead, is_data, names_a_call, next_fragment
from streamkit.protocols.responses.items import (
    CALL_CHANNELS,
    CALLS,
    Channel,
    Item,
    Items,
    Part,
    channel_of,
    guess_type,
    identity,
    is_ghost,
    values,
)
from streamkit.protocols.writer import new_id

_ID_PREFIXES = {"message": "msg_", "reasoning": "rs_", "function_call": "fc_"}


class OutputRepairer(Repairer):
    """Keeps every streamed value, because the done events must repeat them."""

    def prepare(self) -> None:
        self.items = Items()
        self.sequence = self.given_sequence = -1  # the last number sent, and the upstream's
        self.numbers_rise = True
        self.last: Frame | None = None  # the latest event, as it came
        self._pieces: list[str] = []  # of the value that the latest delta continued

    def stand_for(self, count: int, texts: list[str], arguments: CallArguments | None) -> None:
        super().stand_for(count, texts, arguments)
        self._pieces[:] = texts

    def continues(self, frame: Frame, values: Json) -> bool:
        number, text = values["sequence_number"], values["delta"]
        if number <= self.sequence or (self._arguments and not self._arguments.passes(text)):
            return False
        self.hold(len(text))
        self._pieces.append(text)
        self.sequence = self.given_sequence = number
        self.last = frame
        return True

    def forward(self, message: Message) -> None:
        """Send an upstream's event, numbered after the last one sent."""
        number = as_int(message.payload.get("sequence_number"))
        self.sequence += 1
        if number is not None and number > self.given_sequence:
            self.given_sequence, self.sequence = number, max(number, self.sequence)
            self.put(message.payload, "sequence_number", self.sequence)
        else:
            self.numbers_rise = False
            self.mend("R1", "numbered an event")
            message.payload["sequence_number"] = self.sequence
        self.send(message)

    def insert(self, name: str, /, **fields: Any) -> None:
        """Send an event that the upstream did not."""
        self.sequence += 1
        kind = f"response.{name}"
        self.emit(write_frame({"type": kind, **fields, "sequence_number": self.sequence}, kind))

    def item_added(self, message: Message) -> None:
        """Handle output_item.added."""
        payload = message.payload
        new, given = self._item_in(payload), as_int(payload.get("output_index"))
        if not new:
            return
        twin = self.items.named(new["type"], new.get("id"))
        if twin and twin.done is None and twin.first.get("call_id") == new.get("call_id"):
            self.report("R3", "dropped a second announcement of an item")
            return
        if new["type"] in CALLS and not as_str(new.get("name")):
            if self.wait(names_a_call):
                return
            self.put(payload, "item", call_ahead(message) | _filled(new), "R3", "named a call")
        item = self._register(payload["item"], given)
        self.put(payload, "item", item.added, "R3", "made an item start empty, with its own ids")
        self.put(payload, "output_index", item.index, "R3", "renumbered an item")
        self.forward(message)

    def item_done(self, message: Message) -> None:
        """Handle output_item.done."""
        payload = message.payload
        claimed, given = self._item_in(payload), as_int(payload.get("output_index"))
        if not claimed:
            return
        item = self.items.find(claimed["type"], given, claimed.get("id"), claimed.get("call_id"))
        if (item and item.done is not None) or (not item and is_ghost(claimed)):
            self.report("R4", "dropped the end of an item that is not open")
            return
        item = item or self.announce(claimed, given)
        if done := self.complete(item, claimed):
            self.put(payload, "item", done, "R6", "made a done item agree with what was streamed")
            self._forward_to(item)

    def part_event(self, message: Message, holder: str, added: bool) -> None:
        """Handle the added and done events of a part."""
        payload = message.payload
        claimed = as_dict(payload.get("part"))
        name = payload.get("item_id")
        thinks = holder == "summary" or claimed.get("type") == "reasoning_text"
        owner = "reasoning" if thinks else "message"
        if holder == "content" and not self.items.named(owner, name):
            owner = next((k for k in ("reasoning", "message") if self.items.named(k, name)), owner)
        channel = channel_of(owner, holder, claimed)
        text = as_str(claimed.get(channel.field))
        if not (item := self._open_item(channel, needed=added or bool(text), ends=not added)):
            return
        part = self._find_part(item, channel, payload, exact=added)
        if added and not part:
            part = self._new_part(item, channel, as_int(payload.get(channel.index_key)))
            known = claimed.get("type") == channel.part
            if not as_str(claimed.get("type")) or (known and claimed.get(channel.field) != ""):
                self.put(payload, "part", part.json(""), "R5", "made a part start empty")
        elif added or not (part.owes_part if part else text):
            self.report("R5", "dropped a part's event that is repeated or has no part")
            return
        else:
            part = part or self._announce_part(item, channel, payload)
            self._settle(item, part, text)
            self._close_value(item, part)
            if text != part.text:
                self.put(payload, "part", part.json(part.text), "R6", "made a done part agree")
            part.owes_part = False
        self._forward_to(item, part)

    def delta(self, message: Message, channel: Channel) -> None:
        """Handle a value's delta."""
        payload = message.payload
        if type(text := payload.get("delta")) is not str:
            text = as_text(payload.get(channel.field) if text is None else text)
            self.put(payload, "delta", text, "R4", "made a delta a string")
        if not (item := self._open_item(channel, needed=bool(text), ends=False)):
            return
        part = self._find_part(item, channel, payload)
        part = part or self._announce_part(item, channel, payload)
        if arguments := item.arguments:
            if arguments.doubts(text) and self.wait(is_data):
                return
            following = next_fragment(message, part.text + text) if message.ahead else None
            self.mend_fragment(payload, "delta", arguments, following)
            text = payload["delta"]
        self._keep(part, text)
        self._forward_to(item, part)
        self._pieces = part.pieces
        self.trust(arguments, "delta", "sequence_number")

    def value_done(self, message: Message, channel: Channel) -> None:
        """Handle a value's done event."""
        payload = message.payload
        text = as_text(payload.get(channel.field))
        if not (item := self._open_item(channel, needed=bool(text), ends=True)):
            return
        part = self._find_part(item, channel, payload)
        if not (part or text):
            self.report("R5", "dropped a part's event that is repeated or has no part")
            return
        part = part or self._announce_part(item, channel, payload)
        self._settle(item, part, text)
        self.put(payload, channel.field, part.text, "R6", "made a done value agree with its deltas")
        part.owes_value = False
        self._forward_to(item, part)

    def announce(self, claimed: Json, given: int | None = None) -> Item:
        """Send the output_item.added that the upstream left out."""
        item = self._register(claimed, given)
        self.report("R4", "announced an item")
        self.insert("output_item.added", output_index=item.index, item=item.added)
        return item

    def complete(self, item: Item, claimed: Json) -> Json | None:
        """Send what `item` lacks, and return it as done. A cut call stays open."""
        agrees = not item.parts or values(claimed) == item.streamed()
        if not agrees or item.first != item.added:
            self.catch_up(item, claimed)
            agrees = False
        if (arguments := item.arguments) and claimed.get("status") != "incomplete":
            if arguments.empty:
                self._extend(item, item.parts[""][0], "{}")
                agrees = False
            arguments.check()
            if not arguments.whole:  # Codex would run it, whatever its status
                self.report("R7", "withheld the end of a call that was cut")
                return None
        for parts in item.parts.values():
            for part in parts:
                self._close_value(item, part)
                if part.owes_part:
                    self.report("R6", "closed a part")
                    place, name = self._place(item, part), f"{part.channel.part_stem}.done"
                    self.insert(name, **place, part=part.json(part.text))
                    part.owes_part = False
        agrees = agrees or values(claimed) == item.streamed()
        same = agrees and identity(claimed) == identity(item.added)
        item.done = claimed if same else item.rebuilt(claimed)
        return item.done

    def catch_up(self, item: Item, claimed: Json) -> None:
        """Stream whatever only the item's done or first copy holds."""
        for source in (claimed, item.first):
            for holder, parts in item.parts.items():
                if not holder:
                    if source is claimed or not parts[0].text:
                        self._settle(item, parts[0], as_text(source.get(parts[0].channel.field)))
                elif source is claimed or not any(part.text for part in parts):
                    self._catch_up_parts(item, holder, source.get(holder))

    def _catch_up_parts(self, item: Item, holder: str, claimed: Any) -> None:
        if not claimed:
            return
        parts = item.parts[holder]
        listed = [{"text": claimed}] if type(claimed) is str else as_dicts(claimed)
        texts = [as_str(part.get("text", part.get("refusal"))) for part in listed]
        streamed = [part.text for parts in item.parts.values() for part in parts]
        if "".join(texts) in "".join(streamed):  # perhaps divided or filed otherwise
            return
        for index, text in enumerate(texts):
            if index == len(parts):
                self._announce_part(item, channel_of(item.kind, holder, listed[index]), {})
            self._settle(item, parts[index], text)

    def _item_in(self, payload: Json) -> Json | None:
        claimed = as_dict(payload.get("item"))
        if not as_str(claimed.get("type")):
            own = claimed.get("id")
            named = (item.kind for item in self.items.all if own and item.first.get("id") == own)
            if not (kind := next(named, "") or guess_type(claimed)):
                self.report("R3", "dropped an item event that has no item")
                return None
            self.put(claimed, "type", kind, "R3")
        return claimed

    def _register(self, first: Json, given: int | None) -> Item:
        self.limit("items", len(self.items.all))
        kind, added = first["type"], dict(first)
        item = Item(added, len(self.items.all), given, first, {})
        if not as_str(first.get("id")) or first["id"] in self.items.ids:
            added["id"] = new_id(_ID_PREFIXES.get(kind, "item_"))
        if kind in CALLS or first.get("call_id"):
            taken = as_str(first.get("call_id")) in self.items.ids and not kind.endswith("_output")
            if taken or not as_str(first.get("call_id")):
                added["call_id"] = new_id("call_")
        if kind in CALLS:
            if not as_str(first.get("name")):
                raise Unmendable("R3", "a call has no name")
            added[CALL_CHANNELS[kind].field] = ""
            item.parts[""] = [Part(CALL_CHANNELS[kind])]
            item.arguments = CallArguments("R7") if kind == "function_call" else None
        elif kind == "message":
            added.update(role="assistant", content=[])
            item.parts["content"] = []
        elif kind == "reasoning":
            added.update(summary=[], **({"content": []} if first.get("content") else {}))
            item.parts.update(summary=[], content=[])
        if item.parts and added != first and "status" in added:
            added["status"] = "in_progress"
        self.items.add(item)
        return item

    def _open_item(self, channel: Channel, needed: bool, ends: bool) -> Item | None:
        """The open item that the current event is about, announced now if it is `needed`."""
        payload = self.current.payload
        index, name = payload.get("output_index"), payload.get("item_id")
        item = self.items.find(channel.owner, index, name)
        if item and item.done is None:
            return item
        if item and item.arguments and not ends:
            if not (item.arguments.whole and item.arguments.repeats(payload["delta"])):
                raise Unmendable("R4", "a call's arguments go on after its end")
        elif needed and not (item and ends):
            claimed = {"type": channel.owner, "id": name, "status": "in_progress"}
            if not channel.holder:
                if self.wait(names_a_call):
                    return None
                claimed = call_ahead(self.current) | _filled(claimed)
            return self.announce(claimed, as_int(index))
        self.report("R4", "dropped an event that has no open item and adds nothing")
        return None

    def _find_part(
        self, item: Item, channel: Channel, payload: Json, exact: bool = False
    ) -> Part | None:
        parts = item.parts[channel.holder]
        if not channel.holder:
            return parts[0]
        given = as_int(payload.get(channel.index_key))
        for part in reversed(parts):
            if part.channel is channel and part.given == given:
                return part if part.owes_part or not exact else None
        last = parts[-1] if parts and not exact else None
        return last if last and last.owes_part and last.channel is channel else None

    def _new_part(self, item: Item, channel: Channel, given: int | None) -> Part:
        parts = item.parts[channel.holder]
        self.limit("parts in one item", len(parts))
        parts.append(Part(channel, len(parts), given, owes_part=True))
        return parts[-1]

    def _announce_part(self, item: Item, channel: Channel, payload: Json) -> Part:
        part = self._new_part(item, channel, as_int(payload.get(channel.index_key)))
        self.report("R5", "announced a part")
        self.insert(f"{channel.part_stem}.added", **self._place(item, part), part=part.json(""))
        return part

    def _settle(self, item: Item, part: Part, whole: str) -> None:
        """Stream the rest of a value that the upstream says is `whole`."""
        sent = part.text
        if whole == sent:
            return
        if item.arguments and item.arguments.whole:
            other = parse_object(whole)
            if other and other != parse_object(sent):
                raise Unmendable("R6", "a call's arguments differ between its copies")
        elif whole.startswith(sent):
            self._extend(item, part, whole[len(sent) :])
        elif len("".join(whole.split())) > len("".join(sent.split())):
            raise Unmendable("R6", "part of a value is missing from its deltas")

    def _extend(self, item: Item, part: Part, text: str) -> None:
        if text := item.arguments.mend(text) if item.arguments else text:
            self.report("R6", "streamed a value's missing end")
            self._keep(part, text)
            self._insert_value(item, part, "delta", delta=text)

    def _keep(self, part: Part, text: str) -> None:
        self.hold(len(text))
        part.pieces.append(text)
        part.owes_value = True

    def _close_value(self, item: Item, part: Part) -> None:
        if part.owes_value:
            self.report("R6", "closed a value")
            self._insert_value(item, part, "done", **{part.channel.field: part.text})
            part.owes_value = False

    def _insert_value(self, item: Item, part: Part, verb: str, **fields: Any) -> None:
        extra: Json = {"logprobs": []} if part.channel.part == "output_text" else {}
        self.insert(f"{part.channel.stem}.{verb}", **self._place(item, part), **fields, **extra)

    def _place(self, item: Item, part: Part) -> Json:
        place = {"item_id": item.added["id"], "output_index": item.index}
        return place | {part.channel.index_key: part.index} if part.channel.holder else place

    def _forward_to(self, item: Item, part: Part | None = None) -> None:
        """Send the current event, addressed to this item or part."""
        payload = self.current.payload
        self.put(payload, "output_index", item.index, "R4")
        if part:
            self.put(payload, "item_id", item.added["id"], "R4")
            if part.channel.holder:
                self.put(payload, part.channel.index_key, part.index, "R5")
        self.forward(self.current)


def _filled(item: Json) -> Json:
    return {key: value for key, value in item.items() if value and type(value) is str}
