"""What a dataset asks of its source's arrays."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..._base import arguments as check
from ..._base.errors import FormatError

RULES = ("dims", "grid", "time", "units", "names")


class Conflict(FormatError):
    """What files declare allows more than one reading."""

    def __init__(self, difference: str, remedy: str = "", rule: str = "") -> None:
        settled = f" {remedy}, or pass as_stored={rule!r} to read them as they are." if rule else ""
        super().__init__(difference + settled)
        self.difference, self.rule = difference, rule


def to_rules(as_stored: Any) -> frozenset[str]:
    if as_stored is None or isinstance(check.plain(as_stored), bool):
        return frozenset(RULES if as_stored else ())
    names = as_stored if isinstance(as_stored, Iterable) and not isinstance(as_stored, str) else [as_stored]
    return frozenset(check.choice(name, "as_stored, unless it is True or a list,", RULES) for name in names)


def to_grid(grid: Any) -> str | None:
    if grid is None or (isinstance(grid, str) and grid):
        return grid
    raise TypeError(f"grid must be the name of one of the source's arrays, got {grid!r}.")


def to_spacing(spacing: Any) -> tuple[float, ...] | None:
    if spacing is None:
        return None
    given = check.plain(spacing)
    lengths = [check.plain(each) for each in given] if isinstance(given, (list, tuple)) else [given]
    if not all(isinstance(each, numbers.Real) and not isinstance(each, bool) for each in lengths):
        raise TypeError(f"spacing must be a length, or one for each axis, got {spacing!r}.")
    if not (1 <= len(lengths) <= 3 and all(0 < each < math.inf for each in lengths)):
        raise ValueError(f"spacing must be one to three positive lengths, got {spacing!r}.")
    return tuple(map(float, lengths))


def to_orient(orient: Any) -> str | None:
    if orient is None:
        return None
    if not isinstance(orient, str):
        raise TypeError(f"orient must be three letters such as 'RAS', got {orient!r}.")
    if sorted("LRPAIS".find(letter) // 2 for letter in orient) != [0, 1, 2]:
        raise ValueError(f"orient needs one of L and R, one of P and A, and one of I and S, got {orient!r}.")
    return orient


def to_select(select: Any) -> dict[str, Any] | None:
    if select is not None and not (
        isinstance(select, Mapping) and all(isinstance(key, str) for key in select)
    ):
        raise TypeError(f"select must be a dict by dimension, as in {{'level': [500, 850]}}, got {select!r}.")
    return dict(select) if select else None


class Use(NamedTuple):
    """What a field, or a rule of patches, does with the values."""

    dtype: str | None = None
    remaps: bool = False
    computes: bool = False  # It normalises, takes logarithms or jitters.
    blends: bool = False  # It interpolates floats.
    is_linear: bool = False  # And integers too.
    fills: bool = False
    nodata: tuple[float, ...] | None = None
    counts: bool = False  # For statistics, in which nothing that is missing is a number.
    matches: tuple[str, ...] = ()  # For a rule: "stored" values, and "missing" ones too.

    @property
    def is_integer(self) -> bool:
        return self.remaps or (self.dtype or "").startswith(("int", "uint", "bool"))


Demand = tuple[tuple[str, ...], Use]  # The arrays that are read together. An empty name is the only array.


@dataclass(frozen=True)
class Request:
    names: tuple[str, ...] | None = None  # The arrays to open. None is all data.
    demands: tuple[Demand, ...] = ()
    each_array: tuple[Use, ...] = (Use(),)  # In place of `demands`, if `names` is None.
    statics: frozenset[str] = frozenset()
    # Each mean or std that has one number for each stored channel, with the arrays that have those channels.
    figures: tuple[tuple[str, tuple[str, ...]], ...] = ()
    sample_axis: int | str | Mapping[str, int | str] | None = 0
    layout: str | Mapping[str, str] | None = None
    window: int = 0
    stride: int = 1
    # A patch's extent and its stride along each cut axis: by letter, or by place from the end.
    cuts: Mapping[str | int, tuple[int, int]] = field(default_factory=dict)
    unpack: bool | Mapping[str, bool] = True
    as_stored: frozenset[str] = frozenset()
    grid: str | None = None  # The array in whose pixels patches and crops count.
    spacing: tuple[float, ...] | None = None
    orient: str | None = None
    select: Mapping[str, Any] | None = None
    needs_times: bool = False  # The rows' own, also without a window.
    needs_one_shape: bool = False  # For all rows of an array, as they had when an old pickle was made.
    is_staged: bool = False
    is_divided: bool = False  # Into sequences, so arrays may differ in rows, and windows end elsewhere.
    by_own_lists: bool = False  # A table's lists are those sequences, even if they happen to be alike.

    def __post_init__(self) -> None:
        if self.grid and self.names is not None and self.grid not in self.names:  # No field need read it.
            object.__setattr__(self, "names", (*self.names, self.grid))

    def follows(self, rule: str) -> bool:
        return rule not in self.as_stored

    def unpacks(self, name: str) -> bool:
        return self.unpack if isinstance(self.unpack, bool) else self.unpack.get(name, True)

    def is_static(self, name: str) -> bool:
        return name in self.statics or "" in self.statics

    def unneeded(self, dimensions: Mapping[str, Sequence[str]]) -> list[str] | None:
        """The rows' coordinate may be long, and matters only to windows and to arrays with other rows."""
        axis = self.sample_axis
        named = [names for name, names in dimensions.items() if names and not self.is_static(name)]
        if self.window or self.needs_times or self.grid or self.spacing or isinstance(axis, Mapping):
            return None
        if axis is None:
            return []
        if isinstance(axis, int):
            axis = next((names[axis] for names in named if -len(names) <= axis < len(names)), "")
        return [axis] if all(axis in names for names in named) else None

    def letters(self, name: str, rank: int) -> str:
        """Of a row as the layout names it, or near enough as the core does by default."""
        given = self.layout.get(name) if isinstance(self.layout, Mapping) else self.layout
        if isinstance(given, str) and len(given) == rank:
            return given
        if rank < 2:
            return "C" * rank
        if rank == 3 and ("D" in self.cuts or -3 in self.cuts):
            return "DHW"
        return "CHW"[-rank:] if rank < 4 else "C" + "?" * (rank - 4) + "DHW"

    def cut_places(self, name: str, rank: int) -> dict[int, tuple[int, int]]:
        """`cuts`, by the place in a row."""
        letters = self.letters(name, rank)
        free = [at for at, letter in enumerate(letters) if letter != "C" or rank <= len(self.cuts)]
        places: dict[str | int, int] = {**dict(zip(range(-len(free), 0), free))}
        places.update(zip(letters, range(rank)))
        return {places[key]: cut for key, cut in self.cuts.items() if key in places}
