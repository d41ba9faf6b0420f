"""The arguments that fastshard adds to torch's, and what they cannot be combined with."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from .._base import arguments as check
from .._base.sizes import parse_size
from .._data.batching import Batching
from .._data.fields import Augment, to_augment
from .._system import cuda

# Fixed once it is made.
ORDER_OPTIONS = ("shuffle", "seed", "block_size", "batching", "tail", "rank", "world_size")
DELIVERY_OPTIONS = ("augment", "device", "memory")  # May be assigned between passes.


@dataclass(frozen=True)
class Delivery:
    """Checked values. They are kept apart from the attributes, whose names a subclass may use otherwise."""

    augment: Augment
    device: torch.device | None
    memory: int | None
    transform: Callable[[Any], Any] | None

    @staticmethod
    def of(augment: Any, device: Any, memory: Any, transform: Any, *, native: bool) -> Delivery:
        augment = to_augment(augment)
        if transform is not None and not callable(transform):
            raise TypeError(f"transform must be a function of a batch, got {transform!r}.")
        if not native:
            refuse(
                {"memory": memory, "augment": None if augment == Augment() else augment},
                "with this dataset, which torch's workers fetch. It needs a fastshard.Dataset, or a Subset "
                "or ConcatDataset of like ones, or a Mix or Weighted of those, with no "
                "__getitem__ of its own.",
            )
        if device is not None:
            cuda.check_device(device)
        return Delivery(
            augment,
            None if device is None else torch.device(device),
            None if memory is None else parse_size(memory, "memory"),
            transform,
        )


def refuse(options: Mapping[str, Any], reason: str, names: Iterable[str] | None = None) -> None:
    for name in options if names is None else names:
        if options[name] is not None:
            raise ValueError(f"{name} cannot be used {reason}")


def refuse_with_iterable(options: Mapping[str, Any]) -> None:
    refuse(
        options,
        "with an iterable dataset, which makes its own order and batches. Remove it.",
        (name for name in options if name not in ("shuffle", "device", "transform")),
    )


def refuse_with_sampler(options: Mapping[str, Any]) -> None:
    refuse(
        options,
        "with a sampler, which is followed exactly. Remove one of the two.",
        ["block_size"] + ["tail"] * (options["tail"] == "pad"),
    )


def check_batching(
    batching: Batching | None, batch_size: int | None, *, native: bool, follows_sampler: bool
) -> None:
    if batching is None:
        return
    if not native:
        raise ValueError(
            "batching cannot be used with this dataset, which torch's workers fetch. It needs a "
            "fastshard.Dataset, or a Subset, ConcatDataset, Mix or Weighted of like ones, with no "
            "__getitem__ of its own. Give a collate_fn."
        )
    if batch_size is None:
        raise ValueError(
            "batch_size=None delivers single samples, which need no batching. Leave one of the two out."
        )
    if batching.budget is not None and batch_size != 1:
        raise ValueError(
            f"A budget replaces batch_size, and there are both: {batching.budget} and {batch_size}. Give one."
        )
    if batching.budget is not None and follows_sampler:
        raise ValueError(
            "A budget chooses the batches, and a sampler is followed exactly. Remove one of the two."
        )


def worker_count(value: Any) -> int | None:
    count = None if value is None else check.integer(value, "num_workers")
    if count is not None and count < 0:
        raise ValueError(
            f"num_workers option should be non-negative, got {count}. 0 uses the calling thread."
        )
    return count
