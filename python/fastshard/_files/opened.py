"""A source's files, found once and opened wherever they are used."""

from __future__ import annotations

import itertools
import os
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

from .. import _native
from .._base.arguments import warn
from .._base.errors import FormatError
from .._system import resources
from . import access, reading
from .formats.kinds import is_described
from .formats.memory import arrays_in
from .formats.opening import DescribedArray, Wanted, describe_group, list_names
from .objects import Session, active_session
from .pairing import ArrayFiles, pairing_warnings
from .raw import Raw, RawOptions
from .sources import Source, find_arrays


class OpenedSource:
    """`files`, `raw` and `memory` go by the source's keys. A key's files may hold several arrays.

    A key with arrays in `memory` has no files. Beyond NumPy's formats, only what is `wanted` is opened.
    """

    def __init__(
        self,
        files: dict[str | None, list[str]],
        raw: dict[str | None, Raw | None],
        sample_axis: int | None,
        in_own_order: Collection[str | None] = (),
        *,
        memory: Mapping[str | None, list[Any]] | None = None,
        wanted: Wanted | None = None,
        objects: Session | None = None,
    ) -> None:
        self.objects = objects or Session()
        self.memory = dict(memory or {})
        self.wanted = wanted or Wanted()
        self.files = files
        self.raw = raw
        self.sample_axis = sample_axis
        self._in_own_order = in_own_order
        self._warned_of_touch = False

    @classmethod
    def find(
        cls,
        source: Source,
        raw: RawOptions,
        sample_axis: int | None,
        wanted: Wanted | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> OpenedSource:
        objects = (storage_options is None and active_session()) or Session(storage_options)
        entries: dict[Any, Any] = dict(source) if isinstance(source, Mapping) else {None: source}
        labels = {key: "source" if key is None else f"source[{key!r}]" for key in entries}
        memory = {key: found for key, each in entries.items() if (found := arrays_in(each, labels[key]))}
        if memory and isinstance(source, Mapping):
            if not all(isinstance(key, str) for key in memory):
                raise TypeError(f"the keys of source name arrays and must be str, got {list(memory)}")
            source = {key: each for key, each in source.items() if key not in memory}
        with objects.active():
            arrays = {} if memory and len(memory) == len(entries) else find_arrays(source, raw)
        keys = list(entries if memory else arrays)
        return cls(
            {key: [] if key in memory else arrays[key].paths for key in keys},
            {key: None if key in memory else arrays[key].raw for key in keys},
            sample_axis,
            [key for key, found in arrays.items() if found.in_own_order],
            memory=memory,
            wanted=wanted,
            objects=objects,
        )

    def to_plain(self) -> dict[str, Any]:
        raw = {key: each and tuple(each) for key, each in self.raw.items()}
        plain = {"files": self.files, "raw": raw, "sample_axis": self.sample_axis}
        if self.is_remote:
            plain |= self.objects.to_plain()
        return {**plain, "memory": self.memory, "wanted": tuple(self.wanted)}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> OpenedSource:
        raw = {key: each and Raw(*each) for key, each in plain["raw"].items()}
        wanted = Wanted(*plain.get("wanted", ()))
        objects = Session.from_plain(plain)
        return cls(
            plain["files"],
            raw,
            plain["sample_axis"],
            memory=plain.get("memory"),
            wanted=wanted,
            objects=objects,
        )

    @property
    def paths(self) -> list[str]:
        return [path for paths in self.files.values() for path in paths]

    @cached_property
    def is_remote(self) -> bool:
        return any(map(access.is_remote, self.paths))

    @cached_property
    def file_system(self) -> resources.FileSystem:
        return reading.file_system_of(self.paths or [os.sep])

    @cached_property
    def shards(self) -> _native.ShardSet:
        in_wider_use = self.objects is active_session()
        try:
            with self.objects.active():
                return self._open()
        finally:
            if not in_wider_use:
                self.objects.forget()

    def _open(self) -> _native.ShardSet:
        described = {
            key: describe_group(key, self.memory.get(key) or paths, self.wanted)
            for key, paths in self.files.items()
            if key in self.memory or self._is_described(key)
        }
        self._require_names(described)
        groups = [
            (key or "", [] if key in described else list(map(os.fsencode, paths)), self.raw[key])
            for key, paths in self.files.items()
        ]
        stored = [file for arrays in described.values() for array in arrays for file in array.files]
        objects = self.is_remote and access.objects_among(
            itertools.chain(
                *(paths for key, paths in self.files.items() if key not in described),
                *([file.path, *file.parts] for file in stored),
            )
        )
        shards = _native.ShardSet(
            groups, self.sample_axis, {key or "": each for key, each in described.items()}, objects or None
        )
        if self.wanted.types is None:
            self._require_aligned(shards, described)
        return shards

    def _is_described(self, key: str | None) -> bool:
        paths = self.files[key]
        return bool(paths) and is_described(paths[0], self.raw[key])

    def _require_names(self, described: Mapping[str | None, list[DescribedArray]]) -> None:
        """The core knows only of the arrays that were opened, so it could not list the others."""
        opened = {array.name for arrays in described.values() for array in arrays}
        for name in self.wanted.types or ():
            key = self.key_of(name)
            if name and name not in opened and key in described and key not in self.memory:
                names = list_names(self.files[key][0], key)
                if names == [""]:
                    raise ValueError(f"The array {name!r} is named, but the source has one unnamed array.")
                listed = ", ".join(map(repr, names[:50])) + (", ..." if names[50:] else "")
                raise ValueError(f"The array {name!r} is named, but {self.files[key][0]} has only {listed}.")

    def _require_aligned(
        self, shards: _native.ShardSet, described: Mapping[str | None, list[DescribedArray]]
    ) -> None:
        arrays = {array["name"]: array for array in shards.arrays()}
        for key, group in described.items():
            own = [arrays[array.name] for array in group]
            if len({array["rows"] for array in own if not array["problem"]}) > 1:
                shapes = {
                    a["name"]: "unreadable" if a["problem"] else (a["rows"], *a["row_shape"]) for a in own
                }
                listed = ", ".join(f"{name!r} {shape}" for name, shape in shapes.items())
                raise FormatError(
                    f"{self.files[key][0]} holds arrays with different numbers of rows: {listed}. "
                    f"Choose among them, as in fields=Field({own[0]['name']!r})."
                )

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
        one_per_key = {key: array for array in arrays if (key := self.key_of(array)) and self.files[key]}
        if len(one_per_key) > 1:
            files = {
                key: ArrayFiles(*self.file_rows(array), key in self._in_own_order)
                for key, array in one_per_key.items()
            }
            for message in pairing_warnings(files):
                warn(message)
