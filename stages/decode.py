"""Token ids to text."""

from codecs import utf_8_decode
from collections.abc import Callable
from operator import index
from typing import Any

from streamkit.events import Chunk, Decoding, Finish, Start, Tokens
from streamkit.machine import NO_STOPS, Machine, misfit
from streamkit.pipeline import Pipeline, machine_stage
from streamkit.vocabulary import Vocabulary, vocabulary_of

_NOTHING: dict[int, str] = {}
_ESCAPED_BYTES = dict.fromkeys(range(0xDC80, 0xDD00), "\ufffd")


class _Decoder(Machine[Tokens, Chunk]):
    def __init__(self, emit: Callable[[Chunk], None], words: Vocabulary, continues: bool) -> None:
        self.emit = emit
        self._vocabulary = words
        self._decoding = Decoding(words.controls)
        self._first = not continues
        self._pending = b""
        self._texts = _NOTHING  # empty while there is no lane, so that no token finds one
        self._stops = NO_STOPS
        self._write: Callable[[str], bool | None] = emit

    def feed(self, item: Any) -> None:
        if type(item) is not list:
            if isinstance(item, Start | Finish):
                self.cut()
                self._texts = _NOTHING
                self.emit(item)
                return
            item = _as_ids(item)
        for token in item:
            self._decoding.tokens += 1
            text = self._texts.get(token)
            if type(text) is not str or not self._stops.isdisjoint(text):
                self._decode(token)
            elif self._write(text):
                self._find_lane()

    def cut(self) -> None:
        if self._pending:
            self._add_bytes(b"", final=True)

    finish = cut

    @property
    def held(self) -> str:
        return self._pending.decode("ascii", "backslashreplace")

    def _decode(self, token: int) -> None:
        if self._decoding.tokens == 1:
            self.emit(self._decoding)
        piece: str | bytes | None = self._vocabulary.texts.get(token)
        if piece is None or self._first:
            piece = self._vocabulary.piece(_as_ids([token])[0], self._first)
            self._first = False
        if isinstance(piece, bytes):
            self._add_bytes(piece)
        else:
            if self._pending:
                self.cut()
            if piece:
                self.emit(piece)
        self._find_lane()

    def _find_lane(self) -> None:
        if not self._pending and (lane := self.lane_after(str, NO_STOPS)):
            self._stops, self._write = lane
            self._texts = self._vocabulary.texts
        else:
            self._texts = _NOTHING

    def _add_bytes(self, fragment: bytes, final: bool = False) -> None:
        data = self._pending + fragment
        if self._vocabulary.byte_fallback:  # SentencePiece shows each stray byte on its own
            text, used = utf_8_decode(data, "surrogateescape", final)
            text = text.translate(_ESCAPED_BYTES)
        else:
            text, used = utf_8_decode(data, "replace", final)
        self._pending = data[used:]
        if text:
            self.emit(text)


def _as_ids(item: Any) -> list[int]:
    try:
        if not isinstance(item, bytes):
            return list(map(index, item))
    except TypeError:
        pass
    raise misfit("decode", item, "Give it lists of token ids, or leave it out to parse text.")


def decode(tokenizer: Any, *, continues: bool = False) -> Pipeline[Tokens, Chunk]:
    """Give the text of token ids, as decoding them all at once would. Special tokens stay.

    `tokenizer` is a `tokenizers.Tokenizer` or a transformers tokenizer. SentencePiece drops the
    space before a text's first word; `continues` keeps it, for a reply that was prefilled.
    """
    words = vocabulary_of(tokenizer)
    return machine_stage("decode", Tokens, Chunk, lambda emit: _Decoder(emit, words, continues))
