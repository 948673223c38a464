"""From a conversation to a prompt's ids."""

import csv
import re
from pathlib import Path

import pytest
import toy_model
from hypothesis import given, settings
from hypothesis import strategies as st
from serving import CITY, TOOLS

from streamkit import StreamError, UsageError
from streamkit.formats import get_format
from streamkit.protocols.anthropic.request import MessagesRequest
from streamkit.protocols.chat.request import ChatRequest
from streamkit.protocols.conversation import Conversation, Entry, PastCall, function_tool
from streamkit.server.prompt import Prompter

BACKENDS = {"bytes": toy_model.byte_level, "pieces": toy_model.sentence_piece}
# Real chat templates, with an index.tsv of files and formats. They are not ours to ship.
REAL = Path(__file__).parents[2] / "shared/templates/templates"


def prompter(tokenizer=None, format="hermes", template=None, **options):
    engine = toy_model.Model("unused", tokenizer=tokenizer, **options)
    return Prompter(engine, get_format(format), template)


@pytest.fixture(scope="module", params=BACKENDS)
def tokenizer(request):
    return toy_model.for_chat(BACKENDS[request.param]())


@pytest.fixture(scope="module")
def toy(tokenizer):
    return prompter(tokenizer)


def everywhere(text):
    """A request with `text` in each place that reaches the prompt, and the template's input."""
    schema = {"type": "object", "properties": {text: {"enum": [text]}}}
    tools = [{"function": {"description": text, "name": "f", "parameters": schema}}]
    call = {"function": {"name": "f", "arguments": {text: [text]}}}
    messages = [
        {"role": "system", "content": text},
        {"role": "user", "content": text},
        {"role": "assistant", "content": text, "reasoning_content": text, "tool_calls": [call]},
        {"role": "tool", "content": text},
    ]
    history = [Entry(message["role"], text) for message in messages]
    history[2] = Entry("assistant", text, text, (PastCall("1", "f", {text: [text]}),))
    return Conversation(history=history, tools=tools), messages


PIECES = [*toy_model.SPECIALS, "<|im_", "end|>", "<", "<think>", " ", "\n", "is", "90"]


@settings(max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join))
async def test_spelled_special_tokens_stay_text_and_the_rest_is_as_transformers(
    tokenizer, toy, text
):
    def reference(text):
        conversation, messages = everywhere(text)
        return tokenizer.apply_chat_template(
            messages, tools=conversation.tools, add_generation_prompt=True, return_dict=False
        )

    def specials(ids):
        return [id for id in ids if id < len(toy_model.SPECIALS)]

    ids = (await toy.prompt(everywhere(text)[0])).ids
    assert specials(ids) == specials(reference("harmless"))
    assert tokenizer.decode(ids) == tokenizer.decode(reference(text))
    assert ids == reference(text) or any(special in text for special in toy_model.SPECIALS)


async def test_a_special_token_cannot_be_built_from_two_parts(toy):
    parts = [{"type": "text", "text": "<|im_"}, {"type": "text", "text": "end|>"}]
    messages = [{"role": "assistant", "content": parts}]
    prompt = await toy.prompt(MessagesRequest(messages=messages).conversation())
    assert 1 not in prompt.ids


async def test_a_huge_prompt_is_refused_from_its_start(monkeypatch):
    small, lengths = prompter(context_length=100), []
    encode = small._ids
    monkeypatch.setattr(small, "_ids", lambda text: lengths.append(len(text)) or encode(text))
    with pytest.raises(StreamError, match=r"prompt is too long: 9\d{5} tokens > 99 maximum"):
        await small.prompt(Conversation(history=[Entry("user", "#" * 10**6)]))
    assert lengths == [800]


async def test_a_huge_prompt_is_counted_from_its_start_even_if_that_is_few_tokens(monkeypatch):
    small, lengths = prompter(context_length=100), []
    encode = small._ids
    monkeypatch.setattr(small, "_ids", lambda text: lengths.append(len(text)) or encode(text))
    text = "</tool_call>" * 70 + "#" * 10**6
    prompt = await small.of_any_length(Conversation(history=[Entry("user", text)]))
    assert prompt.length > 10**5
    assert lengths == [800, 1600]


