"""A small tokenizer and chat template, so that tests of engines and servers download nothing."""

from contextlib import aclosing, asynccontextmanager
from functools import cache

import httpx2
from serving import listening
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from streamkit.engines import Replay
from streamkit.server.app import create_app

TEMPLATE = """\
{% if tools %}<|im_start|>tools
{{ tools | tojson }}<|im_end|>
{% endif %}
{% if reasoning_effort %}<|im_start|>effort
{{ reasoning_effort }}<|im_end|>
{% endif %}
{% for message in messages %}
<|im_start|>{{ message.role }}
{% if message.reasoning_content %}<think>{{ message.reasoning_content }}</think>{% endif %}
{{ message.content -}}
{% for call in message.tool_calls %}
<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>
{%- endfor %}
<|im_end|>
{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking is false %}<think></think>{% endif %}
{% endif %}"""

SPECIALS = ["<|im_start|>", "<|im_end|>"]
_CORPUS = ["What is the weather in Paris? It is sunny, the tool says. name arguments city"]


def byte_level():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return _trained(tokenizer, pre_tokenizers.ByteLevel.alphabet())


def sentence_piece():
    """Puts a space before the first word only, as Llama 2's and Mistral's do."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    tokenizer.decoder = decoders.Metaspace(prepend_scheme="first")
    return _trained(tokenizer, [chr(code) for code in range(10, 127)])


def for_chat(backend=None, template=TEMPLATE):
    """The transformers tokenizer that a server needs."""
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast(
        tokenizer_object=backend or byte_level(), chat_template=template, eos_token="<|im_end|>"
    )


shared_tokenizer = cache(for_chat)


class Model(Replay):
    """Says its turns, and keeps what it was asked."""

    def __init__(self, *turns, tokenizer=None, **options):
        super().__init__(tokenizer or shared_tokenizer(), *turns, **options)
        self.prompts, self.samplings, self.running = [], [], 0

    @property
    def prompt(self):
        return self.tokenizer.decode(self.prompts[-1])

    async def generate(self, prompt, sampling):
        self.prompts.append(prompt)
        self.samplings.append(sampling)
        self.running += 1
        try:
            async with aclosing(self.items(prompt, sampling)) as items:
                async for item in items:
                    yield item
        finally:
            self.running -= 1

    def items(self, prompt, sampling):
        return super().generate(prompt, sampling)


@asynccontextmanager
async def client_of(engine, **options):
    """An HTTP client of a server on `engine`, with the server's `url`."""
    async with (
        listening(create_app(engine, **options)) as url,
        httpx2.AsyncClient(base_url=url, timeout=30, verify=False) as client,
    ):
        client.url = url
        yield client


def _trained(tokenizer, alphabet):
    trainer = trainers.BpeTrainer(
        special_tokens=SPECIALS, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(_CORPUS, trainer)
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    return tokenizer
