"""A worker's job: the samples of one batch, read or received, and then finished."""

from __future__ import annotations

import math
import pickle
import threading
from collections.abc import Callable, Iterable, Sized
from dataclasses import replace
from multiprocessing.reduction import ForkingPickler
from time import monotonic_ns
from typing import Any, NamedTuple

import torch.utils.data
from torch.utils.data import Subset

from .. import _native
from .._base import arguments as check
from .._data.dataset import is_index_list
from .._data.roles import with_roles
from .._data.structure import nest
from .._data.text import with_text
from .._data.visits import Scope, Visit
from .._sampling.seeds import keep_initial_seed, keeping_generators, seed_for_sample, seed_generators
from .finishing import Finisher, Finishing, MapError
from .in_place import InPlace
from .sharing import Pool

_SUBSET_BATCH = Subset.__getitems__


class Apart(NamedTuple):
    """A field's tensors of unequal shape, end to end."""

    flat: torch.Tensor
    shapes: list[tuple[int, ...]]

    def tensors(self) -> list[torch.Tensor]:
        parts = torch.split(self.flat, list(map(math.prod, self.shapes)))
        return [part.view(shape) for part, shape in zip(parts, self.shapes)]


class Job(NamedTuple):
    """A batch on its way to a worker."""

    step: int
    indices: Any
    visit: Visit
    position: int | None
    seed: int | None  # For the worker's generators, so that a batch's draws depend on no earlier batch.
    read: Any = None  # What the core has read of each field, which may be pickled,
    map_seeds: list[int] | None = None  # and the seeds of those samples.


class Made(NamedTuple):
    """A batch on its way back."""

    batch: Any
    step: int
    thread: int
    start_ns: int
    end_ns: int
    map_ns: int
    error: MapError | None = None
    index: Any = None  # These two of the sample that it is about.
    visit: int | None = None


class Work(torch.utils.data.Dataset[Any]):
    """Its items are collated batches, fetched by torch's rules.

    Args:
        dataset: Or, where jobs bring their samples, None.
        structure: The nesting of such samples.
        place: "process", "thread", or "loop" for the thread that iterates.
    """

    def __init__(self, dataset: Any, structure: Any, finishing: Finishing, place: str) -> None:
        self.dataset, self._structure, self._finishing, self._place = dataset, structure, finishing, place
        self._pool = Pool() if place == "process" else None
        self._finisher: Finisher | None = None
        self._pickled_map: bytes | None = None
        self._initial_seed: int | None = None  # The one that a worker_init_fn has given torch.

    def __getstate__(self) -> dict[str, Any]:
        """`map` travels apart, so that either side can say what is wrong with it."""
        finishing = self._finishing
        if finishing.map is None:
            return vars(self)
        try:
            pickled = bytes(ForkingPickler.dumps(finishing.map))
        except Exception as error:
            raise _unportable(error) from error
        return {
            **vars(self),
            "_finishing": replace(finishing, map=None),
            "_pickled_map": pickled,
        }

    def __getitem__(self, job: Job) -> Any:
        return keeping_generators(self.run, job) if self._pool is None else self._pool.pack(self.run(job))

    def run(self, job: Job) -> Made:
        start = monotonic_ns()
        task = _Task(job, self._finishing, self._finisher or self._start(), seeds=self._place != "thread")
        if job.seed is not None:
            seed_generators(job.seed)
            if self._initial_seed is not None:
                keep_initial_seed(self._initial_seed)
        try:
            batch = (
                task.fetch(self.dataset) if job.read is None else task.receive(self._structure, self._pool)
            )
        except MapError as error:
            visit = None if job.position is None else job.position + error.at
            return Made(None, job.step, 0, 0, 0, 0, error, task.listed[error.at], visit)
        return Made(batch, job.step, threading.get_native_id(), start, monotonic_ns(), task.map_ns)

    def _start(self) -> Finisher:
        worker = torch.utils.data.get_worker_info() if self._place == "process" else None
        if worker is not None and worker.seed != torch.initial_seed():
            self._initial_seed = torch.initial_seed()
        if self._pickled_map is not None:
            try:
                self._finishing.map = pickle.loads(self._pickled_map)
            except Exception as error:
                raise _unportable(error) from error
        self._finisher = Finisher(self._finishing, self._pool.empty if self._pool else None)
        return self._finisher


def _unportable(error: Exception) -> TypeError:
    return TypeError(
        f"map must be pickled to reach workers that are not forked, and that failed: {error}. Define it at "
        "the top level of a module that they can import, or give multiprocessing_context='fork' or "
        "worker_method='thread'."
    )


