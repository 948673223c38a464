"""The server's API. test_server_faults.py has what goes wrong."""

import json
import re

import anthropic
import httpx2
import openai
import pytest
from judge import accumulate, violations
from prometheus_client.parser import text_string_to_metric_families as families
from serving import CITY, PATHS, QUESTION, RESULT, TOOLS, body, call, listening, tool_loop
from starlette.applications import Starlette
from starlette.routing import Mount
from toy_model import Model, client_of, for_chat

from streamkit import StageMismatchError, Text
from streamkit.engines import Sampling
from streamkit.protocols.responses.request import ResponsesRequest
from streamkit.server.app import create_app
from streamkit.stages import encode_sse

ANTHROPIC, CHAT, RESPONSES = PATHS
every_protocol = pytest.mark.parametrize("protocol", PATHS)
TWO_CALLS = f"<think>Look.</think>{call(city='Paris')}\n{call(city='Rome')}"


async def ask(engine, protocol, request, **options):
    transport = httpx2.ASGITransport(create_app(engine, **options))
    async with httpx2.AsyncClient(transport=transport, base_url="http://test") as client:
        return await client.post(PATHS[protocol], json=request)


async def streamed(engine, protocol, request, **options):
    """What the official SDK makes of the stream, which must break no rule."""
    response = await ask(engine, protocol, request | {"stream": True}, **options)
    assert response.status_code == 200, response.text
    assert violations(protocol, response.content) == []
    return accumulate(protocol, response.content)


def events_in(response):
    lines = response.content.splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]


@every_protocol
@pytest.mark.parametrize("stream", [True, False])
async def test_the_sdks_finish_a_tool_loop(protocol, stream):
    engine = Model(TWO_CALLS, "It is sunny.")
    async with client_of(engine) as client:
        calls, answer = await tool_loop(protocol, client.url, stream)
    assert calls == [("get_weather", {"city": "Paris"}), ("get_weather", {"city": "Rome"})]
    assert answer == "It is sunny."
    made = [{"function": {"name": name, "arguments": arguments}} for name, arguments in calls]
    history = [
        *QUESTION,
        {"role": "assistant", "content": "", "reasoning_content": "Look.", "tool_calls": made},
        *[{"role": "tool", "content": RESULT}] * 2,
    ]
    assert engine.prompts[1] == engine.tokenizer.apply_chat_template(
        history, tools=TOOLS[CHAT], add_generation_prompt=True, return_dict=False
    )


CACHED = {"cache_control": {"type": "ephemeral"}}
CLAUDE_CODE = {
    "model": "claude-any",
    "max_tokens": 32000,
    "system": [
        {"type": "text", "text": "x-anthropic-billing-header: cc_version=1; cch=abc;"},
        {"type": "text", "text": "You are an agent.", **CACHED},
    ],
    "messages": [
        {"role": "user", "content": [{"type": "text", "text": "Fix it.", **CACHED}]},
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": "any"},
                {"type": "redacted_thinking", "data": "opaque"},
                {"type": "tool_use", "id": "toolu_1", "name": "Find", "input": {}, **CACHED},
            ],
        },
        {
            "role": "user",
            "content": [
                {
                    "type": "tool_result",
                    "tool_use_id": "toolu_1",
                    "is_error": False,
                    "content": [{"type": "tool_reference", "tool_name": "Bash"}],
                },
                {"type": "text", "text": "Go on."},
            ],
        },
        {"role": "system", "content": "A reminder."},
    ],
    "tools": [
        {"name": "Bash", "input_schema": CITY, "strict": True, "defer_loading": True},
        {"type": "web_search_20250305", "name": "web_search", "max_uses": 8},
    ],
    "thinking": {"type": "adaptive"},
    "output_config": {"effort": "high"},
    "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    "metadata": {"user_id": "u"},
}


async def test_a_request_shaped_as_claude_codes_is_accepted_and_counted():
    engine = Model("Done.", context_length=4000)
    async with client_of(engine) as client:
        assert (await client.head("/")).status_code == 200
        headers = {"anthropic-beta": "a,b", "anthropic-version": "2023-06-01"}
        answer = await client.post("/v1/messages?beta=true", json=CLAUDE_CODE, headers=headers)
        count = await client.post("/v1/messages/count_tokens?beta=true", json=CLAUDE_CODE)
    assert answer.json()["content"] == [{"type": "text", "text": "Done."}]
    assert count.json() == {"input_tokens": len(engine.prompts[0])}
    assert engine.prompt.endswith(
        "<|im_start|>effort\nhigh<|im_end|>\n<|im_start|>system\nYou are an agent.<|im_end|>\n"
        "<|im_start|>user\nFix it.<|im_end|>\n<|im_start|>assistant\n<think>Hm.</think>"
        '<tool_call>\n{"name": "Find", "arguments": {}}\n</tool_call><|im_end|>\n'
        "<|im_start|>tool\nBash<|im_end|>\n<|im_start|>user\nGo on.<|im_end|>\n"
        "<|im_start|>system\nA reminder.<|im_end|>\n<|im_start|>assistant\n"
    )
    assert "web_search" not in engine.prompt


