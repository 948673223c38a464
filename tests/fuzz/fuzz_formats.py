"""Fuzzes the format readers: python tests/fuzz/fuzz_formats.py -max_total_time=600"""

import re
import sys
from pathlib import Path

import atheris

sys.path.append(str(Path(__file__).parents[1]))

with atheris.instrument_imports(include=["streamkit.formats", "streamkit.jsonscan"]):
    from dialects import DIALECTS, markers
    from replies import TOOLS, full_reply, outcome, reader, tokenizer_for

    from streamkit import Finish, Turn

NAMES = list(DIALECTS)
ODD = ["\n", " ", "`", "\n```", '"', "'", "\\", "\\u", "d83d", "{", "}", "[", "]", ",", "null", "é"]
WRITTEN = {name: DIALECTS[name].write(**full_reply(name)) for name in NAMES}
PIECES = {name: re.findall(r"<[^<>]*>|\w+|\W", WRITTEN[name]) for name in NAMES}


def check(data):
    """Edit a well-formed reply. Whole and split, it gives the same well-formed events."""
    if len(data) < 2:
        return
    name, flags = NAMES[data[0] % len(NAMES)], data[1]
    pieces = list(PIECES[name])
    stock = [*pieces, *markers(name), *ODD]
    for kind, where, what in zip(data[2::3], data[3::3], data[4::3], strict=False):
        at = where % (len(pieces) + 1)
        new = [[], [stock[what % len(stock)]], [chr(what)], pieces[what : what + 9]][kind & 3]
        pieces[at : at + (kind >> 2) % 3 * (1 + kind // 128 * what)] = new
    text, finish = "".join(pieces), Finish("length" if flags & 1 else "stop")
    start = ["turn", "turn", "reasoning", "text"][flags >> 1 & 3]
    turn = Turn(name, tools=None if flags >> 4 == 15 else TOOLS, start=start)
    tokenizer = tokenizer_for(name) if flags & 8 else None
    whole = tokenizer.encode(text).ids if tokenizer else text
    split = [whole[at : at + 1] for at in range(len(whole))]
    first, second = (outcome(reader(turn, tokenizer), [*i, finish]) for i in ([whole], split))
    assert repr(first) == repr(second), (name, start, text)


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
