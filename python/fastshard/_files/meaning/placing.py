"""Where arrays lie on the grid that `grid` names, and the grid that `spacing` lays over it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..formats.declared import Axis
from . import ground, rulers, systems
from .arrays import Overlap, TurnedArray, TurnedFile, overlaps
from .matching import Match, are_close, axes_of, coordinates, match
from .request import Conflict, Request
from .turning import is_ground

_NEGLIGIBLE = 1e-2  # Of a pixel, across a whole scene.
_UNEVEN = 0.1  # Coordinates in float32 may stray from their line by less than this share of a step.
_RESAMPLE = "Resample one onto the other's grid"


class Declared(NamedTuple):
    """These two are the twins of those in cpp/fastshard/dataset/scene_grid.hpp."""

    axis: int
    own: int
    step: float
    start: float


class Spaced(NamedTuple):
    axis: int
    step: float
    extent: int
    spacing: float


class Places(NamedTuple):
    array: str  # Whose files have the grid.
    declared: dict[str, dict[tuple[int, int], list[Declared]]]
    spaced: list[list[Spaced]]
    reversed: dict[str, list[int]]
    layouts: dict[str, str]  # Of the arrays that are volumes.


class _Line(NamedTuple):
    """As they are stored, the first's index i along an axis is the second's index first + step i."""

    along: Match
    step: float
    first: float


def axes_in_space(file: TurnedFile) -> list[int]:
    """As they are stored, in the order of a row."""
    declared = file.stored.declared
    lengths = ground.spacing_of(file.stored)
    found = declared.grid.axes if declared.grid else [axis for axis, length in enumerate(lengths) if length]
    return [axis for axis in file.order if axis in found]


def reversed_by_mapping(file: TurnedFile, request: Request) -> list[int]:
    """Resampling reads these axes backwards in place. A reading would have to copy them."""
    is_resampled = request.spacing is not None and file.stored.declared.grid is not None
    return [axis for axis in axes_in_space(file) if file.reverses(axis)] if is_resampled else []


def lead_of(arrays: Sequence[TurnedArray], request: Request) -> TurnedArray | None:
    """The array that `grid` names, or else the first that lies in space."""
    if request.grid is not None:
        return next((array for array in arrays if array.name == request.grid and array.files), None)

    def lies_in_space(file: TurnedFile) -> bool:
        return bool(axes_in_space(file)) or {"X", "Y"} <= {axis.role for axis in file.stored.declared.axes}

    placed = [array for array in arrays if any(map(lies_in_space, array.files))]
    return min(placed, key=lambda array: array.is_static, default=None)


def spaced(array: TurnedArray, file: TurnedFile, spacing: Sequence[float]) -> list[Spaced]:
    """With MONAI's extents."""
    lengths, axes = ground.spacing_of(file.stored), axes_in_space(file)
    if not (lengths and axes) or systems.is_geographic(file.stored):
        raise ValueError(
            f"spacing needs the size of a voxel, and {array.place(file)} declares none. Degrees are no size. "
            "Leave spacing out, or use Field(resize=)."
        )
    if len(spacing) not in (1, len(axes)):
        raise ValueError(
            f"spacing has {len(spacing)} lengths, and {array.place(file)} has {len(axes)} axes in space. "
            "Give one length, or one for each."
        )
    found = []
    for axis, wanted in zip(axes, [*spacing] * len(axes)):
        # In MONAI's order of operations, which decides how halves are rounded.
        extent = round(min((file.stored.shape[axis] - 1) * (lengths[axis] * (1 / wanted)) + 1, 2**62))
        found.append(Spaced(file.order.index(axis), wanted / lengths[axis], extent, wanted))
    return found


