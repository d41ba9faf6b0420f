"""Fetches an iterable dataset with torch's own loader, and keeps what it takes to resume it."""

from __future__ import annotations

import contextlib
import inspect
import math
import pickle
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch.utils.data
from torch.utils.data.dataloader import DataLoader as TorchDataLoader

from .._base import arguments as check
from .._data.visits import Scope, Visit
from .._sampling.cursor import Cursor
from .._sampling.indices import visit_of
from .._sampling.passes import Pass
from .._sampling.state import Snapshot, Streaming
from .._workers.starting import LastingScope, WorkerStart, unchanged
from .._workers.streaming import StreamFinisher
from .iterable import IterableDataset
from .torch_fetcher import is_timeout, keep_from_children, seeded_generator


def has_state(dataset: Any) -> bool:
    """Whether it has state_dict and load_state_dict in their usual form."""
    try:
        inspect.signature(dataset.state_dict).bind()
        inspect.signature(dataset.load_state_dict).bind({})
    except (AttributeError, TypeError, ValueError):
        return False
    return True


class _Snapshotting(torch.utils.data.IterableDataset[Any]):
    """Yields each batch with its worker and that copy's state, since workers run ahead of the loop."""

    def __init__(self, loader: TorchDataLoader[Any], collate: Any, restore: Streaming | None) -> None:
        self.dataset: Any = loader.dataset
        self._collate, self._restore = collate, restore
        self._size, self._drop_last = loader.batch_size, loader.drop_last

    def __iter__(self) -> Iterator[Any]:
        info = torch.utils.data.get_worker_info()
        self._worker, self._ran_out = info.id if info else 0, False
        restore, self._restore = self._restore, None
        snapshot = restore.snapshots[self._worker] if restore else Snapshot()
        last = restore.last_worker if restore else None
        self._waits = last is not None and info is not None and self._worker <= last < info.num_workers - 1
        if isinstance(self._collate, StreamFinisher):
            self._collate.go_on_from(snapshot.mapped * (self._size or 1))
        # An iterator's __iter__ may start it afresh, and any other dataset's reads what was loaded.
        items = iter(self.dataset) if isinstance(self.dataset, Iterator) else None
        if snapshot.pickled is not None:
            self.dataset.load_state_dict(pickle.loads(snapshot.pickled))
        self._items = iter(self.dataset) if items is None else items
        for _ in range(snapshot.passes_since):  # It may count an epoch as it ends one.
            self._take()
            self._items = iter(self.dataset)
        if snapshot.ran_out:
            self._take()
            self._ran_out = True
        return self

    def _take(self) -> list[Any]:
        items: list[Any] = []
        with contextlib.suppress(StopIteration):  # Not islice, whose iter() may start the dataset afresh.
            while len(items) < (self._size or 1):
                items.append(next(self._items))
        return items

    def __next__(self) -> tuple[int, bytes | None, bool, Any]:
        if self._waits:  # torch asks worker 0 first, and it is not yet this one's turn.
            self._waits = False
            return -1, None, False, None
        items = [] if self._ran_out else self._take()
        self._ran_out = len(items) < (self._size or 1)
        if not items or (self._ran_out and self._drop_last):
            raise StopIteration
        batch, pickled = self._collate(items if self._size else items[0]), None
        with contextlib.suppress(Exception):  # A script that never saves must not fail over it.
            pickled = None if self._ran_out else pickle.dumps(self.dataset.state_dict())
        return self._worker, pickled, self._ran_out, batch


def _make_torch_loader(
    loader: TorchDataLoader[Any], options: dict[str, Any], restore: Streaming | None, visit: Visit
) -> TorchDataLoader[Any]:
    stateful = has_state(loader.dataset)
    scope = LastingScope(visit) if options["persistent_workers"] else Scope(visit, None)
    options = {
        **options,
        "worker_init_fn": WorkerStart(options["worker_init_fn"], wrapped=stateful, scope=scope),
    }
    if not stateful:
        return TorchDataLoader(loader.dataset, loader.batch_size, drop_last=loader.drop_last, **options)
    return TorchDataLoader(
        _Snapshotting(loader, options["collate_fn"], restore), None, **{**options, "collate_fn": unchanged}
    )


