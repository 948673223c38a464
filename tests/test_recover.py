"""Reading a stream back into events, and recovering the markup that a server left in its text."""

import pytest
from judge import accumulate, violations
from replies import PROTOCOLS
from serving import TOOLS, call
from streams import CASES, payloads_of, written

from streamkit import Arguments, CallEnd, CallStart, Finish, Reasoning, Start, Text, Turn, Usage
from streamkit.stages import deserialize, encode_sse, parse_sse, recover, sanitize, serialize

OSLO = {"name": "get_weather", "arguments": {"city": "Oslo"}}
PARSED_CALL = [CallStart("get_weather", "call_1"), Arguments('{"city": "Oslo"}'), CallEnd()]
every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


def recovered(protocol, sse, format="hermes", start=None):
    turn = Turn(format, tools=TOOLS[protocol], start=start)
    pipeline = parse_sse() | sanitize(protocol) | recover(protocol, turn) | encode_sse()
    output = b"".join(pipeline.run([sse]))
    assert violations(protocol, output) == []
    return output


def outcome(protocol, *events, **options):
    """What a client reads. The text is given whole and by character, with the same result."""
    split = [p for e in events for p in (map(Text, e.text) if isinstance(e, Text) else [e])]
    whole, by_character = (
        accumulate(protocol, recovered(protocol, written(protocol, *items), **options))
        for items in (events, split)
    )
    assert whole == by_character
    return tuple(whole.values())


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"a-ok-server-tool", "c-ok-n2"}))
def test_any_stream_can_be_rewritten_in_another_protocol(name):
    case = CASES[name]
    source = case["protocol"]
    target = PROTOCOLS[PROTOCOLS.index(source) - 1]
    sse = case["sse"].replace(b'"redacted_thinking","data"', b'"thinking","signature"')
    events = parse_sse() | sanitize(source) | deserialize(source)
    output = b"".join((events | serialize(target, model="m") | encode_sse()).run([sse]))
    got = accumulate(target, output)
    for made in got["calls"]:
        made["name"] = made["name"].removeprefix("mcp__news.")
    assert violations(target, output) == []
    assert got == case["expect"]


@every_protocol
def test_think_tags_and_raw_calls(protocol):
    text = Text(f"<think>\nHm.\n</think>\n\nChecking.\n{call(city='Oslo')}")
    assert outcome(protocol, text) == ("Hm.", "Checking.", [OSLO], "tool")


@every_protocol
def test_reasoning_that_the_prompt_opened(protocol):
    leaked, parsed = [Text("Hm.</think>Rain.")], [Reasoning("Hm."), Text("Rain.")]
    for events in leaked, parsed:
        assert outcome(protocol, *events, start="reasoning") == ("Hm.", "Rain.", [], "stop")


@every_protocol
@pytest.mark.parametrize("format", ["inkling", "hermes"])
@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("get_weather", ""),
        ("Checking.get_weather\n", "Checking."),
        ("I will call get_weather", "I will call get_weather"),
        ("get_weather is best.", "get_weather is best."),
        ("get_", "get_"),
    ],
)
def test_a_stray_name_before_a_parsed_call(protocol, format, text, kept):
    assert outcome(protocol, Text(text), *PARSED_CALL, format=format) == ("", kept, [OSLO], "tool")


@every_protocol
def test_a_name_with_no_call_after_it_is_text(protocol):
    assert outcome(protocol, Text("get_weather")) == ("", "get_weather", [], "stop")


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ("get_weather" + call(city="Oslo"), ["stray_tool_name"]),
        ("get_" + call("other"), ["unknown_tool"]),
    ],
)
def test_diagnostics_are_reported_while_a_name_is_held(text, codes):
    found, turn = [], Turn("hermes", tools=TOOLS["anthropic"])
    stage = recover("anthropic", turn, on_diagnostic=found.append)
    list((parse_sse() | stage).run([written("anthropic", Text(text))]))
    assert [diagnostic.code for diagnostic in found] == codes


@every_protocol
def test_an_inkling_call_left_whole(protocol):
    payload = '{"name":"get_weather","args":{"city":"Oslo"}}'
    text = Text(f"get_weather<|content_invoke_tool_json|>{payload}<|end_message|>")
    assert outcome(protocol, text, format="inkling") == ("", "", [OSLO], "tool")


@every_protocol
@pytest.mark.parametrize(("reason", "end"), [("length", "length"), ("stop", "error")])
def test_an_unfinished_raw_call_is_never_a_success(protocol, reason, end):
    text = Text(call(city="Oslo")[:-18])
    assert outcome(protocol, text, Finish(reason)) == ("", "", [], end)


@every_protocol
def test_ids_model_and_usage_are_kept(protocol):
    sse = written(protocol, Start(12, 4), Text("a"), *PARSED_CALL, Finish("stop", Usage(12, 9, 4)))
    events = list((parse_sse() | deserialize(protocol)).run([recovered(protocol, sse)]))
    assert events[-1] == Finish("stop", Usage(12, 9, 4))
    assert PARSED_CALL[0] in events
    first = payloads_of(recovered(protocol, sse))[0]
    head = first.get("message") or first.get("response") or first
    assert (head["id"], head["model"]) == ("id_1", "m")


def test_custom_and_namespaced_calls_keep_their_form():
    case = CASES["r-ok-custom-namespace"]
    output = recovered("openai-responses", case["sse"])
    assert accumulate("openai-responses", output) == case["expect"]
    _, custom, namespaced = payloads_of(output)[-1]["response"]["output"]
    assert (custom["type"], namespaced["namespace"]) == ("custom_tool_call", "mcp__news")


@pytest.mark.parametrize(
    ("name", "words"), [("a-ok-error", b"upstream failed"), ("a-ok-server-tool", b"a block other")]
)
def test_errors_are_passed_on_and_nothing_is_dropped_quietly(name, words):
    assert words in recovered("anthropic", CASES[name]["sse"])
