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


def duel(job: Job, limit: CopyLimit, threads: int, rounds: int, seconds: float) -> Duel:
    ours, surveys = [], []
    with closing(fastshard.batches(job, job.folder, threads)) as batches:
        warm_up(job, batches)
        for _ in range(rounds):
            ours.append(timed_round(batches, seconds))
            surveys.append(limit.survey(threads, seconds / 2))
    method = fastest_method(surveys)
    theirs = [survey[method] for survey in surveys]
    plain = [rate / survey["memcpy"] for rate, survey in zip(ours, surveys)]
    ratios = [a / b for a, b in zip(ours, theirs)]
    return Duel(median(ours), median(theirs), median(ratios), min(ratios), max(ratios), method, median(plain))


def wait_until_idle(timeout: float = 5) -> None:
    """Return once the loader has filled its queue and its threads have stopped."""
    deadline = time.perf_counter() + timeout
    while time.perf_counter() < deadline:
        cpu = time.process_time()
        time.sleep(0.01)
        if time.process_time() - cpu < 0.001:
            return
    raise RuntimeError(f"the loader still uses the CPU {timeout} s after its last batch was taken")