PATCH = '*** Begin Patch\n+"é"\n'
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
CODEX = {
    "input": [
        {
            "type": "additional_tools",
            "role": "developer",
            "tools": [
                {"type": "namespace", "name": "mcp__sky__", "tools": TOOLS[RESPONSES]},
                {"type": "custom", "name": "apply_patch", "format": GRAMMAR},
                {"type": "web_search"},
            ],
        },
        {"role": "developer", "content": [{"type": "input_text", "text": "Be brief."}]},
        *QUESTION,
    ],
    "include": ["reasoning.encrypted_content"],
}


@pytest.mark.parametrize("stream", [True, False])
async def test_codexs_namespaced_and_custom_tools_go_there_and_back(stream):
    said = call("mcp__sky__get_weather", city="Paris") + call("apply_patch", input=PATCH)
    engine = Model(said)
    response = await ask(engine, RESPONSES, CODEX | {"stream": stream})
    assert not stream or violations(RESPONSES, response.content) == []
    output = (events_in(response)[-1]["response"] if stream else response.json())["output"]
    assert [[item.get(k) for k in ("type", "namespace", "name", "input")] for item in output] == [
        ["function_call", "mcp__sky__", "get_weather", None],
        ["custom_tool_call", None, "apply_patch", PATCH],
    ]
    assert GRAMMAR["definition"] in engine.prompt
    await ask(engine, RESPONSES, {"input": CODEX["input"] + output})
    assert said.replace("\\u00e9", "é") in engine.prompt


@pytest.mark.parametrize(
    ("protocol", "fields", "effort", "thinks"),
    [
        (CHAT, {}, None, True),
        (CHAT, {"reasoning_effort": "low"}, "low", True),
        (CHAT, {"reasoning_effort": "max"}, "high", True),
        (CHAT, {"chat_template_kwargs": {"enable_thinking": False}}, "low", False),
        (RESPONSES, {"reasoning": {"effort": "none"}}, "low", False),
        (ANTHROPIC, {"thinking": {"type": "disabled"}}, "low", False),
        (ANTHROPIC, {"thinking": {"type": "enabled", "budget_tokens": 1024}}, None, True),
    ],
)
async def test_thinking_and_effort_reach_the_template(protocol, fields, effort, thinks):
    engine = Model("Hi.")
    await ask(engine, protocol, body(protocol, **fields))
    assert engine.prompt.startswith(f"<|im_start|>effort\n{effort}<" if effort else "<|im_start|>u")
    assert engine.prompt.endswith("<think></think>") != thinks


@pytest.mark.parametrize(
    ("protocol", "fields"), [(ANTHROPIC, {}), (CHAT, {"continue_final_message": True})]
)
async def test_a_prefilled_answer_is_continued(protocol, fields):
    engine = Model(" sunny.")
    messages = [*QUESTION, {"role": "assistant", "content": "It is"}]
    assert '" sunny."' in (await ask(engine, protocol, {"messages": messages, **fields})).text
    assert engine.prompt.endswith("assistant\nIt is")


async def test_a_stop_sequence_ends_the_text():
    request = body(ANTHROPIC, stop_sequences=["sunny"])
    message = (await ask(Model("It is sunny now."), ANTHROPIC, request)).json()
    assert (message["content"][0]["text"], message["stop_sequence"]) == ("It is ", "sunny")


async def test_only_the_sampling_parameters_that_are_set_reach_the_engine():
    engine = Model("Hi.")
    chosen = {"temperature": 0, "top_k": 5, "seed": 7, "max_tokens": 9}
    await ask(engine, CHAT, body(CHAT, top_p=None, logit_bias={"3": -100}, unknown=1, **chosen))
    assert engine.samplings == [Sampling(**chosen, logit_bias={3: -100})]


async def test_a_top_p_of_zero_means_the_likeliest_token():
    engine = Model("Hi.")
    await ask(engine, CHAT, body(CHAT, top_p=0, top_k=40))
    assert engine.samplings == [Sampling(top_k=1)]


