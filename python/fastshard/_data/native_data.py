"""Recognises the datasets that the core can serve: ours, and subsets and concatenations of them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from .. import _native
from .dataset import Dataset
from .samples import Samples


@dataclass(frozen=True)
class NativeData:
    view: _native.View
    parts: list[Samples]


def _is_plain(dataset: Any, base: type) -> bool:
    """Whether it is a `base` that fetches as `base` does. A subclass's own code must not be skipped."""
    methods = ("__getitem__", "__getitems__", "__len__")
    return isinstance(dataset, base) and all(
        getattr(type(dataset), name, None) is getattr(base, name, None) for name in methods
    )


def neighbours(dataset: Any, kind: str = "neighbours") -> int:
    """How many consecutive samples share stored data, as the core's view would say without building it.

    With the `kind` "chunk_samples", how many share chunks.
    """
    if _is_plain(dataset, Dataset):
        return int(getattr(dataset._samples.native, kind))
    if _is_plain(dataset, Subset):
        return neighbours(dataset.dataset, kind)
    members = dataset.datasets if _is_plain(dataset, ConcatDataset) else ()
    return max((neighbours(member, kind) for member in members), default=1)


def find_native(dataset: Any) -> NativeData | None:
    if _is_plain(dataset, Dataset):
        return NativeData(dataset._samples.view, [dataset._samples])
    if _is_plain(dataset, Subset) and (whole := find_native(dataset.dataset)):
        if isinstance(chosen := dataset.indices, range):
            step = chosen.step if len(chosen) > 1 else 1
            return NativeData(whole.view.slice(chosen.start, step, len(chosen)), whole.parts)
        indices = np.asarray(dataset.indices)
        if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
            raise TypeError(
                f"A Subset's indices must be a list of integers, got {indices.dtype} {indices.shape}."
            )
        return NativeData(whole.view.subset(indices), whole.parts)
    if _is_plain(dataset, ConcatDataset):
        members = [found for member in dataset.datasets if (found := find_native(member))]
        parts = [part for member in members for part in member.parts]
        alike = all((part.structure, part.types) == (parts[0].structure, parts[0].types) for part in parts)
        if len(members) == len(dataset.datasets) and alike:
            return NativeData(_native.View.join([member.view for member in members]), parts)
    return None
