"""Runs a function on a fetcher's batches, in threads and ahead of the loop: `transform`, or a worker's jobs.

Ctrl-C can strike between any two statements of the loop's thread. The locks of `concurrent.futures` and
`queue.Queue` are taken in Python, and would then stay taken, so only those that are written in C are used.
"""

from __future__ import annotations

import atexit
import contextlib
import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from time import monotonic_ns
from typing import Any

import torch

from .._data.visits import stand_apart
from .._sampling.passes import Pass
from .fetchers import Fetcher

Function = Callable[[Any], Any]


class _Job:
    """One step. Without a batch it is finished from the start: with the fetcher's error, or as the end."""

    def __init__(
        self, step: int, item: tuple[Any, int] | None, error: BaseException | None = None, retries: float = 0
    ) -> None:
        self.step, self.item, self.error, self.retries = step, item, error, retries
        self.fetched = item is not None
        self._inference = torch.is_inference_mode_enabled()  # Its tensors can then be changed only so.
        self.finished = not self.fetched
        self._running, self._claimed = threading.Lock(), threading.Lock()
        self._running.acquire()

    def run(self, function: Function, name: str) -> None:
        if self.item is None or not self._claimed.acquire(blocking=False):
            return
        try:
            with torch.inference_mode() if self._inference else contextlib.nullcontext():
                self.item = function(self.item[0]), self.item[1]
        except StopIteration as error:  # It would end the epoch without a word.
            self.error = RuntimeError(f"The loader's {name} raised StopIteration.")
            self.error.__cause__ = error
        except BaseException as error:
            self.error = error
        self.finished = True
        self._running.release()

    def wait(self, timeout: float) -> bool:
        return self.finished or self._running.acquire(timeout=timeout or -1)


class _Thread:
    def __init__(self, function: Function, name: str, jobs: SimpleQueue[_Job | None]) -> None:
        self._function, self._name, self._jobs = (
            function,
            name,
            jobs,
        )  # A job may be put twice, and runs once.
        self._stopped, self._busy = False, threading.Lock()
        _threads.add(self)
        try:
            threading.Thread(target=self._run, name=f"fastshard-{name}", daemon=True).start()
        except BaseException as error:
            self.stop()
            if isinstance(error.__context__, KeyboardInterrupt) and "unlocked lock" in str(error):
                raise error.__context__ from None  # It struck within one of the locks of `start`.
            raise

    def _run(self) -> None:
        stand_apart()
        while job := self._jobs.get():
            with self._busy:
                if self._stopped:
                    return
                job.run(self._function, self._name)
                del job

    def stop(self, *, wait: bool = False) -> None:
        self._stopped = True
        self._jobs.put(None)
        if wait:
            with self._busy:
                pass


_threads: weakref.WeakSet[_Thread] = weakref.WeakSet()
os.register_at_fork(after_in_child=_threads.clear)


@atexit.register
def _stop_threads() -> None:
    """The interpreter would abort over a thread that is within torch."""
    for wait in (False, True):
        for thread in list(_threads):
            thread.stop(wait=wait)


class ThreadedFetcher:
    """The inner fetcher follows a copy of the pass that is up to `depth` steps further, so that the state
    counts only what was delivered. It is called on the loop's thread, as it would be without this."""

    def __init__(
        self,
        fetcher: Fetcher,
        current: Pass,
        ahead: Pass,
        function: Function,
        name: str,
        *,
        depth: int,
        threads: int = 1,
        timeout: float = 0,
        in_turns: bool = False,
    ) -> None:
        """`in_turns` keeps the threads idle while the fetcher works."""
        self._in_turns = in_turns
        self._fetcher, self._pass, self._ahead_pass = fetcher, current, ahead
        self._function, self._name, self._depth, self._count, self._timeout = (
            function,
            name,
            depth,
            threads,
            timeout,
        )
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._threads: list[_Thread] = []
        self._pending: deque[_Job] = deque()
        self._retries: float = 0
        self.cold = self._fetcher.cold
        self.waited_ns = 0  # For the threads, in the latest step.

    @property
    def torch_iterator(self) -> Any:
        return getattr(self._fetcher, "torch_iterator", None)

    def next(self) -> tuple[Any, int] | None:
        pending, step, self.waited_ns = self._pending, self._pass.step, 0
        while len(self._threads) < self._count:
            self._threads.append(_Thread(self._function, self._name, self._jobs))
        while pending and pending[0].step != step:  # A batch stays until the loop has it for sure.
            pending.popleft()
        if pending and not pending[-1].finished:  # Ctrl-C may have come before it was handed over.
            self._jobs.put(pending[-1])
        while not pending or (len(pending) <= self._depth and pending[-1].fetched):
            if self._in_turns and pending:
                self._wait(pending[-1])
            pending.append(self._fetch(step + len(pending)))
            self._jobs.put(pending[-1])
        first = pending[0]
        self._wait(first)
        self._retries = first.retries
        if first.error is None:
            return first.item
        pending.popleft()
        raise first.error

    def _wait(self, job: _Job) -> None:
        start, finished = monotonic_ns(), job.wait(self._timeout)
        self.waited_ns += monotonic_ns() - start
        if not finished:
            self._retries = math.inf
            raise RuntimeError(f"DataLoader timed out after {self._timeout} seconds")

    def _take(self) -> tuple[Any, int] | None:
        """What the function is to get, and the batch's size."""
        return self._fetcher.next()

    def _fetch(self, step: int) -> _Job:
        self._ahead_pass.step = step
        try:
            return _Job(step, self._take())
        except Exception as error:
            return _Job(step, None, error, self._fetcher.retries(error))

    def retries(self, error: Exception) -> float:
        return self._retries

    def close(self) -> None:
        self._pending.clear()
        threads, self._threads, self._jobs = self._threads, [], SimpleQueue()
        for thread in threads:
            thread.stop()
        self._fetcher.close()
