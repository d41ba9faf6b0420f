"""Runs the user's `transform` on batches ahead of the loop, in order, on a thread of its own.

Ctrl-C can strike between any two statements of the loop's thread. The locks of `concurrent.futures` and
`queue.Queue` are taken in Python, and would then stay taken, so only those that are written in C are used.
"""

from __future__ import annotations

import atexit
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from queue import SimpleQueue
from typing import Any

from .._data.visits import stand_apart
from .._sampling.passes import Pass
from .fetchers import Fetcher

Transform = Callable[[Any], Any]


class _Job:
    """One step. Without a batch it is finished from the start: with the fetcher's error, or as the end."""

    def __init__(
        self, step: int, item: tuple[Any, int] | None, error: BaseException | None = None, retries: float = 0
    ) -> None:
        self.step, self.item, self.error, self.retries = step, item, error, retries
        self.fetched = item is not None
        self.finished = not self.fetched
        self._running = threading.Lock()
        self._running.acquire()

    def run(self, transform: Transform) -> None:
        if self.finished or self.item is None:
            return
        try:
            self.item = transform(self.item[0]), self.item[1]
        except StopIteration as error:  # It would end the epoch without a word.
            self.error = RuntimeError("The loader's transform raised StopIteration.")
            self.error.__cause__ = error
        except BaseException as error:
            self.error = error
        self.finished = True
        self._running.release()

    def wait(self) -> None:
        if not self.finished:
            self._running.acquire()


class _Thread:
    def __init__(self, transform: Transform) -> None:
        self.jobs: SimpleQueue[_Job | None] = SimpleQueue()  # A job may be put twice, and runs once.
        self._transform, self._stopped, self._busy = transform, False, threading.Lock()
        _threads.add(self)
        try:
            threading.Thread(target=self._run, name="fastshard-transform", daemon=True).start()
        except BaseException as error:
            self.stop()
            if isinstance(error.__context__, KeyboardInterrupt) and "unlocked lock" in str(error):
                raise error.__context__ from None  # It struck within one of the locks of `start`.
            raise

    def _run(self) -> None:
        stand_apart()
        while job := self.jobs.get():
            with self._busy:
                if self._stopped:
                    return
                job.run(self._transform)
                del job

    def stop(self, *, wait: bool = False) -> None:
        self._stopped = True
        self.jobs.put(None)
        if wait:
            with self._busy:
                pass


_threads: weakref.WeakSet[_Thread] = weakref.WeakSet()
os.register_at_fork(after_in_child=_threads.clear)


@atexit.register
def _stop_threads() -> None:
    """The interpreter would abort over a thread that is within torch."""
    for thread in list(_threads):
        thread.stop(wait=True)


class TransformingFetcher:
    """The inner fetcher follows a copy of the pass that is `ahead` steps further, so that the state counts
    only what was delivered. It is called on the loop's thread, as it would be without a transform."""

    def __init__(
        self, make_fetcher: Callable[[Pass], Fetcher], current: Pass, transform: Transform, ahead: int
    ) -> None:
        self._pass, self._ahead_pass = current, replace(current)
        self._fetcher = make_fetcher(self._ahead_pass)
        current.in_order = self._ahead_pass.in_order
        self._transform, self._ahead = transform, ahead
        self._thread: _Thread | None = None
        self._pending: deque[_Job] = deque()
        self._retries: float = 0
        self.cold = self._fetcher.cold

    @property
    def torch_iterator(self) -> Any:
        return getattr(self._fetcher, "torch_iterator", None)

    def next(self) -> tuple[Any, int] | None:
        pending, step = self._pending, self._pass.step
        thread = self._thread = self._thread or _Thread(self._transform)
        while pending and pending[0].step != step:  # A batch stays until the loop has it for sure.
            pending.popleft()
        for job in pending:  # Ctrl-C may have come before it was handed over.
            if not job.finished:
                thread.jobs.put(job)
        while not pending or (len(pending) <= self._ahead and pending[-1].fetched):
            pending.append(self._fetch(step + len(pending)))
            thread.jobs.put(pending[-1])
        first = pending[0]
        first.wait()
        self._retries = first.retries
        if first.error is None:
            return first.item
        pending.popleft()
        raise first.error

    def _fetch(self, step: int) -> _Job:
        self._ahead_pass.step = step
        try:
            return _Job(step, self._fetcher.next())
        except Exception as error:
            return _Job(step, None, error, self._fetcher.retries(error))

    def retries(self, error: Exception) -> float:
        return self._retries

    def close(self) -> None:
        self._pending.clear()
        thread, self._thread = self._thread, None
        if thread is not None:
            thread.stop()
        self._fetcher.close()