@pytest.mark.parametrize("stream", [True, False])
async def test_chat_gives_n_choices(stream):
    engine = Model("One.", call(city="Paris"), "Three!")
    request = {"model": "m", "messages": QUESTION, "tools": TOOLS[CHAT], "n": 3, "seed": 1}
    async with client_of(engine) as client:
        chat = openai.AsyncOpenAI(base_url=f"{client.url}/v1", api_key="none").chat.completions
        if stream:
            request["stream_options"] = {"include_usage": True}
            async with chat.stream(**request) as events:
                whole = await events.get_final_completion()
        else:
            whole = await chat.create(**request)
        raw = await client.post(PATHS[CHAT], json=request | {"stream": True})
    assert [(c.index, c.message.content or "", c.finish_reason) for c in whole.choices] == [
        (0, "One.", "stop"),
        (1, "", "tool_calls"),
        (2, "Three!", "stop"),
    ]
    said = engine.tokenizer.encode("One." + call(city="Paris") + "Three!")
    assert whole.usage.completion_tokens == len(said)
    assert whole.usage.prompt_tokens == len(engine.prompts[0])
    assert len({sampling.seed for sampling in engine.samplings}) == 3
    assert violations(CHAT, raw.content) == []


@pytest.mark.parametrize(
    ("protocol", "fields"),
    [
        (ANTHROPIC, {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}),
        (CHAT, {"parallel_tool_calls": False}),
        (RESPONSES, {"parallel_tool_calls": False}),
    ],
)
async def test_without_parallel_calls_the_first_ends_the_turn(protocol, fields):
    request = body(protocol, tools=TOOLS[protocol], **fields)
    answer = await streamed(Model(TWO_CALLS), protocol, request)
    assert (len(answer["calls"]), answer["end"]) == (1, "tool")


async def test_a_tool_choice_of_none_bans_the_opener_and_never_gives_a_call():
    engine = Model(call(city="Paris"))
    answer = await streamed(engine, CHAT, body(CHAT, tools=TOOLS[CHAT], tool_choice="none"))
    assert answer["calls"] == []
    assert '"excludes":["<tool_call>"]' in engine.samplings[0].structural_tag


@pytest.mark.parametrize(
    ("protocol", "fields"),
    [
        (ANTHROPIC, {"output_config": {"format": {"type": "json_schema", "schema": CITY}}}),
        (CHAT, {"response_format": {"type": "json_schema", "json_schema": {"schema": CITY}}}),
        (RESPONSES, {"text": {"format": {"type": "json_schema", "name": "n", "schema": CITY}}}),
    ],
)
async def test_a_schema_reaches_the_engine_or_is_refused(protocol, fields):
    engine = Model('{"city": "Paris"}')
    await ask(engine, protocol, body(protocol, **fields))
    assert json.dumps(CITY, separators=(",", ":")) in engine.samplings[0].structural_tag
    engine.takes_structural_tag = False
    refused = await ask(engine, protocol, body(protocol, **fields))
    assert refused.status_code == 400
    assert "JSON output format is not supported" in refused.text


def saying(part):
    return [{"role": "user", "content": [part]}]


IMAGE = {"type": "image", "source": {}}
WIDE = {"name": "f", "arguments": json.dumps({"a": [0] * 100_000})}
WIDE_CALL = {"function": WIDE}
CUT = {"type": "function_call", "name": "f", "arguments": '{"a": "cut'}


