"""One pass over a DataLoader: counts what is delivered, and tells whoever needs to know."""

from __future__ import annotations

import os
import threading
from time import monotonic_ns
from typing import Any, Protocol

from torch.autograd import profiler

from .. import _native
from .._sampling.cursor import Cursor
from .._sampling.passes import Pass
from .fetchers import Fetcher, PlanFetcher
from .per_process import PerProcess

# An entry for each fork that led to this process. os.getpid() would cost every batch a system call.
_forks: list[None] = []
os.register_at_fork(after_in_child=lambda: _forks.append(None))


class Loader(Protocol):
    """What an iterator needs of its DataLoader."""

    _cursor: Cursor
    _per_process: PerProcess

    def __len__(self) -> int: ...
    def _start_pass(self) -> tuple[Pass, Fetcher]: ...
    def _mark_last_batch(self) -> None: ...
    def _end_pass(self) -> None: ...
    def _is_exiting(self) -> bool: ...


class LoaderIterator:
    """Unless told to, it starts at the first next(), because Lightning calls set_epoch after iter().

    A step goes through `_fetch`, unless the last one there went well and left a shortcut, and that has the
    batch ready. So the first and the last step, and all that wait or fail, are `_fetch`'s alone.
    """

    # Not a global: `yield from` asks for attributes as Python exits, when the module may be empty.
    _OF_TORCH = ("_workers", "_shutdown_workers", "_pin_memory_thread", "_num_workers", "_num_yielded")

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._running: tuple[Pass, Fetcher] | None = None
        self._shortcut: _native.Shortcut | tuple[()] = ()
        self._forks = 0
        self._delivered_ns = 0
        self._committed = self._ended = False
        self._failures = 0
        self._gives_up = False  # On the step that failed. It counts only once the loop asks for more.
        self._undelivered: list[Any] = []
        self._lock = threading.Lock()

    def __iter__(self) -> LoaderIterator:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __getattr__(self, name: str) -> Any:
        """Libraries reach into torch's iterator, for its workers above all."""
        if name == "_dataset":
            return self._loader._cursor.order.dataset
        if name in self._OF_TORCH and not self._ended:
            with self._lock:
                self.start()
        fetcher = self._running[1] if name in self._OF_TORCH and self._running else None
        inner = getattr(getattr(fetcher, "_fetcher", fetcher), "torch_iterator", None)
        if inner is None:
            raise AttributeError(f"This iterator of a fastshard loader has no attribute {name!r}.")
        return getattr(inner, name)

    def __next__(self) -> Any:
        profiled = getattr(profiler, "_is_profiler_enabled", True)
        if not profiled:
            for batch in self._shortcut:  # No call, after which a signal's handler could lose the batch.
                return batch
        if self._running is not None and self._forks != len(_forks):
            raise RuntimeError(
                "This iterator was started before a fork, and its threads stayed in the parent. "
                "Iterate over the loader again in this process."
            )
        counted = None
        try:
            with self._lock:
                if not profiled:
                    current, batch = self._fetch()
                else:
                    with profiler.record_function("fastshard.next"):
                        current, batch = self._fetch()
                current.step, counted = current.step + 1, current
            return batch
        except BaseException:
            if counted is not None:  # A signal's handler raised as the lock was released.
                counted.step -= 1
                self._undelivered = [batch]
            raise

    def start(self) -> tuple[Pass, Fetcher]:
        if self._running is None:
            try:
                self._running, self._forks = self._loader._start_pass(), len(_forks)
            except Exception:
                self._ended = True  # Or a loop that skips errors would get this one for ever.
                raise
        return self._running

    def _fetch(self) -> tuple[Pass, Any]:
        start = monotonic_ns()
        loader = self._loader
        if self._shortcut:
            self._shortcut.close()
            self._delivered_ns, self._shortcut = self._shortcut.delivered_ns, ()
        if self._ended:
            raise StopIteration
        current, fetcher = self._running or self.start()
        if self._undelivered:
            return current, self._undelivered.pop()
        if self._gives_up:
            self._commit(current)
            current.step, self._failures, self._gives_up = current.step + 1, 0, False
        try:
            item = fetcher.next()
        except Exception as error:
            self._failures += 1
            self._gives_up = self._failures > fetcher.retries(error)
            raise
        self._failures = 0
        if not self._committed and (item is not None or current.step or current.earlier):
            self._commit(current)
        if item is None:
            current.finished = True
            self._end(current, fetcher)
            loader._per_process.report_pass()
            raise StopIteration
        if current.step + 1 == current.steps:
            loader._mark_last_batch()
        now = monotonic_ns()
        cold = fetcher.cold and not self._delivered_ns
        meter = loader._per_process.counters.meter
        shortcut = fetcher.shortcut(meter, now) if isinstance(fetcher, PlanFetcher) else None
        meter.record_delivery(self._delivered_ns, start, now, item[1], current.step, cold)
        self._delivered_ns, self._shortcut = now, shortcut or ()
        return current, item[0]

    def _commit(self, current: Pass) -> None:
        if not self._committed:
            self._loader._cursor.commit(current)
            self._committed = True

    def _end(self, current: Pass, fetcher: Fetcher) -> None:
        self._ended, current.active = True, False
        fetcher.close()
        latest = self._loader._cursor.latest
        if latest is None or not latest.active:  # Otherwise a newer pass has taken over the hooks.
            self._loader._end_pass()

    def __del__(self) -> None:
        if self._running is not None and not self._ended and not self._loader._is_exiting():
            current, fetcher = self._running
            # zip() and loops over len(loader) take the last batch and ask for no more.
            current.finished = current.step - current.held_back == current.steps
            self._end(current, fetcher)
