"""Which axes of two described arrays are the same, and whether they run the same way."""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..formats.declared import DEGREES, Axis, Grid, Point
from ..formats.description import Description
from .kinds import kind_of
from .units import ratio

_MAP_UNITS = "map units"  # Degrees beside degrees, and metres beside any length.


class Match(NamedTuple):
    first: int
    second: int
    opposed: bool | None  # None unless both declare a direction.
    by_grid: bool = False


def dot(first: Point, second: Point) -> float:
    return float(sum(map(operator.mul, first, second)))


def _upright_axes(described: Description, grid: Grid) -> tuple[Axis, ...]:
    axes = list(described.declared.axes or [Axis()] * len(described.shape))
    for axis, step in zip(grid.axes, grid.steps):
        along = int(abs(step[1]) > abs(step[0]))
        if abs(step[1 - along]) * described.shape[axis] < 0.1 * abs(step[along]):
            places = grid.origin[along] + step[along] * np.arange(described.shape[axis])
            axes[axis] = Axis("", "XY"[along], _MAP_UNITS).with_coordinate(places)
    return tuple(axes)


def axes_of(described: Description) -> tuple[Axis, ...]:
    """A map's grid that is not rotated is as good as coordinates."""
    grid = described.declared.grid
    return _upright_axes(described, grid) if grid and len(grid.origin) == 2 else described.declared.axes


@functools.lru_cache(256)
def counts_pixels(axis: Axis) -> bool:
    values = axis.coordinate
    return not axis.units and values[0] in (0, 0.5) and bool((np.diff(values) == 1).all())


def coordinates(first: Axis, second: Axis) -> tuple[NDArray[np.float64], NDArray[np.float64]] | None:
    """In like units. None unless both say where their elements are."""
    if not (first.data and second.data):
        return None
    counting = counts_pixels(first), counts_pixels(second)
    if all(counting) or (any(counting) and (first.units or second.units)):
        return None
    ours, theirs = first.coordinate.astype(np.float64), second.coordinate.astype(np.float64)
    if DEGREES in (first.units, second.units) and first.role == "X":
        ours, theirs = np.unwrap(ours, period=360), np.unwrap(theirs, period=360)
        theirs -= 360 * round((theirs.mean() - ours.mean()) / 360)
    else:
        theirs *= ratio(*("m" if each.units == _MAP_UNITS else each.units for each in (first, second)))
    return ours, theirs


def direction(values: NDArray[np.float64]) -> int:
    steps = np.diff(values)
    return int((steps > 0).all()) - int((steps < 0).all())


def are_close(first: NDArray[np.float64], second: NDArray[np.float64]) -> bool:
    """Up to float32's rounding, but never by as much as their elements differ."""
    if len(first) != len(second):
        return False
    distinct = np.diff(np.unique(first))
    room = min(1e-6 * np.abs(first).max(), distinct.min() / 4 if len(distinct) else math.inf)
    return bool((np.abs(first - second) <= room).all())


@functools.lru_cache(256)
def _opposed(first: Axis, second: Axis) -> bool | None:
    if (both := coordinates(first, second)) is None:
        return None
    if product := direction(both[0]) * direction(both[1]):
        return product < 0
    if len(both[0]) < 2:
        return None
    return False if are_close(*both) else True if are_close(both[0], both[1][::-1]) else None


@functools.lru_cache(256)
def parallel_steps(first: tuple[Point, ...], second: tuple[Point, ...]) -> list[tuple[int, int, bool]]:
    """The most nearly parallel first."""
    cosines = {
        (i, j): dot(a, b) / (math.hypot(*a) * math.hypot(*b))
        for i, a in enumerate(first)
        for j, b in enumerate(second)
    }
    pairs: list[tuple[int, int, bool]] = []
    for (i, j), cosine in sorted(cosines.items(), key=lambda item: -round(abs(item[1]), 4)):
        if abs(cosine) > 0.1 and not any(i == used[0] or j == used[1] for used in pairs):
            pairs.append((i, j, cosine < 0))
    return pairs


def _places(keys: list[str]) -> dict[str, int]:
    counts = Counter(keys)
    return {key: at for at, key in enumerate(keys) if key and counts[key] == 1}


def match(first: Description, second: Description) -> list[Match]:
    """By their grids, or else by name, or else by kind, as `lat` goes with `latitude`."""
    found: list[Match] = []
    one, other = first.declared.grid, second.declared.grid
    if one and other and len(one.origin) == len(other.origin):
        found += (
            Match(one.axes[i], other.axes[j], opposed, True)
            for i, j, opposed in parallel_steps(one.steps, other.steps)
        )
        ours, theirs = first.declared.axes, second.declared.axes
    elif first.declared.axes or second.declared.axes:
        ours, theirs = axes_of(first), axes_of(second)
    else:
        return found
    for key_of in (operator.attrgetter("name"), kind_of) if ours and theirs else ():
        places = _places(list(map(key_of, theirs)))
        for key, i in _places(list(map(key_of, ours))).items():
            j = places.get(key)
            if j is not None and not any(i == used.first or j == used.second for used in found):
                found.append(Match(i, j, _opposed(ours[i], theirs[j])))
    return found
