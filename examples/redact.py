"""A stage of your own: hide API keys in the answer, even when one is split across tokens."""

import re
from collections.abc import AsyncIterator, Iterable

from streamkit import BlockEnd, Event, Lookahead, Message, Text, Turn
from streamkit.stages import detect_tools, split_reasoning

KEY = re.compile(r"sk-[A-Za-z0-9_-]{8,256}")


def hidden(pieces: Iterable[str | re.Match[str]]) -> list[Event]:
    return [Text(piece if isinstance(piece, str) else "[redacted]") for piece in pieces]


async def redact(events: AsyncIterator[Event]) -> AsyncIterator[Event]:
    look = Lookahead(KEY)
    async for event in events:
        if isinstance(event, Text):
            output = hidden(look.feed(event.text))
        elif isinstance(event, BlockEnd):  # no more text can come, so nothing is ambiguous
            output = [*hidden(look.flush()), event]
        else:
            output = [event]
        for item in output:
            yield item


if __name__ == "__main__":
    turn = Turn("hermes")
    pipeline = split_reasoning(turn) | detect_tools(turn) | redact
    tokens = ["Your key is", " s", "k-", "a1B2", "c3D4e5", ", so a", "sk", " no more."]
    print(Message.of(pipeline.run(tokens)).text)
