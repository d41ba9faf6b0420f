"""All that decides a dataset's samples, as plain data."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .. import _native
from .._files import reading
from .._files.opened import OpenedSource
from .._system import resources
from .content import Record
from .fields import AnyField, Field, Info, names_read
from .patches import Patches, Tiles
from .ranges import Range
from .sequences import Sequences


def _joined(runs: list[tuple[int, int]]) -> list[tuple[int, int]]:
    return [
        (sum(rows for rows, _ in own), number) for number, own in itertools.groupby(runs, lambda run: run[1])
    ]


@dataclass(eq=False, repr=False)
class Definition:
    source: OpenedSource
    fields: list[AnyField]
    structure: Any
    layouts: dict[str, str]
    window: int
    stride: int
    patches: Tiles | Patches | None
    fixed: bool
    io: str
    given_stage: str | None
    sequences: Sequences | None = None
    hop: dict[str, int] | None = None
    # The places of the fields that give NaN for all that is missing, and of those that give float64.
    counted: Collection[int] = ()
    widened: Collection[int] = ()
    measures_pictures: bool = False  # At opening, so that its types have their sizes if they share one.
    # What the first opening found. Any later one must find the same.
    length: int = 0
    fingerprint: int | None = None
    content: Record | None = None

    @property
    def files(self) -> dict[str | None, Sequence[str]]:
        return self.source.files

    @property
    def paths(self) -> Sequence[str]:
        return self.source.paths

    @property
    def file_system(self) -> resources.FileSystem:
        return self.source.file_system

    @property
    def shards(self) -> _native.ShardSet:
        return self.source.shards

    @property
    def corrections(self) -> tuple[str, ...]:
        return self.source.corrections

    @cached_property
    def stage(self) -> str | None:
        return reading.scratch_folder() if self.given_stage == "auto" else self.given_stage

    @cached_property
    def drawn(self) -> str | None:
        """What a loader draws anew in each epoch, even without augmentation."""
        if self.fixed:
            return None
        if isinstance(self.patches, Patches) and not self.patches.fixed:
            return "patch"
        steps = (field.steps for field in self.fields if isinstance(field, Field))
        if any(isinstance(each, Range) and each.low < each.high for each in steps):
            return "step"
        return "Info('seed')" if Info("seed") in self.fields else None

    @cached_property
    def follows_visit(self) -> bool:
        """Whether a sample depends on more than its index."""
        return self.drawn is not None or Info("source") in self.fields

    @property
    def has_pictures(self) -> bool:
        return any(array["pictures"] for array in self.shards.arrays())

    @cached_property
    def folder_infos(self) -> list[Info]:
        return [field for field in self.fields if isinstance(field, Info) and field.what == "folder"]

    @cached_property
    def classes(self) -> list[str]:
        return self.source.classes(self._array_in_folders()).names

    def class_runs(self) -> list[tuple[int, int]]:
        """For Info("folder"), if there is one."""
        return self.source.class_runs(self._array_in_folders()) if self.folder_infos else []

    def _array_in_folders(self) -> str:
        """The one that is named, or else any whose files have several classes, if those agree."""
        named = [self.shards.find(info.array, "Info")["name"] for info in self.folder_infos if info.array]
        readable = (array["name"] for array in self.shards.arrays() if not array["problem"])
        by_key = {self.source.key_of(name): name for name in named or readable}
        names = [name for key, name in by_key.items() if self.files[key]]
        if not names:
            raise ValueError("Classes are the folders of files, and this array or source has none.")
        first, *others = [name for name in names if len(self.source.classes(name).names) > 1] or names[:1]
        for other in others:
            if _joined(self.source.class_runs(first)) != _joined(self.source.class_runs(other)):
                raise ValueError(
                    f"The files of {first!r} and {other!r} lie in folders that are numbered differently. "
                    f"Choose one array, as with Info('folder', {first!r})."
                )
        return first

    def arrays_with_rows(self) -> list[str]:
        """Those that are read and not static."""
        statics = {self.shards.find(name, "Field")["name"] for name in self.source.request.statics}
        return [name for name in self.arrays_read() if name not in statics]

    def arrays_read(self) -> list[str]:
        names = dict.fromkeys(name for field in self.fields for name in names_read(field))
        return list(dict.fromkeys(self.shards.find(name, "Field")["name"] for name in names))
