"""A source's files, found once and opened wherever they are used."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from .. import _native
from .._base.arguments import warn
from .._system import resources
from . import reading
from .pairing import ArrayFiles, pairing_warnings
from .raw import Raw, RawOptions
from .sources import Source, find_arrays


class OpenedSource:
    """`files` and `raw` go by the source's keys. A key's files may hold several arrays."""

    def __init__(
        self,
        files: dict[str | None, list[str]],
        raw: dict[str | None, Raw | None],
        sample_axis: int | None,
        in_own_order: Collection[str | None] = (),
    ) -> None:
        self.files = files
        self.raw = raw
        self.sample_axis = sample_axis
        self._in_own_order = in_own_order
        self._warned_of_touch = False

    @classmethod
    def find(cls, source: Source, raw: RawOptions, sample_axis: int | None) -> OpenedSource:
        arrays = find_arrays(source, raw)
        return cls(
            {key: found.paths for key, found in arrays.items()},
            {key: found.raw for key, found in arrays.items()},
            sample_axis,
            [key for key, found in arrays.items() if found.in_own_order],
        )

    def to_plain(self) -> dict[str, Any]:
        raw = {key: each and tuple(each) for key, each in self.raw.items()}
        return {"files": self.files, "raw": raw, "sample_axis": self.sample_axis}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> OpenedSource:
        raw = {key: each and Raw(*each) for key, each in plain["raw"].items()}
        return cls(plain["files"], raw, plain["sample_axis"])

    @property
    def paths(self) -> list[str]:
        return [path for paths in self.files.values() for path in paths]

    @cached_property
    def file_system(self) -> resources.FileSystem:
        return reading.file_system_of(self.paths)

    @cached_property
    def shards(self) -> _native.ShardSet:
        arrays = [
            (key or "", list(map(os.fsencode, paths)), self.raw[key]) for key, paths in self.files.items()
        ]
        return _native.ShardSet(arrays, self.sample_axis)

    def key_of(self, array: str) -> str | None:
        """The key whose files hold an array: `key.member` is in `key`."""
        holders = [key for key in self.files if key is not None and f"{array}.".startswith(f"{key}.")]
        return max(holders, key=len, default=None)

    def file_rows(self, array: str) -> tuple[list[str], list[int]]:
        """The array's files that have rows, and how many."""
        files = self.shards.file_rows(array)
        return [os.fsdecode(path) for path, _ in files], [rows for _, rows in files]

    def warn_if_touched(self) -> None:
        if not self._warned_of_touch and (path := self.shards.touched()):
            self._warned_of_touch = True
            warn(
                f"The modification time of {path} has moved. Its size and sampled content are unchanged, so "
                "reading goes on. If it was edited, make the Dataset again."
            )

    def warn_of_doubts(self, arrays: Collection[str]) -> None:
        """Of what is legal but probably not meant, in the arrays that are read."""
        if found := self.shards.warnings:
            warn(found[0] + (f" So do {len(found) - 1:,} more files." if found[1:] else ""))
        one_per_key = {key: array for array in arrays if (key := self.key_of(array)) is not None}
        if len(one_per_key) > 1:
            files = {
                key: ArrayFiles(*self.file_rows(array), key in self._in_own_order)
                for key, array in one_per_key.items()
            }
            for message in pairing_warnings(files):
                warn(message)
