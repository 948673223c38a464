"""Small streams that each break one rule in a way that the corpus does not.

Each is the rule, the payloads, and what a client should get: reasoning, text, calls and the end.
"""

from streams import CASES, payloads_of, sse_of

DONE = "[DONE]"
OSLO = '{"city": "Oslo"}'
WEATHER = ("get_weather", {"city": "Oslo"})
TIME = ("get_time", {})
RAINS = ("", "It rains.", [], "stop")
ONE_CALL = ("", "", [WEATHER], "tool")
FAILED = ("", "", [], "error")

START = payloads_of(CASES["a-ok-pings"]["sse"])[0]
STOP = {"type": "message_stop"}


def opens(index, kind="text", **fields):
    content = {"type": kind, kind: ""} | fields
    return {"type": "content_block_start", "index": index, "content_block": content}


def tool(index, name="get_weather", **fields):
    content = {"type": "tool_use", "id": f"toolu_{index}", "name": name, "input": {}} | fields
    return {"type": "content_block_start", "index": index, "content_block": content}


def says(index, text, kind="text"):
    delta = {"type": f"{kind}_delta", kind: text}
    return {"type": "content_block_delta", "index": index, "delta": delta}


def gives(index, text):
    delta = {"type": "input_json_delta", "partial_json": text}
    return {"type": "content_block_delta", "index": index, "delta": delta}


def closes(index):
    return {"type": "content_block_stop", "index": index}


def ends(reason="end_turn"):
    return {
        "type": "message_delta",
        "delta": {"stop_reason": reason},
        "usage": {"output_tokens": 9},
    }


def without(payload, *keys):
    """`payload` with these keys removed at any depth."""
    if isinstance(payload, list):
        return [without(item, *keys) for item in payload]
    if isinstance(payload, dict):
        return {key: without(value, *keys) for key, value in payload.items() if key not in keys}
    return payload


TEXT = [opens(0), says(0, "It rains."), closes(0)]
CALLED = [ends("tool_use"), STOP]
_WHOLE = sse_of(START, *TEXT, ends(), STOP)

