"""Arrow's file and stream forms, of which Feather and Hugging Face's files are instances."""

from __future__ import annotations

import contextlib
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..description import Refused
from .ipc_arrays import DAMAGED, BatchReader, Layout, Node, buffers_of, expanded
from .ipc_messages import MAGIC, Batches, Messages, batches_of
from .schema import Column, arrow, family
from .sound import clip_at
from .survey import (
    Reader,
    Span,
    Survey,
    TableFile,
    compact,
    declared_spans,
    of_clips,
    row_offsets,
    scan,
    span_of,
    united,
)

Bounds = tuple[NDArray[np.int64], NDArray[np.int64]]  # In each batch, the first item in use and their end.
_ITEMS_AT_ONCE = 1 << 20


def _has_offsets(node: Node) -> bool:
    name = str(node.type).partition("<")[0].removeprefix("large_")
    return name in ("list", "string", "binary")


class ArrowFile(TableFile):
    codec = "arrow"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        with contextlib.closing(self):
            self._messages = Messages(self.read, self.size)
            self.schema = self._open().schema

    def _open(self) -> Any:
        if self._messages.is_stream:
            self.file.seek(0)
            return arrow("ipc").open_stream(self.file)
        # A thread of pyarrow's reads the footer. Were it to let go of a Python object while Python exits, the
        # process would abort, so it gets memory of pyarrow's own.
        own = arrow().BufferOutputStream()
        own.write(MAGIC + bytes(2) + self._messages.tail)
        return arrow("ipc").open_file(own.getvalue())

    @cached_property
    def _layout(self) -> Layout:
        return Layout(list(self.schema), self._messages.schema.tables(1))

    @cached_property
    def _walked(self) -> tuple[Batches, NDArray[np.int64]]:
        batches, dictionaries = self._messages.walk()
        self._layout.check(batches)
        return batches, dictionaries

    @property
    def rows(self) -> NDArray[np.int64]:
        return self._walked[0].rows

    def _root(self, column: Column) -> Node:
        return self._layout.fields[column.field].pruned(column.path)

    def _dictionaries(self, root: Node) -> dict[int, tuple[list[int], list[Any]]]:
        found: dict[int, tuple[list[int], list[Any]]] = {}
        for key, node in (each.dictionary for each in root.walk() if each.dictionary):
            firsts, arrays = found[key] = [], []
            within = self._dictionaries(node)
            for _, offset, first in (each for each in self._walked[1].tolist() if each[0] == key):
                if (message := self._messages.at(offset)) is None or not (batch := message.header.table(1)):
                    raise Refused(DAMAGED)
                values = arrow().nulls(0, node.type)
                if len((batches := batches_of(iter([(batch, message)]))).rows):
                    current = {
                        k: ([0], a[: max(np.searchsorted(f, first, "right"), 1)][-1:])
                        for k, (f, a) in within.items()
                    }
                    reader = BatchReader(batches, node, current)
                    values = reader(self.read(int(reader.offsets[0]), int(reader.sizes[0])), 0)
                if arrays and message.header.number(2, "<B"):  # It only adds to the one before.
                    arrays[-1] = arrow().concat_arrays([arrays[-1], values])
                else:
                    firsts.append(first)
                    arrays.append(values)
        return found

    def stored(self, column: Column) -> tuple[NDArray[np.int64], NDArray[np.int64], Reader]:
        root = self._root(column)
        reader = BatchReader(self._walked[0], root, self._dictionaries(root))
        return reader.offsets, reader.sizes, reader

    def survey(self, column: Column) -> Survey:
        batches, nodes = self._walked[0], list(self._root(column).walk())
        is_simple = all(
            not node.dictionary
            and (
                _has_offsets(node)
                or family(node.type) in ("number", "struct")
                or hasattr(node.type, "list_size")
            )
            for node in nodes
        )
        if not len(batches.rows):
            return scan(column, [])
        if (
            column.kind == "json"
            or not is_simple
            or batches.nodes[:, [node.number for node in nodes], 1].any()
        ):
            return scan(column, self.batches(column))
        survey = self._survey_offsets(column, nodes)
        if column.kind == "picture" and survey.offsets is None:
            return scan(column, self.batches(column))
        return self._survey_clips(column, survey) if column.kind == "sound" else survey

    def _survey_clips(self, column: Column, files: Survey) -> Survey:
        """Each that can be read in place is a batch of its own, since headers lie between them."""
        if files.offsets is not None:
            lengths = files.row_lengths().astype(np.int64)
            offsets = row_offsets(
                lengths, np.add.reduceat(lengths, np.cumsum(files.rows) - files.rows), files.offsets
            )
            clips = [clip_at(self.read, *place) for place in zip(offsets.tolist(), lengths.tolist())]
            if (survey := of_clips([1] * len(clips), clips)).sound and survey.sound.is_plain:
                return survey._replace(offsets=np.array([each.offset for each in clips], np.int64))
        return scan(column, self.batches(column))

    def _survey_offsets(self, column: Column, nodes: list[Node]) -> Survey:
        """Of a column without nulls, whose values need not be read."""
        batches = self._walked[0]
        first, end = np.zeros_like(batches.rows), batches.rows
        declared, lengths = declared_spans(column), None
        spans: list[Span | None] = []
        for node in nodes:
            if (end > batches.nodes[:, node.number, 0]).any():
                raise Refused(DAMAGED)
            if family(node.type) in ("number", "struct"):
                continue
            span = declared[len(spans)] if column.kind == "number" else None
            items = batches.nodes[:, node.children[0].number, 0] if node.children else None
            if span and (not _has_offsets(node) or (not first.any() and np.all(items == end * span[0]))):
                first, end = first * span[0], end * span[0]
            else:
                (first, end), span, own = self._read_offsets(node, (first, end), keeps=not spans)
                lengths = lengths if spans else own
            spans.append(span)
        leaf = nodes[-1]
        offsets, sizes = batches.buffers[buffers_of(batches, leaf)[1] - 1].T
        size = column.dtype.itemsize
        if batches.codecs.any() or (column.kind == "number" and leaf.type.bit_width != 8 * size):
            return Survey(batches.rows, spans, lengths=lengths)
        if (first < 0).any() or (end > sizes // size).any():
            raise Refused(DAMAGED)
        return Survey(batches.rows, spans, lengths=lengths, offsets=offsets + first * size)

    def _read_offsets(
        self, node: Node, bounds: Bounds, *, keeps: bool
    ) -> tuple[Bounds, Span | None, NDArray[Any] | None]:
        """The bounds of the items within, and the lengths' span. With `keeps`, the lengths too."""
        batches = self._walked[0]
        dtype = np.dtype("<i8" if str(node.type).startswith("large_") else "<i4")
        places = batches.buffers[buffers_of(batches, node)[0] + 1]
        counts = bounds[1] - bounds[0]
        inner, spans, kept = [], [], []
        groups = np.flatnonzero(np.diff(np.cumsum(counts) // _ITEMS_AT_ONCE)) + 1
        for group in np.split(np.column_stack([places, batches.codecs, bounds[0], counts]), groups):
            parts = []
            for offset, size, codec, first, count in group.tolist():
                wanted = slice(first * dtype.itemsize, (first + count + 1) * dtype.itemsize)
                data = expanded(self.read(offset, size if codec else min(size, wanted.stop)), codec)[wanted]
                parts.append(data if count else bytes(dtype.itemsize))
                if count and len(data) != wanted.stop - wanted.start:
                    raise Refused(DAMAGED)
            offsets, ends = np.frombuffer(b"".join(parts), dtype), np.cumsum(group[:, 4] + 1)
            lengths = np.delete(np.diff(offsets), ends[:-1] - 1)
            spans.append(span := span_of(lengths))
            if offsets.min() < 0 or (span and span[0] < 0):
                raise Refused(DAMAGED)
            inner.append((offsets[ends - group[:, 4] - 1], offsets[ends - 1]))
            kept += [lengths.astype(np.min_scalar_type(span[1]))] if keeps and span else []
        first, end = (np.concatenate(each).astype(np.int64) for each in zip(*inner))
        return (first, end), united(spans), compact(np.concatenate(kept)) if kept else None
