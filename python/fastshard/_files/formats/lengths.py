"""The sizes of a microscope's voxels, which may come in another unit for each axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .declared import Point

# As OME-XML, OME-Zarr and ImageJ spell them. ImageJ escapes what is not ASCII.
_SPELLINGS = {
    1e-6: "pm picometer",
    1e-4: "\u00c5 \u212b \\u00C5 angstrom",
    1e-3: "nm nanometer",
    1.0: "um \u00b5m \u03bcm \\u00B5m micron microns micrometer",
    1e3: "mm millimeter",
    1e4: "cm centimeter",
    25400.0: "in inch",
    1e5: "dm decimeter",
    1e6: "m meter",
    1e9: "km kilometer",
}
_MICROMETRES = {word: size for size, words in _SPELLINGS.items() for word in words.split()}


def micrometres_in(unit: Any) -> float:
    """0 for one that is not known."""
    return _MICROMETRES.get(str(unit), 0.0)


def _length(size: Any) -> float:
    try:
        return abs(float(size)) if math.isfinite(float(size)) else 0.0
    except (TypeError, ValueError):
        return 0.0


def in_one_unit(sizes: Sequence[Any], units: Sequence[Any]) -> tuple[Point, float]:
    """In micrometres if the units are known, and then with the first one's size.

    0 for a size that is no number. Nothing if their units cannot be compared.
    """
    lengths = tuple(map(_length, sizes))
    used = [str(unit) for unit, length in zip(units, lengths) if length]
    if used and all(map(micrometres_in, used)):
        return tuple(each * micrometres_in(unit) for each, unit in zip(lengths, units)), micrometres_in(
            used[0]
        )
    return lengths if len(set(used)) < 2 else (), 0.0
