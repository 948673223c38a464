"""A block's delta frames differ in little but their text, so they are cast from one mold."""

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Raw

from streamkit.protocols.frames import DeltaFrame, to_json

T = TypeVar("T")

_ENCODED_SLOT = b"\0"  # JSON has no bare NUL, so no model's name or id can spell it
SLOT: Any = Raw(_ENCODED_SLOT)
"""Stands for the text in the frame that a mold is made from."""


def around_slot(wire: bytes) -> list[bytes]:
    """The parts of a frame that a value's JSON joins."""
    return wire.split(_ENCODED_SLOT)


class Mold:
    """Calling it casts a frame. `count` is how many have been cast.

    `is_json` says that the texts join into a call's arguments. `pieces` keeps them, if later
    frames repeat them.
    """

    __slots__ = ("_wire", "count", "is_json", "parts", "pieces")

    def __init__(self, model: bytes, is_json: bool, pieces: list[str]) -> None:
        self.parts = around_slot(model)
        self.is_json, self.pieces, self.count = is_json, pieces, 0
        self._wire: Callable[[str], bytes] | None = None

    def __call__(self, text: str) -> DeltaFrame:
        wire = self._wire = self._wire or self.pouring(bytes)
        return DeltaFrame(wire(text), self, text, self.count)

    def pouring(self, emit: Callable[[bytes], T]) -> Callable[[str], T]:
        """A function that casts a text's bytes straight into `emit`."""
        parts = self.parts

        def pour(text: str) -> T:
            wire = to_json(text).join(parts)
            self.count += 1
            return emit(wire)

        return pour

    def sample(self, text: str, number: int) -> bytes:
        """What the `number`th cast would be, with this text."""
        return to_json(text).join(self.parts)


class NumberedMold(Mold):
    """For Responses, whose events are numbered. `before` is the number before the first delta's."""

    __slots__ = ("_form", "before")

    def __init__(self, model: bytes, is_json: bool, pieces: list[str], before: int) -> None:
        super().__init__(model, is_json, pieces)
        self._form = self.parts[0] + b'%b,"sequence_number":%d}\n\n'
        self.before = before

    def pouring(self, emit: Callable[[bytes], T]) -> Callable[[str], T]:
        form, before, pieces = self._form, self.before, self.pieces

        def pour(text: str) -> T:
            wire = form % (to_json(text), before + (count := self.count + 1))
            self.count = count
            pieces.append(text)
            return emit(wire)

        return pour

    def sample(self, text: str, number: int) -> bytes:
        return self._form % (to_json(text), self.before + number)
