"""Two verdicts on an SSE stream, independent of streamkit's own code.

`accumulate` is what the official Python SDKs make of it. `violations` applies the numbered rules
of docs/sanitizer.md, because those SDKs forgive faults that other clients do not.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import anthropic
import httpx2
import openai

Json = dict[str, Any]
Frame = tuple[str | None, Json | None]  # event name, payload (None is [DONE])
Call = tuple[Any, Any, Any]  # name, streamed argument text, what the SDK hands over

ANTHROPIC_END = {
    "end_turn": "stop", "stop_sequence": "stop", "pause_turn": "stop", "refusal": "stop",
    "tool_use": "tool", "max_tokens": "length", "model_context_window_exceeded": "length",
    "schema_enforcement_failed": "error",
}  # fmt: skip
CHAT_END = {"stop": "stop", "content_filter": "stop", "tool_calls": "tool", "length": "length"}


def _object(text: Any) -> Json | None:
    try:
        value = json.loads(text)
    except (TypeError, ValueError):
        return None
    return value if isinstance(value, dict) else None


# ------------------------------------------------------------------ accumulate
def accumulate(protocol: str, sse: bytes) -> Json:
    """What the official Python SDK's streaming helper makes of `sse`.

    Texts are concatenated and stripped. When the end is "length" or "error", a call
    whose argument text is not a whole JSON object is left out. Otherwise unusable
    arguments come back as a string, so they match no expectation; likewise the end
    is "unfinished" when the SDK returns quietly without a known stop reason.
    """
    reply = httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=sse)
    read = {
        "anthropic": _read_anthropic,
        "openai-chat": _read_chat,
        "openai-responses": _read_responses,
    }[protocol]
    with httpx2.Client(transport=httpx2.MockTransport(lambda _: reply), trust_env=False) as http:
        options = {
            "api_key": "unused",
            "base_url": "http://127.0.0.1",
            "max_retries": 0,
            "http_client": http,
        }
        reasoning, text, calls, end = read(options)
    if end in ("length", "error"):
        calls = [c for c in calls if _object(c[1]) is not None]
    return {
        "reasoning": reasoning.strip(),
        "text": text.strip(),
        "calls": [{"name": name, "arguments": value} for name, _, value in calls],
        "end": end,
    }


def _text_call(name: Any, arguments: Any) -> Call:
    parsed = _object(arguments)
    return name, arguments, str(arguments) if parsed is None else parsed


def _read_anthropic(options: Json) -> tuple[str, str, list[Call], str]:
    raw: dict[int, str] = {}
    blocks: list[Any] = []
    client = anthropic.Anthropic(**options)
    with client.messages.stream(
        model="m", max_tokens=9, messages=[{"role": "user", "content": "hi"}]
    ) as stream:
        try:
            for event in stream:
                if event.type == "content_block_start":
                    blocks = stream.current_message_snapshot.content
                elif event.type == "content_block_delta" and event.delta.type == "input_json_delta":
                    raw[event.index] = raw.get(event.index, "") + event.delta.partial_json
            message = stream.get_final_message()
            blocks, end = (
                message.content,
                ANTHROPIC_END.get(message.stop_reason or "", "unfinished"),
            )
        except anthropic.APIStatusError:
            end = "error"
    calls = [
        (b.name, raw.get(i) or ("{}" if i < len(blocks) - 1 else ""), b.input)
        for i, b in enumerate(blocks)
        if b.type == "tool_use"
    ]
    reasoning = "".join(b.thinking for b in blocks if b.type == "thinking")
    return reasoning, "".join(b.text for b in blocks if b.type == "text"), calls, end


def _read_chat(options: Json) -> tuple[str, str, list[Call], str]:
    choice: Any = None
    client = openai.OpenAI(**options)
    with client.chat.completions.stream(
        model="m", messages=[{"role": "user", "content": "hi"}]
    ) as stream:
        try:
            for event in stream:
                if event.type == "chunk" and event.snapshot.choices:
                    choice = event.snapshot.choices[0]
            choice = stream.get_final_completion().choices[0]
            end = CHAT_END.get(choice.finish_reason, "unfinished")
        except (openai.LengthFinishReasonError, openai.ContentFilterFinishReasonError):
            end = CHAT_END.get(
                choice.finish_reason, "unfinished"
            )  # the helper's way to report these ends
        except openai.APIError:
            end = "error"
    if choice is None:
        return "", "", [], end
    m = choice.message
    reasoning = getattr(m, "reasoning_content", None) or getattr(m, "reasoning", None) or ""
    return (
        reasoning,
        m.content or "",
        [_text_call(t.function.name, t.function.arguments) for t in m.tool_calls or []],
        end,
    )


def _read_responses(options: Json) -> tuple[str, str, list[Call], str]:
    reasoning = text = end = ""
    items: list[Any] = []
    with openai.OpenAI(**options).responses.stream(model="m", input="hi") as stream:
        try:
            for event in stream:
                if event.type == "response.output_text.delta":
                    text += event.delta
                elif (
                    event.type == "response.reasoning_text.delta"
                    or event.type == "response.reasoning_summary_text.delta"
                ):
                    reasoning += event.delta
                elif event.type == "response.output_item.done":
                    items.append(event.item)
                elif event.type == "response.incomplete":
                    items, end = list(event.response.output), "length"
                elif event.type in ("response.failed", "error"):
                    end = "error"
            if not end:  # raises unless response.completed was seen
                items = list(stream.get_final_response().output)
        except openai.APIError:
            end = "error"
    if end != "error":  # the SDK's final answer comes from the terminal event, not from the deltas
        text = "".join(
            p.text
            for i in items
            if i.type == "message"
            for p in i.content
            if p.type == "output_text"
        )
        reasoning = "".join(
            p.text for i in items if i.type == "reasoning" for p in i.content or i.summary or []
        )
    calls = [
        _text_call(
            i.name, i.arguments if i.type == "function_call" else json.dumps({"input": i.input})
        )
        for i in items
        if i.type in ("function_call", "custom_tool_call")
        and getattr(i, "status", None) != "incomplete"
    ]
    return reasoning, text, calls, end or ("tool" if calls else "stop")


# ------------------------------------------------------------------ violations
def violations(protocol: str, sse: bytes) -> list[str]:
    """Broken rules, each as "<rule>: <detail>". Later entries may follow from the first."""
    check = {
        "anthropic": _check_anthropic,
        "openai-chat": _check_chat,
        "openai-responses": _check_responses,
    }[protocol]
    found: list[str] = []
    frames = list(_frames(sse, found))
    found.extend(check(frames))
    return list(dict.fromkeys(found))


def _frames(sse: bytes, found: list[str]) -> Iterator[Frame]:
    if sse.startswith(b"\xef\xbb\xbf"):
        found.append("S1: a byte-order mark")
    try:
        body = sse.decode("utf-8-sig")
    except UnicodeDecodeError:
        found.append("S1: not UTF-8")
        body = sse.decode("utf-8-sig", "replace")
    *lines, tail = re.split(r"\r\n|\r|\n", body)
    name: str | None = None
    data: list[str] = []
    for line in lines:
        key, _, value = line.partition(":")
        value = value.removeprefix(" ")
        if not line:
            payload = "\n".join(data)
            parsed = _object(payload)
            if parsed is not None or payload == "[DONE]":
                yield name, parsed
            elif data or name:
                found.append("S2: data is not a JSON object")
            name, data = None, []
        elif key == "event":
            name = value
        elif key == "data":
            data.append(value)
        elif key not in ("", "id", "retry"):
            found.append(f"S1: unknown SSE field {key[:20]!r}")
    if tail or data or name:
        found.append("S1: the last frame is not ended by a blank line")


def _dict(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _list(value: Any) -> list[Json]:
    return [_dict(v) for v in value] if isinstance(value, list) else []


def _has(value: Any, kind: type, *keys: str) -> bool:
    return all(type(_dict(value).get(k)) is kind for k in keys)


def _named(value: Any, *keys: str) -> bool:
    return _has(value, str, *keys) and all(value[k] for k in keys)


_DELTAS = {  # delta type: (blocks that take it, its field, the field's type)
    "text_delta": (("text",), "text", str),
    "citations_delta": (("text",), "citation", dict),
    "thinking_delta": (("thinking",), "thinking", str),
    "signature_delta": (("thinking",), "signature", str),
    "input_json_delta": (("tool_use", "server_tool_use", "mcp_tool_use"), "partial_json", str),
}


def _check_anthropic(frames: list[Frame]) -> Iterator[str]:
    started = closing = over = failed = signed = False
    count, block, index = 0, None, None
    reason: str | None = None
    ids: list[Any] = []
    arguments: list[str] = []
    for name, e in frames:
        if e is None:
            yield "A1: [DONE] is not part of this protocol"
            continue
        kind = str(e.get("type"))
        if name != kind:
            yield f"A1: event name {name!r} differs from type {kind!r}"
        if kind == "ping":
            continue
        if over:
            yield f"A8: {kind} after the end"
        elif kind == "error":
            over = failed = True
            if not _has(e.get("error"), str, "type", "message"):
                yield "A8: error needs error.type and error.message"
        elif kind == "message_start":
            m = _dict(e.get("message"))
            if started:
                yield "A2: second message_start"
            if not _named(m, "id", "model") or (m.get("type"), m.get("role"), m.get("content")) != (
                "message",
                "assistant",
                [],
            ):
                yield "A2: message needs id, model, type, role and empty content"
            if not _has(m.get("usage"), int, "input_tokens", "output_tokens"):
                yield "A2: message needs usage"
            started = True
        elif not started:
            yield "A2: event before message_start"
        elif kind == "content_block_start":
            if block is not None or closing:
                yield "A3: block starts inside a block or after message_delta"
            if not _has(e, int, "index") or e["index"] != count:
                yield f"A3: index {e.get('index')!r}, expected {count}"
            b = _dict(e.get("content_block"))
            count, block, index, signed = (
                count + 1,
                str(b.get("type")),
                e.get("index"),
                _has(b, str, "signature"),
            )
            if not _named(b, "type") or (block in ("text", "thinking") and b.get(block) != ""):
                yield f"A6: {block} block must start empty"
            if block == "tool_use":
                if not _named(b, "id", "name") or b.get("input") != {} or b["id"] in ids:
                    yield "A6: tool_use needs a fresh id, a name and empty input"
                ids.append(b.get("id"))
                arguments.append("")
        elif kind in ("content_block_delta", "content_block_stop") and (
            block is None or e.get("index") != index
        ):
            yield f"A4: {kind} for block {e.get('index')!r}, which is not open"
        elif kind == "content_block_delta":
            d = _dict(e.get("delta"))
            if not _named(d, "type"):
                yield "A5: delta needs a type"
            elif d["type"] in _DELTAS:
                takers, key, expected = _DELTAS[d["type"]]
                if block not in takers and any(block in t for t, _, _ in _DELTAS.values()):
                    yield f"A5: {d['type']} on a {block} block"
                elif not _has(d, expected, key):
                    yield f"A5: {d['type']} needs {key}"
                elif block == "tool_use":
                    arguments[-1] += d[key]
                signed = signed or key == "signature"
        elif kind == "content_block_stop":
            if block == "thinking" and not signed:
                yield "A6: thinking block has no signature"
            block = None
        elif kind in ("message_delta", "message_stop"):
            if block is not None:
                yield "A4: block left open"
            if kind == "message_stop":
                over = True
                continue
            closing, reason = True, str(_dict(e.get("delta")).get("stop_reason"))
            if not _has(e.get("usage"), int, "output_tokens"):
                yield "A8: message_delta needs usage.output_tokens"
    end = ANTHROPIC_END.get(reason or "")
    if not over:
        yield "A8: no message_stop or error"
    elif not failed:
        if end is None:
            yield f"A9: stop_reason {reason}"
        elif reason in ("end_turn", "stop_sequence", "tool_use") and (end == "tool") != bool(ids):
            yield f"A9: {reason} with {len(ids)} calls"
        if any(a and _object(a) is None for a in (arguments if end == "tool" else arguments[:-1])):
            yield "A7: tool input is not one JSON object"


@dataclass
class _Choice:
    ids: list[Any] = field(default_factory=list)
    types: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    finish: str | None = None


def _check_chat(frames: list[Frame]) -> Iterator[str]:
    choices: dict[int, _Choice] = {}
    stream_id = None
    done = failed = False
    for _, e in frames:
        if done or (failed and e is not None):
            yield "C8: data after the end"
        elif e is None:
            done = True
        elif e.get("error"):
            failed = True
            if not _has(e["error"], str, "message"):
                yield "C8: error needs error.message"
        else:
            stream_id = stream_id or e.get("id")
            if not (
                _named(e, "id", "model") and _has(e, int, "created") and _has(e, list, "choices")
            ):
                yield "C1: chunk needs id, model, created and choices"
            elif e["id"] != stream_id or e.get("object") != "chat.completion.chunk":
                yield "C1: id changed or object is wrong"
            if e.get("usage") is not None and not _has(
                e["usage"], int, "prompt_tokens", "completion_tokens", "total_tokens"
            ):
                yield "C9: usage needs its three counts"
            for c in _list(e.get("choices")):
                if (
                    _has(c, int, "index")
                    and _has(c, dict, "delta")
                    and 0 <= c["index"] <= len(choices)
                ):
                    first = c["index"] not in choices
                    yield from _check_choice(c, choices.setdefault(c["index"], _Choice()), first)
                else:
                    yield "C1: choice needs a delta and an index without gaps"
    if failed:
        return
    if not done:
        yield "C8: no [DONE]"
    for state in choices.values() or [_Choice()]:
        if state.finish not in CHAT_END:
            yield f"C7: finish_reason {state.finish!r}"
        elif state.finish in ("stop", "tool_calls"):
            if (state.finish == "tool_calls") != bool(state.ids):
                yield f"C7: {state.finish} with {len(state.ids)} calls"
            if any(_object(a) is None for a in state.arguments):
                yield "C6: arguments are not one JSON object"


def _check_choice(c: Json, state: _Choice, first: bool) -> Iterator[str]:
    d, texts = c["delta"], ("content", "reasoning", "reasoning_content", "refusal")
    if d.get("role") != ("assistant" if first else None):
        yield "C2: role belongs in the first delta and only there"
    if any(not isinstance(d.get(k), str | None) for k in texts) or not isinstance(
        d.get("tool_calls"), list | None
    ):
        yield "C3: delta field of the wrong type"
    if state.finish is not None and (
        c.get("finish_reason") or any(d.get(k) for k in (*texts, "tool_calls"))
    ):
        yield "C7: content or a second finish_reason after the finish"
    if c.get("finish_reason") is not None:
        state.finish = str(c["finish_reason"])
    for t in _list(d.get("tool_calls")):
        if not _has(t, int, "index") or not 0 <= t["index"] <= len(state.ids):
            yield f"C4: call index {t.get('index')!r}"
            continue
        if t["index"] == len(state.ids):
            state.types.append("custom" if t.get("type") == "custom" else "function")
        kind = state.types[t["index"]]
        f = _dict(t.get(kind))
        if t["index"] == len(state.ids):
            if (
                not (_named(t, "id") and _named(f, "name"))
                or t.get("type") != kind
                or t["id"] in state.ids
            ):
                yield "C5: first fragment needs a fresh id, type and name"
            state.ids.append(t.get("id"))
            state.arguments.append("")
        elif t.get("id") or f.get("name") or t.get("type", kind) != kind:
            yield "C5: id, name or a null type on a later fragment"
        if kind == "custom":
            state.arguments[t["index"]] = "{}"  # its input is free text
        elif isinstance(f.get("arguments"), str | None):
            state.arguments[t["index"]] += f.get("arguments") or ""
        else:
            yield "C6: arguments must be a string"


_CHANNELS = {  # event stem: (item type, part index field, field that holds the whole value)
    "output_text": ("message", "content_index", "text"),
    "refusal": ("message", "content_index", "refusal"),
    "reasoning_text": ("reasoning", "content_index", "text"),
    "reasoning_summary_text": ("reasoning", "summary_index", "text"),
    "function_call_arguments": ("function_call", "", "arguments"),
    "custom_tool_call_input": ("custom_tool_call", "", "input"),
}
_PARTS = {"content_part": "content_index", "reasoning_summary_part": "summary_index"}
_SHELLS: dict[str, Callable[[Json], bool]] = {
    "message": lambda i: i.get("role") == "assistant" and i.get("content") == [],
    "reasoning": lambda i: i.get("summary") == [],
    "function_call": lambda i: _named(i, "call_id", "name") and i.get("arguments") == "",
    "custom_tool_call": lambda i: _named(i, "call_id", "name") and i.get("input") == "",
}


@dataclass
class _Item:
    added: Json
    done: Json | None = None
    streamed: dict[str, list[str]] = field(
        default_factory=lambda: {"content_index": [], "summary_index": [], "": [""]}
    )
    owed: set[tuple[str, int]] = field(default_factory=set)  # done events still to come


def _identity(item: Json) -> list[Any]:
    return [item.get(k) for k in ("type", "id", "call_id", "name", "namespace")]


def _values(item: Json) -> dict[str, list[Any]]:
    return {
        "content_index": [p.get("text", p.get("refusal")) for p in _list(item.get("content"))],
        "summary_index": [p.get("text") for p in _list(item.get("summary"))],
        "": [item.get("arguments", item.get("input", ""))],
    }


def _check_responses(frames: list[Frame]) -> Iterator[str]:
    items: list[_Item] = []
    sequence, response_id, over = -1, None, False
    for position, (name, e) in enumerate(frames):
        if e is None:
            if not over:
                yield "R8: [DONE] before the terminal event"
            continue
        if over:
            yield "R8: event after the terminal event"
        if not _named(e, "type") or name not in (None, e["type"]):
            yield "R1: type is missing or differs from the event name"
        if not _has(e, int, "sequence_number") or e["sequence_number"] <= sequence:
            yield "R1: sequence_number must rise"
        else:
            sequence = e["sequence_number"]
        kind = str(e.get("type")).removeprefix("response.")
        if (position == 0) != (kind == "created"):
            yield "R2: response.created comes first, once"
        if kind in ("created", "queued", "in_progress", "completed", "incomplete", "failed"):
            r = _dict(e.get("response"))
            response_id = response_id or r.get("id")
            if not (
                _named(r, "id", "model")
                and _has(r, list, "output")
                and isinstance(r.get("created_at"), int | float)
            ):
                yield "R2: response needs id, model, created_at and output"
            elif r["id"] != response_id or r.get("object") != "response":
                yield "R2: response id changed or object is wrong"
            if kind in ("completed", "incomplete", "failed"):
                over = True
                yield from _check_terminal(kind, r, items)
        elif kind == "output_item.added":
            new = _dict(e.get("item"))
            if e.get("output_index") != len(items):
                yield f"R3: output_index {e.get('output_index')!r}, expected {len(items)}"
            if not _named(new, "id", "type") or not _SHELLS.get(new["type"], bool)(new):
                yield "R3: item must start as an empty shell with its ids"
            if any(
                new.get(k) and new[k] == i.added.get(k) for i in items for k in ("id", "call_id")
            ):
                yield "R3: id used twice"
            items.append(_Item(new))
        elif kind == "output_item.done" or (
            kind.count(".") == 1 and kind.split(".")[0] in (*_CHANNELS, *_PARTS)
        ):
            at = e["output_index"] if _has(e, int, "output_index") else -1
            if 0 <= at < len(items) and items[at].done is None:
                yield from _check_item_event(kind, e, items[at])
            else:
                yield f"R4: {kind} for an item that is not open"
    if not over:
        yield "R8: no terminal event"


def _check_item_event(kind: str, e: Json, item: _Item) -> Iterator[str]:
    stem, verb = kind.split(".")
    if stem == "output_item":
        item.done = _dict(e.get("item"))
        if _identity(item.done) != _identity(item.added):
            yield "R6: done item differs in identity"
        if item.owed:
            yield "R6: a done event is missing"
        if item.done.get("type") in tuple(_SHELLS) and _values(item.done) != item.streamed:
            yield "R6: done item differs from its deltas"
        return
    owner, key, whole = _CHANNELS.get(stem) or (item.added.get("type"), _PARTS[stem], "")
    if e.get("item_id") != item.added.get("id") or owner != item.added.get("type"):
        yield f"R4: {kind} does not match its item's id or type"
    parts = item.streamed[key]
    n = (e[key] if _has(e, int, key) else -1) if key else 0
    if verb == "added":
        if n != len(parts) or not _named(e.get("part"), "type"):
            yield f"R5: {key} {n}, expected {len(parts)} and a part"
        item.owed.add((stem, len(parts)))
        parts.append("")
    elif not 0 <= n < len(parts):
        yield f"R5: {kind} for a part that was not added"
    elif verb == "delta":
        item.owed.add((stem, n))
        if _has(e, str, "delta"):
            parts[n] += e["delta"]
        else:
            yield "R4: delta must be a string"
    else:
        item.owed.discard((stem, n))
        if whole and e.get(whole) != parts[n]:
            yield f"R6: {kind} differs from its deltas"


def _check_terminal(kind: str, r: Json, items: list[_Item]) -> Iterator[str]:
    if r.get("status") != kind:
        yield f"R8: status {r.get('status')!r} in response.{kind}"
    if kind == "failed":
        if not _has(r.get("error"), str, "code", "message"):
            yield "R8: failure needs error.code and error.message"
        return
    if kind == "incomplete" and not _named(r.get("incomplete_details"), "reason"):
        yield "R8: incomplete needs a reason"
    done = [i.done for i in items if i.done is not None]
    left_open = [i.added for i in items if i.done is None]
    if any(
        kind == "completed" or "call_id" not in i for i in left_open
    ):  # a cut call may stay open
        yield "R6: item left open"
    final = [i for i in _list(r.get("output")) if _identity(i) not in map(_identity, left_open)]
    if [(_identity(i), _values(i)) for i in final] != [(_identity(i), _values(i)) for i in done]:
        yield "R8: final output differs from the done items"
    for i in done:
        excused = kind == "incomplete" and i.get("status") == "incomplete"
        if i.get("type") == "function_call" and _object(i.get("arguments")) is None and not excused:
            yield "R7: arguments are not one JSON object"
    u = _dict(r.get("usage"))
    if not (
        _has(u, int, "input_tokens", "output_tokens", "total_tokens")
        and _has(u.get("input_tokens_details"), int, "cached_tokens")
        and _has(u.get("output_tokens_details"), int, "reasoning_tokens")
    ):
        yield "R9: usage is missing a count"
