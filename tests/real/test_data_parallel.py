"""vLLM's own scaling, through the flags that `streamkit serve` passes on."""

import asyncio
import re

import httpx2
from harness import ENGINE_FLAGS, MODEL, scripted_only
from serving import PATHS, body, serve


@scripted_only
async def test_two_data_parallel_engines_share_the_requests(script, tmp_path):
    script("It is sunny. " * 10, delay=0.01)
    with serve(MODEL, *ENGINE_FLAGS, "--data-parallel-size", 2, log=tmp_path / "log") as server:
        async with httpx2.AsyncClient(base_url=server.url, timeout=60) as client:
            asking = [client.post(PATHS["anthropic"], json=body("anthropic")) for _ in range(12)]
            answers = await asyncio.gather(*asking)
            metrics = (await client.get("/metrics")).text
    assert {answer.json()["content"][0]["text"] for answer in answers} == {"It is sunny. " * 10}
    tokens = re.findall(r"vllm:generation_tokens_total\{.*\} (.*)", metrics)
    assert [float(count) > 0 for count in tokens] == [True, True]
