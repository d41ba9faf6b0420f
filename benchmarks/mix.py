"""Measure Mix against one dataset of the same rows, its planning at scale, and the memory of Weighted."""

from __future__ import annotations

import argparse
import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from copy import copy
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from harness import options
from harness.duel import wait_until_idle

import fastshard as fs

MIB = 2**20
CONTEXT = 2048
TOKENS = {
    "fields": (fs.Field(steps=slice(0, -1), dtype="int64"), fs.Field(steps=slice(1, None), dtype="int64")),
    "raw_dtype": "uint16",
    "window": CONTEXT + 1,
    "stride": CONTEXT,
}
PICTURES = {"fields": (fs.Field(),), "raw_dtype": "float32", "raw_shape": (4, 64, 64)}
# Dataset's options, a row's bytes, and the loader's options.
WORKLOADS = {
    f"{CONTEXT:,} tokens": (TOKENS, 2 * CONTEXT, {"batch_size": 64}),
    "4 x 64 x 64 float32, d4": (PICTURES, 4 * 64 * 64 * 4, {"batch_size": 64, "augment": "d4"}),
}


def endless(loader: fs.DataLoader) -> Iterator:
    while True:
        yield from loader


def timed(batches: Iterator, queued: int, seconds: float) -> tuple[float, float]:
    """Samples per second, and per second of CPU. What was made while the other side ran does not count."""
    for _ in range(queued):
        next(batches)
    samples, start, cpu = 0, time.perf_counter(), time.process_time()
    while (elapsed := time.perf_counter() - start) < seconds or not samples:
        samples += len(next(batches)[0])
    rates = samples / elapsed, samples / (time.process_time() - cpu)
    wait_until_idle()
    return rates


def duel(
    sides: list, settings: dict, args: argparse.Namespace, *, warm_up: bool = True
) -> list[list[tuple[float, float]]]:
    """Each side's rates in short alternating rounds, so that a noisy machine slows both alike."""
    loaders = [fs.DataLoader(side, shuffle=True, seed=0, **settings) for side in sides]
    streams = list(map(endless, loaders))
    for loader, stream in zip(loaders, streams):
        for _ in range(len(loader) if warm_up else 1):  # Maps the pages.
            next(stream)
    wait_until_idle()
    queued = [int(loader._per_process.counters.counters()["queue_capacity"]) for loader in loaders]
    rounds = [[timed(*side, args.seconds) for side in zip(streams, queued)] for _ in range(args.rounds)]
    for loader in loaders:
        loader.close()
    return rounds


