"""Builds and drives copy_limit.cpp: a bare gather that moves as many bytes as a workload must."""

from __future__ import annotations

import ctypes
import hashlib
import math
import mmap
import os
import platform
import subprocess
from pathlib import Path
from statistics import median

import numpy as np

from .workloads import Job, touch_pages

# Ordinary stores, then non-temporal ones, then those with four parts of a row copied side by side,
# then those with the prefetching inside a row left to the hardware.
METHODS = ("memcpy", "store", "stream", "stream4", "unaided")
# A prefetching loader needs one batch with the consumer, one just released and two ahead.
BUFFERS = 4
_HUGE_PAGE = 2 << 20


class _Lane(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("rows", "buffers")),
        *((name, ctypes.c_int64) for name in ("read_bytes", "repeats", "slot_bytes")),
    )


class _Plan(ctypes.Structure):
    _fields_ = (
        ("lanes", ctypes.POINTER(_Lane)),
        *(
            (n, ctypes.c_int64)
            for n in ("lane_count", "rows", "slots", "chunk", "lookahead", "threads", "method")
        ),
        ("seconds", ctypes.c_double),
    )


class CopyLimit:
    """The gather for one job. `buffers` holds, for each stored array, one slot per row of all batches."""

    def __init__(self, job: Job) -> None:
        self._gather = build(job.work, "copy_limit").gather
        self._gather.restype = ctypes.c_double
        self._shards = job.open_shards()
        self._positions: dict[int, np.ndarray] = {}
        moved = [job.workload.bytes_moved(array) for array in range(len(job.workload.data.arrays))]
        chunk = math.ceil(2**18 / sum(written for _, written in moved))
        lookahead = math.ceil(8192 / moved[0][0])
        order = np.resize(np.random.default_rng(0).permutation(job.rows), job.rows + chunk + lookahead)
        self.buffers, self._addresses, lanes = [], [], []
        for array, (needed, written) in enumerate(moved):
            # Tokens need 1025 elements for two outputs of 1024; the limit is spared the odd one.
            repeats = round(written / needed)
            if repeats not in (1, 2, 4, 8):
                raise ValueError(
                    f"{job.workload.name} writes {written} bytes for {needed}: not 1, 2, 4 or 8 times"
                )
            slot = math.ceil(written / 64) * 64
            self.buffers.append(huge_pages(BUFFERS * job.batch * slot).reshape(-1, slot))
            self._addresses.append(np.concatenate([row_addresses(s[array]) for s in self._shards])[order])
            pointers = self._addresses[-1].ctypes.data, self.buffers[-1].ctypes.data
            lanes.append(_Lane(*pointers, written // repeats, repeats, slot))
        array_of_lanes = (_Lane * len(lanes))(*lanes)
        self._plan = _Plan(array_of_lanes, len(lanes), job.rows, BUFFERS * job.batch, chunk, lookahead)

    def run(self, threads: int, method: str, seconds: float) -> float:
        """Samples per second."""
        self._plan.threads, self._plan.method, self._plan.seconds = threads, METHODS.index(method), seconds
        positions = self._positions.setdefault(threads, np.zeros(threads, np.int64))
        return float(self._gather(ctypes.byref(self._plan), ctypes.c_void_p(positions.ctypes.data)))

    def survey(self, threads: int, seconds: float) -> dict[str, float]:
        """One run of each method."""
        return {method: self.run(threads, method, seconds) for method in METHODS}


def fastest_method(surveys: list[dict[str, float]]) -> str:
    """By the median of all rounds: one short trial often picks a slower method, and flatters fastshard."""
    return max(METHODS, key=lambda method: median(survey[method] for survey in surveys))


def row_addresses(rows: np.ndarray) -> np.ndarray:
    touch_pages(rows)
    return rows.ctypes.data + np.arange(len(rows), dtype=np.int64) * rows.strides[0]


def huge_pages(size: int) -> np.ndarray:
    memory = mmap.mmap(-1, size + 2 * _HUGE_PAGE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        memory.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(memory, np.uint8)
    buffer = whole[-whole.ctypes.data % _HUGE_PAGE :][:size]
    buffer[:: mmap.PAGESIZE] = 0
    return buffer


def build(work: Path, name: str) -> ctypes.CDLL:
    source = Path(__file__).with_name(f"{name}.cpp")
    # Built for this very processor, so a work folder shared between hosts needs one library for each.
    text = source.read_bytes() + source.with_name("threads.hpp").read_bytes()
    digest = hashlib.sha256(text + platform.node().encode()).hexdigest()[:12]
    library = work.resolve() / f"{name}-{digest}.so"
    if not library.exists():
        partial = library.with_suffix(f".{os.getpid()}")
        flags = ["-std=c++20", "-O3", "-march=native", "-shared", "-fPIC", "-pthread"]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, str(source), "-o", str(partial)], check=True)
        partial.rename(library)
    return ctypes.CDLL(str(library))
