"""The groups and datasets of an HDF5 file that a pattern means."""

from __future__ import annotations

import contextlib
import posixpath
from collections.abc import Iterator
from typing import Any

from .formats.containers import naming_errors
from .formats.description import library
from .formats.hdf5 import Hdf5
from .globs import match_names, natural_key
from .objects.reader import failing_with_requests


def _matching(names: list[str], pattern: str) -> list[str]:
    return sorted(match_names(names, pattern), key=natural_key)


def _links(group: Any) -> list[str]:
    """h5py's own iterator seeks anew for each, which takes time in the square of their number."""
    names: list[bytes] = []
    group.id.links.iterate(names.append)
    found = []
    for name in names:
        with contextlib.suppress(UnicodeDecodeError):  # No pattern could name it.
            found.append(name.decode())
    return found


class GroupSearch:
    """The latest file stays open, for a list that names many."""

    def __init__(self) -> None:
        self._h5py = library("h5py", "HDF5 and NetCDF-4")
        self._file: Hdf5 | None = None

    def close(self) -> None:
        if file := self._file:
            self._file = None
            file.close()

    def _item(self, holder: str, name: str) -> Any:
        if self._file is None or self._file.path != holder:
            self.close()
            self._file = Hdf5(holder)
        return self._file.item(name)

    def _below(self, holder: str, name: str) -> list[str]:
        return _links(item) if isinstance(item := self._item(holder, name), self._h5py.Group) else []

    def _tree(self, holder: str, top: str, kind: type) -> Iterator[str]:
        """Links may lead in circles."""
        pending, seen = [top], set()
        while pending:
            item = self._item(holder, name := pending.pop())
            if item is not None and item.id not in seen:
                if isinstance(item, kind):
                    yield name
                if isinstance(item, self._h5py.Group):
                    seen.add(item.id)
                    pending += (posixpath.join(name, each) for each in _matching(_links(item), "*")[::-1])

    def _step(self, holder: str, name: str, part: str, is_last: bool) -> list[str]:
        if part == "**":
            return list(self._tree(holder, name, self._h5py.Dataset if is_last else self._h5py.Group))
        if self._item(holder, literal := posixpath.join(name, part)) is not None:
            return [literal]
        return [posixpath.join(name, each) for each in _matching(self._below(holder, name), part)]

    def find(self, holder: str, pattern: str) -> list[str]:
        found, parts = [""], pattern.split("/")
        with failing_with_requests(), naming_errors(holder):
            for at, part in enumerate(parts, 1):
                found = [each for name in found for each in self._step(holder, name, part, at == len(parts))]
        return found

    def names_near(self, holder: str, pattern: str) -> list[str]:
        """What there is in the deepest group that the pattern reaches."""
        while pattern := posixpath.dirname(pattern):
            if found := self.find(holder, f"{pattern}/*"):
                return found
        return self.find(holder, "*")
