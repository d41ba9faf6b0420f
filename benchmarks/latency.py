"""Measure what fastshard costs a training loop: waits in next(), and CPU taken from the model."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from statistics import median

import numpy as np
import torch
from harness import options
from harness.duel import wait_until_idle
from harness.runner import cpu_count
from harness.worker import consume
from harness.workloads import Job, warm
from peers import fastshard

import fastshard as fs

# How a batch's two tensors are nested, and their type.
STRUCTURES = {
    "tuple": (lambda first, second: [first, second], torch.int64),
    "dict": (lambda first, second: {"inputs": first, "labels": second}, torch.int64),
    "nested": (lambda first, second: [{"inputs": first}, [second]], torch.int64),
    "bfloat16": (lambda first, second: [first, second], torch.bfloat16),
}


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


def hand_over(structure: str, threads: int, rounds: int, steps: int = 1024) -> list[float]:
    """A batch of two 8 x 64 tensors in a tight loop, and wrapping two arrays, in rounds that take turns.

    Returns the loop's own CPU time for each, the median of the rounds' ratios, and a batch's elapsed time.
    """
    nested, dtype = STRUCTURES[structure]
    fields = nested(*(fs.Field(steps=slice(start, start + 64), dtype=dtype) for start in (0, 1)))
    tokens = fs.Dataset(np.arange(65 * 8 * 16 * steps, dtype=np.uint16), fields, window=65, stride=65)
    first, second, wrap = np.zeros((8, 64), np.int64), np.zeros((8, 64), np.int64), torch.from_numpy
    found = []
    with closing(fs.DataLoader(tokens, 8, shuffle=True, num_workers=threads)) as loader:
        for turn in range(rounds):
            if turn % 15 == 0:  # The start of a pass is measured apart.
                batches = iter(loader)
                next(batches)
            began, start = time.perf_counter(), time.thread_time()
            for _ in islice(batches, steps):
                pass
            taken, elapsed = time.thread_time() - start, time.perf_counter() - began
            start = time.thread_time()
            for _ in range(steps):
                _ = [wrap(first), wrap(second)]
            bare = time.thread_time() - start
            found.append((taken / steps, bare / steps, taken / bare, elapsed / steps))
    return [median(column) for column in zip(*found)]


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

    print(
        "\nA tight loop over batches of two 8 x 64 tensors. Microseconds, medians.\n\n"
        "| Structure | The loop's CPU time | Only torch.from_numpy, twice | Ratio | Elapsed |"
        "\n|-" + "|-:" * 4 + "|"
    )
    for structure in STRUCTURES:
        taken, bare, ratio, elapsed = hand_over(structure, args.threads, args.steps)
        print(f"| {structure} | {taken * 1e6:.2f} | {bare * 1e6:.2f} | {ratio:.2f} | {elapsed * 1e6:.2f} |")


if __name__ == "__main__":
    main()
