"""Lists of paths that stay small with millions of files."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

from .. import _native

Run = tuple[str, Iterable[str]]  # A folder, and names in it.


class _Paths(Sequence[str]):
    def _path(self, number: int) -> str:
        raise NotImplementedError

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        numbers = range(len(self))[index]
        return self._path(numbers) if isinstance(numbers, int) else list(map(self._path, numbers))


class PathTable(_Paths):
    """The core holds the names, and shares them with the dataset that it opens."""

    def __init__(self, native: _native.PathTable) -> None:
        self.native = native

    @classmethod
    def of_runs(cls, runs: Iterable[Run], *, sorts: bool = False) -> PathTable:
        """With `sorts`, each run is put in natural order."""
        encoded = (
            (os.fsencode(os.path.join(folder, "")), os.fsencode("\0".join([*names, ""])))
            for folder, names in runs
        )
        return cls(_native.PathTable(encoded, sorts))

    @classmethod
    def of(cls, paths: Iterable[str]) -> PathTable:
        if isinstance(paths, PathTable):
            return paths
        runs = itertools.groupby(paths, _folder_of)
        return cls.of_runs((folder, (path[len(folder) :] for path in own)) for folder, own in runs)

    def to_plain(self) -> dict[str, Any]:
        folders = [os.fsencode(folder) for folder, _ in self.native.folders()]
        return {"folders": folders, "names": list(map(self.native.names, range(len(folders))))}

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> PathTable:
        return cls(_native.PathTable(zip(plain["folders"], plain["names"]), False))

    def __len__(self) -> int:
        return len(self.native)

    def _path(self, number: int) -> str:
        return self.native.path(number)

    def __iter__(self) -> Iterator[str]:
        for run, (folder, _) in enumerate(self.native.folders()):
            yield from map(folder.__add__, os.fsdecode(self.native.names(run)).split("\0")[:-1])


class Chained(_Paths):
    """Several lists as one, without a copy."""

    def __init__(self, lists: Iterable[Sequence[str]]) -> None:
        self._lists = list(lists)

    def __len__(self) -> int:
        return sum(map(len, self._lists))

    def _path(self, number: int) -> str:
        for paths in self._lists:
            if number < len(paths):
                break
            number -= len(paths)
        return paths[number]

    def __iter__(self) -> Iterator[str]:
        return itertools.chain(*self._lists)


def _folder_of(path: str) -> str:
    return path[: path.rfind(os.sep) + 1]


def folder_runs(paths: Sequence[str]) -> list[tuple[str, int]]:
    """Each run of files in one folder: that with its slash, and their number."""
    if isinstance(paths, PathTable):
        return paths.native.folders()
    return [(folder, len(list(own))) for folder, own in itertools.groupby(paths, _folder_of)]


def one_per_folder(paths: Sequence[str]) -> list[str]:
    """Enough to tell where they all lie."""
    starts = itertools.accumulate((count for _, count in folder_runs(paths)), initial=0)
    return [paths[start] for start in starts if start < len(paths)]
