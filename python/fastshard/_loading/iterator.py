"""One pass over a DataLoader: counts what is delivered, and tells whoever needs to know."""

from __future__ import annotations

import os
import threading
from time import monotonic_ns
from typing import Any, Protocol

from torch.autograd import profiler

from .._sampling.cursor import Cursor, Pass
from .fetchers import Fetcher
from .per_process import PerProcess


class Loader(Protocol):
    """What an iterator needs of its DataLoader."""

    _cursor: Cursor
    _per_process: PerProcess

    def __len__(self) -> int: ...
    def _start_pass(self) -> tuple[Pass, Fetcher]: ...
    def _mark_last_batch(self) -> None: ...
    def _end_pass(self) -> None: ...
    def _report_pass(self) -> None: ...


class LoaderIterator:
    """It starts at the first next(), because Lightning calls set_epoch after iter()."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._running: tuple[Pass, Fetcher] | None = None
        self._pid = 0
        self._delivered_ns = 0
        self._ended = False
        self._lock = threading.Lock()

    def __iter__(self) -> LoaderIterator:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if self._running is not None and self._pid != os.getpid():
            raise RuntimeError(
                "This iterator was started before a fork, and its threads stayed in the parent. "
                "Iterate over the loader again in this process."
            )
        with self._lock:
            if not getattr(profiler, "_is_profiler_enabled", True):
                return self._next()
            with profiler.record_function("fastshard.next"):
                return self._next()

    def _next(self) -> Any:
        start = monotonic_ns()
        loader = self._loader
        if self._ended:
            raise StopIteration
        if self._running is None:
            self._running, self._pid = loader._start_pass(), os.getpid()
        current, fetcher = self._running
        item = fetcher.next()
        first = not self._delivered_ns
        if first and (item is not None or current.step or current.earlier):
            loader._cursor.commit(current)
        if item is None:
            current.finished = True
            self._end(current, fetcher)
            loader._report_pass()
            raise StopIteration
        current.step += 1
        if current.step == current.steps:
            loader._mark_last_batch()
        now = monotonic_ns()
        loader._per_process.counters.meter.record_delivery(
            self._delivered_ns, start, now, item[1], current.step - 1, first and fetcher.cold
        )
        self._delivered_ns = now
        return item[0]

    def _end(self, current: Pass, fetcher: Fetcher) -> None:
        self._ended, current.active = True, False
        fetcher.close()
        latest = self._loader._cursor.latest
        if latest is None or not latest.active:  # Otherwise a newer pass has taken over the hooks.
            self._loader._end_pass()

    def __del__(self) -> None:
        if self._running is not None and not self._ended:
            self._end(*self._running)
