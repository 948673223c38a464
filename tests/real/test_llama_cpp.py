"""The upstream engine before a real llama.cpp. It runs if llama-server is on the PATH."""

import json
import shutil
from pathlib import Path

import openai
import pytest
from harness import scripted_only
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from serving import process, serve
from transformers import AutoTokenizer

from streamkit import Control
from streamkit.engines import Sampling, connect

pytestmark = [
    scripted_only,  # it uses no vLLM, so once is enough
    pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama-server"),
]

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def write_gguf(path):
    import gguf

    folder = Path(snapshot_download(SMOL, allow_patterns=["*.json", "*.safetensors"]))
    config = json.loads((folder / "config.json").read_text())
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    controls = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    kinds = gguf.TokenType
    writer.add_token_types(
        [kinds.CONTROL if id in controls else kinds.NORMAL for id in range(len(vocabulary))]
    )
    writer.add_token_merges(merges)
    writer.add_eos_token_id(config["eos_token_id"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        if count := heads.get(name.split(".")[-2]):  # llama.cpp interleaves the rotary halves
            tensor = tensor.view(count, 2, -1, tensor.shape[1]).transpose(1, 2).flatten(0, 2)
        values = tensor.half() if tensor.ndim == 2 else tensor.float()
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), values.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    write_gguf(folder / "smol.gguf")
    command = ["llama-server", "--model", folder / "smol.gguf", "--ctx-size", 512, "--threads", 1]
    with process([*command, "--parallel", 1], folder / "log") as server:
        yield server
    (folder / "smol.gguf").unlink()


async def test_split_characters_and_control_tokens_arrive(llama):
    engine = await connect(llama.url, AutoTokenizer.from_pretrained(SMOL))
    forced = Sampling(extra={"grammar": 'root ::= "a🌧北" <[1]> "b"'})
    *items, finish = [item async for item in engine.generate([1, 520, 9531, 198], forced)]
    assert "".join(item for item in items if isinstance(item, str)) == "a🌧北<|im_start|>b"
    assert [item for item in items if isinstance(item, Control)] == ["<|im_start|>"]
    assert (finish.reason, engine.context_length) == ("stop", 512)


def test_the_server_answers_from_it(llama, tmp_path):
    def ask(question, **options):
        messages = [{"role": "user", "content": question}]
        with chat.stream(model="m", messages=messages, temperature=0, **options) as stream:
            return "".join(event.delta for event in stream if event.type == "content.delta")

    with serve(SMOL, "--upstream", llama.url, "--format", "hermes", log=tmp_path / "log") as server:
        chat = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none").chat.completions
        assert ask("What is the capital of France?") == "The capital of France is Paris."
        assert ask("What is the capital of France?", stop=" of") == "The capital"
        with pytest.raises(openai.BadRequestError, match=r"tokens > 511 maximum"):
            ask("la " * 600)
        with pytest.raises(openai.BadRequestError, match="cannot enforce"):
            ask("Hi", extra_body={"response_format": {"type": "json_object"}})
