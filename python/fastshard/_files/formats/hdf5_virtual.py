"""Virtual HDF5 datasets that join or stack whole datasets, as one table of their sources' chunks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .description import Description, Refused, Shape, chunked, grid_of, library, table_of
from .hdf5_files import Hdf5Files, find_file
from .hdf5_storage import describe_storage, dtype_of, fill_of


def _unresolved(reason: str) -> Refused:
    return Refused(f"it is a virtual dataset, and {reason}. Open its source files instead")


def _is_unlimited(space: Any) -> bool:
    h5s = library("h5py", "HDF5").h5s
    regular = space.get_select_type() == h5s.SEL_HYPERSLABS and space.is_regular_hyperslab()
    return regular and any(h5s.UNLIMITED in each for each in space.get_regular_hyperslab())


def _box(space: Any) -> tuple[Shape, Shape]:
    """The start and shape of a selection without gaps."""
    first, last = space.get_select_bounds()
    shape = tuple(high - low + 1 for low, high in zip(first, last))
    if math.prod(shape) != space.get_select_npoints():
        raise _unresolved("it interleaves its sources")
    return tuple(first), shape


def _source(mapping: Any, dataset: Any, path: str) -> tuple[Shape, Description]:
    """Where a source goes, and its description with as many axes as the virtual dataset."""
    h5py = library("h5py", "HDF5")
    name, member = (each.replace("%%", "%") for each in (mapping.file_name, mapping.dset_name))
    if (found := path if name == "." else find_file(name, path, "HDF5_VDS_PREFIX")) is None:
        # HDF5 would give the fill value without a word.
        raise Refused(f"it is a virtual dataset whose source {name} is missing. Restore that file")
    start, shape = _box(mapping.vspace)
    with Hdf5Files(found) as files:
        source = files.get(files.root, member)
        if not isinstance(source, h5py.Dataset):
            raise _unresolved(f"{found} has no dataset {member!r}")
        path = files.path_of(source.id)
        if source.is_virtual:
            raise _unresolved(f"its source in {path} is virtual too")
        added = (1,) * (dataset.ndim - source.ndim)
        whole = mapping.src_space.get_select_type() == h5py.h5s.SEL_ALL or not any(_box(mapping.src_space)[0])
        if not whole or shape != added + source.shape or source.dtype != dataset.dtype:
            raise _unresolved(f"it takes a part of {path}, or changes its shape or type")
        described = describe_storage(source, source.id.get_create_plist(), path, source.shape)
    if described.memory is not None:
        raise _unresolved(f"its source in {path} is compact")
    described.shape = shape
    if described.chunking:
        described.chunking.chunk = added + described.chunking.chunk
    return start, described


def _cut_into_rows(sources: list[tuple[Shape, Description]], dataset: Any) -> None:
    """Contiguous sources get chunks of as many rows as divide them all, up to 32 KiB."""
    row = math.prod(sources[0][1].shape[1:]) * dataset.dtype.itemsize
    common = math.gcd(*(number for start, source in sources for number in (start[0], source.shape[0])))
    rows = next(count for count in range(max((32 << 10) // row, 1), 0, -1) if common % count == 0)
    for _, source in sources:
        _, source.chunking = chunked("", dtype_of(dataset), source.shape, (rows, *source.shape[1:]), [])
        offsets = source.offset + source.chunking.size * np.arange(source.shape[0] // rows)
        source.chunking.table = {"offsets": offsets, "sizes": np.full(len(offsets), source.chunking.size)}


def describe_virtual(dataset: Any, path: str) -> Description:
    mappings = dataset.virtual_sources()
    if any(_is_unlimited(mapping.vspace) for mapping in mappings):
        raise _unresolved("it grows with its sources")
    sources = [_source(each, dataset, path) for each in mappings if each.vspace.get_select_npoints()]
    if not sources:
        raise Refused("it is a virtual dataset without sources. Leave it out")
    if not any(source.chunking for _, source in sources):
        _cut_into_rows(sources, dataset)
    if (first := sources[0][1].chunking) is None:
        raise _unresolved("its sources are not all chunked alike")
    described, chunking = chunked(path, dtype_of(dataset), dataset.shape, first.chunk, first.filters)
    chunking.fill = fill_of(dataset, dataset.id.get_create_plist())
    grid = grid_of(dataset.shape, first.chunk)
    rows = []
    for part, (start, source) in enumerate(sources):
        own = source.chunking
        if own is None or (own.chunk, own.filters) != (first.chunk, first.filters):
            raise _unresolved("its sources are not all chunked alike")
        ends = np.add(start, source.shape)
        if np.mod(start, own.chunk).any() or (np.mod(ends, own.chunk) * (ends != dataset.shape)).any():
            raise _unresolved(f"{source.path} starts or ends within a chunk")
        own_grid, count = grid_of(source.shape, own.chunk), len(own.table.get("offsets", ()))
        if count < math.prod(own_grid) and own.fill.rstrip(b"\0") != chunking.fill.rstrip(b"\0"):
            raise _unresolved(f"{source.path} has unwritten chunks with another fill value")
        places = np.unravel_index(own.table.get("numbers", np.arange(count)), own_grid)
        shifted = tuple(place + at // each for place, at, each in zip(places, start, own.chunk))
        columns = [own.table.get(name, np.zeros(count, int)) for name in ("offsets", "sizes", "skipped")]
        rows.append(np.array([np.ravel_multi_index(shifted, grid), *columns, np.full(count, part)], np.int64))
        described.parts.append(source.path)
    numbers, offsets, sizes, skipped, parts = np.concatenate(rows, axis=1)
    if len(np.unique(numbers)) < len(numbers):
        raise _unresolved("its sources overlap")
    chunking.table = table_of(
        math.prod(grid), numbers, offsets=offsets, sizes=sizes, skipped=skipped, parts=parts
    )
    if not len(numbers):
        described.parts.clear()
    return described
