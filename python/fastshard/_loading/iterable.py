"""Whole batches for torch's own DataLoader."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import asdict, astuple, replace
from typing import Any

import torch
import torch.utils.data

from .._base import arguments as check
from .._base.assignment import refuse_idle_assignment
from .._data.batching import Batching, to_batching
from .._data.fields import GivenAugment, to_augment
from .._data.mixes import describe_weights
from .._data.native_data import NativeData, find_native, follow_edits
from .._data.splits import refuse_split
from .._data.structure import nest
from .._files.reading import default_memory
from .._frameworks import accelerate
from .._sampling import worker_state
from .._sampling.identity import with_content
from .._sampling.order import Group, Order, check_tail
from .._sampling.seeds import EXACT_IN_JSON, draw_seed
from .._sampling.shared_epoch import SharedEpoch
from .._sampling.state import Identity
from .._sampling.worker_state import WorkerPosition
from .._system.ranks import Placement, torch_distributed
from .explain import warnings_for
from .native_loader import Settings, build_loader
from .options import check_batching
from .tensor_stream import WRAPPERS

_PICKLE_VERSION = 1
_OWN_ATTRIBUTES = ("_augment", "_order", "_epoch", "_told", "_loaded", "_running")


class IterableDataset(torch.utils.data.IterableDataset[Any]):
    """Yields whole batches, for `torch.utils.data.DataLoader(batch_size=None)`.

    They are partitioned by rank and then by worker, with the steps and coverage of fastshard.DataLoader,
    whose arguments these are. `set_epoch` reaches persistent workers, forked or spawned.
    With `block_size` and several workers the batches come in another order, since each worker reads blocks
    of its own.

    Its state is the same on all ranks. In mid-epoch it needs the same world size, batch size and workers.
    Asked directly while torch's workers are reading it, it raises, as only they know where they are.
    """

    __module__ = "fastshard"
    _told: tuple[int, Placement | None, bool, bool] | None = None  # What a spawned worker cannot find out.
    _loaded: WorkerPosition | None = None  # Until a pass uses it.
    _running: tuple[Identity, WorkerPosition] | None = None

    def __init__(
        self,
        dataset: torch.utils.data.Dataset[Any],
        batch_size: int = 1,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        block_size: int | None = None,
        augment: GivenAugment = None,
        batching: Batching | None = None,
        tail: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        self.dataset = dataset
        self._augment = to_augment(augment)
        self._order = Order(
            dataset,
            batch_size,
            bool(shuffle),
            block_size,
            check_tail(tail),
            seed,
            rank,
            world_size,
            collation=to_batching(batching),
            augment=self._augment,
        )
        check_batching(batching, batch_size, native=True, follows_sampler=False)
        self._epoch = SharedEpoch()
        refuse_split(dataset)
        placement = self._order.guess_placement() or Placement(0, 1, 0, 1, "a guess")
        build_loader(self._data(), self._order, placement, Settings(self._augment, threads=0))

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "dataset":
            refuse_idle_assignment(self, name)
        elif "_order" in vars(self):
            self._order = replace(self._order, dataset=value)
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        placement = self._order.guess_placement()
        return {
            "_pickle_version": _PICKLE_VERSION,
            "attributes": {name: value for name, value in vars(self).items() if name not in _OWN_ATTRIBUTES},
            "augment": self._augment,
            "order": self._order.stored(),
            "epoch": self._epoch.stored(),
            "loaded": self._loaded and asdict(self._loaded),
            # A spawned worker has no process group to ask, and no frames of Accelerate's.
            "placement": placement and astuple(placement),
            "must_agree": placement is not None
            and self._placed_order(settle_seed=False)[0].must_agree(placement),
            "dealt_out": accelerate.deals_out_batches(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_pickle_version" not in state:  # 0.1.0 pickled the attributes themselves.
            vars(self).update(state)
            self._told = os.getpid(), vars(self).pop("_parent_placement", None), False, False
            vars(self).pop("_unpickled_in", None)
            return
        check.pickle_version(state["_pickle_version"], _PICKLE_VERSION, "IterableDataset")
        vars(self).update(state["attributes"])
        self._augment, self._order = state["augment"], Order(**state["order"])
        self._epoch = SharedEpoch(state["epoch"])
        self._loaded = state["loaded"] and WorkerPosition(**state["loaded"])
        placement = state["placement"] and Placement(*state["placement"])
        self._told = os.getpid(), placement, state["must_agree"], state["dealt_out"]

    @property
    def epoch(self) -> int:
        """The epoch of the next pass."""
        return loaded.epoch if (loaded := self._still_loaded()) else self._epoch.get()

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's epoch. Until this is first called, every pass advances it by itself."""
        self._loaded = self._still_loaded()
        self._epoch.set(epoch)
        if self._loaded is not None and self._loaded.epoch != epoch:
            if self._loaded.steps:
                check.warn(f"set_epoch({epoch}) discards the position loaded for epoch {self._loaded.epoch}.")
            self._loaded = None
        if self._running is not None and self._running[1].epoch != epoch:
            self._running = None

    def state_dict(self) -> dict[str, Any]:
        """This copy's position. fastshard's and torchdata's loaders collect one from each worker."""
        if self._epoch.in_workers and torch.utils.data.get_worker_info() is None:
            raise RuntimeError(
                "This dataset is in the middle of a pass in worker processes, and only they know where. Use "
                "the state_dict of fastshard.DataLoader or torchdata's StatefulDataLoader, or call set_epoch."
            )
        if self._running is not None:
            return worker_state.to_dict(*self._running)
        order, placement = self._placed_order(settle_seed=True)
        position = self._still_loaded() or self._start_of(self._epoch.get(), placement)
        return worker_state.to_dict(self._identity(order, placement), position)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The next pass of this copy continues from there."""
        order, placement = self._placed_order(settle_seed=False)
        ours = self._start_of(0, placement)
        seed, position = worker_state.load(state, self._identity(order, placement), ours, order.given_seed)
        self._epoch.seed, self._loaded, self._running = seed, position, None
        if torch.utils.data.get_worker_info() is None:
            self._epoch.in_workers = False
            self._epoch.seek(position.epoch, None)
        else:
            self._epoch.seek(position.epoch, ours.worker)

    def __len__(self) -> int:
        order, placement = self._placed_order(settle_seed=False)
        return order.steps(placement)

    def __iter__(self) -> Iterator[Any]:
        if torch.utils.data.get_worker_info() is None:
            self._running, self._epoch.in_workers = None, False
            return self._batches_when_asked()
        # Now rather than at the first batch, which not every worker of an abandoned pass gets to.
        return self._batches(*self._begin(), in_worker=True)

    def _state_before_pass(self) -> dict[str, Any]:
        self._running, self._epoch.in_workers = None, False
        return self.state_dict()

    def _still_loaded(self) -> WorkerPosition | None:
        """Workers use up a position in copies of their own, and each pass copies this one anew."""
        info, loaded = torch.utils.data.get_worker_info(), self._loaded
        return loaded if loaded and self._epoch.is_at(loaded.epoch, info.id if info else 0) else None

    def _batches_when_asked(self) -> Iterator[Any]:
        order, placement, position = self._begin()
        yield from self._batches(order, placement, position, in_worker=False)
        if self._running is not None and self._running[1] is position:
            self._running = None

    def _begin(self) -> tuple[Order, Placement, WorkerPosition]:
        follow_edits(self.dataset)
        self._order.budget(afresh=True)
        order, placement = self._placed_order(settle_seed=True)
        position, loaded, self._loaded = self._start_of(0, placement), self._still_loaded(), None
        if loaded is not None and loaded.steps:
            worker_state.require_same_share(loaded, position)
            position.steps = loaded.steps
        position.epoch = self._epoch.take(position.worker, position.workers, loaded.epoch if loaded else None)
        if position.worker == 0 and torch.utils.data.get_worker_info() is not None:
            self._epoch.in_workers = True
        self._running = self._identity(order, placement), position
        return order, placement, position

    def _start_of(self, epoch: int, placement: Placement) -> WorkerPosition:
        info = torch.utils.data.get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        return WorkerPosition(epoch, 0, worker, workers, *self._order.batching(placement))

    def _placed_order(self, *, settle_seed: bool) -> tuple[Order, Placement]:
        order, info = self._order, torch.utils.data.get_worker_info()
        told = self._told if info and self._told and self._told[0] == os.getpid() else (0, None, False, False)
        _, placement, must_agree, dealt_out = told
        if dealt_out or accelerate.deals_out_batches():
            if (order.given_world_size or 1) > 1:
                raise ValueError(
                    "Accelerate shares out an iterable dataset by itself, so this one would be sharded "
                    "twice. Give it world_size=1, or leave its loader out of prepare()."
                )
            order = replace(order, given_rank=None, given_world_size=None)
            order.join(Group(0, 1, "Accelerate"), 1)
            must_agree |= torch_distributed() is not None
            placement = None
        placement = placement or order.placement()
        order.in_lockstep |= must_agree
        if order.given_seed is None and self._epoch.seed is not None:
            order.restored_seed = self._epoch.seed
        elif settle_seed and order.lacks_seed(placement):
            # torch has drawn the workers' base seed from the RNG, and all of them know it.
            seed = (info.seed - info.id) % EXACT_IN_JSON if info else draw_seed(None)
            order.restored_seed = self._epoch.seed = seed
        return order, placement

    def _identity(self, order: Order, placement: Placement) -> Identity:
        collection = self._data().collection
        fingerprint = f"{collection.fingerprint():016x}"
        seed, weights = order.seed(placement), describe_weights(self.dataset)
        known = Identity(len(collection), fingerprint, seed, order.shuffle, order.block_size, True, weights)
        return with_content(known, order)

    def _data(self) -> NativeData:
        data = find_native(self.dataset)
        if data is None:
            raise TypeError(
                "dataset must be a fastshard.Dataset, or a Subset or ConcatDataset of like ones, or a Mix or "
                f"Weighted of those, with no __getitem__ of its own; got {type(self.dataset).__name__}. "
                "fastshard.DataLoader takes any dataset."
            )
        data.leaves[0].refuse_text("Unlike fastshard.DataLoader, an IterableDataset gives only")
        return data

    def _batches(
        self, order: Order, placement: Placement, position: WorkerPosition, *, in_worker: bool
    ) -> Iterator[Any]:
        data, plan = self._data(), order.plan(placement, position.epoch)
        worker, workers = position.worker, position.workers
        if worker == 0:
            order.announce(placement)
            order.warn_of_repeats(plan)
            for warning in warnings_for(order, data) if position.epoch == 0 else ():
                check.warn(warning)
        if order.block_size:  # A run of steps each, so that no two workers read the same block.
            steps = range(worker * plan.steps // workers, (worker + 1) * plan.steps // workers)
        else:  # In turn, as torch collects them, which gives the order of fastshard.DataLoader.
            steps = range(worker, plan.steps, workers)
        if steps := steps[position.steps :]:
            memory = default_memory(placement.local_size * workers)
            settings = Settings(self._augment, 1 if in_worker else None, 2, memory)
            loader = build_loader(data, order, placement, settings)
            stream = loader.start(
                plan, first_step=steps.start, end_step=steps.stop, step_stride=steps.step, **WRAPPERS
            )
            structure = data.leaves[0].structure
            try:
                while batch := stream.next(True):
                    tensors = nest(structure, batch[1], list)
                    position.steps += 1
                    yield tensors
            finally:
                stream.close()
        if worker == 0:
            self._epoch.in_workers = False
        for leaf in data.leaves:
            leaf.warn_after_pass()
