"""Measure reading from cold and slow storage, and how memory and start-up grow with the data."""

from __future__ import annotations

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
from harness.copy_limit import huge_pages
from harness.read_limit import ShuffledBlocks

import fastshard as fs
from fastshard._system import resources
from fastshard._system.page_cache import evict

ROW = (4, 64, 64)
ROW_BYTES = 2**16
GIB = 2**30
BLOCK = {"block_size": 8192}


def make_shards(folder, files, rows, *, sparse=False):
    folder.mkdir()
    noise = np.random.default_rng(0).random((0 if sparse else rows, *ROW), np.float32)
    for number in range(files):
        if sparse:
            np.lib.format.open_memmap(folder / f"{number}.npy", "w+", np.float32, (rows, *ROW))
        else:
            np.save(folder / f"{number}.npy", noise)
    return folder


def radar_loader(folder, io="auto", stage=None, **options):
    fields = [fs.Field(channels=pair, mean=[-11.2, -18.4], std=[4.1, 4.6]) for pair in ([0, 1], [2, 3])]
    return fs.DataLoader(fs.Dataset(folder, fields, io=io, stage=stage), 256, True, augment="d4", **options)


def chill(folder):
    for path in folder.rglob("*"):
        if path.is_file():
            evict(str(path))
    # A virtual machine gives free pages back to its host, and their next use then costs more than any read.
    huge_pages(min(4 * GIB, resources.memory_limit() // 4))


def rate(batches):
    """In GB/s, from before the first batch is asked for."""
    start = time.perf_counter()
    return sum(len(batch[0]) for batch in batches) * ROW_BYTES / (time.perf_counter() - start) / 1e9


def epoch_rate(folder, job_memory=None, **options):
    with mock.patch.object(resources, "memory_limit", return_value=job_memory or resources.memory_limit()):
        loader = radar_loader(folder, **options)
    chill(folder)
    try:
        return rate(loader)
    finally:
        loader.close()


def large_read_rate(folder, threads):
    chill(folder)
    local, piece = threading.local(), 8 * 2**20
    files = [os.open(path, os.O_RDONLY) for path in folder.iterdir()]

    def read(job):
        if not hasattr(local, "buffer"):
            local.buffer = bytearray(piece)
        return os.preadv(job[0], [local.buffer], job[1])

    jobs = [(file, offset) for file in files for offset in range(0, os.fstat(file).st_size, piece)]
    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        total = sum(pool.map(read, jobs))
    seconds = time.perf_counter() - start
    for file in files:
        os.close(file)
    return total / seconds / 1e9


def bare_rate(folder, flags=0):
    """The reads of a block shuffle, with the kernel's read-ahead off, and then a plain gather."""
    chill(folder)
    files = [os.open(path, os.O_RDONLY | flags) for path in folder.iterdir()]
    for file in files:
        os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)
    shape = len(files), os.fstat(files[0]).st_size // ROW_BYTES, ROW_BYTES
    bare = ShuffledBlocks(*shape, block=BLOCK["block_size"], batch=256, readers=16, held=2)
    epochs = bare.epochs(lambda file, offset, pages: os.preadv(files[file], [pages], offset), 1)
    found = rate((rows,) for rows in epochs)
    for file in files:
        os.close(file)
    return found


def beyond_memory_rate(folder):
    """Simulated: the dataset is told that it takes twenty times the job's memory."""
    size = sum(path.stat().st_size for path in folder.iterdir())
    return epoch_rate(folder, size // 20, memory="2GiB", **BLOCK)


def memmap_rate(folder):
    chill(folder)
    arrays = [np.load(path, mmap_mode="r") for path in folder.iterdir()]
    rows = np.random.default_rng(0).permutation(len(arrays) * len(arrays[0]))[:2048]
    return rate((np.array(arrays[row % len(arrays)][row // len(arrays)])[None],) for row in rows)


def report(rounds, cases):
    """Medians of interleaved rounds. A case is (name, measure, the cases it is compared with)."""
    rates = {name: [] for name, *_ in cases}
    for _ in range(rounds):
        for name, measure, *_ in cases:
            rates[name].append(measure())
    for name, _, *bases in cases:
        ratios = (f", {np.median(np.divide(rates[name], rates[base])):.2f} x {base}" for base in bases)
        print(f"{name}: {statistics.median(rates[name]):.2f} GB/s{''.join(ratios)}")


def cold(work, args):
    folder = make_shards(work / "cold", args.gib * 4, 4096)
    plain, bare, direct, rows = "8 MiB reads", "bare blocks", "bare direct blocks", "np.memmap random rows"
    cases = [
        (plain, lambda: max(large_read_rate(folder, threads) for threads in (4, 16))),
        (direct, lambda: bare_rate(folder, os.O_DIRECT), plain),
        ("block shuffle beyond memory", lambda: beyond_memory_rate(folder), plain, direct),
        (bare, lambda: bare_rate(folder), plain),
        (rows, lambda: memmap_rate(folder)),
    ]
    for io in ("pread", "mmap"):
        cases += [
            (f"block shuffle, {io}", lambda io=io: epoch_rate(folder, io=io, **BLOCK), plain, bare),
            (f"full shuffle, {io}", lambda io=io: epoch_rate(folder, io=io), rows),
        ]
    report(args.rounds, cases)


def slow(work, args):
    """Simulated: a shim adds 2 ms to every open and read under one of two names for the same files."""
    if "SLOW_STORAGE_PREFIX" not in os.environ:
        shim, source = work / "slow.so", Path(__file__).with_name("slow_storage.c")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", shim, source, "-ldl"], check=True)
        (work / "far").mkdir()
        delay = {
            "LD_PRELOAD": str(shim),
            "SLOW_STORAGE_PREFIX": str(work / "far"),
            "SLOW_STORAGE_MICROSECONDS": "2000",
        }
        command = [
            sys.executable,
            __file__,
            "slow",
            f"--folder={work}",
            f"--gib={args.gib}",
            f"--rounds={args.rounds}",
        ]
        subprocess.run(command, env={**os.environ, **delay}, check=True)
        return
    near, far = make_shards(work / "near", args.gib * 4, 4096), Path(os.environ["SLOW_STORAGE_PREFIX"])
    for path in near.iterdir():
        os.link(path, far / path.name)

    def staged_epoch():
        dataset = radar_loader(far, "pread", work / "stage").dataset
        while not dataset._samples.native.stage_progress()["finished"]:
            time.sleep(0.05)
        chill(work / "stage")
        loader = fs.DataLoader(dataset, 256, True, augment="d4")
        try:
            return rate(loader)
        finally:
            loader.close()

    report(
        args.rounds,
        [
            ("local block shuffle", lambda: epoch_rate(near, io="pread", **BLOCK)),
            ("delayed block shuffle", lambda: epoch_rate(far, io="pread", **BLOCK), "local block shuffle"),
            ("local full shuffle", lambda: epoch_rate(near, io="pread")),
            ("delayed full shuffle", lambda: epoch_rate(far, io="pread"), "local full shuffle"),
            ("staged full shuffle", staged_epoch, "local full shuffle"),
        ],
    )


def private_mib():
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return sum(int(status[key].split()[0]) for key in ("RssAnon", "RssShmem", "VmPTE")) / 1024


def memory(work, args):
    for gib in (4, 40):
        folder = make_shards(work / f"sparse{gib}", gib // 2, 2 * GIB // ROW_BYTES, sparse=True)
        for io in ("pread", "mmap"):
            before = private_mib()
            loader = radar_loader(folder, io, memory="512MiB", block_size=2048)
            peak = max(private_mib() for _ in loader)
            loader.close()
            chill(folder)
            print(f"{gib} GiB, {io}, memory=512MiB: private memory grew by {peak - before:.0f} MiB")


def scale(work, args):
    folder = make_shards(work / "huge", 2329, 2 * GIB // ROW_BYTES, sparse=True)
    for name, options in (("block", BLOCK), ("full", {})):
        chill(folder)
        start = time.perf_counter()
        loader = radar_loader(folder, rank=5, world_size=64, **options)
        next(iter(loader))
        print(f"5 TB, rank 5 of 64, {name} shuffle: first batch after {time.perf_counter() - start:.2f} s")
        loader.close()

    np.lib.format.open_memmap(work / "billion.npy", "w+", np.uint8, (10**9,))
    for name, options in (("block", BLOCK), ("full", {})):
        loader = fs.DataLoader(fs.Dataset(work / "billion.npy"), 256, True, rank=1, world_size=3, **options)
        history = [[8, 256, "exact", 300_000], [6, 256, "exact", 200_000], [16, 256, "exact", 19_000]]
        start = time.perf_counter()
        loader.load_state_dict({**loader.state_dict(), "history": history})
        next(iter(loader))
        print(f"10^9 samples, {name} shuffle: resumed at 99.9% in {time.perf_counter() - start:.3f} s")
        loader.close()


def many(work, args):
    for number in range(100_000):
        np.save(work / f"{number}.npy", np.full((2, 16), number))
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    start = time.perf_counter()
    loader = fs.DataLoader(fs.Dataset(work), 256, True)
    opened = time.perf_counter()
    seen = np.sort(np.concatenate([batch[:, 0].numpy() for batch in loader]))
    assert np.array_equal(seen, np.arange(200_000) // 2)
    print(
        f"100,000 files, ulimit -n 256: opened in {opened - start:.1f} s, "
        f"an epoch in {time.perf_counter() - opened:.1f} s"
    )


def main():
    parts = {part.__name__: part for part in (cold, slow, memory, scale, many)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--folder", help="where to put temporary data, on the disk to measure")
    parser.add_argument("--gib", type=int, default=4, help="size of the data that is really written")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"unknown parts: {', '.join(unknown)}")
    fs.DataLoader  # noqa: B018  Imports torch before anything is timed.
    for name in args.parts or parts:
        with tempfile.TemporaryDirectory(dir=args.folder) as work:
            parts[name](Path(work).resolve(), args)


if __name__ == "__main__":
    main()
