"""One loader as its observers see it: counters, events and its GPU."""

from __future__ import annotations

from typing import Protocol

import torch

from .._system import gpu
from .stats import LoaderStats, summarise


class Gauges(Protocol):
    """What a loader measures of itself."""

    def counters(self) -> dict[str, float]: ...

    def set_tracing(self, enabled: bool, /) -> None: ...

    def take_events(self) -> list[tuple[str, int, int, int, int]]:
        """Name, thread id, start on CLOCK_MONOTONIC and duration in nanoseconds, and step."""


class Readings:
    """A loader's gauges, with the utilisation of its GPU beside them."""

    def __init__(self, gauges: Gauges, device: torch.device | None) -> None:
        self.gauges = gauges
        self.name = ""
        self.gpu: gpu.Gpu | None = None
        self.latest_gpu_utilization: float | None = None
        self._device = device
        self._seeking_gpu = gpu.may_have_gpu()
        self._batches_seen = 0.0
        self._utilization_sum = 0.0
        self._utilization_count = 0

    @property
    def needs_polling(self) -> bool:
        return self._seeking_gpu or self.gpu is not None

    def poll_gpu(self) -> None:
        if self._seeking_gpu and (ordinal := gpu.ordinal_in_use(self._device)) is not None:
            self._seeking_gpu = False
            self.gpu = gpu.find_gpu(ordinal)
        if self.gpu is None:
            return
        self.latest_gpu_utilization = utilization = self.gpu.utilization()
        batches = self.gauges.counters()["batches"]
        # Seconds in which another loader fed the GPU, or none did, say nothing about this one.
        if utilization is not None and batches > self._batches_seen:
            self._utilization_sum += utilization
            self._utilization_count += 1
        self._batches_seen = batches

    def stats(self) -> LoaderStats:
        count = self._utilization_count
        return summarise(self.gauges.counters(), self._utilization_sum / count if count else None)
