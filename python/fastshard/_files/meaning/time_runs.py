"""Runs of even steps in time, which may go on across files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._base.errors import FormatError
from ..formats.declared import units_of_dates
from . import times
from .arrays import TurnedArray
from .clocks import time_conversion, with_calendar
from .request import Conflict, Request
from .units import DAY, ratio, seconds_in

_THURSDAY = 3  # 1970-01-01, counted from Monday.


def as_numbers(given: NDArray[Any]) -> tuple[NDArray[Any], str]:
    """With their units."""
    if given.ndim != 1 or given.dtype.kind not in "iufMm":
        raise TypeError(
            "Sequences' time must name a coordinate, or list each row's time as a number or datetime64; got "
            f"{given.dtype} {given.shape}."
        )
    return given.astype(np.int64) if given.dtype.kind in "Mm" else given, units_of_dates(given.dtype)


def times_of_rows(arrays: Sequence[TurnedArray], name: str) -> tuple[NDArray[Any], str, str, float] | None:
    """As `ends_of_runs` takes them, in the first file's units. None unless an array's rows have that time."""
    for array in arrays:
        axes = [axis for file in array.files if (axis := file.row_times) and axis.name == name]
        if not axes or len(axes) < len(array.files):
            continue
        ours, parts, resolution = (axes[0].units, axes[0].calendar), [], 0.0
        for file, axis in zip(array.files, axes):
            theirs = axis.units, axis.calendar
            found = time_conversion(ours, theirs) if " since " in ours[0] else (ratio(ours[0], theirs[0]), 0)
            if found is None:
                raise FormatError(
                    f"{array.place(file)} counts time in {with_calendar(*theirs)}, and the first file in "
                    f"{with_calendar(*ours)}, so a run cannot go on across them. Open them apart."
                )
            own = times.in_order(file, axis, file.row_axis)
            parts.append(own if tuple(found) == (1, 0) else own.astype(np.float64) * found[0] + found[1])
            resolution = max(resolution, _resolution(own) * found[0])
        return np.concatenate(parts), *ours, resolution
    return None


def _resolution(values: NDArray[Any]) -> float:
    return float(np.spacing(np.abs(values[np.isfinite(values)]).max(initial=0))) * (values.dtype.kind == "f")


def _usual_step(steps: NDArray[np.float64], resolution: float) -> float:
    """The mean of the shortest that are about alike and no rarity: most steps may well be gaps."""
    ordered = np.sort(steps[steps > 0])
    if not len(ordered):
        return np.inf
    ends = np.searchsorted(ordered, np.minimum(ordered * 1.25 + resolution, ordered * 1.6), "right")
    alike = ends - np.arange(len(ordered))
    first = (alike >= min(len(ordered) / 10, int(alike.max()))).argmax()
    first += alike[first : ends[first]].argmax()
    return float(ordered[first : ends[first]].mean())


def ends_of_runs(values: NDArray[Any], units: str, calendar: str = "", resolution: float = 0) -> NDArray[Any]:
    """A run ends at a step that is off the usual one by half of that or more. A weekend is no gap in a series
    that has none of its days. `resolution` is that of the type in which the times were stored."""
    steps = np.diff(values.astype(np.int64) if values.dtype.kind in "ub" else values).astype(np.float64)
    if 2 * (steps < 0).sum() > len(steps):
        raise FormatError(
            "Sequences' time mostly runs backwards from row to row. List the files in the order of their "
            "times, or sort the rows."
        )
    day = DAY / float(seconds_in(units) or np.nan)
    step = _usual_step(steps, max(resolution, _resolution(values)))
    goes_on = np.abs(steps - step) < step / 2
    if abs(step / day - 1) < 0.05 and (dates := times.business_dates(units, calendar, values)) is not None:
        goes_on |= (np.diff(dates) == 3) & ((dates[1:] + _THURSDAY) % 7 == 0)
    return np.append(np.flatnonzero(~goes_on) + 1, len(values))


def refuse_gaps_within(
    arrays: Sequence[TurnedArray], request: Request, starts: NDArray[Any], overhang: tuple[int, int]
) -> None:
    """`starts` are those of the sequences, and then the end."""
    for array in arrays:
        if sum(file.rows for file in array.files) != starts[-1]:
            continue
        try:
            times.refuse_windows_over_gaps(array, request, starts.tolist, overhang)
        except Conflict as conflict:
            raise Conflict(conflict.difference, "End a sequence there", conflict.rule) from None
