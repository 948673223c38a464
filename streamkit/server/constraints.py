"""The structural tag that holds a model to a tool choice or a schema, and leaves reasoning free."""

from collections.abc import AsyncIterator
from typing import Any

from streamkit.errors import require
from streamkit.events import CallEnd, Event, Finish
from streamkit.formats import Blocks, Format, Think
from streamkit.formats.templates import each, literal_start
from streamkit.protocols.conversation import Conversation, function_tool, invalid, unsupported
from streamkit.protocols.frames import Json, to_json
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
            output = _one_of(output, _calls(conversation, turn, "required"))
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
    schemas = {
        name: schema or {"type": "object"}
        for name, schema in turn.tools.items()
        if allowed is None or name in allowed
    }
    if format.structural_tag:
        return _xgrammars_calls(turn, schemas, choice, conversation.parallel_calls)
    if not format.call_spelling or choice != "required":
        what = f"With the {format.name} format, restricting the model's calls"
        raise unsupported(what, "Use a tool_choice of auto or none, and no output format.")
    before, after = format.call_spelling
    call = _one_of(
        *(
            _sequence(_text(before.replace("{name}", name)), _value(schema), _text(after))
            for name, schema in schemas.items()
        )
    )
    if conversation.parallel_calls:
        between = format.layout.opener if isinstance(format.layout, Blocks) else ""
        call = _sequence(call, {"type": "star", "content": _sequence(_text(between), call)})
    return _after_reasoning(turn, call)


def _xgrammars_calls(turn: Turn, schemas: dict[str, Json], choice: str, parallel: bool) -> Json:
    # Its grammars go on with reasoning that is open, but are strict about how it may begin.
    covers_reasoning = isinstance(turn.format.layout, Blocks) or turn.opening.route == "reasoning"
    try:
        tag = require("xgrammar", "constraints").get_model_structural_tag(
            turn.format.structural_tag,
            [function_tool(name, "", schema) for name, schema in schemas.items()],
            choice,
            reasoning="enabled" if covers_reasoning else "disabled",
            max_whitespace_cnt=_LONGEST_INDENT,
            parallel_tool_calls=parallel,
        )
    except ValueError as error:  # xgrammar is missing, too old for the format, or refuses a schema
        raise invalid(f"The server cannot enforce this tool_choice: {error}") from None
    calls: Json = tag.format.model_dump()
    return calls if covers_reasoning else _after_reasoning(turn, calls)


def _json(schema: Json, turn: Turn) -> Json:
    layout, opening, answer = turn.format.layout, turn.opening, _value(schema)
    if opening.route == "text" and opening.prefill.strip():
        raise invalid("A JSON output format cannot be combined with a prefilled answer.")
    if isinstance(layout, Blocks):
        header = "" if opening.route == "text" else layout.text_header
        answer = _sequence(_text(header), answer, _optional(_text(_first(layout.closer))))
    return _after_reasoning(turn, answer)


def _after_reasoning(turn: Turn, answer: Json) -> Json:
    """Whatever reasoning the prompt leaves room for, and then `answer`."""
    layout, route = turn.format.layout, turn.opening.route
    if route == "text" or not layout.closer:
        return _sequence(_SPACE, answer)
    if isinstance(layout, Think):
        opener, lead, between = _first(layout.opener), _SPACE, _SPACE
    elif layout.reasoning_header:
        opener, between = layout.reasoning_header, _text(layout.opener)
        lead = _optional(between)
    else:
        raise unsupported(f"With the {turn.format.name} format, a JSON output format")
    thought = {"type": "tag", "content": {"type": "any_text"}, "end": _first(layout.closer)}
    if route == "reasoning":
        return _sequence(thought | {"begin": ""}, between, answer)
    return _sequence(lead, _optional(_sequence(thought | {"begin": opener}, between)), answer)


def _call_openers(format: Format) -> list[str]:
    """Only markup is banned: an opener that is a word or a bracket has other uses."""
    starts = {literal_start(opener) for calls in format.calls for opener in each(calls.opener)}
    markup = sorted(start for start in starts if len(start) > 3 and start[0] in "<[")
    return markup if isinstance(format.layout, Think) else []


def _first(templates: Any) -> str:
    return literal_start(each(templates)[0])


def _text(value: str) -> Json:
    return {"type": "const_string", "value": value}


def _value(schema: Json) -> Json:
    return {"type": "json_schema", "json_schema": schema, "max_whitespace_cnt": _LONGEST_INDENT}


def _one_of(*elements: Json) -> Json:
    return {"type": "or", "elements": elements}


def _sequence(*elements: Json) -> Json:
    return {"type": "sequence", "elements": elements}


def _optional(content: Json) -> Json:
    return {"type": "optional", "content": content}
