"""`map` and `batching` over an iterable dataset, whose samples have no number but their turn."""

from __future__ import annotations

from typing import Any

from torch.utils.data import get_worker_info

from .. import _native
from .._data.visits import current_visit
from .._sampling.seeds import derive_seed, keeping_generators, seed_for_sample
from .finishing import Finisher, Finishing, MapError


class StreamFinisher:
    """A collate_fn that counts a worker's samples in each pass."""

    def __init__(self, finishing: Finishing, rank: int) -> None:
        self._finishing, self._rank = finishing, rank
        self._during: object = None
        self._count = 0

    def go_on_from(self, count: int) -> None:
        self._during, self._count = current_visit().during, count

    def __call__(self, items: Any) -> Any:
        finisher = Finisher(self._finishing, None)
        if self._finishing.map is None:
            return finisher.collated(items)
        batched = self._finishing.batched
        samples = keeping_generators(self._mapped, finisher, items if batched else [items])
        return finisher.collated(samples if batched else samples[0])

    def _mapped(self, finisher: Finisher, items: list[Any]) -> list[Any]:
        visit, worker = current_visit(), getattr(get_worker_info(), "id", 0)
        if visit.during != self._during:
            self.go_on_from(0)
        turns = range(self._count, self._count + len(items))
        self._count = turns.stop
        seeds = _native.map_seeds(turns, derive_seed(visit.seed, self._rank, worker), visit.epoch, None)
        samples = []
        try:
            for turn, item, seed in zip(turns, items, seeds):
                seed_for_sample(seed)
                samples.append(finisher.mapped(item, seed, turn)[0])
        except MapError as error:
            error.reraise(f"item {error.at} of worker {worker}")
        return samples
