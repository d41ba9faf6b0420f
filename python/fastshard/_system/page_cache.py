"""Emptying, filling and inspecting the page cache, file by file and without privileges."""

from __future__ import annotations

import ctypes
import mmap
import os
from collections.abc import Sequence

import numpy as np

_CHUNK_BYTES = 8 * 2**20
_INSPECTED_FILES = 64
_INSPECTED_BYTES = 4 * 2**30


def evict(path: str, offset: int = 0, length: int = 0) -> None:
    """A length of 0 means the rest. Mapped pages stay, as do the caches of GPFS and of file servers."""
    with open(path, "rb", buffering=0) as file:
        _flush(file.fileno())
        os.posix_fadvise(file.fileno(), offset, length, os.POSIX_FADV_DONTNEED)


def load(path: str) -> None:
    with open(path, "rb", buffering=0) as file:
        _flush(file.fileno())
        while file.read(_CHUNK_BYTES):
            pass


def _flush(descriptor: int) -> None:
    """Dirty pages cannot be evicted, and writing them back later would disturb a measurement."""
    try:
        os.fdatasync(descriptor)
    except OSError:  # Read-only file systems refuse, and have nothing to write.
        return


def _cached_pages(path: str) -> np.typing.NDArray[np.bool_]:
    size = min(os.path.getsize(path), _INSPECTED_BYTES)
    flags = np.zeros(-(-size // mmap.PAGESIZE), np.uint8)
    start = np.memmap(path, mode="r", shape=size).ctypes
    if ctypes.CDLL(None, use_errno=True).mincore(start, ctypes.c_size_t(size), flags.ctypes):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)
    return (flags & 1).astype(bool)


def cached_share(paths: Sequence[str]) -> float | None:
    """Estimated from some of the files. None where Linux will not tell, as for other users' files."""
    chosen = paths[:: -(-len(paths) // _INSPECTED_FILES)]
    try:
        if not all(os.stat(path).st_uid == os.geteuid() or os.access(path, os.W_OK) for path in chosen):
            return None
        return float(np.concatenate([_cached_pages(path) for path in chosen]).mean())
    except (OSError, ValueError):
        return None
