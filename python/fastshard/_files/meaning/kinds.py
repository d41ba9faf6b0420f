"""What a dimension stands for, whatever each archive calls it."""

from __future__ import annotations

from ..formats.declared import DEGREES, Axis
from .units import is_pressure, seconds_in

_NAMES = {
    "level": "level levels lev levelist plev pressure_level isobaric isobaricinhpa",
    "lead": "step lead lead_time leadtime prediction_timedelta forecast_period",
    "band": "band bands channel channels c variable",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_GEOGRAPHIC = {"lon": "X", "longitude": "X", "lat": "Y", "latitude": "Y"}
_ROLES = {"x": "X", "y": "Y", "time": "T", "valid_time": "T"}


def kind_of(axis: Axis) -> str:
    """Its role, or "level", "lead" or "band", or nothing."""
    return axis.role or _KINDS.get(axis.name.lower(), "level" if is_pressure(axis.units) else "")


def stands_for(name: str, axis: Axis, *, is_geographic: bool) -> bool:
    """Whether a user's `lat` means a file's `latitude`. Metres and rotated poles are no latitude."""
    if role := _GEOGRAPHIC.get(name.lower()):
        is_rotated = axis.name.lower().startswith(("rl", "grid_"))
        return axis.role == role and (axis.units == DEGREES or is_geographic) and not is_rotated
    kind = _ROLES.get(name.lower()) or _KINDS.get(name.lower())
    return kind != "band" and kind == kind_of(axis)


def is_time(axis: Axis) -> bool:
    """Of dates or of durations, such as a forecast's steps."""
    return axis.role == "T" or (not axis.role and seconds_in(axis.units) is not None)
