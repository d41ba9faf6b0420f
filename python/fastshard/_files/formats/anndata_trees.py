"""HDF5 files and Zarr stores as the trees that anndata's elements lie in."""

from __future__ import annotations

import functools
import math
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .anndata import Annotations, Node
from .description import Description, Refused, read_chunks, read_whole
from .hdf5 import Hdf5
from .hdf5_headers import Attributes
from .kinds import is_zarr
from .sparse import MAX_ROWS
from .zarr import Zarr
from .zarr_metadata import named

_OF_VARYING_LENGTH = ("vlen-utf8", "vlen-bytes")
_TEXT_BYTES = 1 << 10  # Of one string, on average.


def _kind_of(dtype: np.dtype[Any]) -> str:
    return "records" if dtype.names else "text" if dtype.base.kind in "OSU" else "numbers"


def _array_node(dtype: np.dtype[Any], attributes: Any) -> Node:
    return Node(_kind_of(dtype), attributes, {name: _kind_of(dtype[name]) for name in dtype.names or ()})


def _require_small(shape: Any) -> None:
    if math.prod(shape) > MAX_ROWS:
        raise Refused("a column of its tables has over 2^30 elements. Split the file")


def _numbers(described: Description) -> NDArray[Any]:
    _require_small(described.shape)
    values = np.empty(0, described.dtype) if 0 in described.shape else read_whole(described)
    return values.reshape(described.shape)


class AnnotatedHdf5(Annotations, Hdf5):
    def node(self, path: str) -> Node | None:
        if (item := self.item(path)) is None:
            return None
        attributes = Attributes(self._h5py, item.id)
        if isinstance(item, self._h5py.Dataset):
            return _array_node(item.dtype, attributes)
        return Node("group", attributes) if isinstance(item, self._h5py.Group) else None

    def children(self, path: str) -> list[str]:
        return [name for name in self.item(path) if isinstance(name, str)]

    def contents(self, path: str, field: str = "") -> NDArray[Any]:
        if not isinstance(item := self.item(path), self._h5py.Dataset):
            raise Refused(f"its {path!r} is missing. Write it again")
        if _kind_of(item.dtype) == "numbers":  # The core has filters that h5py lacks.
            return _numbers(Hdf5.describe(self, path))
        _require_small(item.shape)
        return np.asarray(item[field] if field else item[()])


def _dtype_of(metadata: dict[str, Any]) -> np.dtype[Any] | None:
    """Of text and records. None for the types that the core reads, or refuses."""
    name = metadata.get("dtype") or metadata["data_type"]
    if isinstance(name, list):
        return np.dtype([tuple(field) for field in name])
    if isinstance(name, dict):
        size = name.get("configuration", {}).get("length_bytes", 0)
        name = {"fixed_length_utf32": f"<U{size // 4}", "null_terminated_bytes": f"|S{size}"}.get(
            name["name"], ""
        )
    if name in ("string", "bytes", "variable_length_bytes"):
        return np.dtype(object)
    return np.dtype(name) if name[:2] in ("|O", "|S", "<U", ">U") else None


def _byte_codecs(codecs: list[Any], width: int) -> list[Any]:
    found = []
    for name, settings in named(codecs):
        if name == "sharding_indexed":
            inner = _byte_codecs(settings["codecs"], width)
            sizes = {"chunk_shape": [settings["chunk_shape"][0] * width], "codecs": inner}
            found.append({"name": name, "configuration": settings | sizes})
        elif name not in ("bytes", *_OF_VARYING_LENGTH):
            found.append({"name": name, "configuration": settings})
    return found


def _as_bytes(metadata: dict[str, Any], width: int) -> dict[str, Any]:
    """The same chunks, as if each element were so many bytes."""
    own = {"shape": [metadata["shape"][0] * width], "fill_value": 0}
    if "dtype" in metadata:
        filters = [each for each in metadata.get("filters") or () if each["id"] not in _OF_VARYING_LENGTH]
        return metadata | own | {"dtype": "|u1", "chunks": [_chunk_of(metadata) * width], "filters": filters}
    grid = metadata["chunk_grid"] | {"configuration": {"chunk_shape": [_chunk_of(metadata) * width]}}
    codecs = _byte_codecs(metadata["codecs"], width)
    return metadata | own | {"data_type": "uint8", "chunk_grid": grid, "codecs": codecs}


def _chunk_of(metadata: dict[str, Any]) -> int:
    return int((metadata.get("chunks") or metadata["chunk_grid"]["configuration"]["chunk_shape"])[0])


def _strings(chunk: bytes, count: int) -> list[bytes]:
    """Their number comes first, and each one's size before it. A chunk of empty ones is not written."""
    found, end = [], 4
    for _ in range(count if chunk else 0):
        start = end + 4
        end = start + struct.unpack_from("<I", chunk, end)[0]
        found.append(chunk[start:end])
    if chunk and end > len(chunk):
        raise Refused("a chunk of its text is cut short. Copy it again")
    return found or [b""] * count


class AnnotatedZarr(Annotations, Zarr):
    def node(self, path: str) -> Node | None:
        if ".." in path.split("/") or (found := self._neighbour(path)) is None:
            return None
        if found.is_array:
            dtype = _dtype_of(found.metadata)
            return (
                Node("numbers", found.attributes) if dtype is None else _array_node(dtype, found.attributes)
            )
        return Node("group", found.attributes) if found.attributes or is_zarr(found.folder) else None

    def children(self, path: str) -> list[str]:
        return sorted(self._below(path))

    def contents(self, path: str, field: str = "") -> NDArray[Any]:
        if not Zarr.has(self, path):
            raise Refused(f"its {path!r} is missing. Write it again")
        metadata = (node := self._node(path)).metadata
        if (dtype := _dtype_of(metadata)) is None:
            return _numbers(Zarr.describe(self, path))
        _require_small(metadata["shape"])
        (length,), describe = metadata["shape"], functools.partial(self._describe, node)
        if not dtype.hasobject:
            values = _numbers(describe(_as_bytes(metadata, dtype.itemsize))).view(dtype)
            return values[field] if field else values
        if not length:
            return np.empty(0, object)
        # It is only a bound, and memory that is never touched costs nothing.
        width = min(max(_TEXT_BYTES, (1 << 20) // _chunk_of(metadata)), (1 << 30) // _chunk_of(metadata))
        described = describe(_as_bytes(metadata, width))
        assert described.chunking is not None
        each = described.chunking.chunk[0] // width
        chunks = zip(range(0, length, each), read_chunks(described))
        return np.array(
            [text for at, chunk in chunks for text in _strings(chunk, min(each, length - at))], object
        )
