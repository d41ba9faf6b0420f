"""Turns the files of an array to its first, and the arrays of a sample to one another."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence

from ..access import ZARR_MARKERS
from ..formats.declared import Axis
from ..formats.description import Description
from . import ground, rulers, systems, times
from .arrays import Overlap, TurnedArray, TurnedFile, overlaps
from .kinds import is_time, kind_of
from .matching import Match, axes_of, counts_pixels, match
from .request import Conflict, Request
from .rows import match_rows


def _has_directions(file: TurnedFile) -> bool:
    declared = file.stored.declared
    return declared.grid is not None or any(declared.axes[at].data for at in file.order if declared.axes)


def _has_places(file: TurnedFile) -> bool:
    """Coordinates that count pixels give a direction only beside others without units."""
    declared = file.stored.declared
    axes = (declared.axes[at] for at in file.order if declared.axes)
    return declared.grid is not None or any(axis.data and not counts_pixels(axis) for axis in axes)


def _row_axis(described: Description, name: str, request: Request) -> int | None:
    axis, rank = request.sample_axis, len(described.shape)
    if axis is None or described.one_sample or request.is_static(name) or not rank:
        return None
    if isinstance(axis, int):
        return axis % rank  # The core refuses one that is out of range.
    names = [each.name for each in described.declared.axes]
    return names.index(axis) if isinstance(axis, str) and axis in names else 0


def as_stored(name: str, files: Iterable[Description], request: Request) -> TurnedArray:
    turned = []
    for described in files:
        rows = _row_axis(described, name, request)
        turned.append(TurnedFile(described, rows, [at for at in range(len(described.shape)) if at != rows]))
    return TurnedArray(name, turned, request.is_static(name))


def _reorder(first: TurnedFile, file: TurnedFile, matches: Iterable[Match]) -> None:
    """The matched axes change places among themselves."""
    rank = {
        m.second: first.order.index(m.first)
        for m in matches
        if m.first in first.order and m.second in file.order
    }
    wanted = iter(sorted(rank, key=rank.__getitem__))
    file.order = [next(wanted) if axis in rank else axis for axis in file.order]


def _turn(
    first: TurnedFile, file: TurnedFile, matches: list[Match], request: Request, reorders: bool
) -> None:
    if request.follows("dims"):
        match_rows(first, file, matches)
    if reorders:
        _reorder(first, file, (m for m in matches if request.follows("grid" if m.by_grid else "dims")))
    for each in matches:
        axes = () if each.by_grid else file.stored.declared.axes
        rule = "time" if axes and is_time(axes[each.second]) else "grid"
        if each.opposed is not None and request.follows(rule):
            file.set_direction(each.second, first.reverses(each.first) != each.opposed)


def _refuse_other_order(ours: Axis, theirs: Axis, places: tuple[str, str]) -> None:
    if ground.order_of(ours, theirs) == "other":
        raise Conflict(
            f"{places[0]} and {places[1]} have the same coordinates along {ours.name or ours.role!r} in "
            f"different orders: {ground.span_of(ours)}, and {ground.span_of(theirs)}.",
            "Sort them alike, as with xarray's sortby",
            "grid",
        )


def _refuse_other_layers(ours: Axis, theirs: Axis, places: tuple[str, str], request: Request) -> None:
    if request.follows(rule := "time" if is_time(ours) else "grid") and ground.are_other_layers(ours, theirs):
        raise Conflict(
            f"{places[0]} and {places[1]} hold one array, but at different coordinates along {ours.name!r}: "
            f"{ground.span_of(ours)}, and {ground.span_of(theirs)}.",
            "Select the same ones in each file",
            rule,
        )


def _row_key(file: TurnedFile) -> object:
    """All that decides how it is turned to another file of its array."""
    declared, shape = file.stored.declared, file.stored.shape
    rows = declared.axes[file.row_axis] if declared.axes and file.row_axis is not None else None
    rising = rows is not None and len(values := rows.coordinate) > 1 and bool(values[-1] > values[0])
    return (
        tuple(axis if axis is not rows else (axis.name, axis.role, rising) for axis in declared.axes),
        declared.grid and declared.grid.steps,
        tuple(extent == 1 for extent in shape),
    )


def _turn_within_array(array: TurnedArray, first: TurnedFile, file: TurnedFile, request: Request) -> None:
    matches = match(first.stored, file.stored)
    # Slices in different planes have no common order.
    flat = [
        (first.stored.shape[m.first] == 1, file.stored.shape[m.second] == 1) for m in matches if m.by_grid
    ]
    if any(ours != theirs for ours, theirs in flat) and any(m.first != m.second for m in matches):
        return
    ours, theirs = first.stored.declared.axes, file.stored.declared.axes
    # The numbers of samples have no direction.
    matches = [
        m._replace(opposed=None) if m.first == first.row_axis and not is_time(ours[m.first]) else m
        for m in matches
    ]
    _turn(first, file, matches, request, reorders=True)
    is_map = {"X", "Y"} <= {axis.role for axis in ours}  # Each sounding has levels of its own.
    for each in matches if ours and theirs else ():
        if each.first != first.row_axis and ours[each.first].role != "T":
            places = array.place(first), file.stored.path
            if is_map or is_time(ours[each.first]):
                _refuse_other_layers(ours[each.first], theirs[each.second], places, request)
            if request.follows("grid"):
                _refuse_other_order(ours[each.first], theirs[each.second], places)


def leading_files(array: TurnedArray) -> list[TurnedFile]:
    """The first with axes, the first with directions, and the first whose rows have an order."""
    files = [file for file in array.files if file.has_axes]
    first = next(filter(_has_directions, files), files[0] if files else None)
    return [files[0], first, next((file for file in files if file.rows > 1), first)] if first else []


def turn_to_first_file(array: TurnedArray, request: Request) -> None:
    files = [file for file in array.files if file.has_axes]
    if len(files) < 2:
        return
    _, first, timed = leading_files(array)
    if first is not files[0]:
        _turn(files[0], first, match(files[0].stored, first.stored), request, reorders=True)
    if timed is not first:
        _turn(first, timed, match(first.stored, timed.stored), request, reorders=True)
        first = timed if _has_directions(timed) else first
    alike = {_row_key(first): first}
    for file in files:
        if (known := alike.setdefault(_row_key(file), file)) is not file:
            file.row_axis, file.order, file.reversed = known.row_axis, list(known.order), known.reversed
            continue
        _turn_within_array(array, first, file, request)


def _layout_says_order(first: TurnedArray, second: TurnedArray, request: Request) -> bool:
    """Letters in another order than the first array's can only be those of the stored axes."""
    if not (isinstance(request.layout, Mapping) and {first.name, second.name} & set(request.layout)):
        return False
    ours, theirs = (request.letters(each.name, len(each.files[0].order)) for each in (first, second))
    return [letter for letter in ours if letter in theirs] != [letter for letter in theirs if letter in ours]


