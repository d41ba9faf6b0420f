"""The sizes of a microscope's voxels, which may come in another unit for each axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .declared import Point

# As OME-XML, OME-Zarr and ImageJ spell them. ImageJ escapes what is not ASCII.
_SPELLINGS = {
    1e-12: "pm picometer",
    1e-10: "\u00c5 \u212b \\u00C5 angstrom",
    1e-9: "nm nanometer",
    1e-6: "um \u00b5m \u03bcm \\u00B5m micron microns micrometer",
    1e-3: "mm millimeter",
    1e-2: "cm centimeter",
    0.0254: "in inch",
    1.0: "m meter",
    1e3: "km kilometer",
}
_METRES = {word: metres for metres, words in _SPELLINGS.items() for word in words.split()}


def _length(size: Any) -> float:
    try:
        return abs(float(size)) if math.isfinite(float(size)) else 0.0
    except (TypeError, ValueError):
        return 0.0


def in_one_unit(sizes: Sequence[Any], units: Sequence[Any]) -> Point:
    """0 for a size that is no number. Nothing if their units cannot be compared."""
    lengths = tuple(map(_length, sizes))
    used = [str(unit) for unit, length in zip(units, lengths) if length]
    if len(set(used)) < 2:
        return lengths
    if not all(unit in _METRES for unit in used):
        return ()
    return tuple(
        length and length * (_METRES[str(unit)] / _METRES[used[0]]) for length, unit in zip(lengths, units)
    )
