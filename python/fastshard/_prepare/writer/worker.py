"""A thread that does jobs in order.

All of Python's thread pools share one lock, so a signal handler that used a pool could wait for ever on the
code that it interrupted. A `SimpleQueue` is safe there.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any


def _settle(future: Future[None], work: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            work(*arguments)
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(None)


def _run(jobs: SimpleQueue[Callable[[], None] | None]) -> None:
    while job := jobs.get():
        job()
        del job  # It holds a buffer.


class Worker:
    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread = threading.Thread(target=_run, args=(self._jobs,), name=name, daemon=True)
        self._thread.start()
        # Not at exit, when the user's own hook may have yet to close the Writer.
        weakref.finalize(self, self._jobs.put, None).atexit = False  # type: ignore[misc]

    def submit(self, work: Callable[..., None], *arguments: Any) -> Future[None]:
        future: Future[None] = Future()
        self._jobs.put(functools.partial(_settle, future, work, arguments))
        return future

    def shutdown(self) -> None:
        self._jobs.put(None)
        self._thread.join()