def _share_a_file(first: TurnedFile, second: TurnedFile) -> bool:
    """Or a group, where each array is a folder. Their model may then have staggered them."""
    ours, theirs = (
        os.path.dirname(os.path.dirname(each.path))
        if os.path.basename(each.path) in ZARR_MARKERS
        else each.path
        for each in (first.stored, second.stored)
    )
    return ours == theirs


def is_ground(array: TurnedArray, overlap: Overlap, axis: Axis, stored_axis: int, request: Request) -> bool:
    file = overlap.first
    if stored_axis not in file.order:
        return axis.role in ("X", "Y") and overlap.is_whole
    place, rank = file.order.index(stored_axis), len(file.order)
    if axis.role in ("X", "Y") or place in request.cut_places(array.name, rank):
        return True
    return request.letters(array.name, rank)[place] in "DHW" and kind_of(axis) in ("", "Z")


class _Pair:
    """Two arrays of a sample. The second is turned."""

    def __init__(self, first: TurnedArray, second: TurnedArray, request: Request, are_placed: bool) -> None:
        self._first, self._second, self._request = first, second, request
        self._are_placed = are_placed  # On a grid, so they may cover different ground.
        self._reorders = not _layout_says_order(first, second, request)

    def align(self) -> None:
        lead = next(file for file in self._first.files if file.has_axes)
        for file in self._second.files if self._request.follows("dims") and lead.row_axis is not None else ():
            if file.row_axis is None or (file.row_axis == lead.row_axis and file.names == lead.names):
                continue
            match_rows(lead, file, match(lead.stored, file.stored))
        for overlap in overlaps(self._first, self._second):
            first, second = overlap.first, overlap.second
            if overlap.is_whole and first.stored.shape == second.stored.shape and self._reorders:
                ours, theirs = first.stored.declared, second.stored.declared
                if ours._replace(values=theirs.values) == theirs and first.row_axis == second.row_axis:
                    second.order, second.reversed = list(first.order), first.reversed
                    continue
            self._align_files(overlap)
        self._turn_those_without_a_lead()

    def _turn_those_without_a_lead(self) -> None:
        """Where the first array's file declares no directions, the second's follows its own array."""
        bare = {file for file in self._first.files if not _has_directions(file)}
        if not 0 < len(bare) < len(self._first.files):
            return
        placed = [each for each in overlaps(self._first, self._second) if _has_directions(each.second)]
        led = dict.fromkeys(each.second for each in placed if each.first not in bare)
        for file in (each.second for each in placed if led and each.second not in led):
            _turn_within_array(self._second, next(iter(led)), file, self._request)

    def _refuse(self, overlap: Overlap, difference: str, remedy: str, rule: str) -> None:
        if difference and self._request.follows(rule):
            places = self._first.place(overlap.first), self._second.place(overlap.second)
            raise Conflict(f"{places[0]} and {places[1]} go into one sample, but {difference}.", remedy, rule)

    def _align_files(self, overlap: Overlap) -> None:
        first, second = overlap.first, overlap.second
        matches = match(first.stored, second.stored)
        resample = "Check that the files pair up, resample one onto the other's grid"
        self._refuse(overlap, systems.difference(first.stored, second.stored), resample, "grid")
        if not self._are_placed:
            self._refuse(
                overlap, ground.grid_difference(first.stored, second.stored, matches), resample, "grid"
            )
        by_name = [each for each in matches if not each.by_grid]
        ours, theirs = (axes_of(first.stored), axes_of(second.stored)) if by_name else ((), ())
        later = []
        for each in by_name:
            a, b = ours[each.first], theirs[each.second]
            if not ((self._request.grid or self._request.spacing) and each.first in first.order):
                extents = first.stored.shape[each.first], second.stored.shape[each.second]
                apart = (
                    rulers.difference(a, b, extents) if overlap.is_whole or each.first in first.order else ""
                )
                self._refuse(overlap, apart, "Name the smaller one in grid=", "grid")
            if overlap.rows and (each.first == first.row_axis) != (each.second == second.row_axis):
                if None not in (first.row_axis, second.row_axis):
                    difference = f"their dimensions {first.names} and {second.names} give them different rows"
                    self._refuse(
                        overlap, difference, "Give Field(static=True) to one without a sample axis", "dims"
                    )
            elif is_ground(self._first, overlap, a, each.first, self._request):
                later.append((a, b, each))
            elif not is_time(a) or each.first != first.row_axis:
                order = ground.order_of(a, b) if overlap.is_whole or each.first != first.row_axis else ""
                opposed = {"same": False, "reversed": True}.get(order)
                matches[matches.index(each)] = each._replace(opposed=opposed)
                if order and a.role != "T" and self._request.follows("grid"):
                    _refuse_other_order(a, b, (self._first.place(first), self._second.place(second)))
        _turn(first, second, matches, self._request, self._reorders)
        for a, b, each in later:
            is_placed = self._are_placed and each.first in first.order
            if a.role != "T" and not is_placed and ground.lie_apart(a, b, _share_a_file(first, second)):
                spans = f"{ground.span_of(a)} and {ground.span_of(b)}"
                difference = (
                    f"their grids differ: the coordinates along {a.name or b.name or a.role!r} are {spans}"
                )
                self._refuse(overlap, difference, resample, "grid")
            elif a.role == "T" and a.data and len(a.coordinate) == len(b.coordinate):
                difference = times.time_difference(
                    a, b, a.coordinate, b.coordinate[:: -1 if each.opposed else 1]
                )
                self._refuse(overlap, difference, "Cut both to the same times", "time")
        if self._request.follows("time"):
            self._refuse(overlap, times.row_time_difference(overlap), "Cut both to the same times", "time")


