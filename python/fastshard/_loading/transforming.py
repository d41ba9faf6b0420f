"""Runs the user's `transform` on batches ahead of the loop, in order, on a thread of its own."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from .._sampling.passes import Pass
from .fetchers import Fetcher

Transform = Callable[[Any], Any]


@dataclass(frozen=True)
class _Pending:
    step: int
    outcome: Future[Any] | Exception | None  # An exception is the fetcher's, and None ends the pass.
    size: int = 0
    retries: float = 0


def _call(transform: Transform, batch: Any) -> Any:
    try:
        return transform(batch)
    except StopIteration as error:  # It would end the epoch without a word.
        raise RuntimeError("The loader's transform raised StopIteration.") from error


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
        self._thread = ThreadPoolExecutor(1, "fastshard-transform")
        self._pending: deque[_Pending] = deque()
        self._retries: float = 0
        self.cold = self._fetcher.cold

    @property
    def torch_iterator(self) -> Any:
        return getattr(self._fetcher, "torch_iterator", None)

    def next(self) -> tuple[Any, int] | None:
        pending, step = self._pending, self._pass.step
        while pending and pending[0].step != step:
            pending.popleft()
        while not pending or (len(pending) <= self._ahead and isinstance(pending[-1].outcome, Future)):
            pending.append(self._fetch(step + len(pending)))
        first = pending[0]
        if isinstance(first.outcome, Future):
            first.outcome.exception()  # Waits. After Ctrl-C here, the batch is still the next.
        self._retries = pending.popleft().retries
        if isinstance(first.outcome, Exception):
            raise first.outcome
        return None if first.outcome is None else (first.outcome.result(), first.size)

    def _fetch(self, step: int) -> _Pending:
        self._ahead_pass.step = step
        try:
            item = self._fetcher.next()
        except Exception as error:
            return _Pending(step, error, retries=self._fetcher.retries(error))
        if item is None:
            return _Pending(step, None)
        return _Pending(step, self._thread.submit(_call, self._transform, item[0]), item[1])

    def retries(self, error: Exception) -> float:
        return self._retries

    def close(self) -> None:
        self._pending.clear()
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._fetcher.close()
