"""The loader's built-in order in the form of torch's samplers, which is where frameworks look for it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch.utils.data import BatchSampler, DistributedSampler

from .._sampling.cursor import Cursor
from .._sampling.indices import planned_batches
from .accelerate import refuse_second_sharding


class PlanSampler(DistributedSampler[int]):
    """This rank's indices for the next pass. Being a DistributedSampler keeps frameworks from adding one."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._epoch_offset = 0
        self.dataset = cursor.order.dataset
        self.shuffle = cursor.order.shuffle
        self.drop_last = cursor.order.tail == "drop"

    def __getattr__(self, name: str) -> Any:
        # DistributedSampler's other attributes, which here are known only at first use.
        if name not in ("epoch", "rank", "num_replicas", "seed", "num_samples"):
            raise AttributeError(name)
        order = self._cursor.order
        placement = order.placement()
        return {
            "epoch": self._cursor.epoch,
            "rank": placement.rank,
            "num_replicas": placement.world_size,
            "seed": order.seed(placement),
            "num_samples": len(self),
        }[name]

    def set_epoch(self, epoch: int) -> None:
        # Fabric counts its passes from 0 again after a resume.
        if self._cursor.loaded is not None:
            self._epoch_offset = self._cursor.epoch if epoch == 0 else 0
        self._cursor.set_epoch(epoch + self._epoch_offset)

    def keeping_tail(self) -> PlanSampler:
        """The same order with no sample dropped."""
        cursor = Cursor(replace(self._cursor.order, tail="exact"))
        cursor.set_epoch(self._cursor.epoch)
        return PlanSampler(cursor)

    def batches(self) -> Iterator[list[int]]:
        refuse_second_sharding()
        return planned_batches(self._cursor, self._cursor.upcoming())

    def steps(self) -> int:
        return self._cursor.order.steps(self._cursor.order.placement())

    def __iter__(self) -> Iterator[int]:
        return (index for batch in self.batches() for index in batch)

    def __len__(self) -> int:
        plan = self._cursor.order.plan(self._cursor.order.placement())
        return plan.start_of(plan.steps)


class PlanBatchSampler(BatchSampler):
    """The batches of the next pass. It has BatchSampler's signature, so that Lightning can rebuild it."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        # Lightning turns drop_last off for prediction, which must cover every sample.
        if isinstance(sampler, PlanSampler) and sampler.drop_last and not drop_last:
            sampler = sampler.keeping_tail()
        super().__init__(sampler, batch_size, drop_last)

    def __iter__(self) -> Iterator[list[int]]:
        return self.sampler.batches() if isinstance(self.sampler, PlanSampler) else super().__iter__()

    def __len__(self) -> int:
        return self.sampler.steps() if isinstance(self.sampler, PlanSampler) else super().__len__()


def is_planned(sampler: Any) -> bool:
    """Whether a given sampler is a fastshard loader's own, handed back by a framework that rebuilds it."""
    return isinstance(sampler, PlanSampler) or isinstance(getattr(sampler, "sampler", None), PlanSampler)
