"""Random amounts."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from functools import partial
from typing import Any

from .._base import arguments as check
from . import option_checks as checks
from .options import Options, declared, option


@dataclass(frozen=True, init=False)
class Range:
    """A random amount: uniform from `low` to `high`, and applied with that `chance`."""

    __module__ = "fastshard"

    low: float
    high: float
    chance: float

    def __init__(self, low: float, high: float, *, chance: float = 1) -> None:
        low, high = checks.number(low, "Range's low"), checks.number(high, "Range's high")
        chance = checks.chance(chance, "Range's chance")
        if not -math.inf < low <= high < math.inf:
            raise ValueError(f"A Range needs finite ends, low not above high; got {low} and {high}.")
        vars(self).update(low=low, high=high, chance=chance)


def _is_number(value: Any) -> bool:
    return isinstance(check.plain(value), numbers.Real) and not isinstance(value, bool)


def _is_pair(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and len(value) == 2 and all(map(_is_number, value))


def to_range(value: Any, argument: str) -> Range:
    if isinstance(value, Range):
        return value
    if not _is_pair(check.plain(value)):
        raise TypeError(f"{argument} must be a fastshard.Range or a pair (low, high), got {value!r}.")
    try:
        return Range(*check.plain(value))
    except ValueError as error:
        raise ValueError(f"{argument}: {error}") from None


def to_steps(value: Any, argument: str) -> checks.Selection | Range:
    """A pair is two steps here, so only a Range itself is drawn."""
    if not isinstance(value, Range):
        return checks.selection(value, argument)
    if not all(end.is_integer() and abs(end) < 2**53 for end in (value.low, value.high)):
        raise ValueError(f"{argument} must be a Range of whole steps, got {value.low} to {value.high}.")
    if value.chance != 1:
        raise ValueError(f"{argument} needs a step for every sample, so leave out the Range's chance.")
    return value


def to_angles(value: Any, argument: str) -> tuple[Range, ...]:
    """One range, or one for each axis of a volume. A number is a limit in both directions."""
    value = check.plain(value)
    items = value if isinstance(value, (list, tuple)) and not _is_pair(value) else [value]
    if len(items) not in (1, 3):
        raise ValueError(
            f"{argument} must be a limit, a Range, or a list of three for D, H and W; got {value!r}."
        )
    return tuple(to_range((-abs(item), abs(item)) if _is_number(item) else item, argument) for item in items)


@declared
class Jitter(Options):
    """Random changes of intensity for the fields that have `jitter=True`, after normalising, in this order.

    Each is a Range. The formulas are nnU-Net's, in float32, and a sample's amounts serve all its channels.
    Means and ranges leave out NaN and infinities. Powers err by about 1e-6 of the range.

    Args:
        noise: The deviation of added Gaussian noise, independent for every element. It ends at 6.6 of
            those.
        blur: The sigma of a Gaussian about 6 sigma wide, reflected at the edges: 0 to 100 pixels.
        brightness: A factor.
        contrast: A factor about each channel's mean. Values keep within their old range.
        coarsen: The share of its size, from 0.001 to 1, that a sample shrinks to by nearest elements, and
            is enlarged from linearly.
        gamma: An exponent from 0.01 to 100, for each channel's range. Its mean and deviation stay.
    """

    noise: Range | None = option(to_range)
    blur: Range | None = option(to_range)
    brightness: Range | None = option(to_range)
    contrast: Range | None = option(to_range)
    coarsen: Range | None = option(to_range)
    gamma: Range | None = option(to_range)


def to_jitter(value: Any, argument: str) -> Jitter:
    if not isinstance(value, Jitter):
        raise TypeError(f"{argument} must be a fastshard.Jitter, got {value!r}.")
    return value


def _to_amounts(value: Any, argument: str, neutral: float, lowest: float, highest: float) -> Range | None:
    """A number is how far they may lie from `neutral`, as in torchvision."""
    if _is_number(value):
        if not 0 <= (reach := float(value)) <= highest - neutral:
            raise ValueError(f"{argument} must be from 0 to {highest - neutral:g}, got {reach}.")
        return Range(max(neutral - reach, lowest), neutral + reach) if reach else None
    found = to_range(value, f"{argument}, unless it is a number,")
    if found.low < lowest or found.high > highest:
        raise ValueError(
            f"{argument} must lie within {lowest:g} and {highest:g}, got {found.low} to {found.high}."
        )
    return found


_to_factors = partial(_to_amounts, neutral=1, lowest=0, highest=1e6)
_to_turns = partial(_to_amounts, neutral=0, lowest=-0.5, highest=0.5)


@declared
class Color(Options):
    """torchvision's ColorJitter and RandomGrayscale, for RGB fields with `jitter=True`, before normalising.

    The first four apply in a random order. Each is a Range, or a number x for factors from 1 - x to 1 + x.
    Nothing is rounded to uint8 between them, so values are within 1e-5 of the range of torchvision's for
    floats. A type other than uint8 needs the field's `clip` to say what is black and white. The frames of a
    video share their amounts.

    Args:
        brightness: A factor.
        contrast: A factor about the picture's mean grey.
        saturation: A factor about each pixel's grey.
        hue: A turn of the colour wheel, within -0.5 and 0.5. A number x stands for -x to x.
        grey: The chance that the picture then turns grey.
        chance: That the first four apply at all.
    """

    brightness: Range | None = option(_to_factors)
    contrast: Range | None = option(_to_factors)
    saturation: Range | None = option(_to_factors)
    hue: Range | None = option(_to_turns)
    grey: float = option(checks.chance, 0)
    chance: float = option(checks.chance, 1)


def to_color(value: Any, argument: str) -> Color:
    if not isinstance(value, Color):
        raise TypeError(f"{argument} must be a fastshard.Color, got {value!r}.")
    return value
