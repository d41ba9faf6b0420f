"""Whether two arrays have one coordinate reference system, and where a map lies in its own."""

from __future__ import annotations

import functools
import importlib
import math
from typing import Any

import numpy as np

from ..formats.declared import Crs, Grid, Point, Terms
from ..formats.description import Description
from ..formats.geotiff import wkt_of
from .units import is_length, ratio

_SHOWN = 200


def is_geographic(described: Description) -> bool:
    return described.declared.crs is not None and described.declared.crs.is_geographic


def text_of(crs: Crs | None) -> str:
    """As rasterio takes it. Empty if there is none, or only a list of parameters."""
    return "" if crs is None else wkt_of(crs.geo_keys) if crs.geo_keys else crs.text


def grid_of(described: Description) -> Grid | None:
    """The one that it declares, or that of evenly spaced x and y in the unit of their CRS."""
    declared = described.declared
    axes = {axis.role: (at, axis) for at, axis in enumerate(declared.axes) if len(axis.coordinate) > 1}
    if declared.grid or not {"X", "Y"} <= axes.keys():
        return declared.grid
    metres = declared.crs.metres if declared.crs else 0
    x, y = (
        axis.coordinate.astype(np.float64)
        * (ratio("m", axis.units) / metres if metres and is_length(axis.units) else 1)
        for _, axis in (axes["X"], axes["Y"])
    )
    right, down = np.diff(x), np.diff(y)
    if any(np.ptp(each) > 0.1 * abs(each.mean()) for each in (right, down)):
        return None
    return Grid(
        (axes["X"][0], axes["Y"][0]), ((right.mean(), 0), (0, down.mean())), (float(x[0]), float(y[0]))
    )


def _has_code(crs: Crs) -> bool:
    return crs.text.startswith("EPSG:")


def _shown(crs: Crs) -> str:
    text = crs.text or " ".join(f"{name}={value}" for name, value in crs.projection) or "one without a code"
    return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}..."


def _other_term(ours: Terms, theirs: Terms) -> str:
    others = dict(theirs)
    for name, one in ours:
        other: Any = others.get(name, one)
        if one != other and (
            isinstance(one, str) or len(one) != len(other) or not np.allclose(one, other, 2e-6, 1e-4)
        ):
            one, other = (
                each if isinstance(each, str) else ", ".join(map(str, each)) for each in (one, other)
            )
            return f"their CRSs differ in {name}, which is {one} and {other}"
    return ""


def difference(first: Description, second: Description) -> str:
    """One that is certain. A code and a list of parameters may well mean the same."""
    ours, theirs = first.declared.crs, second.declared.crs
    if not (ours and theirs) or ours == theirs:
        return ""
    if _has_code(ours) and _has_code(theirs):
        return "" if ours.text == theirs.text else f"their CRSs are {ours.text} and {theirs.text}"
    return _other_term(ours.projection, theirs.projection)


@functools.lru_cache(256)
def _distance(ours: str, theirs: str, corners: tuple[Point, ...]) -> float | None:
    """How far the numbers of these places change from one to the other. None if GDAL cannot tell."""
    try:
        warp = importlib.import_module("rasterio.warp")
        moved = np.transpose(warp.transform(ours, theirs, *zip(*corners)))
    except Exception:  # GDAL's errors have no public class.
        return None
    return float(np.nan_to_num(np.abs(moved - corners).max(), nan=math.inf))


def _are_alike(ours: Crs, theirs: Crs) -> bool:
    if ours.geo_keys or theirs.geo_keys:
        return ours.geo_keys[:2] == theirs.geo_keys[:2]
    if ours.text and theirs.text:
        return ours.text == theirs.text
    return (ours.projection, ours.lengths) == (theirs.projection, theirs.lengths) and bool(ours.projection)


def difference_in_placing(first: Description, second: Description, *, lie_apart: bool) -> str:
    """Numbers that agree speak for one CRS. Arrays that `lie_apart` have to prove it."""
    ours, theirs = first.declared.crs, second.declared.crs
    if not (ours and theirs) or ours == theirs:
        return ""
    if found := difference(first, second) or _other_term(ours.lengths, theirs.lengths):
        return found
    if _are_alike(ours, theirs):
        return ""
    both = f"their CRSs are {_shown(ours)} and {_shown(theirs)}"
    if (grid := grid_of(first)) and all(texts := (text_of(ours), text_of(theirs))):
        far = np.add(grid.origin, np.array([first.shape[axis] for axis in grid.axes]) @ np.array(grid.steps))
        # Rounded, so that neighbouring scenes share the answer.
        corners = tuple(tuple(float(f"{each:.2g}") for each in corner) for corner in (grid.origin, far))
        if (distance := _distance(*texts, corners)) is not None:
            return both if distance >= min(math.hypot(*step) for step in grid.steps) / 2 else ""
    return (
        f"{both}, which only rasterio could show to be one, from codes, WKT or GeoKeys" if lie_apart else ""
    )
