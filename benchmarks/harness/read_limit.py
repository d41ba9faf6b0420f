"""Bare readers of .npy files: the loader's reads, then its gather into batches, and nothing else."""

from __future__ import annotations

import ctypes
import itertools
import mmap
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from .copy_limit import BUFFERS, build, huge_pages
from .workloads import default_work_folder

HEADER_BYTES = 128
PAGE = 4096
THREADS = len(os.sched_getaffinity(0))
_GROUP_BYTES = 16 << 20
_RUNS_PER_BLOCK = 64


def _steps() -> ctypes.CDLL:
    default_work_folder().mkdir(parents=True, exist_ok=True)
    steps = build(default_work_folder(), "read_limit")
    address, count = ctypes.c_void_p, ctypes.c_int64
    steps.gather.argtypes = address, count, count, address
    steps.read_rows.argtypes = address, address, count, count, address
    steps.examine.argtypes = address, count
    steps.read_rows.restype = steps.examine.restype = count
    return steps


class ScatteredRows:
    """A full shuffle of a folder. Each thread gathers 16 MiB of rows, and then looks at each file it used."""

    def __init__(self, folder: Path, row_bytes: int, io: str) -> None:
        self._steps, self._row_bytes, self._io = _steps(), row_bytes, io
        self._files = np.array([os.open(path, os.O_RDONLY) for path in sorted(folder.iterdir())], np.int32)
        self._maps = [np.memmap(path, mode="r") for path in sorted(folder.iterdir()) if io == "mmap"]
        starts = np.array([each.ctypes.data for each in self._maps] or [0] * len(self._files))
        each, self._count = os.fstat(self._files[0]).st_size // row_bytes, _GROUP_BYTES // row_bytes
        order = np.random.default_rng(0).permutation(each * len(self._files))
        groups = []
        for rows in order[: len(order) // self._count * self._count].reshape(-1, self._count):
            files, places = self._files[rows // each], HEADER_BYTES + rows % each * row_bytes
            groups.append((files, starts[rows // each] + places, np.unique(files)))
        self._groups = itertools.cycle(groups)
        self._batches = huge_pages(max(BUFFERS // THREADS, 1) * THREADS * _GROUP_BYTES)

    def close(self) -> None:
        self._maps.clear()
        for file in self._files:
            os.close(file)

    def rate(self, seconds: float, checks: bool = True) -> float:
        """Rows per second."""

        def work(batches: np.ndarray) -> float:
            start, rows = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start) < seconds:
                files, places, used = next(self._groups)
                into = self._count, self._row_bytes, batches[rows // self._count % len(batches)].ctypes.data
                if self._io == "mmap":
                    self._steps.gather(places.ctypes.data, *into)
                elif self._steps.read_rows(files.ctypes.data, places.ctypes.data, *into) != _GROUP_BYTES:
                    raise OSError("A read fell short.")
                if checks and self._steps.examine(used.ctypes.data, len(used)) != len(used):
                    raise OSError("A file could not be examined.")
                rows += self._count
            return rows / elapsed

        with ThreadPoolExecutor(THREADS) as pool:
            return sum(pool.map(work, self._batches.reshape(THREADS, -1, _GROUP_BYTES)))


def _fresh_pages(size: int) -> np.ndarray:
    """Their faults are part of a first epoch, as they are for the loader."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)


class ShuffledBlocks:
    """A block shuffle. `readers` threads fill `held` blocks with runs, and the others gather batches."""

    def __init__(
        self, files: int, file_rows: int, row_bytes: int, *, block: int, batch: int, readers: int, held: int
    ) -> None:
        self._steps, self._row_bytes, self._batch, self._readers = _steps(), row_bytes, batch, readers
        rng, run = np.random.default_rng(0), block // _RUNS_PER_BLOCK
        runs = list(itertools.product(range(files), range(0, file_rows * row_bytes, run * row_bytes)))
        self._blocks = rng.permutation(runs).reshape(-1, _RUNS_PER_BLOCK, 2).tolist()
        self._run_bytes = run * row_bytes
        rows = rng.permutation(block).reshape(-1, batch)
        self._places = rows // run * (self._run_bytes + PAGE) + HEADER_BYTES + rows % run * row_bytes
        self._room = _fresh_pages(held * _RUNS_PER_BLOCK * (self._run_bytes + PAGE))
        self._room = self._room.reshape(held, _RUNS_PER_BLOCK, -1)
        self._batches = _fresh_pages(2 * THREADS * batch * row_bytes).reshape(THREADS, 2, batch, -1)

    def epochs(self, read: Callable[[int, int, memoryview], object], count: int) -> Iterator[np.ndarray]:
        """For each, the first float32 of every row that was gathered.

        `read(file, offset, pages)` is to put a run where it lies in these whole pages of the file.
        """
        blocks, held, seen = self._blocks * count, len(self._room), []

        def gather(thread: int, room: np.ndarray) -> None:
            for turn, rows in enumerate(room.ctypes.data + self._places[thread::THREADS]):
                batch = self._batches[thread, turn % 2]
                self._steps.gather(rows.ctypes.data, self._batch, self._row_bytes, batch.ctypes.data)
                seen.append(batch.view(np.float32)[:, 0].copy())

        with ThreadPoolExecutor(self._readers) as readers, ThreadPoolExecutor(THREADS) as gatherers:

            def start(number: int) -> list[Future]:
                runs = zip(blocks[number], self._room[number % held]) if number < len(blocks) else ()
                return [readers.submit(read, *run, memoryview(pages)) for run, pages in runs]

            pending = [start(number) for number in range(held)]
            for number in range(len(blocks)):
                for run in pending.pop(0):
                    run.result()
                list(gatherers.map(gather, range(THREADS), itertools.repeat(self._room[number % held])))
                pending.append(start(number + held))
                if (number + 1) % len(self._blocks) == 0:
                    yield np.concatenate(seen)
                    seen.clear()
