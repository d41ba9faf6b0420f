"""Which of a dataset's many tensors a read touches, so that only those need be checked for a move."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from .._files.formats import memory
from .._files.meaning.rows import for_array
from .fields import Info
from .samples import Samples
from .visits import Visit

FEW = 8  # So many tensors are quicker checked than chosen among.


def _starts(samples: Samples, key: str | None) -> list[int]:
    """The first row of each of a key's arrays, and then the total."""
    axis = for_array(samples.source.request, key or "").sample_axis
    number = axis if isinstance(axis, (int, type(None))) else 0
    rows = (1 if number is None else array.shape[number] for array in samples.source.memory[key])
    return list(itertools.accumulate(rows, initial=0))


class Touched:
    def __init__(self, samples: Samples) -> None:
        source, statics = samples.source, samples.source.request.statics
        self.samples = samples
        read = [name for name in samples.arrays_read() if name not in statics]
        self._first = source.key_of(read[0]) if read else None
        # The place of a window counts from the start of a file of the first array.
        can_place = samples.patches is not None or self._first in source.memory
        can_place = can_place and samples.sequences is None
        is_by_row = samples.patches is None and not samples.window and samples.sequences is None
        self._placing = None if is_by_row or not can_place else self._with_place(samples)
        chosen = {source.key_of(name) for name in read} & source.memory.keys()
        self._starts = {key: _starts(samples, key) for key in chosen if is_by_row or can_place}
        used = {source.key_of(name) for name in samples.arrays_read()}
        self._always = [array for key in used - self._starts.keys() for array in source.memory.get(key, ())]

    @staticmethod
    def _with_place(samples: Samples) -> Samples:
        fields = [*samples.fields, Info("place")]
        placing = samples.variant(fields=fields, structure=tuple(range(len(fields))), fingerprint=None)
        placing.fingerprint = placing.native.fingerprint  # Opened now, before a mask can be edited.
        return placing

    def have_moved(self, indices: Sequence[int], visit: Visit | None) -> bool:
        return any(memory.current(array) is not array for array in self._arrays(indices, visit))

    def _arrays(self, indices: Sequence[int], visit: Visit | None) -> Iterator[NDArray[Any]]:
        yield from self._always
        rows = self._rows(indices, visit)
        for key, starts in self._starts.items():
            arrays = self.samples.source.memory[key]
            for row in rows:
                yield arrays[bisect.bisect(starts, row) - 1]

    def _rows(self, indices: Sequence[int], visit: Visit | None) -> list[int]:
        """The first of each sample. A window crosses no array's end."""
        placing, size = self._placing, len(self.samples)
        if placing is None:
            return [index % size for index in indices if -size <= index < size]
        places = (visit or Visit()).read(placing.assembler, placing, indices)[-1].tolist()
        if placing.patches is not None:
            return [place[0] for place in places]
        return [self._starts[self._first][file] + row for file, row in places]
