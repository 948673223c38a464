"""Print the installed vLLM's requirements, leaving out torch and those that only a GPU needs."""

from importlib.metadata import requires

GPU_ONLY = (
    "torch", "pynv", "flashinfer", "tilelang", "nvidia", "nvtx", "fastsafe", "instanttensor",
    "quack", "tokenspeed", "humming",
)  # fmt: skip

for line in requires("vllm"):
    if "extra ==" not in line and not line.lower().startswith(GPU_ONLY):
        print(line)
