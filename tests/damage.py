"""Damages a stream in the ways that servers and networks do."""

import json

from streams import frames_of

from streamkit import Frame

WRONG_VALUES = [None, "", "x", 0, 1, -1, 7, True, 1.5, [], {}, ["x"], [{}], {"x": 1}]


def damaged(sse, random, times):
    """`sse` after `times` random acts of damage."""
    frames = frames_of(sse)
    for _ in range(times):
        if frames:
            random.choice(_KINDS)(frames, random.randrange(len(frames)), random)
    return b"".join(frames)


def _drop(frames, at, random):
    del frames[at]


def _double(frames, at, random):
    frames.insert(random.choice([at, random.randint(at, len(frames))]), frames[at])


def _swap(frames, at, random):
    other = random.choice([at - 1, random.randrange(len(frames))])
    frames[at], frames[other] = frames[other], frames[at]


def _cut_frame(frames, at, random):
    frames[at] = frames[at][: random.randint(0, len(frames[at]))] + random.choice([b"", b"\n\n"])


def _cut_stream(frames, at, random):
    frames[at:] = [frames[at][: random.randint(0, len(frames[at]))]]


def _change_field(frames, at, random):
    frame = Frame(frames[at])
    try:
        payload = frame.json()
    except (ValueError, TypeError):
        return
    if not (places := list(_places(payload))):
        return
    holder, key = random.choice(places)
    if random.random() < 0.4:
        del holder[key]
    else:
        holder[key] = random.choice(WRONG_VALUES)
    name = f"event: {frame.event}\n" if frame.event and random.random() < 0.9 else ""
    frames[at] = f"{name}data: {json.dumps(payload)}\n\n".encode()


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


_KINDS = [_drop, _double, _swap, _cut_frame, _cut_stream, *[_change_field] * 5]
