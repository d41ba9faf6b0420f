"""Brings the files of one array to the units, scale and offset of the first."""

from __future__ import annotations

from ..formats.declared import UNSCALED, Calibration, Values
from .arrays import TurnedArray, TurnedFile
from .clocks import time_conversion, with_calendar
from .request import Conflict, Request
from .units import are_same, is_stated


def _then(first: Calibration, second: Calibration) -> Calibration:
    return first if second == UNSCALED else (first[0] * second[0], first[1] * second[0] + second[1])


def _convert_units(array: TurnedArray, request: Request) -> bool:
    """Files that `select` leaves out have a say in the units and the type, but are not refused."""
    models = (array.model or array).all_files
    declaring = [
        file
        for file, model in zip(array.all_files, models)
        if 0 not in model.stored.shape and is_stated(file.stored.declared.values.units)
    ]
    converted = False
    for file in declaring[1:]:
        is_kept = 0 not in file.stored.shape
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
            converted |= is_kept and conversion != UNSCALED
        elif is_kept and request.follows("units"):
            raise Conflict(
                f"{array.place(declaring[0])} has the units {with_calendar(*ours)}, and {file.stored.path} "
                f"has {with_calendar(*theirs)}.",
                "Open the two kinds apart, convert each with its own mean and std and join them with "
                "ConcatDataset",
                "units",
            )
    return converted


def _refuse_other_sound(array: TurnedArray) -> None:
    """A sample's type is a unit too, since full scale is the type's range."""
    firsts = {
        (rate, "floats" if "float" in file.stored.dtype else file.stored.dtype): file
        for file in reversed(array.files)
        if (rate := file.stored.declared.values.rate)
    }
    if len(firsts) > 1:
        (ours, first), (theirs, file), *_ = sorted(
            firsts.items(), key=lambda kind: array.files.index(kind[1])
        )
        raise Conflict(
            f"{array.place(first)} holds {ours[1]} at {ours[0]} Hz, and {file.stored.path} holds "
            f"{theirs[1]} at {theirs[0]} Hz.",
            "Convert them alike, as with `sox IN -r RATE -b BITS OUT`",
            "units",
        )


def _is_unclear(values: Values, dtype: str, other: Values) -> bool:
    """Bare integers beside scaled ones may be values, or the same counts without their metadata."""
    bare = not values.bands and values.packing == UNSCALED and not dtype.startswith("float")
    return bare and any(scale != 1 for scale, _ in other.bands)


def _shown(calibration: Calibration) -> str:
    return f"({calibration[0]:.10g}, {calibration[1] + 0:.10g})"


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
            f"{array.place(first)} has the scale and offset {_shown(target[0])}, and {file.stored.path} has "
            f"{_shown(source[0])}, which may only mean that one lacks them.",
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
    if request.follows("units"):
        _refuse_other_sound(array)
    converted = _convert_units(array, request)
    for file in array.files if unpacks and request.follows("units") else ():
        first = (array.unselected or array.files)[0]
        if file.stored.declared.values.bands != first.stored.declared.values.bands:
            _calibrate(array, first, file)
            converted = True
    return converted
