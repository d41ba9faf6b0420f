"""Whether two arrays cover the same ground, and how far apart an array's elements are."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..formats.declared import DEGREES, Axis, Grid, Point
from ..formats.description import Description
from .kinds import is_time, kind_of
from .matching import Match, are_close, coordinates, counts_pixels, direction, dot
from .systems import is_geographic
from .units import is_length, ratio

_HALF = 0.5 - 1e-3  # A shift by half a pixel counts, also when it is rounded.
_STAGGERED = 0.5 + 1e-3
_IDENTITY = ". One is the identity, so its file may have been saved without the other's affine"


def _shown(point: Sequence[float]) -> str:
    return f"({', '.join(f'{each:.10g}' for each in point)})"


def span_of(axis: Axis) -> str:
    values = axis.coordinate
    return f"{len(values)} from {values[0]:.10g} to {values[-1]:.10g} {axis.units}".strip()


def _box(grid: Grid, shape: Sequence[int], axes: list[tuple[int, bool]]) -> tuple[Point, list[Point]]:
    """Its outer corner, and its edges along these axes, each perhaps reversed."""
    corner, edges = grid.origin, []
    for axis, reverse in axes:
        step, extent = grid.steps[grid.axes.index(axis)], shape[axis]
        corner = tuple(at + each * (extent - 0.5 if reverse else -0.5) for at, each in zip(corner, step))
        edges.append(tuple(each * (-extent if reverse else extent) for each in step))
    return corner, edges


def _is_identity(grid: Grid) -> bool:
    """As nibabel and ITK write it, whose first two axes are opposed."""
    return not any(grid.origin) and all(abs(step[at]) == 1 for at, step in enumerate(grid.steps))


def grid_difference(first: Description, second: Description, matches: list[Match]) -> str:
    """Each corner must lie within half of the coarser pixel."""
    one, other = first.declared.grid, second.declared.grid
    matches = [each for each in matches if each.by_grid]
    if not (one and other and matches):
        return ""
    corner, edges = _box(one, first.shape, [(each.first, False) for each in matches])
    own_corner, own_edges = _box(other, second.shape, [(each.second, bool(each.opposed)) for each in matches])
    if is_geographic(first):
        own_corner = (own_corner[0] - 360 * round((own_corner[0] - corner[0]) / 360), *own_corner[1:])
    worst = 0.0
    for each, edge, own_edge in zip(matches, edges, own_edges):
        length = math.hypot(*edge)
        pixel = max(length / first.shape[each.first], math.hypot(*own_edge) / second.shape[each.second])
        shift = dot(own_corner, edge) - dot(corner, edge)
        stretches = [dot(b, edge) - dot(a, edge) for a, b in zip(edges, own_edges)]
        ends = (shift + sum(min(s, 0) for s in stretches), shift + sum(max(s, 0) for s in stretches))
        worst = max(worst, max(map(abs, ends)) / length / pixel)
    if worst < _HALF:
        return ""
    far, own_far = ([*map(sum, zip(at, *sides))] for at, sides in ((corner, edges), (own_corner, own_edges)))
    return (
        f"by their affine transforms, one grid reaches from {_shown(corner)} to {_shown(far)} and the other "
        f"from {_shown(own_corner)} to {_shown(own_far)}, up to {round(worst, 2):,g} pixels apart"
    ) + (_IDENTITY if _is_identity(one) or _is_identity(other) else "")


def _pixels_apart(ours: NDArray[np.float64], theirs: NDArray[np.float64]) -> float:
    if len(ours) == len(theirs):
        return float(np.max(np.abs(ours - theirs) / np.abs(np.gradient(ours))))
    worst = 0.0
    for end, inner in ((0, 1), (-1, -2)):
        step, own_step = ours[end] - ours[inner], theirs[end] - theirs[inner]
        apart = ours[end] + step / 2 - theirs[end] - own_step / 2
        worst = max(worst, abs(apart) / max(abs(step), abs(own_step)))
    return worst


@functools.lru_cache(256)
def lie_apart(first: Axis, second: Axis, may_stagger: bool = False) -> bool:
    """Whether two coordinates, in either direction and at any resolution, cover different ground."""
    if (both := coordinates(first, second)) is None or min(map(len, both)) < 2:
        return False
    ours, theirs = both
    if product := direction(ours) * direction(theirs):
        return _pixels_apart(ours, theirs[::product]) >= (_STAGGERED if may_stagger else _HALF)
    return not (are_close(ours, theirs) or are_close(ours, theirs[::-1]))


@functools.lru_cache(256)
def order_of(first: Axis, second: Axis) -> str:
    """Whether two coordinates hold the same values in the "same", "reversed" or an "other" order, or ""."""
    if not first.data or len(first.coordinate) != len(second.coordinate):
        return ""
    ours = first.coordinate.astype(np.float64)
    theirs = second.coordinate.astype(np.float64) * ratio(first.units, second.units)
    if first.role == "X" and first.units == DEGREES:
        ours, theirs = ours % 360, theirs % 360
    if not are_close(np.sort(ours), np.sort(theirs)):
        return ""
    return "same" if are_close(ours, theirs) else "reversed" if are_close(ours, theirs[::-1]) else "other"


@functools.lru_cache(256)
def are_other_layers(first: Axis, second: Axis) -> bool:
    """Whether as many pressure levels differ, or as many steps of a forecast lie otherwise apart."""
    if len(first.coordinate) != len(second.coordinate) or (both := coordinates(first, second)) is None:
        return False
    if counts_pixels(first) or counts_pixels(second):
        return False
    ours, theirs = map(np.sort, both)
    if kind_of(first) == "lead":
        return is_time(first) and is_time(second) and not are_close(ours - ours[0], theirs - theirs[0])
    # Without units, the same levels may count in Pa and in hPa.
    factors = (1,) if first.units and second.units else (1, 100, 0.01)
    return kind_of(first) == "level" and not any(are_close(ours, theirs * each) for each in factors)


@functools.lru_cache(256)
def _spacing_of_coordinates(axes: tuple[Axis, ...]) -> Point:
    lengths = [axis for axis in axes if axis.role in ("X", "Y", "Z") and axis.data and axis.units != DEGREES]
    if len(lengths) < 2 or not (
        len({axis.units for axis in lengths}) == 1 or all(is_length(axis.units) for axis in lengths)
    ):
        return ()

    def spacing(axis: Axis) -> float:
        steps = np.abs(np.diff(axis.coordinate.astype(np.float64)))
        is_even = len(steps) > 0 and np.ptp(steps) <= 0.1 * steps.mean()
        return float(steps.mean()) * ratio("m", axis.units) if is_even else 0.0

    return tuple(spacing(axis) if axis in lengths else 0.0 for axis in axes)


def spacing_of(described: Description) -> Point:
    """Along each axis, and 0 where that is no length. Degrees are none: their size depends on the place."""
    declared = described.declared
    if declared.grid is None:
        return declared.spacing or _spacing_of_coordinates(declared.axes)
    if is_geographic(described):
        return ()
    lengths = dict(zip(declared.grid.axes, itertools.starmap(math.hypot, declared.grid.steps)))
    return tuple(lengths.get(axis, 0.0) for axis in range(len(described.shape)))
