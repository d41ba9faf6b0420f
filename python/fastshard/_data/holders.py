"""The datasets through which one of ours is being read, and how the core would number their samples.

Indexing tells a dataset nothing of what holds it, so that is read from the calls under way.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterable, Sequence, Sized
from types import FrameType
from typing import Any, NamedTuple

import torch.utils.data
from torch.utils.data import ConcatDataset, Subset

READS = frozenset(("__getitem__", "__getitems__"))
_CONCAT_READ = ConcatDataset.__getitem__.__code__


class Extent(NamedTuple):
    """What a dataset takes up in the core's collection of a larger one."""

    numbers: int = 0  # Stored samples, whether or not a Subset takes them.
    members: int = 0  # Datasets and mixes.

    def plus(self, other: Extent) -> Extent:
        return Extent(self.numbers + other.numbers, self.members + other.members)


class Numbered(torch.utils.data.Dataset[Any]):
    """One of our datasets."""

    def _numbers(self, holders: tuple[int, ...]) -> int:
        """The stored samples in it. `holders` is for `extent_of`."""
        raise NotImplementedError


def extent_of(dataset: Any, holders: tuple[int, ...] = ()) -> Extent:
    """`holders` are the ids of those around it, to which it may refer."""
    holders = (*holders, id(dataset))
    if isinstance(dataset, Numbered):
        return Extent(dataset._numbers(holders), 1)
    if isinstance(dataset, Subset):
        return extent_of(dataset.dataset, holders)
    if isinstance(dataset, ConcatDataset):
        return starts_of(dataset.datasets, holders)[-1]
    # A wrapper of one dataset counts as that dataset, so that wrapping changes no draw.
    held = [
        each
        for each in list(getattr(dataset, "__dict__", {}).values())  # Another thread may add to them.
        if isinstance(each, torch.utils.data.Dataset) and isinstance(each, Sized) and id(each) not in holders
    ]
    size = len(dataset) if isinstance(dataset, Sized) else 0
    return extent_of(held[0], holders) if len(held) == 1 and len(held[0]) >= size else Extent(size, 1)


def starts_of(datasets: Iterable[Any], holders: tuple[int, ...] = ()) -> list[Extent]:
    """Where each begins when they are laid end to end, and then the end."""
    extents = (extent_of(each, holders) for each in datasets)
    return list(itertools.accumulate(extents, Extent.plus, initial=Extent()))


_starts: dict[int, tuple[object, list[Extent], weakref.ref[Any]]] = {}  # By id: a dataset need not hash.


def _starts_within(concat: ConcatDataset[Any], during: object) -> list[Extent]:
    key = id(concat)
    kept = _starts.get(key)
    if kept is None or during is None or kept[0] != during:
        forget = weakref.ref(concat, lambda _, pop=_starts.pop: pop(key, None))  # type: ignore[misc]
        kept = _starts[key] = during, starts_of(concat.datasets, (key,)), forget
    return kept[1]


class Holders(NamedTuple):
    """What they make of the dataset that is read."""

    start: Extent
    source: int | None  # Its part of the outermost ConcatDataset.
    index: Any  # What the outermost of torch's was asked for; None if there is none.
    whole: bool  # Whether none chooses among its samples.
    repeats: bool  # Whether one is longer than what it reads, so that indices may share a sample.


def is_torchs(frame: FrameType) -> bool:
    return bool(frame.f_globals.get("__name__") == Subset.__module__)


def holders_in(reads: Sequence[FrameType], size: int, during: object) -> Holders:
    """`reads` are calls to index them, innermost first. They stay as they are `during` one pass."""
    start, source, index, whole, repeats = Extent(), None, None, True, False
    for frame in reads:
        variables = frame.f_locals
        holder = variables.get("self")
        if not isinstance(holder, Sized):
            continue
        try:
            inner, size = size, len(holder)
        except (TypeError, NotImplementedError):
            continue
        if is_torchs(frame):
            index = variables.get("idx", index)
        if frame.f_code is _CONCAT_READ:
            source = variables["dataset_idx"]
            start = start.plus(_starts_within(variables["self"], during)[source])
        elif isinstance(holder, Subset):
            whole = False
        else:
            whole, repeats = whole and size == inner, repeats or size > inner
    return Holders(start, source, index, whole, repeats)
