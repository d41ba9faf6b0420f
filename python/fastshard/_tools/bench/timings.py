"""What a rank records, and DLIO's figures from it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Step(NamedTuple):
    """Seconds since the ranks started together."""

    asked: float
    loaded: float
    computed: float
    released: float  # By the barrier.
    planned_compute: float


class Checkpoint(NamedTuple):
    start: float
    end: float
    size: int


@dataclass
class Block:
    """Steps that no checkpoint interrupts."""

    epoch: int
    training: bool
    steps: list[Step]

    @property
    def seconds(self) -> float:
        return self.steps[-1].released - self.steps[0].asked

    @property
    def utilization(self) -> float:
        """In percent. The first step is left out, and a sleep counts as planned, however late it ends."""
        compute = sum(step.planned_compute for step in self.steps[1:])
        return compute and 100 * compute / (self.steps[-1].released - self.steps[0].computed)


@dataclass
class Timings:
    blocks: list[Block] = field(default_factory=list)
    checkpoints: list[Checkpoint] = field(default_factory=list)
    cached_shares: list[float | None] = field(default_factory=list)
    verdict: str | None = None


def utilization(blocks: Sequence[Block]) -> float:
    """Of one rank's epoch, weighted by steps. A block of one step has none to count."""
    counted = [block for block in blocks if len(block.steps) > 1]
    steps = sum(len(block.steps) for block in counted)
    return sum(block.utilization * len(block.steps) for block in counted) / steps if steps else 0.0


def steps_per_second(blocks: Sequence[Block]) -> float:
    return sum(len(block.steps) for block in blocks) / sum(block.seconds for block in blocks)
