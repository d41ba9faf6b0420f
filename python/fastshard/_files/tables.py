"""Arrays of a source that say where its sequences lie. They are small, and are read whole."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .formats import is_zarr, megatron
from .formats.containers import naming_errors
from .formats.declared import units_of_dates
from .manifest import lengths_name
from .meaning.request import Request
from .members import Members
from .opened import OpenedSource


def open_alone(source: OpenedSource, name: str, *, each_file_is_one: bool = False) -> OpenedSource:
    """Apart from the data, with whose axes its own has nothing to do."""
    if name in source.tables:
        files: dict[str | None, Sequence[str]] = {name: source.tables[name]}
        return OpenedSource(files, {name: None}, Request(names=(name,)), objects=source.objects)
    key = source.key_of(name)
    if key not in source.files:
        raise ValueError(f"Sequences names the array {name!r}, but the source has only {list(source.files)}.")
    memory = {key: source.memory[key]} if key in source.memory else {}
    request = Request(
        names=(name,),
        as_stored=source.request.as_stored,
        unpack=source.request.unpacks(name),
        sample_axis=None if each_file_is_one else 0,
    )
    if source.opened.cuts_rows:  # It must have the dimension of the rows, or it would not fit them.
        select = source.request.select or {}
        request = replace(request, select={each: select[each] for each in source.opened.cuts_rows})
    return OpenedSource(
        {key: source.files[key]}, {key: source.raw[key]}, request, memory=memory, objects=source.objects
    )


def read_by_file(source: OpenedSource, name: str) -> list[NDArray[Any]]:
    """The files that have rows."""
    if source.opened.cuts_rows:
        raise ValueError(f"{name!r} counts the stored rows, and select leaves some out. Use Sequences(ids=).")
    return _native.read_by_file(open_alone(source, name).shards, name)


def _are_groups(source: OpenedSource, key: str | None) -> bool:
    if not (paths := source.files.get(key)) or isinstance(paths, Members):
        return bool(paths)
    with source.objects.active():
        return len(paths) > 1 and is_zarr(os.path.dirname(paths[0]))


def own_lengths(source: OpenedSource, name: str) -> NDArray[Any] | None:
    """From a Writer, a table's lists or a Megatron index. Each group or member is a sequence."""
    if name in source.opened.columns and (lengths := source.opened.columns[name].lengths):
        return np.concatenate(lengths)
    key = source.key_of(name)
    if lengths_name(key) in source.tables:
        return np.concatenate(read_by_file(source, lengths_name(key)))
    if source.request.sample_axis is not None and _are_groups(source, key):
        return np.array(source.file_rows(name)[1])
    found = []
    with source.objects.active():
        for path in source.files.get(key, ()):
            with naming_errors(index := os.path.splitext(path)[0] + ".idx"):
                found.append(megatron.document_lengths(index))
            if found[-1] is None:
                return None
    return np.concatenate(found) if found else None  # type: ignore[arg-type]


def read_times(source: OpenedSource, name: str) -> tuple[NDArray[Any], str]:
    """With their units."""
    alone = open_alone(source, name, each_file_is_one=source.request.sample_axis is None)
    values = np.concatenate([np.ravel(part) for part in _native.read_by_file(alone.shards, name)])
    if dates := alone.shards.find(name, "Sequences' time")["dates"]:
        return values, units_of_dates(np.dtype(dates))
    declared = (array.files[0].stored.declared.values.units for array in alone.decisions() if array.files)
    return values, next(declared, "")
