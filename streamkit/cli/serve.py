"""`streamkit serve`."""

import errno
import gc
import logging
import os
import socket
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO

import click
import msgspec
from anyio.from_thread import start_blocking_portal
from starlette.applications import Starlette

from streamkit.cli.inputs import TEXT_FILE, printable, read_text
from streamkit.engines import Engine, LocalEngine, Recording, Replay, VLLMEngine, connect
from streamkit.errors import UsageError, require
from streamkit.formats import get_format
from streamkit.server.app import MAX_BODY_BYTES, MAX_REQUESTS, create_app
from streamkit.stages.stall_timeout import PATIENCE

_SETTINGS = "STREAMKIT_WORKER_SETTINGS"  # how they reach the workers' processes
_COUNT = click.IntRange(min=1)
_POSITIVE = click.FloatRange(min=0, min_open=True)


class _Settings(msgspec.Struct):
    model: str | None
    engine_flags: list[str]
    upstream: str | None
    upstream_key: str | None
    replay: tuple[str, ...]
    pace: float | None
    local: bool
    device: str | None
    trust_remote_code: bool
    app: dict[str, Any]


@click.command(context_settings={"ignore_unknown_options": True, "show_default": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="MODEL [VLLM FLAGS]...")
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", default=8000, type=click.IntRange(0, 65535))
@click.option("--format", help="The model's format, if it is not to be detected.")
@click.option("--chat-template", type=TEXT_FILE, help="A Jinja file, in place of the model's.")
@click.option("--api-key", envvar="STREAMKIT_API_KEY", show_envvar=True, help="Guards the routes.")
@click.option("--allow-origin", "allowed_origins", multiple=True, help="A web page that may call.")
@click.option("--upstream", metavar="URL", help="A running vLLM, SGLang or llama.cpp server.")
@click.option("--upstream-key", envvar="STREAMKIT_UPSTREAM_KEY", show_envvar=True)
@click.option("--workers", default=1, type=_COUNT, help="Processes before an upstream.")
@click.option(
    "--replay",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="A recording (.jsonl) or a model's raw text, to play in place of a model. Repeatable.",
)
@click.option("--pace", type=_POSITIVE, help="Tokens a second, for --replay.")
@click.option("--local", is_flag=True, help="Run MODEL on transformers, without vLLM.")
@click.option("--device", help="One of torch's, such as mps, for --local.  [default: cpu]")
@click.option("--trust-remote-code", is_flag=True, help="Run code that comes with the model.")
@click.option("--max-body-bytes", default=MAX_BODY_BYTES, type=_COUNT)
@click.option("--max-requests", default=MAX_REQUESTS, type=_COUNT, help="At once, in a worker.")
@click.option("--heartbeat", default=10.0, type=_POSITIVE, help="A stream's longest silence.")
@click.option(
    "--stall-timeout",
    "send_timeout",
    default=PATIENCE,
    type=click.FloatRange(min=0),
    help="Seconds that an upstream may be silent, or a client not read; 0 for no limit.",
)
@click.option("--drain-seconds", default=60, type=_COUNT, help="For open requests, after SIGTERM.")
def serve(
    arguments: tuple[str, ...],
    host: str,
    port: int,
    workers: int,
    drain_seconds: int,
    chat_template: TextIO | None,
    **options: Any,
) -> None:
    """Serve MODEL to Claude Code, Codex, opencode and the Anthropic and OpenAI SDKs.

    MODEL is a folder or a name on the Hugging Face hub. It runs on vLLM in this process, which
    takes any flag not listed here. With --upstream or --replay, it only supplies the tokenizer.
    """
    uvicorn = require("uvicorn", "serve")
    flags = list(arguments)
    model = flags.pop(0) if flags and not flags[0].startswith("-") else None
    own = {name: options.pop(name) for name in _Settings.__struct_fields__ if name in options}
    options["chat_template"] = chat_template and read_text(chat_template)
    settings = _Settings(model, flags, **own, app=options)
    _check(settings, workers)
    _check_port(host, port)
    _allow_more_files()
    app = _app(settings)  # with several workers too, so that a mistake is told once and clearly
    if not options["api_key"] and host not in ("127.0.0.1", "::1", "localhost"):
        click.echo(
            f"Warning: anyone who can reach {host} may use the model. Set --api-key.", err=True
        )
    click.echo(f"The format is {printable(app.state.format.name)}.", err=True)
    run = partial(uvicorn.run, host=host, port=port, timeout_graceful_shutdown=drain_seconds)
    if workers == 1:
        run(app, workers=1)
        return
    with TemporaryDirectory() as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        os.environ[_SETTINGS] = str(path := Path(folder, "settings.json"))
        path.write_bytes(msgspec.json.encode(settings))
        # A worker is silent while it loads the tokenizer, and must not be taken for dead.
        run(f"{__name__}:worker_app", factory=True, workers=workers, timeout_worker_healthcheck=60)


def worker_app() -> Starlette:
    """The app of one of several workers."""
    return _app(msgspec.json.decode(Path(os.environ[_SETTINGS]).read_bytes(), type=_Settings))


def _check(settings: _Settings, workers: int) -> None:
    """Find mistakes before the model takes minutes to load."""
    in_place_of_vllm = sum(map(bool, (settings.upstream, settings.replay, settings.local)))
    if in_place_of_vllm > 1:
        raise UsageError("Give only one of --upstream, --replay and --local.")
    if in_place_of_vllm and settings.engine_flags:
        flag = printable(settings.engine_flags[0].partition("=")[0])
        raise UsageError(f"{flag} is not ours, and no vLLM runs here to take it. Leave it out.")
    if workers > 1 and not settings.upstream:
        raise UsageError("--workers needs --upstream. To scale vLLM, use --data-parallel-size.")
    if settings.pace and not settings.replay:
        raise UsageError("--pace needs --replay.")
    if settings.device and not settings.local:
        raise UsageError("--device needs --local.")
    if not (settings.model or settings.replay):
        raise UsageError("Name the model first: streamkit serve MODEL [OPTIONS].")
    if settings.app["format"]:
        get_format(settings.app["format"])


def _check_port(host: str, port: int) -> None:
    """Uvicorn would tell only once the model has loaded."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UsageError(f"Port {port} is in use. Choose another with --port.") from None


def _allow_more_files() -> None:
    """A request takes a socket, and one more for each choice upstream. The usual limit is 1,024."""
    if sys.platform != "win32":
        import resource

        now, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        for wanted in most, max(now, 10_240):  # macOS refuses its own "unlimited"
            with suppress(ValueError, OSError):
                return resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))


def _app(settings: _Settings) -> Starlette:
    logging.getLogger("uvicorn.access").addFilter(_without_query)
    engine: Engine[Any]
    options = dict(settings.app)
    if settings.replay:
        turns = list(map(_turn, settings.replay))
        headers = [turn.header for turn in turns if isinstance(turn, Recording)]
        model = settings.model or next((header.model for header in headers), "")
        if not model:
            raise UsageError("Name the model whose tokenizer to use: streamkit serve MODEL ...")
        options["format"] = options["format"] or next((header.format for header in headers), None)
        engine = Replay(_tokenizer(model, settings), *turns, pace=settings.pace, model=model)
    elif settings.upstream:
        tokenizer = _tokenizer(str(settings.model), settings)
        keywords = {"api_key": settings.upstream_key, "stall_timeout": options["send_timeout"]}
        with start_blocking_portal() as portal:  # a worker's event loop is already running
            engine = portal.call(partial(connect, settings.upstream, tokenizer, **keywords))
    elif settings.local:
        device, trusted = settings.device or "cpu", settings.trust_remote_code
        engine = LocalEngine.from_model(
            str(settings.model), device=device, trust_remote_code=trusted
        )
    else:
        flags = settings.engine_flags + ["--trust-remote-code"] * settings.trust_remote_code
        engine = VLLMEngine.from_command_line(str(settings.model), flags)
    app = create_app(engine, **options, closes_engine=True)
    gc.collect()
    gc.freeze()  # or each full collection would stall every stream to scan the libraries
    return app


def _without_query(record: logging.LogRecord) -> bool:
    """Some clients put their key in the query."""
    record.args = tuple(a.partition("?")[0] if isinstance(a, str) else a for a in record.args or ())
    return True


def _turn(path: str) -> Recording | str:
    if path.lower().endswith(".jsonl"):
        return Recording.load(path)
    with open(path, encoding="utf-8-sig") as file:
        return read_text(file)


def _tokenizer(model: str, settings: _Settings) -> Any:
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # such as that torch is absent
    load = require("transformers", "serve").AutoTokenizer.from_pretrained
    try:
        return load(model, trust_remote_code=settings.trust_remote_code)
    except (OSError, ValueError) as error:
        cause = printable(str(error).partition("\n")[0])
        raise UsageError(
            f"No tokenizer could be loaded for {model!r}: {cause}\n"
            "MODEL must be a folder, or a name on the Hugging Face hub, with a tokenizer."
        ) from None
