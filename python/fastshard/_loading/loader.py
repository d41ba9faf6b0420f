"""The drop-in replacement for torch's DataLoader."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, TypeVar

import torch
import torch.utils.data as torch_data
from torch.utils.data.dataloader import DataLoader as TorchDataLoader

from .._base import arguments as check
from .._data.batching import Batching, to_batching
from .._data.fields import GivenAugment
from .._data.native_data import find_native
from .._data.splits import refuse_split
from .._frameworks import ignite, lightning, ray, transformers
from .._frameworks.accelerate import AccelerateHooks
from .._frameworks.samplers import PlanBatchSampler, PlanSampler, find_plan, sampler_epoch, samplers_within
from .._monitoring.monitor import Monitor, Monitored
from .._monitoring.stats import LoaderStats
from .._sampling.cursor import Cursor
from .._sampling.order import Order, check_tail
from .._sampling.passes import Pass
from .._system import cuda, resources
from .._system.agreement import check_agreement
from .._system.ranks import Placement
from .._workers.finishing import Map
from .attributes import LoaderAttributes
from .explain import explain
from .fetcher_choice import FetcherChoice, handing_over, refuse_idle_batching
from .fetchers import Fetcher
from .iterator import LoaderIterator
from .native_loader import Settings, build_loader
from .options import (
    DELIVERY_OPTIONS,
    LATER_OPTIONS,
    Delivery,
    check_batching,
    refuse_with_iterable,
    refuse_with_sampler,
    worker_count,
)
from .per_process import PerProcess

if TYPE_CHECKING:  # With a default, a plain `DataLoader` is a complete annotation too.
    import typing_extensions

    _Batch_co = typing_extensions.TypeVar("_Batch_co", covariant=True, default=Any)
else:
    _Batch_co = TypeVar("_Batch_co", covariant=True)


def _default_workers(order: Order, delivery: dict[str, Any]) -> int:
    """On the native path."""
    if delivery["map"] is None:
        return resources.usable_cpus()
    if multiprocessing.current_process().daemon and delivery["worker_method"] != "thread":
        return 0  # As in a Pool, it may start no processes.
    placement = order.guess_placement()
    return resources.usable_cpus() if placement is None else resources.cpu_share(placement)


class DataLoader(LoaderAttributes, AccelerateHooks, Monitored, TorchDataLoader[_Batch_co]):
    """Order, partition, augmentation and prefetch. It takes every argument of torch's DataLoader.

    Each rank gets its own share of the samples, in exactly `len(loader)` batches. `num_workers` counts
    threads, by default and at most this rank's share of the CPUs; 0 works in the calling thread.
    `prefetch_factor` counts ready batches in all: by default 4, or 2 if they are over 64 MiB, and more if
    they are small or the threads many. docs/moving.md lists every difference from torch's loader.

    Args:
        seed: Decides order and augmentation, and must be the same on all ranks. By default it is drawn at
            first use from `generator` or torch's RNG in a single process, and is 0 across ranks.
        block_size: Shuffles this many samples together, read as 64 long runs from random places.
        augment: "d4", "flips", "hflip" or an Augment, or a list with one for each view.
        batching: Padded or Joined, for samples that differ in shape. Its budget replaces batch_size.
        tail: "exact" (the default), "drop" (as `drop_last=True`) or "pad" (full batches, by repeats).
        rank: With `world_size`, this process's share. By default from torch.distributed or the launcher.
        world_size: 1 reads everything, inside a distributed job too.
        device: Delivers batches there, copied ahead on a side stream. It also moves what lies in mappings,
            sequences, named tuples and dataclasses, and any object with `.to`.
        memory: Caps the buffers, as in "4GiB". By default half of this rank's share of the job's memory.
        device_memory: Makes the batches on that GPU, and keeps stored data there, within as much as "20GiB".
        map: `map(sample, rng)` makes each sample anew, in the workers, after `augment` and before collation.
            `num_workers` then counts those workers.
        worker_method: Where `map`, or a dataset that is not ours, runs: "multiprocessing" or "thread".
        transform: Makes the batch to deliver of each batch, after `collate_fn` and before pinning: in order,
            on a background thread, and up to two ahead unless an iterable dataset has a state of its own.
    """

    __module__ = "fastshard"
    _is_exiting = staticmethod(sys.is_finalizing)  # By then this module's globals may be gone.

    @ignite.ignoring_other_attributes
    def __init__(
        self,
        dataset: torch_data.Dataset[Any],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        seed: int | None = None,
        block_size: int | None = None,
        augment: GivenAugment = None,
        batching: Batching | None = None,
        tail: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        device: torch.device | str | int | None = None,
        memory: int | str | None = None,
        device_memory: int | str | None = None,
        map: Map | None = None,
        worker_method: str | None = None,
        transform: Callable[[Any], Any] | None = None,
    ) -> None:
        options: dict[str, Any] = {"shuffle": shuffle, "seed": seed, "block_size": block_size, "tail": tail}
        options.update(rank=rank, world_size=world_size, augment=augment, device=device, memory=memory)
        options.update(transform=transform, batching=batching, map=map, worker_method=worker_method)
        options.update(device_memory=device_memory)
        attributes = vars(self)
        # Frameworks rebuild a loader from the attributes that are named like its arguments.
        self._subclass_names = tuple(
            name for name, value in options.items() if value is None and hasattr(self, name)
        )
        attributes.update({name: options[name] for name in options if name not in self._subclass_names})
        self._threads = worker_count(num_workers)
        self._native = find_native(dataset) is not None
        if batch_size is not None:
            batch_size = check.integer(batch_size, "batch_size", 1)
        if prefetch_factor is not None:
            check.integer(prefetch_factor, "prefetch_factor", 1, 2**20)
        given = sampler if batch_sampler is None else batch_sampler
        iterable, plan = isinstance(dataset, torch_data.IterableDataset), find_plan(given)
        own = given is None and not iterable
        if iterable:
            refuse_with_iterable(options)
        elif not (own or plan is not None or isinstance(given, PlanBatchSampler)):
            refuse_with_sampler(options)
        delivery = {name: options[name] for name in (*DELIVERY_OPTIONS, *LATER_OPTIONS)}
        if plan is not None and dataset is plan.dataset:
            inherited = {"augment": plan.augment, **plan.workers}
            delivery.update({name: value for name, value in inherited.items() if delivery[name] is None})
        collation = to_batching(batching) or (
            plan._cursor.order.collation if plan is not None and dataset is plan.dataset else None
        )
        check_batching(
            collation,
            batch_size if batch_sampler is None else 1,
            native=self._native,
            follows_sampler=not own and plan is None,
        )
        planned_size = getattr(given, "batch_size", None) if batch_size is None or sampler is None else None
        order = Order(
            dataset,
            batch_size=planned_size or batch_size or 1,
            shuffle=own and bool(shuffle),
            block_size=block_size if own else None,
            tail=check_tail(tail, drop_last) if own else "exact",
            given_seed=seed,
            given_rank=rank,
            given_world_size=world_size,
            own=own,
            collation=collation,
        )
        self._cursor = Cursor(order, generator)
        processes: dict[str, Any] = {
            "num_workers": num_workers or 0,
            "multiprocessing_context": multiprocessing_context,
            "prefetch_factor": prefetch_factor,
            "persistent_workers": persistent_workers,
        }
        super().__init__(
            dataset,
            batch_size,
            None if own or plan is not None else shuffle,
            PlanSampler(self._cursor) if own else sampler,
            batch_sampler,
            collate_fn=collate_fn,
            pin_memory=pin_memory,
            drop_last=drop_last or (tail == "drop" and batch_size is not None and batch_sampler is None),
            timeout=timeout,
            worker_init_fn=worker_init_fn,
            generator=generator,
            pin_memory_device=pin_memory_device,
            **({} if self._native else processes),
        )
        # torch guards these against change once it has made them.
        attributes["in_order"] = in_order
        if own and batch_size is not None:
            attributes["batch_sampler"] = PlanBatchSampler(self.sampler, batch_size, self.drop_last)
        if self._native:
            attributes.update(persistent_workers=persistent_workers, prefetch_factor=prefetch_factor)
            self.num_workers = _default_workers(order, delivery) if num_workers is None else num_workers
            if self.num_workers:
                self.multiprocessing_context = multiprocessing_context
        self._finish(**delivery)
        self._check_early()

    @property
    def epoch(self) -> int:
        """The epoch of the pass under way, or else of the next one."""
        return self._cursor.epoch

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's epoch. Until this is first called, every pass advances it by itself."""
        transformers.take_trainer_seed(self._cursor.order)
        self._cursor.set_epoch(epoch)
        if self._cursor.order.own:
            return
        iterable = isinstance(self.dataset, torch_data.IterableDataset)
        holders = [self.sampler, *samplers_within(self._index_sampler)]
        for holder in {id(holder): holder for holder in ([self.dataset] if iterable else holders)}.values():
            if forward := getattr(holder, "set_epoch", None):
                forward(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last delivered batch: small, JSON-safe, and the same on every rank."""
        return self._cursor.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continues from a state, which may come from another world size or batch size."""
        self._cursor.load_state_dict(state)

    def stats(self) -> LoaderStats:
        """Speed, waiting time and memory so far, with a verdict on what limits training."""
        return self._monitor().stats()

    def explain(self) -> str:
        """Prints and returns how this loader is set up: rank, steps, threads, reader and memory."""
        text = explain(self._cursor, self._fetcher_choice().native_loader(), self.num_workers, self._delivery)
        print(text)
        return text

    def check_ranks(self) -> None:
        """Raises on every rank if any differs in files, seed, epoch or steps. All ranks must call it."""
        order, identity = self._cursor.order, asdict(self._cursor.identity())
        for name in ("fields", "corrections", "quoted"):  # Ranks may read other fields.
            del identity[name]
        facts = {"files": identity.pop("data"), **identity, "epoch": self.epoch, "steps": len(self)}
        if order.own:
            position = [list(progress) for progress in self._cursor.position().history]
            facts.update(batch_size=order.batch_size, tail=order.tail, position=position)
        check_agreement(facts, order.placement())

    def close(self) -> None:
        """Stops the threads and frees the buffers now. Iterating again starts them anew."""
        if not self._is_exiting():
            self._in_this_process().close()

    def __len__(self) -> int:
        if "_delivery" in vars(self) and not self._accelerate_prepared:
            self._measured_unprepared = True
        return super().__len__()

    def __iter__(self) -> Iterator[_Batch_co]:  # type: ignore[override]
        if type(self)._get_iterator is not TorchDataLoader._get_iterator:  # A subclass's own iterator.
            return super().__iter__()
        iterator = LoaderIterator(self)
        if isinstance(self.dataset, torch_data.IterableDataset) and not lightning.trainer_is_running():
            iterator.start()  # As under torch. Only the Trainer settles such a pass's epoch after iter().
        return iterator

    def check_worker_number_rationality(self) -> None:
        """Threads are capped, so torch's warning about too many is only for processes."""
        if not vars(self).get("_native") and vars(self).get("worker_method") != "thread":
            super().check_worker_number_rationality()  # type: ignore[no-untyped-call]

    def _check_early(self) -> None:
        """Raises now what would otherwise be raised at the first batch."""
        order, delivery = self._cursor.order, self._delivery
        placement = order.guess_placement() or Placement(0, 1, 0, 1, "a guess")
        refuse_idle_batching(self, order)
        refuse_split(self.dataset, samplers_within(self._index_sampler))
        if data := find_native(self.dataset):
            settings = Settings(
                delivery.augment, self._threads, memory=delivery.memory, **handing_over(self, delivery, data)
            )
            build_loader(data, order, placement, settings)

    def _target(self) -> torch.device | None:
        device = self._delivery.device or self._accelerate_device()
        return None if device is None or device.type == "cpu" else cuda.resolve(device)

    def _in_this_process(self, *, reopen: bool = False) -> PerProcess:
        if self._per_process.counters.pid != os.getpid() or (reopen and self._per_process.closed):
            self._per_process = PerProcess()
        return self._per_process

    def _monitor(self) -> Monitor:
        return self._in_this_process().monitor(self._cursor.order, self._target())

    def _fetcher_choice(self) -> FetcherChoice:
        data = find_native(self.dataset) if self._native else None  # Anew: a Subset may have been changed.
        if data is None:
            Delivery.of(**vars(self._delivery), dataset="other")
        held = self._in_this_process(reopen=True)
        rebuilt = self._planned is None and bool(self._cursors_within())
        return FetcherChoice(
            self, self._cursor, held, data, self._delivery, self._threads, self._target(), rebuilt
        )

    def _begin(self) -> Pass:
        """The next pass, in the epoch that a framework may have for it."""
        self._follow_replaced_sampler()
        cursor = self._cursor
        if not cursor.order.own and (epoch := lightning.training_epoch(self)) is not None:
            cursor.follow(epoch, anew=False)
        for rebuilt_from in self._cursors_within():
            ignite.follow_engine(self, rebuilt_from)
            cursor.imitate(rebuilt_from)
        given = not cursor.order.own and not self._cursors_within()
        if given and (epoch := sampler_epoch(self._index_sampler)) is not None:
            cursor.follow_sampler(epoch)
        # With a seed, the core has never taken from the RNG, and scripts' other draws depend on that.
        current = cursor.begin(draw=cursor.order.given_seed is None or not self._native)
        current.held_back = ray.batches_held_back() or lightning.batches_held_back(self)
        iterable = isinstance(self.dataset, torch_data.IterableDataset)
        if not cursor.order.own and (not iterable or self._IterableDataset_len_called is not None):
            with contextlib.suppress(TypeError, NotImplementedError):  # A sampler need not have a length.
                current.steps = len(self)
        return current

    def _start_pass(self) -> tuple[Pass, Fetcher]:
        current = self._begin()
        order, choice = self._cursor.order, self._fetcher_choice()
        order.announce(current.placement)
        if current.plan is not None:
            order.warn_of_repeats(current.plan)
        self._set_epoch_as_accelerate_would(current, self._index_sampler)
        fetcher = choice.fetcher(current)
        self._monitor()
        self._begin_pass(current, self._index_sampler)
        return current, fetcher
