"""A described array as a selection leaves it. To the rest of `meaning` it is a file like any other."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..formats.declared import Axis, Declared, Grid
from ..formats.description import Description, grid_of


class Pick(NamedTuple):
    """The twin of the one in cpp/fastshard/chunks/description.hpp."""

    start: int
    size: int
    step: int = 1
    listed: NDArray[np.int64] | None = None
    dropped: bool = False

    @property
    def indices(self) -> NDArray[np.int64]:
        return self.start + self.step * np.arange(self.size) if self.listed is None else self.listed


@dataclass
class View(Description):
    """Its shape and declarations are those that are left. The core reads the `picks` of `whole`."""

    whole: Description | None = None
    picks: tuple[Pick, ...] = ()
    selection: int = 1  # States keep this digest, so it may never change.
    left_out: bool = False


def _pick_of(indices: NDArray[np.int64], dropped: bool) -> Pick:
    steps = np.diff(indices)
    if len(steps) and not (steps[0] and (steps == steps[0]).all()):
        return Pick(0, len(indices), 1, indices)
    return Pick(int(indices[0]), len(indices), int(steps[0]) if len(steps) else 1, None, dropped)


def _digest(picks: Mapping[int, Pick]) -> int:
    found = hashlib.blake2b(digest_size=8)
    for axis, pick in sorted(picks.items()):
        found.update(np.array([axis, pick.start, pick.size, pick.step, pick.dropped], "<i8").tobytes())
        found.update(b"" if pick.listed is None else pick.listed.astype("<i8").tobytes())
    return int.from_bytes(found.digest(), "little") | 1


def _picked_axis(axis: Axis, pick: Pick) -> Axis:
    if axis.ruler:
        step = pick.step * (pick.listed is None)
        axis = axis._replace(ruler=axis.ruler._replace(first=int(pick.indices[0]), step=step))
    if axis.labels:
        return axis._replace(labels=tuple(axis.labels[at] for at in pick.indices))
    return axis.with_coordinate(axis.coordinate[pick.indices]) if axis.data else axis


def _picked_grid(grid: Grid, picks: Mapping[int, Pick], kept: list[int]) -> Grid:
    origin, steps = np.array(grid.origin), []
    for axis, step in zip(grid.axes, grid.steps):
        pick = picks.get(axis, Pick(0, 0))
        if pick.dropped or pick.listed is not None:
            raise ValueError("what is left would lie on no grid. Give a slice")
        origin = origin + pick.start * np.array(step)
        steps.append(tuple(each * pick.step for each in step))
    return Grid(tuple(map(kept.index, grid.axes)), tuple(steps), tuple(origin.tolist()))


def _picked_declarations(described: Description, picks: Mapping[int, Pick], kept: list[int]) -> Declared:
    declared, values = described.declared, described.declared.values
    axes = [_picked_axis(axis, picks[at]) if at in picks else axis for at, axis in enumerate(declared.axes)]
    spacing = [
        length * abs(picks[at].step) * (picks[at].listed is None) if at in picks else length
        for at, length in enumerate(declared.spacing)
    ]
    if len(values.bands) > 1 and (bands := picks.get(len(described.shape) - 3)):
        values = values._replace(bands=tuple(values.bands[at] for at in bands.indices))
    return declared._replace(
        axes=tuple(axes[at] for at in kept if axes),
        grid=declared.grid and _picked_grid(declared.grid, picks, kept),
        spacing=tuple(spacing[at] for at in kept if spacing),
        values=values,
        absent=(),
    )


def _narrowed(described: Description, picks: list[Pick]) -> tuple[Description, list[Pick]]:
    """Offset and strides say what they can, so that most selections are read in place."""
    offset = described.offset
    axes: list[tuple[Any, ...]] = []  # Each one's extent, stride and pick.
    fastest = min(stride for stride, extent in zip(described.strides, described.shape) if extent > 1)
    for pick, stride, extent in zip(picks, described.strides, described.shape):
        first, last = int(pick.indices.min()), int(pick.indices.max())
        offset += first * stride
        # Single elements are picked out of what was read, not read one by one.
        is_scattered = stride == fastest and extent > 1 and (pick.step != 1 or pick.size == 1)
        if pick.listed is None and pick.step > 0 and not is_scattered:
            own = pick.size, stride * pick.step, Pick(0, pick.size)
        elif pick.listed is None:
            own = last + 1 - first, stride, pick._replace(start=pick.start - first)
        else:
            own = last + 1 - first, stride, pick._replace(listed=pick.listed - first)
        if is_scattered or not pick.dropped:
            axes.append(own)
    shape, strides, left = ([own[at] for own in axes] for at in range(3))
    whole = replace(described, offset=offset, shape=tuple(shape), strides=tuple(strides))
    is_plain = all(pick.listed is None and pick.step == 1 and not pick.dropped for pick in left)
    return whole, [] if is_plain else left


def _with_needed_parts(described: Description, picks: list[Pick]) -> Description:
    """Where each piece is a file, the others are then neither looked at nor staged."""
    chunking = described.chunking
    if chunking is None or not described.parts or "offsets" in chunking.table:
        return described
    numbers = chunking.table.get("numbers", np.arange(len(described.parts)))
    places = np.unravel_index(numbers, grid_of(described.shape, chunking.piece))
    along = (np.isin(own, pick.indices // each) for own, pick, each in zip(places, picks, chunking.piece))
    rows = np.flatnonzero(np.logical_and.reduce(list(along)))
    table = {name: column[rows] for name, column in {**chunking.table, "numbers": numbers}.items()}
    parts = [described.parts[row] for row in rows.tolist()]
    return replace(described, parts=parts, chunking=replace(chunking, table=table))


def view_of(
    described: Description, indices: Mapping[int, NDArray[np.int64]], dropped: Collection[int]
) -> Description:
    """Both go by stored axis. Raises ValueError with half a sentence."""
    given = {axis: _pick_of(own, axis in dropped) for axis, own in indices.items()}
    given = {
        axis: pick
        for axis, pick in given.items()
        if pick.listed is not None or pick != Pick(0, described.shape[axis])
    }
    if not given:
        return described
    if described.sparse or described.runs:
        raise ValueError("it is a table or a sparse matrix. Use a Subset, or channels")
    picks = [given.get(axis, Pick(0, extent)) for axis, extent in enumerate(described.shape)]
    kept = [axis for axis, pick in enumerate(picks) if not pick.dropped]
    left: dict[str, Any] = {
        "shape": tuple(picks[axis].size for axis in kept),
        "declared": _picked_declarations(described, given, kept),
    }
    if described.chunking is None and described.memory is None and max(described.shape) > 1:
        whole, picks = _narrowed(described, picks)
    else:
        whole = _with_needed_parts(described, picks)
    return View(**{**vars(whole), **left}, whole=whole, picks=tuple(picks), selection=_digest(given))


def model_of(
    described: Description, indices: Mapping[int, NDArray[np.int64]], dropped: Collection[int]
) -> Description:
    """With the shape and declarations of such a view. It is compared, but never read."""
    if not all(map(len, indices.values())):
        return left_out(described)
    if not indices:
        return described
    picks = {axis: _pick_of(own, axis in dropped) for axis, own in indices.items()}
    kept = [axis for axis in range(len(described.shape)) if axis not in dropped]
    shape = tuple(picks[axis].size if axis in picks else described.shape[axis] for axis in kept)
    return replace(described, shape=shape, declared=_picked_declarations(described, picks, kept))


def left_out(described: Description) -> Description:
    """It keeps its place among the files."""
    declared = Declared(values=described.declared.values)
    empty = replace(described, shape=(0,), strides=(1,), chunking=None, parts=[], declared=declared)
    return View(**vars(empty), whole=empty, left_out=True)
