"""vLLM's Prometheus logger, run for many steps at once."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from vllm.v1.metrics.loggers import PrometheusStatLogger

LAG_SECONDS = 0.5


class BatchedMetrics(PrometheusStatLogger):  # type: ignore[misc]
    """After each wait for the engine the CPU's caches are cold, so steps cost less in a batch."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._unrecorded: list[Callable[[], None]] = []

    def record(self, scheduler: Any, iteration: Any, *arguments: Any, **options: Any) -> None:
        """Count a step soon, or at once if a request ended in it."""
        self._unrecorded.append(
            partial(super().record, scheduler, iteration, *arguments, **options)
        )
        if iteration is None or iteration.finished_requests:
            self._catch_up()
        elif len(self._unrecorded) == 1:
            asyncio.get_running_loop().call_later(LAG_SECONDS, self._catch_up)

    def _catch_up(self) -> None:
        steps, self._unrecorded = self._unrecorded, []
        for record in steps:
            record()
