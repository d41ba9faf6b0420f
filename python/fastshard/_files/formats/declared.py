"""What a file says of an array's numbers, in the same terms for every format. `meaning` acts on it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Point = tuple[float, ...]
Calibration = tuple[float, float]  # Scale and offset.
UNSCALED: Calibration = (1.0, -0.0)  # Adding this zero changes no bit.
DEGREES = "degrees"

_DATE_UNITS = {
    "ns": "nanoseconds",
    "us": "microseconds",
    "ms": "milliseconds",
    "s": "seconds",
    "m": "minutes",
    "h": "hours",
    "D": "days",
    "W": "weeks",
    "M": "months",
    "Y": "years",
}


class Ruler(NamedTuple):
    """Where a microscope's voxels lie along one axis."""

    scale: float
    translation: float | None  # To the centre of the first that is stored.
    has_unit: bool  # Then both are in micrometres.
    first: int = 0  # These two are a selection's. A list has the step 0.
    step: int = 1


class Axis(NamedTuple):
    """A dimension and its coordinate, which is kept as bytes so that axes compare and hash as values."""

    name: str = ""
    role: str = ""  # "X", "Y", "Z" or "T", where that is known.
    units: str = ""
    calendar: str = ""
    labels: tuple[str, ...] = ()  # In place of numbers, such as the names of bands.
    is_unreadable: bool = False  # It has a coordinate, but neither labels nor numbers could be had of it.
    ruler: Ruler | None = None
    dtype: str = "f8"
    data: bytes = b""

    @property
    def coordinate(self) -> NDArray[Any]:
        return np.frombuffer(self.data, self.dtype)

    def with_coordinate(self, values: NDArray[Any]) -> Axis:
        return self._replace(dtype=values.dtype.str, data=values.tobytes())


class Grid(NamedTuple):
    """An affine map from indices to places."""

    axes: tuple[int, ...]
    steps: tuple[Point, ...]  # From one element to the next, along each of those axes.
    origin: Point  # The centre of the first element.


Terms = tuple[tuple[str, Any], ...]  # By name, a text or a tuple of numbers.


class Crs(NamedTuple):
    text: str = ""  # "EPSG:" and a code, or WKT, if the file has either.
    is_geographic: bool = False
    metres: float = 0.0  # In its unit, if WKT tells.
    projection: Terms = ()
    lengths: Terms = ()  # Such as the earth's radius, which files of one grid may well give differently.
    geo_keys: tuple[Any, ...] = ()  # A TIFF's three tags, if it has no code.


class Values(NamedTuple):
    dtype: str = ""  # What the stored bits really are, if not the stored type.
    packing: Calibration = UNSCALED  # Which the format's usual reader applies.
    single: bool = False  # It does so in float32.
    bands: tuple[Calibration, ...] = ()  # Which it does not apply. One, or one for each band.
    missing: tuple[float, ...] = ()  # Stored values that it gives as NaN.
    nodata: tuple[float, ...] = ()  # Stored values that are missing, but which it gives as they are.
    units: str = ""
    calendar: str = ""
    # What the type is chosen for: "file" if writers do that by themselves, "array" if it is all that the
    # user could say of the values.
    type_choice: str = ""
    problem: str = ""  # Why it cannot be unpacked.
    rate: int = 0  # Of sound, in samples a second.
    categories: tuple[Any, ...] | None = None  # What the codes 0, 1, 2 and so on stand for.
    is_ordered: bool = False  # The categories' order has a meaning.
    nulls: bool = False  # What is `missing` only stands for a table's nulls, and is never a label.


class Declared(NamedTuple):
    axes: tuple[Axis, ...] = ()  # Empty, or one for each.
    grid: Grid | None = None
    crs: Crs | None = None
    spacing: Point = ()  # Along each axis, where neither grid nor coordinates tell it. 0 for no length.
    moment: Axis | None = None  # The one time of all its elements.
    values: Values = Values()
    absent: tuple[int, ...] = ()  # The places along its time that hold no data.
    # The file's unit of length, in the millimetres or micrometres of `grid` and `spacing`. 0 if it has none.
    unit: float = 0.0
    lacks_samples: bool = False  # It holds for all samples of its file, so its first axis counts none.


def units_of_dates(dtype: np.dtype[Any]) -> str:
    """NumPy's dates and durations, as the CF conventions would say them. Empty for other types."""
    if dtype.kind not in "Mm":
        return ""
    unit, count = np.datetime_data(dtype)
    spelt = f"{count} " * (count != 1) + _DATE_UNITS.get(unit, unit)
    return f"{spelt} since 1970-01-01" if dtype.kind == "M" else spelt
