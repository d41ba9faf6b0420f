"""From the dates and durations that users write to the numbers of a time coordinate."""

from __future__ import annotations

import datetime
import re
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ..formats.declared import Axis, units_of_dates
from ..formats.description import library
from .clocks import calendar_named, clock_of
from .units import DAY, seconds_in

_DATE = re.compile(
    r"(-?\d{4,6}?)(?:[-/](\d\d?)(?:[-/](\d\d?)"
    r"(?:[T ](\d\d?)(?::?(\d\d)(?::?(\d\d)(\.\d+)?)?)?(Z|[+-]\d\d:\d\d)?)?)?)?"
)
_DURATION = re.compile(r"\s*(-?\d+(?:\.\d+)?)\s*([A-Za-z]+)\s*")
_SECONDS = (366 * DAY, 31 * DAY, DAY, 3600, 60, 1)  # In each part of a date, at most.
EXAMPLE = "'1979', '1979-06' or '1979-06-30T18:00'"


class Date(NamedTuple):
    parts: tuple[int, ...]  # From the year on, as far as they were given.
    seconds: Fraction = Fraction(0)  # To add, for a fraction or a zone.
    length: Fraction = Fraction(0)  # Of the period that a text names, at most. 0 for an instant.


def to_date(value: Any) -> Date | None:
    if isinstance(value, np.datetime64):
        found = to_date(str(value))
        return found and found._replace(length=Fraction(0))
    if isinstance(value, str):
        said = _DATE.fullmatch(re.sub(r"^(\d{4})(\d\d)(\d\d)(?!\d)", r"\1-\2-\3", value.strip()))
        if said is None:
            return None
        *numbers, fraction, zone = said.groups()
        parts = tuple(int(number) for number in numbers if number)
        ahead = int(zone[0] + "1") * (int(zone[1:3]) * 3600 + int(zone[4:]) * 60) if zone and zone[1:] else 0
        length = Fraction(_SECONDS[len(parts) - 1], 10 ** (len(fraction) - 1) if fraction else 1)
        return Date(parts, Fraction(fraction or 0) - ahead, length)
    if hasattr(value, "start_time"):  # The parts of a pandas Period are those of its end.
        return None
    if not all(isinstance(getattr(value, name, None), int) for name in ("year", "month", "day")):
        return None
    parts = tuple(getattr(value, name, 0) for name in ("year", "month", "day", "hour", "minute", "second"))
    seconds = Fraction(1000 * getattr(value, "microsecond", 0) + getattr(value, "nanosecond", 0), 10**9)
    offset = value.utcoffset() if isinstance(value, datetime.datetime) else None
    return Date(parts, seconds - (int(offset.total_seconds()) if offset else 0))


def _number_at(axis: Axis, parts: tuple[int, ...], seconds: Fraction) -> Fraction:
    clock = clock_of(axis.units, axis.calendar)
    if clock is None:
        raise ValueError(f"the units {axis.units!r} give no dates")
    year, month, day, hour, minute, second = (*parts, *(1, 1, 0, 0, 0)[len(parts) - 1 :])
    calendar = "proleptic_gregorian" if clock.calendar == "months" else calendar_named(axis.calendar)
    cftime = library("cftime", "the times of these")
    try:
        date = cftime.datetime(year, month, day, hour, minute, second, calendar=calendar)
    except ValueError:
        raise ValueError(f"the {calendar} calendar has no such date") from None
    if clock.calendar == "months":
        within = (day - 1) * DAY + hour * 3600 + minute * 60 + second + seconds
        count = 12 * (year - 1970) + month - 1 + within / _SECONDS[1]
    else:
        count = int(cftime.date2num(date, "seconds since 1970-01-01", calendar)) + seconds
    return (count - clock.origin) / clock.unit


def period_of(date: Date, axis: Axis) -> tuple[Fraction, Fraction]:
    """Its start, and the next one's. Raises ValueError with half a sentence."""
    start, (year, *rest) = _number_at(axis, date.parts, date.seconds), date.parts
    if len(rest) > 1 or not date.length:
        return start, _number_at(axis, date.parts, date.seconds + date.length)
    following = (year, rest[0] + 1) if rest and rest[0] < 12 else (year + 1,)
    return start, _number_at(axis, following, date.seconds)


def to_seconds(value: Any) -> Fraction | None:
    """Of a duration."""
    if isinstance(value, np.timedelta64):
        unit = seconds_in(units_of_dates(value.dtype))
        return unit and int(value.astype(np.int64)) * unit
    if isinstance(value, datetime.timedelta):
        return Fraction(value // datetime.timedelta(microseconds=1), 10**6)
    if isinstance(value, str) and (said := _DURATION.fullmatch(value)) and (unit := seconds_in(said[2])):
        return Fraction(said[1]) * unit
    return None
