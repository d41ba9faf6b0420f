"""Which of a record batch's buffers a column has, and its pyarrow array made of those."""

from __future__ import annotations

import bisect
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..description import Refused
from .elements import looked_up
from .ipc_messages import Batches, Flat
from .schema import MAX_DEPTH, Path, arrow, children_of, family, is_json, storage_of

CODECS = ("", "lz4", "zstd")
DAMAGED = "its record batches are damaged. Copy the file again"
_MAX_BUFFER_BYTES = 4 << 30


class Node(NamedTuple):
    """An array, or one within it."""

    name: str
    type: Any  # That of its own buffers.
    extension: Any
    number: int
    buffers: range  # Among a batch's, if those of views did not count,
    views: range  # and which arrays of views come before its end.
    children: list[Node]
    dictionary: tuple[int, Node] | None = None  # Its id, and the one array of such a batch.

    def pruned(self, path: Path) -> Node:
        """Without the members of structs that are not on the path."""
        if not path or self.dictionary:
            return self
        if family(self.type) != "struct":
            return self._replace(children=[child.pruned(path) for child in self.children])
        return self._replace(
            children=[each.pruned(path[1:]) for each in self.children if each.name == path[0]]
        )

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()


class Layout:
    """Of a batch. `stored` are the fields in the file's own schema, which alone has the dictionaries' ids."""

    def __init__(self, fields: list[Any], stored: list[Flat], *, of_dictionary: bool = False) -> None:
        self._nodes = self._buffers = self._views = 0
        self.fields = [self._add(*pair, 0, of_dictionary) for pair in zip(fields, stored)]

    def _add(self, field: Any, stored: Flat, depth: int, of_dictionary: bool = False) -> Node:
        if depth > MAX_DEPTH:
            raise Refused(f"its types are nested more than {MAX_DEPTH} deep. Flatten them")
        types, kind, dictionary = arrow().types, storage_of(field.type), None
        if not of_dictionary and (encoding := stored.table(4)) is not None:
            values = Layout([field.with_type(kind.value_type)], [stored], of_dictionary=True)
            kind, dictionary = kind.index_type, (encoding.number(0, "<q"), values.fields[0])
        # These three store no validity.
        count = kind.num_buffers - (
            types.is_null(kind) or types.is_union(kind) or types.is_run_end_encoded(kind)
        )
        buffers = range(self._buffers, self._buffers + count)
        views = range(self._views, self._views + (str(kind) in ("string_view", "binary_view")))
        number, self._nodes, self._buffers, self._views = (
            self._nodes,
            self._nodes + 1,
            buffers.stop,
            views.stop,
        )
        children = [self._add(*pair, depth + 1) for pair in zip(children_of(kind), stored.tables(5))]
        return Node(field.name, kind, field.type, number, buffers, views, children, dictionary)

    def check(self, batches: Batches) -> None:
        if len(batches.rows) and (
            (batches.nodes.shape[1], batches.variadic.shape[1]) != (self._nodes, self._views)
            or batches.variadic.min(initial=0) < 0
            or (np.diff(batches.first_buffers) != self._buffers + batches.variadic.sum(1)).any()
            or (batches.nodes[:, [each.number for each in self.fields], 0] != batches.rows[:, None]).any()
            or not 0 <= batches.codecs.min() <= batches.codecs.max() < len(CODECS)
        ):
            raise Refused(DAMAGED)


def buffers_of(batches: Batches, node: Node) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """In each batch, the number of its first buffer and of the one after its last."""
    first = batches.first_buffers[:-1] + node.buffers.start + batches.variadic[:, : node.views.start].sum(1)
    return first, first + len(node.buffers) + batches.variadic[:, node.views.start : node.views.stop].sum(1)


def extent_of(batches: Batches, root: Node) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """In each batch, the offset and size of the bytes that hold its buffers."""
    offsets, sizes = batches.buffers.T
    start, end = np.full(len(batches.rows), np.iinfo(np.int64).max), np.zeros(len(batches.rows), np.int64)
    for node in root.walk():
        first, last = buffers_of(batches, node)
        for step in range((last - first).max(initial=0)):
            own = np.minimum(first + step, last - 1)
            start = np.where(sizes[own] > 0, np.minimum(start, offsets[own]), start)
            end = np.where(sizes[own] > 0, np.maximum(end, offsets[own] + sizes[own]), end)
    return np.minimum(start, end), end - np.minimum(start, end)


def expanded(stored: Any, codec: int) -> Any:
    """A buffer's contents."""
    if not codec or not len(stored):
        return stored
    size = int.from_bytes(bytes(stored[:8]), "little", signed=True)
    if not -1 <= size <= _MAX_BUFFER_BYTES:
        raise Refused("a buffer is damaged, or over the limit of 4 GiB. Write it again in smaller batches")
    return stored[8:] if size <= 0 else arrow().decompress(stored[8:], size, CODECS[codec])


class BatchReader:
    """Reads a column. `dictionaries` has by id the first batch that each serves, and those arrays."""

    def __init__(
        self, batches: Batches, root: Node, dictionaries: dict[int, tuple[list[int], list[Any]]]
    ) -> None:
        self._batches, self._root, self._dictionaries = batches, root, dictionaries
        self._buffers = {node.number: buffers_of(batches, node) for node in root.walk()}
        self.offsets, self.sizes = extent_of(batches, root)

    def __call__(self, stored: Any, batch: int) -> Any:
        return self._array(self._root, arrow().py_buffer(stored), batch)

    def _array(self, node: Node, stored: Any, batch: int) -> Any:
        pa, kind, batches, start = arrow(), node.type, self._batches, int(self.offsets[batch])
        first, end = self._buffers[node.number]
        buffers = [
            expanded(stored.slice(offset - start if size else 0, size), int(batches.codecs[batch]))
            for offset, size in batches.buffers[first[batch] : end[batch]].tolist()
        ]
        length, nulls = batches.nodes[batch, node.number].tolist()
        children = [self._array(child, stored, batch) for child in node.children]
        if family(kind) == "struct":
            kind = pa.struct([(child.name, array.type) for child, array in zip(node.children, children)])
        elif hasattr(kind, "list_size"):
            kind = pa.list_(children[0].type, kind.list_size)
        elif children:
            name = str(kind).partition("<")[0]
            kind = getattr(pa, "list_" if name == "list" else name)(children[0].type)
        own = [buffers[0] if nulls else None, *buffers[1:]] if buffers else [None]
        array = pa.Array.from_buffers(kind, length, own, nulls, children=children or None)
        array.validate(full=True)
        if node.dictionary:
            firsts, arrays = self._dictionaries[node.dictionary[0]]
            at = bisect.bisect_right(firsts, batch) - 1
            return looked_up(arrays[at] if at >= 0 else pa.nulls(0, node.dictionary[1].type), array)
        return pa.ExtensionArray.from_storage(node.extension, array) if is_json(node.extension) else array
