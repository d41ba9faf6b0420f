"""Megatron's indexed datasets, as one array of all tokens. The .idx gives the type of the bare .bin."""

from __future__ import annotations

import os
import re
import shlex
import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import access
from .description import Container, Description, Refused, contiguous
from .kinds import MEGATRON_MAGIC, stem_of_piece

_HEADER = struct.Struct("<9sQBQ")
_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<u8"}
_FLOATS = (6, 7)  # Forks disagree on which is which, so the size of the data decides.


class Index(NamedTuple):
    code: int
    last_start: int  # In bytes.
    last_length: int  # In tokens.

    def dtype(self, size: int) -> np.dtype[Any]:
        """`size` is that of the .bin."""
        if self.code in _FLOATS:
            return np.dtype("<f8" if size == self.last_start + 8 * self.last_length else "<f4")
        return np.dtype(_TYPES[self.code])


def read_index(path: str) -> Index | None:
    """None if it is some other index."""
    with access.open_file(path) as file:
        magic, version, code, sequences = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
        if (magic, version) != (MEGATRON_MAGIC, 1) or code not in (*_TYPES, *_FLOATS):
            return None
        size = access.size_of(path)
        # fairseq's has the same magic, and no count or list of documents.
        lengths = _HEADER.size + (0 if size == _HEADER.size + 12 * sequences else 8)
        if lengths + 12 * sequences > size:
            raise Refused("its index is cut short. Copy the file again")
        if not sequences:
            return Index(code, 0, 0)
        (length,) = struct.unpack("<i", access.read_at(file, lengths + 4 * sequences - 4, 4))
        (start,) = struct.unpack("<q", access.read_at(file, lengths + 12 * sequences - 8, 8))
    return Index(code, start, length)


def document_lengths(path: str) -> NDArray[Any] | None:
    """In tokens. A document may be several of the index's sequences. None if there is no such index."""
    if not access.is_file(path) or read_index(path) is None:
        return None
    with access.open_file(path) as file:
        sequences = _HEADER.unpack(file.read(_HEADER.size))[3]
        size = access.size_of(path)
        start = _HEADER.size + (0 if size == _HEADER.size + 12 * sequences else 8)
        lengths = np.frombuffer(access.read_at(file, start, 4 * sequences), "<i4")
        if start == _HEADER.size:
            return lengths
        (count,) = struct.unpack("<Q", access.read_at(file, _HEADER.size, 8))
        if start + 12 * sequences + 8 * count > size:
            raise Refused("its list of documents is cut short. Copy the file again")
        firsts = np.frombuffer(access.read_at(file, start + 12 * sequences, 8 * count), "<i8")
    if count and (firsts[0] < 0 or firsts[-1] > sequences or (firsts[1:] < firsts[:-1]).any()):
        raise Refused("its list of documents is damaged. Copy the file again")
    # Some tools never end a document, and some list none of those that they merge in.
    if count <= 1 or (count == sequences + 1 and (firsts[1:] > firsts[:-1]).all()):
        return lengths
    firsts = np.concatenate([[0] * bool(firsts[0]), firsts, np.arange(firsts[-1], sequences) + 1])
    return np.diff(np.append(0, np.cumsum(lengths, dtype=np.int64))[firsts.astype(np.int64)])


def pieces_of(stem: str) -> list[str]:
    """The names of the pieces into which a .bin was cut, in order."""
    folder, base = os.path.split(stem)
    names: Iterable[str] = access.names_in(folder) if access.can_list(folder) else ()
    return sorted((name for name in names if stem_of_piece(name) == base), key=lambda name: (len(name), name))


def how_to_join(stem: str) -> str:
    base = os.path.basename(stem)
    if access.is_file(stem + ".bin"):
        return f"Open {base}.idx"
    names = pieces_of(stem)
    words = shlex.join(names) or "PIECES"
    if len(names) > 3 and len(set(map(len, names))) == 1 and re.fullmatch(r"[\w.-]+", base):
        words = "".join(letters[0] if len(set(letters)) == 1 else "?" for letters in zip(*names))
    return (
        f"Join all pieces in their folder with `cat {words} > {shlex.quote(base)}.bin`, and open {base}.idx"
    )


class Megatron(Container):
    def describe(self, name: str) -> Description:
        stem = os.path.splitext(self.path)[0]
        if (index := read_index(stem + ".idx" if self.path.endswith(".bin") else self.path)) is None:
            raise Refused(
                "its index is not in Megatron's mmap format of version 1. Open the .bin with raw_dtype, the "
                "type of its tokens"
            )
        if not access.is_file(stem + ".bin"):
            if pieces_of(stem):
                raise Refused(f"its tokens are cut into pieces at arbitrary bytes. {how_to_join(stem)}")
            raise Refused(f"its tokens, {stem}.bin, are missing. Put that file beside it")
        dtype = index.dtype(size := access.size_of(stem + ".bin"))
        if (end := index.last_start + index.last_length * dtype.itemsize) != size:
            raise Refused(
                f"its index lists {end} bytes of tokens, but {stem}.bin has {size}. Copy both again"
            )
        return contiguous(stem + ".bin", dtype, (end // dtype.itemsize,))
