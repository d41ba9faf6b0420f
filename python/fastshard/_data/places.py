"""What decides the sample at a place of a Mix or Weighted, beside the epoch: the loader's order."""

from __future__ import annotations

from typing import NamedTuple

from .. import _native


class Drawing(NamedTuple):
    """How a loader has a mix take its sources' samples. By default in stored order."""

    seed: int = 0
    shuffle: bool = False
    run_length: int = 0  # Of block shuffle.
    by_source: bool = False
    repacks: bool = False  # Each epoch has other packs, also without shuffle.

    def native(self) -> _native.Drawing:
        return _native.Drawing(*self)

    def within(self, source: int) -> Drawing:
        return Drawing(self.native().seed_within(source), self.shuffle, self.run_length, False, self.repacks)
