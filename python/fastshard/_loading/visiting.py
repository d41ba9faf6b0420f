"""Has torch's loader read a dataset within a scope, so that our datasets in it draw for the pass."""

from __future__ import annotations

import multiprocessing.sharedctypes
from collections.abc import Callable, Sized
from typing import Any, NamedTuple

import torch.utils.data
from torch.utils.data import Subset

from .._base import arguments as check
from .._data.dataset import is_index_list
from .._data.visits import Scope, Visit
from .._sampling.seeds import seed_generators

WorkerInit = Callable[[int], None]
_SUBSET_BATCH = Subset.__getitems__


def unchanged(item: Any) -> Any:
    return item


class Job(NamedTuple):
    """A batch on its way to a worker."""

    indices: Any
    visit: Visit
    position: int | None
    seed: int | None  # For the worker's generators, so that a batch's draws depend on no earlier batch.


class VisitedDataset(torch.utils.data.Dataset[Any]):
    """Its items are the collated batches of another dataset, fetched by torch's rules."""

    def __init__(self, dataset: Any, collate: Callable[[Any], Any], *, batched: bool) -> None:
        self.dataset, self._collate, self._batched = dataset, collate, batched

    def __getitem__(self, job: Job) -> Any:
        if job.seed is not None:
            seed_generators(job.seed)
        dataset, indices, visit = self.dataset, job.indices, job.visit
        if not self._batched:
            several = is_index_list(indices)
            scope = Scope(visit, list(check.plain(indices)) if several else [indices], job.position)
            scope.at = None if several else 0
            return scope.run(lambda: self._collate(dataset[indices]))
        # A Subset's own batch would hide which sample is being read.
        while getattr(getattr(dataset, "__getitems__", None), "__func__", None) is _SUBSET_BATCH:
            dataset, indices = dataset.dataset, [dataset.indices[index] for index in indices]
            visit = visit._replace(drawing=visit.drawing._replace(by_source=False))
        if getattr(dataset, "__getitems__", None):
            listed = list(check.plain(indices)) if isinstance(indices, Sized) else [None]
            scope = Scope(visit, listed, job.position)
            return scope.run(lambda: self._collate(dataset.__getitems__(indices)))
        listed = list(indices)
        scope = Scope(visit, listed, job.position)
        return scope.run(self._one_by_one, dataset, listed, scope)

    def _one_by_one(self, dataset: Any, indices: list[Any], scope: Scope) -> Any:
        samples = []
        for scope.at, index in enumerate(indices):
            samples.append(dataset[index])
        scope.at = None
        return self._collate(samples)


class WorkerStart:
    """A worker_init_fn around the user's own.

    Args:
        wrapped: Whether the loader's dataset is a wrapper of ours, which get_worker_info() is not to show.
        scope: For all that the worker reads.
    """

    def __init__(self, init: WorkerInit | None, *, wrapped: bool, scope: Scope | None = None) -> None:
        self.init, self._wrapped, self.scope = init, wrapped, scope

    def __call__(self, worker: int) -> None:
        if self._wrapped:
            info: Any = torch.utils.data.get_worker_info()
            object.__setattr__(info, "dataset", info.dataset.dataset)
        if self.scope is not None:
            self.scope.stay()
        if self.init is not None:
            (self.scope or Scope(Visit(during="start"))).run(self.init, worker)


class LastingScope(Scope):
    """An iterable dataset's scope in persistent workers, which are sent nothing when a pass begins."""

    def __init__(self, visit: Visit) -> None:
        super().__init__(visit, None)
        self.epoch = multiprocessing.sharedctypes.RawValue("q", visit.epoch)

    def current_visit(self) -> Visit:
        epoch = self.epoch.value
        return self.visit._replace(epoch=epoch, lap=epoch, during=(self.visit.during, epoch))
