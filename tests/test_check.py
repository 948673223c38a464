"""`streamkit check` and `streamkit sanitize`."""

import json

import pytest
from breaches import BREACHES
from click.testing import CliRunner
from judge import accumulate, violations
from serving import TOOLS, call
from streams import CASES, written

from streamkit import Text
from streamkit.cli import main

SEED = CASES["a-seed-001"]["sse"]
HEADERS = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/2 200 \r\ncontent-type: text/event-stream\r\n\r\n"
SAVED = {
    "plain": SEED,
    "curl -i": HEADERS + SEED,
    "CRLF": SEED.replace(b"\n", b"\r\n"),
    "byte-order mark": b"\xef\xbb\xbf" + HEADERS + SEED,
    "blank lines around": b"\n\n\n" + SEED + b"\n\n\n",
}


def run(*arguments, input):
    return CliRunner().invoke(main, [*arguments, "-"], input=input, catch_exceptions=False)


@pytest.mark.parametrize("name", CASES)
def test_check_tells_valid_streams_from_broken_ones(name):
    case = CASES[name]
    told = ["--protocol", case["protocol"]] if name == "c-error-field" else []
    result = run("check", *told, input=case["sse"])
    verdict = result.output.splitlines()[-1]
    assert result.exit_code == (0 if case["valid"] else 1)
    assert verdict.startswith(f"{case['protocol']}, ")
    assert verdict.endswith("valid") == case["valid"]


@pytest.mark.parametrize("name", sorted(BREACHES.keys() - {"anthropic: byte-order mark"}))
def test_check_can_name_every_rule(name):
    case = BREACHES[name]
    result = run("check", "--protocol", case["protocol"].upper(), input=case["sse"])
    assert f": {case['rule']} " in result.stdout


@pytest.mark.parametrize("form", SAVED)
def test_check_names_the_line_and_the_rule(form):
    lines = SAVED[form].splitlines()
    fault = next(at for at, line in enumerate(lines) if b'"text":"\\n"' in line)
    result = run("check", input=SAVED[form])
    assert result.stderr == f"anthropic, {SEED.count(b'data: ')} frames: 1 breach\n"
    [breach] = result.stdout.splitlines()
    assert breach.startswith(f"<stdin>:{fault}: A5 delta type: ")


@pytest.mark.parametrize("form", SAVED)
def test_sanitize_writes_the_repair(form):
    result = run("sanitize", input=SAVED[form])
    assert violations("anthropic", result.stdout_bytes) == []
    assert accumulate("anthropic", result.stdout_bytes) == CASES["a-seed-001"]["expect"]
    assert "A5" in result.stderr


def test_sanitize_recovers_markup(tmp_path):
    request = tmp_path / "request.json"
    request.write_text(json.dumps({"tools": TOOLS["openai-chat"]}))
    sse = written("openai-chat", Text(call(city="Oslo")))
    result = run("sanitize", "--format", "hermes", "--tools", str(request), input=sse)
    got = accumulate("openai-chat", result.stdout_bytes)
    assert got["calls"] == [{"name": "get_weather", "arguments": {"city": "Oslo"}}]
    assert (got["text"], got["end"], result.stderr) == ("", "tool", "")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "holds no stream"),
        (b"hello\n", "--protocol"),
        (b'HTTP/1.1 401 No\r\n\r\n{"error": 1}', "status 401"),
        (SEED.decode().encode("utf-16"), "UTF-16"),
    ],
    ids=["empty", "prose", "refusal", "UTF-16"],
)
def test_a_file_that_is_no_stream_gets_a_clear_error(content, words):
    result = run("check", input=content)
    assert result.exit_code == 1
    assert words in result.stderr
