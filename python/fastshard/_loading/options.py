"""The arguments that fastshard adds to torch's, and what they cannot be combined with."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from .._base import arguments as check
from .._base.sizes import parse_size
from .._data.batching import Batching
from .._data.fields import Augment, Augments, to_augment
from .._system import cuda
from .._workers.finishing import Map

# Fixed once it is made.
ORDER_OPTIONS = ("shuffle", "seed", "block_size", "batching", "tail", "rank", "world_size")
DELIVERY_OPTIONS = ("augment", "device", "memory")  # May be assigned between passes,
LATER_OPTIONS = (
    "map",
    "worker_method",
    "transform",
    "device_memory",
)  # and so may these, which older pickles lack.


@dataclass(frozen=True)
class Delivery:
    """Checked values. They are kept apart from the attributes, whose names a subclass may use otherwise."""

    augment: Augments
    device: torch.device | None
    memory: int | None
    transform: Callable[[Any], Any] | None
    map: Map | None
    worker_method: str
    device_memory: int | None

    @staticmethod
    def of(
        augment: Any,
        device: Any,
        memory: Any,
        transform: Any = None,
        map: Any = None,
        worker_method: Any = None,
        device_memory: Any = None,
        *,
        dataset: str,
    ) -> Delivery:
        """The `dataset` is "native", "iterable" or "other"."""
        augment = to_augment(augment)
        if transform is not None and not callable(transform):
            raise TypeError(f"transform must be a function of a batch, got {transform!r}.")
        if map is not None and not callable(map):
            raise TypeError(f"map must be a function of a sample and a random generator, got {map!r}.")
        method = check.choice(
            "multiprocessing" if worker_method is None else worker_method,
            "worker_method",
            ("multiprocessing", "thread"),
        )
        if method == "thread" and dataset == "iterable":
            raise ValueError(
                "worker_method='thread' cannot be used with an iterable dataset: each worker needs its own "
                "copy, and finds its share by get_worker_info(), which threads lack. Use processes, or "
                "num_workers=0."
            )
        if dataset != "native":
            refuse(
                {
                    "memory": memory,
                    "device_memory": device_memory,
                    "augment": None if augment == Augment() else augment,
                },
                "with this dataset, which torch's workers fetch. It needs a fastshard.Dataset, or a Subset "
                "or ConcatDataset of like ones, or a Mix or Weighted of those, with no "
                "__getitem__ of its own.",
            )
        if device is not None:
            cuda.check_device(device)
        if device_memory is not None:
            _check_device_memory(device, {"map": map, "transform": transform})
        return Delivery(
            augment,
            None if device is None else torch.device(device),
            None if memory is None else parse_size(memory, "memory"),
            transform,
            map,
            method,
            None if device_memory is None else parse_size(device_memory, "device_memory"),
        )


def _check_device_memory(device: Any, user_code: Mapping[str, Any]) -> None:
    if device is None or torch.device(device).type != "cuda":
        raise ValueError(f"device_memory makes batches on a GPU, so it needs device='cuda', got {device!r}.")
    if torch.version.hip is not None:
        raise ValueError("device_memory needs an NVIDIA GPU, and this torch is for ROCm. Leave it out.")
    refuse(
        user_code,
        "with device_memory: it runs on the CPU, which then never has the samples. Remove one of the two, "
        "and if it can run on the GPU, call it on each batch in your loop.",
    )


def refuse(options: Mapping[str, Any], reason: str, names: Iterable[str] | None = None) -> None:
    for name in options if names is None else names:
        if options[name] is not None:
            raise ValueError(f"{name} cannot be used {reason}")


def refuse_with_iterable(options: Mapping[str, Any]) -> None:
    allowed = ["shuffle", "device", "batching", "map", "worker_method", "transform"] + ["seed"] * (
        options["map"] is not None
    )
    refuse(
        options,
        "with an iterable dataset, which makes its own order and batches. Remove it.",
        (name for name in options if name not in allowed),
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
    if batching.budget is not None and not native:
        raise ValueError(
            "A budget needs lengths that are known without reading, so it takes a fastshard.Dataset with "
            "no __getitem__ of its own, or a Subset or ConcatDataset of like ones. Give batch_size, or "
            "move your code into map=."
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
