"""A mean or std that a field names lies along the same levels or labels as the field's arrays."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..formats.declared import Axis
from ..formats.description import Description
from . import rows, turning
from .arrays import TurnedArray, TurnedFile, overlaps
from .matching import are_close, axes_of, counts_pixels, match
from .request import Conflict, Request
from .units import ratio

_SHOWN = 8


class _Shared(NamedTuple):
    """An axis that an array's file and its figure's both have."""

    file: TurnedFile
    figure: TurnedFile
    at: int  # In the figure.
    axis: Axis
    figure_axis: Axis
    entries: list[Any]
    figure_entries: list[Any]


def _pairs(request: Request, known: Collection[str]) -> Iterator[tuple[str, list[str]]]:
    """A field that names no array reads the only one."""
    others = [name for name in known if name not in dict(request.figures)]
    for figure, names in request.figures:
        arrays = [others[0] if not name and len(others) == 1 else name for name in names]
        if figure in known and all(name in known for name in arrays):
            yield figure, arrays


def _channels(name: str, file: Description, count: int, request: Request) -> Axis | None:
    """The axis with that many entries. Of several, the one that is not ground, or else the layout's C."""
    (turned,) = turning.as_stored(name, [file], rows.for_array(request, name)).all_files
    axes, letters = axes_of(file), request.letters(name, len(turned.order))
    found = [
        (axes[at].role in ("X", "Y", "T"), letter != "C", at)
        for at, letter in zip(turned.order, letters)
        if axes and file.shape[at] == count
    ]
    return axes[min(found)[2]] if found and not min(found)[0] else None


def with_axes(arrays: Mapping[str, list[Description]], request: Request) -> dict[str, list[Description]]:
    """Those without a coordinate, as attributes are, get that of their array's file, to be cut and turned."""
    changed = {}
    for figure, (name, *stacked) in _pairs(request, arrays):
        own = list(arrays[figure])
        if stacked or len(own) not in (1, len(arrays[name])):
            continue
        for number, (file, data) in enumerate(zip(own, arrays[name])):
            said = file.declared.axes[0] if file.declared.axes else Axis()
            if len(file.shape) != 1 or file.shape[0] < 2 or said.data or said.labels or said.is_unreadable:
                continue
            axis = _channels(name, data, file.shape[0], request)
            if axis and axis.name and said.name in ("", axis.name):
                own[number] = replace(
                    file, declared=file.declared._replace(axes=(axis._replace(ruler=None),))
                )
        changed[figure] = own
    return changed


def _entries(file: TurnedFile, at: int) -> list[Any]:
    axis = axes_of(file.stored)[at]
    return list(axis.labels or axis.coordinate.tolist())[:: -1 if file.reverses(at) else 1]


def _differ(a: Axis, b: Axis, ours: list[Any], theirs: list[Any]) -> bool:
    if len(ours) != len(theirs) or not ours:
        return False
    if a.labels or b.labels:
        return bool(a.labels and b.labels) and ours != theirs
    if counts_pixels(a) != counts_pixels(b) or " since " in a.units + b.units:
        return False
    # Without units, the same levels may count in Pa and in hPa.
    factors = (ratio(a.units, b.units),) if a.units and b.units else (1, 100, 0.01)
    return not any(are_close(np.array(ours, float), np.array(theirs, float) * each) for each in factors)


def _refuse(place: str, figure: str, dimension: str, ours: list[Any], theirs: list[Any]) -> Conflict:
    shown = (f"{each[:_SHOWN]}{'...' * (len(each) > _SHOWN)}" for each in (ours, theirs))
    return Conflict(
        f"{place} has {next(shown)} along {dimension!r}, but its mean or std, {figure}, has {next(shown)}.",
        "Give figures for the same ones in the same order, or keep those that both have with select",
        "grid",
    )


def _refuse_other_stack(figure: TurnedArray, names: list[str]) -> None:
    """Its labels may be the names of the arrays that are stacked."""
    members = [name.rpartition(".")[2] for name in names]
    for file in figure.files:
        for axis in file.stored.declared.axes:
            if sorted(axis.labels) == sorted(members) and list(axis.labels) != members:
                raise _refuse("The stack", figure.place(file), axis.name, members, list(axis.labels))


def _along_channels(array: TurnedArray, figure: TurnedArray) -> Iterator[_Shared]:
    for first, second, *_ in overlaps(array, figure):
        for each in (each for each in match(first.stored, second.stored) if not each.by_grid):
            a, b = axes_of(first.stored)[each.first], axes_of(second.stored)[each.second]
            if each.first in first.order and a.role not in ("X", "Y"):
                ours, theirs = _entries(first, each.first), _entries(second, each.second)
                yield _Shared(first, second, each.second, a, b, ours, theirs)


def turn_to_their_arrays(arrays: Sequence[TurnedArray], request: Request) -> None:
    """Also where the two call their levels differently, or count them in other units without saying so."""
    known = {array.name: array for array in arrays}
    for name, names in _pairs(request, known):
        shared = _along_channels(known[names[0]], known[name]) if len(names) == 1 else ()
        for _, file, at, a, b, ours, theirs in shared:
            if b.data and _differ(a, b, ours, theirs) and not _differ(a, b, ours, theirs[::-1]):
                file.set_direction(at, not file.reverses(at))


def refuse_other_channels(arrays: Sequence[TurnedArray], request: Request) -> None:
    known = {array.name: array for array in arrays}
    for name, names in _pairs(request, known):
        figure, array = known[name], known[names[0]]
        if len(names) > 1:
            _refuse_other_stack(figure, names)
            continue
        for first, second, _, a, b, ours, theirs in _along_channels(array, figure):
            if _differ(a, b, ours, theirs):
                raise _refuse(array.place(first), figure.place(second), a.name, ours, theirs)
