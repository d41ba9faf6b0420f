"""What the numbers of a time coordinate count, and the dates that they stand for."""

from __future__ import annotations

import functools
import re
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..formats.declared import UNSCALED, Calibration
from ..formats.description import library
from .units import seconds_in

_MONTHS = {"month": 1, "months": 1, "year": 12, "years": 12}
_REAL_CALENDARS = ("gregorian", "proleptic_gregorian")
_ALIASES = {
    "": "standard",
    "utc": "standard",
    "tai": "standard",
    "no_leap": "noleap",
    "365_day": "noleap",
    "366_day": "all_leap",
}


class Clock(NamedTuple):
    """A time is number * unit + origin since 1970, in seconds or in months."""

    unit: Fraction
    origin: Fraction
    calendar: str


def calendar_named(calendar: str) -> str:
    """As cftime calls it."""
    return _ALIASES.get(calendar, calendar)


def _in_full(origin: str) -> str:
    """UDUNITS allows `2000`, `20000101` and the zone `-6:00`. cftime fails on those, or ignores the zone."""
    origin = re.sub(r"^(\d{4})(\d\d)(\d\d)(?!\d)", r"\1-\2-\3", origin.strip())
    if short := re.fullmatch(r"-?\d{1,4}(-\d\d?)?", origin):
        return origin + "-1" * (1 if short[1] else 2)
    return re.sub(r"(?<=\d)( ?[+-])(\d(?::\d\d)?)$", r"\g<1>0\2", origin) if ":" in origin else origin


@functools.lru_cache(1024)
def clock_of(units: str, calendar: str) -> Clock | None:
    word, since, origin = units.partition(" since ")
    origin = _in_full(origin)
    if months := _MONTHS.get(word.strip().lower()):
        date = re.match(r"\s*(-?\d+)-(\d+)", origin)
        count = date and 12 * (int(date[1]) - 1970) + int(date[2]) - 1
        return None if count is None else Clock(Fraction(months), Fraction(count), "months")
    if not since or (unit := seconds_in(units)) is None:
        return None
    cftime, calendar = library("cftime", "the times of these"), calendar_named(calendar)
    try:
        start = cftime.num2date(0, f"seconds since {origin}", calendar)
        seconds = cftime.date2num(start.replace(microsecond=0), "seconds since 1970-01-01", calendar)
    except (ValueError, TypeError):
        return None
    fraction = re.search(r":\d\d(\.\d+)", origin)
    return Clock(
        unit,
        int(seconds) + Fraction(fraction[1] if fraction else 0),
        "standard" if calendar in _REAL_CALENDARS else calendar,
    )


def time_conversion(ours: tuple[str, str], theirs: tuple[str, str]) -> Calibration | None:
    """From their units and calendar to ours."""
    if ours == theirs:
        return UNSCALED
    target, source = clock_of(*ours), clock_of(*theirs)
    if target is None or source is None or target.calendar != source.calendar:
        return None
    return float(source.unit / target.unit), float((source.origin - target.origin) / target.unit)


def with_calendar(units: str, calendar: str) -> str:
    return f"{units!r} ({calendar} calendar)" if calendar else repr(units)


def dates_of(units: str, calendar: str, times: NDArray[Any]) -> list[tuple[int, ...]] | None:
    """From the year to the second, or to the month if they count months. None if they are no dates."""
    if (clock := clock_of(units, calendar)) is None:
        return None
    counts = times.astype(np.float64) * float(clock.unit) + float(clock.origin)
    if clock.calendar == "months":
        return [(1970 + int(count // 12), 1 + int(count % 12)) for count in counts.tolist()]
    cftime = library("cftime", "the times of these")
    try:
        dates = cftime.num2date(counts.round(), "seconds since 1970-01-01", calendar_named(calendar))
    except (ValueError, OverflowError):
        return None
    return [(date.year, date.month, date.day, date.hour, date.minute, date.second) for date in dates]