def _signature(file: TurnedFile) -> frozenset[tuple[str, bool]]:
    """What another array could be compared by."""
    declared = file.stored.declared
    keys = {(kind_of(axis) or axis.name, bool(axis.data)) for axis in declared.axes}
    keys |= {(role, True) for role in ("X", "Y", "grid") if declared.grid}
    return frozenset(keys | ({("T", True)} if declared.moment else set()))


def turn_to_first_array(arrays: Sequence[TurnedArray], request: Request) -> None:
    """Each is compared with the first of all that declare the same kinds of axes."""
    firsts: dict[object, TurnedArray] = {}
    by_key: dict[str, list[TurnedArray]] = {}
    are_placed = any(each.name == request.grid and all(map(_has_places, each.files)) for each in arrays)
    for array in sorted(arrays, key=lambda array: array.is_static):
        signatures = {_signature(file) for file in array.files if file.has_axes}
        keys = {key for signature in signatures for key, _ in signature if key}
        # The last to turn it decides, and those that came later have been turned to the first.
        for earlier in dict.fromkeys(each for key in sorted(keys) for each in by_key.get(key, ())[:8]):
            _Pair(earlier, array, request, are_placed).align()
        if firsts.setdefault((frozenset(signatures), array.is_static), array) is array:
            for key in keys:
                by_key.setdefault(key, []).append(array)


