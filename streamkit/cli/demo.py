"""`streamkit demo`: raw tokens beside what the client gets."""

import json
import re
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import click
from msgspec import Struct
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text
from tokenizers import Tokenizer

from streamkit import Finish, Frame, Start, Turn
from streamkit.cli.inputs import printable
from streamkit.engines import Recording
from streamkit.stages import decode, detect_tools, encode_sse, sanitize, serialize, split_reasoning

_CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
_TOOLS = [{"name": "get_weather", "input_schema": _CITY}]
_STYLES = {"thinking": "magenta", "text": "green", "partial_json": "cyan"}
_TOKEN = re.compile(r"<\|\w+\|>|</?(?:think|tool_call)>|</?\w+=?| ?[A-Za-z]+|_[a-z]+|[^\w\s<]+|\s")
_ROW_WIDTH = 32

_INKLING_CALL = (
    'get_weather<|content_invoke_tool_json|>{"name":"get_weather","args":{"city":"Oslo"}}'
    "<|end_message|><|content_model_end_sampling|>"
)
_QWEN_CALL = (
    "<tool_call>\n<function=get_weather>\n<parameter=city>\n{}\n</parameter>\n</function>\n"
    "</tool_call>"
)


class _Scene(Struct):
    title: str
    lesson: str
    turn: Turn
    tokens: list[str]


def _scenes() -> Iterator[_Scene]:
    inkling = Turn("inkling", prompt="<|message_model|>", tools=_TOOLS)
    yield _Scene(
        "Fault 1: a tool name shown as text",
        "The name is held until the next token shows it to be a header.",
        inkling,
        _TOKEN.findall(_INKLING_CALL),
    )
    calls = "\n".join(map(_QWEN_CALL.format, ("Oslo", "Lima")))
    yield _Scene(
        "Fault 2: a text delta on an open tool block",
        "The newline between the calls is framing, and the reasoning arrives.",
        Turn("qwen3-coder", prompt="<think>\n", tools=_TOOLS),
        _TOKEN.findall(f"Two cities.\n</think>\n\n{calls}"),
    )
    yield _Scene(
        "Fault 3: no end of reasoning",
        "The model never thinks, yet its text and its call flow at once.",
        inkling,
        _TOKEN.findall(f"<|content_text|>Checking.<|end_message|><|message_model|>{_INKLING_CALL}"),
    )
    recording = Recording.parse(files("streamkit.cli").joinpath("recorded.jsonl").read_bytes())
    header = recording.header
    yield _Scene(
        f"Recorded from vLLM: {header.model}",
        "An unforced call, in the model's own tokens.",
        Turn(header.format or "", prompt=header.prompt_tail, tools=header.tools),
        [text for step in recording.steps for text in step.texts if text],
    )


def _tokenizer(vocabulary: dict[str, int]) -> Tokenizer:
    """A vocabulary of just these tokens, so that the demo downloads nothing."""
    model = {"type": "BPE", "vocab": vocabulary, "merges": []}
    tokenizer = Tokenizer.from_str(
        json.dumps({"version": "1.0", "model": model, "decoder": {"type": "Fuse"}})
    )
    tokenizer.add_special_tokens([token for token in vocabulary if token.startswith("<|")])
    return tokenizer


def _steps(scene: _Scene) -> list[tuple[str, list[Frame]]]:
    """Each token, with the frames that the client has once it has come."""
    ids = {token: id for id, token in enumerate(dict.fromkeys(scene.tokens))}
    steps: list[tuple[str, list[Frame]]] = []

    def engine() -> Iterator[Any]:
        for label, item in ("", Start()), *((t, [ids[t]]) for t in scene.tokens), ("", Finish()):
            steps.append((label, []))
            yield item

    pipeline = (
        decode(_tokenizer(ids))
        | split_reasoning(scene.turn)
        | detect_tools(scene.turn)
        | serialize("anthropic", model="demo")
        | sanitize("anthropic")
        | encode_sse()
    )
    for chunk in pipeline.run(engine()):
        steps[-1][1].append(Frame(chunk))
    return steps


def _describe(frame: Frame) -> Text:
    payload = frame.json()
    detail = payload.get("content_block") or payload.get("delta") or {}
    line = Text(payload.get("delta", {}).get("type", payload["type"]), "dim")
    if "content_block" in payload:
        return line.append(f" {detail['type']} {detail.get('name', '')}".rstrip(), "bold not dim")
    for field, style in _STYLES.items():
        if field in detail:
            line.append(" " + _shown(detail[field]), f"{style} not dim")
    return line.append(f" {detail.get('stop_reason', '')}".rstrip(), "bold not dim")


def _shown(text: str) -> str:
    return printable(text).replace("\n", "⏎")


def _table(scene: _Scene) -> Table:
    table = Table("raw tokens", "the client gets (Anthropic)", box=box.SIMPLE_HEAD)
    tokens = Text()
    for at, (token, frames) in enumerate(_steps(scene)):
        if tokens and len(tokens) + len(token) > _ROW_WIDTH:
            table.add_row(tokens)
            tokens = Text()
        tokens.append(_shown(token), "underline" if at % 2 else "")
        if frames:
            table.add_row(tokens, Text("\n").join(map(_describe, frames)))
            tokens = Text()
    return table


@click.command()
def demo() -> None:
    """Send three known faults, and a stream recorded from vLLM, through all the stages."""
    console = Console(highlight=False)
    for scene in _scenes():
        console.rule(Text(scene.title, "bold"), align="left")
        console.print(Text(scene.lesson), _table(scene))
