"""A conversation's prompt, in which only the chat template can write a special token."""

import re
import secrets
from collections.abc import Iterable
from functools import partial
from itertools import groupby
from typing import Any

from anyio.to_thread import run_sync
from msgspec import Struct

from streamkit.engines import Engine
from streamkit.errors import UsageError
from streamkit.formats import Format
from streamkit.protocols.conversation import Conversation, invalid
from streamkit.server.history import Dialect, learn
from streamkit.vocabulary import vocabulary_of

# Stands inside each special token that a request spells. No template filter alters digits.
_BREAK = f"9{secrets.randbelow(10**18):018}0"
_USUAL_TOKEN_LENGTH = 8  # generously


class Prompt(Struct, frozen=True):
    """`text` is for reading the start state, and `ids` for the engine.

    A prompt that is many times too long has no ids, and its `length` is an estimate.
    """

    text: str
    ids: list[int]
    length: int


class Prompter:
    """Renders with `chat_template`, else the tokenizer's, else the engine's own renderer."""

    def __init__(self, engine: Engine[Any], format: Format, chat_template: str | None) -> None:
        self._engine = engine
        self._tokenizer = tokenizer = engine.tokenizer
        if not hasattr(tokenizer, "apply_chat_template"):
            raise UsageError("A server's engine needs a transformers tokenizer, for its template.")
        controls = vocabulary_of(tokenizer).control_by_id
        specials = {id: str(text) for id, text in controls.items() if len(text) > 1}
        self._spelling = _after_first_character(specials.values())
        self._wedge = max(specials.items(), key=lambda item: len(item[1]), default=(-1, ""))
        self._apply = partial(
            tokenizer.apply_chat_template, chat_template=chat_template, tokenize=False
        )
        self._template = chat_template or tokenizer.chat_template
        self.dialect = Dialect(format, string_arguments=True)
        if self._template:
            self.dialect = learn(self._apply, str(self._template), format)
            try:
                self._apply([{"role": "user", "content": "Hello."}], add_generation_prompt=True)
            except Exception as error:
                raise UsageError(f"The chat template cannot render a greeting: {error}") from None

    async def prompt(self, conversation: Conversation) -> Prompt:
        """Raises if it leaves no room for an answer."""
        prompt = await self.of_any_length(conversation)
        self._engine.room_after(range(prompt.length))
        return prompt

    async def of_any_length(self, conversation: Conversation) -> Prompt:
        """The work is done in threads, so that a long prompt stalls no stream."""
        if self._template:
            return await run_sync(lambda: self._encode(self._render(conversation)))
        messages, options = await run_sync(self._arguments, conversation)
        ids = await self._engine.render(messages, **options)
        text = await run_sync(partial(self._tokenizer.decode, ids, skip_special_tokens=False))
        return await run_sync(self._encode, text) if _BREAK in text else Prompt(text, ids, len(ids))

    def _arguments(self, conversation: Conversation) -> Any:
        return self._broken(self.dialect.arguments(conversation))

    def _render(self, conversation: Conversation) -> str:
        messages, options = self._arguments(conversation)
        try:
            text: str = self._apply(messages, **options)
        except Exception as error:  # its message may quote the prompt, so it is not for the log
            cause = str(error).replace(_BREAK, "")[:300]
            raise invalid(f"The model's chat template refuses this request: {cause}") from None
        return text

    def _broken(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._spelling.sub(rf"\g<0>{_BREAK}", value)
        if isinstance(value, dict):
            return {self._broken(key): self._broken(inner) for key, inner in value.items()}
        return list(map(self._broken, value)) if isinstance(value, list | tuple) else value

    def _encode(self, text: str) -> Prompt:
        """Tokenizing takes hundreds of bytes a token, so a huge prompt is judged by its start."""
        context = self._engine.context_length or len(text)
        enough = _USUAL_TOKEN_LENGTH * context
        while len(text) > 2 * enough:
            if (count := len(self._ids(text[:enough]))) >= context:
                return Prompt(text, [], count * len(text) // enough)
            enough *= 2
        ids = self._ids(text)
        return Prompt(text, ids, len(ids))

    def _ids(self, text: str) -> list[int]:
        """No token spans a special token, so one is wedged into each break and then taken out."""
        wedge_id, wedge = self._wedge
        pieces = text.split(_BREAK)
        encoded = self._tokenizer(wedge.join(pieces), add_special_tokens=False, verbose=False)
        ids: list[int] = encoded["input_ids"]
        if len(pieces) == 1:
            return ids
        is_real = (real for piece in pieces for real in [True] * piece.count(wedge) + [False])
        return [id for id in ids if id != wedge_id or next(is_real)]


def _after_first_character(words: Iterable[str]) -> re.Pattern[str]:
    """Matches the first character of any of `words`."""
    branches = [f"{first}(?={rest})" for first, rest in _branches(list(words))]
    return re.compile("|".join(branches) or "(?!)")


def _branches(words: list[str]) -> Iterable[tuple[str, str]]:
    """The words as a trie, because a vocabulary may have thousands that begin alike."""
    for first, alike in groupby(sorted(words), lambda word: word[0]):
        rests = [word[1:] for word in alike]
        inner = "|".join(map("".join, _branches(rests))) if all(rests) else ""
        yield re.escape(first), f"(?:{inner})"
