"""From a dataset's Sequences to the boundaries that the core takes."""

from __future__ import annotations

import functools
import os
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._files import tables
from .._files.meaning import time_runs
from .._files.opened import OpenedSource
from .cutting import scanning
from .sequences import SCANNED, TABLES, Sequences, Table, to_boundaries, whole_numbers

ByArray = dict[str, _native.Boundaries]


def native_sequences(sequences: Sequences, source: OpenedSource, read: list[str]) -> _native.Sequences:
    """`read` has the arrays that fields read and that are not static."""
    if source.boundaries is None:
        found = _find(sequences, source, read)
        if source.opened.has_gaps and sequences._kind != "time":
            first = next(iter(found.values())).starts()
            time_runs.refuse_gaps_within(source.decisions(), source.request, first, sequences._overhang)
        source.boundaries = found
    return _native.Sequences(source.boundaries, *sequences._overhang)


def scanned_arrays(sequences: Sequences | None, read: list[str]) -> list[str]:
    return [] if sequences is None or sequences._kind not in SCANNED else sequences._arrays or read[:1]


def _find(sequences: Sequences, source: OpenedSource, read: list[str]) -> ByArray:
    kind, value = sequences._kind, sequences._value
    if not read:
        raise ValueError("sequences divides rows, and no field reads an array that has any. Add one.")
    _require_sure_order(sequences, source, read)
    if kind in TABLES:
        return {
            name: _from_table(kind, table, source, [name] if name else read) for name, table in value.items()
        }
    if arrays := scanned_arrays(sequences, read):
        with scanning("Finding sequences", []) as scan:
            found = [_native.Boundaries.scan(scan, _shards_with(source, a), kind, a, value) for a in arrays]
        return {"": functools.reduce(_united, found)}
    if kind == "time":
        ends, rows = _ends_in_time(value, source, read), sum(source.file_rows(_longest(source, read))[1])
        if ends[-1] != rows:
            raise ValueError(f"Sequences has {ends[-1]} times for {rows} rows. Give one for each.")
        return {"": _native.Boundaries.from_ends(ends)}
    return _own(source, read)


def _require_sure_order(sequences: Sequences, source: OpenedSource, read: list[str]) -> None:
    kind, value = sequences._kind, sequences._value
    given = {"time": value, "ids": next(iter(sequences._arrays), None)}
    for name, table in (value if kind in TABLES else {"": given[kind]} if kind in given else {}).items():
        is_named = isinstance(table, str)
        if not (is_named and kind == "time" and source.key_of(table) not in source.files):  # A coordinate.
            source.require_sure_order([name] if name else read, table if is_named else None)


def _united(first: _native.Boundaries, second: _native.Boundaries) -> _native.Boundaries:
    ours, theirs = first.starts(), second.starts()
    if ours[-1] != theirs[-1]:
        raise ValueError(f"Sequences' arrays need equally many rows, and have {ours[-1]} and {theirs[-1]}.")
    return _native.Boundaries.from_ends(np.union1d(ours, theirs)[1:])


def _shards_with(source: OpenedSource, array: str) -> _native.ShardSet:
    is_open = not array or any(each["name"] == array for each in source.shards.arrays())
    return source.shards if is_open else tables.open_alone(source, array).shards


def _longest(source: OpenedSource, arrays: Collection[str]) -> str:
    return max(arrays, key=lambda name: source.shards.find(name, "Sequences")["rows"])


def _from_table(kind: str, table: Table, source: OpenedSource, arrays: Collection[str]) -> _native.Boundaries:
    paths, rows = source.file_rows(_longest(source, arrays))
    if isinstance(table, str):
        parts = [whole_numbers(part, f"The table {table!r}") for part in tables.read_by_file(source, table)]
        table = to_boundaries(kind, _in_one_count(kind, parts, paths, rows))
    if kind != "starts":
        return table
    return _native.Boundaries.from_ends(np.append(table.starts()[2:], max(sum(rows), table.starts()[-1])))


def _in_one_count(
    kind: str, parts: list[NDArray[np.int64]], paths: list[str], rows: list[int]
) -> NDArray[np.int64]:
    """A table in each file may count from that file's start."""
    are_own = len(parts) == len(rows) and all(
        part[0] == 0 if kind == "starts" else part[-1] == count for part, count in zip(parts, rows)
    )
    is_own = [
        part.sum() == count if kind == "lengths" else part[-1] == count for part, count in zip(parts, rows)
    ]
    counts_on = kind == "starts" or not 1 < len(parts) == len(rows) or all(is_own)
    if not counts_on and (parts[-1][-1] if kind == "ends" else sum(map(np.sum, parts))) != sum(rows):
        at = is_own.index(False)
        raise ValueError(f"The {kind} in {paths[at]} do not add up to its {rows[at]} rows. Check that table.")
    if kind != "lengths" and are_own:
        parts = [part + start for part, start in zip(parts, np.cumsum([0, *rows]))]
    return parts[0] if len(parts) == 1 else np.concatenate(parts or [np.zeros(0, np.int64)])


def _ends_in_time(time: Any, source: OpenedSource, read: list[str]) -> NDArray[Any]:
    if not isinstance(time, str):
        return time_runs.ends_of_runs(*time_runs.as_numbers(time))
    declared = time_runs.times_of_rows([each for each in source.decisions() if each.name in read], time)
    if declared is not None:
        return time_runs.ends_of_runs(*declared)
    return time_runs.ends_of_runs(*tables.read_times(source, time))


def _own(source: OpenedSource, read: list[str]) -> ByArray:
    found: ByArray = {}
    distinct: list[tuple[NDArray[Any], _native.Boundaries]] = []  # A mask is as long as its tokens.
    for name in read:
        if (lengths := tables.own_lengths(source, name)) is None:
            continue
        if not (alike := [made for other, made in distinct if np.array_equal(other, lengths)]):
            distinct.append((lengths, _native.Boundaries.from_lengths(lengths)))
        found[name] = alike[0] if alike else distinct[-1][1]
    if not found:
        first = os.path.basename(source.paths[0]) if source.paths else "an array in memory"
        raise ValueError(
            f"Sequences() takes the source's own boundaries, and {first} has none. Give ends, starts, "
            "lengths, ids, after, before or time. If each file is one sample, give sample_axis=None instead."
        )
    are_named = len(found) > 1 or source.tables or source.opened.columns
    return found if are_named else {"": next(iter(found.values())), **found}
