"""Where an array's elements lie and what they mean. cpp/fastshard/chunks/description.hpp is its twin."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ... import _native
from .. import access
from .declared import Axis, Declared

Shape = tuple[int, ...]
MAX_METADATA_BYTES = 100 << 20
_NOTHING = Declared()
_Result = TypeVar("_Result")


class Refused(Exception):
    """Why a file or array cannot be read, and the remedy. Whoever catches it adds the names."""


class Filter(NamedTuple):
    codec: str  # One of the core's, or a name given to `decoders.decoder`.
    item_size: int = 1
    length: int = 0
    distance: int = 1
    settings: str = ""


@dataclass
class Chunking:
    """A grid of pieces, each of them one chunk or, with an `index`, a grid of chunks."""

    chunk: Shape
    piece: Shape
    filters: list[Filter]  # In the order of writing.
    size: int  # Bytes in a decoded chunk.
    exact: bool = True  # Otherwise a chunk may end after its last element within the array.
    fill: bytes = b""  # A little-endian element, for absent chunks. Zeros by default.
    index: str = "none"  # Or "at_end", "at_start", "blosc_blocks".
    index_checksum: bool = False
    # Columns with a row for each piece that was written: "numbers" (in C order of the grid), "offsets",
    # "sizes", "skipped" (a bit for each filter) and "parts". Without offsets, row i is all of part i.
    table: dict[str, NDArray[Any]] = field(default_factory=dict)


class Sparse(NamedTuple):
    """A matrix in CSR form. Row r has the entries from starts[r] up to starts[r + 1]."""

    starts: NDArray[np.int64]
    values: Description
    columns: Description


@dataclass
class Description:
    path: str
    dtype: str
    shape: Shape
    strides: Shape  # In bytes. With `chunking`, these and `offset` are within a decoded chunk.
    offset: int = 0
    big_endian: bool = False
    chunking: Chunking | None = None
    parts: list[str] = field(default_factory=list)  # Further files that hold pieces.
    memory: NDArray[Any] | None = None
    one_sample: bool = False  # It has no sample axis.
    declared: Declared = _NOTHING
    version: tuple[int, int] | None = None  # The file's size and modification time before it was described.
    # Of a table's column: the "starts" of its batches, closed by their end, and their "offsets". With
    # `chunking` each is a chunk instead.
    runs: dict[str, NDArray[Any]] | None = None
    lengths: NDArray[Any] | None = None  # Of a column of unequal rows, whose values lie end to end.
    text: str = ""  # What such a row's bytes stand for: "str", "bytes", "json" or "picture".
    headers: NDArray[Any] | None = None  # Of such pictures, packed, if they have been read.
    sparse: Sparse | None = None  # Its `chunking` then only says which rows lie together.
    digest: int = 0  # Of some of its values, if it is in memory.
    beyond_floats: bool = False  # It has nulls, among integers that float64 would round.
    keeps: Any = None  # What must live for as long as it is read.


@dataclass
class Series:
    """The files of one source, while they are being described."""

    # The dimensions whose coordinates are not needed. Unless it is None, nor are a CRS and other times.
    unread: Collection[str] | None
    # By format and dimension, what the next file may have too: an axis, its length and its signature.
    latest: dict[tuple[type, str], tuple[Axis, int, Any]] = field(default_factory=dict)


class Container:
    """A file, or a Zarr folder, while it is being described."""

    def __init__(self, path: str) -> None:
        self.path = path

    def names(self) -> dict[str, bool]:
        """Each array, and whether it only accompanies the data, as a coordinate does."""
        return {"": False}

    def has(self, name: str) -> bool:
        return name in self.names()

    def describe(self, name: str) -> Description:
        raise NotImplementedError

    def dimensions(self, name: str) -> tuple[str, ...]:
        """Their names, if it has any."""
        return ()

    def declare(self, name: str, described: Description, series: Series) -> Declared:
        return described.declared

    def close(self) -> None:
        pass


def library(name: str, kind: str) -> Any:
    try:
        return __import__(name)  # Several times a file, for which importlib is slow. No name has a dot.
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"Reading {kind} files needs {name}: pip install 'fastshard[formats]'", name=name
        ) from error


@functools.lru_cache(256)  # NumPy is slow to name a type.
def type_name(dtype: np.dtype[Any]) -> str:
    if dtype.kind in "Mm":
        return "int64"
    if dtype.kind not in "biufc" or dtype.char in "gG":
        raise Refused(f"it holds {dtype}, which tensors cannot. Store it as an array of plain numbers")
    return dtype.name


def is_big_endian(dtype: np.dtype[Any]) -> bool:
    return dtype.str.startswith(">")


def element(value: Any, dtype: np.dtype[Any]) -> bytes:
    return np.asarray(value).astype(dtype.newbyteorder("<")).tobytes()


def dense_strides(shape: Sequence[int], item_size: int, order: Sequence[int] | None = None) -> Shape:
    """`order` lists the axes from the slowest to the fastest; C order by default."""
    strides = [0] * len(shape)
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = item_size
        item_size *= max(shape[axis], 1)
    return tuple(strides)


def contiguous(path: str, dtype: np.dtype[Any], shape: Sequence[int], offset: int = 0) -> Description:
    strides = dense_strides(shape, dtype.itemsize)
    return Description(path, type_name(dtype), tuple(shape), strides, offset, is_big_endian(dtype))


def chunked(
    path: str, dtype: np.dtype[Any], shape: Sequence[int], chunk: Sequence[int], filters: list[Filter]
) -> tuple[Description, Chunking]:
    """With chunks in C order, none of them written yet."""
    if len(chunk) != len(shape) or min(chunk, default=1) < 1:
        raise Refused(f"its chunk shape {tuple(chunk)} is damaged. Write it again")
    described = contiguous(path, dtype, shape)
    described.strides = dense_strides(chunk, dtype.itemsize)
    described.chunking = Chunking(tuple(chunk), tuple(chunk), filters, math.prod(chunk) * dtype.itemsize)
    return described, described.chunking


def read_whole(described: Description) -> NDArray[Any]:
    """The stored values of a small array."""
    if described.memory is not None:
        on_gpu = getattr(described.memory, "on_gpu", None)
        return on_gpu.values() if on_gpu else described.memory
    return np.frombuffer(_read(_native.read_described, described), described.dtype)


def read_chunks(described: Description) -> list[bytes]:
    """Decoded, and each as long as it turns out to be. One that is absent is empty."""
    return _read(_native.read_chunks, described)


def _read(reader: Callable[..., _Result], described: Description) -> _Result:
    paths = [*described.parts, described.path]  # The core calls the last one -1.
    access.read_ahead(described.parts)
    with contextlib.ExitStack() as closing:
        own = None if described.parts else closing.enter_context(access.open_file(described.path))

        def read(part: int, offset: int, size: int) -> bytes:
            with contextlib.nullcontext(own) if own else access.open_file(paths[part]) as file:
                return access.read_at(file, offset, size)

        sizes = list(map(access.size_of, [described.path, *described.parts]))
        return reader(described, sizes, read)


def grid_of(shape: Sequence[int], piece: Sequence[int]) -> Shape:
    return tuple(-(-extent // each) for extent, each in zip(shape, piece))


def table_of(total: int, numbers: NDArray[Any], **columns: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Sorted, in the core's types, and without the columns that say nothing."""
    if len(numbers) and not 0 <= columns["sizes"].min() <= columns["sizes"].max() < 2**32:
        raise Refused("a chunk is over the limit of 4 GiB. Write it again with smaller chunks")
    if len(numbers) > 1 and (numbers[1:] <= numbers[:-1]).any():  # Most files list them in order.
        order = np.argsort(numbers, kind="stable")
        numbers, columns = numbers[order], {name: column[order] for name, column in columns.items()}
        if (numbers[1:] == numbers[:-1]).any():
            raise Refused("two of its chunks claim one place. Write it again")
    table: dict[str, NDArray[Any]] = {} if len(numbers) == total else {"numbers": numbers.astype(np.int64)}
    for name, column in columns.items():
        if name != "skipped" or np.count_nonzero(column):
            table[name] = column.astype(np.int64 if name == "offsets" else np.uint32)
    return table