class _Task:
    """One job. The user's code runs within a scope, so that our datasets in it draw for the pass."""

    def __init__(self, job: Job, finishing: Finishing, finisher: Finisher, *, seeds: bool) -> None:
        self._job, self._finishing, self._finisher, self._seeds = job, finishing, finisher, seeds
        self.listed: list[Any] = []
        self.map_ns = 0
        self._in_place: InPlace | None = None
        self._within: Any = None  # What `listed` counts in, if that may be a Subset.

    def receive(self, structure: Any, pool: Pool | None) -> Any:
        read = self._job.read
        values = pickle.loads(read) if isinstance(read, bytes) else read
        self._in_place = InPlace()
        batch = self._map_received(list(map(self._in_place.watched, values)), structure)
        for tensor in self._in_place.settle():
            if pool is not None:
                pool.give_back(tensor)
        return batch

    def _map_received(self, values: list[Any], structure: Any) -> Any:
        job = self._job
        columns = (each.tensors() if isinstance(each, Apart) else each for each in values)
        given: list[Any] = list(zip(*columns)) if self._finishing.batched else [values]
        if any(map(any, roles := [field.role for field in self._finishing.fields])):
            given = [with_roles(each, roles) for each in given]
        self.listed = job.indices
        scope = Scope(job.visit, self.listed, job.position)
        shown = [with_text(each, roles) for each in given] if any(role.text for role in roles) else given
        return scope.run(self._finish, scope, lambda at: nest(structure, shown[at]), len(given), given)

    def fetch(self, dataset: Any) -> Any:
        job = self._job
        indices, visit = job.indices, job.visit
        if not self._finishing.batched:
            several = is_index_list(indices)
            self.listed = list(check.plain(indices)) if several else [indices]
            scope = Scope(visit, self.listed, job.position)
            self._within = dataset

            def whole(_: int) -> Any:
                scope.at = None if several else 0
                return dataset[indices]

            return scope.run(self._finish, scope, whole, 1)
        # A Subset's own batch would hide which sample is being read.
        while getattr(getattr(dataset, "__getitems__", None), "__func__", None) is _SUBSET_BATCH:
            dataset, indices = dataset.dataset, [dataset.indices[index] for index in indices]
            visit = visit._replace(drawing=visit.drawing._replace(by_source=False))
        if getattr(dataset, "__getitems__", None):
            self.listed = list(check.plain(indices)) if isinstance(indices, Sized) else [None]
            scope = Scope(visit, self.listed, job.position)
            return scope.run(self._all_at_once, scope, dataset, indices)
        listed = self.listed = list(indices)
        scope = Scope(visit, listed, job.position)
        if self._finishing.map is None:
            return scope.run(self._one_by_one, scope, dataset)
        return scope.run(self._finish, scope, lambda at: dataset[listed[at]], len(listed))

    def _one_by_one(self, scope: Scope, dataset: Any) -> Any:
        samples = [dataset[index] for scope.at, index in enumerate(self.listed)]
        scope.at = None
        return self._finisher.collated(samples)

    def _all_at_once(self, scope: Scope, dataset: Any, indices: Iterable[Any]) -> Any:
        samples = dataset.__getitems__(indices)
        if self._finishing.map is None:
            return self._finisher.collated(samples)
        if not isinstance(samples, (list, tuple)) or len(samples) != len(self.listed):
            raise TypeError(
                "map needs single samples, and the dataset's __getitems__ gives no list of them. Use "
                "transform=."
            )
        return self._finish(scope, samples.__getitem__, len(samples))

    def _finish(self, scope: Scope, sample_at: Callable[[int], Any], count: int, given: Any = ()) -> Any:
        if self._finishing.map is None:
            return self._finisher.collated(sample_at(0))
        job, samples = self._job, []
        seeds = job.map_seeds or _native.map_seeds(
            [_number(self._within, index) for index in self.listed or [0]],
            job.visit.seed,
            job.visit.epoch,
            job.position,
        )
        for at in range(count):
            scope.at = at
            # Before it is read, so that a dataset's own draws too depend on the sample alone.
            if self._seeds:
                seed_for_sample(seeds[at])
            sample, elapsed = self._finisher.mapped(sample_at(at), seeds[at], at, given[at] if given else ())
            samples.append(sample)
            self.map_ns += elapsed
        scope.at = None
        return self._finisher.collated(
            samples if self._finishing.batched else samples[0], given, self._in_place
        )


def _number(dataset: Any, index: Any) -> int:
    """A sampler's other keys are told apart by their positions."""
    while type(dataset) is Subset:
        dataset, index = dataset.dataset, dataset.indices[index]
    try:
        return int(index.__index__()) % 2**63
    except (AttributeError, TypeError):
        return 0
