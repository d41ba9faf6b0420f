"""A matrix in CSR form, as an array of dense rows. cpp/fastshard/chunks/sparse_rows.hpp reads it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from .description import Description, Refused, Sparse, chunked, read_whole

MAX_ROWS = 1 << 30
MAX_ROW_BYTES = 1 << 30
_DAMAGED = "its shape, indptr, indices and data do not fit together. Write it again"


def _in_short_reads(member: Description) -> Description:
    """Of chunks that need no decoding, the core then reads only the part that a row needs."""
    chunking = member.chunking
    if not chunking or chunking.filters or chunking.index != "none" or "offsets" not in chunking.table:
        return member
    starts = np.arange(0, member.shape[0], chunking.chunk[0])
    sizes = chunking.table["sizes"]
    if member.parts or len(sizes) != len(starts) or (sizes != chunking.size).any():
        return member
    runs = {"starts": np.append(starts, member.shape[0]), "offsets": chunking.table["offsets"]}
    return dataclasses.replace(member, chunking=None, runs=runs)


def _rows_in_chunk(members: Sequence[Description], rows: int, entries: int) -> int:
    """On average, and as a power of two. Block shuffle keeps so many together, so orders rest on this."""
    length = max(each.chunking.chunk[0] if each.chunking else 1 for each in members)
    return 1 << (min(length * rows // max(entries, 1), rows) // 2).bit_length()


def describe_csr(
    shape: Sequence[int], values: Description, columns: Description, row_starts: Description
) -> Description:
    members = (values, columns, row_starts)
    if len(shape) != 2 or min(shape) < 0 or any(len(each.shape) != 1 for each in members):
        raise Refused(_DAMAGED)
    (rows, width), dtype = shape, np.dtype(values.dtype)
    if rows > MAX_ROWS or width * dtype.itemsize > MAX_ROW_BYTES:
        raise Refused("it has over 2^30 rows, or a dense row would take over 1 GiB. Split it")
    if dtype == "float16":
        raise Refused("it is a sparse matrix of float16. Write it as float32")
    are_integers = "int" in columns.dtype and "int" in row_starts.dtype
    if not are_integers or values.shape != columns.shape or row_starts.shape != (rows + 1,):
        raise Refused(_DAMAGED)
    starts = read_whole(row_starts).astype(np.int64, copy=False)
    if starts[0] != 0 or starts[-1] > values.shape[0] or (starts[1:] < starts[:-1]).any():
        raise Refused(_DAMAGED)
    sparse = Sparse(starts, _in_short_reads(values), _in_short_reads(columns))
    together = _rows_in_chunk(sparse[1:], rows, int(starts[-1]))
    together = min(together, MAX_ROW_BYTES // max(width * dtype.itemsize, 1))
    described, _ = chunked(values.path, dtype, shape, (together, max(width, 1)), [])
    described.parts = [*values.parts, *[columns.path] * (columns.path != values.path), *columns.parts]
    described.sparse = sparse
    return described
