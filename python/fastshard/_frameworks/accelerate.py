"""Everything that relies on Accelerate's private hooks. Accelerate itself is never imported here.

`Accelerator.prepare` normally discards a DataLoader subclass and shards a stock loader built from its
parts. It leaves alone one that claims to be prepared already, which must then do what Accelerate's
own wrapper does: share out a given sampler, deliver on the device, and report the end of a pass to
`GradientState`.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import BatchSampler, DistributedSampler
from torch.utils.data.dataloader import DataLoader as TorchDataLoader

from .._base import arguments as check
from .._sampling.cursor import Cursor
from .._sampling.order import Group, Order
from .._sampling.passes import Pass
from .callers import caller, callers

_GRADIENT_STATE_HOOKS = ("_add_dataloader", "_remove_dataloader")
_LOADERS = "accelerate.data_loader"


class SharedOut(BatchSampler):
    """This rank's batches of a given sampler, as Accelerate deals them. It has the attributes of that deal.

    The ranks agree on their RNG here rather than in the loader, which skip_first_batches replaces.
    """

    def __init__(self, dealt: Any, epoch_holders: list[Any], rng_types: list[str], generator: Any) -> None:
        vars(self).update(_dealt=dealt, _holders=epoch_holders, _rng_types=rng_types, _generator=generator)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._dealt, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._dealt, name, value)

    def set_epoch(self, epoch: int) -> None:
        for holder in self._holders:
            holder.set_epoch(epoch)

    def __iter__(self) -> Iterator[list[int]]:
        sys.modules[_LOADERS].synchronize_rng_states(self._rng_types, self._generator)
        yield from self._dealt

    def __len__(self) -> int:
        return len(self._dealt)


class AccelerateHooks:
    """A mixin for DataLoader. It does nothing until an Accelerator has prepared the loader."""

    use_stateful_dataloader = True  # Makes save_state and load_state include the loader.
    end_of_dataloader = False
    remainder = -1

    _cursor: Cursor
    _accelerate_prepared = False
    _accelerate_target: torch.device | None = None
    _measured_unprepared = False  # Whether len() has been taken before prepare().
    _check_schedulers_of: weakref.ref[Any] | None = None

    @property
    def _is_accelerate_prepared(self) -> bool:
        if "_cursor" not in vars(self):
            return False
        # This question is all that a loader hears of prepare(), so the settings are read from the asker.
        asker, order = sys._getframe(1), self._cursor.order
        if isinstance(order.dataset, torch.utils.data.IterableDataset):
            steps = vars(self)["_delivery"].map, vars(self)["_delivery"].transform, order.collation
            if asker.f_globals.get("__name__") == "accelerate.accelerator" and steps != (None,) * 3:
                raise ValueError(
                    "Accelerate puts its own loader over an iterable dataset, which would lose map, "
                    "batching and transform. Do that work in the dataset or a collate_fn, or leave the "
                    "loader out of prepare()."
                )
            return False
        if asker.f_globals.get("__name__") == "accelerate.accelerator" and "self" in asker.f_locals:
            self._adopt(asker.f_locals["self"], asker.f_locals.get("device_placement"))
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        if not self._accelerate_prepared:
            raise _unsupported("Accelerator.prepare_data_loader's check of _is_accelerate_prepared")

    def _adopt(self, accelerator: Any, device_placement: bool | None) -> None:
        order = self._cursor.order
        _refuse_what_cannot_work(accelerator, order)
        processes = accelerator.num_processes
        order.join(Group(accelerator.process_index, processes, "Accelerate"), processes)
        if accelerator.use_seedable_sampler and order.drawn_seed is None:
            data_seed = getattr(accelerator.dataloader_config, "data_seed", None)
            order.drawn_seed = (torch.initial_seed() if data_seed is None else data_seed) % 2**53
        if not order.own and not self._accelerate_prepared:
            _share_out(self, accelerator, order)
        if order.own and self._measured_unprepared and order.placement().world_size > 1:
            self._check_schedulers_of = weakref.ref(accelerator)
        if order.own and accelerator.even_batches and not order.shuffle and order.tail == "exact":
            _warn_of_uneven_end(order)
        if device_placement is None:
            device_placement = accelerator.device_placement
        self._accelerate_target = accelerator.device if device_placement else None
        self._accelerate_prepared = True

    def _accelerate_device(self) -> torch.device | None:
        """Where prepare() would have put the batches; None if they can stay where they are."""
        target = self._accelerate_target
        return None if target is None or target.type == "cpu" else target

    def _set_epoch_as_accelerate_would(self, current: Pass, sampler: Any) -> None:
        if self._accelerate_prepared:
            for holder in (sampler if isinstance(sampler, SharedOut) else None, self._cursor.order.dataset):
                if forward := getattr(holder, "set_epoch", None):
                    forward(current.epoch)

    def _begin_pass(self, current: Pass, sampler: Any) -> None:
        if not self._accelerate_prepared:
            return
        accelerator, self._check_schedulers_of = (
            self._check_schedulers_of and self._check_schedulers_of(),
            None,
        )
        if accelerator is not None:
            _warn_of_schedulers(accelerator)
        self._end_pass()
        self.end_of_dataloader = False
        self.remainder = _real_in_last_batch(self._cursor.order, current, sampler)
        _gradient_state()._add_dataloader(self)

    def _mark_last_batch(self) -> None:
        if self._accelerate_prepared:
            self.end_of_dataloader = True

    def _end_pass(self) -> None:
        # An iterator may be collected while the interpreter exits, after Accelerate has gone.
        if self._accelerate_prepared and sys.modules.get("accelerate.state") is not None:
            _gradient_state()._remove_dataloader(self)


def _refuse_what_cannot_work(accelerator: Any, order: Order) -> None:
    for hook in _GRADIENT_STATE_HOOKS:
        if not hasattr(accelerator.gradient_state, hook):
            raise _unsupported(f"GradientState.{hook}")
    if order.own and accelerator.split_batches and accelerator.num_processes > 1:
        raise ValueError(
            "split_batches=True is not supported: a fastshard loader's batch_size is per rank. "
            f"Turn it off and divide batch_size by {accelerator.num_processes}."
        )
    parallelism = getattr(accelerator, "parallelism_config", None)
    if getattr(parallelism, "non_data_parallel_size", 1) > 1 and order.given_world_size is None:
        raise ValueError(
            "With tensor or context parallelism several processes need the same batch. Give the loader "
            "rank= and world_size= of the data-parallel group."
        )


def _share_out(loader: Any, accelerator: Any, order: Order) -> None:
    """Has Accelerate prepare a stock loader with this sampler, and takes over the one it makes of it."""
    name = "sampler" if loader.batch_sampler is None else "batch_sampler"
    given = getattr(loader, name)
    inner = getattr(given, "sampler", None)
    shares_itself = any(
        isinstance(each, DistributedSampler) and each.num_replicas > 1 for each in (given, inner)
    )
    placement = order.placement()
    rank, world_size = (0, 1) if shares_itself else (placement.rank, placement.world_size)
    options: dict[str, Any] = {name: given, "batch_size": None if name == "sampler" else 1}
    stock = sys.modules[_LOADERS].prepare_data_loader(
        TorchDataLoader(order.dataset, **options),
        num_processes=world_size,
        process_index=rank,
        split_batches=accelerator.split_batches,
        rng_types=list(accelerator.rng_types),
        even_batches=accelerator.even_batches,
        use_seedable_sampler=accelerator.use_seedable_sampler,
        data_seed=accelerator.dataloader_config.data_seed,
    )
    dealt = getattr(stock, name) if world_size > 1 else given
    holders = [each for each in (given, getattr(given, "sampler", None)) if hasattr(each, "set_epoch")]
    rng_types = stock.rng_types if world_size > 1 else []
    vars(loader)[name] = SharedOut(dealt, holders, rng_types, stock.synchronized_generator)


def _real_in_last_batch(order: Order, current: Pass, sampler: Any) -> int:
    """How many samples of the last global batch are no padding; -1 if it has none."""
    if current.plan is not None and order.tail == "pad" and current.plan.repeated:
        return current.placement.world_size * order.batch_size - current.plan.repeated
    ranks = getattr(sampler, "num_processes", 1) if isinstance(sampler, SharedOut) else 1
    if ranks > 1 and sampler.even_batches and not sampler.drop_last and hasattr(order.dataset, "__len__"):
        return int(len(order.dataset) % (sampler.batch_size * (1 if sampler.split_batches else ranks)))
    return -1


def _warn_of_uneven_end(order: Order) -> None:
    ranks = order.placement().world_size
    if order.has_budget and ranks > 1 and order.given_world_size is None:
        check.warn(
            "Under a budget the ranks' batches differ in size, and gather_for_metrics cannot gather such "
            f"tensors. Give it lists with use_gather_object=True, or world_size={ranks} to silence this."
        )
    elif len(order.dataset) % ranks and order.given_world_size is None:
        check.warn(
            f"The ranks' last batches differ in size, as {len(order.dataset)} samples do not divide by "
            f"{ranks}, and gather_for_metrics cannot gather such tensors. Give the loader tail='pad' for it, "
            f"or world_size={ranks} to silence this."
        )


def _warn_of_schedulers(accelerator: Any) -> None:
    if accelerator._schedulers and accelerator.step_scheduler_with_optimizer:
        ranks = accelerator.num_processes
        check.warn(
            f"len(loader) was taken before prepare(), and unlike torch's it already counts only this rank's "
            f"steps. A prepared scheduler steps {ranks} times in each, so one that was sized by it runs "
            f"{ranks} times too fast. Prepare the loader first, and size the scheduler by "
            "len(loader) * accelerator.num_processes."
        )


def prepare_skipping(cursor: Cursor) -> bool:
    """Call when a loader's own sampler is iterated. Returns whether that is for skip_first_batches.

    Raises if Accelerate has taken the sampler out to shard it again. That happens with its module-level
    `prepare_data_loader`, and in any release without the hook above.
    """
    frame = caller(_LOADERS)
    if frame is None:
        return False
    skipper = frame.f_locals.get("self")
    if type(skipper).__name__ != "SkipBatchSampler":
        raise RuntimeError(
            "Accelerate rebuilt a fastshard loader, and would shard its samples a second time. Use "
            "Accelerator.prepare rather than the function prepare_data_loader. If you did, this release of "
            "Accelerate ignores _is_accelerate_prepared: leave the loader out of prepare(), as it shards "
            "itself."
        )
    # The script counts from the epoch's start, so the position that load_state has restored must not too.
    cursor.drop_loaded_steps(next_epoch_if_complete=not getattr(skipper, "skip_batches", 0))
    return True


def check_rebuilding(order: Order, map: Any, transform: Any) -> None:
    """Call while a loader is being set up. Only our own sampler takes the user's steps to a new loader."""
    if not (caller(_LOADERS, "skip_first_batches") or caller(_LOADERS, "prepare_data_loader")):
        return
    if not order.own and (map is not None or order.collation is not None):
        raise ValueError(
            "Accelerate would build a loader without map and batching around this one's sampler. Use "
            "Accelerator.prepare, and resume with load_state."
        )
    if transform is not None:
        check.warn(
            "Accelerate builds a new loader without this one's transform. Resume with load_state instead."
        )


def deals_out_batches() -> bool:
    """Whether the iterable dataset in use is one that Accelerate shares out among the ranks by itself."""
    names = (type(frame.f_locals.get("self")).__name__ for frame in callers(_LOADERS))
    return any(name in ("DataLoaderDispatcher", "IterableDatasetShard") for name in names)


def _gradient_state() -> Any:
    return sys.modules["accelerate.state"].GradientState()


def _unsupported(hook: str) -> RuntimeError:
    version = getattr(sys.modules.get("accelerate"), "__version__", "")
    return RuntimeError(
        f"Accelerate {version} lacks {hook}, which fastshard needs. Use Accelerate 1.13, or leave the "
        "loader out of prepare(): it shards itself, and takes device=accelerator.device."
    )
