"""Opens a SOURCE as rows, or as patches if its rows are scenes of different sizes."""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Sequence
from typing import Any

from ..._base.arguments import warn
from ..._base.errors import FormatError
from ..._data.fields import Field
from ..._data.patches import Patches
from ..._data.samples import Samples
from ..._files.member_arrays import RowsBesideSamples
from ..._prepare.findings import ArrayFacts, Findings
from . import options

_LONGEST_SIDES = {1: 65536, 2: 256, 3: 64, 4: 24}  # By the number of axes that are cut.
_LONGEST_PLACED = {1: 61440, 2: 240, 3: 48}  # These have many factors, to be whole in coarser pixels.
_FEWEST_PATCHES = 64


def _patch_size(text: str) -> int | tuple[int, ...] | dict[str, int]:
    words = [word for word in re.split(r"[\s,x]+", text.strip("()[] ")) if word]
    if words and all("=" in word for word in words):
        return {letter: options.positive(side) for letter, _, side in (w.partition("=") for w in words)}
    return options.positive(text) if text.isdecimal() or not words else tuple(map(options.positive, words))


def add_patch_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--patch",
        type=_patch_size,
        metavar="SIZE",
        help="rows are scenes to cut patches from: 64 for H and W, 32,64,64 for the last axes, or T=5",
    )


def examine(args: argparse.Namespace) -> Findings:
    """The arrays that `--array` names, or all, whatever their shapes."""
    return Findings(options.survey(args), options.request_of(args), scenes=True)


def layout_of(args: argparse.Namespace, array: ArrayFacts) -> str | None:
    given = options.per_array(getattr(args, "layout", None), "--layout")
    layout = given.get(array.name) if isinstance(given, dict) else given
    return layout if layout and len(layout) == len(array.extents) else None


def sides_of(array: ArrayFacts, layout: str | None) -> tuple[int, ...]:
    """A patch that a middling scene holds, along all axes but C."""
    sides = list(array.middling_shape)
    if layout:
        sides = [side for side, letter in zip(sides, layout) if letter != "C"]
    elif len(sides) > 3 or (len(sides) == 3 and len(set(array.extents[0])) == 1):
        del sides[0]
    sides = sides[-max(_LONGEST_SIDES) :]
    return tuple(min(side, _LONGEST_SIDES[len(sides)]) for side in sides)


def sides_among(args: argparse.Namespace, arrays: Sequence[ArrayFacts]) -> list[tuple[int, ...]]:
    """Of each array whose rows may differ in shape."""
    given = options.grid_arguments(args)
    if "grid" not in given and "spacing" not in given:
        return [sides_of(array, layout_of(args, array)) for array in arrays if array.is_uneven]
    # All are then cut in the grid's pixels, and only the core knows those.
    samples = options.open_samples(args, fields=Field(given.get("grid") or arrays[0].name))
    shape, letters = samples.read([0])[0].shape[1:], samples.native.axes()[0]
    sides = [side for side, letter in zip(shape, letters) if letter in "DHW"]
    return [tuple(min(side, _LONGEST_PLACED[len(sides)]) for side in sides)] if sides else []


def uneven_arrays(args: argparse.Namespace, refusal: ValueError) -> list[ArrayFacts]:
    """For a source that was refused as rows. Raises the `refusal` again unless scenes are the reason."""
    if isinstance(refusal, RowsBesideSamples):
        raise refusal
    try:
        found = examine(args)
    except ValueError:
        raise refusal from None
    arrays = found.arrays
    uneven = [array for array in arrays if array.is_uneven]
    if isinstance(refusal, options.UnevenOnGrid):
        return arrays
    for array in uneven:
        first, *others = (least != most for least, most in array.extents)
        if (
            first
            and len(others) > 1
            and not any(others)
            and array.has_usual_shape
            and not layout_of(args, array)
        ):
            raise refusal  # A few files have other channels.
    if not uneven:
        raise refusal
    if found.problems:
        raise FormatError(found.problems[0])
    return arrays


def _covering(size: Any, arrays: Sequence[ArrayFacts], args: argparse.Namespace) -> Patches:
    """About as many patches as cover the scenes."""
    one = options.open_samples(args, patches=Patches(size, 1))
    patch = sum(math.prod(shape) for _, shape in one.types)
    stored = sum(rows * math.prod(shape) for array in arrays for _, rows, shape in array.files)
    return Patches(size, max(_FEWEST_PATCHES, stored // patch))


def open_rows_or_patches(args: argparse.Namespace, **more: Any) -> Samples:
    if size := getattr(args, "patch", None):
        arrays = examine(args).arrays
    else:
        try:
            return options.open_even(args, **more)
        except ValueError as refusal:
            arrays = uneven_arrays(args, refusal)
        size = min(sides_among(args, arrays), key=len)
        if hasattr(args, "patch"):
            warn(f"the rows differ in shape, so patches of {size} are cut; choose others with --patch")
    return options.open_samples(args, patches=_covering(size, arrays, args), **more)
