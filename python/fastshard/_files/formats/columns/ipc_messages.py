"""Where the buffers of an Arrow file or stream lie.

pyarrow tells that only by reading each batch's body, which from an object store is the whole file, and not at
all of compressed ones. So the few numbers are taken from the messages' own Flatbuffers.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..description import MAX_METADATA_BYTES, Refused

MAGIC = b"ARROW1"
_SCHEMA, _DICTIONARY, _BATCH = 1, 2, 3
_CUT_SHORT = "it is cut short, or still being written. Copy the file again"
_INT32 = struct.Struct("<i").unpack_from
Read = Callable[[int, int], bytes]


class Flat:
    """A Flatbuffers table. Its fields go by their place in the format's definition."""

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self._data = data
        self._at = at = pointer + _INT32(data, pointer)[0]
        start = at - _INT32(data, at)[0]
        if min(at, start) < 0:
            raise Refused("its metadata is damaged. Copy the file again")
        self._places = struct.unpack_from(
            f"<{(data[start] | data[start + 1] << 8) // 2 - 2}H", data, start + 4
        )

    def _find(self, field: int) -> int:
        return self._at + self._places[field] if field < len(self._places) and self._places[field] else 0

    def number(self, field: int, code: str) -> int:
        return int(struct.unpack_from(code, self._data, at)[0]) if (at := self._find(field)) else 0

    def table(self, field: int) -> Flat | None:
        return Flat(self._data, at) if (at := self._find(field)) else None

    def _items(self, field: int, size: int) -> range:
        if not (at := self._find(field)):
            return range(0)
        start = at + _INT32(self._data, at)[0] + 4
        end = start + size * _INT32(self._data, start - 4)[0]
        if not 4 <= start <= end <= len(self._data):
            raise Refused("its metadata is damaged. Copy the file again")
        return range(start, end, size)

    def structs(self, field: int, size: int) -> bytes:
        items = self._items(field, size)
        return self._data[items.start : items.stop]

    def tables(self, field: int) -> list[Flat]:
        return [Flat(self._data, at) for at in self._items(field, 4)]


class Batches(NamedTuple):
    """Record batches of one schema. All but `buffers` have a row for each."""

    rows: NDArray[np.int64]
    codecs: NDArray[np.int64]  # 0 for none, 1 for LZ4, 2 for zstd.
    nodes: NDArray[np.int64]  # Length and count of nulls, for each array and those within it.
    variadic: NDArray[np.int64]  # The further buffers of each array of views.
    first_buffers: NDArray[np.int64]  # Closed by their number.
    buffers: NDArray[np.int64]  # Offset in the file, and size.


class Message(NamedTuple):
    kind: int
    header: Flat
    body: int
    end: int
    old_codec: int


def _old_codec(message: Flat) -> int:
    """Arrow 0.17 named it among the message's own metadata."""
    for pair in message.tables(4):
        if pair.structs(0, 1) == b"ARROW:experimental_compression":
            return {b"uncompressed": 0, b"lz4": 1, b"zstd": 2}.get(pair.structs(1, 1).lower(), -1)
    return 0


