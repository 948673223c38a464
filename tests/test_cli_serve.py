"""`streamkit serve`, as a command."""

import resource
import socket

import httpx2
import pytest
from click.testing import CliRunner
from judge import accumulate
from serving import PATHS, body, serve
from toy_model import TEMPLATE, shared_tokenizer

from streamkit.cli import main


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Name the model first"),
        ("--tensor-parallel-size 2 m", "Name the model first"),
        ("m --workers 2", "--workers needs --upstream"),
        ("m --format hermez", "Did you mean 'hermes'"),
        ("m --upstream http://127.0.0.1 --prot 1", "--prot is not ours"),
        ("m --pace 3", "--pace needs --replay"),
        ("m --replay absent.jsonl", "does not exist"),
    ],
)
def test_a_mistake_is_told_before_any_model_loads(arguments, message):
    result = CliRunner().invoke(main, ["serve", *arguments.split()])
    assert result.exit_code != 0
    assert message in result.output


def test_a_port_in_use_is_told_before_any_model_loads():
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        result = CliRunner().invoke(main, ["serve", "m", "--port", str(port)])
    assert f"Port {port} is in use" in result.output


def test_it_raises_the_limit_on_open_files():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, before[1]))
    try:
        CliRunner().invoke(main, ["serve", "--port=0", "--replay", __file__])  # lacks a model
        assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] > 256
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_it_replays_on_loopback_under_a_key_and_drains_on_sigterm(tmp_path):
    shared_tokenizer().save_pretrained(tmp_path)
    as_windows_saves = {"encoding": "utf-8-sig", "newline": "\r\n"}
    (tmp_path / "turn.txt").write_text("One,\ntwo, three.", **as_windows_saves)
    (tmp_path / "own.jinja").write_text(TEMPLATE, **as_windows_saves)
    log, protocol = tmp_path / "log", "anthropic"
    files = ["--replay", tmp_path / "turn.txt", "--chat-template", tmp_path / "own.jinja"]
    with serve(tmp_path, *files, "--pace", 20, log=log, STREAMKIT_API_KEY="PRIVATE") as server:
        url = f"{server.url}{PATHS[protocol]}?key=PRIVATE"
        request = {"url": url, "json": body(protocol, "PRIVATE", stream=True)}
        assert httpx2.post(**request).status_code == 401
        with httpx2.stream("POST", **request, headers={"x-api-key": "PRIVATE"}) as response:
            server.terminate()
            sse = response.read()
        server.wait(30)
    answer = accumulate(protocol, sse)
    assert (answer["text"], answer["end"]) == ("One,\ntwo, three.", "stop")
    prompt = shared_tokenizer().apply_chat_template(
        request["json"]["messages"], add_generation_prompt=True, return_dict=False
    )
    assert b'"input_tokens":%d,' % len(prompt) in sse
    assert f"running on {server.url}" in log.read_text()
    assert "POST /v1/messages HTTP" in log.read_text()
    assert "PRIVATE" not in log.read_text()
