"""fastshard against the copy limit in short alternating rounds, so that a noisy machine slows both alike."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import closing
from statistics import median
from typing import NamedTuple

from peers import fastshard

from .copy_limit import CopyLimit, fastest_method
from .reference import Checker
from .work_limit import WorkLimit
from .worker import consume, take_samples
from .workloads import Job

# At its defaults the loader queues at most this many large batches. Small ones are more, but soon taken.
_QUEUED = 8
_SECONDS_TO_EMPTY_QUEUE = 0.02


class Duel(NamedTuple):
    """Medians over the rounds, in samples per second, and the spread of the rounds' ratios."""

    fastshard: float
    limit: float
    ratio: float
    lowest: float
    highest: float
    method: str
    memcpy_ratio: float
    work_ratio: float | None  # To the work limit, if there is one.


def warm_up(job: Job, batches: Iterator) -> None:
    Checker(job).check(*take_samples(batches))
    # One epoch maps every page, as the limit has already done.
    for _ in range(job.rows // job.batch):
        next(batches)
    wait_until_idle()


def timed_round(batches: Iterator, seconds: float) -> float:
    # What was prefetched while the other side ran must not count.
    consume(batches, _SECONDS_TO_EMPTY_QUEUE, group=_QUEUED)
    samples, elapsed = consume(batches, seconds, group=2)
    wait_until_idle()
    return samples / elapsed


def duel(
    job: Job, limit: CopyLimit, threads: int, rounds: int, seconds: float, work: WorkLimit | None = None
) -> Duel:
    ours, surveys, worked = [], [], []
    with closing(fastshard.batches(job, job.folder, threads)) as batches:
        warm_up(job, batches)
        for _ in range(rounds):
            ours.append(timed_round(batches, seconds))
            surveys.append(limit.survey(threads, seconds / 2))
            worked += [list(work.survey(threads, seconds / 2).values())] if work else []
    method = fastest_method(surveys)
    theirs = [survey[method] for survey in surveys]
    plain = [rate / survey["memcpy"] for rate, survey in zip(ours, surveys)]
    ratios = [a / b for a, b in zip(ours, theirs)]
    to_work = median(a / b for a, b in zip(ours, max(zip(*worked), key=median))) if work else None
    spread = min(ratios), max(ratios)
    return Duel(median(ours), median(theirs), median(ratios), *spread, method, median(plain), to_work)


def wait_until_idle(timeout: float = 5) -> None:
    """Return once the loader has filled its queue and its threads have stopped."""
    deadline = time.perf_counter() + timeout
    while time.perf_counter() < deadline:
        cpu = time.process_time()
        time.sleep(0.01)
        if time.process_time() - cpu < 0.001:
            return
    raise RuntimeError(f"the loader still uses the CPU {timeout} s after its last batch was taken")
