"""Parquet, by row group. pyarrow reads the footer, and decodes the bytes that the core has fetched."""

from __future__ import annotations

import contextlib
import os
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..description import Refused
from .schema import Column, Path, arrow, children_of, family, value_type
from .survey import Reader, Survey, TableFile, declared_spans, scan


class _Excerpt:
    """A file of which only some bytes are at hand."""

    closed = False

    def __init__(self, data: Any, start: int) -> None:
        self._data, self._start, self._position = arrow().py_buffer(data), start, 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> None:
        self._position = offset + (0, self._position, self._start + self._data.size)[whence]

    def read_buffer(self, size: int) -> Any:
        first = self._position - self._start
        data = self._data.slice(first, min(size, self._data.size - first))
        self._position += data.size
        return data

    def read(self, size: int) -> bytes:
        return bytes(self.read_buffer(size))

    def close(self) -> None:
        pass


class _Listener(_Excerpt):
    """A file that notes what is asked of it, and gives nothing."""

    asked: range | None = None

    def read_buffer(self, size: int) -> Any:
        self.asked = range(self._position, self._position + size)
        return self._data


def _count_leaves(kind: Any) -> int:
    return sum(_count_leaves(child.type) for child in children_of(value_type(kind))) or 1


def _leaves_on(kind: Any, path: Path, first: int) -> range:
    """Parquet's own columns, which count the leaves of all types."""
    if not path:
        return range(first, first + _count_leaves(kind))
    if family(kind := value_type(kind)) == "list":
        return _leaves_on(kind.value_type, path, first)
    at = kind.get_field_index(path[0])
    return _leaves_on(
        kind[at].type, path[1:], first + sum(_count_leaves(each.type) for each in list(kind)[:at])
    )


class _GroupReader:
    def __init__(self, metadata: Any, groups: list[int], leaves: range, offsets: NDArray[np.int64]) -> None:
        self._metadata, self._groups, self._leaves, self._offsets = metadata, groups, list(leaves), offsets

    def __call__(self, stored: Any, batch: int) -> Any:
        pa, reader = arrow(), arrow("parquet").ParquetReader()
        file = pa.PythonFile(_Excerpt(stored, int(self._offsets[batch])), "r")
        reader.open(file, metadata=self._metadata, pre_buffer=False, page_checksum_verification=True)
        parts = reader.read_row_group(self._groups[batch], self._leaves, use_threads=False).column(0)
        if len(parts) != (rows := self._metadata.row_group(self._groups[batch]).num_rows):
            raise Refused(f"a row group of {rows} rows has {len(parts)} of it. Copy the file again")
        return parts.chunk(0) if parts.num_chunks == 1 else parts.combine_chunks()


class ParquetFile(TableFile):
    codec = "parquet"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._asked: dict[int, list[range]] = {}
        with contextlib.closing(self):
            if (end := self.read(max(self.size - 4, 0), 4)) != b"PAR1":
                raise Refused(
                    "it is encrypted. Decrypt it with pyarrow"
                    if end == b"PARE"
                    else "it is cut short, or still being written. Copy the file again"
                )
            reader = arrow("parquet").ParquetReader()
            reader.open(self.file, pre_buffer=False)
            self._metadata, self.schema = reader.metadata, reader.schema_arrow

    @cached_property
    def _groups(self) -> dict[int, Any]:
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        return {number: group for number, group in enumerate(groups) if group.num_rows}

    @cached_property
    def _first_leaves(self) -> list[int]:
        return [0, *np.cumsum([_count_leaves(field.type) for field in self.schema]).tolist()]

    @cached_property
    def _listening(self) -> tuple[_Listener, Any]:
        file, reader = _Listener(b"", self.size), arrow("parquet").ParquetReader()
        reader.open(arrow().PythonFile(file, "r"), metadata=self._metadata, pre_buffer=False)
        return file, reader

    @property
    def rows(self) -> NDArray[np.int64]:
        return np.array([group.num_rows for group in self._groups.values()], np.int64)

    def _leaves(self, column: Column) -> range:
        return _leaves_on(self.schema.field(column.field).type, column.path, self._first_leaves[column.field])

    def _bytes_of(self, leaf: int) -> list[range]:
        """In each row group, as pyarrow would read them.

        Only after this is their metadata safe to look at: asked directly, a damaged one ends the process.
        """
        if leaf not in self._asked:
            file, reader = self._listening
            found: list[range] = []
            for number, group in self._groups.items():
                file.asked = None
                try:
                    reader.read_row_group(number, [leaf], use_threads=False)
                except (OSError, arrow().ArrowException):
                    if not file.asked:
                        raise
                if not file.asked or group.column(leaf).file_path:
                    raise Refused("it lacks the values of a row group. If it sums up other files, open those")
                found.append(file.asked)
            self._asked[leaf] = found
        return self._asked[leaf]

    def stored(self, column: Column) -> tuple[NDArray[np.int64], NDArray[np.int64], Reader]:
        leaves, places = self._leaves(column), []
        for parts in zip(*map(self._bytes_of, leaves)):
            start = min(each.start for each in parts)
            places.append((start, max(each.stop for each in parts) - start))
        offsets, sizes = np.array(places, np.int64).reshape(-1, 2).T
        return offsets, sizes, _GroupReader(self._metadata, list(self._groups), leaves, offsets)

    def _may_have_nulls(self, leaf: int) -> bool:
        if self._metadata.schema.column(leaf).max_definition_level == 0:
            return False
        self._bytes_of(leaf)
        chunks = (group.column(leaf) for group in self._groups.values())
        stored_as = self._metadata.schema.column(leaf).physical_type  # Another would end the process too.
        counts = (each.statistics if each.physical_type == stored_as else None for each in chunks)
        return not all(each is not None and each.has_null_count and not each.null_count for each in counts)

    def survey(self, column: Column) -> Survey:
        is_declared = column.kind == "number" and None not in column.extents and column.null_depth is None
        if is_declared and not self._may_have_nulls(self._leaves(column)[0]):
            return Survey(self.rows, declared_spans(column))
        return scan(column, self.batches(column))
