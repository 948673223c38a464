"""Fuzzes parse_sse: python tests/fuzz/fuzz_sse.py -max_total_time=600"""

import sys

import atheris

with atheris.instrument_imports(include=["streamkit"]):
    from streamkit import Frame
    from streamkit.protocols.framing import read_plain, salvage
    from streamkit.protocols.payloads import END_MARKER, Unmendable
    from streamkit.stages import parse_sse


def check(data):
    """Chunking never matters, nothing is lost, and the quick reader agrees with the careful one."""
    size, sse = 1 + sum(data[:1]) % 16, data[1:]
    frames = list(parse_sse().run([sse]))
    assert frames == list(parse_sse().run(sse[at : at + size] for at in range(0, len(sse), size)))
    assert b"".join(frame.wire for frame in frames) == sse
    for frame in frames:
        check_frame(frame)


def check_frame(frame: Frame):
    plain, breaches = read_plain(frame.wire), []
    try:
        events = list(salvage(frame.wire, lambda *breach: breaches.append(breach)))
    except Unmendable:
        assert plain is None
        return
    if plain:
        assert not breaches
        assert events == [(plain[0], plain[1] or END_MARKER)]
        assert (frame.event, frame.json()) == plain


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
