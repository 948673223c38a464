"""What the protocols' repairers share: framing, reports, lookahead, limits and honest endings."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from streamkit.errors import StreamError, UsageError
from streamkit.machine import Done, Machine, misfit
from streamkit.protocols.arguments import CallArguments
from streamkit.protocols.frames import Frame, Json
from streamkit.protocols.patterns import CheckedArguments, Pattern
from streamkit.protocols.payloads import (
    END_MARKER,
    Unmendable,
    as_dict,
    as_str,
    as_text,
    read_plain,
    salvage,
    write_frame,
)
from streamkit.protocols.writer import Options, Writer, client_error, log

MAX_HELD = 16 * 2**20
MAX_LOOKAHEAD = 1024
MAX_BLOCKS = 1024

COMMENT = ""
Ending: TypeAlias = Literal["stop", "length", "content_filter"]

_ENDINGS: dict[Ending, str] = {
    "stop": "stop end_turn stop_sequence eos eos_token end complete completed "
    "tool_use tool_calls tool_call function_call",
    "length": "length max_tokens max_output_tokens model_length model_context_window_exceeded",
    "content_filter": "content_filter refusal safety recitation sensitive",
}
ENDINGS = {word: ending for ending, words in _ENDINGS.items() for word in words.split()}
"""What each stop reason means, whichever server's word it is."""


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
    frame: Frame | None
    position: int
    size: int
    ahead: "list[Message] | None" = None
    view: Any = ()


_NOTHING = Message(COMMENT, None, {}, None, 0, 0)


class Repairer(Machine[Frame, Frame]):
    """Passes legal frames on as they are, and mends the others. A protocol supplies the rules."""

    def __init__(
        self, emit: Callable[[Frame], None], on_repair: Callable[[Repair], None] | None
    ) -> None:
        self.emit = emit
        self.current = _NOTHING
        self.position = 0
        self.over = False  # the stream's last event has been sent
        self._waiting: list[Message] | None = None
        self._plain: Frame | None = None  # the latest frame that was written in the usual way
        # Of the latest legal delta:
        self._pattern: Pattern | None = None
        self._wire, self._key = b"", ""
        self._arguments: CheckedArguments | None = None
        self._misses = 0  # how many deltas in a row have fitted no pattern
        self._held = 0
        self._on_repair = on_repair
        self._logged: tuple[str, ...] = ()

    # A protocol's part.

    def classify(self, message: Message) -> str:
        """The kind of event that the current message is meant to be."""
        raise NotImplementedError

    def handle(self, message: Message) -> None:
        """Send, mend, drop or hold `message`, which is also `self.current`."""
        raise NotImplementedError

    def release(self) -> bool:
        """Let go of something that is held back, and return whether there was anything."""
        return False

    def conclude(self) -> None:
        """The input ended before the stream's last event."""
        raise NotImplementedError

    def write_error(self, error: StreamError) -> None:
        """End the stream with `error`."""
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
            if not (plain := read_plain(frame.wire)):
                self._read_slowly(frame)
                return
            self._plain = frame
            name, payload = plain
            message = Message(END_MARKER, name, payload, frame, self.position, len(frame.wire))
            self.current = message
            if payload:
                message.kind = self.classify(message)
            (self.take if self._waiting else self.handle)(message)
        except Unmendable as error:
            self._give_up(error)
            raise Done from None

    def finish(self) -> None:
        if self.over:
            return
        try:
            self.flush()
            if not self.over:
                self.current = Message(COMMENT, None, {}, None, self.position, 0)
                self.conclude()
        except Unmendable as error:
            self._give_up(error)

    def fail(self, error: Exception) -> bool:
        self._end_with(client_error(error))
        return True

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
        return True

    def hold(self, size: int) -> None:
        """Count bytes that are kept or, if negative, let go."""
        self._held += size
        if size > 0 and self._held > MAX_HELD:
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

    def ending(self, reason: Any, rule: str) -> Ending:
        """What a stop reason means. One that may be a failure is never taken for success."""
        word = as_str(reason).lower()
        if word not in ENDINGS:
            shown = repr(word) if word.isidentifier() and len(word) < 40 else "an unknown one"
            raise Unmendable(rule, f"its stop reason is {shown}")
        return ENDINGS[word]

    def mend_fragment(
        self, holder: Json, key: str, arguments: CallArguments, following: str | None
    ) -> None:
        """Make the fragment under `key` a legal continuation of `arguments`."""
        mended = arguments.mend(as_text(holder[key]), following)
        self.put(holder, key, mended, arguments.rule, "made the fragments join into one object")

    def send(self, message: Message) -> None:
        """Pass a message on, as its original bytes if it is unchanged."""
        self.emit(message.frame or write_frame(message.payload, message.name))

    def trust(self, arguments: CheckedArguments | None, key: str, *others: str) -> None:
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
            message = Message(END_MARKER, name, as_dict(payload), intact, self.position, size)
            self.current = message
            if payload != END_MARKER:
                message.kind = self.classify(message)
            self.take(message)
            intact, size = None, 0
        if intact:
            self.take(Message(COMMENT, None, {}, intact, self.position, size))

    def _stop_waiting(self) -> None:
        assert self._waiting
        first, *ahead = self._waiting
        self._waiting, first.ahead = None, ahead
        for message in ahead:
            self._held -= message.size
        self.take(first)
        for message in ahead:
            self.take(message)

    def flush(self) -> None:
        """Stop holding anything back."""
        current = self.current
        while self._waiting or self.release():
            if self._waiting:
                self._stop_waiting()
        self.current = current

    def _give_up(self, error: Unmendable) -> None:
        action = "dropped it" if self.over else "ended the stream with an error"
        self.report(error.rule, f"{error.cause}; {action}", self.position)
        self._end_with(error)

    def _end_with(self, error: StreamError) -> None:
        with suppress(Unmendable):  # the first cause is the one to tell
            self.flush()
        self._pattern = self._waiting = None
        if not self.over:
            self.over = True
            self.write_error(error)


_OTHER_NAME = {
    "input_tokens": "prompt_tokens",
    "output_tokens": "completion_tokens",
    "prompt_tokens": "input_tokens",
    "completion_tokens": "output_tokens",
}


def first_payload(writer: type[Writer], model: str = "unknown", id: str | None = None) -> Json:
    """The payload with which `writer` begins a stream: the pattern for a missing one."""
    frames: list[Frame] = []
    writer(frames.append, Options(model, id)).begin()
    return frames[0].json()
