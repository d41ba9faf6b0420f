"""Runs the user's `transform` on batches ahead of the loop, in order, on a thread of its own."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from dataclasses import replace
from time import monotonic_ns
from typing import Any

from .. import _native
from .._sampling.passes import Pass
from .fetchers import Fetcher
from .threaded import Function, ThreadedFetcher


def _timed(transform: Function, batch: Any) -> tuple[Any, int, int, int]:
    start = monotonic_ns()
    return transform(batch), threading.get_native_id(), start, monotonic_ns()


class TransformingFetcher(ThreadedFetcher):
    def __init__(
        self,
        make_fetcher: Callable[[Pass], Fetcher],
        current: Pass,
        transform: Function,
        meter: _native.Meter,
        depth: int,
        *,
        in_turns: bool,
    ) -> None:
        fetcher = make_fetcher(ahead := replace(current))
        current.in_order = ahead.in_order
        super().__init__(
            fetcher,
            current,
            ahead,
            functools.partial(_timed, transform),
            "transform",
            depth=depth,
            in_turns=in_turns,
        )
        self._meter, self._started = meter, False

    def next(self) -> tuple[Any, int] | None:
        item = super().next()
        if item is None:
            return None
        (batch, thread, start, end), size = item
        self._meter.record_work(_native.Work.transform, thread, start, end, end - start, self._pass.step)
        self._meter.record_wait_for(_native.Work.transform, self.waited_ns * self._started)
        self._started = True
        return batch, size
