"""A full shuffle of more rows than fit in memory, with sequential reads and writes only.

Each row draws a 64-bit key, and the rows come out sorted by key. Rows that do not fit are dealt into
temporary files by ranges of keys, and each file is then sorted in the same way. Every permutation is equally
likely, and the result depends on the seed and the number of rows, not on the memory.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, Optional

import numpy as np
from numpy.typing import NDArray

from ..._base.sizes import format_size

Batch = Mapping[Optional[str], NDArray[Any]]

_MOST_PILES = 100  # Open at once at each level, within a limit of 256 files.
_SORT_BYTES = 32  # For each row, besides the row itself: its place, and the sort's working space.
_LARGEST_PIECE = 32 << 20


class Shuffle:
    def __init__(self, *, seed: int, memory: int, scratch: str) -> None:
        self._keys = np.random.PCG64(seed)
        self._memory = memory
        self._scratch = scratch

    def __call__(self, batches: Iterable[Batch], rows: int) -> Iterator[Batch]:
        """Each batch that it yields is valid until the next."""
        batches = iter(batches)
        first = next(batches)
        names = list(first)
        columns = [(f"f{n}", array.dtype, array.shape[1:]) for n, array in enumerate(first.values())]
        record = np.dtype([("key", np.uint64), *columns])
        cost = record.itemsize + _SORT_BYTES
        if 8 * cost > self._memory:
            raise ValueError(
                f"shuffling rows of {format_size(record.itemsize)} needs {format_size(8 * cost)} of memory "
                f"and has {format_size(self._memory)}; raise --memory"
            )
        piece = max(1, min(_LARGEST_PIECE, self._memory // 8) // cost)
        # Three buffers serve the whole run: fresh ones would cost a page fault for every 4 KiB.
        self._incoming, self._outgoing = np.empty(piece, record), np.empty(piece, record)
        self._held = np.empty(min(rows, self._memory // cost - 2 * piece), record)
        batches = itertools.chain([first], batches)
        del first
        for records in self._sorted(self._keyed(batches, names), rows, 0, 2**64):
            yield {name: records[f"f{n}"] for n, name in enumerate(names)}

    def _keyed(self, batches: Iterable[Batch], names: list[str | None]) -> Iterator[NDArray[Any]]:
        for batch in batches:
            count = len(batch[names[0]])
            for start in range(0, count, len(self._incoming)):
                records = self._incoming[: count - start]
                records["key"] = self._keys.random_raw(len(records))
                for n, name in enumerate(names):
                    records[f"f{n}"] = batch[name][start : start + len(records)]
                yield records

    def _gather(self, records: NDArray[Any], order: NDArray[np.intp]) -> NDArray[Any]:
        gathered = self._outgoing[: len(order)]
        # The default mode would gather into a temporary array first.
        np.take(_as_bytes(records), order, axis=0, out=_as_bytes(gathered), mode="clip")
        return gathered

    def _sorted(
        self, pieces: Iterable[NDArray[Any]], rows: int, low: int, high: int
    ) -> Iterator[NDArray[Any]]:
        """`rows` records with keys from `low` up to `high`."""
        if rows <= len(self._held):
            filled = 0
            for records in pieces:
                _as_bytes(self._held)[filled : filled + len(records)] = _as_bytes(records)
                filled += len(records)
            order = np.argsort(self._held["key"][:rows], kind="stable")
            for start in range(0, rows, len(self._outgoing)):
                yield self._gather(self._held, order[start : start + len(self._outgoing)])
            return
        # With some room to spare, as the piles' sizes vary by chance.
        count = min(_MOST_PILES, math.ceil(1.2 * rows / len(self._held)))
        bounds = [low + (high - low) * n // count for n in range(count + 1)]
        with contextlib.ExitStack() as stack:
            piles = [stack.enter_context(tempfile.TemporaryFile(dir=self._scratch)) for _ in range(count)]
            self._deal(pieces, piles, np.array(bounds[1:-1], np.uint64))
            for pile, start, end in zip(piles, bounds, bounds[1:]):
                yield from self._sorted(self._drain(pile), pile.tell() // self._held.itemsize, start, end)

    def _deal(
        self, pieces: Iterable[NDArray[Any]], piles: Sequence[IO[bytes]], cuts: NDArray[np.uint64]
    ) -> None:
        for records in pieces:
            choices = np.searchsorted(cuts, records["key"], side="right").astype(np.uint8)
            dealt = _as_bytes(self._gather(records, np.argsort(choices, kind="stable")))
            ends = np.cumsum(np.bincount(choices, minlength=len(piles)))
            try:
                for pile, share in zip(piles, np.split(dealt, ends[:-1])):
                    pile.write(share.reshape(-1).data)
                    pile.flush()
            except OSError as error:
                raise OSError(error.errno, error.strerror, self._scratch) from None

    def _drain(self, pile: Any) -> Iterator[NDArray[Any]]:
        """Closing the file frees its space, so that piles shrink as the output grows."""
        with pile:
            pile.seek(0)
            while size := pile.readinto(_as_bytes(self._incoming)):
                yield self._incoming[: size // self._incoming.itemsize]


def _as_bytes(records: NDArray[Any]) -> NDArray[np.uint8]:
    return records.view(np.uint8).reshape(len(records), records.itemsize)
