"""One iteration over a loader."""

from __future__ import annotations

from dataclasses import dataclass, field

from .. import _native
from .._system.ranks import Placement
from .state import Position, Progress, Streaming

CYCLE = 2**32  # What a further pass within a framework's epoch adds to the number that decides its order.


@dataclass(eq=False)
class Pass:
    placement: Placement
    epoch: int
    order_epoch: int  # What decides order and draws. It is `epoch`, unless cycled, replayed or a sampler's.
    batching: tuple[int, int, str]
    earlier: tuple[Progress, ...]  # What other batchings have used of this epoch.
    step: int
    steps: int | None = None  # A given sampler need not say.
    plan: _native.Plan | None = None
    active: bool = True
    finished: bool = False
    in_order: bool = True
    held_back: int = 0  # Batches that a framework has taken, and not yet handed to the training loop.
    streaming: dict[int, Streaming] = field(default_factory=dict)  # By steps done; the last few.

    @property
    def counted_epoch(self) -> int:
        """`order_epoch`, without what a given sampler's own epoch has added to it."""
        return self.order_epoch if self.order_epoch >= CYCLE else min(self.order_epoch, self.epoch)

    def position(self) -> Position:
        step = self.step if self.finished else max(self.step - self.held_back, 0)
        done = (Progress(*self.batching, step),) if step else ()
        known = [at for at in self.streaming if at <= step]
        return Position(
            self.epoch,
            self.earlier + done,
            self.finished,
            None if self.order_epoch == self.epoch else self.order_epoch,
            self.streaming[max(known)] if known else None,
        )
