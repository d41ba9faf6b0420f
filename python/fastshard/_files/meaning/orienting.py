"""Turns volumes so that their axes point where `orient` says."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ..formats.declared import Grid
from .arrays import TurnedArray, TurnedFile
from .matching import parallel_steps

# NIfTI's world runs to the right, the front and the top.
_DIRECTIONS = {
    letter: tuple(float(way * (at == axis)) for at in range(3))
    for letter, (axis, way) in zip("LRPAIS", itertools.product(range(3), (-1, 1)))
}


def _volume_grid(file: TurnedFile) -> Grid | None:
    grid = file.stored.declared.grid
    return grid if grid and len(grid.axes) == len(grid.origin) == 3 else None


def orient(arrays: Sequence[TurnedArray], letters: str) -> None:
    """Arrays without an affine then follow those with one."""
    placed = [array for array in arrays if any(map(_volume_grid, array.files))]
    if not placed:
        raise ValueError(
            "orient needs volumes with an affine, as NIfTI has unless both its codes are 0, and no array has "
            "one. Leave orient out."
        )
    wanted = tuple(_DIRECTIONS[letter] for letter in letters)
    for array in placed:
        for file in array.files:
            grid = _volume_grid(file)
            pairs = sorted(parallel_steps(wanted, grid.steps)) if grid else []
            if grid is None or len(pairs) < 3:
                if array is not placed[0]:
                    continue
                raise ValueError(
                    f"orient needs an affine, and {array.place(file)} has none that spans a volume. Mend its "
                    "header, or leave it out."
                )
            axes = iter(grid.axes[own] for _, own, _ in pairs)
            file.order = [next(axes) if axis in grid.axes else axis for axis in file.order]
            for _, own, opposed in pairs:
                file.set_direction(grid.axes[own], opposed)