def _by_extents(first: TurnedFile, file: TurnedFile) -> list[Match]:
    """Where the first's axes lie in an array that names none: side by side, of like proportions."""
    declared, shape = first.stored.declared, file.stored.shape
    row = sorted(first.order)
    spatial = list(declared.grid.axes) if declared.grid else [at for at in row if declared.axes[at].role]
    own = sorted(file.order)
    for axes in (row, spatial if len(spatial) > 1 else row[-2:]):
        runs = [own[start : start + len(axes)] for start in range(len(own) - len(axes), -1, -1)]
        for same_size in (True, False):
            for run in runs:
                ratios = {shape[b] / first.stored.shape[a] for a, b in zip(axes, run)}
                if ratios == {1} if same_size else len(ratios) == 1 and len(axes) > 1:
                    return [Match(a, b, None) for a, b in zip(axes, run)]
    return []


def follow_partners(arrays: Sequence[TurnedArray], request: Request) -> None:
    """A file that declares no directions lies as the file that it goes with is stored, and turns with it."""
    leaders = [array for array in arrays if any(map(_has_places, array.files))]
    leaders = leaders or [array for array in arrays if any(file.has_axes for file in array.files)]
    for array in arrays:
        waiting = {file for file in array.files if not _has_places(file)}
        for leader in sorted(leaders, key=lambda each: each.is_static):
            led = set()
            for overlap in overlaps(leader, array) if waiting and leader is not array else ():
                first, file = overlap.first, overlap.second
                if file in waiting and (_has_places(first) or (first.has_axes and not file.has_axes)):
                    led.add(file)
                    _follow(leader, array, overlap)
            waiting -= led


def _follow(leader: TurnedArray, array: TurnedArray, overlap: Overlap) -> None:
    first, file = overlap.first, overlap.second
    if not first.is_turned or (array.is_static and not overlap.is_whole):
        return
    named = match(first.stored, file.stored)
    if any(each.opposed is not None and each.first != first.row_axis for each in named):
        return
    named = [each for each in named if each.first != first.row_axis]
    # A file may name only some of its axes, as a stack of pictures does.
    unnamed = [
        each
        for each in _by_extents(first, file)
        if not (named and file.stored.declared.axes[each.second].name)
        and not any(each.first == other.first for other in named)
    ]
    matches = [*named, *unnamed]
    if first.row_axis is not None and file.row_axis is not None and not file.row_times:
        matches.append(Match(first.row_axis, file.row_axis, None))
    before = list(file.order), file.reversed
    _reorder(first, file, unnamed)
    for each in matches:
        file.set_direction(each.second, first.reverses(each.first))
    if not overlap.is_whole and (file.order, file.reversed) != before:
        raise Conflict(
            f"{leader.place(first)} lies in another direction than the files before it, and "
            f"{array.place(file)} declares none and is cut into files differently, so it could lie either "
            "way.",
            "Give it coordinates",
            "grid" if first.reversed or first.stored.declared.grid else "dims",
        )


def refuse_shapes_turned_apart(array: TurnedArray) -> None:
    """The core would name shapes that no file has, and not the argument that settles it."""
    first = array.files[0]
    for file in array.files:
        if file.order != first.order and file.stored.shape == first.stored.shape:
            ours, theirs = (tuple(each.stored.shape[at] for at in each.order) for each in (first, file))
            if ours != theirs:
                raise Conflict(
                    f"{array.place(first)} and {file.stored.path} are stored in one shape, but with their "
                    f"axes in different orders. Turned alike, they give samples of the shapes {ours} and "
                    f"{theirs}.",
                    "Cut them into patches",
                    "grid" if file.stored.declared.grid else "dims",
                )