class _Placer:
    def __init__(self, lead: TurnedArray, array: TurnedArray, overlap: Overlap, request: Request) -> None:
        self._lead, self._array, self._overlap, self._request = lead, array, overlap, request
        self._first, self._second = overlap.first, overlap.second

    def _refuse(self, difference: str, rule: str = "grid") -> Conflict:
        places = self._lead.place(self._first), self._array.place(self._second)
        return Conflict(f"{places[0]} and {places[1]} go into one sample, but {difference}.", _RESAMPLE, rule)

    def declared(self) -> list[Declared]:
        """For the axes along which the two differ."""
        first, second = self._first.stored, self._second.stored
        found = [] if systems.difference(first, second) else list(self._along_each_axis())
        if difference := systems.difference_in_placing(first, second, lie_apart=bool(found)):
            raise self._refuse(difference)
        return found

    def _along_each_axis(self) -> Iterator[Declared]:
        first, second = self._first, self._second
        matches = match(first.stored, second.stored)
        lines = self._by_grid([each for each in matches if each.by_grid])
        lines += self._by_coordinates([each for each in matches if not each.by_grid])
        for along, step, index in lines:
            extent, own_extent = first.stored.shape[along.first], second.stored.shape[along.second]
            if along.first not in first.order or along.second not in second.order:
                continue
            if first.reverses(along.first):
                step, index = -step, index + step * (extent - 1)
            if second.reverses(along.second):
                step, index = -step, own_extent - 1 - index
            if extent != own_extent or max(abs(index), abs(step - 1) * extent) >= _NEGLIGIBLE:
                axes = first.order.index(along.first), second.order.index(along.second)
                yield Declared(*axes, step, index + (1 - step) / 2)

    def _by_grid(self, matches: list[Match]) -> list[_Line]:
        first, second = self._first.stored, self._second.stored
        one, other = first.declared.grid, second.declared.grid
        if not (one and other and matches) or (one == other and first.shape == second.shape):
            return []
        steps = np.array([one.steps[one.axes.index(each.first)] for each in matches]).T
        inverse = np.linalg.pinv(np.array([other.steps[other.axes.index(each.second)] for each in matches]).T)
        halves = np.array([first.shape[each.first] - 1 for each in matches]) / 2
        apart = np.subtract(one.origin, other.origin) + steps @ halves
        if systems.is_geographic(first):
            middle = (
                other.steps[0][0] * second.shape[other.axes[0]]
                + other.steps[1][0] * second.shape[other.axes[1]]
            )
            apart[0] -= 360 * round((apart[0] - middle / 2) / 360)
        slopes = inverse @ steps
        own = np.diag(slopes)
        astray = np.abs(slopes - np.diag(own)) @ halves / np.maximum(np.abs(own), 1)
        if astray.max() >= 0.5:
            raise self._refuse(
                f"one grid is rotated against the other, by {astray.max():.3g} pixels at the corners"
            )
        return list(map(_Line, matches, own.tolist(), (inverse @ apart - own * halves).tolist()))

    def _by_coordinates(self, matches: list[Match]) -> list[_Line]:
        ours, theirs = axes_of(self._first.stored), axes_of(self._second.stored)
        lines = []
        for each in matches:
            a, b = ours[each.first], theirs[each.second]
            if a.ruler and b.ruler and not (a.data and b.data):
                lines += self._by_rulers(each, a, b)
            elif is_ground(self._lead, self._overlap, a, each.first, self._request):
                lines += [_Line(each, *line) for line in [self._line_of(a, b)] if line]
        return lines

    def _by_rulers(self, along: Match, a: Axis, b: Axis) -> list[_Line]:
        extents = self._first.stored.shape[along.first], self._second.stored.shape[along.second]
        try:
            line = rulers.line_of(a, b, extents) if along.first in self._first.order else None
        except ValueError as error:
            raise self._refuse(str(error)) from None
        return [_Line(along, *line)] if line else []

    def _line_of(self, a: Axis, b: Axis) -> tuple[float, float] | None:
        if a.role == "T" and a.data and b.data:
            if len(a.coordinate) == len(b.coordinate) or not self._request.follows("time"):
                return None
            if (a.units, a.calendar) != (b.units, b.calendar):
                raise self._refuse(f"their times count in {a.units!r} and in {b.units!r}", "time")
        both = coordinates(a, b)
        if (
            both is None
            or min(map(len, both)) < 2
            or any(are_close(both[0], both[1][::way]) for way in (1, -1))
        ):
            return None
        steps = [(values[-1] - values[0]) / (len(values) - 1) for values in both]
        for values, step in zip(both, steps):
            if not np.abs(values - values[0] - step * np.arange(len(values))).max() < _UNEVEN * abs(step):
                if not ground.lie_apart(a, b) and len(both[0]) == len(both[1]):
                    return None
                raise self._refuse(
                    f"their coordinates along {a.name or a.role!r} differ, and are not evenly spaced: "
                    f"{ground.span_of(a)}, and {ground.span_of(b)}"
                )
        return float(steps[0] / steps[1]), float((both[0][0] - both[1][0]) / steps[1])


def _layout_of(file: TurnedFile) -> str | None:
    """Of a volume, with or without channels."""
    axes = axes_in_space(file)
    if len(axes) != 3 or len(file.order) > 4:
        return None
    return "".join("DHW"[axes.index(axis)] if axis in axes else "C" for axis in file.order)


def _refuse_lacking_units(array: TurnedArray) -> None:
    kinds = {bool(file.stored.declared.unit): file for file in reversed(array.files)}
    if len(kinds) > 1:
        raise ValueError(
            f"spacing needs one unit of length, but {array.place(kinds[True])} declares one and "
            f"{kinds[False].stored.path} none that is known. Write it into that file, or open the two apart."
        )


def find_places(arrays: Sequence[TurnedArray], request: Request) -> Places | None:
    if (request.grid, request.spacing, request.orient) == (None, None, None):
        return None
    layouts = {array.name: layout for array in arrays if (layout := _layout_of(array.files[0]))}
    lead = lead_of(arrays, request)
    if lead is None:
        if request.spacing is not None:
            which = "no array" if request.grid is None else f"{request.grid!r}, which grid names, never"
            raise ValueError(
                f"spacing needs the size of a voxel, and {which} declares one. Use Field(resize=)."
            )
        return Places(request.grid or "", {}, [], {}, layouts)
    declared: dict[str, dict[tuple[int, int], list[Declared]]] = {}
    numbers = {file: number for array in arrays for number, file in enumerate(array.files)}
    for array in arrays if request.follows("grid") and (request.grid or request.spacing) else ():
        for overlap in overlaps(lead, array) if array is not lead else ():
            if found := _Placer(lead, array, overlap, request).declared():
                declared.setdefault(array.name, {})[numbers[overlap.first], numbers[overlap.second]] = found
    steps = [spaced(lead, file, request.spacing) for file in lead.files] if request.spacing else []
    if request.spacing:
        _refuse_lacking_units(lead)
    reverses = {
        array.name: [
            sum(1 << file.order.index(axis) for axis in reversed_by_mapping(file, request))
            for file in array.files
        ]
        for array in (arrays if request.spacing else ())
    }
    return Places(lead.name, declared, steps, reverses, layouts)
