"""What models write. A format is data; nothing here knows a protocol."""

from streamkit.formats.definition import Blocks, Calls, Format, Think
from streamkit.formats.detection import detect_format
from streamkit.formats.json_syntax import JsonArguments, JsonEnvelope
from streamkit.formats.literal_syntax import Literals
from streamkit.formats.nested_syntax import Nested
from streamkit.formats.registry import FORMATS, get_format
from streamkit.formats.response_template import from_response_template
from streamkit.formats.tagged_syntax import Tagged

__all__ = [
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
    "detect_format",
    "from_response_template",
    "get_format",
]
