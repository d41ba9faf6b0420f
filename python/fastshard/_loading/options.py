"""The arguments that fastshard adds to torch's, and what they cannot be combined with."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from .._base import arguments as check
from .._base.sizes import parse_size
from .._data.fields import Augment, to_augment
from .._system import cuda

ORDER_OPTIONS = ("shuffle", "seed", "block_size", "tail", "rank", "world_size")  # Fixed once it is made.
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


def worker_count(value: Any) -> int | None:
    count = None if value is None else check.integer(value, "num_workers")
    if count is not None and count < 0:
        raise ValueError(
            f"num_workers option should be non-negative, got {count}. 0 uses the calling thread."
        )
    return count
