"""Fuzzes sanitize: python tests/fuzz/fuzz_sanitize.py -max_total_time=600

The fuzzer's bytes choose a stream and how to damage it, so that most inputs stay nearly legal.
"""

import logging
import random
import sys
from pathlib import Path

import atheris

sys.path.append(str(Path(__file__).parents[1]))

with atheris.instrument_imports(include=["streamkit"]):
    from streamkit.stages import deserialize, encode_sse, parse_sse, serialize

from breaches import BREACHES
from damage import damaged
from judge import violations
from replies import PROTOCOLS
from streams import CASES, repaired
from test_sanitize_patterns import STYLES, assert_patterns_change_nothing, spoilt, stream

ALL = list((CASES | BREACHES).values())


class Choices(random.Random):
    """Takes its decisions from the fuzzer."""

    def __init__(self, provider):
        super().__init__()
        self.provider = provider

    def random(self):
        return self.provider.ConsumeIntInRange(0, 255) / 256

    def _randbelow(self, count):
        return self.provider.ConsumeIntInRange(0, count - 1)


def stream_for(data):
    provider = atheris.FuzzedDataProvider(data)
    choices = Choices(provider)
    if choices.random() < 0.75:
        case = choices.choice(ALL)
        protocol, sse = case["protocol"], case["sse"]
    else:  # the cases have too few deltas in a row to try their patterns
        protocol, style = choices.choice(PROTOCOLS), choices.choice(list(STYLES))
        sse = spoilt(stream(protocol, style, choices, length=3), choices)
    sse = damaged(sse, choices, choices.randint(0, 6))
    at = choices.randint(0, len(sse))
    spliced = provider.ConsumeBytes(choices.choice([0, 0, 0, 1, 4, 16]))
    return protocol, sse[:at] + spliced + sse[at:]


def check(data):
    """The output is legal, a second pass leaves it alone, and it can be read back."""
    protocol, sse = stream_for(data)
    assert_patterns_change_nothing(protocol, sse)
    output = repaired(protocol, sse)
    assert violations(protocol, output) == []
    assert repaired(protocol, output) == output
    events = parse_sse() | deserialize(protocol)
    rewritten = b"".join((events | serialize(protocol, model="m") | encode_sse()).run([output]))
    assert violations(protocol, rewritten) == []
    assert b"see the server's log" not in output + rewritten  # how a crash of ours would show


if __name__ == "__main__":
    logging.disable()
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
