"""The drop-in replacement for torch's DataLoader."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from typing import Any

import torch
import torch.utils.data as torch_data
from torch.utils.data._utils.pin_memory import pin_memory as pin_nested

from .._base import arguments as check
from .._base.sizes import parse_size
from .._data.fields import Augment, to_augment
from .._data.native_data import find_native
from .._frameworks.accelerate import AccelerateHooks
from .._frameworks.samplers import PlanBatchSampler, PlanSampler, is_planned
from .._monitoring.monitor import Monitor, Monitored
from .._monitoring.stats import LoaderStats
from .._sampling.cursor import Cursor, Pass
from .._sampling.indices import planned_batches
from .._sampling.order import Order, check_tail
from .._system import cuda, resources
from .._system.agreement import check_agreement
from .._system.ranks import Placement
from .explain import explain, network_warning
from .fetchers import Fetcher, MovingFetcher, PlanFetcher, SamplerFetcher, WorkerFetcher, packer
from .iterator import LoaderIterator
from .native_loader import NativeLoader, Settings, build_loader
from .per_process import PerProcess

_WORKER_OPTIONS = (
    *("num_workers", "collate_fn", "timeout", "worker_init_fn", "multiprocessing_context"),
    *("generator", "prefetch_factor", "persistent_workers", "pin_memory_device"),
)


class DataLoader(AccelerateHooks, Monitored, torch_data.DataLoader[Any]):
    """Order, partition, augmentation and prefetch. It takes every argument of torch's DataLoader.

    Each rank gets its own share of the samples, in exactly `len(loader)` batches. `num_workers` counts
    threads, by default and at most this rank's share of the CPUs; 0 works in the calling thread.

    Args:
        seed: Decides order and augmentation, and must be the same on all ranks. By default `generator`'s,
            else `torch.initial_seed()` in a single process and 0 across ranks.
        block_size: Shuffles this many samples together, read as 64 long runs from random places.
        augment: "d4", "flips", "hflip" or an Augment.
        tail: "exact" (the default), "drop" (as `drop_last=True`) or "pad" (full batches, by repeats).
        rank: With `world_size`, this process's share. By default from torch.distributed or the launcher.
        world_size: 1 reads everything, inside a distributed job too.
        device: Delivers batches there, copied ahead on a side stream.
        memory: Caps the buffers, as in "4GiB". By default half of this rank's share of the job's memory.
    """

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
        augment: Augment | str | None = None,
        tail: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        device: torch.device | str | int | None = None,
        memory: int | str | None = None,
    ) -> None:
        # Frameworks rebuild a loader from the attributes that are named like its arguments.
        self.shuffle, self.seed, self.block_size, self.augment, self.tail = (
            shuffle,
            seed,
            block_size,
            augment,
            tail,
        )
        self.rank, self.world_size, self.device, self.memory = rank, world_size, device, memory
        self._per_process = PerProcess()
        self._threads = None if num_workers is None else check.integer(num_workers, "num_workers", 0)
        self._streaming = isinstance(dataset, torch_data.IterableDataset)
        self._native = find_native(dataset) is not None
        self._custom_collate = (
            None if collate_fn in (torch_data.default_collate, torch_data.default_convert) else collate_fn
        )
        if batch_size is not None:
            batch_size = check.integer(batch_size, "batch_size", 1)
        if prefetch_factor is not None:
            check.integer(prefetch_factor, "prefetch_factor", 1, 2**20)
        given = sampler if batch_sampler is None else batch_sampler
        own = given is None and not self._streaming
        self._refuse_idle_options(given)
        self._cursor = Cursor(
            Order(
                dataset,
                batch_size=getattr(batch_sampler, "batch_size", None) or batch_size or 1,
                shuffle=own and bool(shuffle),
                block_size=block_size if own else None,
                tail=check_tail(tail, drop_last) if own else "exact",
                given_seed=generator.initial_seed() if seed is None and generator is not None else seed,
                given_rank=rank,
                given_world_size=world_size,
                own=own,
            )
        )
        processes: dict[str, Any] = {
            "num_workers": num_workers or 0,
            "multiprocessing_context": multiprocessing_context,
            "prefetch_factor": prefetch_factor,
            "persistent_workers": persistent_workers,
        }
        super().__init__(
            dataset,
            batch_size,
            None if own else shuffle,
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
        attributes = vars(self)
        attributes["in_order"] = in_order
        if own and batch_size is not None:
            attributes["batch_sampler"] = PlanBatchSampler(self.sampler, batch_size, self.drop_last)
        if self._native:
            attributes.update(persistent_workers=persistent_workers, prefetch_factor=prefetch_factor)
            self.num_workers = resources.usable_cpus() if num_workers is None else num_workers
        if own:  # Fabric's wrapper copies only the attributes, and saves whatever has these.
            for name in ("state_dict", "load_state_dict"):
                if getattr(type(self), name) is getattr(DataLoader, name):
                    attributes[name] = getattr(self._cursor, name)
        self._check_early()

    @property
    def epoch(self) -> int:
        """The epoch of the pass under way, or else of the next one."""
        return self._cursor.epoch

    def set_epoch(self, epoch: int) -> None:
        """Chooses the next pass's epoch. Until this is first called, every pass advances it by itself."""
        self._cursor.set_epoch(epoch)
        if self._cursor.order.own:
            return
        inner = getattr(self.batch_sampler, "sampler", None)
        holders = [self.dataset] if self._streaming else [self.sampler, self.batch_sampler, inner]
        for holder in {id(holder): holder for holder in holders}.values():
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
        text = explain(self._cursor, self._native_loader(self._cursor.order.placement()), self.num_workers)
        print(text)
        return text

    def check_ranks(self) -> None:
        """Raises on every rank if any differs in files, seed, epoch or steps. All ranks must call it."""
        order, identity = self._cursor.order, asdict(self._cursor.identity())
        facts = {"files": identity.pop("data"), **identity, "epoch": self.epoch, "steps": len(self)}
        if order.own:
            position = [list(progress) for progress in self._cursor.position().history]
            facts.update(batch_size=order.batch_size, tail=order.tail, position=position)
        check_agreement(facts, order.placement())

    def close(self) -> None:
        """Stops the threads and frees the buffers now. Iterating again starts them anew."""
        self._in_this_process().close()

    def __len__(self) -> int:
        order = self._cursor.order
        return order.steps(order.placement()) if order.own else super().__len__()

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return super().__iter__() if self._streaming else LoaderIterator(self)

    def check_worker_number_rationality(self) -> None:
        """torch's warning about too many processes comes from the loader that starts them, if any."""

    def _refuse_idle_options(self, given_sampler: Any) -> None:
        def refuse(names: Iterable[str], reason: str) -> None:
            for name in names:
                if getattr(self, name) is not None:
                    raise ValueError(f"{name} cannot be used {reason}")

        if self._streaming:
            refuse(
                ("seed", "block_size", "augment", "tail", "rank", "world_size", "device", "memory"),
                "with an iterable dataset, which makes its own order and batches. Remove it.",
            )
        if not self._native:
            refuse(
                ["memory"] + ["augment"] * (to_augment(self.augment) != Augment()),
                "with this dataset, which torch's workers fetch. It needs a fastshard.Dataset, or a Subset "
                "or ConcatDataset of like ones, with no __getitem__ of its own.",
            )
        if given_sampler is not None and not is_planned(given_sampler):
            refuse(
                ["block_size"] + ["tail"] * (self.tail == "pad"),
                "with a sampler, which is followed exactly. Remove one of the two.",
            )

    def _check_early(self) -> None:
        """Raises now what would otherwise be raised at the first batch."""
        order = self._cursor.order
        settings = Settings(to_augment(self.augment), self._threads, memory=self._memory())
        if self.device is not None:
            cuda.check_device(self.device)
        placement = order.guess_placement() or Placement(0, 1, 0, 1, "a guess")
        if order.own:
            order.steps(placement)
        if data := find_native(self.dataset):
            build_loader(data, order, placement, settings)

    def _memory(self) -> int | None:
        return None if self.memory is None else parse_size(self.memory, "memory")

    def _target(self) -> torch.device | None:
        device = self._accelerate_device() if self.device is None else torch.device(self.device)
        return None if device is None or device.type == "cpu" else cuda.resolve(device)

    def _pins(self, device: torch.device | None) -> bool:
        return (bool(self.pin_memory) or (device is not None and device.type == "cuda")) and cuda.can_pin()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _per_process=PerProcess())

    def _in_this_process(self, *, reopen: bool = False) -> PerProcess:
        if self._per_process.counters.pid != os.getpid() or (reopen and self._per_process.closed):
            self._per_process = PerProcess()
        return self._per_process

    def _native_loader(self, placement: Placement) -> NativeLoader | None:
        data = find_native(self.dataset) if self._native else None  # Anew: a Subset's indices may change.
        if data is None:
            return None
        held, order = self._in_this_process(reopen=True), self._cursor.order
        # A given collate_fn works on the CPU, so its results are pinned and moved afterwards.
        device = self._target() if self._custom_collate is None else None
        settings = Settings(
            to_augment(self.augment),
            self._threads,
            self.prefetch_factor,
            self._memory(),
            float(self.timeout),
            self._custom_collate is None and self._pins(device),
            device,
        )
        if held.native is None or held.native.key != NativeLoader.key_for(data, order, placement, settings):
            self._cursor.fingerprint = None
            held.native = NativeLoader(data, order, placement, settings, held.counters.meter)
            held.counters.loader = held.native.loader
            if warning := network_warning(self._cursor, held.native):
                check.warn(warning)
        return held.native

    def _monitor(self) -> Monitor:
        held = self._in_this_process()
        if held.monitor is None:
            held.monitor = Monitor(held.counters, self._cursor.order.placement(), self._target())
        return held.monitor

    def _start_pass(self) -> tuple[Pass, Fetcher]:
        order, current = self._cursor.order, self._cursor.upcoming()
        order.announce(current.placement)
        self._in_this_process(reopen=True)
        native = self._native_loader(current.placement)
        self._monitor()
        remainder = -1
        if current.plan is not None:
            order.warn_of_repeats(current.plan)
            if order.tail == "pad" and current.plan.repeated:
                remainder = current.placement.world_size * order.batch_size - current.plan.repeated
        elif not order.own:
            with contextlib.suppress(TypeError, NotImplementedError):  # A sampler need not have a length.
                current.steps = len(self)
        fetcher = self._worker_fetcher(current) if native is None else self._native_fetcher(native, current)
        if native is None or self._custom_collate is not None:
            device = self._target()
            pin = pin_nested if native is not None and self._pins(device) else None
            fetcher = MovingFetcher(fetcher, pin, device) if pin or device else fetcher
        self._begin_pass(remainder)
        return current, fetcher

    def _given_batches(self) -> Iterable[Any]:
        return ([index] for index in self.sampler) if self.batch_sampler is None else self.batch_sampler

    def _native_fetcher(self, native: NativeLoader, current: Pass) -> Fetcher:
        order = self._cursor.order
        pack = packer(
            native.data.parts[0].structure, self._custom_collate, batched=self.batch_sampler is not None
        )
        if order.own:
            same_each_epoch = not order.shuffle and not native.loader.describe()["random"]
            return PlanFetcher(native, current, pack, any_epoch=same_each_epoch)
        rebuilt = is_planned(self.batch_sampler) or is_planned(self.sampler)
        return SamplerFetcher(native, current, pack, self._given_batches(), vary_repeats=not rebuilt)

    def _worker_fetcher(self, current: Pass) -> Fetcher:
        held, batched = self._per_process, self.batch_sampler is not None
        if held.torch_loader is None:
            options = {name: getattr(self, name) for name in _WORKER_OPTIONS}
            options.update(
                {"batch_sampler": held.pass_sampler}
                if batched
                else {"sampler": held.pass_sampler, "batch_size": None}
            )
            held.torch_loader = torch_data.DataLoader(
                self.dataset, pin_memory=self._pins(self._target()), **options
            )
        if self._cursor.order.own:
            batches = functools.partial(planned_batches, self._cursor, current, native=False)
            return WorkerFetcher(held.torch_loader, held.pass_sampler, batches, batched=batched)
        return WorkerFetcher(
            held.torch_loader,
            held.pass_sampler,
            lambda: itertools.islice(self._given_batches(), current.step, None),
            batched=batched,
        )

    def _report_pass(self) -> None:
        self._monitor().end_pass()
        for part in self._per_process.native.data.parts if self._per_process.native else ():
            part.warn_if_staging_failed()
