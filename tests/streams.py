"""Valid and broken streams, with model-labelled expectations, and ways to make more."""

import json
from pathlib import Path

from streamkit.stages import encode_sse, parse_sse, sanitize, serialize

with (Path(__file__).parent / "data" / "streams.jsonl").open(encoding="utf-8") as file:
    CASES = {case["id"]: case | {"sse": case["sse"].encode()} for case in map(json.loads, file)}


def repaired(protocol, *chunks, **options):
    """The sanitizer's output for a stream that arrives as `chunks`."""
    return b"".join((parse_sse() | sanitize(protocol, **options) | encode_sse()).run(chunks))


def written(protocol, *events):
    """The stream that `serialize` writes for `events`."""
    return b"".join((serialize(protocol, model="m", id="id_1") | encode_sse()).run(events))


def frames_of(sse):
    """Each frame's bytes."""
    return [frame.wire for frame in parse_sse().run([sse])]


def payloads_of(sse):
    """Each frame's JSON, or "[DONE]"."""
    return [frame.json() or frame.data for frame in parse_sse().run([sse]) if frame.data]


def sse_of(*payloads):
    """A stream of payloads, each named after its type. Bytes are taken as they are."""
    return b"".join(map(_frame, payloads))


def _frame(payload):
    if isinstance(payload, bytes):
        return payload
    if payload == "[DONE]":
        return b"data: [DONE]\n\n"
    name = f"event: {payload['type']}\n" if isinstance(payload.get("type"), str) else ""
    return f"{name}data: {json.dumps(payload)}\n\n".encode()
