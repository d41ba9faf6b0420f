"""Units, and bringing the files of one array to those of the first."""

from __future__ import annotations

import functools
import re
from collections import Counter
from fractions import Fraction
from typing import Any, NamedTuple

from ..formats.declared import UNSCALED, Calibration, Values
from ..formats.description import library
from .arrays import TurnedArray, TurnedFile
from .request import Conflict, Request

_SPELLINGS = {
    "K": "kelvin kelvins degk degreek degreesk degreekelvin degreeskelvin",
    "degC": "celsius degc degreec degreesc degreecelsius degreescelsius °c",
    "degF": "fahrenheit degf degreef degreesf degreefahrenheit degreesfahrenheit °f",
    "m": "meter meters metre metres gpm",
    "km": "kilometer kilometers kilometre kilometres",
    "cm": "centimeter centimeters centimetre centimetres",
    "mm": "millimeter millimeters millimetre millimetres",
    "um": "micrometer micrometers micrometre micrometres micron microns µm",
    "s": "sec secs second seconds",
    "min": "minute minutes mins",
    "h": "hr hrs hour hours",
    "d": "day days",
    "Pa": "pa pascal pascals",
    "hPa": "hpa mb mbar millibar millibars hectopascal hectopascals",
    "kg": "kilogram kilograms",
    "W": "watt watts",
    "dB": "db decibel decibels",
    "%": "percent",
    "degrees": "deg degree",
    "1": "none dimensionless unitless fraction",
}
_SYMBOLS = {word: symbol for symbol, words in _SPELLINGS.items() for word in words.split()}
_METRES = {"km": 1e3, "m": 1.0, "cm": 1e-2, "mm": 1e-3, "um": 1e-6}
METRES = {word: size for symbol, size in _METRES.items() for word in (symbol, *_SPELLINGS[symbol].split())}
DAY = 86400
_SECONDS: dict[str, Any] = {
    **{word: Fraction(1, 10**9) for word in ("ns", "nanosecond", "nanoseconds")},
    **{word: Fraction(1, 10**6) for word in ("us", "microsecond", "microseconds")},
    **{word: Fraction(1, 10**3) for word in ("ms", "millisecond", "milliseconds")},
    "s": 1,
    "min": 60,
    "h": 3600,
    "d": DAY,
    "week": 7 * DAY,
    "weeks": 7 * DAY,
}
_MONTHS = {"month": 1, "months": 1, "year": 12, "years": 12}
_REAL_CALENDARS = ("", "standard", "gregorian", "proleptic_gregorian")
_CALENDARS = {"365_day": "noleap", "366_day": "all_leap", **dict.fromkeys(_REAL_CALENDARS, "standard")}


@functools.lru_cache(256)
def _powers(units: str) -> dict[str, int]:
    """So that `m/s`, `m s-1` and `meters s**-1` are one."""
    text = re.sub(r"(?i)\b(deg(?:rees?)?)[ _]+(?=[kcf])", r"\1", units.replace(" per ", "/"))
    powers: Counter[str] = Counter()
    signs = [1]
    for divides, bracket, word, power in re.findall(
        r"(/?)\s*(?:([()])|([^\s\d/()*^.+-]+|[\d.]+(?:e-?\d+)?)(?:\*\*|\^)?([+-]?\d+)?)", text
    ):
        sign = signs[-1] * (-1 if divides else 1)
        if bracket:
            signs = [*signs, sign] if bracket == "(" else signs[:-1] or [1]
        elif word != ".":
            symbol = _SYMBOLS.get(word.lower(), word.lower() if len(word) > 3 else word)
            powers[symbol] += sign * int(power or 1)
    return {symbol: power for symbol, power in powers.items() if power and symbol != "1"}


def are_same(first: str, second: str) -> bool:
    return first == second or (" since " not in first + second and _powers(first) == _powers(second))


def seconds_in(units: str) -> Fraction | None:
    """The length of a unit of time, with or without an origin. Months have none."""
    count, _, word = units.partition(" since ")[0].strip().lower().rpartition(" ")
    size = _SECONDS.get(_SYMBOLS.get(word, word))
    return Fraction(size) * int(count or 1) if size and (count.isdecimal() or not count) else None


class Clock(NamedTuple):
    """A time is number * unit + origin since 1970, in seconds or in months."""

    unit: Fraction
    origin: Fraction
    calendar: str


