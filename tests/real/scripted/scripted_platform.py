"""Lets the official vLLM wheel start with no device and no kernels."""

from vllm.platforms.cpu import CpuPlatform


class NoDevice(CpuPlatform):
    @classmethod
    def import_kernels(cls):
        pass

    @classmethod
    def check_and_update_config(cls, vllm_config):
        vllm_config.scheduler_config.async_scheduling = False
