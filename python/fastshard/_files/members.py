"""The paths of an array's files where those lie within archives or HDF5 files. There may be many millions, so
they are held as one text for each holder."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from .path_table import PathTable


class Run(NamedTuple):
    holder: str
    names: str  # Each is followed by a NUL.

    @classmethod
    def of(cls, holder: str, names: Iterable[str]) -> Run:
        return cls(holder, "\0".join([*names, ""]))

    def listed(self) -> list[str]:
        return self.names.split("\0")[:-1]

    def by_folder(self) -> Iterator[Run]:
        """Each run of names in one folder, with that as the holder."""
        parts = (name.rpartition("/") for name in self.listed())
        for (folder, slash), own in itertools.groupby(parts, lambda part: part[:2]):
            yield Run.of(self.holder + slash + folder, (part[2] for part in own))


class Members(Sequence[str]):
    def __init__(self, runs: Iterable[Run], *, are_groups: bool = False) -> None:
        by_holder = itertools.groupby((run for run in runs if run.names), lambda run: run.holder)
        self.runs = [Run(holder, "".join(run.names for run in own)) for holder, own in by_holder]
        self.are_groups = are_groups
        self._count = sum(run.names.count("\0") for run in self.runs)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str]:
        return (f"{run.holder}/{name}" for run in self.runs for name in run.listed())

    def __getitem__(self, at: Any) -> Any:
        if at == 0 and self.runs:
            holder, names = self.runs[0]
            return f"{holder}/{names[: names.index(chr(0))]}"
        return self._listed[at]

    @cached_property
    def _listed(self) -> list[str]:
        return list(self)

    @property
    def holders(self) -> list[str]:
        return list(dict.fromkeys(run.holder for run in self.runs))

    def digest(self) -> str:
        return hashlib.sha256(b"\0".join(map(os.fsencode, itertools.chain(*self.runs)))).hexdigest()

    def in_order(self, paths: Iterable[str]) -> Members:
        """`paths` are these, in another order."""
        places = dict(zip(self, (Run(run.holder, name + "\0") for run in self.runs for name in run.listed())))
        return Members(map(places.__getitem__, paths), are_groups=self.are_groups)


def whole_files(arrays: Iterable[Sequence[str]]) -> list[Sequence[str]]:
    """Lists of the files of their own that have the bytes. Several arrays may lie in one archive."""
    arrays = list(arrays)
    holders = dict.fromkeys(path for each in arrays if isinstance(each, Members) for path in each.holders)
    return [*(each for each in arrays if not isinstance(each, Members)), list(holders)]


def reordered(paths: Sequence[str], order: Sequence[str]) -> Sequence[str]:
    if isinstance(paths, Members):
        return paths.in_order(order)
    return PathTable.of(order) if isinstance(paths, PathTable) else order


def to_plain(paths: Sequence[str]) -> Any:
    if isinstance(paths, Members):
        return {"runs": list(map(tuple, paths.runs)), "are_groups": paths.are_groups}
    return paths.to_plain() if isinstance(paths, PathTable) else list(paths)


def from_plain(plain: list[str] | dict[str, Any]) -> Sequence[str]:
    if not isinstance(plain, dict):
        return plain
    if "runs" not in plain:
        return PathTable.from_plain(plain)
    return Members(itertools.starmap(Run, plain["runs"]), are_groups=plain["are_groups"])
