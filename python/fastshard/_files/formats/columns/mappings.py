"""Whether a mapped table still shows the file at its path. One that was replaced lives on in the mapping."""

from __future__ import annotations

import bisect
import os
from functools import cached_property
from typing import Any, NamedTuple


class _Mapping(NamedTuple):
    start: int
    end: int
    inode: int
    path: bytes  # Where its file is now.


class Mappings:
    @cached_property
    def _all(self) -> list[_Mapping]:
        found = []
        try:
            with open("/proc/self/maps", "rb") as lines:
                for span, _, _, _, inode, *path in (line.rstrip(b"\n").split(None, 5) for line in lines):
                    start, end = (int(each, 16) for each in span.split(b"-"))
                    found += [_Mapping(start, end, int(inode), path[0])] if path and int(inode) else []
        except OSError:
            return []
        return found

    def _at(self, address: int) -> _Mapping | None:
        at = bisect.bisect_left(self._all, (address + 1,)) - 1
        return self._all[at] if at >= 0 and address < self._all[at].end else None

    def shows(self, path: str, table: Any) -> bool:
        """False also if none of its values are mapped, since nothing then tells where they came from."""
        if not os.path.isfile(path):
            return False
        chunks = (chunk for column in table.columns for chunk in column.chunks[:1])
        addresses = (each.address for chunk in chunks for each in chunk.buffers() if each and each.size)
        if (mapping := next(filter(None, map(self._at, addresses)), None)) is None:
            return not self._all
        # Layered file systems show another inode here, or another path.
        return mapping.inode == os.stat(path).st_ino or mapping.path == os.fsencode(os.path.realpath(path))
