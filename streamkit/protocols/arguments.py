"""Mends the fragments of one call's arguments so that they join into one JSON object."""

import json

from msgspec import DecodeError, Struct
from msgspec.json import decode

from streamkit.jsonscan import MAX_DEPTH, JsonScanner
from streamkit.machine import Sink
from streamkit.protocols.payloads import Unmendable, parse_object

KEPT = 2048
"""How many characters are remembered, to recognise arguments that are sent again."""

_BATCH = 400
_JSON_SPACE = " \t\r\n"


class CallArguments(Struct, eq=False):
    """What has been sent of one call's arguments, in constant memory.

    Only a closing brace can end the object, so other text is scanned later, in batches: a fault
    in it can only ever lead to an error, which may follow it on the wire.
    """

    rule: str
    trusts_empty: bool = False  # a first `{}` is the object, and no placeholder before it
    whole: bool = False
    blank: bool = False  # white space has been sent ahead of the object
    _scanner: JsonScanner | None = None
    _quotes: JsonScanner | None = None
    _careful: bool = False
    _head: str = ""
    _unread: str = ""
    _surplus: str = ""
    _size: int = 0
    _known: int = 0  # while the object is open, a shorter fragment cannot be all of it again

    @property
    def empty(self) -> bool:
        """Whether the object has yet to begin."""
        return not (self._size or self._unread or self._quotes)

    @property
    def is_cut(self) -> bool:
        """Whether the object has begun, and has not ended."""
        return not (self.whole or self.empty)

    def takes(self, text: str) -> bool:
        """Accept `text` if it plainly needs no mending. If not, `mend` must see it."""
        if self._careful:
            return False
        if not (self._unread or self._size):
            if text[:1] != "{" or (text == "{}" and not self.trusts_empty):
                return False
        elif len(text) >= self._size and self._restarts(text):
            return False
        unread = self._unread + text
        if "}" not in text and text.isprintable() and len(unread) < _BATCH:
            self._unread, self._known = unread, self._size + len(unread)
        elif self._scanner and self._scanner.stays_in_string(unread):
            self._unread = ""
            self._note(unread, self._scanner)
        elif self._size or text[-1:] != "}" or not self._take_small_object(unread):
            trial = self._scan().copy()
            if trial.held + text != trial.feed(text) + trial.held or trial.error:
                return False
            self._scanner = trial
            self._note(text, trial)
        return True

    def passes(self, text: str) -> bool:
        """Like `takes`, but it checks at once, as a client's own parser would."""
        scanner = self._scanner
        if scanner and not (self._careful or self._unread) and scanner.stays_in_string(text):
            self._note(text, scanner)
            return True
        if not self.takes(text):
            return False
        self.check()
        return True

    def gate(self, taken: Sink, refused: Sink) -> Sink:
        """A sink that sorts fragments by `takes`. Once it has refused one, it refuses all."""

        def sort(text: str) -> None:
            if len(text) < self._known and "}" not in text and text.isprintable():
                self._unread = unread = self._unread + text  # as `takes` would, less a call
                if len(unread) > _BATCH:
                    self._scan()
            elif not self.takes(text):
                refused(text)
                self._careful, self._known = True, 0
                return
            taken(text)

        return sort

    def doubts(self, text: str) -> bool:
        """Whether only what follows `text` can tell how to read it."""
        return text == "{}" if self.empty else not self._careful and self._restarts(text)

    def mend(self, text: str, following: str | None = None) -> str:
        """What to send for the fragment `text`.

        For one in doubt, `following` is the call's next fragment: empty if the call ended as it
        should, and None if nothing is known.
        """
        if self._quotes or (self.empty and text.lstrip(_JSON_SPACE).startswith('"')):
            text = self._unquoted(text)
        elif self.takes(text):
            self.check()  # at once, because a client's own parser would crash before our error
            return text
        if self.whole:
            return self._after_the_end(text)
        if not (self._size or self._unread):
            if not text.strip(_JSON_SPACE):
                self.blank = self.blank or bool(text)
                return text
            if text == "{}" and (following or "").lstrip().startswith("{"):
                return ""
            text = self._opening(text)
        elif self._restarts(text) and self._is_restart(text, following):
            text = text[self._size :]
        return self._accept(text) if text else text

    def repeats(self, text: str) -> bool:
        """Whether `text` is these arguments again, or their start, spacing aside."""
        kept, again = _squeeze(self._head), _squeeze(text)
        if self._size > KEPT:
            return kept.startswith(again[: len(kept)])
        return kept.startswith(again) or parse_object(text) == parse_object(self._head)

    def become(self, other: "CallArguments") -> None:
        """Take over what `other` has seen."""
        for name in self.__struct_fields__:
            if name not in ("rule", "trusts_empty"):
                setattr(self, name, getattr(other, name))

    def check(self) -> None:
        """Raise if what was sent is not even the start of an object."""
        if not self.whole and not self.empty and (error := self._scan().error):
            raise Unmendable(self.rule, f"in a call's arguments, {error}")

    def _restarts(self, text: str) -> bool:
        return len(text) >= self._size + len(self._unread) and text.startswith(
            (self._head + self._unread)[:KEPT]
        )

    def _is_restart(self, text: str, following: str | None) -> bool:
        """Tell a server that sends everything so far from an object nested in its own key."""
        trial = self._scan().copy()
        trial.feed(text)
        if trial.error or following is None:
            return bool(trial.error)
        if following:
            return len(text) > self._size and following.startswith(text)
        return not trial.done and parse_object(text) is not None

    def _opening(self, text: str) -> str:
        if text.lstrip(_JSON_SPACE).startswith("{"):
            return text[2:] if text.startswith("{}{") else text
        if text.strip() in ("null", "[]"):
            return ""
        raise Unmendable(self.rule, "a call's arguments are not a JSON object")

    def _unquoted(self, text: str) -> str:
        """Undo one level of encoding, for a model that wrote its arguments as a string."""
        begun, self._careful = self._quotes is not None, True
        quotes = self._quotes = self._quotes or JsonScanner()
        piece = quotes.feed(text)
        if quotes.error:
            raise Unmendable(self.rule, f"in a call's arguments, {quotes.error}")
        if quotes.done:
            self._quotes = None
        opening, closing = '"' * begun, '"' * (not quotes.done)
        return str(json.loads(opening + piece + closing)) + quotes.rest

    def _accept(self, text: str) -> str:
        scanner = self._scan()
        sent = len(scanner.held)
        accepted = (scanner.feed(text) + scanner.held)[sent:]
        self._note(text[: len(text) - len(scanner.rest)], scanner)
        self.check()
        return accepted + self._after_the_end(scanner.rest)

    def _after_the_end(self, text: str) -> str:
        if not text.strip(_JSON_SPACE) and not self._surplus:
            return text
        if len(self._surplus) <= 2 * KEPT:
            self._surplus += text
        if not self._surplus.strip('{}]"' + _JSON_SPACE):  # stray closers, or a last `{}`
            self._surplus = self._surplus if self.repeats(self._surplus) else ""
        elif not self.repeats(self._surplus):
            raise Unmendable(self.rule, "a call's arguments go on after their end")
        if parse_object(self._surplus) is not None:
            self._surplus = ""
        return ""

    def _take_small_object(self, text: str) -> bool:
        """Most arguments are short and right, and parsing those at once is far quicker."""
        if text.count("[") + text.count("{") > MAX_DEPTH:
            return False
        try:
            decode(text)
        except (DecodeError, UnicodeError):
            return False
        self._head, self._size, self._unread, self._known = text[:KEPT], len(text), "", 0
        self.whole = self._careful = True
        return True

    def _scan(self) -> JsonScanner:
        scanner = self._scanner = self._scanner or JsonScanner()
        if self._unread:
            text, self._unread = self._unread, ""
            if not scanner.stays_in_string(text):
                scanner.feed(text)
            self._note(text, scanner)
        return scanner

    def _note(self, text: str, scanner: JsonScanner) -> None:
        if self._size < KEPT:
            self._head = (self._head + text)[:KEPT]
        self._size += len(text)
        self.whole = scanner.done
        self._careful = scanner.done or bool(scanner.error or self._quotes)
        self._known = 0 if self._careful else self._size


def _squeeze(text: str) -> str:
    return "".join(text.split())
