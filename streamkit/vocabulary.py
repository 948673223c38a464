"""What each token id stands for, learnt from the tokenizer as ids turn up."""

import re
from functools import lru_cache
from numbers import Integral
from typing import Any

from streamkit.errors import StreamError, UsageError
from streamkit.events import Control
from streamkit.machine import misfit

NEEDS_IDS = "Give it lists of token ids, or leave it out to parse text."

_FALLBACK_BYTE = re.compile(r"<0x([0-9A-Fa-f]{2})>")

# Byte-level vocabularies spell printable bytes as themselves, and the rest from U+0100 up.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_UNPRINTABLE = [byte for byte in range(0x100) if byte not in _PRINTABLE]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(0x100 + n): byte for n, byte in enumerate(_UNPRINTABLE)
}


class Vocabulary:
    """One tokenizer's tables: `texts` of ordinary tokens, and `others`: controls and bytes."""

    def __init__(self, tokenizer: Any) -> None:
        backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
        if hasattr(backend, "compile"):  # tokenizers 1.x decodes only once compiled
            backend = backend.compile()
        if hasattr(backend, "id_to_token"):
            self._spelling = backend.id_to_token
            self._options = {}
            self.size: int = backend.get_vocab_size()
            added = getattr(backend, "added_tokens", None) or backend.get_added_tokens_decoder()
        elif isinstance(getattr(backend, "added_tokens_decoder", None), dict):
            # transformers' pure-Python kind, which has its own ways with an unknown id.
            spell = backend.convert_ids_to_tokens
            self._spelling = lambda token: spell(token) if token < self.size else None
            self._options = {"spaces_between_special_tokens": False}
            self.size = len(backend)
            added = backend.added_tokens_decoder
        else:
            raise UsageError(
                f"decode cannot read the vocabulary of a {type(tokenizer).__name__}. Load the "
                "model's tokenizer.json with Tokenizer.from_pretrained(name); for a Mistral model "
                "in vLLM, set the tokenizer mode to hf."
            )
        self._backend = backend
        self.texts: dict[int, str] = {}
        self.control_by_id = {
            i: Control(token.content) for i, token in added.items() if token.special
        }
        self.controls = frozenset(map(str, self.control_by_id.values()))
        self.added = frozenset(token.content for token in added.values())
        self.byte_fallback = False
        self.others: dict[int, Control | bytes] = {**self.control_by_id}
        self._openings: dict[int, str] = {}
        # Decoders treat a text's first token specially, so tokens are decoded after this one.
        self._anchor = next(i for i in range(self.size) if self._decode(i).isalnum())
        self._anchor_length = len(self._decode(self._anchor))

    def piece(self, token: int, first: bool = False) -> str | bytes:
        """A token's text or, if it holds part of a character, its bytes."""
        known = self.texts.get(token) or self.others.get(token)
        piece = known or self._learn(token)
        if first and type(piece) is str:
            if token not in self._openings:
                self._openings[token] = self._decode(token)
            return self._openings[token]
        return piece

    def encode(self, text: str) -> list[int]:
        """The ids of `text`, with nothing added."""
        encoded = self._backend.encode(text, add_special_tokens=False)
        return list(getattr(encoded, "ids", encoded))  # transformers gives the ids themselves

    def _learn(self, token: int) -> str | bytes:
        if not isinstance(token, Integral):
            raise misfit("decode", token, NEEDS_IDS)
        spelling = self._spelling(token) if 0 <= token < 2**31 else None
        if spelling is None:
            raise StreamError(
                f"Token id {token} is not in the tokenizer's vocabulary of {self.size}. "
                "Give decode the tokenizer of the model that made the ids."
            )
        text = self._decode(self._anchor, token)[self._anchor_length :]
        if "\ufffd" not in text or "\ufffd" in spelling:
            if text:
                self.texts[token] = text
            return text
        if fallback := _FALLBACK_BYTE.fullmatch(spelling):
            self.byte_fallback = True
            self.others[token] = bytes.fromhex(fallback[1])
        else:
            self.others[token] = bytes(_BYTE_OF[char] for char in spelling)
        return self.others[token]

    def _decode(self, *tokens: int) -> str:
        text: str = self._backend.decode(list(tokens), skip_special_tokens=False, **self._options)
        return text


@lru_cache(maxsize=16)
def vocabulary_of(tokenizer: Any) -> Vocabulary:
    """The tables are made once a tokenizer, so add any tokens before its first use."""
    return Vocabulary(tokenizer)
