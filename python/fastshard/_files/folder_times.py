"""Tells whether a Zarr array has been written to.

Its writers add, replace and remove whole files. That shows in no file that we have open, but in the folders.
"""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Iterable, Iterator

from .._system.resources import FileSystem
from . import access
from .formats.description import Description

_MOST_FOLDERS = 16384
_MOST_ON_NETWORK = 32
_NETWORK_SECONDS = 0.5


def _folders_of(array: Description) -> Iterator[str]:
    top = os.path.dirname(array.path)
    if array.chunking is not None and array.chunking.table:  # An absent chunk's folder may be there.
        yield from itertools.islice((folder for folder, _, _ in os.walk(top)), _MOST_FOLDERS)
    else:
        yield top
        yield from map(os.path.dirname, array.parts)


def _time_of(folder: str) -> int | None:
    try:
        return os.stat(folder).st_mtime_ns
    except OSError:
        return None


class FolderTimes:
    def __init__(self, arrays: Iterable[Description]) -> None:
        in_folders = (
            each
            for each in arrays
            if os.path.basename(each.path) in access.ZARR_MARKERS and not access.is_remote(each.path)
        )
        folders = list(dict.fromkeys(itertools.chain(*map(_folders_of, in_folders))))
        self._times = [(each, _time_of(each)) for each in folders[:: len(folders) // _MOST_FOLDERS + 1]]

    def __bool__(self) -> bool:
        return bool(self._times)

    def have_moved(self, file_system: FileSystem) -> bool:
        if not self._times or file_system.name == "fuse":  # Its folders' times mean little.
            return False
        if not file_system.network:
            return self._differ(1)
        answers: list[bool] = []
        stride = len(self._times) // _MOST_ON_NETWORK + 1
        # A stall is left to the reading, which has a timeout.
        thread = threading.Thread(target=lambda: answers.append(self._differ(stride)), daemon=True)
        thread.start()
        thread.join(_NETWORK_SECONDS)
        return any(answers)

    def _differ(self, stride: int) -> bool:
        return any(_time_of(folder) != time for folder, time in self._times[::stride])
