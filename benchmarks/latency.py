"""Measure what fastshard costs a training loop: waits in next(), and CPU taken from the model."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from statistics import median

import numpy as np
import torch
from harness import options
from harness.duel import wait_until_idle
from harness.runner import cpu_count
from harness.worker import consume
from harness.workloads import Job, warm
from peers import fastshard


def timed(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def ready_wait(batches: Iterator, pause: float, steps: int) -> float:
    """The median time in next() when the batch is ready, with the release of the batch before it."""
    waits, held = [], [next(batches)]
    for _ in range(steps):
        # Spinning, as a training step would: a CPU that has slept wakes slowly and with cold caches.
        deadline = time.perf_counter() + pause
        while time.perf_counter() < deadline:
            pass
        start = time.perf_counter()
        held[0] = next(batches)
        waits.append(time.perf_counter() - start)
    return median(waits)


def bare_tensors(count: int) -> Iterator:
    """The least that any loader must do in next(): wrap memory that is ready in new tensors."""
    array = np.zeros((2, 2))
    while True:
        yield [torch.from_numpy(array[:]) for _ in range(count)]


def epoch_waits(loader, pause: float, epochs: int) -> tuple[float, float]:
    """The median wait for the first batch of a later epoch, iter() included, and for the batch after it."""
    first, second = [], []
    for epoch in range(epochs + 1):
        start = time.perf_counter()
        loader.set_epoch(epoch)
        for step, _ in enumerate(loader):
            if epoch and step < 2:
                (second if step else first).append(time.perf_counter() - start)
            # A slow model matters only around the boundary; the rest of the epoch runs at full speed.
            if step == 0 or step >= len(loader) - 4:
                time.sleep(4 * pause)
            start = time.perf_counter()
    return median(first), median(second)


def cpu_per_batch(batches: Iterator, pause: float, steps: int) -> float:
    """The process's CPU time for each batch when the model sleeps `pause`, less that of sleeping alone."""

    def cpu(take: Callable[[], object]) -> float:
        wait_until_idle()
        start = time.process_time()
        for _ in range(steps):
            take()
            if pause:
                time.sleep(pause)
        wait_until_idle()
        return (time.process_time() - start) / steps

    return cpu(lambda: next(batches)) - cpu(lambda: None)


def slowdown(batches: Iterator, step_seconds: float, steps: int, rounds: int = 5) -> float:
    """The CPU time that each batch takes from a step which keeps every CPU busy."""
    torch.set_num_threads(cpu_count())
    matrix = torch.randn(256, 256)
    product = torch.empty_like(matrix)

    def train(repeats: int) -> None:
        for _ in range(repeats):
            torch.mm(matrix, matrix, out=product)

    train(20)
    repeats = max(1, round(step_seconds * 100 / timed(lambda: train(100))))

    def loop(take: Callable[[], object]) -> None:
        for _ in range(steps):
            take()
            train(repeats)

    extra = [
        timed(lambda: loop(lambda: next(batches))) - timed(lambda: loop(lambda: None)) for _ in range(rounds)
    ]
    return median(extra) / steps * cpu_count()


def measure(job: Job, threads: int, steps: int) -> list[float]:
    with closing(fastshard.batches(job, job.folder, threads)) as batches:
        # One epoch maps every page.
        for _ in range(job.rows // job.batch):
            next(batches)
        samples, elapsed = consume(batches, 0.1)
        pause = max(0.002, 4 * elapsed * job.batch / samples)
        ready = ready_wait(batches, pause, steps)
        bare = ready_wait(bare_tensors(len(job.workload.outputs)), pause, steps)
        work = cpu_per_batch(batches, 0, max(steps, samples // job.batch))
        beside_slow_model = cpu_per_batch(batches, pause, steps)
        wait_until_idle()
        start = time.process_time()
        idle = timed(lambda: time.sleep(0.2))
        idle = (time.process_time() - start) / idle
        taken = slowdown(batches, pause, max(1, steps // 4))
    with closing(fastshard.make_loader(job, threads)) as loader:
        first, second = epoch_waits(loader, pause / 2, 3)
    return [ready, bare, first, second, work, beside_slow_model, taken, idle]


def main(argv: list[str] | None = None) -> None:
    parser = options.make_parser(__doc__, ["radar-256", "table", "tokens"])
    parser.add_argument("--threads", type=options.count, default=cpu_count(), help="the loader's threads")
    parser.add_argument("--steps", type=options.count, default=60, help="steps in each measurement")
    args = parser.parse_args(argv)
    jobs = options.jobs(parser, args)

    print(
        "Microseconds, medians. The last four columns are CPU time.\n\n"
        "| Workload | next(), batch ready | Only making tensors | First batch of a later epoch "
        "| Its second batch | A batch, flat out | A batch, beside a slow model "
        "| Taken from a CPU-bound step | An idle second |"
        "\n|-" + "|-:" * 8 + "|"
    )
    for job in jobs:
        job.create()
        warm(job.folder)
        figures = " | ".join(f"{seconds * 1e6:,.1f}" for seconds in measure(job, args.threads, args.steps))
        print(f"| {job.workload.name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
