"""A Zarr array's type, grid and codecs."""

from __future__ import annotations

from typing import Any

import numpy as np

from .description import (
    Chunking,
    Description,
    Filter,
    Refused,
    Shape,
    chunked,
    dense_strides,
    element,
    type_name,
)

_CODECS = ("blosc", "zstd", "gzip", "zlib", "lz4", "crc32c", "fletcher32")
_FIELDS = ("attributes", "chunk_grid", "chunk_key_encoding", "data_type")  # Those that may be objects.
_REMEDY = "Write it again with zarr's default codecs"


def _shape(values: Any) -> Shape:
    if not all(type(value) is int and value >= 0 for value in values):
        raise Refused(f"its shape {values} is damaged. Write it again")
    return tuple(values)


def _chunk_shape(values: Any, shape: Shape) -> Shape:
    """An empty array may have empty chunks."""
    return tuple(max(each, 1) for each in _shape(values)) if 0 in shape else _shape(values)


def dtype_of(metadata: dict[str, Any]) -> np.dtype[Any]:
    name = metadata["dtype" if "dtype" in metadata else "data_type"]
    if isinstance(name, dict) and name.get("name") in ("numpy.datetime64", "numpy.timedelta64"):
        name = "{0}[{scale_factor}{unit}]".format(
            name["name"].removeprefix("numpy."), **name["configuration"]
        )
    elif isinstance(name, dict) and not name.get("configuration"):
        name = name.get("name")
    try:
        dtype = np.dtype(name if isinstance(name, str) else "no type")
    except (TypeError, SyntaxError):
        raise Refused(f"its type {name} is not read. Store it as an array of plain numbers") from None
    type_name(dtype)
    return dtype


def fill_of(value: Any, dtype: np.dtype[Any]) -> bytes:
    if dtype.kind in "Mm":
        return fill_of(-(2**63) if value == "NaT" else value, np.dtype(np.int64))
    if isinstance(value, list) and dtype.kind == "c":
        real, imaginary = (fill_of(part, np.dtype(f"f{dtype.itemsize // 2}")) for part in value)
        return real + imaginary
    if isinstance(value, str) and value.startswith("0x"):
        return int(value, 16).to_bytes(dtype.itemsize, "little")
    if isinstance(value, str):
        value = int(value) if dtype.kind in "iu" and value.lstrip("-").isdigit() else float(value)
    return element(np.array(0 if value is None else value, dtype).reshape(()), dtype)


def _filters(name: str, settings: dict[str, Any], item_size: int) -> list[Filter]:
    """`item_size` is for a shuffle that states none."""
    name = name.removeprefix("numcodecs.")
    if name == "bitround":  # It only loses bits when writing.
        return []
    if name == "shuffle":
        return [Filter("shuffle", max(int(settings.get("elementsize", item_size)), 1))]
    if settings.get("cname") == "snappy":
        name = "blosc with snappy"
    if settings.get("location") == "start":
        name += " at the start"
    if name not in _CODECS:
        raise Refused(f"it needs the Zarr codec {name!r}, which is not read. {_REMEDY}")
    return [Filter(name)]


def _size_for_zero(metadata: dict[str, Any], attributes: dict[str, Any], item_size: int) -> int:
    """netCDF-C shuffles by the type's size and records 0, which to numcodecs means no shuffle."""
    marked = any(key.lower().startswith("_nczarr") for key in (*metadata, *attributes))
    if marked or list(metadata)[:3] == ["zarr_format", "shape", "dtype"]:  # Only it writes this order.
        return item_size
    if "_ARRAY_DIMENSIONS" in attributes and item_size > 1:
        raise Refused(
            f"its shuffle has the elementsize 0, on which writers disagree. In its .zarray, make that "
            f"{item_size} if netCDF wrote the data, and otherwise 1"
        )
    return 1


def describe_v2(
    path: str, metadata: dict[str, Any], attributes: dict[str, Any]
) -> tuple[Description, Chunking]:
    dtype, shape = dtype_of(metadata), _shape(metadata["shape"])
    codecs = [*(metadata.get("filters") or ()), metadata.get("compressor")]
    filters = []
    for codec in filter(None, codecs):
        if codec["id"] == "shuffle" and int(codec.get("elementsize", 4)) == 0:
            filters.append(Filter("shuffle", _size_for_zero(metadata, attributes, dtype.itemsize)))
        else:
            filters += _filters(codec["id"], codec, 4)
    described, chunking = chunked(path, dtype, shape, _chunk_shape(metadata["chunks"], shape), filters)
    if metadata.get("order") == "F":
        described.strides = dense_strides(chunking.chunk, dtype.itemsize, range(len(shape))[::-1])
    chunking.fill = fill_of(metadata.get("fill_value"), dtype)
    return described, chunking


def named(codecs: list[Any]) -> list[tuple[str, dict[str, Any]]]:
    return [
        (each, {}) if isinstance(each, str) else (each["name"], each.get("configuration", {}))
        for each in codecs
    ]


def _read_sharding(settings: dict[str, Any], chunking: Chunking) -> None:
    index = named(settings["index_codecs"])
    names = [name for name, _ in index]
    if names not in (["bytes"], ["bytes", "crc32c"]) or index[0][1].get("endian") == "big":
        raise Refused(f"its shards' indexes are encoded with {names}, which is not read. {_REMEDY}")
    chunking.index = {"end": "at_end", "start": "at_start"}[settings.get("index_location", "end")]
    chunking.index_checksum = len(names) == 2


def describe_v3(path: str, metadata: dict[str, Any]) -> tuple[Description, Chunking]:
    dtype, shape, grid = dtype_of(metadata), _shape(metadata["shape"]), metadata["chunk_grid"]
    if grid["name"] != "regular":
        raise Refused(f"its chunk grid {grid['name']!r} is not read. Write it again with regular chunks")
    if metadata.get("storage_transformers"):
        raise Refused(f"it has storage transformers, which are not read. {_REMEDY}")
    for key, value in metadata.items():
        if key not in _FIELDS and isinstance(value, dict) and value.get("must_understand", True):
            raise Refused(f"it needs the Zarr extension {key!r}, which is not read. {_REMEDY}")
    piece = chunk = _chunk_shape(grid["configuration"]["chunk_shape"], shape)
    codecs, sharding = named(metadata["codecs"]), None
    if [name for name, _ in codecs] == ["sharding_indexed"]:
        sharding = codecs[0][1]
        codecs, chunk = named(sharding["codecs"]), _shape(sharding["chunk_shape"])
    order, filters = list(range(len(shape))), []
    for name, settings in codecs:
        if name == "transpose" and sorted(settings["order"]) == sorted(order):
            order = [order[axis] for axis in settings["order"]]
        elif name == "bytes":
            dtype = dtype.newbyteorder(">" if settings.get("endian") == "big" else "<")
        elif name == "sharding_indexed":
            raise Refused(
                f"its shards are nested, or transposed or encoded as wholes, which is not read. {_REMEDY}"
            )
        else:
            filters += _filters(name, settings, dtype.itemsize)
    described, chunking = chunked(path, dtype, shape, chunk, filters)
    described.strides = dense_strides(chunk, dtype.itemsize, order)
    chunking.fill = fill_of(metadata["fill_value"], dtype)
    if sharding:
        if len(piece) != len(chunk) or any(whole % each or not whole for whole, each in zip(piece, chunk)):
            raise Refused(f"its chunks {chunk} do not divide its shards {piece}. Write it again")
        chunking.piece = piece
        _read_sharding(sharding, chunking)
    return described, chunking
