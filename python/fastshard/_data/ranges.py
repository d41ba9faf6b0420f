"""Random amounts."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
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
        chance = checks.number(chance, "Range's chance")
        if not -math.inf < low <= high < math.inf:
            raise ValueError(f"A Range needs finite ends, low not above high; got {low} and {high}.")
        if not 0 <= chance <= 1:
            raise ValueError(f"Range's chance must be from 0 to 1, got {chance}.")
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

    Args:
        noise: The deviation of added Gaussian noise.
        blur: The sigma of a Gaussian blur, in pixels.
        brightness: A factor.
        contrast: A factor about each channel's mean. Values keep within their old range.
        coarsen: The share of its size that a sample shrinks to, and is enlarged from.
        gamma: An exponent for each channel's range. Its mean and deviation stay.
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
