"""Runs the user's `transform` on batches ahead of the loop, in order, on a thread of its own."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from dataclasses import replace
from time import monotonic_ns
from typing import Any

from .. import _native
from .._data.visits import Scope
from .._sampling.passes import Pass
from .fetchers import ScopedFetcher
from .threaded import Function, ThreadedFetcher


def _timed(transform: Function, given: tuple[Scope, Any]) -> tuple[Any, int, int, int]:
    (scope, batch), start = given, monotonic_ns()
    return scope.run(transform, batch), threading.get_native_id(), start, monotonic_ns()


class TransformingFetcher(ThreadedFetcher):
    def __init__(
        self,
        make_fetcher: Callable[[Pass], ScopedFetcher],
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
        self._meter, self._started, self._scope = meter, False, fetcher.scope

    def _take(self) -> tuple[Any, int] | None:
        item = super()._take()
        return item and ((self._scope(), item[0]), item[1])

    def next(self) -> tuple[Any, int] | None:
        item = super().next()
        if item is None:
            return None
        (batch, thread, start, end), size = item
        self._meter.record_work(_native.Work.transform, thread, start, end, end - start, self._pass.step)
        self._meter.record_wait_for(_native.Work.transform, self.waited_ns * self._started)
        self._started = True
        return batch, size
