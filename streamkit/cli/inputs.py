"""Text files in, and text that is safe to print out."""

import logging
import re
from typing import TextIO, get_args

import click

from streamkit import UsageError
from streamkit.formats.definition import StartState

MAX_CHARACTERS = 256 * 1024 * 1024
TEXT_FILE = click.File(encoding="utf-8-sig")
START_STATE = click.Choice(get_args(StartState), case_sensitive=False)

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """`text` with the characters that a terminal would obey written as JSON escapes."""
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def read_text(file: TextIO) -> str:
    """A whole TEXT_FILE, with LF line ends."""
    try:
        text = file.read(MAX_CHARACTERS + 1)
    except UnicodeDecodeError as error:
        raise UsageError(f"{file.name} is not UTF-8 ({error.reason}). Save it as UTF-8.") from None
    if len(text) > MAX_CHARACTERS:
        raise UsageError(f"{file.name} is longer than {MAX_CHARACTERS} characters.")
    return text


def hush_the_log() -> None:
    """For a command that prints each repair and failure itself."""
    logging.getLogger("streamkit").addHandler(logging.NullHandler())
