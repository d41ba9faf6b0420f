"""What decides the sample at a place of a Mix or Weighted: the loader's order, and the epoch."""

from __future__ import annotations

from typing import NamedTuple

from .. import _native


class Drawing(NamedTuple):
    """How a loader has a mix take its sources' samples. By default in stored order."""

    seed: int = 0
    shuffle: bool = False
    run_length: int = 0  # Of block shuffle.
    by_source: bool = False

    def native(self) -> _native.Drawing:
        return _native.Drawing(*self)

    def within(self, source: int) -> Drawing:
        return Drawing(self.native().seed_within(source), self.shuffle, self.run_length)


class Place(int):
    """An index that tells a Mix or Weighted its loader's drawing and epoch, also in a worker process."""

    drawing: Drawing
    epoch: int

    def at(self, drawing: Drawing, epoch: int) -> Place:
        self.drawing, self.epoch = drawing, epoch
        return self
