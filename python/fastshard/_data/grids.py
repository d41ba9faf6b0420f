"""Where a dataset's scenes lie in the world, and the way back from their grid to their files'."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._base import arguments as check
from .._files.meaning import placing, systems
from .._files.meaning.arrays import TurnedFile
from .._files.opened import OpenedSource


class WorldGrid(NamedTuple):
    affine: NDArray[np.float64]  # From an element's indices to its centre, in homogeneous coordinates.
    crs: str | None
    shape: tuple[int, ...]

    @property
    def transform(self) -> tuple[float, ...]:
        """Of a map, the six numbers of rasterio's Affine: from a column and a row to that pixel's corner."""
        if self.affine.shape != (3, 3):
            raise ValueError("Only a map has a geotransform. Use affine.")
        rows, columns, centre = self.affine[:2].T
        return tuple(np.stack([columns, rows, centre - (rows + columns) / 2], 1).ravel().tolist())


class WayBack(NamedTuple):
    """For one of a scene's axes in space."""

    place: int  # In a row.
    stored: int  # Among the file's axes.
    extent: int  # In the file.
    step: float  # The file's pixels in one of the scene's.
    reverses: bool


def _world_grid(file: TurnedFile, *, as_stored: bool) -> WorldGrid | None:
    grid, shape, declared = systems.grid_of(file.stored), file.stored.shape, file.stored.declared
    if grid is None or not set(grid.axes) <= set(file.order):
        return None
    axes = [axis for axis in (sorted(file.order) if as_stored else file.order) if axis in grid.axes]
    affine = np.zeros((len(grid.origin) + 1, len(axes) + 1))
    affine[:, -1] = *grid.origin, 1
    for column, axis in enumerate(axes):
        affine[:-1, column] = grid.steps[grid.axes.index(axis)]
        if file.reverses(axis) and not as_stored:
            affine[:, -1] += affine[:, column] * (shape[axis] - 1)
            affine[:, column] *= -1
    if declared.grid and declared.unit:
        affine[:-1] /= declared.unit
    affine.flags.writeable = False
    return WorldGrid(affine, systems.text_of(declared.crs) or None, tuple(shape[axis] for axis in axes))


class Grids(Sequence["WorldGrid | None"]):
    """For each scene, the grid on which `stitch` yields it, or None if its file declares none."""

    def __init__(self, source: OpenedSource, native: _native.Dataset) -> None:
        request, self._native = source.request, native
        self._grids: list[WorldGrid | None] = []
        self._ways: list[list[WayBack]] = []
        lead = placing.lead_of(source.decisions(), request)
        self.array = lead.name if lead else ""
        goes_back = bool(request.spacing or request.orient)
        for file in lead.files if lead else ():
            self._grids.append(_world_grid(file, as_stored=goes_back))
            spaced = placing.spaced(lead, file, request.spacing) if lead and request.spacing else []
            steps = {each.axis: each.step for each in spaced}
            self._ways.append(
                [
                    WayBack(place, axis, file.stored.shape[axis], steps.get(place, 1), file.reverses(axis))
                    for axis in (placing.axes_in_space(file) if goes_back else ())
                    for place in [file.order.index(axis)]
                ]
            )

    def __len__(self) -> int:
        return self._native.scene_count()

    @overload
    def __getitem__(self, scene: int) -> WorldGrid | None: ...
    @overload
    def __getitem__(self, scene: slice) -> list[WorldGrid | None]: ...
    def __getitem__(self, scene: Any) -> Any:
        if isinstance(scene, slice):
            return [self[each] for each in range(len(self))[scene]]
        scene = range(len(self))[check.integer(scene, "A scene's number")]
        return self._grids[self._native.file_of_scene(self.array, scene)] if self._grids else None

    def way_back(self, scene: int) -> list[WayBack]:
        return self._ways[self._native.file_of_scene(self.array, scene)] if self._ways else []


def native_grid(source: OpenedSource) -> _native.Grid | None:
    request, places = source.request, source.opened.places
    if places is None or not (request.grid or request.spacing):
        return None
    return _native.Grid(
        places.array, request.grid is not None, places.declared, places.spaced, places.reversed
    )


def layouts_of_volumes(source: OpenedSource) -> dict[str, str]:
    """What their files say, and the same for arrays like them that say nothing."""
    places = source.opened.places
    if places is None or not places.layouts:
        return {}
    by_rank = {3: "DHW", **{len(layout): layout for layout in places.layouts.values()}}
    arrays = (array for array in source.shards.arrays() if not array["pictures"])
    alike = {array["name"]: by_rank[rank] for array in arrays if (rank := len(array["row_shape"])) in by_rank}
    return {
        **{name: each for name, each in alike.items() if not source.request.is_static(name)},
        **places.layouts,
    }