ANTHROPIC = {
    "no blank lines": ("S1", [_WHOLE.replace(b"\n\n", b"\n")], RAINS),
    "no last blank line": ("S1", [_WHOLE[:-2]], RAINS),
    "byte-order mark": ("S1", [b"\xef\xbb\xbf", _WHOLE], RAINS),
    "log line": ("S1", [START, b"INFO: started\n", *TEXT, ends(), STOP], RAINS),
    "not UTF-8": ("S1", [_WHOLE.replace(b"It r", b"\xffr")], ("", "\ufffdrains.", [], "stop")),
    "bare JSON error": ("S1", [START, b'{"error": {"message": "upstream failed"}}'], FAILED),
    "ping without JSON": (
        "S2",
        [START, b"event: ping\ndata: ping\n\n", *TEXT, ends(), STOP],
        RAINS,
    ),
    "raw tab": ("S2", [_WHOLE.replace(b"It r", b"It\tr")], ("", "It\trains.", [], "stop")),
    "unreadable frame": ("S2", [START, b'data: {"type": "con\n\n', *TEXT, ends(), STOP], FAILED),
    "DONE at the end": ("A1", [START, *TEXT, ends(), STOP, DONE], RAINS),
    "DONE as the end": ("A1", [START, *TEXT, DONE], RAINS),
    "wrong event name": ("A1", [_WHOLE.replace(b"event: content_block_delta", b"event: x")], RAINS),
    "start doubled": ("A2", [START, START, *TEXT, ends(), STOP], RAINS),
    "no usage": ("A2", without([START, *TEXT, ends(), STOP], "usage"), RAINS),
    "no role or model": ("A2", without([START, *TEXT, ends(), STOP], "role", "model"), RAINS),
    "counts from 1": (
        "A3",
        [START, opens(1), says(1, "It rains."), closes(1), ends(), STOP],
        RAINS,
    ),
    "early message_delta": ("A3", [START, ends(), tool(0), gives(0, OSLO), *CALLED], ONE_CALL),
    "stop after message_delta": ("A4", [START, *TEXT[:2], ends(), closes(0), STOP], RAINS),
    "interleaved calls": (
        "A4",
        [
            START,
            tool(0),
            tool(1),
            gives(1, OSLO[:5]),
            gives(0, OSLO),
            gives(1, OSLO[5:]),
            closes(0),
            closes(1),
            *CALLED,
        ],
        ("", "", [WEATHER, WEATHER], "tool"),
    ),
    "overlapping empty call": (
        "A4",
        [START, tool(0, "get_time"), tool(1), gives(1, OSLO), closes(0), closes(1), *CALLED],
        ("", "", [TIME, WEATHER], "tool"),
    ),
    "text after its stop": (
        "A4",
        [START, opens(0), says(0, "It "), closes(0), says(0, "rains."), ends(), STOP],
        RAINS,
    ),
    "text on a thinking block": (
        "A5",
        [START, opens(0, "thinking"), says(0, "Hm.", "thinking"), *TEXT[1:], ends(), STOP],
        ("Hm.", "It rains.", [], "stop"),
    ),
    "text inside arguments": (
        "A4",
        [START, tool(0), gives(0, OSLO[:5]), says(0, "So."), gives(0, OSLO[5:]), *CALLED],
        ("", "So.", [WEATHER], "tool"),
    ),
    "arguments on a text block": ("A5", [START, opens(0), gives(0, OSLO), *CALLED], FAILED),
    "arguments as an object": (
        "A5",
        [START, tool(0), gives(0, WEATHER[1]), closes(0), *CALLED],
        ONE_CALL,
    ),
    "text in the start": (
        "A6",
        [START, opens(0, text="It "), says(0, "rains."), closes(0), ends(), STOP],
        RAINS,
    ),
    "input in the start": ("A6", [START, tool(0, input=WEATHER[1]), closes(0), *CALLED], ONE_CALL),
    "input in both": (
        "A6",
        [START, tool(0, input=WEATHER[1]), gives(0, OSLO), closes(0), *CALLED],
        ONE_CALL,
    ),
    "one id for two calls": (
        "A6",
        [START, tool(0, "get_time"), closes(0), tool(1, id="toolu_0"), gives(1, OSLO), *CALLED],
        ("", "", [TIME, WEATHER], "tool"),
    ),
    "nameless call": ("A6", [START, tool(0, ""), gives(0, OSLO), closes(0), *CALLED], FAILED),
    "call restarted per fragment": (
        "A3",
        [
            START,
            tool(0),
            gives(0, OSLO[:5]),
            closes(0),
            tool(1, ""),
            gives(1, OSLO[5:]),
            closes(1),
            *CALLED,
        ],
        ONE_CALL,
    ),
    "{} first": ("A7", [START, tool(0), gives(0, "{}"), gives(0, OSLO), *CALLED], ONE_CALL),
    "arguments twice": ("A7", [START, tool(0), gives(0, OSLO), gives(0, OSLO), *CALLED], ONE_CALL),
    "arguments not JSON": ("A7", [START, tool(0), gives(0, "{'a': 1}"), *CALLED], FAILED),
    "hidden limit": ("A9", [START, tool(0), gives(0, OSLO[:9]), *CALLED], ("", "", [], "length")),
    "no message_delta": ("A8", [START, *TEXT, STOP], RAINS),
    "no message_delta in a call": ("A7", [START, tool(0), gives(0, OSLO[:9]), STOP], FAILED),
    "OpenAI's error": ("A8", [START, {"error": {"message": "upstream failed"}}], FAILED),
    "events after an error": ("A8", [START, {"error": "upstream failed"}, ends(), STOP], FAILED),
    "end_turn with a call": ("A9", [START, tool(0), gives(0, OSLO), ends(), STOP], ONE_CALL),
    "OpenAI's reason": (
        "A9",
        [START, *TEXT, ends("length"), STOP],
        ("", "It rains.", [], "length"),
    ),
    "null reason": ("A8", [START, *TEXT, ends(None), STOP], RAINS),
    "reason erased": ("A9", [START, *TEXT, ends(), ends(None), STOP], RAINS),
    "aborted": ("A9", [START, ends("abort"), STOP], FAILED),
}


def chunk(reason=None, head=None, **delta):
    usual = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    choices = [{"index": 0, "delta": delta, "finish_reason": reason}]
    return usual | {"choices": choices} | (head or {})


def header(index=0, name="get_weather", arguments="", reason=None, **fields):
    function = {"name": name, "arguments": arguments}
    call = {"index": index, "id": f"call_{index}", "type": "function", "function": function}
    return chunk(reason, tool_calls=[call | fields])


def more(arguments, index=0, reason=None, **fields):
    call = {"index": index, "function": {"arguments": arguments}}
    return chunk(reason, tool_calls=[call | fields])