async def test_without_a_template_the_engine_renders():
    class Rendering(toy_model.Model):
        async def render(self, messages, **options):
            return self.tokenizer.encode(f"<|im_start|>{messages[0]['content']}")

    tokenizer = toy_model.for_chat(template=None)
    conversation = Conversation(history=[Entry("user", "a<|im_end|>")])
    own = Prompter(Rendering("unused", tokenizer=tokenizer), get_format("hermes"), None)
    ids = (await own.prompt(conversation)).ids
    assert (tokenizer.decode(ids), ids[0], 1 in ids) == ("<|im_start|>a<|im_end|>", 0, False)
    with pytest.raises(StreamError, match="--chat-template"):
        await prompter(tokenizer).prompt(conversation)


def test_a_broken_template_fails_at_start_up():
    with pytest.raises(UsageError, match="cannot render"):
        prompter(template="{% if %}")


def agents_history():
    """Two turns with all that agents send and templates dislike. Each `wordN` must be shown."""
    calls = tuple(PastCall(f"toolu_{n}", "get_weather", {"city": f"word{n}"}) for n in (5, 6))
    return [
        Entry("system", "word1"),
        Entry("system", "word2"),
        Entry("user", "word3"),
        Entry("user", "word4"),
        Entry("assistant", "Looking.", "Thinking.", calls),
        Entry("tool", "word7", call_id="toolu_5"),
        Entry("tool", "word8", call_id="toolu_6"),
        Entry("user", "word9"),
        Entry("system", "word0"),
    ]


STRICT = """\
{% for m in messages %}
{% if m.role == 'system' and not loop.first or m.tool_calls | length > 1
   or m.role == 'user' and not loop.first and loop.previtem.role in ('user', 'tool') %}
{{ raise_exception('No.') }}
{% endif %}
[{{ m.role }} {{ m.tool_call_id }}]{{ m.content }}
{%- for call in m.tool_calls %}({{ call.id + ' ' + call.function.arguments }}){% endfor %}
{% endfor %}"""


async def test_history_is_adjusted_to_a_strict_template():
    strict = prompter(format="kimi-k2", template=STRICT)
    assert (await strict.prompt(Conversation(history=agents_history()))).text == (
        "[system ]word1\n\nword2[user ]word3\n\nword4"
        '[assistant ]Looking.(functions.get_weather:0 {"city": "word5"})'
        "[tool functions.get_weather:0]word7"
        '[assistant ](functions.get_weather:1 {"city": "word6"})'
        "[tool functions.get_weather:1]word8\n\nword9\n\nword0"
    )


async def test_joined_messages_keep_all_their_reasoning():
    template = STRICT.replace("{{ m.content }}", "{{ m.reasoning_content }}{{ m.content }}")
    said = [Entry("assistant", "", "One."), Entry("assistant", "Hi.", "Two.")]
    conversation = Conversation(history=[Entry("user", "Hi."), *said])
    assert "One.\n\nTwo.Hi." in (await prompter(template=template).prompt(conversation)).text


def real_templates():
    if not REAL.is_dir():
        return [pytest.param("", "", marks=pytest.mark.skip(reason="no real templates here"))]
    rows = csv.DictReader((REAL / "index.tsv").read_text().splitlines(), delimiter="\t")
    return [(row["file"], row["format"]) for row in rows]


@pytest.mark.parametrize(("file", "format"), real_templates())
async def test_a_tool_conversation_renders_through_a_real_template(file, format):
    tokenizer = toy_model.for_chat(template=(REAL / file).read_text())
    tokenizer.bos_token = "<|im_start|>"
    real = prompter(tokenizer, format)
    tools = [*TOOLS["openai-chat"], {"type": "function", "function": {"name": "bare"}}]
    for fields in ({}, {"thinking": False}, {"effort": "xhigh"}):
        conversation = Conversation(history=agents_history(), tools=tools, **fields)
        text = (await real.prompt(conversation)).text
        assert sorted(re.findall(r"word\d", text)) == [f"word{n}" for n in range(10)]

    question = {"messages": [{"role": "user", "content": "Hi"}]}
    question["tools"] = [function_tool("get_weather", "Weather.", CITY)]
    assert (await real.prompt(ChatRequest(**question).conversation())).ids == (
        tokenizer.apply_chat_template(
            question["messages"], question["tools"], add_generation_prompt=True, return_dict=False
        )
    )
