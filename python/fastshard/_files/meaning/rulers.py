"""Where one microscope's array lies along another's, by their scales and translations."""

from __future__ import annotations

import math

from ..formats.declared import Axis, Ruler


def _line(ours: Ruler, theirs: Ruler) -> tuple[float, float]:
    """Writers commonly give the levels of a pyramid one translation, though it is their edges that meet."""
    apart = (ours.translation or 0) - (theirs.translation or 0)
    half = 0.5 * (abs(apart) < 1e-6 * ours.scale)
    stored = (apart + ours.scale * (ours.first + half)) / theirs.scale - half
    return ours.scale * ours.step / (theirs.scale * theirs.step), (stored - theirs.first) / theirs.step


def line_of(a: Axis, b: Axis, extents: tuple[int, int]) -> tuple[float, float] | None:
    """The step and the start of the first's indices among the second's. None to go by their extents.

    Raises ValueError with half a sentence.
    """
    ours, theirs = a.ruler, b.ruler
    if not (ours and theirs) or extents == (1, 1) or (ours == theirs and extents[0] == extents[1]):
        return None
    is_moved = bool(ours.translation or theirs.translation)
    has_ones = [each for each in (ours, theirs) if each.scale == 1]  # Writers give that scale for none.
    if not is_moved and (ours.has_unit != theirs.has_unit or (has_ones and not ours.has_unit)):
        return None
    if ours.has_unit != theirs.has_unit:
        raise ValueError(f"only one has a unit along {a.name!r}, so their translations cannot be compared")
    if not (ours.step and theirs.step):
        raise ValueError(f"a list leaves them no even steps along {a.name!r}")
    if not is_moved and len(has_ones) == 1 and extents[0] == extents[1]:
        raise ValueError(
            f"they have one size along {a.name!r} at the scales {ours.scale:g} and {theirs.scale:g}, so one "
            "may only lack its scale"
        )
    return _line(ours, theirs)


def difference(a: Axis, b: Axis, extents: tuple[int, int]) -> str:
    """Of arrays that are not placed. One of the other's size that has no translation may only lack it."""
    ours, theirs = a.ruler, b.ruler
    if not (ours and theirs and ours.step and theirs.step) or ours.has_unit != theirs.has_unit:
        return ""
    step, first = _line(ours, theirs)
    pixel = max(abs(step), 1)
    is_as_large = extents[0] == extents[1] or abs(abs(step) * extents[0] - extents[1]) < pixel
    if extents == (1, 1) or (None in (ours.translation, theirs.translation) and is_as_large):
        return ""
    shifts = ours.translation or 0, theirs.translation or 0
    if math.isclose(*shifts) or abs(first + (1 - step) / 2) < pixel / 2:
        return ""
    return f"their translations along {a.name!r} are {shifts[0]:.10g} and {shifts[1]:.10g}"