ROLE = chunk(role="assistant")
SAID = [chunk(content="It "), chunk(content="rains.")]
STOPPED = [chunk("stop"), DONE]
FINISHED = [chunk("tool_calls"), DONE]
TWO_CALLS = ("", "", [TIME, WEATHER], "tool")

CHAT = {
    "two objects in a frame": (
        "S2",
        [sse_of(ROLE, *SAID).replace(b"\n\ndata: ", b""), *STOPPED],
        RAINS,
    ),
    "an id per chunk": (
        "C1",
        [c | {"id": f"c{at}"} for at, c in enumerate([ROLE, *SAID, chunk("stop")])] + [DONE],
        RAINS,
    ),
    "Azure's first chunk": (
        "C1",
        [chunk(head={"id": "", "object": "", "model": "", "choices": []}), ROLE, *SAID, *STOPPED],
        RAINS,
    ),
    "no head": ("C1", without([ROLE, *SAID, *STOPPED], "id", "object", "created", "model"), RAINS),
    "no choice index": ("C1", without([ROLE, *SAID, *STOPPED], "index"), RAINS),
    "no delta": ("C1", [ROLE, *SAID, without(chunk("stop"), "delta"), DONE], RAINS),
    "null choices": ("C1", [ROLE, *SAID, chunk(head={"choices": None}), *STOPPED], RAINS),
    "spliced retry": (
        "C1",
        [ROLE, SAID[0], ROLE | {"id": "c2"}, *SAID, *STOPPED],
        ("", "It", [], "error"),
    ),
    "role repeated": ("C2", [ROLE, chunk(role="assistant", content="It rains."), *STOPPED], RAINS),
    "content as parts": (
        "C3",
        [
            ROLE,
            chunk(content=[{"type": "thinking", "thinking": [{"text": "Hm."}]}]),
            chunk(content=[{"type": "text", "text": "It rains."}]),
            *STOPPED,
        ],
        ("Hm.", "It rains.", [], "stop"),
    ),
    "content as a number": ("C3", [ROLE, chunk(content=42), *STOPPED], ("", "42", [], "stop")),
    "calls from 1": ("C4", [ROLE, header(1), more(OSLO, 1), *FINISHED], ONE_CALL),
    "an index per fragment": (
        "C4",
        [ROLE, header(), more(OSLO[:5], 1), more(OSLO[5:], 2), *FINISHED],
        ONE_CALL,
    ),
    "neither index nor id": (
        "C4",
        without([ROLE, header(0, "get_time"), header(), more(OSLO), *FINISHED], "index", "id"),
        TWO_CALLS,
    ),
    "index 0 and no ids": (
        "C4",
        without([ROLE, header(0, "get_time", "{}"), header(arguments=OSLO), *FINISHED], "id"),
        TWO_CALLS,
    ),
    "no type": ("C5", without([ROLE, header(), more(OSLO), *FINISHED], "type"), ONE_CALL),
    "one id for two calls": (
        "C5",
        [ROLE, header(0, "get_time", "{}"), header(1, arguments=OSLO, id="call_0"), *FINISHED],
        TWO_CALLS,
    ),
    "one id, and the name again": (
        "C5",
        [ROLE, header(arguments=OSLO), header(1, arguments=OSLO, id="call_0"), *FINISHED],
        ("", "", [WEATHER, WEATHER], "tool"),
    ),
    "an id per fragment": (
        "C5",
        [ROLE, header(), more(OSLO[:5], id="x"), more(OSLO[5:], id="y"), *FINISHED],
        ONE_CALL,
    ),
    "name in pieces": (
        "C5",
        [ROLE, header(0, "get_"), more("", function={"name": "weather"}), more(OSLO), *FINISHED],
        ONE_CALL,
    ),
    "empty type later": ("C5", [ROLE, header(), more(OSLO, id="", type=""), *FINISHED], ONE_CALL),
    "nameless call": ("C5", [ROLE, header(0, "", OSLO), *FINISHED], FAILED),
    "{} first": ("C6", [ROLE, header(arguments="{}"), more(OSLO), *FINISHED], ONE_CALL),
    "{} glued on": ("C6", [ROLE, header(), more("{}" + OSLO), *FINISHED], ONE_CALL),
    "{} last": ("C6", [ROLE, header(), more(OSLO), more("{}"), *FINISHED], ONE_CALL),
    "a closer too many": ("C6", [ROLE, header(), more(OSLO + "}"), *FINISHED], ONE_CALL),
    "resent with other spacing": (
        "C6",
        [ROLE, header(), more(OSLO), more(OSLO.replace(" ", "")), *FINISHED],
        ONE_CALL,
    ),
    "whole call resent at the finish": (
        "C6",
        [ROLE, header(), more(OSLO), header(arguments=OSLO, reason="tool_calls"), DONE],
        ONE_CALL,
    ),
    "resent from halfway": (
        "C6",
        [ROLE, header(), more(OSLO[:9]), more(OSLO, reason="tool_calls"), DONE],
        ONE_CALL,
    ),
    "resent from halfway, and a chunk after": (
        "C6",
        [ROLE, header(), more(OSLO[:9]), more(OSLO, reason="tool_calls"), chunk()],
        ONE_CALL,
    ),
    "encoded twice": ("C6", [ROLE, header(), more(r'"{\"city\": \"Oslo\"}"'), *FINISHED], ONE_CALL),
    "encoded twice, by character": (
        "C6",
        [ROLE, header(), *map(more, r'"{\"city\": \"Oslo\"}"'), *FINISHED],
        ONE_CALL,
    ),
    "cut in its first quote": (
        "C7",
        [ROLE, header(), more('"'), *FINISHED],
        ("", "", [], "length"),
    ),
    "null arguments": (
        "C6",
        [ROLE, header(0, "get_time", "null"), *FINISHED],
        ("", "", [TIME], "tool"),
    ),
    "raw newline": (
        "C6",
        [ROLE, header(), more('{"city": "a\nb"}'), *FINISHED],
        ("", "", [("get_weather", {"city": "a\nb"})], "tool"),
    ),
    "other arguments after the end": (
        "C6",
        [ROLE, header(), more(OSLO), more('{"city": "Rome"}'), *FINISHED],
        ("", "", [WEATHER], "error"),
    ),
    "DONE inside a call": ("C6", [ROLE, header(), more(OSLO[:9]), DONE], FAILED),
    "DONE after a call": ("C7", [ROLE, header(), more(OSLO), DONE], ONE_CALL),
    "empty reasons": ("C7", [ROLE, chunk("", content="It rains."), *STOPPED], RAINS),
    "a finish after every chunk": (
        "C7",
        [ROLE, chunk("stop"), header(), chunk("stop"), more(OSLO), *STOPPED],
        ONE_CALL,
    ),
    "text after the finish": ("C7", [ROLE, SAID[0], chunk("stop"), SAID[1], DONE], RAINS),
    "text after an early finish, and no DONE": (
        "C7",
        [ROLE, SAID[0], chunk("stop"), SAID[1]],
        ("", "It rains.", [], "error"),
    ),
    "tool_calls without calls": ("C7", [ROLE, *SAID, *FINISHED], RAINS),
    "Anthropic's reason": ("C7", [ROLE, *SAID, chunk("end_turn"), DONE], RAINS),
    "aborted": ("C7", [ROLE, chunk("abort"), DONE], FAILED),
    "only DONE": ("C7", [DONE], FAILED),
    "DONE twice": ("C8", [ROLE, *SAID, *STOPPED, DONE], RAINS),
    "error as a string": ("C8", [ROLE, {"error": "upstream failed"}, DONE], FAILED),
    "flat error": ("C8", [ROLE, {"object": "error", "message": "upstream failed"}, DONE], FAILED),
    "no total": (
        "C9",
        [ROLE, *SAID, chunk("stop", {"usage": {"prompt_tokens": 1, "completion_tokens": 2}}), DONE],
        RAINS,
    ),
}

