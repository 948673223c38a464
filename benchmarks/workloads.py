"""Seeded requests to time: a reply, written in a format, as token ids."""

import json
import sysconfig
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from random import Random

from dialects import DIALECTS
from peers import tokenizer_for
from replies import tool

TOOLS = [
    tool("read_file", path={"type": "string"}, limit={"type": "integer"}),
    tool("run", command={"type": "string"}, timeout={"type": "integer"}),
    tool("write_file", path={"type": "string"}, content={"type": "string"}),
]
SIZES = {"short": 20, "chat": 1000, "agent": 200, "write": 4000, "write10x": 40000}

_WORDS = """
the of and to in is that for it with as on be this by not are from we can if then so value
result function file test request answer check first because should error list number data
""".split()  # noqa: SIM905
_HANZI = "的一是在不了有和人这中大为上个我以要他时来用们生到作地于出就分对成会可主发年动"
AWKWARD = {
    "<": "<",
    "whitespace": " \n",
    "backticks": "`",
    "almost-markers": "<tool_call>\n<function=x </parameter> </thin ",
}


def english(random):
    return " ".join(random.choices(_WORDS, k=12)).capitalize() + random.choice(
        [". "] * 3 + [".\n\n"]
    )


def code(random):
    a, b, c = random.sample(_WORDS, 3)
    body = f'    if {c} < 9:\n        print("{a}\\n")\n    return {{"{b}": {c}}}'
    return f"def {a}_{b}({c}: int):\n{body}\n\n"


CONTENTS = {
    "English": english,
    "code": code,
    "Chinese": lambda random: "".join(random.choices(_HANZI, k=16)) + "。",
    "emoji": lambda random: "ok " + "".join(random.choices("🙂🌧🚀✅🎉", k=3)),
} | {name: lambda _, run=run: run * 20 for name, run in AWKWARD.items()}


@dataclass
class Job:
    format: str
    reply: dict
    output: str
    tokens_a_step: int = 1
    tools = TOOLS

    def __post_init__(self):
        self.tokenizer = tokenizer_for(self.format)
        self.ids = self.tokenizer.encode(self.output, add_special_tokens=False)
        size = self.tokens_a_step
        self.steps = [self.ids[at : at + size] for at in range(0, len(self.ids), size)]


def job(format, workload, content=None, tokens_a_step=1, scale=1):
    """One of the workloads that docs/performance.md describes."""
    random, tokenizer = Random(workload), tokenizer_for(format)
    draw = CONTENTS[content or ("code" if workload.startswith("write") else "English")]
    size = SIZES[workload] * scale

    def text(tokens):
        sample = "".join(draw(random) for _ in range(20))
        length = tokens * len(sample) // len(tokenizer.encode(sample))
        drawn = "".join(draw(random) for _ in range(length * 25 // len(sample) + 1))
        return "A " + drawn[:length] + "."

    reply = {"reasoning": "", "text": "", "calls": []}
    thinks = bool(DIALECTS[format].reasoning)
    if workload == "agent":
        reply["reasoning"] = text(size) * thinks
        reply["calls"] = [
            {"name": "read_file", "arguments": {"path": "src/app/main.py", "limit": 200}},
            {"name": "run", "arguments": {"command": "grep -rn handle_request src", "timeout": 5}},
            {"name": "run", "arguments": {"command": "pytest -q tests/test_app.py", "timeout": 60}},
        ]
    elif workload.startswith("write"):
        arguments = {"path": "src/app/new.py", "content": text(size)}
        reply["calls"] = [{"name": "write_file", "arguments": arguments}]
    elif workload == "chat" and thinks:
        reply |= {"reasoning": text(size * 6 // 10), "text": text(size * 4 // 10)}
    else:
        reply["text"] = text(size)
    return Job(format, reply, DIALECTS[format].write(**reply), tokens_a_step)


def unrepeated(format, count, tokens_a_step):
    """Replies that no cache has met: Python's own modules, each written out by a call."""
    library = Path(sysconfig.get_path("stdlib"))
    texts = (path.read_text("utf-8") for path in sorted(library.glob("*.py")))
    for text in islice((text[:12000] for text in texts if len(text) > 12000), count):
        call = {"name": "write_file", "arguments": {"path": "new.py", "content": text}}
        reply = {"reasoning": "", "text": "", "calls": [call]}
        yield Job(format, reply, DIALECTS[format].write(**reply), tokens_a_step)


def deep_json(scale):
    """An argument of many values, each nested a hundred deep."""
    value = json.loads("[" * 100 + "]" * 100)
    reply = {"calls": [{"name": "run", "arguments": {"x": [value] * 20 * scale}}]}
    reply |= {"reasoning": "", "text": ""}
    return Job("hermes", reply, DIALECTS["hermes"].write(**reply))
