"""Builds and drives sequence_limit.cpp: a bare, prefetched copy of shuffled documents."""

from __future__ import annotations

import ctypes
from pathlib import Path

import numpy as np

from .copy_limit import BUFFERS, build, huge_pages
from .workloads import touch_pages

PREFETCHED_BYTES = (256, 1024, 4096)


class _Plan(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("documents", "buffers")),
        *((name, ctypes.c_int64) for name in ("count", "buffer_bytes", "widens", "threads", "prefetched")),
        ("seconds", ctypes.c_double),
    )


class SequenceLimit:
    """`tokens` are int32, or uint16 that become int64."""

    def __init__(self, tokens: np.ndarray, lengths: np.ndarray, batch: int, threads: int, work: Path) -> None:
        self._copy = build(work, "sequence_limit").copy
        self._copy.restype = ctypes.c_double
        self._tokens, self._positions = tokens, np.zeros(threads, np.int64)
        touch_pages(tokens)
        addresses = tokens.ctypes.data + (lengths.cumsum() - lengths) * tokens.itemsize
        self._documents = np.random.default_rng(0).permutation(np.column_stack([addresses, lengths]))
        made = np.dtype(np.int64 if tokens.dtype == np.uint16 else np.int32)
        self.buffers = huge_pages(BUFFERS * batch * made.itemsize).view(made)
        pointers = self._documents.ctypes.data, self.buffers.ctypes.data
        self._plan = _Plan(*pointers, len(lengths), self.buffers.nbytes, made == np.int64, threads)

    def run(self, prefetched: int, seconds: float) -> float:
        """Tokens per second."""
        self._plan.prefetched, self._plan.seconds = prefetched, seconds
        return float(self._copy(ctypes.byref(self._plan), ctypes.c_void_p(self._positions.ctypes.data)))
