"""What the user says about cutting scenes into patches."""

from __future__ import annotations

import hashlib
import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Union

import numpy as np

from .._base import arguments as check

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

Size = Union[int, tuple[int, ...], dict[str, int]]
_MAX_AXES = 4
_MAX_SIDE = 2**30
_FARTHEST = 2**40
_MAX_VALUES = 2**16


@dataclass(frozen=True, init=False)
class Focus:
    """Centres a share of the patches on a random element of a random one of the `values` in their scene.

    The element lies as centrally as the edges allow, and is never one whose patch an Avoid forbids. Under a
    rotation or scaling, the warp's centre moves by the least that brings the element in.

    Focus and Avoid scan their arrays when the dataset is made, in about 192 MiB and the chunks in use,
    outside any loader's `memory`. A scene keeps 4,096 to 65,536 runs of places for each value, and fewer
    where all would exceed 192 MiB. Beyond that, a fixed random choice of runs stands for their neighbours:
    every part keeps its weight and no rule is broken, but not every place can be drawn. Tiles are never
    thinned. The result is cached, up to 1 GiB in all, and one rank scans while the others wait.

    Args:
        array: Which named array holds the values; None if there is only one. No field need read it.
        values: One stored value, before any scale, or several. NaN matches all that is missing.
        share: Of all patches. In a scene with none of the values, these lie anywhere.
        channel: Looks at this channel alone.
    """

    array: str | None
    values: tuple[float, ...]
    share: float
    channel: int | None

    def __init__(
        self, array: str | None, values: ArrayLike, *, share: float = 1 / 3, channel: int | None = None
    ) -> None:
        vars(self).update(_rule("Focus", array, values, share, channel))


@dataclass(frozen=True, init=False)
class Avoid:
    """Allows no patch in which more than a share of the elements are among the `values`.

    Scenes with no allowed place are left out, with a warning. Focus describes the scan that this needs.

    A rotation or scaling that would break the rule is tried again: Patches first up to half a patch away,
    and then with other amounts. After 32 attempts the sample is not warped. With `share=0`, no avoided
    element has any weight in any field. The first loader that warps scans once more, and keeps the values'
    outline in at most 96 MiB. A longer one is kept in coarser cells, which forbids some harmless warps.

    Args:
        array: Which named array holds the values; None if there is only one. No field need read it.
        values: One stored value, before any scale, or several. NaN matches all that is missing.
        share: Of the patch's elements that lie inside the scene.
        channel: Looks at this channel alone.
    """

    array: str | None
    values: tuple[float, ...]
    share: float
    channel: int | None

    def __init__(
        self, array: str | None, values: ArrayLike, *, share: float = 0, channel: int | None = None
    ) -> None:
        vars(self).update(_rule("Avoid", array, values, share, channel))


@dataclass(frozen=True, init=False)
class Tiles:
    """A grid of patches over each scene, numbered by scene and then in C order.

    Args:
        size: A number for H and W, a tuple for that many last axes other than C, or a dict by layout
            letter.
        stride: From one tile to the next, `size` by default. A number serves every cut axis, and a dict
            those that it names.
        edge: "flush" adds a last tile that ends at the edge, "pad" lets it overhang, "drop" leaves it out.
            A scene that is smaller than a tile is padded at its end, or dropped.
        avoid: One `Avoid` or several. Tiles that break any are left out.
        places: A table of integers in place of the grid: the scene, then the origin on each cut axis, in
            stored order. They may overhang.
    """

    size: Size = field(hash=False)
    stride: Size | None = field(hash=False)
    edge: str
    avoid: tuple[Avoid, ...]
    places: NDArray[np.int64] | None = field(compare=False)
    _places_digest: bytes | None = field(repr=False)  # Arrays do not compare as values.

    def __init__(
        self,
        size: int | Sequence[int] | Mapping[str, int],
        stride: int | Sequence[int] | Mapping[str, int] | None = None,
        *,
        edge: str = "flush",
        avoid: Avoid | Sequence[Avoid] = (),
        places: ArrayLike | None = None,
    ) -> None:
        sides = _size(size, "Tiles' size")
        if places is not None and (stride is not None or edge != "flush"):
            raise ValueError("places says where the tiles lie, so leave out stride and edge.")
        table = None if places is None else _places(places, axis_count(sides))
        vars(self).update(
            size=sides,
            stride=None if stride is None else _stride(stride, sides),
            edge=check.choice(edge, "edge", ("flush", "pad", "drop")),
            avoid=_avoided(avoid),
            places=table,
            _places_digest=None if table is None else hashlib.sha256(table.data).digest(),
        )


