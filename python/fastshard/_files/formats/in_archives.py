"""From the description of an array in an archive's members to its place in the archive."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..archives import Archive
from ..archives.archive import DEFLATED, STORED
from .description import Chunking, Description, Filter, Refused

_REPACK = "Pack it without compression, as with zip -0, or unpack it"
_MOST_CHUNK_BYTES = 2**32 - 1024


def _require_within(end: int, size: int) -> None:
    """The core sees only the archive, and would read on into the next member."""
    if end > size:
        raise Refused(f"it is truncated: its data ends at byte {end}, and it has {size}. Pack it again")


def _add_deflate(chunking: Chunking, methods: NDArray[np.int64]) -> None:
    if not np.isin(methods, (STORED, DEFLATED)).all():
        raise Refused(f"it is compressed by another method than deflate. {_REPACK}")
    if not methods.any():
        return
    if chunking.index != "none":
        raise Refused(f"its shards are compressed as wholes, so their chunks cannot be found. {_REPACK}")
    skipped = chunking.table.get("skipped", 0) | (methods == STORED) << len(chunking.filters)
    chunking.table["skipped"] = skipped.astype(np.uint32)
    chunking.filters = [*chunking.filters, Filter("deflate")]


def _take_members_as_pieces(chunking: Chunking, places: NDArray[np.int64]) -> None:
    offsets, sizes, _, methods, _ = places.T
    if len(places) and not 0 < sizes.min() <= sizes.max() <= _MOST_CHUNK_BYTES:
        raise Refused("a chunk or shard is empty, or over the limit of 4 GiB within an archive. Unpack it")
    if len(places):
        chunking.table |= {"offsets": offsets.copy(), "sizes": sizes.astype(np.uint32)}
        _add_deflate(chunking, methods)


def _relocate_strided(described: Description, place: NDArray[np.int64]) -> None:
    offset, _, size, method, _ = place.tolist()
    if not math.prod(described.shape):
        return
    item = 2 if described.dtype == "bfloat16" else np.dtype(described.dtype).itemsize
    reach = sum((extent - 1) * stride for extent, stride in zip(described.shape, described.strides))
    _require_within(described.offset + reach + item, size)
    if described.offset < 0:
        raise Refused("its data would start before it does. Pack it again")
    if method == STORED:
        described.offset += offset
    else:  # Deflate has no random access, so the member is one chunk.
        described.chunking = Chunking(described.shape, described.shape, [], size)
        _take_members_as_pieces(described.chunking, place[None])


def _relocate_chunks(chunking: Chunking, place: NDArray[np.int64]) -> None:
    offset, _, size, method, _ = place.tolist()
    if not len(offsets := chunking.table.get("offsets", np.empty(0))):
        return
    if offsets.min() < 0:
        raise Refused("a chunk would start before it does. Pack it again")
    _require_within(int((offsets + chunking.table["sizes"]).max()), size)
    if method == STORED:
        chunking.table["offsets"] = offsets + offset
    elif offsets.tolist() == [0] and chunking.table["sizes"][0] == size:  # As a .nii.gz is.
        _take_members_as_pieces(chunking, place[None])
    else:
        raise Refused(f"it is compressed as a whole, so its chunks cannot be read alone. {_REPACK}")


def _relocate_runs(described: Description, runs: dict[str, NDArray[Any]], place: NDArray[np.int64]) -> None:
    offset, _, size, method, _ = place.tolist()
    if method != STORED:
        raise Refused(f"it is compressed as a whole, so its chunks cannot be read alone. {_REPACK}")
    _require_within(
        int((runs["offsets"] + np.diff(runs["starts"]) * described.strides[0]).max(initial=0)), size
    )
    runs["offsets"] = runs["offsets"] + offset


def _relocate_dense(described: Description, archive: Archive) -> None:
    if described.memory is not None:
        return
    chunking, start = described.chunking, len(archive.path) + 1
    if not all(path.startswith(archive.path + "/") for path in (described.path, *described.parts)):
        raise Refused("its data lies outside the archive. Unpack it")
    if chunking and described.parts and "offsets" not in chunking.table:
        _take_members_as_pieces(
            chunking, archive.places("".join(f"{part[start:]}\0" for part in described.parts))
        )
    elif chunking and "parts" in chunking.table:
        raise Refused("its data lies in other members, which is not read. Unpack the archive")
    elif described.runs:
        _relocate_runs(described, described.runs, archive.places(described.path[start:] + "\0")[0])
    elif chunking:
        _relocate_chunks(chunking, archive.places(described.path[start:] + "\0")[0])
    else:
        _relocate_strided(described, archive.places(described.path[start:] + "\0")[0])
    described.parts = []


def relocate(described: Description, archive: Archive) -> None:
    """Its path stays that of the member, for messages."""
    if described.memory is not None:
        return
    if sparse := described.sparse:
        for each in sparse[1:]:
            _relocate_dense(each, archive)
            each.path = archive.path
    elif described.runs is not None:
        raise Refused("it is a table, which is not read within an archive. Unpack it")
    else:
        _relocate_dense(described, archive)
    described.parts, described.version = [], archive.version
