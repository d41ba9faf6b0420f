"""Blosc2 arrays in one file: a msgpack header of fixed form, the chunks, and a chunk of their offsets."""

from __future__ import annotations

import io
import math
import re
import struct
from typing import Any

import numpy as np

from ... import _native
from .. import access
from .declared import Declared, Values, units_of_dates
from .description import (
    MAX_METADATA_BYTES,
    Container,
    Description,
    Filter,
    Refused,
    Shape,
    chunked,
    contiguous,
    element,
    grid_of,
    table_of,
    type_name,
)

_FRAME = struct.Struct(">2x8sxi15xqxqxi")  # Magic, header's length, sizes before and after, item size.
_CODEC, _FILTERS, _LAYERS = 0x1B, slice(0x47, 0x4D), 0x57
_BUILT_IN_CODECS = (0, 1, 2, 4, 5)
_DELTA, _TRUNCATE = 3, 4
_ZEROS, _NANS, _UNINITIALISED = 0x81, 0x82, 0x84  # The top byte of an offset that stands for no bytes.
_DAMAGED = "its Blosc2 frame is damaged or cut short. Copy the file again"
_REMEDY = "Write it again, as with: blosc2.asarray(blosc2.open(IN)[...], urlpath=OUT)"


def _unpack(stream: io.BytesIO, form: str) -> Any:
    return struct.unpack(form, stream.read(struct.calcsize(form)))[0]


def _layers(header: bytes) -> dict[bytes, bytes]:
    stream = io.BytesIO(header[_LAYERS:])
    layers = {}
    for _ in range(_unpack(stream, ">5xH")):
        name, offset = stream.read(_unpack(stream, "B") & 31), _unpack(stream, ">xi")
        layers[name] = header[offset + 5 :]
    return layers


def _read_array_layer(layer: bytes, item_size: int) -> tuple[np.dtype[Any], Shape, Shape, Shape]:
    stream = io.BytesIO(layer)
    axes = _unpack(stream, "2xB")
    shapes = []
    for form in (">xq", ">xi", ">xi"):
        stream.read(1)
        shapes.append(tuple(_unpack(stream, form) for _ in range(axes)))
    name = stream.read(_unpack(stream, ">2xI")).decode()
    if not re.fullmatch(r"[<>|=]?\w+(\[\w+\])?", name):
        raise Refused(f"its type {name[:80]} is not one of plain numbers. Store each field as an array")
    type_name(dtype := np.dtype(name))
    if dtype.itemsize != item_size:
        raise Refused(f"its type {name} is not one of {item_size} bytes, as its chunks are. {_REMEDY}")
    return dtype, shapes[0], shapes[1], shapes[2]


class B2nd(Container):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        if access.is_folder(path):
            raise Refused(f"it is a folder of chunks, not one frame. {_REMEDY}")

    def describe(self, name: str) -> Description:
        with access.open_file(self.path) as file:
            size = access.size_of(self.path)
            magic, start, _, stored, item_size = _FRAME.unpack(file.read(_FRAME.size))
            if (
                magic != b"b2frame\0"
                or not _LAYERS < start <= MAX_METADATA_BYTES
                or not 0 <= stored <= size - start
            ):
                raise Refused(_DAMAGED)
            header = access.read_at(file, 0, start)
            index = access.read_at(file, start + stored, min(size - start - stored, MAX_METADATA_BYTES))
        layers = _layers(header)
        if {b"LazyArray", b"proxy-source", b"b2o"} & set(layers):
            raise Refused(f"it holds an expression, not an array. {_REMEDY}")
        if b"b2nd" not in layers:
            raise Refused(
                "it holds bare chunks without a shape. If save_array or save_tensor wrote it, convert it "
                "with: blosc2.asarray(numpy.asarray(blosc2.load_tensor(IN)), urlpath=OUT)"
            )
        if header[_CODEC] & 15 not in _BUILT_IN_CODECS or any(
            n == _DELTA or n > _TRUNCATE for n in header[_FILTERS]
        ):
            raise Refused(f"it needs Blosc's delta filter or a plugin, which are not read. {_REMEDY}")
        dtype, shape, piece, block = _read_array_layer(layers[b"b2nd"], item_size)
        if 0 in shape:
            return contiguous(self.path, dtype, shape)
        described, chunking = chunked(self.path, dtype, shape, block, [Filter("blosc")])
        if units := units_of_dates(dtype):
            described.declared = Declared(values=Values(units=units))
        chunking.piece, chunking.index = piece, "blosc_blocks"
        count = math.prod(grid_of(shape, piece))
        if not 0 < 8 * count <= MAX_METADATA_BYTES:
            raise Refused(f"it has {count:,} chunks; expected 1 to {MAX_METADATA_BYTES // 8:,}. {_REMEDY}")
        offsets = np.frombuffer(_native.decode_blosc(index, 8 * count), "<i8")
        special = offsets.view(np.uint8)[7::8]
        if (
            len(offsets) != count
            or (offsets >= stored).any()
            or not np.isin(special, (0, _ZEROS, _NANS, _UNINITIALISED)).all()
        ):
            raise Refused(_DAMAGED)
        if (special == _NANS).any():
            chunking.fill = element(np.nan, dtype) if dtype.kind == "f" else b""
        # A chunk states its own length, so its size here is only a bound.
        sizes = np.where(offsets < 0, 0, np.minimum(stored - offsets.clip(0), 2**31))
        kept = np.flatnonzero(special != _NANS)
        chunking.table = table_of(count, kept, offsets=start + offsets.clip(0)[kept], sizes=sizes[kept])
        return described
