"""The Writer of `fastshard reshard`."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import Any

from ..._files.manifest import Array
from ..._files.paths import PathLike
from ..writer import Writer


class PlannedWriter(Writer):
    """Knows its total. Its shards end after the rows in `ends`, or else differ by at most one row."""

    def __init__(self, folder: PathLike, total_rows: int, ends: Sequence[int] | None, **options: Any) -> None:
        super().__init__(folder, **options)
        self._total_rows = total_rows
        self._ends = ends

    def _rows_of_next_shard(self) -> int:
        if self._ends is not None:
            return self._ends[bisect.bisect_right(self._ends, self._rows)] - self._rows
        left = self._total_rows - self._rows
        shards = -(-left // super()._rows_of_next_shard())
        return -(-left // shards)

    def arrays(self) -> list[Array]:
        return self._manifest().arrays
