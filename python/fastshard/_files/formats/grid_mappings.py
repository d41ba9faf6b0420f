"""The CRS that the attributes of a CF grid mapping declare, as WKT or as parameters."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from .declared import Crs, Terms

_EPSG = re.compile(r'(?:AUTHORITY|ID)\["EPSG", *"?(\d+)"?\]\s*\]\s*$')
_KIND = re.compile(r"\b(PROJ|GEO[GD])[A-Z]*CR?S\s*\[")  # A compound CRS has its horizontal part first.
_UNIT = re.compile(r'\b(?:LENGTH)?UNIT\s*\["[^"]*", *(\d+(?:\.\d+)?(?:[eE][+-]?\d\d?)?)')
_VERTICAL = re.compile(r"\bVERT_?CR?S|\bTARGETCRS")
_ANGLES = (
    "azimuth_of_central_line grid_north_pole_latitude grid_north_pole_longitude "
    "latitude_of_projection_origin longitude_of_central_meridian longitude_of_prime_meridian "
    "longitude_of_projection_origin north_pole_grid_longitude standard_parallel "
    "straight_vertical_longitude_from_pole"
)
_FACTORS = "scale_factor_at_central_meridian scale_factor_at_projection_origin"
_LENGTHS = (
    "earth_radius false_easting false_northing perspective_point_height semi_major_axis semi_minor_axis"
)


def _terms(said: Mapping[str, Any], names: str, *, are_angles: bool = False) -> Terms:
    """One standard parallel may be given twice, and a longitude from 0 to 360."""
    found = []
    for name in names.split():
        values = np.ravel(said[name]) if name in said else np.empty(0)
        if values.size and values.dtype.kind in "iuf" and np.isfinite(values).all():
            values = (values.astype(np.float64) + 180) % 360 - 180 if are_angles else values
            found.append((name, tuple(sorted({float(f"{each:.7g}") for each in values.tolist()}))))
    return tuple(found)


def crs_of(said: Mapping[str, Any], wkt: str, name: str) -> Crs | None:
    """`wkt` and `name` are those among the attributes."""
    kind, code = _KIND.search(wkt), _EPSG.search(wkt)
    if not (kind or code or name):
        return None
    is_geographic = kind[1] != "PROJ" if kind else name.endswith("latitude_longitude")
    units = [] if is_geographic else _UNIT.findall(_VERTICAL.split(wkt)[0])
    projection = _terms(said, _ANGLES, are_angles=True) + _terms(said, _FACTORS)
    return Crs(
        f"EPSG:{code[1]}" if code else wkt if kind else "",
        is_geographic,
        float(units[-1]) if units else 0.0,
        (("grid_mapping_name", name), *projection) if name else (),
        _terms(said, _LENGTHS),
    )
