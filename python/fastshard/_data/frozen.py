"""Datasets that draw, and are read where no loader of ours tells them the epoch."""

from __future__ import annotations

from typing import Protocol

import torch.utils.data

from .._base import arguments as check


class Drawer(Protocol):
    _fetched: int | None  # By plain index; None once that has had its warning.


def note_frozen(dataset: Drawer, count: int, size: int, what: str, remedy: str) -> None:
    """Raises in a worker. Elsewhere it warns once more samples have been read than there are, which shows
    that this is training and not a look at a few."""
    in_worker = torch.utils.data.get_worker_info() is not None
    if not in_worker:
        fetched = dataset._fetched  # Once, as another thread may make it None.
        if fetched is None:
            return
        if fetched + count <= size:
            dataset._fetched = fetched + count
            return
        dataset._fetched = None
    message = (
        f"{what} in every epoch, as only fastshard's loaders can tell it the epoch. Let a "
        "fastshard.DataLoader read it: as its dataset, within any other, or in map, collate_fn or transform. "
        f"If every epoch is to be alike, {remedy}."
    )
    if in_worker:
        raise RuntimeError(message)
    check.warn(message)
