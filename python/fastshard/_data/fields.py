"""What the user says about outputs and augmentation."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Union

from .._base import arguments as check

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Selection = Union[int, slice, tuple[int, ...], tuple[bool, ...]]


@dataclass(frozen=True)
class Vector:
    """Two stored channels that are components along increasing row (`y`) and column (`x`).

    They swap and change sign with the picture. `y_up` says that `y` points to the top, as northward wind.
    """

    y: int
    x: int
    y_up: bool = False

    def __post_init__(self) -> None:
        vars(self).update(
            y=check.integer(self.y, "Vector's y"),
            x=check.integer(self.x, "Vector's x"),
            y_up=check.flag(self.y_up, "y_up"),
        )


@dataclass(frozen=True)
class Index:
    """A field that gives the row's number in its Dataset as int64, and -1 for padding and repeats."""


@dataclass(frozen=True, init=False)
class Field:
    """One output tensor. The options apply in this order, with the loader's augmentation after `crop`.

    Args:
        array: Which named array to read; not needed if there is only one.
        channels: A list, slice or boolean mask along the C axis. An int drops the axis.
        steps: The same, along a window.
        crop: A centre crop of this field alone: one number, or (height, width).
        vectors: Pairs of stored channels that turn with the picture.
        fill_nan: What replaces NaN, in stored units.
        mean: Subtracted, in stored units: a number, or one per output channel.
        std: Divided by, likewise.
        dtype: The output's type. By default the stored one, or float32 when integers are normalised.
        to_layout: The output's order of axes, such as "CHW".
        augment: False exempts this field from the loader's flips, turns and random crop.
    """

    array: str | None
    channels: Selection | None
    steps: Selection | None
    crop: tuple[int, int] | None
    vectors: tuple[Vector, ...]
    fill_nan: float | None
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    dtype: str | None
    to_layout: str | None
    augment: bool

    def __init__(
        self,
        array: str | None = None,
        *,
        channels: int | slice | ArrayLike | None = None,
        steps: int | slice | ArrayLike | None = None,
        crop: int | Sequence[int] | None = None,
        vectors: Vector | Sequence[Vector] = (),
        fill_nan: float | None = None,
        mean: ArrayLike | None = None,
        std: ArrayLike | None = None,
        dtype: Any = None,
        to_layout: str | None = None,
        augment: bool = True,
    ) -> None:
        for name, text in (("array", array), ("to_layout", to_layout)):
            if text is not None and not isinstance(text, str):
                raise TypeError(f"Field's {name} must be a string, got {text!r}.")
        pairs = tuple(vectors) if isinstance(vectors, (list, tuple)) else (vectors,)
        if not all(isinstance(pair, Vector) for pair in pairs):
            raise TypeError(f"vectors must hold fastshard.Vector(y=, x=) items, got {vectors!r}.")
        if fill_nan is not None and not isinstance(check.plain(fill_nan), numbers.Real):
            raise TypeError(f"fill_nan must be a number, got {fill_nan!r}.")
        vars(self).update(
            array=array,
            channels=_selection(channels, "channels"),
            steps=_selection(steps, "steps"),
            crop=None if crop is None else check.size(crop, "crop"),
            vectors=pairs,
            fill_nan=None if fill_nan is None else float(fill_nan),
            mean=_figures(mean, "mean"),
            std=_figures(std, "std"),
            dtype=None if dtype is None else check.dtype_name(dtype, "dtype"),
            to_layout=to_layout,
            augment=check.flag(augment, "Field's augment"),
        )


@dataclass(frozen=True, init=False)
class Augment:
    """Random flips, quarter turns and a random crop. One draw serves all fields of a sample."""

    hflip: bool
    vflip: bool
    rot90: bool
    crop: tuple[int, int] | None

    def __init__(
        self,
        *,
        hflip: bool = False,
        vflip: bool = False,
        rot90: bool = False,
        crop: int | Sequence[int] | None = None,
    ) -> None:
        vars(self).update(
            hflip=check.flag(hflip, "hflip"),
            vflip=check.flag(vflip, "vflip"),
            rot90=check.flag(rot90, "rot90"),
            crop=None if crop is None else check.size(crop, "Augment's crop"),
        )


_PRESETS = {
    "d4": Augment(hflip=True, vflip=True, rot90=True),
    "flips": Augment(hflip=True, vflip=True),
    "hflip": Augment(hflip=True),
}


def to_augment(value: Augment | str | None) -> Augment:
    if isinstance(value, Augment):
        return value
    if not value and not isinstance(value, str):
        return Augment()
    return _PRESETS[check.choice(value, "augment, unless it is a fastshard.Augment,", list(_PRESETS))]


def _selection(value: Any, argument: str) -> Selection | None:
    value = check.plain(value)
    if value is None or isinstance(value, slice):
        return value
    if not isinstance(value, (list, tuple, range)):
        return check.integer(value, f"{argument}, unless it is a list, slice or boolean mask,")
    items = [check.plain(item) for item in value]
    if all(isinstance(item, bool) for item in items):
        return tuple(items)
    return tuple(check.integer(item, f"Each of {argument}") for item in items)


def _figures(value: Any, argument: str) -> tuple[float, ...] | None:
    if value is None:
        return None
    # Figures shaped for broadcasting, such as (C, 1, 1), are one per channel too.
    listed = check.plain(value.squeeze() if hasattr(value, "squeeze") else value)
    items = [check.plain(item) for item in listed] if isinstance(listed, (list, tuple)) else [listed]
    if not items or not all(isinstance(item, numbers.Real) for item in items):
        raise TypeError(f"{argument} must be a number, or one number per output channel, got {value!r}.")
    return tuple(map(float, items))
