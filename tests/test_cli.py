"""`streamkit parse`, `formats` and `demo`, and the example stage."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from dialects import DIALECTS
from judge import accumulate
from replies import PROTOCOLS, TOOLS, full_reply, reader, summary

from streamkit import Turn
from streamkit.cli import main
from streamkit.testing import check_chunking

REPLY = full_reply("qwen3-coder")
OUTPUT = DIALECTS["qwen3-coder"].write(**REPLY)


@pytest.fixture
def parse(tmp_path):
    def run(output, *options, tools=json.dumps(TOOLS, indent=1).encode()):  # noqa: B008
        (tmp_path / "tools.json").write_bytes(tools)
        arguments = ["-", "--format", "Qwen3_Coder", "--tools", str(tmp_path / "tools.json")]
        return CliRunner().invoke(main, ["parse", *arguments, *options], input=output)

    return run


def test_a_file_saved_on_windows_reads_like_a_clean_one(parse):
    def saved(text):
        return (text + "\n\n").replace("\n", "\r\n").encode("utf-8-sig")

    clean = json.loads(parse(OUTPUT).stdout)
    assert clean["text"] == REPLY["text"]
    assert clean["calls"] == [call | {"id": None} for call in REPLY["calls"]]
    tools = saved(json.dumps(TOOLS, indent=1))
    assert json.loads(parse(saved(OUTPUT), tools=tools).stdout) == clean


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_parse_writes_each_protocol(parse, protocol):
    sse = parse(OUTPUT, "--to", protocol).stdout_bytes
    assert accumulate(protocol, sse) == REPLY | {"end": "tool"}


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_parse_ends_an_unfinished_call_as_the_finish_says(parse, protocol):
    cut = OUTPUT[: OUTPUT.index("<c")]
    for finish, end, status in ("stop", "error", 1), ("length", "length", 0):
        result = parse(cut, "--to", protocol, "--finish", finish)
        assert accumulate(protocol, result.stdout_bytes) == REPLY | {"calls": [], "end": end}
        assert result.exit_code == status


@pytest.mark.parametrize(
    ("saved", "names"),
    [
        (TOOLS[0], ["edit", "get_time"]),
        ({"input": "Hi", "tools": [{"type": "web_search"}, *TOOLS]}, ["edit", "get_time"]),
        ({"model": "m", "messages": []}, []),
    ],
    ids=["one tool", "a request with a server's tool", "a request with no tools"],
)
def test_other_shapes_of_a_tools_file(parse, saved, names):
    result = parse(OUTPUT, tools=json.dumps(saved).encode())
    assert [call["name"] for call in json.loads(result.stdout)["calls"]] == names
    assert ("No --tools" in result.stderr) == (not names)


def test_redirected_output_is_utf8_on_windows_too():
    command = [sys.executable, "-m", "streamkit", "parse", "-", "--format", "hermes"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    printed = subprocess.check_output(command, input="先é".encode(), env=environment)
    assert json.loads(printed.decode())["text"] == "先é"


def test_model_text_cannot_drive_the_terminal(parse):
    text = "\x1b[2J\x9b\u202e"
    printed = parse(text).stdout
    assert printed.isascii() and "\x1b" not in printed and json.loads(printed)["text"] == text
    failed = parse('<tool_call>{"name": "\\u001b[2J", "arguments": {', "--format", "hermes")
    assert failed.exit_code == 1 and "\\u001b[2J" in failed.stderr


@pytest.mark.parametrize(
    ("output", "options", "message"),
    [
        (OUTPUT[: OUTPUT.index("<c")], {}, "--finish length"),
        ("a", {"tools": "[]".encode("utf-16")}, "tools.json is not UTF-8"),
        ("a", {"tools": b"[{,"}, "tools.json is not valid JSON"),
        ("a", {"tools": b"[{}]"}, "tools[0] has no name"),
    ],
)
def test_bad_input_gets_a_message(parse, output, options, message):
    result = parse(output, **options)
    assert result.exit_code == 1 and message in result.stderr


def test_formats_lists_the_parser_names():
    lines = CliRunner().invoke(main, ["formats"]).stdout.splitlines()
    assert ["harmony", "openai,", "openai_gptoss,", "gpt-oss"] in [line.split() for line in lines]


def test_the_demo_shows_five_calls_and_no_name_as_text():
    shown = CliRunner().invoke(main, ["demo"]).stdout
    assert shown.count("tool_use get_weather") == 5 and shown.count("message_stop") == 4
    assert "text_delta get" not in shown and "text_delta ⏎" not in shown


def test_the_example_stage_redacts_a_key_however_it_is_cut():
    redact = runpy.run_path(str(Path(__file__).parents[1] / "examples/redact.py"))["redact"]
    events = check_chunking(reader(Turn("hermes")) | redact, "ask sk-abc12345, or sk-abcdefghi")
    assert summary(events)["text"] == "ask [redacted], or [redacted]"
