"""Checks one JSON value as it arrives, in constant memory, forwarding its own characters."""

import re
from json.encoder import encode_basestring

from msgspec import DecodeError
from msgspec.json import Decoder

MAX_DEPTH = 192  # the Anthropic SDK's parser gives up at 200
MAX_SCALAR = 1024

NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?")
STRING_BREAKS = frozenset('"\\' + "".join(map(chr, range(32))))
"""Inside a string, text with none of these characters changes nothing."""

_decode_string = Decoder(str).decode
_HEX = "[0-9a-fA-F]"
_HIGH, _LOW = f"[dD][89abAB]{_HEX}{{2}}", f"[dD][c-fC-F]{_HEX}{{2}}"
# Half a surrogate pair is refused: it is no character, and crashes clients.
_STRING_BODY = re.compile(
    rf'(?:[^"\\\x00-\x1f]+|\\["\\/bfnrt]|\\u(?![dD][89a-fA-F]){_HEX}{{4}}|\\u{_HIGH}\\u{_LOW})*+'
)
LEAVES_STRING = re.compile(rf"\A{_STRING_BODY.pattern}.", re.DOTALL)
"""Matches text that an open string does not take as it is."""
_PARTIAL_ESCAPE = re.compile(rf"(?:\\u{_HIGH})?(?:\\(?:u{_HEX}{{0,3}})?)?")
_TOKEN = re.compile(r"[ \t\r\n]*(?:([-+.0-9a-zA-Z]+)|(.)|)", re.DOTALL)

# What may come next: punctuation as itself, `"` for a key and `v` for any value.
_VALUE, _KEY, _COLON = "v", '"', ":"
_OPENED = {"{": '"}', "[": "v]"}
_AFTER_VALUE = {"{": ",}", "[": ",]"}


def escape(text: str) -> str:
    """`text` as it is written inside a JSON string."""
    return encode_basestring(text)[1:-1]


def inside_string(text: str) -> tuple[str, bool]:
    """The start of `text` that an open string takes as it is, and whether the rest only waits."""
    body = _STRING_BODY.match(text)[0]  # type: ignore[index]
    return body, _PARTIAL_ESCAPE.fullmatch(text, len(body)) is not None


class JsonScanner:
    """Feed it text until it is `done` or has an `error`; `rest` is what it did not use.

    What `feed` returns always joins into the start of a valid value. Its one mend is to escape
    a raw control character in a string. A number, word or escape waits in `held` until whole.
    """

    __slots__ = ("_next", "_open", "done", "error", "held", "in_string", "rest")

    def __init__(self) -> None:
        self.done = self.in_string = False
        self.error = self.held = self.rest = ""
        self._next = _VALUE
        self._open: list[str] = []

    def copy(self) -> "JsonScanner":
        """A scanner at the same place, that goes on independently."""
        twin = JsonScanner()
        twin.done, twin.in_string, twin.error = self.done, self.in_string, self.error
        twin.held, twin._next, twin._open = self.held, self._next, self._open.copy()
        return twin

    def stays_in_string(self, text: str) -> bool:
        """Whether `text` only continues the open string, so that feeding it would do nothing."""
        if not self.in_string or self.held or self.error:
            return False
        try:
            _decode_string(f'"{text}"')
        except (DecodeError, UnicodeError):
            return False
        return True

    def feed(self, text: str) -> str:
        """Return the part of `text` that belongs to the value."""
        text, self.held = self.held + text, ""
        accepted, start, at, size = "", 0, 0, len(text)
        while at < size and not (self.done or self.error or self.held):
            if not self.in_string:
                at = self._token(text, at)
                continue
            at = _STRING_BODY.match(text, at).end()  # type: ignore[union-attr]
            if at == size:
                break
            if text[at] == '"':
                at += 1
                self.in_string = False
                if self._next != _COLON:
                    self._end_value()
            elif text[at] != "\\":
                accepted += text[start:at] + escape(text[at])
                start = at = at + 1
            elif _PARTIAL_ESCAPE.fullmatch(text, at):
                self.held = text[at:]
            else:
                self.error = "a string has an invalid escape"
        self.rest = "" if self.held else text[at:]
        return accepted + text[start:at]

    def _token(self, text: str, at: int) -> int:
        """Read one token outside strings, and return where the accepted text ends."""
        token = _TOKEN.match(text, at)
        assert token is not None
        word, mark = token.groups()
        if word:
            self._scalar(word, whole=token.end() < len(text))
        elif mark:
            self._punctuation(mark)
        return token.end() - len(word or mark) if self.error or self.held else token.end()

    def _scalar(self, word: str, whole: bool) -> None:
        if _VALUE not in self._next:
            self.error = "a bare word or number is out of place"
        elif len(word) > MAX_SCALAR:
            self.error = f"a number is longer than {MAX_SCALAR} characters"
        elif not whole:
            self.held = word
        elif word in ("true", "false", "null") or NUMBER.fullmatch(word):
            self._end_value()
        else:
            self.error = "a value is neither quoted nor a number, true, false or null"

    def _punctuation(self, mark: str) -> None:
        if mark == '"' and (_KEY in self._next or _VALUE in self._next):
            self.in_string = True
            self._next = _COLON if _KEY in self._next else ""
        elif mark in _OPENED and _VALUE in self._next:
            self._open.append(mark)
            self._next = _OPENED[mark]
            if len(self._open) > MAX_DEPTH:
                self.error = f"values are nested more than {MAX_DEPTH} deep"
        elif mark not in self._next:
            self.error = f"{mark!r} is out of place"
        elif mark in "}]":
            self._open.pop()
            self._end_value()
        else:
            self._next = _KEY if mark == "," and self._open[-1] == "{" else _VALUE

    def _end_value(self) -> None:
        self.done = not self._open
        self._next = "" if self.done else _AFTER_VALUE[self._open[-1]]


def whole_json(text: str) -> str | None:
    """`text` as the scanner mends it, if it is one object, array or string and no more."""
    scanner = JsonScanner()
    json = scanner.feed(text)
    return json if scanner.done and not scanner.rest else None
