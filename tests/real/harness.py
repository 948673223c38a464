"""The three set-ups of vLLM that the tests run on, and what they share."""

import asyncio
import json
import os

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families
from serving import PATHS, body, call, tool_loop
from transformers import AutoTokenizer

TIER = os.environ["STREAMKIT_TIER"]
MODEL = "ibm-granite/granite-4.0-350m"
END = 100257  # its end-of-text token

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


PARIS, ROME = ("get_weather", {"city": "Paris"}), ("get_weather", {"city": "Rome"})
every_protocol = pytest.mark.parametrize("protocol", PATHS)
streamed_and_whole = pytest.mark.parametrize("stream", [True, False])


async def check_tool_loop(script, protocol, url, stream, key="none"):
    """The scripted model thinks and makes two calls; a real one, unforced, makes one."""
    script(f"<think>Two.</think>{call(city='Paris')}\n{call(city='Rome')}", "Sunny, 21 degrees.")
    calls, answer = await tool_loop(protocol, url, stream, key)
    assert calls == ([PARIS, ROME] if TIER == "scripted" else [PARIS])
    assert "21" in answer


async def figure(url, name, key="none"):
    """The sum of a metric's samples."""
    async with httpx2.AsyncClient(headers={"authorization": f"Bearer {key}"}) as client:
        families = text_string_to_metric_families((await client.get(f"{url}/metrics")).text)
    return sum(s.value for family in families for s in family.samples if s.name == name)


async def check_disconnect_aborts(script, url, engine_url, stream, key="none"):
    """vLLM's scheduler drops the request, and does not count it as finished."""

    async def running(count):
        async with asyncio.timeout(60):
            while await figure(engine_url, "vllm:num_requests_running", key) != count:
                await asyncio.sleep(0.02)

    script("la ", ends=False, delay=0.01)
    finished = await figure(engine_url, "vllm:request_success_total", key)
    request = body("openai-chat", "Count to 500.", stream=stream, logit_bias={END: -100})
    async with httpx2.AsyncClient(headers={"authorization": f"Bearer {key}"}, timeout=60) as client:
        asking = asyncio.create_task(client.post(url + PATHS["openai-chat"], json=request))
        await running(1)
        asking.cancel()
        await running(0)
    assert await figure(engine_url, "vllm:request_success_total", key) == finished
