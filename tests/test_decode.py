from random import Random

import pytest
import toy_model
from replies import TOOLS, reader, summary, tokenizer_for
from tokenizers import Tokenizer, decoders, models

from streamkit import Control, Decoding, StageMismatchError, StreamError, Turn, UsageError
from streamkit.stages import decode
from streamkit.vocabulary import vocabulary_of

TEXTS = ["Hello, wörld 🌧️ 東京\n", " leading space", "a\ufffdb", "👩🏽‍💻<|im_end|> next"]


def byte_fallback():
    """The decoder of Llama 2 and Mistral 7B."""
    pieces = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "▁a", "a", "b", "\ufffd"]
    vocabulary = {piece: id for id, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", "a")], byte_fallback=True))
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    tokenizer.add_special_tokens(["<|im_end|>"])
    return tokenizer


def text_of(tokenizer, steps, **options):
    return "".join(
        item for item in decode(tokenizer, **options).run(steps) if isinstance(item, str)
    )


@pytest.mark.parametrize("make", [toy_model.byte_level, toy_model.sentence_piece, byte_fallback])
@pytest.mark.parametrize("text", TEXTS)
def test_it_equals_decoding_the_whole(make, text):
    tokenizer = make()
    ids = tokenizer.encode("▁" + text.replace(" ", "▁") if make is byte_fallback else text).ids
    whole = tokenizer.decode(ids, skip_special_tokens=False)
    assert text_of(tokenizer, [[id] for id in ids]) == text_of(tokenizer, [tuple(ids)]) == whole


@pytest.mark.parametrize("make", [toy_model.byte_level, toy_model.sentence_piece])
def test_any_ids_decode_as_the_tokenizer_has_it(make):
    tokenizer, random = make(), Random(0)
    for _ in range(500):
        ids = random.choices(range(tokenizer.get_vocab_size()), k=random.randint(1, 12))
        assert text_of(tokenizer, [ids]) == tokenizer.decode(ids, skip_special_tokens=False)


def test_a_cut_character_spoils_only_its_own_bytes():
    tokenizer = byte_fallback()
    assert text_of(tokenizer, [tokenizer.encode("é🌧").ids[:-1]]) == "é\ufffd\ufffd\ufffd"


def test_a_prefilled_reply_keeps_its_first_space():
    tokenizer = toy_model.sentence_piece()
    ids = tokenizer.encode("weather").ids
    assert text_of(tokenizer, [ids]) == "weather"
    assert text_of(tokenizer, [ids], continues=True) == " weather"


def test_a_transformers_tokenizer_works_and_is_set_up_once():
    tokenizer = toy_model.for_chat()
    assert text_of(tokenizer, [tokenizer.encode(TEXTS[0])]) == TEXTS[0]
    assert vocabulary_of(tokenizer) is vocabulary_of(tokenizer)


def test_a_pure_python_tokenizer_works():
    from transformers import CanineTokenizer

    assert text_of(CanineTokenizer(), [[ord(char)] for char in "a é"]) == "a é"


def test_a_spelled_control_token_is_content():
    tokenizer = tokenizer_for("inkling")
    real = tokenizer.encode("<|content_text|>").ids
    spelled = [id for char in "<|end_message|>" for id in tokenizer.encode(char).ids]
    items = list(decode(tokenizer).run([real, spelled]))
    assert [type(item) for item in items[:3]] == [Decoding, Control, str]
    events = reader(Turn("inkling", tools=TOOLS), tokenizer).run([real, spelled])
    assert summary(events)["text"] == "<|end_message|>"


def test_control_tokens_show_only_inside_strings():
    tokenizer = tokenizer_for("hermes")
    call = (
        '<tool_call>{"name": "edit", "arguments": {"path": "<|im_end|></tool_call>"}}</tool_call>'
    )
    ids = tokenizer.encode(f"a<|im_start|>b{call}<|im_end|>").ids
    got = summary(reader(Turn("hermes", tools=TOOLS), tokenizer).run([ids]))
    assert got["text"] == "ab"
    assert got["calls"][0]["arguments"] == {"path": "<|im_end|></tool_call>"}
    no_tools = summary(reader(Turn("hermes"), tokenizer).run([ids]))
    assert no_tools["text"] == 'ab{"name": "edit", "arguments": {"path": ""}}'


@pytest.mark.parametrize("id", [-1, 10**6, 2**70])
def test_an_id_outside_the_vocabulary_is_named(id):
    with pytest.raises(StreamError, match=f"Token id {id} is not in the tokenizer's vocabulary"):
        text_of(toy_model.byte_level(), [[5], [id]])


@pytest.mark.parametrize("item", ["text", b"bytes", 5, ["a"], [1.5]])
def test_other_items_are_refused(item):
    with pytest.raises(StageMismatchError, match="lists of token ids"):
        text_of(toy_model.byte_level(), [item])


def test_a_model_name_is_no_tokenizer():
    with pytest.raises(UsageError, match="from_pretrained"):
        decode("gpt2")
