"""The official vLLM with only the model replaced: each request plays a list of token ids.

Each new request reads the JSON file that SCRIPT_FILE names. It plays `turns[n]`, where n is how
often the token `cue` is in its prompt, and starts over at the end. A step takes `delay` seconds.
Grammar masks are not applied.
"""

import json
import os
import time
from concurrent.futures import Future
from pathlib import Path

import torch
from vllm.v1 import kv_cache_interface as kv
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.executor.abstract import Executor
from vllm.v1.outputs import ModelRunnerOutput


class Scripted(Executor):
    def _init_executor(self):
        self.live = {}  # request id: (prompt length, ids to play)
        self.delay = 0

    def check_health(self):
        pass

    def collective_rpc(self, method, timeout=None, args=(), kwargs=None, non_block=False):
        if method == "get_kv_cache_layer_configs":
            spec = kv.AttentionSpec(block_size=16, num_kv_heads=1, head_size=8, dtype=torch.float16)
            manager = kv.ManagerConfig(FullAttentionManager, FullAttentionManager.Params())
            return [{"layers.0.attn": kv.KVCacheLayerConfig(manager, spec)}]
        return {
            "get_supported_tasks": [("generate",)],
            "get_supported_kv_cache_layouts": [["LBHNC"]],
            "determine_available_memory": [16 << 20],
            "compile_or_warm_up_model": [],
        }.get(method, [None])

    def execute_model(self, step, non_block=False):
        for request_id in step.finished_req_ids:
            self.live.pop(request_id, None)
        cached = step.scheduled_cached_reqs
        computed = dict(zip(cached.req_ids, cached.num_computed_tokens, strict=True))
        for new in step.scheduled_new_reqs:
            self.live[new.req_id] = len(new.prompt_token_ids), self._turn(new.prompt_token_ids)
            computed[new.req_id] = new.num_computed_tokens
        sampled = []
        for request_id, count in step.num_scheduled_tokens.items():
            prompt_length, ids = self.live[request_id]
            at = computed[request_id] + count - prompt_length  # negative during prefill
            sampled.append([ids[at % len(ids)]] if at >= 0 else [])
        time.sleep(self.delay)
        output = ModelRunnerOutput(
            req_ids=list(step.num_scheduled_tokens), sampled_token_ids=sampled
        )
        if not non_block:
            return output
        future = Future()
        future.set_result(output)
        return future

    def _turn(self, prompt):
        script = json.loads(Path(os.environ["SCRIPT_FILE"]).read_text())
        self.delay, turns = script["delay"], script["turns"]
        return turns[min(prompt.count(script["cue"]), len(turns) - 1)]