@pytest.mark.parametrize(
    ("protocol", "fields", "named"),
    [
        (ANTHROPIC, {"messages": saying(IMAGE)}, "messages.0: content of type 'image'"),
        (ANTHROPIC, {"messages": saying({"type": "tool_result", "content": [IMAGE]})}, "'image'"),
        (ANTHROPIC, {"mcp_servers": [{}]}, "mcp_servers"),
        (ANTHROPIC, {"messages": []}, "no messages"),
        (ANTHROPIC, {"unknown": [[]] * 250_000}, "limit of 250000 JSON values"),
        (ANTHROPIC, {"messages": [0] * 250_000}, "limit of 250000 JSON values"),
        (ANTHROPIC, {"messages": saying({"image_url": {}})}, "messages.0: a part of type 'text'"),
        (ANTHROPIC, {"tools": TOOLS[CHAT]}, "needs a name and an input_schema"),
        (ANTHROPIC, {"tools": TOOLS[RESPONSES]}, "needs a name and an input_schema"),
        (ANTHROPIC, {"tools": [{"input_schema": CITY}]}, "needs a name and an input_schema"),
        (ANTHROPIC, {"messages": QUESTION * 10_001}, "limit of 10000 messages"),
        (ANTHROPIC, {"tool_choice": {"type": "tool", "name": "absent"}}, "'absent'"),
        (ANTHROPIC, {"tool_choice": {"type": "any"}}, "no tool"),
        (ANTHROPIC, {"stop_sequences": ["x" * 5000]}, "stop strings"),
        (CHAT, {"messages": saying({"type": "image_url"})}, "'image_url'"),
        (CHAT, {"messages": [{"role": "assistant", "tool_calls": [WIDE_CALL] * 3}]}, "JSON values"),
        (CHAT, {"messages": [{"role": "assistant", "function_call": WIDE}]}, "0.function_call"),
        (CHAT, {"messages": [{"role": "assistant", "audio": {"id": "a"}}]}, "0.audio"),
        (CHAT, {"logprobs": True}, "logprobs"),
        (CHAT, {"modalities": ["text", "audio"]}, "audio"),
        (CHAT, {"n": 17}, "n: Input should be less than or equal to 16"),
        (CHAT, {"max_tokens": 0}, "max_tokens"),
        (CHAT, {"temperature": "hot"}, "temperature"),
        (CHAT, {"tools": TOOLS[CHAT] * 2}, "Two tools are named 'get_weather'"),
        (CHAT, {"tools": [{"function": {}}]}, "tools.0.function.name"),
        (CHAT, {"tools": [{"function": {"name": "f", "parameters": {"properties": 1}}}]}, "'f'"),
        (CHAT, {"response_format": {"type": "json_schema"}}, "needs a schema"),
        (RESPONSES, {"previous_response_id": "resp_1"}, "previous_response_id"),
        (RESPONSES, {"input": saying({"type": "input_image"})}, "'input_image'"),
        (RESPONSES, {"input": [{"type": "item_reference"}]}, "'item_reference'"),
        (RESPONSES, {"input": [{"id": "msg_1"}]}, "input.0: a reference to an item"),
        (RESPONSES, {"input": [{"type": "function_call", **WIDE}] * 3}, "JSON values"),
        (RESPONSES, {"input": [CUT, {"type": "function_call", **WIDE}] * 3}, "JSON values"),
        (RESPONSES, {"tool_choice": {"type": "web_search"}}, "'web_search'"),
        (RESPONSES, {"include": ["message.output_text.logprobs"]}, "logprobs"),
    ],
)
async def test_what_is_wrong_or_unsupported_gets_a_400_that_names_it(protocol, fields, named):
    engine = Model("Hi.")
    response = await ask(engine, protocol, body(protocol, stream=True) | fields)
    assert response.status_code == 400
    assert named in response.json()["error"]["message"]
    assert engine.prompts == []


async def test_the_punctuation_in_a_string_counts_as_no_value():
    response = await ask(Model("Hi."), CHAT, body(CHAT, unknown='\\",[{' * 100_000))
    assert response.status_code == 200


SKY = {"type": "namespace", "name": "sky", "description": "Ask once.", "tools": TOOLS[RESPONSES]}
EMPTY, SAID = {"role": "user", "content": []}, {"role": "assistant", "content": "Said."}


def failing(content):
    return {"messages": saying({"type": "tool_result", "is_error": True, "content": content})}


def calling(arguments):
    return {"input": [CUT | {"arguments": arguments}]}


@pytest.mark.parametrize(
    ("protocol", "fields", "shown"),
    [
        (ANTHROPIC, {"system": "x-anthropic-billing-header: a\nBe brief."}, "system\nBe brief.<"),
        (ANTHROPIC, {"messages": [*QUESTION, SAID, EMPTY]}, "Said.<|im_end|>"),
        (RESPONSES, {"tools": [SKY]}, "About all of sky: Ask once."),
        (CHAT, {"messages": [*QUESTION, {"role": "assistant", "refusal": "No."}]}, "No."),
        (ANTHROPIC, failing("No such file."), "tool\nError: No such file.<"),
        (ANTHROPIC, failing("error 2"), "tool\nerror 2<"),
        (ANTHROPIC, failing([]), "tool\nError<"),
        (RESPONSES, calling(r'{"a": "\ud83c"}'), '"arguments": {"a": "\ufffd"}}'),
        *[(RESPONSES, calling(text), '"arguments": {}}') for text in ("", "[1]", "{a: 1}")],
    ],
)
async def test_no_part_of_a_request_is_dropped_or_misread(protocol, fields, shown):
    engine = Model("Hi.")
    await ask(engine, protocol, body(protocol) | fields)
    assert shown in engine.prompt


