"""Measure narrow reads, many files and short rows."""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import numpy as np
from harness.duel import wait_until_idle
from harness.worker import consume
from harness.workloads import default_work_folder, warm

import fastshard as fs


def bytes_asked_of_the_kernel() -> int:
    return int(Path("/proc/self/io").read_text().split()[1])


def narrow(work: Path) -> None:
    cases = {
        "One channel of 22": ((22, 64, 64), {"fields": fs.Field(channels=[7])}, None),
        "Two steps of a window of 72": ((4, 64, 64), {"fields": fs.Field(steps=[0, 71]), "window": 72}, None),
        "A 32x32 crop of 200x200": ((4, 200, 200), {}, fs.Augment(crop=32)),
    }
    print("| Bytes read per byte delivered, with `pread` | Full shuffle | Block shuffle |\n|-|-:|-:|")
    for name, (shape, options, augment) in cases.items():
        np.save(work / "narrow.npy", np.ones((400, *shape), np.float32))
        data, ratios = fs.Dataset(work / "narrow.npy", io="pread", **options), []
        for block_size in (None, 128):
            loader = fs.DataLoader(data, 16, True, num_workers=0, augment=augment, block_size=block_size)
            batches = iter(loader)
            before = bytes_asked_of_the_kernel()
            delivered = sum(batch.nbytes for batch in batches)
            ratios.append(f"{(bytes_asked_of_the_kernel() - before) / delivered:.2f}")
        print(f"| {name} | {' | '.join(ratios)} |")


def endless(loader: fs.DataLoader) -> Iterator[list]:
    while True:
        yield from loader


def files(work: Path) -> None:
    print("| Rows | `io` | From 4 files, samples/s | From 2,000 | Ratio | Middle half |\n|-|-|-:|-:|-:|-|")
    for row_bytes, rows in ((1 << 10, 512_000), (64 << 10, 16_000)):
        folders = [work / f"{row_bytes}-{count}" for count in (4, 2000)]
        for folder, count in zip(folders, (4, 2000)):
            folder.mkdir()
            for number in range(count):
                np.save(folder / f"{number}.npy", np.ones((rows // count, row_bytes // 4), np.float32))
            warm(folder)
        for io in ("mmap", "pread"):
            loaders = [
                fs.DataLoader(fs.Dataset(folder, [fs.Field()], io=io), 256, True) for folder in folders
            ]
            sides = list(map(endless, loaders))

            def rate(loader: fs.DataLoader, batches: Iterator[list], seconds: float) -> float:
                consume(batches, 0.1)  # What was made ahead must not count.
                for _ in range(loader.stats().queue_capacity):
                    next(batches)
                samples, elapsed = consume(batches, seconds)
                wait_until_idle()
                return samples / elapsed

            rounds = [[rate(*side, seconds) for side in zip(loaders, sides)] for seconds in [1] + [0.25] * 9][
                1:
            ]
            ratios = sorted(many / few for few, many in rounds)
            few, many = map(median, zip(*rounds))
            figures = f"{few:,.0f} | {many:,.0f} | {ratios[4]:.2f} | {ratios[2]:.2f}-{ratios[6]:.2f}"
            print(f"| {row_bytes >> 10} KiB | `{io}` | {figures} |", flush=True)
            for loader in loaders:
                loader.close()


def short(work: Path) -> None:
    """On one thread, by CPU time. NumPy is given its indices, and a buffer to fill."""
    print("| Floats in a row | Samples per CPU second | To `np.take` | Range |\n|-:|-:|-:|-|")
    for width in (7, 31, 93, 250):
        rows = (256 << 20) // (4 * width)
        np.save(work / "short.npy", np.ones((rows, width), np.float32))
        warm(work)
        stored, target = np.asarray(np.load(work / "short.npy", "r")), np.empty((4096, width), np.float32)
        order = np.random.default_rng(0).integers(rows, size=(rows // 4096, 4096))
        batches = endless(fs.DataLoader(fs.Dataset(work / "short.npy"), 4096, True, num_workers=0))
        gathers = (stored.take(indices, 0, target, "clip") for indices in cycle(order))

        def rate(source: Iterator, count: int = 64) -> float:
            start = time.process_time()
            return sum(map(len, islice(source, count))) / (time.process_time() - start)

        rounds = [(rate(batches), rate(gathers)) for _ in range(10)][1:]
        ratios = sorted(ours / numpy for ours, numpy in rounds)
        ours = median(ours for ours, _ in rounds)
        print(f"| {width} | {ours:,.0f} | {ratios[4]:.2f} | {ratios[0]:.2f}-{ratios[-1]:.2f} |", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (narrow, files, short)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"of {', '.join(parts)}")
    names = parser.parse_args().parts
    if unknown := set(names) - set(parts):
        parser.error(f"unknown part {unknown.pop()!r}")
    default_work_folder().mkdir(parents=True, exist_ok=True)
    for name in names:
        with tempfile.TemporaryDirectory(dir=default_work_folder()) as work:
            parts[name](Path(work))
        print()


if __name__ == "__main__":
    main()
