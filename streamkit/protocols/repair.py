"""What the protocols' repairers share: framing, reports, lookahead, limits and honest endings."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from msgspec import Struct

from streamkit.errors import StreamError, UsageError
from streamkit.machine import Done, Machine, misfit
from streamkit.protocols.arguments import CallArguments
from streamkit.protocols.frames import Frame, Json
from streamkit.protocols.framing import read_plain, salvage
from streamkit.protocols.patterns import Pattern
from streamkit.protocols.payloads import END_MARKER, Unmendable, as_dict, as_text, write_frame
from streamkit.protocols.writer import Options, Writer, client_error, log

MAX_HELD = 16 * 2**20
MAX_LOOKAHEAD = 1024
MAX_BLOCKS = 1024

COMMENT = ""
_OTHER_NAME = {
    "input_tokens": "prompt_tokens",
    "output_tokens": "completion_tokens",
    "prompt_tokens": "input_tokens",
    "completion_tokens": "output_tokens",
}


class Repair(Struct, frozen=True):
    """One mended breach: its rule, its frame (counted from 1), and what was done.

    It never quotes the stream's content.
    """

    rule: str
    frame: int
    action: str

    def __str__(self) -> str:
        return f"frame {self.frame} breaks {self.rule}: {self.action}"


class BreachError(UsageError):
    """Raised by a strict sanitizer in place of `repair`. No stage turns it into a frame."""

    def __init__(self, repair: Repair) -> None:
        super().__init__(f"Frame {repair.frame} breaks {repair.rule} (mend: {repair.action}).")
        self.repair = repair


class Message(Struct, gc=False):
    """One event. `frame` is its original bytes, until something in it is changed.

    `ahead` is what followed it, once `wait` has gathered that, and `view` whatever its protocol
    read from it.
    """

    kind: str
    name: str | None
    payload: Json
    position: int
    frame: Frame | None = None
    size: int = 0
    ahead: "list[Message] | None" = None
    view: Any = ()


class Repairer(Machine[Frame, Frame]):
    """Passes legal frames on as they are, and mends the others. A protocol supplies the rules."""

    def __init__(
        self, emit: Callable[[Frame], None], on_repair: Callable[[Repair], None] | None
    ) -> None:
        self.emit = emit
        self.current = Message(COMMENT, None, {}, 0)
        self.position = 0
        self.over = False  # the stream's last event has been sent
        self.catching_up = False  # on frames that have been sent, and so cannot be mended
        self._waiting: list[Message] | None = None
        self._plain: Frame | None = None  # the latest frame that was written in the usual way
        # Of the latest legal delta:
        self._pattern: Pattern | None = None
        self._wire, self._key = b"", ""
        self._arguments: CallArguments | None = None
        self._misses = 0  # how many deltas in a row have fitted no pattern
        self._held = 0
        self._on_repair = on_repair
        self._logged: tuple[str, ...] = ()
        self.prepare()

    # A protocol's part.

    def prepare(self) -> None:
        """Set up the protocol's own state."""

    def classify(self, message: Message) -> str:
        """The kind of event that the current message is meant to be."""
        raise NotImplementedError

    def handle(self, message: Message) -> None:
        """Send, mend, drop or hold `message`, which is also `self.current`."""
        raise NotImplementedError

    def held_messages(self) -> list[Message]:
        """What is held back, in order."""
        return self._waiting or []

    def release(self) -> bool:
        """Let go of something that is held back, and return whether there was anything."""
        return False

    def conclude(self) -> None:
        """The input ended before the stream's last event: send that, or raise Unmendable."""
        raise NotImplementedError

    def write_error(self, error: StreamError) -> None:
        """Send `error` as the stream's last event."""
        raise NotImplementedError

    def stand_for(self, count: int, texts: list[str], arguments: CallArguments | None) -> None:
        """Go on as if the last frame had been `count` legal deltas, of these texts or arguments."""
        self.position += count - 1
        self._pattern = None
        if self._arguments and arguments:
            self._arguments.become(arguments)

    def continues(self, frame: Frame, values: Json) -> bool:
        """Take account of a frame that fits the pattern, unless the rules must see it."""
        return not self._arguments or self._arguments.passes(values[self._key])

    # The machine.

    def feed(self, frame: Frame) -> None:
        if not isinstance(frame, Frame):
            raise misfit("sanitize", frame, "Put serialize or parse_sse before it.")
        self.position += 1
        try:
            if pattern := self._pattern:
                if (values := pattern.read(frame.wire)) and self.continues(frame, values):
                    self._misses = 0
                    self.emit(frame)
                    return
                self._pattern = None
            if plain := read_plain(frame.wire):
                self._plain = frame
                self._receive(plain[0], plain[1] or END_MARKER, frame, len(frame.wire))
            else:
                self._read_slowly(frame)
        except Unmendable as error:
            self._give_up(error)
            raise Done from None

    def finish(self) -> None:
        if self.over:
            return
        try:
            self.flush()
            if not self.over:
                self.current = Message(COMMENT, None, {}, self.position)
                self.conclude()
                self.over = True
        except Unmendable as error:
            self._give_up(error)

    def fail(self, error: Exception) -> bool:
        self._end_with(client_error(error))
        return True

    @property
    def held(self) -> str:
        frames = [message.frame for message in self.held_messages()]
        return b"".join(frame.wire for frame in frames if frame).decode(errors="replace")

    def flush(self) -> None:
        """Stop holding anything back."""
        current = self.current
        while self._waiting or self.release():
            if self._waiting:
                self._stop_waiting()
        self.current = current

    # Tools for a protocol's rules.

    def take(self, message: Message) -> None:
        """Handle `message`, unless an earlier one is waiting to see what follows it."""
        if self._waiting is None:
            self.current = message
            self.handle(message)
            return
        self._waiting.append(message)
        self.hold(message.size)
        if self._until(message) or len(self._waiting) > MAX_LOOKAHEAD:
            self._stop_waiting()

    def wait(self, until: Callable[[Message], object]) -> bool:
        """Hold the current message, and handle it again when `until` accepts a later one.

        Returns False the second time, when its `ahead` is known.
        """
        if self.current.ahead is not None:
            return False
        self._waiting, self._until = [self.current], until
        self._held += self.current.size
        return True

    def take_again(self, messages: list[Message]) -> None:
        """Take messages that were held."""
        self._held -= sum(message.size for message in messages)
        for message in messages:
            self.take(message)

    def hold(self, size: int) -> None:
        """Count bytes that are kept."""
        self._held += size
        if self._held > MAX_HELD:
            raise Unmendable("L2", f"mending it means holding more than {MAX_HELD} bytes")

    def limit(self, things: str, count: int, most: int = MAX_BLOCKS) -> None:
        """Refuse to track one more of something, if there are `most` already."""
        if count >= most:
            raise Unmendable("L3", f"it has more than {most} {things}")

    def report(self, rule: str, action: str, position: int | None = None) -> None:
        """Tell of a repair, by default at the current message."""
        repair = Repair(rule, self.current.position if position is None else position, action)
        if self._on_repair:
            self._on_repair(repair)
        if action not in self._logged:  # some faults are in every frame
            self._logged += (action,)
            log.warning("Sanitized: %s", repair)

    def mend(self, rule: str, action: str) -> None:
        """Report a change to the current message's payload."""
        self.report(rule, action)
        self.current.frame = None

    def put(self, target: Json, key: str, value: Any, rule: str = "", action: str = "") -> None:
        """Make a field of the current message equal `value`.

        Without a rule the change only follows from an earlier repair, and is not reported.
        """
        old = target.get(key)
        if old != value or type(old) is not type(value):
            if rule:
                self.report(rule, action or f"set {key}")
            target[key] = value
            self.current.frame = None

    def object_at(self, target: Json, key: str, rule: str) -> Json:
        """The object under `key`, added if it is missing."""
        if type(found := target.get(key)) is not dict:
            self.put(target, key, found := {}, rule, f"added {key}")
        return found

    def fill_counts(self, usage: Json, keys: Iterable[str], rule: str) -> None:
        """Give each token count as an integer: zero if it is unknown."""
        for key in keys:
            if type(count := usage.get(key)) is not int:
                count = count if count is not None else usage.get(_OTHER_NAME.get(key, ""))
                digits = str(count).removesuffix(".0")
                known = digits.isdecimal() and len(digits) < 16
                self.put(usage, key, int(digits) if known else 0, rule, f"added {key}")

    def fill_usage(self, usage: Json, counts: tuple[str, str], rule: str) -> None:
        """Give OpenAI's two counts and their total."""
        self.fill_counts(usage, counts, rule)
        if type(usage.get("total_tokens")) is not int:
            self.put(usage, "total_tokens", sum(usage[key] for key in counts), rule)

    def mend_fragment(
        self, holder: Json, key: str, arguments: CallArguments, following: str | None
    ) -> None:
        """Make the fragment under `key` a legal continuation of `arguments`."""
        mended = arguments.mend(as_text(holder[key]), following)
        self.put(holder, key, mended, arguments.rule, "made the fragments join into one object")

    def send(self, message: Message) -> None:
        """Pass a message on, as its original bytes if it is unchanged."""
        self.emit(message.frame or write_frame(message.payload, message.name))

    def send_error(self, error: StreamError) -> None:
        """End the stream with `error`."""
        self.over = True
        self.write_error(error)

    def trust(self, arguments: CallArguments | None, key: str, *others: str) -> None:
        """The current delta is legal, so the next is too if it differs only under these keys.

        Its text, under `key`, continues `arguments`, or else the rules do not look into it.
        """
        self._arguments, self._key = arguments, key
        frame = self.current.frame
        if frame and frame is self._plain and self.current.position == self.position:
            self._misses += 1
            if self._misses < 8 or self._misses % 16 == 0:  # with logprobs, say, none ever fits
                self._pattern = Pattern.of(frame.wire, (key, *others), self._wire or frame.wire)
            self._wire = frame.wire

    def _read_slowly(self, frame: Frame) -> None:
        intact: Frame | None = frame

        def report(rule: str, action: str) -> None:
            nonlocal intact
            intact = None
            self.report(rule, action, self.position)

        size = len(frame.wire)
        for name, payload in salvage(frame.wire, report):
            self._receive(name, payload, intact, size)
            intact, size = None, 0
        if intact:
            self.take(Message(COMMENT, None, {}, self.position, intact, size))

    def _receive(self, name: str | None, payload: Any, frame: Frame | None, size: int) -> None:
        message = Message(END_MARKER, name, as_dict(payload), self.position, frame, size)
        self.current = message
        if payload != END_MARKER:
            message.kind = self.classify(message)
        self.take(message)

    def _stop_waiting(self) -> None:
        assert self._waiting
        first, *ahead = self._waiting
        self._waiting, first.ahead = None, ahead
        self.take_again([first, *ahead])

    def _give_up(self, error: Unmendable) -> None:
        action = "dropped it" if self.over else "ended the stream with an error"
        self.report(error.rule, f"{error.cause}; {action}", self.position)
        self._end_with(error)

    def _end_with(self, error: StreamError) -> None:
        with suppress(Unmendable):  # the first cause is the one to tell
            self.flush()
        self._pattern = self._waiting = None
        if not self.over:
            self.send_error(error)


def first_payload(writer: type[Writer], model: str = "unknown", id: str | None = None) -> Json:
    """The payload with which `writer` begins a stream: the pattern for a missing one."""
    frames: list[Frame] = []
    writer(frames.append, Options(model, id)).begin()
    return frames[0].json()
