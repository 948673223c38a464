"""Prometheus metrics. They are in the default registry, beside those of a vLLM in this process."""

import os
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client import generate_latest as _exposition
from prometheus_client.multiprocess import MultiProcessCollector

from streamkit.events import Diagnostic, Finish, Start, Usage

REQUESTS = Counter("streamkit_requests", "Requests to a model route", ["protocol", "status"])
OPEN_REQUESTS = Gauge("streamkit_open_requests", "Requests in hand", multiprocess_mode="livesum")
_TURNS = Counter("streamkit_turns", "Engine requests, by how they ended", ["ending"])
_TOKENS = Counter("streamkit_tokens", "Tokens; the prompt's include the cached", ["kind"])
_DIAGNOSTICS = Counter("streamkit_diagnostics", "Recoveries from odd model output", ["code"])
_FIRST_TOKEN = Histogram(
    "streamkit_first_token_seconds",
    "From an engine request to its start",
    buckets=(0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 120),
)


def exposition() -> bytes:
    """The page at /metrics. Several workers share their figures through a folder."""
    if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        return _exposition(REGISTRY)
    registry = CollectorRegistry()
    MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return _exposition(registry)


def count_diagnostic(diagnostic: Diagnostic) -> None:
    """For `serialize`'s `on_diagnostic`."""
    _DIAGNOSTICS.labels(diagnostic.code).inc()


async def measured(source: AsyncGenerator[Any, None]) -> AsyncGenerator[Any, None]:
    """Pass an engine's stream on, and count it once it is over."""
    began, ending, usage, count = time.monotonic(), "aborted", Usage(), 0
    try:
        async with aclosing(source):
            async for item in source:
                if type(item) is list:
                    count += len(item)
                elif isinstance(item, Start):
                    _FIRST_TOKEN.observe(time.monotonic() - began)
                    usage = Usage(item.prompt_tokens, 0, item.cached_tokens)
                elif isinstance(item, Finish):
                    ending, usage = item.reason, item.usage or usage
                yield item
    except Exception:
        ending = "error"
        raise
    finally:
        _TURNS.labels(ending).inc()
        _TOKENS.labels("prompt").inc(usage.prompt_tokens)
        _TOKENS.labels("cached").inc(usage.cached_tokens)
        _TOKENS.labels("output").inc(usage.output_tokens or count)
