"""Does a pass's jobs in the thread that iterates. torch's loader would too, but more slowly."""

from __future__ import annotations

from typing import Any

from .._sampling.seeds import keeping_generators
from .._workers.work import Work
from .jobs import JobFetcher


class InlineFetcher:
    cold = True
    _num_workers = 0  # These two are what libraries look for in torch's iterator.
    _num_yielded = 0

    def __init__(self, work: Work, jobs: JobFetcher) -> None:
        self._work, self._jobs = work, jobs
        self.retries, self.close = jobs.retries, jobs.close

    @property
    def torch_iterator(self) -> Any:
        return self

    def next(self) -> tuple[Any, int] | None:
        jobs = self._jobs
        jobs.ahead.step = jobs.delivered.step
        item = jobs.next()
        if item is None:
            return None
        self._num_yielded += 1
        try:
            return keeping_generators(self._work.run, item[0]), item[1]
        except StopIteration:  # As under torch, it ends the pass.
            return None