@pytest.mark.parametrize("protocol", [CHAT, RESPONSES])
async def test_a_call_that_the_token_limit_cut_can_come_back_as_history(protocol):
    said = call(city="Paris", notes=["été", "🌧"])
    engine, shown = Model(said), set()
    for limit in range(1, len(engine.tokenizer.encode(said))):
        request = body(protocol, tools=TOOLS[protocol], max_tokens=limit, max_output_tokens=limit)
        answer = (await ask(engine, protocol, request)).json()
        turn = answer["output"] if protocol == RESPONSES else [answer["choices"][0]["message"]]
        history = QUESTION + turn
        again = await ask(engine, protocol, {"input": history, "messages": history})
        assert again.status_code == 200, again.text
        shown |= set(re.findall(r'"arguments": (.*)}\n', engine.prompt))
    notes = ("[]", '["été"]', '["été", "🌧"]')
    assert shown == {"{}", '{"city": "Paris"}'} | {
        f'{{"city": "Paris", "notes": {whole}}}' for whole in notes
    }


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (r"a\ud83c", "a\ufffd"),
        (r"\uDF27a", "\ufffda"),
        (r"\ud83c\ud83c\udf27\udf27", "\ufffd🌧\ufffd"),
        (r"\\ud83c\udf27 \\\ud83c \ud7ff", "\\ud83c\ufffd \\\ufffd \ud7ff"),
    ],
)
def test_half_a_surrogate_pair_becomes_the_replacement_character(written, read):
    request = ResponsesRequest.read(f'{{"input": "{written}"}}'.encode())
    assert request.conversation().history[0].text == read


async def test_tools_are_refused_if_the_template_would_drop_them():
    template = '{% for m in messages %}{{ m.content }}{% endfor %}{# <tool_call> "arguments" #}'
    engine = Model("Hi.", tokenizer=for_chat(template=template))
    request = body(CHAT, tools=TOOLS[CHAT])
    assert "--chat-template" in (await ask(engine, CHAT, request)).json()["error"]["message"]
    assert (await ask(engine, CHAT, request, format="hermes")).status_code == 200


async def test_both_sdks_list_the_model():
    async with client_of(Model("Hi.", model="toy")) as client:
        theirs = anthropic.AsyncAnthropic(base_url=client.url, api_key="none")
        ours = openai.AsyncOpenAI(base_url=f"{client.url}/v1", api_key="none")
        assert [m.id for sdk in (theirs, ours) async for m in sdk.models.list()] == ["toy", "toy"]
        assert [(await sdk.models.retrieve("a/b")).id for sdk in (theirs, ours)] == ["toy", "toy"]


async def test_metrics_count_requests_and_tokens():
    async def figures():
        page = (await client.get("/metrics")).text
        return {(s.name, *s.labels.values()): s.value for f in families(page) for s in f.samples}

    engine = Model("It is sunny.")
    async with client_of(engine) as client:
        before = await figures()
        await client.post(PATHS[CHAT], json=body(CHAT))
        added = {key: value - before.get(key, 0) for key, value in (await figures()).items()}
    assert added["streamkit_requests_total", CHAT, "200"] == 1
    assert added["streamkit_turns_total", "stop"] == 1
    assert added["streamkit_tokens_total", "prompt"] == len(engine.prompts[0])
    assert added["streamkit_tokens_total", "output"] == len(engine.tokenizer.encode("It is sunny."))


async def shout(events):
    async for event in events:
        yield Text(event.text.upper()) if isinstance(event, Text) else event


async def test_the_app_can_be_mounted_and_given_stages():
    inner = create_app(Model("quiet"), stages=[shout], api_key="k")
    async with (
        listening(Starlette(routes=[Mount("/llm", inner)])) as url,
        httpx2.AsyncClient(base_url=f"{url}/llm") as client,
    ):
        answer = await client.post(PATHS[CHAT], json=body(CHAT), headers={"x-api-key": "k"})
        assert answer.json()["choices"][0]["message"]["content"] == "QUIET"
        statuses = [(await client.get(path)).status_code for path in ("/health", "/v1/models")]
        assert statuses == [200, 401]


def test_a_stage_that_does_not_fit_fails_at_start_up():
    with pytest.raises(StageMismatchError):
        create_app(Model("Hi."), stages=[encode_sse()])