@functools.lru_cache(1024)
def clock_of(units: str, calendar: str) -> Clock | None:
    word, since, origin = units.partition(" since ")
    if months := _MONTHS.get(word.strip().lower()):
        date = re.match(r"\s*(-?\d+)-(\d+)", origin)
        count = date and 12 * (int(date[1]) - 1970) + int(date[2]) - 1
        return None if count is None else Clock(Fraction(months), Fraction(count), "months")
    if not since or (unit := seconds_in(units)) is None:
        return None
    cftime, calendar = library("cftime", "the times of these"), calendar or "standard"
    try:
        start = cftime.num2date(0, f"seconds since {origin}", calendar)
        seconds = cftime.date2num(start.replace(microsecond=0), "seconds since 1970-01-01", calendar)
    except ValueError:
        return None
    fraction = re.search(r":\d\d(\.\d+)", origin)
    return Clock(
        unit, int(seconds) + Fraction(fraction[1] if fraction else 0), _CALENDARS.get(calendar, calendar)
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


def _then(first: Calibration, second: Calibration) -> Calibration:
    return first if second == UNSCALED else (first[0] * second[0], first[1] * second[0] + second[1])


def _convert_units(array: TurnedArray, request: Request) -> bool:
    declaring = [file for file in array.files if file.stored.declared.values.units]
    converted = False
    for file in declaring[1:]:
        ours, theirs = (
            (v.units, v.calendar) for v in (f.stored.declared.values for f in (declaring[0], file))
        )
        is_time = " since " in ours[0] and " since " in theirs[0]
        if not is_time and are_same(ours[0], theirs[0]):
            continue
        if is_time and not (request.follows("time") and request.unpacks(array.name)):
            continue
        if is_time and (conversion := time_conversion(ours, theirs)):
            file.conversion = (_then(file.conversion[0], conversion),)
            converted |= conversion != UNSCALED
        elif request.follows("units"):
            raise Conflict(
                f"{array.place(declaring[0])} has the units {with_calendar(*ours)}, and {file.stored.path} "
                f"has {with_calendar(*theirs)}.",
                "Open the two kinds apart, convert each with its own mean and std and join them with "
                "ConcatDataset",
                "units",
            )
    return converted


def _is_unclear(values: Values, dtype: str, other: Values) -> bool:
    """Bare integers beside scaled ones may be values, or the same counts without their metadata."""
    bare = not values.bands and values.packing == UNSCALED and not dtype.startswith("float")
    return bare and any(scale != 1 for scale, _ in other.bands)


def _calibrate(array: TurnedArray, first: TurnedFile, file: TurnedFile) -> None:
    ours, theirs = first.stored.declared.values, file.stored.declared.values
    target, source = ours.bands or (UNSCALED,), theirs.bands or (UNSCALED,)
    count = max(len(target), len(source))
    if {len(target), len(source)} - {1, count} or (count > 1 and file.stored.shape[-3:-2] != (count,)):
        return  # The core refuses files with other numbers of bands.
    if (
        _is_unclear(ours, first.stored.dtype, theirs)
        or _is_unclear(theirs, file.stored.dtype, ours)
        or not all(scale for scale, _ in target)
    ):
        raise Conflict(
            f"{array.place(first)} has the scale and offset {target[0]}, and {file.stored.path} has "
            f"{source[0]}, which may only mean that one lacks them.",
            "Write them into both, as with gdal_edit -scale -offset",
            "units",
        )
    # Decimal scales are inexact, which must not turn a whole offset into nearly one.
    steps = [
        (float(f"{scale / unit:.14g}"), float(f"{(offset - zero) / unit:.14g}"))
        for (unit, zero), (scale, offset) in zip(
            target * (count // len(target)), source * (count // len(source))
        )
    ]
    file.conversion = tuple(
        _then(file.conversion[0], step) for step in (steps if len(set(steps)) > 1 else steps[:1])
    )


def bring_to_first(array: TurnedArray, request: Request) -> bool:
    """Sets each file's conversion. Returns whether that is more than its usual reader would do."""
    unpacks = request.unpacks(array.name)
    for file in array.all_files if unpacks else ():
        file.conversion = (file.stored.declared.values.packing,)
    converted = _convert_units(array, request)
    for file in array.files[1:] if unpacks and request.follows("units") else ():
        if file.stored.declared.values.bands != array.files[0].stored.declared.values.bands:
            _calibrate(array, array.files[0], file)
            converted = True
    return converted
