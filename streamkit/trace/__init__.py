"""See what each stage of a pipeline emitted, held and decided, item by item."""

from streamkit.trace.chunks import chunks_of
from streamkit.trace.decisions import Decision
from streamkit.trace.log import Activity, Moment
from streamkit.trace.trace import Trace

__all__ = ["Activity", "Decision", "Moment", "Trace", "chunks_of"]
