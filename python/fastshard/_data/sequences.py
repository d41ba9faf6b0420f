"""What the user says about episodes and documents."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Union

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._base import arguments as check
from . import option_checks as checks

_PICKLE_VERSION = 1
TABLES = ("ends", "starts", "lengths")
SCANNED = ("ids", "after", "before")
# A name in the source, or boundaries. Those of `starts` lack the last sequence, whose end is the array's.
Table = Union[str, _native.Boundaries]


def whole_numbers(values: Any, what: str) -> NDArray[np.int64]:
    table = np.asarray(values)
    table = table[:, 0] if table.shape[1:] == (1,) else table
    if table.ndim != 1 or table.dtype.kind not in "iuf" or (table.dtype.kind == "f" and (table % 1).any()):
        raise TypeError(f"{what} must be a list of integers, got {table.dtype} {table.shape}.")
    return table.astype(np.int64, copy=False)


def to_boundaries(kind: str, values: Any) -> _native.Boundaries:
    table = whole_numbers(values, f"Sequences' {kind}")
    if kind == "starts" and len(table) and table[0]:
        raise ValueError(
            f"The first sequence starts at row {table[0]}, which would leave rows out. Add a start at 0, and "
            "leave that sequence out with a Subset."
        )
    return (
        _native.Boundaries.from_lengths(table) if kind == "lengths" else _native.Boundaries.from_ends(table)
    )


def _tables(kind: str, given: Any) -> dict[str, Table]:
    by_array = given if isinstance(given, Mapping) else {"": given}
    if not by_array:
        raise ValueError(f"Sequences' {kind} is an empty dict. Give a table for each array that is divided.")
    return {
        checks.text(name, f"Each key of {kind}"): each if isinstance(each, str) else to_boundaries(kind, each)
        for name, each in by_array.items()
    }


def _overhang(value: Any) -> tuple[int, int]:
    value = check.plain(value)
    if not isinstance(value, (list, tuple)) or len(value) != 2:
        raise TypeError(f"Sequences' overhang must be (before, after), got {value!r}.")
    before, after = (check.integer(each, "Each of overhang", 0, 2**40) for each in value)
    return before, after


class Sequences:
    """Divides a dataset's rows into episodes or documents. Give one kind of boundary, or none for the
    source's own, as in a Megatron index.

    Without the dataset's `window` each sequence is a sample. With it, no window crosses a boundary.
    Tables and times go on across files, whereas a token or a named array of ids also ends a sequence at
    each file's end. An array with one row for each sequence, such as a label, comes with each of its
    samples. An empty sequence is a sample too, and costs 1 of a budget or a pack. One that is too short for
    a window gives none. Patches need a `window`, and Focus and Avoid no `overhang`.

    Args:
        ends: Where each sequence ends: a table, the name of one in the source, or a dict of those by array.
            One in each file may count from that file's start.
        starts: Likewise, where each starts.
        lengths: Likewise, how many rows each has.
        ids: The name of an array with each row's sequence, or such an array. An id's rows must be adjacent.
        after: A token that is the last of each sequence.
        before: A token that is the first.
        array: Which array holds that token, or a list, as ["terminals", "timeouts"] with `after=1`. By
            default the first that a field reads.
        time: The name of a time coordinate, or each row's time. Runs of even steps are the sequences. The
            usual step is the shortest that a tenth of them have, and one that is off that by half or more
            ends a sequence. A weekend ends none in a series of business days.
        overhang: (before, after): by how many steps a window may stick out, fewer than it has. Those take
            the field's `pad`.
    """

    __module__ = "fastshard"
    __slots__ = ("_arrays", "_kind", "_overhang", "_value")
    _value: Any  # Tables by array, a token, or times.

    def __init__(
        self,
        *,
        ends: Any = None,
        starts: Any = None,
        lengths: Any = None,
        ids: Any = None,
        after: int | None = None,
        before: int | None = None,
        array: str | Sequence[str] | None = None,
        time: Any = None,
        overhang: tuple[int, int] = (0, 0),
    ) -> None:
        kinds = {"ends": ends, "starts": starts, "lengths": lengths, "ids": ids, "after": after}
        kinds.update(before=before, time=time)
        given = {kind: value for kind, value in kinds.items() if value is not None}
        if len(given) > 1:
            raise ValueError(f"Sequences takes one kind of boundary, got {' and '.join(given)}.")
        kind, value = next(iter(given.items()), ("own", None))
        if array is not None and kind not in ("after", "before"):
            raise ValueError("Sequences' array says where the token is, so it needs after or before.")
        if kind == "ids" and not isinstance(value, str):
            kind, value = "ends", _ends_of_runs(np.asarray(value))
        if kind in TABLES:
            value = _tables(kind, value)
        elif kind == "ids":
            array, value = value, 0
        elif kind in SCANNED:
            value = check.integer(
                value + 0 if isinstance(value, bool) else value, f"Sequences' {kind}", -(2**63), 2**63 - 1
            )
        elif kind == "time" and not isinstance(value, str):
            value = np.array(value)
        self._kind, self._value, self._overhang = kind, value, _overhang(overhang)
        names = [] if array is None else array if isinstance(array, (list, tuple)) else [array]
        self._arrays = [checks.text(name, "Sequences' array") for name in names]

    @classmethod
    def _of_columns(cls) -> Sequences:
        """Those of a table's unequal rows, which need no asking."""
        own = cls()
        own._kind = "columns"
        return own

    def __repr__(self) -> str:
        parts = [] if self._kind in ("own", "columns") else [f"{self._kind}=..."]
        return f"Sequences({', '.join(parts + [f'overhang={self._overhang}'] * any(self._overhang))})"

    def __getstate__(self) -> dict[str, Any]:
        value = self._value
        if self._kind in TABLES:
            value = {
                name: each if isinstance(each, str) else each.starts()[1:] for name, each in value.items()
            }
        plain = {"kind": self._kind, "value": value, "arrays": self._arrays, "overhang": self._overhang}
        return {"version": _PICKLE_VERSION, **plain}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check.pickle_version(state["version"], _PICKLE_VERSION, "Sequences")
        self._kind, self._arrays, self._overhang = state["kind"], state["arrays"], state["overhang"]
        self._value = _tables("ends", state["value"]) if self._kind in TABLES else state["value"]

    def _named_tables(self) -> list[str]:
        """The arrays of the source that only give boundaries."""
        named = self._value.values() if self._kind in TABLES else ()
        return [each for each in named if isinstance(each, str)]


def _ends_of_runs(ids: NDArray[Any]) -> NDArray[Any]:
    if ids.ndim != 1 or not len(ids):
        raise TypeError(
            f"Sequences' ids must name an array, or list each row's id; got the shape {ids.shape}."
        )
    ends = np.append(np.flatnonzero(ids[1:] != ids[:-1]) + 1, len(ids))
    values, counts = np.unique(ids[ends - 1], return_counts=True)
    if counts.max() > 1:
        raise ValueError(
            f"Sequences needs the rows of each id to be adjacent, and the id {values[counts.argmax()]} comes "
            "back after others. Sort the rows by id, or give a table of ends."
        )
    return ends
