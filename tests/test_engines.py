"""Replay and recordings. tests/real has the tests of real engines."""

import sys
from importlib.resources import files

import anyio
import pytest
import toy_model
import trio
import trio.testing

from streamkit import Control, Decoding, Finish, Start, StreamError, Usage, UsageError
from streamkit.engines import Recording, Replay, Sampling, VLLMEngine, record
from streamkit.stages import decode

TOKENIZER = toy_model.byte_level()
TEXT = "<think>Rain 🌧?</think>It is sunny in 北京.<|im_start|>"
IDS = TOKENIZER.encode(TEXT).ids


async def items_of(stream):
    return [item async for item in stream]


def ids_in(items):
    return [id for item in items if isinstance(item, list) for id in item]


def text_of(recording):
    return "".join(chunk for chunk in recording.chunks() if isinstance(chunk, str))


@pytest.fixture
async def recorded(tmp_path):
    path = tmp_path / "turn.jsonl"
    stream = Replay(TOKENIZER, TEXT).generate([1, 2, 3])
    await items_of(record(stream, path, TOKENIZER, model="toy", prompt="x" * 500 + "assistant\n"))
    return path


async def test_a_text_is_played_token_by_token():
    items = await items_of(Replay(TOKENIZER, TEXT).generate([1, 2]))
    assert items == [Start(2), *([id] for id in IDS), Finish("stop", Usage(2, len(IDS)))]


async def test_turns_take_turns():
    engine = Replay(TOKENIZER, "a", "b")
    said = [TOKENIZER.decode(ids_in(await items_of(engine.generate()))) for _ in range(3)]
    assert said == ["a", "b", "a"]


@pytest.mark.parametrize(("limit", "context_length"), [(3, None), (None, 5), (100, 5)])
async def test_the_token_limit_and_the_context_cut_a_turn(limit, context_length):
    engine = Replay(TOKENIZER, TEXT, context_length=context_length)
    items = await items_of(engine.generate([1, 2], Sampling(max_tokens=limit)))
    assert (ids_in(items), items[-1]) == (IDS[:3], Finish("length", Usage(2, 3)))


async def test_a_prompt_that_fills_the_context_is_refused_before_the_start():
    with pytest.raises(StreamError, match="prompt is too long: 5 tokens > 4 maximum") as refusal:
        await anext(Replay(TOKENIZER, TEXT, context_length=5).generate([1] * 5))
    assert (refusal.value.status, refusal.value.code) == (400, "context_length_exceeded")


@pytest.mark.parametrize(("pace", "seconds"), [(None, 7), (4, 0.5)])
def test_a_recording_keeps_its_timing_unless_paced(pace, seconds):
    data = b'{"streamkit_recording":1}\n{"at":2,"ids":[5,6]}\n{"at":7,"finish":{}}'
    engine = Replay(TOKENIZER, Recording.parse(data), pace=pace)

    async def elapsed_on_a_virtual_clock():
        await items_of(engine.generate())
        return anyio.current_time()

    clock = trio.testing.MockClock(autojump_threshold=0)
    assert trio.run(elapsed_on_a_virtual_clock, clock=clock) == seconds


async def test_a_recording_replays_the_same_stream(recorded):
    original = await items_of(Replay(TOKENIZER, TEXT).generate([1, 2, 3]))
    assert await items_of(Replay(TOKENIZER, Recording.load(recorded)).generate()) == original


@pytest.mark.parametrize("tokenizer", [TOKENIZER, toy_model.sentence_piece()])
async def test_a_recording_is_read_without_its_tokenizer(tokenizer, tmp_path):
    text = TEXT if tokenizer is TOKENIZER else "It is<|im_start|> sunny in Paris"
    await items_of(record(Replay(tokenizer, text).generate(), tmp_path / "r", tokenizer))
    recording = Recording.load(tmp_path / "r")
    decoding, *chunks = recording.chunks()
    assert text_of(recording) == text
    assert [chunk for chunk in chunks if isinstance(chunk, Control)] == ["<|im_start|>"]
    assert decoding == Decoding(frozenset(toy_model.SPECIALS), len(tokenizer.encode(text).ids))


async def test_a_recording_has_what_decode_gives_for_broken_characters(tmp_path):
    half = TOKENIZER.encode("🌧").ids[:2]
    steps = [half, TOKENIZER.encode("<|im_start|>It").ids, half, Finish()]

    async def source():
        for step in steps:
            yield step

    await items_of(record(source(), tmp_path / "r", TOKENIZER))
    decoded = [chunk for chunk in decode(TOKENIZER).run(steps) if isinstance(chunk, str)]
    assert (
        text_of(Recording.load(tmp_path / "r")) == "".join(decoded) == "\ufffd<|im_start|>It\ufffd"
    )


def test_only_the_prompts_tail_is_kept(recorded):
    assert Recording.load(recorded).header.prompt_tail == "x" * 190 + "assistant\n"


async def test_a_stream_of_text_is_recorded_and_replayed_as_ids(tmp_path):
    async def source():
        for item in (Start(1), "Rain ", "🌧", Control("<|im_start|>"), Finish()):
            yield item

    await items_of(record(source(), tmp_path / "r", TOKENIZER))
    items = await items_of(Replay(TOKENIZER, Recording.load(tmp_path / "r")).generate())
    assert TOKENIZER.decode(ids_in(items), skip_special_tokens=False) == "Rain 🌧<|im_start|>"


async def test_a_failure_is_recorded_and_replayed(tmp_path):
    async def source():
        yield Start(1)
        raise StreamError("Overloaded.", status=503)

    with pytest.raises(StreamError):
        await items_of(record(source(), tmp_path / "r", TOKENIZER))
    with pytest.raises(StreamError, match="Overloaded") as failure:
        await items_of(Replay(TOKENIZER, Recording.load(tmp_path / "r")).generate())
    assert failure.value.status == 503


def test_a_cut_recording_never_ends_in_success(recorded):
    lines = recorded.read_bytes().splitlines()
    with pytest.raises(StreamError, match="stops before its stream ended"):
        text_of(Recording.parse(b"\n".join(lines[:-1])))


def test_a_byte_order_mark_crlf_and_blank_lines_do_not_matter(recorded):
    saved = b"\xef\xbb\xbf\r\n" + recorded.read_bytes().replace(b"\n", b"\r\n \r\n")
    assert Recording.parse(saved) == Recording.load(recorded)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "line 1"),
        ('{"streamkit_recording":1}'.encode("utf-16"), "not UTF-8.*UTF-16"),
        ('{"streamkit_recording":1}'.encode("utf-16-be"), "not UTF-8.*UTF-16"),
        (b'{"model":"m"}', "streamkit_recording"),
        (b'{"streamkit_recording":2,"model":[]}', "version 2"),
        (b'{"streamkit_recording":1}\n\n{"ids":["a"]}', r"line 3: Expected `int`"),
    ],
)
def test_a_bad_recording_is_refused_by_cause(data, cause):
    with pytest.raises(UsageError, match=cause):
        Recording.parse(data)


def test_the_shipped_recording_holds_a_call():
    recording = Recording.parse((files("streamkit.cli") / "recorded.jsonl").read_bytes())
    assert '{"name": "get_weather", "arguments": {"city": "Paris"}}' in text_of(recording)


def test_without_vllm_the_message_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm", None)
    with pytest.raises(UsageError, match=r"pip install '.\[vllm\]'"):
        VLLMEngine.from_model("any")
