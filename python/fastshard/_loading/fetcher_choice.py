"""Chooses a pass's fetcher, from the loader's attributes as they are when the pass begins."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import torch
import torch.utils.data
from torch.utils.data._utils.pin_memory import pin_memory as pin_nested
from torch.utils.data.dataloader import DataLoader as TorchDataLoader

from .._data.native_data import NativeData
from .._data.packed import refuse_loss_of_offsets
from .._frameworks.samplers import samplers_within
from .._sampling.cursor import Cursor
from .._sampling.indices import GivenBatches, PlannedBatches, visit_of
from .._sampling.order import Order
from .._sampling.passes import Pass
from .._sampling.seeds import derive_seed
from .._system import cuda
from .fetchers import Collate, Fetcher, PlanFetcher, SamplerFetcher
from .iterable_fetcher import IterableFetcher, has_state
from .moving import MovingFetcher
from .native_loader import NativeLoader, Settings
from .options import Delivery
from .per_process import PerProcess
from .torch_fetcher import TorchFetcher, any_batch, make_torch_loader, torch_options
from .transforming import TransformingFetcher


def collating(loader: TorchDataLoader[Any], order: Order, data: NativeData) -> dict[str, Any]:
    """The Settings that say how samples of unequal shape may meet."""
    batched = loader.batch_sampler is not None
    apart = batched and loader.collate_fn is not torch.utils.data.default_collate
    if apart and order.collation is not None and order.collation.budget is None:
        raise ValueError(
            "A collate_fn gets the samples as they are, so batching without a budget would do nothing. "
            "Remove one of the two, or change the finished batch with transform=."
        )
    if apart:
        refuse_loss_of_offsets(data, loader.collate_fn)
    # A batch sampler may well put like shapes together.
    return {"apart": apart, "may_meet_unequal": batched and loader.batch_size is not None}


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
        return None if self.loader.collate_fn is default else self.loader.collate_fn

    @property
    def _pins(self) -> bool:
        to_gpu = self.device is not None and self.device.type == "cuda"
        return (bool(self.loader.pin_memory) or to_gpu) and cuda.can_pin()

    def native_loader(self) -> NativeLoader | None:
        if self.data is None:
            return None
        # A given collate_fn or transform works on the CPU, so its results are pinned and moved afterwards.
        direct = self._collate is None and self.delivery.transform is None
        settings = Settings(
            self.delivery.augment,
            self.threads,
            self.loader.prefetch_factor,
            self.delivery.memory,
            float(self.loader.timeout),
            direct and self._pins,
            self.device if direct else None,
            **collating(self.loader, self.cursor.order, self.data),
        )
        return self.held.native_loader(self.data, self.cursor, settings)

    def fetcher(self, current: Pass) -> Fetcher:
        native, transform = self.native_loader(), self.delivery.transform
        fetcher: Fetcher
        if transform is not None:
            inner = self._torch_fetcher if native is None else functools.partial(self._core_fetcher, native)
            # Such a dataset's state is recorded as each batch is fetched.
            dataset = self.loader.dataset
            in_step = isinstance(dataset, torch.utils.data.IterableDataset) and has_state(dataset)
            fetcher = TransformingFetcher(inner, current, transform, ahead=0 if in_step else 2)
            pin = pin_nested if self._pins else None
        elif native is None:
            fetcher, pin = self._torch_fetcher(current), None
        elif self._collate is None:
            return self._core_fetcher(native, current)
        else:
            fetcher, pin = self._core_fetcher(native, current), pin_nested if self._pins else None
        return MovingFetcher(fetcher, pin, self.device) if pin or self.device else fetcher

    def _core_fetcher(self, native: NativeLoader, current: Pass) -> Fetcher:
        order, collate = self.cursor.order, self._collate
        if order.own:
            same_each_epoch = not (
                order.shuffle
                or native.loader.describe()["random"]
                or native.data.collection.changes_with_epoch
            )
            return PlanFetcher(native, current, collate, batched=self._batched, any_epoch=same_each_epoch)
        sampler = self.loader._index_sampler
        return SamplerFetcher(
            native, current, sampler, collate, batched=self._batched, vary_repeats=not self.rebuilt
        )

    def _torch_fetcher(self, current: Pass) -> Fetcher:
        loader, order = self.loader, self.cursor.order
        options = torch_options(loader, pin=self._pins and self.delivery.transform is None)
        key = id(loader.dataset), order.seed(current.placement), options
        kept, seed = self.held.kept_torch_loader(key), self._worker_seed(current)
        if isinstance(loader.dataset, torch.utils.data.IterableDataset):
            fetcher = IterableFetcher(loader, self.cursor, current, options, seed, kept)
            self.held.keep_torch_loader(key, fetcher.torch_loader)
            return fetcher
        inner = make_torch_loader(loader.dataset, options, batched=self._batched) if kept is None else kept
        self.held.keep_torch_loader(key, inner)
        current.in_order = not loader.num_workers or options.get("in_order", True)
        batches: PlannedBatches | GivenBatches
        if order.own:
            batches = PlannedBatches(order, current, batched=self._batched)
        else:
            read = functools.partial(any_batch, batched=self._batched)
            batches = GivenBatches(loader._index_sampler, current.step, read)
        vary_repeats = not (order.own or self.rebuilt)
        return TorchFetcher(
            inner, current, batches, seed, visit_of(order, current), vary_repeats=vary_repeats
        )

    def _worker_seed(self, current: Pass) -> int:
        """It follows seed and epoch, so that a resumed run draws what the unbroken one did.

        Ranks that were seeded alike get one seed unless the order is ours: iterable datasets rely on that.
        """
        order, placement, generator = self.cursor.order, current.placement, self.cursor.generator
        numbers = [order.seed(placement), current.counted_epoch, placement.rank if order.own else 0]
        if order.given_seed is None and order.must_agree(placement):  # Then the seed above is 0 in all runs.
            numbers.append(torch.initial_seed() if generator is None else generator.initial_seed())
        if not order.own:  # A script that tells only its sampler the epoch.
            epochs = (getattr(each, "epoch", None) for each in samplers_within(self.loader._index_sampler))
            numbers += [epoch for epoch in epochs if type(epoch) is int]
        return derive_seed(*numbers)
