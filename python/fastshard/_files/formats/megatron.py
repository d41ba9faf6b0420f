"""Megatron's indexed datasets, as one array of all tokens. The .idx gives the type of the bare .bin."""

from __future__ import annotations

import os
import struct

import numpy as np

from .. import access
from .description import Container, Description, Refused, contiguous
from .kinds import MEGATRON_MAGIC

_HEADER = struct.Struct("<9sQBQQ")
_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}


class Megatron(Container):
    def __init__(self, path: str, *, unpack: bool) -> None:
        super().__init__(path)

    def describe(self, name: str) -> Description:
        stem = os.path.splitext(self.path)[0]
        index = stem + ".idx" if self.path.endswith(".bin") else self.path
        with access.open_file(index) as file:
            magic, version, code, sequences, _ = _HEADER.unpack(file.read(_HEADER.size))
            if (magic, version) != (MEGATRON_MAGIC, 1) or code not in _TYPES:  # Forks disagree on the floats.
                raise Refused(
                    "it is no Megatron index of version 1 with integers. Open the .bin with raw_dtype"
                )
            if _HEADER.size + 12 * sequences > access.size_of(index):
                raise Refused("its index is cut short. Copy the file again")
            dtype, end = np.dtype(_TYPES[code]), 0
            if sequences:
                (length,) = struct.unpack("<i", access.read_at(file, _HEADER.size + 4 * sequences - 4, 4))
                (start,) = struct.unpack("<q", access.read_at(file, _HEADER.size + 12 * sequences - 8, 8))
                end = start + length * dtype.itemsize
        if (size := access.size_of(stem + ".bin")) != end:
            raise Refused(
                f"its index lists {end} bytes of tokens, but {stem}.bin has {size}. Copy both again"
            )
        return contiguous(stem + ".bin", dtype, (end // dtype.itemsize,))
