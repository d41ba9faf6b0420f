"""Where one HDF5 dataset's bytes are."""

from __future__ import annotations

import array
import ctypes
import functools
import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import access
from .description import (
    Description,
    Filter,
    Refused,
    Shape,
    chunked,
    contiguous,
    element,
    grid_of,
    library,
    table_of,
    type_name,
)
from .memory import describe_array

_CODECS = {1: "zlib", 3: "fletcher32", 32000: "lzf", 32001: "blosc", 32004: "lz4_blocks", 32015: "zstd"}
_SHUFFLE, _BITSHUFFLE = 2, 32008
_BITSHUFFLES = {0: "bitshuffle", 2: "bitshuffle_lz4", 3: "bitshuffle_zstd"}
_SNAPPY = 3
_FIRST_PLUGIN = 256
_DONT_FILTER_PARTIAL_CHUNKS = 2
_REPACK = "Write it again, as with: h5repack -f SHUF -f GZIP=1 IN OUT"


def dtype_of(dataset: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = dataset.dtype
    for order, size in itertools.product("<>", (4, 8)) if dtype.names else ():
        if dtype == np.dtype([(part, f"{order}f{size}") for part in ("real", "imag")]):  # As MATLAB writes.
            return np.dtype(f"{order}c{2 * size}")
    return dtype


@functools.cache
def type_of_numbers(dtype: np.dtype[Any]) -> Any:
    """HDF5's type for plain integers or floats, which h5py would make anew for each use."""
    return library("h5py", "HDF5").h5t.py_create(dtype)


def _require_plain_bits(dataset: Any, h5t: Any) -> None:
    stored = dataset.id.get_type()
    if stored.get_class() == h5t.ENUM:
        stored = stored.get_super()
    if (kind := stored.get_class()) == h5t.INTEGER:
        plain = stored.get_precision() == 8 * stored.get_size() == 8 * dataset.dtype.itemsize
    elif kind == h5t.BITFIELD:
        plain = stored.get_size() == 1
    elif kind == h5t.FLOAT:
        plain = stored.equal(type_of_numbers(dataset.dtype))
    else:
        plain = stored.equal(h5t.py_create(dataset.dtype))
    if not plain:
        raise Refused(f"its bits are not laid out as {dataset.dtype}'s. Read it with h5py and write it again")


def _filter(number: int, settings: tuple[int, ...], name: bytes, item_size: int) -> Filter:
    if number == _SHUFFLE:
        return Filter("shuffle", settings[0] if settings else item_size)
    if number == _BITSHUFFLE:
        _, _, size, block, compression, *_ = (*settings, 0, 0, 0, 0, 0)
        if compression in _BITSHUFFLES:
            return Filter(_BITSHUFFLES[compression], size or item_size, block)
    if _CODECS.get(number) == "blosc" and settings[6:7] == (_SNAPPY,):
        name = b"Blosc with Snappy"
    elif number in _CODECS:
        return Filter(_CODECS[number])
    label = name.decode(errors="replace").split(";")[0] or "unnamed"
    plugin = ", with HDF5_PLUGIN_PATH set to hdf5plugin.PLUGIN_PATH" if number >= _FIRST_PLUGIN else ""
    raise Refused(f"it needs the HDF5 filter {number} ({label}), which is not read. {_REPACK}{plugin}")


def fill_of(dataset: Any, settings: Any) -> bytes:
    h5d = library("h5py", "HDF5").h5d
    if (
        settings.fill_value_defined() == h5d.FILL_VALUE_UNDEFINED
        or settings.get_fill_time() == h5d.FILL_TIME_NEVER
    ):
        return b""
    dtype = dtype_of(dataset)
    settings.get_fill_value(fill := np.zeros(1, dataset.dtype))
    return element(fill.view(dtype), dtype)


def _with_unlimited_axis_first(places: NDArray[np.int64], dataset: Any) -> NDArray[np.int64]:
    """Where chunks really are if their index is an extensible array, which HDF5 walks in the wrong order."""
    unlimited = dataset.maxshape.index(None)
    grid = grid_of([extent or 1 for extent in dataset.maxshape], dataset.chunks)
    numbers = places[:, unlimited].copy()
    for axis in range(unlimited + 1, dataset.ndim):
        numbers = numbers * grid[axis] + places[:, axis]
    moved = np.empty_like(places)
    for axis in reversed(range(dataset.ndim)):
        if axis != unlimited:
            numbers, moved[:, axis] = np.divmod(numbers, grid[axis])
    moved[:, unlimited] = numbers
    return moved


def _list_chunks(dataset: Any, path: str, chunks: Shape) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each chunk's place in the grid, and its filter mask, offset and size.

    Some releases of HDF5 leave the user block out of offsets, and some files get wrong places. Reading a
    chunk by its place is always right, so that decides among the possible meanings.
    """
    if not hasattr(dataset.id, "chunk_iter"):
        raise Refused("this h5py cannot list chunks. Upgrade it: pip install --upgrade h5py")
    flat, limits = array.array("q"), dataset.maxshape
    dataset.id.chunk_iter(lambda chunk: flat.extend((*chunk[0], *chunk[1:])))
    rows = np.array(flat, np.int64).reshape(-1, len(chunks) + 3)
    reported, rest = rows[:, :-3] // chunks, rows[:, -3:]
    places = [reported]
    if limits.count(None) == 1 and limits[0] is not None:
        places.append(_with_unlimited_axis_first(reported, dataset))
        if np.array_equal(reported, places[1]):
            places.pop()
    grid = grid_of(dataset.shape, chunks)
    inside = [each for each in places if ((each >= 0) & (each < grid)).all()]
    user_block = library("h5py", "HDF5").h5i.get_file_id(dataset.id).get_create_plist().get_userblock()
    meanings = list(itertools.product(inside, {0, user_block}))
    if len(places) > 1 or len(meanings) > 1:
        with access.open_file(path) as file:
            for row, (_, offset, size) in enumerate(rest.tolist()):
                meanings = [
                    (each, base)
                    for each, base in meanings
                    if size <= access.size_of(path)
                    and _read_chunk(dataset, each[row]) == access.read_at(file, offset + base, size)
                ]
                if len(meanings) < 2:
                    break
    if not meanings:
        raise Refused(f"its index of chunks contradicts its data. {_REPACK}")
    if base := meanings[0][1]:
        rest[:, 1] += base
    return meanings[0][0], rest


def _read_chunk(dataset: Any, place: NDArray[np.int64]) -> bytes | None:
    try:
        return bytes(dataset.id.read_direct_chunk(tuple((place * dataset.chunks).tolist()))[1])
    except (OSError, RuntimeError):  # There is no chunk at that place.
        return None


def _leaves_edges_unfiltered(settings: Any) -> bool:
    """The chunks' masks do not show this option. h5py has no call for it, but is linked to the library."""
    h5py, options = library("h5py", "HDF5"), ctypes.c_uint()
    with h5py._objects.phil:  # h5py's lock, as HDF5 takes one caller at a time.
        ask = ctypes.PyDLL(h5py.h5p.__file__).H5Pget_chunk_opts
        if ask(ctypes.c_int64(settings.id), ctypes.byref(options)) < 0:
            raise Refused(f"its options for chunks are unreadable. {_REPACK}")
    return bool(options.value & _DONT_FILTER_PARTIAL_CHUNKS)


def describe_storage(dataset: Any, settings: Any, path: str, shape: Shape) -> Description:
    """`shape` is the dataset's, or for a chunked one may be larger.

    `settings` are those of its creation, which h5py's properties would fetch once more.
    """
    h5py, dtype = library("h5py", "HDF5"), dtype_of(dataset)
    type_name(dtype)
    _require_plain_bits(dataset, h5py.h5t)
    layout = settings.get_layout()
    chunks = settings.get_chunk() if layout == h5py.h5d.CHUNKED else None
    if settings.get_external_count():
        raise Refused(
            "its data is in external raw files. Open those with raw_dtype, or run h5repack -l CONTI"
        )
    if 0 in shape:
        return contiguous(path, dtype, shape)
    if not shape or layout == h5py.h5d.COMPACT:  # At most 64 KiB.
        return describe_array(np.asarray(dataset[()], dataset.dtype).view(dtype), path)
    if chunks is None and dataset.id.get_storage_size() > 0:
        return contiguous(path, dtype, shape, dataset.id.get_offset())
    listed = (settings.get_filter(i) for i in range(settings.get_nfilters()))
    filters = [_filter(number, values, name, dtype.itemsize) for number, _, values, name in listed]
    never_written = (*[1] * (len(shape) - 1), min(shape[-1], 1 << 16))
    described, chunking = chunked(path, dtype, shape, chunks or never_written, filters)
    chunking.fill = fill_of(dataset, settings)
    if chunks:
        places, rest = _list_chunks(dataset, path, chunks)
        if filters and chunking.size in rest[:, 2] and _leaves_edges_unfiltered(settings):
            rest[((places + 1) * chunks > dataset.shape).any(axis=1), 0] = 2 ** len(filters) - 1
        grid = grid_of(shape, chunks)
        numbers = np.ravel_multi_index(tuple(places.T), grid)
        chunking.table = table_of(
            math.prod(grid), numbers, skipped=rest[:, 0], offsets=rest[:, 1], sizes=rest[:, 2]
        )
    return described
