"""What models write. A format is data; nothing here knows a protocol."""

from difflib import get_close_matches

from streamkit.errors import UsageError
from streamkit.formats.catalog import ALIASES, FORMATS
from streamkit.formats.definition import Blocks, Calls, Format, Think
from streamkit.formats.json_syntax import JsonArguments, JsonEnvelope
from streamkit.formats.literal_syntax import Literals
from streamkit.formats.nested_syntax import Nested
from streamkit.formats.tagged_syntax import Tagged

__all__ = [
    "ALIASES",
    "FORMATS",
    "Blocks",
    "Calls",
    "Format",
    "JsonArguments",
    "JsonEnvelope",
    "Literals",
    "Nested",
    "Tagged",
    "Think",
    "get_format",
]


def _key(name: str) -> str:
    return str(name).strip().lower().replace("_", "-")


_BY_KEY = {_key(alias): FORMATS[name] for alias, name in ALIASES.items()} | FORMATS


def get_format(name: str) -> Format:
    """The built-in format with this name, or with this parser name of vLLM's or SGLang's."""
    if found := _BY_KEY.get(name) or _BY_KEY.get(_key(name)):
        return found
    close = get_close_matches(_key(name), _BY_KEY, n=1) or ["hermes"]
    raise UsageError(
        f"Unknown format {name!r}. Did you mean {close[0]!r}? `streamkit formats` lists them all."
    )
