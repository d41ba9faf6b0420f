"""What the user says about outputs and augmentation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Union

from .._base import arguments as check
from . import option_checks as checks
from .options import Options, declared, option


@dataclass(frozen=True)
class Vector:
    """Two stored channels that are components along increasing row (`y`) and column (`x`).

    They swap and change sign with the picture. `y_up` says that `y` points to the top, as northward wind.
    """

    __module__ = "fastshard"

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

    __module__ = "fastshard"


@dataclass(frozen=True)
class Info:
    """A field that says where a sample came from.

    Args:
        what: "place" (the scene and the patch's origin, or else the file and the row in it), "matrix" (from
            an output index to stored coordinates), "source" (which part of a ConcatDataset) or "seed".
    """

    __module__ = "fastshard"

    what: str

    def __post_init__(self) -> None:
        check.choice(self.what, "Info's what", ("place", "matrix", "source", "seed"))


def _vectors(value: Any, argument: str) -> tuple[Vector, ...]:
    pairs = tuple(value) if isinstance(value, (list, tuple)) else (value,)
    if not all(isinstance(pair, Vector) for pair in pairs):
        raise TypeError(f"{argument} must hold fastshard.Vector(y=, x=) items, got {value!r}.")
    return pairs


@declared
class Field(Options):
    """One output tensor. The options apply in this order, with the loader's augmentation after `pad`.

    Args:
        array: Which named array to read; not needed if there is only one.
        channels: A list, slice or boolean mask along the C axis. An int drops the axis.
        steps: The same, along a window.
        crop: A centre crop of this field alone: one number, or (height, width).
        pad: What lies outside a scene or in Augment's padding: a stored value, "edge" or "reflect".
        vectors: Pairs of stored channels that turn with the picture.
        fill_nan: What replaces NaN, in stored units.
        mean: Subtracted, in stored units: a number, or one per output channel.
        std: Divided by, likewise.
        dtype: The output's type. By default the stored one, or float32 when integers are normalised.
        to_layout: The output's order of axes, such as "CHW".
        augment: False exempts this field from the loader's flips, turns and random crop.
    """

    array: str | None = option(checks.text, positional=True)
    channels: checks.Selection | None = option(checks.selection)
    steps: checks.Selection | None = option(checks.selection)
    crop: tuple[int, int] | None = option(check.size)
    pad: float | str = option(checks.padding, 0)
    vectors: tuple[Vector, ...] = option(_vectors, ())
    fill_nan: float | None = option(checks.number)
    mean: tuple[float, ...] | None = option(checks.figures)
    std: tuple[float, ...] | None = option(checks.figures)
    dtype: str | None = option(check.dtype_name)
    to_layout: str | None = option(checks.text)
    augment: bool = option(check.flag, True)


AnyField = Union[Field, Index, Info]


@declared
class Augment(Options):
    """Random flips, quarter turns and a random crop. One draw serves all fields of a sample.

    Args:
        hflip: Mirrors W half of the time. `vflip` does so for H, and `dflip` for a volume's D.
        rot90: Turns H and W by 0 to 3 quarters.
        crop: One number for H and W, or (length,), (height, width) or (depth, height, width).
        pad: Added on both sides before the crop: one number, or one for each of its axes.
    """

    hflip: bool = option(check.flag, False)
    vflip: bool = option(check.flag, False)
    dflip: bool = option(check.flag, False)
    rot90: bool = option(check.flag, False)
    crop: tuple[int, ...] | None = option(checks.extents)
    pad: tuple[int, ...] | None = option(checks.margins)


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
