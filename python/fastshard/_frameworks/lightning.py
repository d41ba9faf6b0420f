"""Lightning's Trainer and Fabric, under each of their package names."""

from __future__ import annotations

from typing import Any

from .._sampling.order import Group, Order
from .callers import caller, callers

_TRAINER = ("lightning.pytorch.", "pytorch_lightning.")
_FABRIC = ("lightning.fabric.", "lightning_fabric.")


def _in_trainer(module: str) -> tuple[str, ...]:
    return tuple(package + module for package in _TRAINER)


def join_data_parallel_group(order: Order) -> None:
    """Call while a loader is being set up. The ranks of a tensor-parallel group get the same batches."""
    if frame := caller(_TRAINER, "_process_dataloader"):
        strategy = frame.f_locals["trainer"].strategy
    elif frame := caller(_FABRIC, "_setup_dataloader"):
        strategy = frame.f_locals["self"].strategy
    else:
        return
    share = getattr(strategy, "distributed_sampler_kwargs", None)
    processes = getattr(strategy, "world_size", 1)
    if share or processes == 1:
        rank, world_size = (share["rank"], share["num_replicas"]) if share else (0, 1)
        order.join(Group(rank, world_size, "Lightning"), processes)


def trainer_sets_epoch() -> bool:
    """Whether set_epoch comes from the Trainer, which may cycle a loader within the epoch."""
    frame = caller(_FABRIC, "_set_sampler_epoch")
    return bool(frame and frame.f_back and frame.f_back.f_globals["__name__"].startswith(_TRAINER))


def trainer_is_running() -> bool:
    return caller(_TRAINER) is not None


def _trainer_iterates(loader: Any) -> bool:
    combined = (frame.f_locals.get("self") for frame in callers(_in_trainer("utilities.combined_loader")))
    return any(each is loader for holder in combined for each in getattr(holder, "iterables", ()))


def training_epoch(loader: Any) -> int | None:
    """The Trainer's epoch, if it trains on this loader. It tells only samplers, and never exhausts a pass."""
    loops = ("loops.fit_loop", "loops.evaluation_loop", "loops.prediction_loop")
    frame = caller(tuple(module for loop in loops for module in _in_trainer(loop)))
    if frame and frame.f_globals["__name__"].endswith("fit_loop") and _trainer_iterates(loader):
        return int(frame.f_locals["self"].epoch_progress.current.processed)
    return None


def batches_held_back(loader: Any) -> int:
    """The Trainer reads ahead in a loader that has no length, to learn which batch is the last."""
    frame = caller(_in_trainer("loops.fetchers"), "__next__")
    fetcher = frame.f_locals["self"] if frame and _trainer_iterates(loader) else None
    return getattr(fetcher, "prefetch_batches", 0) if getattr(fetcher, "length", 0) is None else 0
