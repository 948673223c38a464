"""A trace as one HTML page. The model's text travels as JSON, and is only ever set as text."""

from __future__ import annotations

import json
from base64 import b64encode
from hashlib import sha256
from html import escape
from importlib.resources import files
from string import Template
from typing import TYPE_CHECKING, Any

from streamkit.events import CallStart, ReasoningEnd
from streamkit.trace.decisions import text_of
from streamkit.trace.pieces import Piece, duration, piece_of

if TYPE_CHECKING:
    from streamkit.trace.trace import Trace

# The page's heights in page.css, in pixels. A sandboxed frame cannot ask for its own size.
_HEIGHT_WITHOUT_LANES = 440
_LANE_HEIGHT = 62


def render(trace: Trace[Any, Any]) -> str:
    """The whole page."""
    folder = files(__package__)
    html, style, script = (
        (folder / f"page.{kind}").read_text(encoding="utf-8") for kind in ("html", "css", "js")
    )
    # With no "<", nothing in the data can end its element.
    data = json.dumps(_data(trace), separators=(",", ":")).replace("<", "\\u003c")
    digest = b64encode(sha256(script.encode()).digest()).decode()
    return Template(html).substitute(style=style, script=script, digest=digest, data=data)


def framed(trace: Trace[Any, Any]) -> str:
    """The page in a frame that can reach nothing of the notebook around it."""
    height = _HEIGHT_WITHOUT_LANES + _LANE_HEIGHT * len(trace.stages)
    return (
        f'<div><iframe title="Trace" sandbox="allow-scripts" srcdoc="{escape(render(trace))}" '
        f'style="width: 100%; height: {height}px; border: 0; border-radius: 10px"></iframe></div>'
    )


def _data(trace: Trace[Any, Any]) -> dict[str, Any]:
    pieces: dict[Piece, int] = {}

    def number(item: object) -> int:
        return pieces.setdefault(piece_of(item), len(pieces))

    moments = [
        [
            number(moment.item),
            *(
                [
                    [number(item) for item in activity.emitted],
                    activity.held,
                    activity.newly_held,
                    [(one.text, one.became, one.released) for one in activity.decisions],
                ]
                for activity in moment.stages
            ),
        ]
        for moment in trace.moments
    ]
    problems = [(index, piece_of(found).detail) for index, found in trace.diagnostics]
    if error := trace.error:
        problems.append((max(len(moments) - 1, 0), f"{type(error).__name__}: {error}"))
    seconds = trace.seconds
    return {
        "title": trace.title,
        "stages": [
            {"name": name, "time": duration(spent), "share": spent / (sum(seconds) or 1)}
            for name, spent in zip(trace.stages, seconds, strict=True)
        ],
        "resultStage": _result_stage(trace),
        "pieces": list(pieces),
        "moments": moments,
        "problems": problems,
    }


def _result_stage(trace: Trace[Any, Any]) -> int:
    """The last stage that gives the model's text, as opposed to frames or bytes."""
    for place in reversed(range(len(trace.stages))):
        emitted = (item for moment in trace.moments for item in moment.stages[place].emitted)
        if any(text_of(item) or isinstance(item, CallStart | ReasoningEnd) for item in emitted):
            return place
    return len(trace.stages) - 1
