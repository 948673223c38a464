"""Hard cases, as the official SDKs read them. Their expected values are model-labelled."""

import json
from pathlib import Path

import pytest
from judge import accumulate, violations
from replies import PROTOCOLS, reader, sse, summary, tokenizer_for

from streamkit import Finish, MalformedCallError, Turn
from streamkit.testing import check_chunking

FILES = [Path(__file__).parent / "data" / name for name in ("cases.jsonl", "reports.jsonl")]
ALL = [json.loads(line) for file in FILES for line in file.read_bytes().splitlines()]
CASES = [case for case in ALL if "error" not in case]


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


@pytest.mark.parametrize("case", [case for case in ALL if "error" in case], ids=lambda c: c["id"])
def test_case_that_ends_in_an_error(case):
    turn = Turn(case["format"], prompt=case["prompt_tail"], tools=case["tools"])
    with pytest.raises(MalformedCallError, match=case["error"]):
        check_chunking(reader(turn), case["output"], Finish(case["finish"]))
