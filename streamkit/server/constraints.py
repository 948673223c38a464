"""The structural tag that holds a model to a tool choice or a schema, and leaves reasoning free."""

from collections.abc import AsyncIterator
from typing import Any

from streamkit.errors import UsageError, require
from streamkit.events import CallEnd, Event, Finish
from streamkit.formats import Blocks, Format, Think
from streamkit.formats.templates import each, literal_start
from streamkit.protocols.conversation import Conversation
from streamkit.protocols.frames import Json, to_json
from streamkit.protocols.request import invalid, unsupported
from streamkit.turn import Turn

# Bounded, or a model can be led to write whitespace until the token limit.
_SPACE = {"type": "regex", "pattern": r"[ \n]{0,2}"}
_LONGEST_INDENT = 32


def needs_tag(conversation: Conversation) -> str | None:
    """The part of the request that only a structural tag can enforce, if there is one."""
    if conversation.tool_choice == "required" or conversation.allowed is not None:
        return "This tool_choice"
    return None if conversation.schema is None else "A JSON output format"


def structural_tag(conversation: Conversation, turn: Turn) -> str | None:
    """The tag for this request, as JSON, or None if the model is free."""
    choice = conversation.tool_choice
    if choice == "required":
        output = _calls(conversation, turn, "required")
    elif conversation.schema is not None:
        output = _json(conversation.schema, turn)
        if turn.tools:
            output = {"type": "or", "elements": [output, _calls(conversation, turn, "required")]}
    elif turn.tools and conversation.allowed:
        output = _calls(conversation, turn, "auto")
    elif conversation.tools and not turn.tools and (openers := _call_openers(turn.format)):
        output = _after_reasoning(turn, {"type": "any_text", "excludes": openers})
    else:
        return None
    return to_json({"type": "structural_tag", "format": output}).decode()


async def first_call_only(events: AsyncIterator[Event]) -> AsyncIterator[Event]:
    """End the turn after one call. Unlike a tag, this works with every engine and format."""
    async for event in events:
        yield event
        if type(event) is CallEnd and not event.cut:
            yield Finish()
            return


def _calls(conversation: Conversation, turn: Turn, choice: str) -> Json:
    format, allowed = turn.format, conversation.allowed
    if not format.structural_tag:
        what = f"With the {format.name} format, forcing a tool call"
        raise unsupported(what, "Use a tool_choice of auto or none, and no output format.")
    try:
        xgrammar = require("xgrammar", "constraints")
    except UsageError as error:
        raise unsupported("Forcing a tool call", f"On the server, {error}") from None
    tools = [
        {"type": "function", "function": {"name": name, "parameters": schema or {"type": "object"}}}
        for name, schema in turn.tools.items()
        if allowed is None or name in allowed
    ]
    in_blocks = isinstance(format.layout, Blocks)
    tag = xgrammar.get_model_structural_tag(
        format.structural_tag,
        tools,
        choice,
        reasoning="enabled" if in_blocks else "disabled",
        max_whitespace_cnt=_LONGEST_INDENT,
        parallel_tool_calls=conversation.parallel_calls,
    )
    calls: Json = tag.format.model_dump()
    return calls if in_blocks else _after_reasoning(turn, calls)


def _json(schema: Json, turn: Turn) -> Json:
    if turn.opening.route == "text" and turn.opening.prefill.strip():
        raise invalid("A JSON output format cannot be combined with a prefilled answer.")
    value = {"type": "json_schema", "json_schema": schema, "max_whitespace_cnt": _LONGEST_INDENT}
    return _after_reasoning(turn, value)


def _after_reasoning(turn: Turn, answer: Json) -> Json:
    """Whatever reasoning the prompt leaves room for, and then `answer`."""
    layout, route = turn.format.layout, turn.opening.route
    if route == "text" or (isinstance(layout, Think) and not layout.closer):
        return _sequence(_SPACE, answer)
    closer = _first(layout.closer)
    if isinstance(layout, Think):
        openers, between, rest = each(layout.opener), _SPACE, [answer]
    elif layout.reasoning_header:
        openers, between = (layout.reasoning_header,), _text(layout.opener)
        rest = [_text(layout.text_header), answer, _optional(_text(closer))]
    else:
        raise unsupported(f"With the {turn.format.name} format, a JSON output format")
    begin = "" if route == "reasoning" else _first(openers)
    thought = {"type": "tag", "begin": begin, "content": {"type": "any_text"}, "end": closer}
    reasoning = _sequence(thought, between)
    return _sequence(reasoning if route == "reasoning" else _optional(reasoning), *rest)


def _call_openers(format: Format) -> list[str]:
    """Only markup is banned: an opener that is a word or a bracket has other uses."""
    starts = {literal_start(opener) for calls in format.calls for opener in each(calls.opener)}
    markup = sorted(start for start in starts if len(start) > 3 and start[0] in "<[")
    return markup if isinstance(format.layout, Think) else []


def _first(templates: Any) -> str:
    return literal_start(each(templates)[0])


def _text(value: str) -> Json:
    return {"type": "const_string", "value": value}


def _sequence(*elements: Json) -> Json:
    return {"type": "sequence", "elements": elements}


def _optional(content: Json) -> Json:
    return {"type": "optional", "content": content}
