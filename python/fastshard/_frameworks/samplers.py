"""The loader's built-in order in the form of torch's samplers, which is where frameworks look for it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from torch.utils.data import BatchSampler, DistributedSampler

from .._base import arguments as check
from .._data.fields import Augment, Augments
from .._data.native_data import may_draw
from .._sampling.cursor import Cursor
from .._sampling.indices import PlannedBatches, visit_of, with_visit
from . import accelerate, lightning, transformers
from .callers import caller

_FIXED = ("dataset", "data_source", "shuffle", "drop_last", "seed", "rank", "num_replicas")
_COUNTED = ("num_samples", "total_size")
_OUR_LOADER, _TORCH_LOADER = "fastshard._loading.", "torch.utils.data.dataloader"


def refuse_assignment(name: str) -> ValueError:
    return ValueError(
        f"{name} cannot be changed once the loader is made, as it decides the order. Make a new loader: it "
        "is cheap, and load_state_dict carries the position over to another batch size or world size."
    )


class PlanSampler(DistributedSampler[int]):
    """This rank's indices for the next pass. Being a DistributedSampler keeps frameworks from adding one."""

    augment: Augments = Augment()  # The loader's, for whoever builds another around this.
    workers: Mapping[str, Any] = {}  # Likewise its `map` and `worker_method`.

    def __init__(self, cursor: Cursor, epoch_offset: int = 0) -> None:
        self._cursor = cursor
        self._epoch_offset = epoch_offset

    def __setstate__(self, state: dict[str, Any]) -> None:
        # 0.1.0 kept some of the attributes below here.
        vars(self).update({name: value for name, value in state.items() if name not in _FIXED})

    def __getattr__(self, name: str) -> Any:
        # DistributedSampler's attributes, of which some are known only at first use.
        if name not in ("epoch", *_FIXED, *_COUNTED):
            raise AttributeError(f"A fastshard loader's sampler has no attribute {name!r}.")
        cursor, order = self._cursor, self._cursor.order
        if name == "seed":
            cursor.settle_seed()
        return {
            "epoch": lambda: cursor.epoch,
            "dataset": lambda: order.dataset,
            "data_source": lambda: order.dataset,
            "shuffle": lambda: order.shuffle,
            "drop_last": lambda: order.tail == "drop",
            "seed": lambda: order.seed(order.placement()),
            "rank": lambda: order.placement().rank,
            "num_replicas": lambda: order.placement().world_size,
            "num_samples": self.__len__,
            "total_size": self._total_size,
        }[name]()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "epoch":
            self.set_epoch(value)
        elif name in (*_FIXED, *_COUNTED, "generator"):
            raise refuse_assignment(f"The sampler's {name}")
        else:
            super().__setattr__(name, value)

    def set_epoch(self, epoch: int) -> None:
        cursor = self._cursor
        if lightning.trainer_sets_epoch():
            cursor.follow(epoch, anew=True)
            return
        transformers.take_trainer_seed(cursor.order)
        if cursor.loaded is not None:  # Fabric counts its passes from 0 again after a resume.
            self._epoch_offset = cursor.epoch if epoch == 0 else 0
        cursor.set_epoch(epoch + self._epoch_offset)

    def keeping_tail(self) -> PlanSampler:
        """The same order with no sample dropped."""
        self._cursor.settle_seed()
        cursor = Cursor(replace(self._cursor.order, tail="exact"))
        cursor.set_epoch(self._cursor.epoch)
        return PlanSampler(cursor)

    def batches(self) -> Iterator[list[int]]:
        """A loader that was built around this makes a pass of it. Anyone else only looks at the next."""
        cursor = self._cursor
        skipped = accelerate.prepare_skipping(cursor)
        frame = caller((_OUR_LOADER, _TORCH_LOADER))
        ours = frame is not None and frame.f_globals["__name__"] != _TORCH_LOADER
        if frame and not ours and (cursor.order.collation is not None or self.workers.get("map")):
            raise RuntimeError(
                f"{'skip_first_batches' if skipped else 'Something'} has built torch's loader around a "
                "fastshard loader's sampler, and that knows no batching or map. Set "
                "torch.utils.data.DataLoader = fastshard.DataLoader before importing what builds it, or "
                "resume with load_state_dict."
            )
        if frame and not ours and self.augment != Augment():
            check.warn(
                f"{'skip_first_batches' if skipped else 'Something'} has built torch's loader around a "
                "fastshard loader's sampler. That keeps the order, but is slower and does not augment. Set "
                "torch.utils.data.DataLoader = fastshard.DataLoader before importing what builds it."
            )
        cursor.settle_seed()
        current = cursor.upcoming()
        planned = PlannedBatches(cursor.order, current)
        visit = visit_of(cursor.order, current) if not ours and may_draw(cursor.order.dataset) else None
        if frame:
            cursor.commit(current)
        try:
            while batch := planned.at(current.step):
                current.step += 1
                yield batch.indices if visit is None else with_visit(batch.indices, visit)
            current.finished = True
        finally:
            current.active = False

    def steps(self) -> int:
        return self._cursor.order.steps(self._cursor.order.placement())

    def _total_size(self) -> int:
        plan = self._cursor.order.plan(self._cursor.order.placement())
        return len(self._cursor.order.dataset) - plan.dropped + plan.repeated

    def __iter__(self) -> Iterator[int]:
        for batch in self.batches():
            yield from batch

    def __len__(self) -> int:
        return self._cursor.order.plan(self._cursor.order.placement()).samples


