"""What the Zarr stores of anemoi-datasets say of their axes, in attributes and in an array of dates."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .declared import Axis, Declared

_STATISTICS = ("mean", "stdev", "minimum", "maximum")
_DIMENSIONS = {
    "data": ("time", "variable", "ensemble", "cell"),
    "dates": ("time",),
    **dict.fromkeys(("latitudes", "longitudes"), ("cell",)),
    **dict.fromkeys(_STATISTICS, ("variable",)),
}


def _dimensions(name: str) -> tuple[str, ...]:
    is_of_tendencies = name.startswith("statistics_tendencies_") and name.endswith(_STATISTICS)
    return ("variable",) if is_of_tendencies else _DIMENSIONS.get(name, ())


def _variables(store: Mapping[str, Any]) -> tuple[str, ...]:
    numbers, listed = store.get("name_to_index"), store.get("variables")
    if listed is None and isinstance(numbers, dict):
        listed = sorted(numbers, key=numbers.__getitem__)
    return tuple(listed) if isinstance(listed, list) and all(isinstance(each, str) for each in listed) else ()


def may_be_of_anemoi(name: str) -> bool:
    return bool(_dimensions(name))


def with_anemoi(
    declared: Declared, store: Mapping[str, Any], name: str, shape: tuple[int, ...], dates: Callable[[], Axis]
) -> Declared | None:
    """`store` holds the attributes of the array's group. None if they are not anemoi's."""
    dimensions, variables = _dimensions(name), _variables(store)
    if not variables or "frequency" not in store or len(dimensions) != len(shape):
        return None
    axes, absent = [], np.zeros(0, np.int64)
    for dimension, extent in zip(dimensions, shape):
        axis = Axis(
            dimension, labels=variables if dimension == "variable" and len(variables) == extent else ()
        )
        if dimension == "time" and len((time := dates()).coordinate) == extent:
            axis = time._replace(name=dimension)
            if axis.units == "seconds since 1970-01-01":
                missing = np.array(store.get("missing_dates") or [], "M8[s]").astype(np.int64)
                absent = np.flatnonzero(np.isin(axis.coordinate, missing))
        is_lacking = dimension in ("time", "variable") and not (axis.data or axis.labels)
        axes.append(axis._replace(is_unreadable=is_lacking))
    return declared._replace(axes=tuple(axes), absent=tuple(absent.tolist()))
