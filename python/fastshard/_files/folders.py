"""Folder listings, remembered for as long as the folder provably has not changed.

A dataset for each file of a folder would otherwise list it as many times as it has files.
"""

from __future__ import annotations

import bisect
import contextlib
import itertools
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from .._system import resources
from . import access
from .objects import session

_MOST_REMEMBERED = 64
# File times move in ticks, and a second change within one leaves them as they were.
_KERNEL_TICK = 0.012
_COARSE_TICK = 2.0


class Stamp(NamedTuple):
    device: int
    inode: int
    size: int
    modified: int
    changed: int


def stamp_of(path: str) -> Stamp:
    """Opening makes NFS ask its server, which `stat` alone does not."""
    if access.is_remote(path):
        return Stamp(0, 0, *access.version_of(path), 0)
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        status = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    return Stamp(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class Entry(NamedTuple):
    kind: str  # "file", "folder", "link" or "other".
    inode: int


def _entry(found: os.DirEntry[str]) -> Entry:
    if found.is_symlink():
        return Entry("link", 0)
    return Entry("file" if found.is_file() else "folder" if found.is_dir() else "other", found.inode())


class Folder:
    """The names in a folder. It knows nothing of where links lead, since that can change unnoticed."""

    def __init__(self, path: str, device: int, entries: dict[str, Entry]) -> None:
        self.path = path
        self.device = device
        self.entries = entries
        self._sorted = sorted(entries)

    def names_starting(self, start: str) -> Iterator[str]:
        first = bisect.bisect_left(self._sorted, start)
        later = map(self._sorted.__getitem__, range(first, len(self._sorted)))
        return itertools.takewhile(lambda name: name.startswith(start), later)


class _Sighting(NamedTuple):
    stamp: Stamp
    since: float
    folder: Folder | None


_sightings: dict[str, _Sighting] = {}


def is_remembered(path: str) -> bool:
    """Whether `list_folder` is likely to need no listing."""
    return (seen := _sightings.get(path)) is not None and seen.folder is not None


def list_folder(path: str) -> Folder:
    """A listing is kept only if it was made a whole tick after the folder's times were first seen."""
    if access.is_remote(path):
        names = session().names_in(path).items()
        return Folder(path, 0, {name: Entry("folder" if below else "file", 0) for name, below in names})
    stamp = stamp_of(path)
    seen = _sightings.pop(path, None)
    if seen is None or seen.stamp != stamp:
        seen = _Sighting(stamp, time.monotonic(), None)
    folder = seen.folder
    if folder is None:
        tick = _KERNEL_TICK if stamp.changed % 10**9 else _COARSE_TICK
        settled = time.monotonic() - seen.since > tick
        with os.scandir(path) as found:
            folder = Folder(path, stamp.device, {entry.name: _entry(entry) for entry in found})
        # Mounted object stores invent their folders' times.
        if settled and resources.file_system(path).name != "fuse":
            seen = seen._replace(folder=folder)
    _sightings[path] = seen
    for oldest in list(_sightings)[:-_MOST_REMEMBERED]:
        with contextlib.suppress(KeyError):  # Another thread was first.
            del _sightings[oldest]
    return folder
