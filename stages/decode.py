"""Token ids to text."""

from codecs import utf_8_decode
from collections.abc import Callable
from operator import index, itemgetter
from typing import Any

from streamkit.errors import StreamError
from streamkit.events import Chunk, Control, Decoding, Finish, Start, Tokens
from streamkit.machine import Machine, Sink, misfit
from streamkit.pipeline import Pipeline, machine_stage
from streamkit.vocabulary import NEEDS_IDS, Vocabulary, vocabulary_of

_NOTHING: dict[int, str] = {}
_ESCAPED_BYTES = dict.fromkeys(range(0xDC80, 0xDD00), "\ufffd")


class _Decoder(Machine[Tokens, Chunk]):
    _write: Sink  # set with each item that is no text, and `Decoding` comes first

    def __init__(self, emit: Callable[[Chunk], None], words: Vocabulary, continues: bool) -> None:
        self.emit = emit
        self._vocabulary = words
        self._decoding = Decoding(words.controls)
        self._continues = continues
        self._pending = b""
        # Empty while a token needs more than a look-up: at the start, and inside a character.
        self._texts = _NOTHING

    def feed(self, item: Any) -> None:
        match item:
            case [token] if text := self._texts.get(token):
                self._decoding.tokens += 1
            case [_, _, *_] if text := _joined(self._texts, item):
                self._decoding.tokens += len(item)
            case _:
                if not (text := self._decode(item)):
                    return
        write = self._write
        if shorter := write(text):
            self._write = shorter

    def cut(self) -> None:
        if self._pending:
            self._write(self._characters(b"", final=True))

    finish = cut

    @property
    def held(self) -> str:
        return self._pending.decode("ascii", "backslashreplace")

    def _decode(self, item: Any) -> str:
        """Ids that came together leave together. Return their text after any control token."""
        if type(item) is not list:
            if isinstance(item, (Start, Finish)):
                self.cut()
                self._pass(item)
                return ""
            item = _as_ids(item)
        words, decoding, text = self._vocabulary, self._decoding, ""
        for token in item:
            piece: Any = words.texts.get(token) or words.others.get(token)
            if not (piece and decoding.tokens):
                piece = self._learn(token, text)
            if type(piece) is bytes:
                piece = self._characters(piece)
            elif self._pending:
                text += self._characters(b"", final=True)
            if type(piece) is Control:
                if text:
                    self._write(text)
                decoding.tokens, text = decoding.tokens + 1, ""
                self._pass(piece)
            else:
                decoding.tokens += 1
                text += piece
        self._texts = _NOTHING if self._pending or not decoding.tokens else words.texts
        return text

    def _pass(self, item: Chunk) -> None:
        """Pass on something that is no text, which ends any shorter way."""
        self.emit(item)
        self._write = self.outlet(str)

    def _learn(self, token: int, before: str) -> str | bytes:
        first = not self._decoding.tokens
        if first:
            self._pass(self._decoding)
        try:
            return self._vocabulary.piece(token, first and not self._continues)
        except StreamError:
            if before:  # what came before a bad id is still good
                self._write(before)
            raise

    def _characters(self, fragment: bytes, final: bool = False) -> str:
        """The characters that `fragment` completes."""
        data = self._pending + fragment
        if self._vocabulary.byte_fallback:  # SentencePiece shows each stray byte on its own
            text, used = utf_8_decode(data, "surrogateescape", final)
            text = text.translate(_ESCAPED_BYTES)
        else:
            text, used = utf_8_decode(data, "replace", final)
        self._pending = data[used:]
        return text


def _joined(texts: dict[int, str], tokens: Any) -> str:
    """The text of several tokens, if all of them are in `texts`."""
    try:
        return "".join(itemgetter(*tokens)(texts))
    except KeyError:
        return ""


def _as_ids(item: Any) -> list[int]:
    try:
        if not isinstance(item, bytes):
            return list(map(index, item))
    except TypeError:
        pass
    raise misfit("decode", item, NEEDS_IDS)


def decode(tokenizer: Any, *, continues: bool = False) -> Pipeline[Tokens, Chunk]:
    """Give the text of token ids, as decoding them all at once would. Special tokens stay.

    `tokenizer` is a `tokenizers.Tokenizer` or a transformers tokenizer. SentencePiece drops the
    space before a text's first word; `continues` keeps it, for a reply that was prefilled.
    """
    words = vocabulary_of(tokenizer)
    return machine_stage("decode", Tokens, Chunk, lambda emit: _Decoder(emit, words, continues))
