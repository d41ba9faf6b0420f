"""NetCDF's classic format, versions 1, 2 and 5: a big-endian header, then uncompressed arrays."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import access
from . import cf
from .description import MAX_METADATA_BYTES, Description, Refused, contiguous

_CODES = ("i1", "S1", "i2", "i4", "f4", "f8", "u1", "u2", "u4", "i8", "u8")
_TYPES = {number: np.dtype(f">{code}") for number, code in enumerate(_CODES, 1)}
_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12
_DAMAGED = "its NetCDF header is damaged, cut short or over 100 MiB. Copy the file again"


class _Attributes(Mapping[str, Any]):
    """Decoded when they are asked for."""

    def __init__(self, stored: dict[str, tuple[np.dtype[Any], bytes]]) -> None:
        self.stored = stored

    def __iter__(self) -> Iterator[str]:
        return iter(self.stored)

    def __len__(self) -> int:
        return len(self.stored)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self.stored else default

    def __getitem__(self, key: str) -> Any:
        dtype, data = self.stored[key]
        return data.rstrip(b"\0") if dtype.kind == "S" else np.frombuffer(data, dtype)


class _Variable(NamedTuple):
    dimensions: list[tuple[str, int]]  # The record dimension has length 0.
    attributes: _Attributes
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
        self._file, self._most = file, min(size, MAX_METADATA_BYTES)
        self._data, self._at = b"", 0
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

    def _read_on(self) -> None:
        if self._at > self._most:
            raise Refused(_DAMAGED)
        self._data += self._file.read(max(2 * self._at, 4096) - len(self._data))

    def _take(self, size: int) -> bytes:
        start = self._at
        self._at = end = start + size + -size % 4
        if end > len(self._data):
            self._read_on()
        return self._data[start : start + size]

    def _number(self, size: int) -> int:
        return int.from_bytes(self._take(size), "big")

    def _count(self) -> int:
        start = self._at
        self._at = end = start + self._count_bytes
        if end > len(self._data):
            self._read_on()
        return int.from_bytes(self._data[start:end], "big")

    def _name(self) -> str:
        if not (name := self._take(self._count())):
            raise Refused(_DAMAGED)
        return name.decode(errors="replace")

    def _list(self, tag: int) -> range:
        found, count = self._number(4), self._count()
        if found != tag and (found or count):
            raise Refused(_DAMAGED)
        return range(count)

    def _attributes(self) -> _Attributes:
        found = {}
        for _ in self._list(_ATTRIBUTES):
            name, dtype = self._name(), _TYPES[self._number(4)]
            found[name] = dtype, self._take(self._count() * dtype.itemsize)
        return _Attributes(found)


class Netcdf3(cf.Variables):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        with contextlib.ExitStack() as closing:
            self._file, size = closing.enter_context(access.open_file(path)), access.size_of(path)
            try:
                self._header = header = _Header(self._file, size)
            except LookupError:
                raise Refused(_DAMAGED) from None
            closing.pop_all()
        self._variables = header.variables
        records = [variable for variable in header.variables.values() if variable.is_record]
        sizes = [variable.record_bytes for variable in records]
        # The variables take turns in each record, padded to four bytes unless there is only one.
        self._record_bytes = sizes[0] if len(sizes) == 1 else sum(each + -each % 4 for each in sizes)
        if header.streaming and self._record_bytes:
            header.records = max(size - min(variable.offset for variable in records), 0) // self._record_bytes

    def close(self) -> None:
        self._file.close()

    def names(self) -> dict[str, bool]:
        referred = cf.referred_to(
            [self._header.attributes, *(each.attributes for each in self._variables.values())]
        )
        return {
            name: name in referred
            or axes == [name]
            or not axes
            or (axes[0] == name and variable.dtype == "S1")
            for name, variable in self._variables.items()
            for axes in [[axis for axis, _ in variable.dimensions]]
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

    def attributes(self, name: str) -> Mapping[str, Any]:
        return self._variables[name].attributes if self.has(name) else {} if name else self._header.attributes

    def signature(self, name: str, like: Any) -> Any:
        variable = self._variables[name]
        return variable.dimensions, variable.attributes.stored, super().signature(name, like)

    def labels(self, name: str, length: int) -> list[str]:
        variable = self._variables[name]
        if variable.dtype != "S1" or variable.is_record or len(variable.dimensions) != 2:
            return []
        if not 0 < (width := variable.dimensions[1][1]) <= cf.MAX_LABEL_BYTES:
            return []
        data = access.read_at(self._file, variable.offset, length * width)
        return [cf.text_of(data[start : start + width]) for start in range(0, len(data), width)]

    def read(self, name: str) -> NDArray[Any]:
        variable = self._variables[name]
        if len(variable.dimensions) > 1:
            raise KeyError(name)
        if variable.is_record:
            offsets = (
                variable.offset + record * self._record_bytes for record in range(self._header.records)
            )
            data = b"".join(access.read_at(self._file, offset, variable.record_bytes) for offset in offsets)
        else:
            count = math.prod(length for _, length in variable.dimensions)
            data = access.read_at(
                self._file, variable.offset, min(count, cf.MAX_COORDINATE_LENGTH) * variable.dtype.itemsize
            )
        return np.frombuffer(data, variable.dtype, len(data) // variable.dtype.itemsize)
