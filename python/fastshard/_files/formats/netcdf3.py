"""NetCDF's classic format, versions 1, 2 and 5: a big-endian header, then uncompressed arrays."""

from __future__ import annotations

import math
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from .. import access
from . import cf
from .description import MAX_METADATA_BYTES, Description, Refused, contiguous

_CODES = ("i1", "S1", "i2", "i4", "f4", "f8", "u1", "u2", "u4", "i8", "u8")
_TYPES = {number: np.dtype(f">{code}") for number, code in enumerate(_CODES, 1)}
_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12
_DAMAGED = "its NetCDF header is damaged, cut short or over 100 MiB. Copy the file again"


class _Variable(NamedTuple):
    dimensions: list[tuple[str, int]]  # The record dimension has length 0.
    attributes: dict[str, Any]
    dtype: np.dtype[Any]
    offset: int

    @property
    def is_record(self) -> bool:
        return bool(self.dimensions) and self.dimensions[0][1] == 0

    @property
    def record_bytes(self) -> int:
        return math.prod(length for _, length in self.dimensions[1:]) * self.dtype.itemsize


class _Header:
    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self._left = file, min(size, MAX_METADATA_BYTES)
        version = self._take(4)[3]
        self._count_bytes = 8 if version == 5 else 4
        self.records = self._count()
        self.streaming = self.records == 256**self._count_bytes - 1
        dimensions = [(self._name(), self._count()) for _ in self._list(_DIMENSIONS)]
        self.attributes = self._attributes()
        self.variables: dict[str, _Variable] = {}
        for _ in self._list(_VARIABLES):
            name = self._name()
            own = [dimensions[self._count()] for _ in range(self._count())]
            attributes, dtype = self._attributes(), _TYPES[self._number(4)]
            self._count()  # Its size, which overflows for large variables.
            self.variables[name] = _Variable(own, attributes, dtype, self._number(4 if version == 1 else 8))

    def _take(self, size: int) -> bytes:
        padded = size + -size % 4
        self._left -= padded
        if self._left < 0:
            raise Refused(_DAMAGED)
        return self._file.read(padded)[:size]

    def _number(self, size: int) -> int:
        return int.from_bytes(self._take(size), "big")

    def _count(self) -> int:
        return self._number(self._count_bytes)

    def _name(self) -> str:
        if not (name := self._take(self._count())):
            raise Refused(_DAMAGED)
        return name.decode(errors="replace")

    def _list(self, tag: int) -> range:
        found, count = self._number(4), self._count()
        if found != tag and (found or count):
            raise Refused(_DAMAGED)
        return range(count)

    def _attributes(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for _ in self._list(_ATTRIBUTES):
            name, dtype = self._name(), _TYPES[self._number(4)]
            data = self._take(self._count() * dtype.itemsize)
            found[name] = data.rstrip(b"\0") if dtype.kind == "S" else np.frombuffer(data, dtype)
        return found


class Netcdf3(cf.Variables):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        with access.open_file(path) as file:
            size = access.size_of(path)
            try:
                self._header = header = _Header(file, size)
            except LookupError:
                raise Refused(_DAMAGED) from None
        self._variables = header.variables
        records = [variable for variable in header.variables.values() if variable.is_record]
        sizes = [variable.record_bytes for variable in records]
        # The variables take turns in each record, padded to four bytes unless there is only one.
        self._record_bytes = sizes[0] if len(sizes) == 1 else sum(each + -each % 4 for each in sizes)
        if header.streaming and self._record_bytes:
            header.records = max(size - min(variable.offset for variable in records), 0) // self._record_bytes

    def names(self) -> dict[str, bool]:
        referred = cf.referred_to(
            [self._header.attributes, *(each.attributes for each in self._variables.values())]
        )
        return {
            name: name in referred or [axis for axis, _ in variable.dimensions] in ([], [name])
            for name, variable in self._variables.items()
        }

    def has(self, name: str) -> bool:
        return name in self._variables

    def describe(self, name: str) -> Description:
        variable = self._variables[name]
        shape = [length for _, length in variable.dimensions]
        described = contiguous(self.path, variable.dtype, shape, variable.offset)
        if variable.is_record:
            described.shape = (self._header.records, *shape[1:])
            described.strides = (self._record_bytes, *described.strides[1:])
        return described

    def header(self, name: str) -> cf.Header | None:
        if (variable := self._variables.get(name)) is None:
            return None
        return cf.Header(tuple(axis for axis, _ in variable.dimensions), variable.attributes, is_netcdf=True)
