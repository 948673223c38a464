"""Makes a format from a checkpoint's Hugging Face `response_template`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import reduce
from itertools import product
from typing import Any

from streamkit.errors import UsageError
from streamkit.formats.definition import Calls, Format, Syntax, Think
from streamkit.formats.families import JSON, json_array
from streamkit.formats.json_syntax import JsonEnvelope
from streamkit.formats.literal_syntax import PYTHON, Literals
from streamkit.formats.tagged_syntax import Tagged
from streamkit.formats.templates import each, literally

_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
_MAX_ALTERNATIVES = 64
_PART = re.compile(
    r"\(\?P<\w+>|\(\?<?[:=!]|[(|)]|(?:[*+?]|\{\d*,?\d*\})[?+]?|\[\^?\]?(?:\\.|[^\]\\])*\]|\\.|.",
    re.DOTALL,
)
_ESCAPES = {r"\n": "\n", r"\t": "\t", r"\r": "\r", r"\s": "~", r"\Z": "", "$": "", "^": ""}
_VALUE = "\0"


def from_response_template(spec: Mapping[str, Any], name: str = "response-template") -> Format:
    """The format that `spec` describes, with all the guarantees of a built-in one.

    Its patterns may use literals, alternatives, optional parts, whitespace and captures. Calls
    may be `json`, `xml-inline` or `python-call-list`. Anything else is refused.
    """
    try:
        return _convert(spec, name)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = error if isinstance(error, ValueError) else f"it is malformed ({error!r})"
        raise UsageError(
            f"The model's response_template cannot be used: {cause}. Define a Format for the model."
        ) from error


def _convert(spec: Mapping[str, Any], name: str) -> Format:
    fields = dict(spec["fields"])
    if spec.get("version", 1) != 1:
        raise ValueError(f"version {spec['version']} is not known")
    reasoning: Mapping[str, Any] = next(
        (fields.pop(key) for key in _REASONING_FIELDS if key in fields), {}
    )
    content, calls = fields.pop("content", {}), fields.pop("tool_calls", None)
    if fields:
        raise ValueError(f"its field {next(iter(fields))!r} has no place in a reply")
    if reasoning and not _markers(reasoning, "open"):
        raise ValueError("its reasoning has no opening marker")
    turn, ends = _markers(spec, "start_anchor"), _markers(content, "close")
    # Where the answer is marked too, the turn is a run of messages, each with its own header.
    opens = _markers(content, "open")
    framing = (*opens, *turn, *ends) if opens else ()
    layout = Think(_markers(reasoning, "open"), _markers(reasoning, "close"), framing)
    # A tag that the prompt ends with sets the start state, so it must lie after the anchor.
    tags = (*layout.opener, *layout.closer)
    turn = tuple(reduce(str.removesuffix, tags, anchor) for anchor in turn)
    return Format(name, layout, _calls(calls) if calls else (), ends, turn)


def _calls(field: Mapping[str, Any]) -> tuple[Calls, ...]:
    opens, closes = _markers(field, "open"), _markers(field, "close")
    kind, options = field.get("content"), field.get("content_args", {})
    if not opens:
        raise ValueError("its calls have no opening marker")
    named = all("{name}" in marker for marker in opens)
    if kind == "python-call-list":
        return (replace(json_array(opens, closes, PYTHON), header="{name}"),)
    if kind == "xml-inline" and named:
        return (Calls("", opens, _tagged(options["tag_pattern"], closes), closes),)
    if kind == "json" and named:
        body: Syntax = JSON
        if options.get("unquoted_keys") or options.get("string_delims"):
            body = Literals(literally(options.get("string_delims", [['"']])[0][0]))
        headers = opens if body is not JSON else tuple(marker + "{peek}~{" for marker in opens)
        return (Calls("", headers, body, closes),)
    if kind == "json":
        envelope = _envelope(field["transform"]["function"])
        return Calls(opens, "", envelope, closes), json_array(opens, closes, envelope)
    raise ValueError(f"calls written as {kind!r} with this opener are not supported")


def _envelope(function: Any) -> JsonEnvelope:
    """A transform such as {"name": "{content.tool}", ...} tells the object's keys."""
    if isinstance(function, str):
        return JsonEnvelope()
    name, arguments = (
        function[k].strip("{}").removeprefix("content.") for k in ("name", "arguments")
    )
    return JsonEnvelope(name, (arguments,), ("id", "type", "tool_call_id"))


def _tagged(pattern: str, closes: tuple[str, ...]) -> Tagged:
    halves = [template.partition(_VALUE) for template in _expand(pattern)]
    padded = all(before[-1:] in ("\n", "~") for before, _, _ in halves)
    befores = (before.removesuffix("<![CDATA[").strip("~\n") for before, _, _ in halves)
    opens = tuple(dict.fromkeys(befores))
    close = min(filter(None, (after.strip("~\n") for _, _, after in halves)), key=len)
    ends = tuple(dict.fromkeys("{peek}" + marker.split("~")[0] for marker in closes))
    return Tagged(opens, close, ends, padded, containers=PYTHON, cdata="CDATA" in pattern)


def _markers(field: Mapping[str, Any], key: str) -> tuple[str, ...]:
    """An anchor's templates, without the layout at their edges, and the longest first."""
    if key + "_pattern" in field:
        templates = _expand(field[key + "_pattern"])
    else:
        templates = [literally(text) for text in each(field.get(key, ()))]
    markers = dict.fromkeys(template.strip("~\n ") for template in templates)
    return tuple(sorted(filter(None, markers), key=len, reverse=True))


def _expand(pattern: str) -> list[str]:
    """A regular expression, as the templates of its alternatives."""
    templates = _alternatives(iter(_PART.findall(pattern)))
    if any(_VALUE * 2 in template for template in templates):
        raise ValueError(f"the pattern {pattern!r} is too general")
    return templates


def _alternatives(parts: Iterator[str]) -> list[str]:
    done: list[str] = []
    sequence: list[list[str]] = []
    for part in parts:
        if part == ")":
            break
        if part == "|":
            done, sequence = done + _joined(sequence), []
        elif part[0] == "(":
            sequence.append(_group(part, _alternatives(parts)))
        elif part[0] in "*+?" or (part[0] == "{" and len(part) > 2):
            if not sequence:
                raise ValueError("a pattern has a flag, or a repeat of nothing")
            repeated = sequence.pop()
            is_space = not "".join(repeated).strip("~ \t\r\n")
            optional = [*repeated, ""] if part[0] == "?" else [_VALUE * 2]
            sequence.append(["~"] if is_space else optional)
        elif part in _ESCAPES:
            sequence.append([_ESCAPES[part]])
        elif part[0] in "[." or (part[0] == "\\" and part[1].isalnum()):
            sequence.append([_VALUE * 2])  # only a capture can stand for a class of characters
        else:
            sequence.append([literally(part[-1])])
    return done + _joined(sequence)


def _group(opener: str, inside: list[str]) -> list[str]:
    if opener.startswith("(?P<"):
        capture = opener[4:-1]
        fields = {"value": _VALUE, "name": "{name}", "key": "{key}", "id": "{id}"}
        return [fields.get(capture, "{type}")]
    return [""] if opener[-1] in "=!" else inside


def _joined(sequence: list[list[str]]) -> list[str]:
    joined = []
    for choice in product(*sequence):
        joined.append("".join(choice))
        if len(joined) > _MAX_ALTERNATIVES:
            raise ValueError(f"a pattern has more than {_MAX_ALTERNATIVES} alternatives")
    return joined