def batches_of(messages: Iterator[tuple[Flat, Message]]) -> Batches:
    """Of each batch's table and the message that has it. Those without rows are left out."""
    numbers, nodes, variadic, buffers = [], [], [], []
    for batch, message in messages:
        if rows := batch.number(0, "<q"):
            compression = batch.table(3)
            nodes.append(batch.structs(1, 16))
            buffers.append(batch.structs(2, 16))
            variadic.append(batch.structs(4, 8))
            codec = message.old_codec if compression is None else 1 + compression.number(0, "<b")
            numbers.append((rows, codec, len(buffers[-1]) // 16, message.body, message.end - message.body))
    count = len(numbers)
    rows_of, codecs, counts, bodies, sizes = np.array(numbers, np.int64).reshape(count, 5).T
    places = np.frombuffer(b"".join(buffers), "<i8").reshape(-1, 2).copy()
    found = np.frombuffer(b"".join(nodes), "<i8")
    if (
        max(len(set(map(len, each))) for each in (nodes, variadic)) > 1
        or min(each.min(initial=0) for each in (rows_of, found, places)) < 0
        or (places[:, 1] > np.repeat(sizes, counts) - places[:, 0]).any()
    ):
        raise Refused("its record batches are damaged. Copy the file again")
    places[:, 0] += np.repeat(bodies, counts)
    return Batches(
        rows_of.copy(),
        codecs.copy(),
        found.reshape(count, len(nodes[0]) // 16 if count else 0, 2),
        np.frombuffer(b"".join(variadic), "<i8").reshape(count, len(variadic[0]) // 8 if count else 0),
        np.append(0, np.cumsum(counts)),
        places,
    )


class Messages:
    def __init__(self, read: Read, size: int) -> None:
        self._read, self._size = read, size
        self._ahead = 512  # So that one read mostly gives a message's length and the message.
        self._footer = None
        self.tail = b""  # Of a file, from its footer on.
        if (start := read(0, 8)).startswith(b"FEA1"):
            raise Refused("it is Feather of version 1. Write it again with pyarrow.feather.write_feather")
        if start.startswith(MAGIC):
            tail = read(max(size - 10, 0), 10)
            if not tail.endswith(MAGIC) or not 0 < _INT32(tail)[0] <= min(size - 18, MAX_METADATA_BYTES):
                raise Refused(_CUT_SHORT)
            footer = read(size - 10 - _INT32(tail)[0], _INT32(tail)[0])
            self._footer, self.tail = Flat(footer), footer + tail
        first = None if self._footer else self.at(0)
        schema = self._footer.table(1) if self._footer else first and first.kind == _SCHEMA and first.header
        if not isinstance(schema, Flat):
            raise Refused("it has no Arrow schema. Copy the file again")
        if schema.number(0, "<h"):
            raise Refused("it is big-endian. Read it with pyarrow, and write it again")
        self.schema = schema

    @property
    def is_stream(self) -> bool:
        return self._footer is None

    def at(self, offset: int) -> Message | None:
        """None for the mark that ends a stream."""
        data = self._read(offset, self._ahead)
        skipped = 8 if data.startswith(b"\xff\xff\xff\xff") else 4  # Before Arrow 0.15, a length stood alone.
        if len(data) < skipped:
            raise Refused(_CUT_SHORT)
        if not (length := _INT32(data, skipped - 4)[0]):
            return None
        if not 0 < length <= min(MAX_METADATA_BYTES, self._size - offset - skipped):
            raise Refused(_CUT_SHORT if offset else "it is no Arrow file, or is cut short. Copy it again")
        self._ahead = skipped + length
        message = Flat((data if len(data) >= self._ahead else self._read(offset, self._ahead))[skipped:])
        body, header = offset + skipped + length, message.table(2)
        if header is None or not body <= (end := body + message.number(3, "<q")) <= self._size:
            raise Refused(_CUT_SHORT)
        return Message(message.number(1, "<B"), header, body, end, _old_codec(message))

    def _all(self) -> Iterator[tuple[int, Message]]:
        if self._footer is None:
            offset = 0
            while offset < self._size and (message := self.at(offset)):
                yield offset, message
                offset = message.end
            if offset == self._size:
                raise Refused(
                    "it lacks the mark that ends a stream, so it may be cut short, or still being written. "
                    "Copy the file again, or if its writer was never closed, rewrite it with pyarrow"
                )
            if (rest := self._size - offset - 8) > 0:
                raise Refused(
                    f"{rest} bytes follow the mark that ends its stream. Copy the file again, or if it joins "
                    "several streams, write each to a file of its own"
                )
            return
        for offset in np.frombuffer(self._footer.structs(2, 24) + self._footer.structs(3, 24), "<i8")[
            ::3
        ].tolist():
            if not 0 < offset < self._size or (message := self.at(offset)) is None:
                raise Refused("its footer is damaged. Copy the file again")
            yield offset, message

    def walk(self) -> tuple[Batches, NDArray[np.int64]]:
        """With the dictionaries: each one's id, its message's offset, and the first batch that it serves."""
        dictionaries: list[Any] = []

        def batches() -> Iterator[tuple[Flat, Message]]:
            count = 0
            for offset, message in self._all():
                if message.kind == _DICTIONARY:
                    dictionaries.append((message.header.number(0, "<q"), offset, count))
                elif message.kind == _BATCH:
                    count += bool(message.header.number(0, "<q"))
                    yield message.header, message

        return batches_of(batches()), np.array(dictionaries, np.int64).reshape(-1, 3)
