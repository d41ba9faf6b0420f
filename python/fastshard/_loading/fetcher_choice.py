"""Chooses a pass's fetcher, from the loader's attributes as they are when the pass begins."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.utils.data
from torch.utils.data._utils.pin_memory import pin_memory as pin_nested
from torch.utils.data.dataloader import DataLoader as TorchDataLoader

from .._data.native_data import NativeData
from .._data.packed import refuse_loss_of_offsets
from .._frameworks.samplers import PlanSampler
from .._sampling.cursor import Cursor
from .._sampling.indices import GivenBatches, visit_of
from .._sampling.order import Order
from .._sampling.passes import Pass
from .._system import cuda
from .._workers.padding import TextCollator, leaves
from .fetchers import Collate, Fetcher, PlanFetcher, SamplerFetcher, ScopedFetcher, checked_batch
from .iterable_fetcher import has_state
from .moving import MovingFetcher
from .native_loader import NativeLoader, Settings
from .options import Delivery
from .per_process import PerProcess
from .transforming import TransformingFetcher
from .worker_choice import WorkerChoice, jobs_in_flight, place_of


def refuse_idle_batching(loader: TorchDataLoader[Any], order: Order) -> None:
    if order.collation is not None and order.collation.budget is None and _has_collate_fn(loader):
        raise ValueError(
            "A collate_fn gets the samples as they are, so batching without a budget would do nothing. "
            "Remove one of the two, or change the finished batch with transform=."
        )


def _has_collate_fn(loader: TorchDataLoader[Any]) -> bool:
    return loader.batch_sampler is not None and loader.collate_fn is not torch.utils.data.default_collate


def _refuse_for_gpu(loader: TorchDataLoader[Any], data: NativeData) -> None:
    utils = torch.utils.data
    if loader.collate_fn not in (utils.default_collate, utils.default_convert):
        raise ValueError(
            "collate_fn cannot be used with device_memory: the GPU makes whole batches. Remove one of the "
            "two, and for samples of unequal shape give batching=Padded() or Joined()."
        )
    if data.leaves[0].has_text:
        raise ValueError("device_memory cannot be used with a field of text, which no GPU holds. Remove one.")


def handing_over(loader: TorchDataLoader[Any], delivery: Delivery, data: NativeData) -> dict[str, Any]:
    """The Settings that say who gets the core's samples, and how those of unequal shape may meet."""
    batched, maps = loader.batch_sampler is not None, delivery.map is not None
    if _has_collate_fn(loader):
        refuse_loss_of_offsets(data, loader.collate_fn)
    if delivery.device_memory is not None:
        _refuse_for_gpu(loader, data)
    return {
        "device_memory": delivery.device_memory,
        "any_batch_size": loader.batch_size is None and not isinstance(loader.sampler, PlanSampler),
        "apart": _has_collate_fn(loader) or (batched and (maps or data.leaves[0].has_text)),
        "may_meet_unequal": batched and loader.batch_size is not None,  # A batch sampler may keep them apart.
        "for_workers": maps,
        "shared": maps and place_of(loader, delivery) == "process",
        "with_workers": (jobs_in_flight(loader) + 1) * maps,
    }


@dataclass(frozen=True)
class FetcherChoice:
    loader: TorchDataLoader[Any]
    cursor: Cursor
    held: PerProcess
    data: NativeData | None  # None for a dataset that torch's loader fetches.
    delivery: Delivery
    threads: int | None
    device: torch.device | None
    rebuilt: bool  # Whether a pass of the given sampler is an epoch of another fastshard loader.

    @property
    def _batched(self) -> bool:
        return self.loader.batch_sampler is not None

    @property
    def _collate(self) -> Collate | None:
        default = torch.utils.data.default_collate if self._batched else torch.utils.data.default_convert
        if self.loader.collate_fn is not default:
            return self.loader.collate_fn
        if self.data is None or not (leaf := self.data.leaves[0]).has_text:
            return None
        text = {path for path, at in leaves(leaf.structure) if leaf.roles[at].text}
        return TextCollator(self.cursor.order.collation, text) if self._batched else default

    @property
    def _pins(self) -> bool:
        to_gpu = self.device is not None and self.device.type == "cuda"
        return (bool(self.loader.pin_memory) or to_gpu) and cuda.can_pin()

    def native_loader(self) -> NativeLoader | None:
        if self.data is None:
            return None
        # The user's own code works on the CPU, so its results are pinned and moved afterwards.
        maps = self.delivery.map is not None
        direct = self._collate is None and self.delivery.transform is None and not maps
        settings = Settings(
            self.delivery.augment,
            self.threads,
            None if maps else self.loader.prefetch_factor,
            self.delivery.memory,
            float(self.loader.timeout),
            direct and self._pins and self.delivery.device_memory is None,
            self.device if direct else None,
            **handing_over(self.loader, self.delivery, self.data),
        )
        return self.held.native_loader(self.data, self.cursor, settings)

    def fetcher(self, current: Pass) -> Fetcher:
        refuse_idle_batching(self.loader, self.cursor.order)
        native, transform, dataset = self.native_loader(), self.delivery.transform, self.loader.dataset
        iterable = isinstance(dataset, torch.utils.data.IterableDataset)
        by_workers = native is None or native.settings.for_workers
        torch_pins = by_workers and transform is None and place_of(self.loader, self.delivery) != "thread"
        workers = WorkerChoice(
            self.loader, self.cursor, self.held, self.delivery, self.rebuilt, self._pins and torch_pins
        )

        def untransformed(current: Pass) -> ScopedFetcher:
            if iterable:
                return workers.iterable_fetcher(current)
            ahead = replace(current) if by_workers else current
            core = None if native is None else (native, *self._core_fetcher(native, ahead, current))
            return core[1] if core and not by_workers else workers.fetcher(current, ahead, core)

        if transform is not None:
            # Such a dataset's state is recorded as each batch is fetched.
            depth = 0 if iterable and has_state(dataset) else 2
            # The loop's thread then seeds the global generators, from which a transform may draw too.
            in_turns = by_workers and not self.loader.num_workers
            fetcher: Fetcher = TransformingFetcher(
                untransformed,
                current,
                transform,
                self.held.counters.meter,
                min(depth, 1) if in_turns else depth,
                in_turns=in_turns,
            )
        else:
            fetcher = untransformed(current)
            if not by_workers and self._collate is None:
                return fetcher
        pin = pin_nested if self._pins and not torch_pins else None
        return MovingFetcher(fetcher, pin, self.device) if pin or self.device else fetcher

    def _core_fetcher(
        self, native: NativeLoader, current: Pass, delivered: Pass
    ) -> tuple[ScopedFetcher, GivenBatches | None]:
        order, collate = self.cursor.order, self._collate
        visit = visit_of(order, current)
        if order.own:
            same_each_epoch = not (
                order.shuffle
                or native.loader.describe()["random"]
                or native.data.collection.changes_with_epoch
            )
            return PlanFetcher(
                native, current, visit, collate, batched=self._batched, any_epoch=same_each_epoch
            ), None
        read = functools.partial(checked_batch, samples=len(native.data.collection), batched=self._batched)
        given = GivenBatches(self.loader._index_sampler, current.step, read)
        options: dict[str, Any] = {
            "batched": self._batched,
            "vary_repeats": not self.rebuilt,
            "delivered": delivered,
        }
        return SamplerFetcher(native, current, visit, given, collate, **options), given
