"""Finds the values that a user names in one file's coordinate."""

from __future__ import annotations

import contextlib
import math
import numbers
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..formats.declared import Axis
from . import dates, times
from .clocks import clock_of
from .units import DAY, ratio, seconds_in

_Period = tuple[Any, Any]  # Its start, and the next one's. They are equal for a single value.


def as_number(value: Any) -> Any:
    """The command line cannot tell a level from a year or a label, so it passes text."""
    for kind in (int, float) if isinstance(value, str) else ():
        with contextlib.suppress(ValueError):
            return kind(value)
    return value


class Coordinate:
    """Numbers that the user gives count in the units of `lead`. Errors are half a sentence."""

    def __init__(self, axis: Axis, lead: Axis) -> None:
        self.axis, self.values = axis, axis.coordinate
        self.is_dated = " since " in axis.units
        self._scale = 1.0 if self.is_dated else ratio(axis.units, lead.units)
        self._unit = seconds_in(axis.units)
        self._order = np.argsort(self.values, kind="stable")
        self._sorted = self.values[self._order]
        # What was computed may be rounded, by us or by whoever wrote the times.
        self._room = 0.0
        if (
            len(self.values)
            and self.values.dtype.kind == "f"
            and (self._unit or self._scale != 1 or not axis.name)
        ):
            steps = np.diff(self._sorted)
            self._room = min(2 * times.rounding(self.values), float(steps[steps > 0].min(initial=np.inf)) / 4)

    @property
    def direction(self) -> int | None:
        """0 if all are equal, and None if they are in no order."""
        rises, falls = (self.values[1:] > self.values[:-1]).any(), (self.values[1:] < self.values[:-1]).any()
        return None if rises and falls else int(rises) - int(falls)

    def comparable(self) -> NDArray[np.float64]:
        """With those of other files."""
        clock = clock_of(self.axis.units, self.axis.calendar) if self.is_dated else None
        unit, origin = (float(clock.unit), float(clock.origin)) if clock else (1 / self._scale, 0)
        return self.values.astype(np.float64) * unit + origin

    def period(self, value: Any) -> _Period:
        if self.is_dated:
            if (date := dates.to_date(value)) is None:
                raise TypeError(f"{value!r} is no date. Give one such as {dates.EXAMPLE}")
            try:
                return dates.period_of(date, self.axis)
            except ValueError as error:
                raise ValueError(f"{value!r} cannot be looked for: {error}") from None
        if self._unit and (seconds := dates.to_seconds(value)) is not None:
            return seconds / self._unit, seconds / self._unit
        value = as_number(value)
        is_number = isinstance(value, numbers.Real) and not isinstance(value, (bool, np.timedelta64))
        if not is_number or math.isnan(value):
            raise TypeError(f"{value!r} is no number, and the coordinate has {self.span()}")
        number = value.item() if isinstance(value, np.generic) else value
        if self._scale != 1:
            number = float(f"{number * self._scale:.14g}")
        if self.values.dtype.kind == "f" and abs(number) <= np.finfo(self.values.dtype).max:
            number = float(self.values.dtype.type(number))
        return number, number

    def _count_below(self, number: Any, *, or_equal: bool) -> int:
        if self.values.dtype.kind == "f":
            bound = np.float64(float(number) + (self._room if or_equal else -self._room))
            return int(np.searchsorted(self._sorted, bound, "right" if or_equal else "left"))
        if not int(self._sorted[0]) <= number <= int(self._sorted[-1]):
            return 0 if number < int(self._sorted[0]) else len(self._sorted)
        whole = self.values.dtype.type(math.floor(number) if or_equal else math.ceil(number))
        return int(np.searchsorted(self._sorted, whole, "right" if or_equal else "left"))

    def between(self, low: Any, high: Any) -> NDArray[np.int64]:
        """Both are included, and None is no bound. The indices rise."""
        first = 0 if low is None else self._count_below(self.period(low)[0], or_equal=False)
        if high is None:
            return np.sort(self._order[first:])
        start, following = self.period(high)
        return np.sort(self._order[first : self._count_below(following, or_equal=start == following)])

    def find(self, value: Any) -> NDArray[np.int64]:
        start = self.period(value)[0]
        return self._order[self._count_below(start, or_equal=False) : self._count_below(start, or_equal=True)]

    def reached_by(self, rising: Sequence[Any]) -> range:
        """The places of those values that lie between its ends. Each of many files looks at only a few."""

        def first_beyond(count: int, *, or_equal: bool) -> int:
            low, high = 0, len(rising)
            while low < high:
                middle = (low + high) // 2
                is_beyond = self._count_below(self.period(rising[middle])[0], or_equal=or_equal) > count
                low, high = (low, middle) if is_beyond else (middle + 1, high)
            return low

        return range(first_beyond(0, or_equal=True), first_beyond(len(self.values) - 1, or_equal=False))

    def resolution(self) -> Fraction:
        """As pandas has it: the seconds in the finest part of a date that is not always 0, or in a day."""
        clock = clock_of(self.axis.units, self.axis.calendar)
        if clock is None or clock.calendar == "months":
            return Fraction(DAY)
        seconds, room = self.comparable(), max(self._room * float(clock.unit), 1e-6)
        parts = (DAY, 3600, 60, 1)
        whole = (each for each in parts if (np.abs(seconds - (seconds / each).round() * each) <= room).all())
        return Fraction(next(whole, Fraction(1, 1000)))

    def distances(self, value: Any) -> NDArray[np.float64]:
        apart = np.abs(self.values.astype(np.float64) - float(self.period(value)[0]))
        return apart * (float(self._unit or 1) if self.is_dated else 1 / self._scale)

    def shown(self, index: int) -> str:
        if self.is_dated:
            return repr(times.shown(self.axis, self.values[index]))
        return f"{self.values[index]}{f' {self.axis.units}' if self._unit or self._scale != 1 else ''}"

    def span(self) -> str:
        return f"{self.shown(0)} to {self.shown(-1)}"