class PlanBatchSampler(BatchSampler):
    """The batches of the next pass. It has BatchSampler's signature, so that Lightning can rebuild it."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        # Lightning turns drop_last off for prediction, which must cover every sample.
        if isinstance(sampler, PlanSampler) and sampler.drop_last and not drop_last:
            sampler = sampler.keeping_tail()
        super().__init__(sampler, batch_size, drop_last)

    def __setattr__(self, name: str, value: Any) -> None:
        fixed = name in ("sampler", "batch_size", "drop_last") and isinstance(
            vars(self).get("sampler"), PlanSampler
        )
        if fixed and vars(self).get(name, value) != value:
            raise refuse_assignment(f"The batch sampler's {name}")
        super().__setattr__(name, value)

    def set_epoch(self, epoch: int) -> None:
        if forward := getattr(self.sampler, "set_epoch", None):
            forward(epoch)

    def __iter__(self) -> Iterator[list[int]]:
        return self.sampler.batches() if isinstance(self.sampler, PlanSampler) else super().__iter__()

    def __len__(self) -> int:
        return self.sampler.steps() if isinstance(self.sampler, PlanSampler) else super().__len__()


def samplers_within(sampler: Any) -> list[Any]:
    """It and all that it wraps, by the attributes that torch and the frameworks use."""
    found = [] if sampler is None else [sampler]
    for outer in found:
        for name in ("batch_sampler", "sampler"):
            inner = getattr(outer, name, None)
            if inner is not None and len(found) < 16 and not any(inner is each for each in found):
                found.append(inner)
    return found


def sampler_epoch(sampler: Any) -> int | None:
    """The epoch that a given sampler has been told, as a DistributedSampler keeps it."""
    epochs = (
        check.plain(
            getattr(each, "epoch", getattr(each, "_epoch", None) if hasattr(each, "set_epoch") else None)
        )
        for each in samplers_within(sampler)
    )
    return max((epoch for epoch in epochs if type(epoch) is int and 0 <= epoch < 2**62), default=None)


def find_plan(sampler: Any) -> PlanSampler | None:
    """The fastshard loader's own sampler in a given one: a framework has rebuilt that loader."""
    return next((each for each in samplers_within(sampler) if isinstance(each, PlanSampler)), None)