FULL = payloads_of(CASES["r-ok-full"]["sse"])
EVERYTHING = ("Keep it short.", "It rains.", [WEATHER], "tool")


def lacking(*endings):
    return [event for event in FULL if not event["type"].endswith(endings)]


def changed(ending, **fields):
    return [event | fields if event["type"].endswith(ending) else event for event in FULL]


def final(**fields):
    return changed("completed", response=FULL[-1]["response"] | fields)


def edited(old, new, count=-1):
    return [CASES["r-ok-full"]["sse"].replace(old, new, count)]


RESPONSES = {
    "no numbers": ("R1", without(FULL, "sequence_number"), EVERYTHING),
    "all numbered 0": ("R1", changed("", sequence_number=0), EVERYTHING),
    "every event twice": ("R1", [event for event in FULL for _ in "12"], EVERYTHING),
    "no created": ("R2", lacking("created"), EVERYTHING),
    "id changes": ("R2", final(id="resp_2"), EVERYTHING),
    "reasoning without summary": ("R3", edited(b',"summary":[]', b""), EVERYTHING),
    "all at index 0": ("R3", changed(("added", "delta", "done"), output_index=0), EVERYTHING),
    "arguments in the shell": (
        "R3",
        edited(b'"arguments":""', rb'"arguments":"{\"city\": \"Oslo\"}"'),
        EVERYTHING,
    ),
    "name only when done": ("R3", edited(b'"name":"get_weather",', b"", 1), EVERYTHING),
    "no call id": ("R3", without(FULL, "call_id"), EVERYTHING),
    "one id for all items": (
        "R3",
        [sse_of(*FULL).replace(b"rs_0", b"x").replace(b"msg_1", b"x").replace(b"fc_2", b"x")],
        EVERYTHING,
    ),
    "nothing added": ("R4", lacking("added"), EVERYTHING),
    "no item ids": ("R4", without(FULL, "item_id"), EVERYTHING),
    "an id per event": (
        "R4",
        [e | {"item_id": f"x{at}"} if "item_id" in e else e for at, e in enumerate(FULL)],
        EVERYTHING,
    ),
    "no parts": ("R5", lacking("part.added", "part.done"), EVERYTHING),
    "part indexes run on": (
        "R5",
        edited(b'"content_index":0', b'"content_index":1'),
        EVERYTHING,
    ),
    "nothing done": ("R6", lacking("done"), EVERYTHING),
    "no deltas": ("R6", lacking("delta"), EVERYTHING),
    "only whole items": ("R4", [FULL[0], *lacking("added", "delta", "text.done")[1:]], EVERYTHING),
    "empty done values": (
        "R6",
        changed(("text.done", "s.done"), text="", arguments=""),
        EVERYTHING,
    ),
    "last delta lost": ("R6", [e for e in FULL if e.get("delta") != "rains."], EVERYTHING),
    "first delta lost": (
        "R6",
        [event for event in FULL if event.get("delta") != "It "],
        ("Keep it short.", "rains.", [], "error"),
    ),
    "no arguments": (
        "R6",
        edited(rb'"{\"city\": \"Oslo\"}"', b'""'),
        ("Keep it short.", "It rains.", [("get_weather", {})], "tool"),
    ),
    "hidden limit": (
        "R7",
        edited(rb"\"Oslo\"}", b""),
        ("Keep it short.", "It rains.", [], "length"),
    ),
    "unreadable arguments, only in the final output": (
        "R7",
        [FULL[0], sse_of(FULL[-1]).replace(rb"\": \"Oslo", rb"\":? \"Oslo")],
        ("Keep it short.", "It rains.", [], "error"),
    ),
    "flat error": ("R8", [FULL[0], {"type": "error", "message": "upstream failed"}], FAILED),
    "Chat's error": ("R8", [{"error": {"message": "upstream failed"}}, DONE], FAILED),
    "DONE as the end": ("R8", [*FULL[:-1], DONE], EVERYTHING),
    "null output": ("R2", final(output=None), EVERYTHING),
    "completed as failed": (
        "R8",
        final(status="failed", error="upstream failed"),
        (*EVERYTHING[:3], "error"),
    ),
    "still in progress": ("R8", final(status="in_progress"), EVERYTHING),
    "no usage": ("R9", without(FULL, "usage"), EVERYTHING),
    "details without counts": (
        "R9",
        without(FULL, "cached_tokens", "reasoning_tokens"),
        EVERYTHING,
    ),
}


def _case(protocol, name, rule, payloads, outcome):
    reasoning, text, calls, end = outcome
    calls = [{"name": name, "arguments": arguments} for name, arguments in calls]
    expect = {"reasoning": reasoning, "text": text, "calls": calls, "end": end}
    case = {"protocol": protocol, "valid": False, "rule": rule, "sse": sse_of(*payloads)}
    return case | {"id": f"{protocol}: {name}", "expect": expect}


_TABLES = {"anthropic": ANTHROPIC, "openai-chat": CHAT, "openai-responses": RESPONSES}
_ALL = [_case(p, name, *row) for p, table in _TABLES.items() for name, row in table.items()]
BREACHES = {case["id"]: case for case in _ALL}