def speed(work: Path, args: argparse.Namespace) -> None:
    print(
        "| Rows | Sources | Shuffle | One dataset, samples/s | Mix | Ratio (target 0.9) | Ratio by CPU time |"
    )
    print("|-|-|-|-|-|-|-|")
    rng = np.random.default_rng(0)
    for (name, (opening, row_bytes, settings)), count in itertools.product(
        WORKLOADS.items(), (3, args.sources)
    ):
        # Unequal sources whose weights follow their sizes, so that both sides read the same rows as often.
        rows = np.maximum(rng.dirichlet(np.full(count, 4)) * args.mib * MIB // row_bytes, 2).astype(int)
        paths = [work / f"{number:05}.bin" for number in range(count)]
        for path, each in zip(paths, rows):
            path.write_bytes(rng.integers(2**14, size=each * row_bytes // 2, dtype="u2").tobytes())
        sources = [fs.Dataset(path, **opening) for path in paths]
        sides = [fs.Dataset(paths, **opening), fs.Mix(sources, list(map(len, sources)))]
        for shuffle, block_size in ("full", None), ("blocks", 128 * MIB // 8 // row_bytes):
            rounds = duel(sides, {**settings, "block_size": block_size}, args)
            one, mixed = (median(each[side][0] for each in rounds) for side in range(2))
            wall, cpu = (median(ours[kind] / theirs[kind] for theirs, ours in rounds) for kind in range(2))
            print(
                f"| {name} | {count:,} | {shuffle} | {one:,.0f} | {mixed:,.0f} | {wall:.2f} | {cpu:.2f} |",
                flush=True,
            )
        for path in paths:
            path.unlink()


def own_memory() -> int:
    """Without the files' pages, and with the page tables that map them."""
    lines = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * sum(int(lines.get(key, "0").split()[0]) for key in ("RssAnon", "VmPTE"))


def first_batch(
    make: Callable[[], object], state: dict | None, **settings: object
) -> tuple[float, dict, int]:
    """The time to it from open datasets, a state late in a late epoch, and the memory then in use."""
    start = time.perf_counter()
    with closing(fs.DataLoader(make(), 8, True, seed=0, rank=5, world_size=64, **settings)) as loader:
        if state:
            loader.load_state_dict(state)
        next(batches := iter(loader))
        seconds, memory = time.perf_counter() - start, own_memory()
        late = {"epoch": 1000, "history": [[128, 2, "exact", len(loader.dataset) // 400]]}
        del batches
        return seconds, {**loader.state_dict(), **late}, memory


def scale(work: Path, args: argparse.Namespace) -> None:
    print(
        "| Tokens | Sources | Shuffle | Opening the sources, s | One dataset's first batch, s | The mix's, s "
        "| After a resume, s | Memory beyond the sources, MiB |"
    )
    print("|-|-|-|-|-|-|-|-|")
    rng = np.random.default_rng(0)
    weights = rng.random(args.sources) + 0.01
    for tokens in args.tokens / 100, args.tokens:
        paths = [work / f"sparse_{number:05}.bin" for number in range(args.sources)]
        for path in paths:
            with path.open("wb") as file:
                file.truncate(2 * max(int(tokens) // args.sources, 64 * CONTEXT))
        start = time.perf_counter()
        sources = [fs.Dataset(path, **TOKENS) for path in paths]
        opening, whole = time.perf_counter() - start, fs.Dataset(paths, **TOKENS)
        for shuffle, block_size in ("full", None), ("blocks", 4096):
            before = own_memory()
            fresh, state, memory = first_batch(partial(fs.Mix, sources, weights), None, block_size=block_size)
            resumed, _, _ = first_batch(partial(fs.Mix, sources, weights), state, block_size=block_size)
            plain, _, _ = first_batch(partial(copy, whole), None, block_size=block_size)
            print(
                f"| {tokens:.0e} | {args.sources:,} | {shuffle} | {opening:.2f} | {plain:.2f} | {fresh:.2f} "
                f"| {resumed:.2f} | {(memory - before) / MIB:.0f} |",
                flush=True,
            )
        for path in paths:
            path.unlink()


def weighted(work: Path, args: argparse.Namespace) -> None:
    print(
        "| Samples | Making it, s | Bytes held for each (target 16) | At the peak | Samples/s | Unweighted |"
    )
    print("|-|-|-|-|-|-|")
    count, path = int(args.samples), work / "sparse.bin"
    with path.open("wb") as file:
        file.truncate(count)
    plain = fs.Dataset(path, (fs.Index(),), raw_dtype="uint8")
    weights = np.random.default_rng(0).random(count, np.float32)
    process = psutil.Process()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = process.memory_info().rss, time.perf_counter()
    data = fs.Weighted(plain, weights)
    seconds = time.perf_counter() - start
    rounds = duel([data, plain], {"batch_size": 256}, args, warm_up=False)
    held = process.memory_info().rss - before
    peak = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) - before
    ours, theirs = (median(each[side][0] for each in rounds) for side in range(2))
    print(
        f"| {count:,} | {seconds:.1f} | {held / count:.1f} | {peak / count:.1f} "
        f"| {ours:,.0f} | {theirs:,.0f} |"
    )


def main(argv: list[str] | None = None) -> None:
    parts = {part.__name__: part for part in (speed, scale, weighted)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--folder", help="where to put temporary data, on a disk that has sparse files")
    parser.add_argument("--sources", type=options.count, default=1000, help="in the larger mixes")
    parser.add_argument("--mib", type=options.positive, default=512, help="size of the rows for speed")
    parser.add_argument("--tokens", type=options.positive, default=1e12, help="in all sources, for scale")
    parser.add_argument("--samples", type=options.positive, default=1e8, help="for weighted")
    parser.add_argument("--rounds", type=options.count, default=9, help="turns that each side takes")
    parser.add_argument("--seconds", type=options.positive, default=0.15, help="length of a turn")
    options.run_parts(parser, parser.parse_args(argv), parts)


if __name__ == "__main__":
    main()
