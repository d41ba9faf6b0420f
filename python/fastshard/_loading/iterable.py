"""Whole batches for torch's own DataLoader."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import torch
import torch.utils.data

from .._data.dataset import to_tensors
from .._data.fields import Augment, to_augment
from .._data.native_data import NativeData, find_native
from .._data.structure import nest
from .._files.reading import default_memory
from .._sampling.order import Order, check_tail
from .._sampling.shared_epoch import SharedEpoch
from .._system.ranks import Placement
from .native_loader import Settings, build_loader


class IterableDataset(torch.utils.data.IterableDataset[Any]):
    """Yields whole batches, for `torch.utils.data.DataLoader(batch_size=None)`.

    They are partitioned by rank and then by worker, with the steps and coverage of fastshard.DataLoader,
    whose arguments these are. `set_epoch` reaches persistent workers, forked or spawned.
    """

    def __init__(
        self,
        dataset: torch.utils.data.Dataset[Any],
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        block_size: int | None = None,
        augment: Augment | str | None = None,
        tail: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self.dataset = dataset
        self._augment = to_augment(augment)
        self._order = Order(
            dataset, batch_size, bool(shuffle), block_size, check_tail(tail), seed, rank, world_size
        )
        self._parent_placement: Placement | None = None
        self._unpickled_in = 0
        self._epoch = SharedEpoch()
        placement = self._order.guess_placement() or Placement(0, 1, 0, 1, "a guess")
        self._order.steps(placement)
        build_loader(self._data(), self._order, placement, Settings(self._augment, threads=0))

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask, so it is told.
        return {**vars(self), "_parent_placement": self._order.guess_placement()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _unpickled_in=os.getpid())

    @property
    def epoch(self) -> int:
        """The epoch of the next pass."""
        return self._epoch.get()

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's epoch. Until this is first called, every pass advances it by itself."""
        self._epoch.set(epoch)

    def __len__(self) -> int:
        return self._order.steps(self._order.placement())

    def __iter__(self) -> Iterator[Any]:
        worker = torch.utils.data.get_worker_info()
        if worker is None:
            return self._batches(self._order.placement(), None, 0, 1)
        # Now rather than at the first batch, which not every worker of an abandoned pass gets to.
        epoch = self._epoch.take(worker.id, worker.num_workers)
        told = self._parent_placement if self._unpickled_in == os.getpid() else None
        return self._batches(told or self._order.placement(), epoch, worker.id, worker.num_workers)

    def _data(self) -> NativeData:
        data = find_native(self.dataset)
        if data is None:
            raise TypeError(
                "dataset must be a fastshard.Dataset, or a Subset or ConcatDataset of like ones, with no "
                f"__getitem__ of its own; got {type(self.dataset).__name__}. "
                "fastshard.DataLoader takes any dataset."
            )
        return data

    def _batches(self, placement: Placement, epoch: int | None, worker: int, workers: int) -> Iterator[Any]:
        order, data = self._order, self._data()
        steps = order.steps(placement)
        in_worker = epoch is not None
        plan = order.plan(placement, self._epoch.take(0, 1) if epoch is None else epoch)
        if worker == 0:
            order.announce(placement)
            order.warn_of_repeats(plan)
        memory = default_memory(placement.local_size * workers)
        loader = build_loader(
            data, order, placement, Settings(self._augment, 1 if in_worker else None, 2, memory)
        )
        if order.block_size:  # A stretch of steps each, so that no two workers read the same block.
            first, end = worker * steps // workers, (worker + 1) * steps // workers
            stream = loader.start(plan, first_step=first, end_step=end)
        else:  # In turn, as torch collects them, which gives the order of fastshard.DataLoader.
            stream = loader.start(plan, first_step=worker, step_stride=workers)
        types = loader.types()
        try:
            while batch := stream.next(True):
                yield nest(data.parts[0].structure, to_tensors(batch[1], types), list)
        finally:
            stream.close()
        for part in data.parts:
            part.warn_if_staging_failed()
