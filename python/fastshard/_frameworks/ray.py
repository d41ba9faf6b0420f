"""Ray Train's prepare_data_loader."""

from __future__ import annotations

from .callers import caller

_MODULES = ("ray.train.torch.train_loop_utils", "ray.train.v2.torch.train_loop_utils")


def batches_held_back() -> int:
    """Its wrapper stays a batch ahead of the loop, to copy it to the device."""
    return int(caller(_MODULES) is not None)


def refuse_rebuilding(*, augments: bool) -> None:
    """Call while a loader is being set up. Ray replaces one that has a sampler of the user's by torch's."""
    if augments and caller(_MODULES, "with_sampler"):
        raise ValueError(
            "Ray would replace this loader by torch's, which does not augment, map, pad or transform. Use "
            "shuffle=True instead of the sampler, or pass add_dist_sampler=False to prepare_data_loader."
        )