def _to_restore(loader: TorchDataLoader[Any], cursor: Cursor, current: Pass) -> Streaming | None:
    """The loaded snapshots that the dataset's copies are to start from. Otherwise batches are skipped."""
    saved, workers = cursor.streaming, loader.num_workers
    if saved is None or not cursor.streaming_loaded:
        return None
    if saved.workers != workers and current.step:
        raise ValueError(
            f"This state is from the middle of a pass with num_workers={saved.workers}, and the loader has "
            f"{workers}. Each worker has its own copy of an iterable dataset, so use as many to resume."
        )
    # Another rank's snapshots would give this one that rank's samples. Ours hold no rank.
    ours = isinstance(loader.dataset, IterableDataset)
    fits = ours or saved.rank == current.placement.rank
    if not (fits and saved.snapshots and saved.workers == workers and has_state(loader.dataset)):
        return None
    if current.step:
        return saved
    return saved.for_next_pass() if ours or loader.persistent_workers or not workers else None


class IterableFetcher:
    cold = True

    def __init__(
        self,
        loader: TorchDataLoader[Any],
        cursor: Cursor,
        current: Pass,
        options: dict[str, Any],
        seed: int,
        kept: TorchDataLoader[Any] | None,
    ) -> None:
        self._cursor, self._pass, self._stateful = cursor, current, has_state(loader.dataset)
        self._maps = isinstance(options["collate_fn"], StreamFinisher)
        restore, workers = _to_restore(loader, cursor, current), loader.num_workers
        # Copies that outlive a pass carry their state into the next, and the others start afresh.
        lasting = None if cursor.streaming_loaded or (workers and not loader.persistent_workers) else kept
        visit = visit_of(cursor.order, current)
        self.torch_loader = (
            _make_torch_loader(loader, options, restore, visit) if lasting is None else lasting
        )
        self._scope = None if workers else Scope(visit, None)
        self._later_scope = Scope(visit, None)
        start: Any = self.torch_loader.worker_init_fn
        if isinstance(start.scope, LastingScope):
            start.scope.epoch.value = visit.epoch
        self._fetched: tuple[int, tuple[Any, int] | None] | None = None
        self.torch_loader._IterableDataset_len_called = loader._IterableDataset_len_called
        self.torch_loader.generator = seeded_generator(seed)
        rank, first = current.placement.rank, Snapshot()
        if restore is not None:
            self._streaming = replace(restore, rank=rank)
        elif isinstance(loader.dataset, IterableDataset):
            first = Snapshot(pickle.dumps(loader.dataset._state_before_pass()))
            self._streaming = Streaming(rank, workers, (first,) * max(workers, 1))
        elif lasting is not None and cursor.streaming:
            self._streaming = cursor.streaming.for_next_pass()
        else:
            self._streaming = Streaming(rank, workers, (first,) * (max(workers, 1) * self._stateful))
        self.torch_iterator: Any = self._call(iter, self.torch_loader)
        keep_from_children(self.torch_iterator)
        if current.step and restore is None:
            check.warn(
                f"The loader skips {current.step} batches to resume, which is right only if the dataset "
                "repeats them. With state_dict and load_state_dict of its own, and this rank's own state, "
                "it would go straight there."
            )
            for _ in range(current.step):
                if self._fetch() is None:
                    break
        current.streaming[current.step] = self._streaming

    def next(self) -> tuple[Any, int] | None:
        current = self._pass
        if self._fetched is None or self._fetched[0] != current.step:  # Else Ctrl-C kept it from the loop.
            self._fetched = None
            self._fetched = current.step, self._fetch()
        item = self._fetched[1]
        if item is not None and self._stateful:
            current.streaming[current.step + 1] = self._cursor.streaming = self._streaming
            if len(current.streaming) > current.held_back + 2:
                del current.streaming[min(current.streaming)]
        return item

    def scope(self) -> Scope:
        return self._later_scope

    def _call(self, function: Any, argument: Any) -> Any:
        return function(argument) if self._scope is None else self._scope.run(function, argument)

    def _fetch(self) -> tuple[Any, int] | None:
        while True:
            try:
                item = self._call(next, self.torch_iterator)
            except StopIteration:
                return None
            if not self._stateful:
                return item, self._pass.batching[1]
            worker, pickled, ran_out, batch = item
            if worker >= 0:
                self._note(worker, pickled, ran_out=ran_out)
                return batch, self._pass.batching[1]

    def _note(self, worker: int, pickled: bytes | None, *, ran_out: bool) -> None:
        snapshots = list(self._streaming.snapshots)
        if snapshots and (pickled or ran_out):
            last = snapshots[worker]
            snapshots[worker] = (
                last._replace(ran_out=True) if ran_out else Snapshot(pickled, mapped=last.mapped + self._maps)
            )
        else:  # Without all of them, a resume skips batches instead.
            snapshots = []
        self._streaming = replace(self._streaming, snapshots=tuple(snapshots), last_worker=worker)

    def retries(self, error: Exception) -> float:
        return math.inf if is_timeout(error) else 0

    def close(self) -> None:
        """torch's iterator stops its workers by itself, when it ends or is dropped with this."""
