"""Seeded replies, the tools that they call, and ways to run them through the stages."""

from functools import cache

import toy_model
from dialects import DIALECTS, markers
from msgspec import to_builtins
from tokenizers import AddedToken

from streamkit import Finish, Lookahead, MalformedCallError, Message, Turn
from streamkit.stages import decode, detect_tools, encode_sse, serialize, split_reasoning
from streamkit.testing import check_well_formed, joined

PROTOCOLS = ("anthropic", "openai-chat", "openai-responses")
PROSE = [
    "Check `a < b` first.",
    'She said "no\\n", twice.',
    "先看日志 🌧️ naïve",
    "Steps:\n1. read\n\n2. write",
    "<thead> and [docs](a.md) {x}",
    "```py\nprint('[1]')\n```\nDone",
    "Cut at Vec<",
]
STRINGS = [
    *PROSE,
    "",
    " padded ",
    "42",
    "null",
    "True",
    "[1]",
    "\nline\n",
    "C:\\new\\",
    "a\r\n\tb",
    "'",
]
PARAMETERS = {
    "path": ({"type": "string"}, STRINGS),
    "count": ({"type": "integer"}, [0, -7, 2**53 + 1]),
    "ratio": ({"type": "number"}, [0.25, -1e-07, 3]),
    "force": ({"type": "boolean"}, [True, False]),
    "limit": ({"type": ["integer", "null"]}, [None, 5]),
    "tags": ({"type": "array", "items": {"type": "string"}}, [[], ["a", "42", 'q"\n']]),
    "name": (
        {"type": "object", "properties": {"at": {"type": "array", "items": {"type": "number"}}}},
        [{}, {"at": [1, 2.5]}],
    ),
}


def tool(name, /, **properties):
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


TOOLS = [
    tool("edit", **{key: schema for key, (schema, _) in PARAMETERS.items()}),
    tool("get_time"),
    tool("get_weather", city={"type": "string"}, days={"type": "integer"}),
]


def draw_reply(name, random):
    dialect = DIALECTS[name]
    calls = [draw_call(random) for _ in range(random.randint(0, 2))]
    speaks = not calls or (dialect.text_with_calls and random.random() < 0.6)
    thinks = dialect.reasoning and random.random() < 0.6
    return {
        "reasoning": random.choice(PROSE) if thinks else "",
        "text": random.choice(PROSE) if speaks else "",
        "calls": calls,
    }


def draw_call(random):
    if random.random() < 0.2:
        return {"name": "get_time", "arguments": {}}
    keys = random.sample(list(PARAMETERS), random.randint(1, 3))
    return {"name": "edit", "arguments": {key: random.choice(PARAMETERS[key][1]) for key in keys}}


def full_reply(name):
    """Everything that the format can hold in one turn."""
    dialect = DIALECTS[name]
    arguments = {"path": 'a "b"\n<c', "count": 12, "tags": ["x"]}
    return {
        "reasoning": "Hm, a < b." if dialect.reasoning else "",
        "text": "On it." if dialect.text_with_calls else "",
        "calls": [{"name": "edit", "arguments": arguments}, {"name": "get_time", "arguments": {}}],
    }


def turn_for(name):
    return Turn(name, tools=TOOLS, start="turn")


@cache
def tokenizer_for(name, special=True):
    tokenizer = toy_model.byte_level()
    add = tokenizer.add_special_tokens if special else tokenizer.add_tokens
    add([AddedToken(marker, special=special, normalized=False) for marker in markers(name)])
    return tokenizer


def reader(turn, tokenizer=None):
    stages = split_reasoning(turn) | detect_tools(turn)
    return decode(tokenizer) | stages if tokenizer else stages


async def redact(chunks):
    """A user's stage that holds text back."""
    look = Lookahead("secret")
    async for chunk in chunks:
        for piece in look.feed(chunk):
            yield piece if isinstance(piece, str) else "***"
    for piece in look.flush():
        yield piece


def summary(message):
    """A `Message`, or the events of one, in the shape of a reply."""
    message = message if isinstance(message, Message) else Message.of(message)
    calls = [{"name": call.name, "arguments": call.arguments} for call in message.calls]
    return to_builtins({"reasoning": message.reasoning, "text": message.text, "calls": calls})


def sse(stages, protocol, items, finish="stop"):
    pipeline = stages | serialize(protocol, model="m") | encode_sse()
    return b"".join(pipeline.run([*items, Finish(finish)]))


def outcome(stages, items):
    """The joined events, which must be well formed, and the message of any malformed call."""
    events, error = [], None
    try:
        events.extend(stages.run(items))
    except MalformedCallError as raised:
        error = raised.message
    check_well_formed(events, complete=error is None)
    return joined(events), error
