"""Hard cases, as the official SDKs read them. Their expected values are model-labelled."""

import json
from pathlib import Path

import pytest

from judge import accumulate, violations
from replies import PROTOCOLS, reader, sse, summary, tokenizer_for
from streamkit import Finish, Turn
from streamkit.testing import check_chunking

LINES = (Path(__file__).parent / "data/cases.jsonl").read_text("utf-8").split("\n")
CASES = [json.loads(line) for line in LINES if line]


@pytest.mark.parametrize(("number", "case"), list(enumerate(CASES)), ids=[c["id"] for c in CASES])
def test_case(number, case):
    turn = Turn(case["format"], prompt=case["prompt_tail"], tools=case["tools"])
    expect = case["expect"]
    got = summary(check_chunking(reader(turn), case["output"], Finish(case["finish"])))
    assert json.dumps(got["calls"], sort_keys=True) == json.dumps(expect["calls"], sort_keys=True)
    assert (got["reasoning"].strip(), got["text"].strip()) == (expect["reasoning"], expect["text"])

    protocol = PROTOCOLS[number % 3]
    tokenizer = tokenizer_for(case["format"], special=False)
    steps = [[token] for token in tokenizer.encode(case["output"]).ids]
    stream = sse(reader(turn, tokenizer), protocol, steps, case["finish"])
    end = "length" if case["finish"] == "length" else "tool" if expect["calls"] else "stop"
    assert violations(protocol, stream) == []
    assert accumulate(protocol, stream) == expect | {"end": end}
