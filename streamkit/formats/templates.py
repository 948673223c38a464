"""Marker templates, the small language in which formats are written.

A template is literal text, except that `~` is optional whitespace and `{field}` is one of FIELDS.
`{tilde}` is a literal `~`.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import TypeAlias

Templates: TypeAlias = str | tuple[str, ...]
"""One template, or several alternatives."""

# In held text, a real control token stands between these two. Being lone surrogates, they are
# in no real text, so a marker that must be the token cannot be matched by its spelling.
TOKEN_START, TOKEN_END = "\ud800", "\ud801"
TOKEN = re.compile(f"{TOKEN_START}([^{TOKEN_END}]{{1,256}}){TOKEN_END}")

_HEX = "[0-9a-fA-F]"
FIELDS = {
    "name": r"\w[\w.:/@$-]{0,127}",  # a tool's name
    "key": r'[^<>"\n\ud800]{1,128}?',  # a parameter's name
    "type": r"[\w|\[\], ]{1,32}",  # a parameter's type, where the model states it
    "id": r"[\w.:-]{1,64}",  # a call's id
    "index": "[0-9]{1,9}",  # a call's number
    "author": r"[\w.:/@$-]{1,65}",  # the name in a block's header
    "words": r"[^<\ud800]{0,160}",  # free text in a block's header
    "word": r"[\w.+$@-]{1,128}",  # an unquoted scalar
    "label": r"""[^:=,{}()\[\]<"'\s\ud800][^:=,{}()\[\]<"'\n\ud800]{0,127}""",  # an unquoted key
    "escape": rf"\\(?:u[dD][89abAB]{_HEX}{{2}}\\u{_HEX}{{4}}|u{_HEX}{{4}}|U{_HEX}{{8}}"
    rf"|x{_HEX}{{2}}|[0-7]{{1,3}}|[^\ud800])",  # a backslash escape, as Python has them
    "suffix": r"(?::[\w.-]{1,32})?",  # what some checkpoints add to each tag's name
    "any": r"[\s\S]",
    "newlines": r"\n{0,2}",  # layout
    "peek": "",  # what follows must be there, but is left for the next read
}
_SPACE = r"[ \t\r\n]{0,256}"
_DELIMITED_NAME = r"\w[\w.:/@$ -]{0,127}"
_FIELD = re.compile(r"(~|\{(?:" + "|".join(FIELDS) + r")\})")
_HEAD_END = re.compile(r"(?!\{suffix|\{tilde)" + _FIELD.pattern)


def each(templates: Iterable[str]) -> tuple[str, ...]:
    """The alternatives, however many there are."""
    return (templates,) if isinstance(templates, str) else tuple(templates)


def literally(text: str) -> str:
    """The template for exactly this text."""
    return text.replace("~", "{tilde}")


@lru_cache(maxsize=4096)
def literal_start(template: str) -> str:
    """A template's text before its first field or whitespace."""
    return _FIELD.split(template.removeprefix("{peek}"))[0].replace("{tilde}", "~")


def head(template: str) -> str:
    """The template of a marker's first tag: all before its whitespace, or a field that varies."""
    return _HEAD_END.split(template.removeprefix("{peek}"))[0]


def unwrap(text: str) -> str:
    """Held text, with its control tokens spelled out."""
    return text.replace(TOKEN_START, "").replace(TOKEN_END, "")


@lru_cache(maxsize=4096)
def pattern_of(template: str, controls: frozenset[str] = frozenset()) -> re.Pattern[str]:
    """A template's regular expression, in which each of `controls` must be the real token."""
    for tag in re.findall(r"<[^<>]*\{suffix\}>", template) if controls else ():
        template = template.replace(tag, next(filter(pattern_of(tag).fullmatch, controls), tag))
    parts = [part.replace("{tilde}", "~") for part in _FIELD.split(re.sub("~+", "~", template))]
    literal = "".join(parts[::2])
    tokens = sorted((token for token in controls if token in literal), key=len, reverse=True)
    any_token = re.compile("|".join(map(re.escape, tokens)) or "(?!)")
    source = ""
    for at, part in enumerate(parts):
        field = part[1:-1]
        if at % 2 == 0:
            source += re.escape(any_token.sub(rf"{TOKEN_START}\g<0>{TOKEN_END}", part))
        elif part == "~":
            source += _SPACE
        else:
            delimited = field == "name" and parts[at + 1].startswith(('"', ">"))
            group = "?:" if part in parts[:at] else f"?P<{field}>"
            source += f"({group}{_DELIMITED_NAME if delimited else FIELDS[field]})"
    return re.compile(source)