@dataclass(frozen=True, init=False)
class Patches:
    """`count` patches an epoch, at uniformly random places that are new in each epoch.

    Samples are numbered scene by scene, and neighbouring numbers lie near each other, so that a block
    shuffle reads them together. A scene that is smaller than the patch is padded at its end.

    Args:
        size: A number for H and W, a tuple for that many last axes other than C, or a dict by layout
            letter. At most four axes are cut.
        count: The dataset's length. Memory does not grow with it.
        by: "scene" gives all scenes equal shares of `count`, and "area" shares by their size, to within
            one.
        focus: Centres some patches on chosen values.
        avoid: One `Avoid` or several. Every patch obeys all of them, focused ones too.
        fixed: The same patches in every epoch and for every seed, as for validation.
    """

    size: Size = field(hash=False)
    count: int
    by: str
    focus: Focus | None
    avoid: tuple[Avoid, ...]
    fixed: bool

    def __init__(
        self,
        size: int | Sequence[int] | Mapping[str, int],
        count: int,
        *,
        by: str = "scene",
        focus: Focus | None = None,
        avoid: Avoid | Sequence[Avoid] = (),
        fixed: bool = False,
    ) -> None:
        if focus is not None and not isinstance(focus, Focus):
            raise TypeError(f"focus must be one fastshard.Focus(array, values), got {focus!r}.")
        vars(self).update(
            size=_size(size, "Patches' size"),
            count=check.integer(count, "Patches' count", 1, 2**56),
            by=check.choice(by, "by", ("scene", "area")),
            focus=focus,
            avoid=_avoided(avoid),
            fixed=check.flag(fixed, "fixed"),
        )


def axis_count(size: Size) -> int:
    return 2 if isinstance(size, int) else len(size)


def _size(value: Any, argument: str) -> Size:
    value = check.plain(value)
    if not isinstance(value, (list, tuple, Mapping)):
        return check.integer(value, f"{argument}, unless it is a tuple or a dict,", 1, _MAX_SIDE)
    if not 1 <= len(value) <= _MAX_AXES:
        raise ValueError(f"{argument} must have 1 to {_MAX_AXES} axes, got {value!r}.")
    if not isinstance(value, Mapping):
        return tuple(check.integer(side, f"Each of {argument}", 1, _MAX_SIDE) for side in value)
    if not all(isinstance(key, str) and len(key) == 1 and "A" <= key <= "Z" for key in value):
        raise ValueError(f"{argument} must have the layout's capital letters as keys, got {value!r}.")
    return {key: check.integer(side, f"{argument} along {key}", 1, _MAX_SIDE) for key, side in value.items()}


def _stride(value: Any, size: Size) -> Size:
    stride = _size(value, "Tiles' stride")
    if isinstance(stride, tuple) and len(stride) != axis_count(size):
        raise ValueError(f"Tiles' stride {stride} must have one number for each axis of the size {size}.")
    if isinstance(stride, tuple) and isinstance(size, dict):
        return dict(zip(size, stride))
    return stride


def _places(value: Any, axes: int) -> NDArray[np.int64]:
    expected = (
        f"places must be a table with {axes + 1} columns, the scene and then an origin for each cut axis"
    )
    try:
        table = np.asarray(value)
    except ValueError:
        raise ValueError(f"{expected}, but its rows differ in length.") from None
    if table.ndim != 2 or table.shape[1] != axes + 1 or not len(table):
        raise ValueError(f"{expected}, and at least one row. Its shape is {table.shape}.")
    if table.dtype.kind not in "iu":
        raise TypeError(f"places must hold integers, got {table.dtype}. Convert it with .astype(int).")
    if max(-int(table.min()), int(table.max())) > _FARTHEST:
        raise ValueError(f"places must hold numbers within 2^40 of 0, got {table.min()} to {table.max()}.")
    table = np.array(table, np.int64, order="C")
    table.flags.writeable = False
    return table


def _avoided(value: Any) -> tuple[Avoid, ...]:
    rules = () if value is None else tuple(value) if isinstance(value, (list, tuple)) else (value,)
    if not all(isinstance(rule, Avoid) for rule in rules):
        raise TypeError(f"avoid must hold fastshard.Avoid(array, values) items, got {value!r}.")
    return rules


def _rule(kind: str, array: Any, values: Any, share: Any, channel: Any) -> dict[str, Any]:
    if array is not None and not isinstance(array, str):
        raise TypeError(f"{kind}'s array must be the name of an array, or None, got {array!r}.")
    fraction = check.plain(share)
    if isinstance(fraction, bool) or not isinstance(fraction, numbers.Real):
        raise TypeError(f"{kind}'s share must be a number, got {share!r}.")
    if not 0 <= float(fraction) <= 1:
        raise ValueError(f"{kind}'s share must be from 0 to 1, got {share!r}.")
    return {
        "array": array,
        "values": _values(values, f"{kind}'s values"),
        "share": float(fraction),
        "channel": None if channel is None else check.integer(channel, f"{kind}'s channel"),
    }


def _values(value: Any, argument: str) -> tuple[float, ...]:
    listed = check.plain(value)
    if not isinstance(listed, (list, tuple, range, set, frozenset)):
        listed = [listed]
    if not 1 <= len(listed) <= _MAX_VALUES:
        raise ValueError(f"{argument} must be 1 to {_MAX_VALUES:,} numbers, got {len(listed):,}.")
    items = [check.plain(item) for item in listed]
    for item in items:
        if not isinstance(item, (int, float)):
            raise TypeError(f"{argument} must be numbers, got {item!r}.")
        # The limits of 64-bit integers are common as nodata, and nothing else lies near them.
        if isinstance(item, int) and abs(item) >= 2**53 and item not in (-(2**63), 2**63 - 1, 2**64 - 1):
            raise ValueError(
                f"{argument} are compared as float64, which cannot tell {item} from its neighbours."
            )
    return tuple(math.nan if math.isnan(item) else item for item in items)
