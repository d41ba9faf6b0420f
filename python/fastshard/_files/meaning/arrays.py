"""An array's files, with what has been decided about each."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..formats.declared import UNSCALED, Axis, Calibration
from ..formats.description import Description
from .kinds import is_time


@dataclass(eq=False)
class TurnedFile:
    """All axes are numbered as they are stored."""

    stored: Description
    row_axis: int | None  # None if the file is one row.
    order: list[int]  # A row's axes, as they are to come.
    reversed: int = 0  # A bit for each axis.
    conversion: tuple[Calibration, ...] = (
        UNSCALED,
    )  # From stored values to the array's. One, or one a band.
    has_given_rows: bool = False  # `row_axis` was given for this very array.
    listed: int = 0  # A bit for each axis that stays in the order of a list in `select`.

    @property
    def rows(self) -> int:
        return 1 if self.row_axis is None else self.stored.shape[self.row_axis]

    @property
    def is_turned(self) -> bool:
        return bool(self.reversed) or self.order != sorted(self.order)

    @property
    def has_axes(self) -> bool:
        declared = self.stored.declared
        return declared.grid is not None or any(axis.name for axis in declared.axes)

    @property
    def names(self) -> str:
        return f"({', '.join(axis.name or '?' for axis in self.stored.declared.axes)})"

    @property
    def row_times(self) -> Axis | None:
        """In stored order."""
        declared = self.stored.declared
        if self.row_axis is None:
            return declared.moment
        axis = declared.axes[self.row_axis] if declared.axes else None
        return axis if axis and axis.data and is_time(axis) else None

    def reverses(self, axis: int | None) -> bool:
        return axis is not None and bool(self.reversed >> axis & 1)

    def set_direction(self, axis: int, reverse: bool) -> None:
        self.reversed = (self.reversed & ~(1 << axis) | reverse << axis) & ~self.listed


@dataclass(eq=False)
class TurnedArray:
    name: str
    all_files: list[TurnedFile]
    is_static: bool
    files: list[TurnedFile] = field(init=False)  # Those that have rows.
    # Under `select`, the same files with all their rows, also those that are left out.
    model: TurnedArray | None = None

    def __post_init__(self) -> None:
        self.files = [file for file in self.all_files if 0 not in file.stored.shape]

    @property
    def unselected(self) -> list[TurnedFile]:
        return self.model.files if self.model else self.files

    @property
    def label(self) -> str:
        return repr(self.name) if self.name else "the array"

    def place(self, file: TurnedFile) -> str:
        return f"{file.stored.path} (array {self.name!r})" if self.name else file.stored.path


class Overlap(NamedTuple):
    """Rows that one file of each of two arrays gives to the same samples."""

    first: TurnedFile
    second: TurnedFile
    first_row: int = 0
    second_row: int = 0
    rows: int = 0  # 0 if either is static.
    is_whole: bool = True  # The files go one to one.


def overlaps(first: TurnedArray, second: TurnedArray) -> Iterator[Overlap]:
    """None if the arrays do not fit, which the core refuses."""
    if first.is_static or second.is_static:
        is_for_all = any(
            one.is_static and len(one.unselected) == 1 < len(other.unselected)
            for one, other in ((first, second), (second, first))
        )
        if len(first.files) == len(second.files) and not is_for_all:
            yield from map(Overlap, first.files, second.files)
        elif any(each.is_static and len(each.files) == 1 for each in (first, second)):
            yield from (
                Overlap(*pair, is_whole=False) for pair in itertools.product(first.files, second.files)
            )
        return
    if sum(file.rows for file in first.files) != sum(file.rows for file in second.files):
        return
    others, other, used = iter(second.files), None, 0
    for file in first.files:
        row, rows = 0, file.rows
        while row < rows:
            if other is None or used == other.rows:
                other, used = next(others), 0
            count = min(rows - row, other.rows - used)
            yield Overlap(file, other, row, used, count, count == rows == other.rows)
            row, used = row + count, used + count
