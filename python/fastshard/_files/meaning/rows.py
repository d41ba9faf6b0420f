"""Which dimension of each file counts its rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from .arrays import TurnedArray, TurnedFile
from .kinds import is_time
from .matching import Match, axes_of, match
from .request import Conflict, Request


def for_array(request: Request, name: str) -> Request:
    """With this array's own sample axis."""
    given = request.sample_axis
    return replace(request, sample_axis=given.get(name, 0)) if isinstance(given, Mapping) else request


def keep_given_rows(array: TurnedArray, request: Request) -> None:
    """Those of its first file, which the others follow, and those that were found by name."""
    if not isinstance(request.sample_axis, Mapping) or (given := request.sample_axis.get(array.name)) is None:
        return
    for file in array.files:
        if file.row_axis is None:
            raise ValueError(f"sample_axis names {array.place(file)}, which has no rows. Leave it out.")
        if isinstance(given, int) and not -len(file.stored.shape) <= given < len(file.stored.shape):
            raise ValueError(
                f"sample_axis={given} is out of range for {array.place(file)} of shape {file.stored.shape}."
            )
        named = isinstance(given, str) and any(axis.name == given for axis in file.stored.declared.axes)
        file.has_given_rows = named or file is array.files[0] or file.names == array.files[0].names


def match_rows(first: TurnedFile, file: TurnedFile, matches: list[Match]) -> None:
    """Not along a map or in place of time: then the first is more likely static, and the core says so."""
    own = next((each.second for each in matches if each.first == first.row_axis), file.row_axis)
    own = file.row_axis if file.has_given_rows else own
    if own is None or first.row_axis is None or file.row_axis is None or file.row_axis == own:
        return
    roles = axes_of(first.stored)[first.row_axis].role, axes_of(file.stored)[file.row_axis].role
    if (roles[0] not in ("X", "Y") and roles[1] != "T") or len(matches) == len(file.stored.shape):
        file.row_axis, file.order = own, [at for at in range(len(file.stored.shape)) if at != own]


def match_rows_of_arrays(arrays: Sequence[TurnedArray], request: Request) -> None:
    """Of each one's first file, which its others then follow."""
    firsts = [next((file for file in array.files if file.has_axes), None) for array in arrays]
    named = [file for file in firsts if file and file.row_axis is not None]
    for file in named[1:] if request.follows("dims") else ():
        match_rows(named[0], file, match(named[0].stored, file.stored))


def _refuse_rows_in_doubt(named: Sequence[tuple[TurnedArray, TurnedFile]], number: int) -> None:
    """The number means a map's axis in the first file, and time in another."""
    lead, first = named[0]
    axes = first.stored.declared.axes
    if not axes or (along := axes[first.row_axis or 0]).role not in ("X", "Y"):
        return
    for array, file in named:
        own = file.stored.declared.axes
        if own and (time := own[number % len(own)]).role == "T" and number % len(own) != file.row_axis:
            raise Conflict(
                f"sample_axis={number} is {along.name!r} in {lead.place(first)}, whose dimensions are "
                f"{first.names}, but {time.name!r} in {array.place(file)}.",
                f"Name the one that you mean, as in sample_axis={time.name!r}",
                "dims",
            )


def check_sample_axis(arrays: Sequence[TurnedArray], request: Request) -> None:
    """A name must be there, and a window must run along time."""
    if isinstance(request.sample_axis, Mapping):
        for array in arrays:
            check_sample_axis([array], for_array(request, array.name))
        return
    with_rows = [(array, file) for array in arrays for file in array.files if file.row_axis is not None]
    for array, file in with_rows:
        if file.stored.sparse and file.row_axis:
            raise ValueError(
                f"{array.place(file)} is a sparse matrix that is stored by row, so one column would take "
                "reading all of it. Use sample_axis=0, or write its transpose as CSR."
            )
    named = [(array, file) for array, file in with_rows if file.has_axes]
    if isinstance(wanted := request.sample_axis, str):
        roles = {
            axis.role for _, file in named[:1] for axis in file.stored.declared.axes if axis.name == wanted
        }
        for array, file in named:
            axis = file.stored.declared.axes[file.row_axis or 0]
            if axis.name != wanted and axis.role not in roles - {""}:
                raise ValueError(
                    f"sample_axis={wanted!r}, but {array.place(file)} has the dimensions {file.names}. "
                    "Name one of those, or give Field(static=True) to an array without a sample axis."
                )
        if not named:
            raise ValueError(
                f"sample_axis={wanted!r}, but the files name no dimensions. Give the axis by number."
            )
    elif isinstance(wanted, int) and named:
        _refuse_rows_in_doubt(named, wanted)
    for array, file in named if request.window and request.follows("dims") else ():
        axes = file.stored.declared.axes
        time = next(
            (axes[at] for at in file.order if axes[at].role == "T" and file.stored.shape[at] > 1), None
        )
        if time and not is_time(along := axes[file.row_axis or 0]):
            raise Conflict(
                f"A window would run along {along.name!r} in {array.place(file)}, whose dimensions are "
                f"{file.names}, and not along time.",
                f"Pass sample_axis={time.name!r}",
                "dims",
            )
