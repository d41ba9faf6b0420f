"""From what users give for an option of a Field or an Augment to the plain value that the core reads."""

from __future__ import annotations

import numbers
import operator
from typing import Any, Union

from .._base import arguments as check

Selection = Union[int, slice, tuple[int, ...], tuple[bool, ...]]


def text(value: Any, argument: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{argument} must be a string, got {value!r}.")
    return value


def number(value: Any, argument: str) -> float:
    if not isinstance(check.plain(value), numbers.Real):
        raise TypeError(f"{argument} must be a number, got {value!r}.")
    return float(value)


def padding(value: Any, argument: str) -> float | str:
    if isinstance(value, str):
        return check.choice(value, f"{argument}, unless it is a number,", ("edge", "reflect"))
    return number(value, argument)


def extents(value: Any, argument: str, lowest: int = 1) -> tuple[int, ...]:
    """One to three. A number stands for a height and a width."""
    value = check.plain(value)
    sides = value if isinstance(value, (list, tuple)) else (value, value)
    if not 1 <= len(sides) <= 3:
        raise ValueError(f"{argument} must be one number, or one to three sizes, got {value!r}.")
    return tuple(check.integer(side, argument, lowest, 2**40) for side in sides)


def margins(value: Any, argument: str) -> tuple[int, ...]:
    value = check.plain(value)
    return extents(value if isinstance(value, (list, tuple)) else [value], argument, 0)


def selection(value: Any, argument: str) -> Selection:
    value = check.plain(value)
    if isinstance(value, slice):
        try:
            parts = [
                None if part is None else operator.index(part)
                for part in (value.start, value.stop, value.step)
            ]
        except TypeError:
            raise TypeError(f"{argument} must be a slice of integers, got {value!r}.") from None
        return slice(*(part and max(-(2**62), min(part, 2**62)) for part in parts))
    if not isinstance(value, (list, tuple, range)):
        return check.integer(value, f"{argument}, unless it is a list, slice or boolean mask,")
    items = [check.plain(item) for item in value]
    if all(isinstance(item, bool) for item in items):
        return tuple(items)
    return tuple(check.integer(item, f"Each of {argument}") for item in items)


def figures(value: Any, argument: str) -> tuple[float, ...]:
    # Figures shaped for broadcasting, such as (C, 1, 1), are one per channel too.
    listed = check.plain(value.squeeze() if hasattr(value, "squeeze") else value)
    items = [check.plain(item) for item in listed] if isinstance(listed, (list, tuple)) else [listed]
    if not items or not all(isinstance(item, numbers.Real) for item in items):
        raise TypeError(f"{argument} must be a number, or one number per output channel, got {value!r}.")
    return tuple(map(float, items))
