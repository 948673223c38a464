"""The three set-ups of vLLM that the tests run on, and what they share."""

import json
import os

import pytest
from transformers import AutoTokenizer

TIER = os.environ["STREAMKIT_TIER"]
MODEL = "ibm-granite/granite-4.0-350m"

os.environ.update(
    VLLM_NO_USAGE_STATS="1", DO_NOT_TRACK="1", VLLM_HOST_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo"
)
if TIER == "cpu":
    os.environ.update(VLLM_CPU_OMP_THREADS_BIND="nobind", OMP_NUM_THREADS="1")

_FLAGS = {
    "scripted": "--distributed-executor-backend scripted_executor.Scripted --dtype float32 "
    "--max-model-len 32768",
    "cpu": "--dtype float32 --max-model-len 2048 --kv-cache-memory-bytes 536870912 "
    "--gpu-memory-utilization 0.1",
    "gpu": "--max-model-len 2048 --gpu-memory-utilization 0.3",
}
ENGINE_FLAGS = f"{_FLAGS[TIER]} --max-num-seqs 8 --enforce-eager".split()

scripted_only = pytest.mark.skipif(TIER != "scripted", reason="needs the scripted model")
model_only = pytest.mark.skipif(TIER == "scripted", reason="needs a real model")


class Script:
    def __init__(self, path):
        self.path = path
        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self("Hello.")

    def __call__(self, *turns, delay=0, ends=True):
        """Say `turns[n]` after n tool results. Unless it `ends`, a turn repeats for ever."""
        tokenizer = self.tokenizer
        end = [tokenizer.eos_token_id] if ends else []
        ids = [tokenizer.encode(turn, add_special_tokens=False) + end for turn in turns]
        cue = tokenizer.convert_tokens_to_ids("<tool_response>")
        self.path.write_text(json.dumps({"turns": ids, "cue": cue, "delay": delay}))
        return ids[0]
