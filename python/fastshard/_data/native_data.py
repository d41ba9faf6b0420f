"""Recognises the datasets that the core can serve: ours, and subsets, concatenations and mixes of them."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch.utils.data as torch_data
from torch.utils.data import ConcatDataset, Subset

from .. import _native
from .._files import reading
from .agreement import refuse_disagreement
from .dataset import Dataset
from .following import Following
from .holders import Numbered, starts_of
from .samples import Samples
from .touched import FEW

_MOST_HELD = 64  # In one attribute of a wrapper. A longer list is of samples.
_FETCHING = ("__getitem__", "__getitems__", "__len__")
_reading_copies: weakref.WeakKeyDictionary[Samples, Samples] = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class NativeData:
    collection: _native.Collection
    leaves: list[Samples]
    shape: object = None  # How the leaves are nested.

    def __post_init__(self) -> None:
        refuse_disagreement(self.leaves)

    @cached_property
    def fingerprint(self) -> int:
        return self.collection.fingerprint()

    def is_like(self, other: NativeData) -> bool:
        """What a fingerprint leaves out: fields, arrays in memory, and which is which source."""
        return (
            self.leaves == other.leaves
            and len(self.collection) == len(other.collection)
            and self.shape == other.shape
        )


class Composite(Numbered, Following):
    """One of our datasets that is made of others, and has the core's collection of them built."""

    def _members(self) -> list[Any]:
        raise NotImplementedError

    def _native_data(self, substitutes: Mapping[Samples, Samples] | None = None) -> NativeData | None:
        raise NotImplementedError

    def _numbers(self, holders: tuple[int, ...]) -> int:
        return starts_of(self._members(), holders)[-1].numbers

    @cached_property
    def _data(self) -> NativeData | None:
        return self._native_data()

    @cached_property
    def _changeable(self) -> list[tuple[Dataset, Samples]]:
        """Those within that a move or an edit may open anew, with the samples that `_data` has of them."""
        found = ((each, each._samples) for each in (_opened_within(self) if self._is_settled else ()))
        return [
            (each, leaf)
            for each, leaf in found
            if leaf.tensors
            or (leaf.source.memory and (leaf.patches or leaf.sequences))
            or leaf.source.opened.folders
        ]

    @cached_property
    def _has_much_to_follow(self) -> bool:
        """Then, outside a loader, it asks each source for its samples."""
        return sum(len(leaf.tensors) or 1 for _, leaf in self._changeable) > FEW

    def _follow_quickly(self) -> None:
        if not self._has_much_to_follow:
            self._follow_moves()

    def _follow_moves(self) -> None:
        """Call it before using `_data`."""
        for each, _ in self._changeable:
            each._follow_moves()
        if any(each._samples is not samples for each, samples in self._changeable):
            for built in ("_data", "_reader"):
                vars(self).pop(built, None)
            self._changeable = [(each, each._samples) for each, _ in self._changeable]

    def _follow_edits(self) -> None:
        follow_edits(self)
        self._follow_moves()

    @cached_property
    def _is_settled(self) -> bool:
        """Whether `_data` holds for good, which saves building it in each pass. A Subset may be changed."""
        return all(isinstance(each, (Dataset, Composite)) for each in within(self))

    @property
    def _knows_neighbours(self) -> bool:
        return self._is_settled

    @cached_property
    def _neighbours(self) -> dict[str, int]:
        """Kept, since len(loader) asks for it and there may be thousands of members."""
        kinds = "neighbours", "chunk_samples"
        return {kind: max(neighbours(member, kind) for member in self._members()) for kind in kinds}


def _is_plain(dataset: Any, base: type) -> bool:
    """Whether it is a `base` that fetches as `base` does. A subclass's own code must not be skipped."""
    return (
        isinstance(dataset, base)
        and "__getitems__" not in vars(dataset)  # The only one of them that torch takes from an instance.
        and all(_is_inherited(type(dataset), base, name) for name in _FETCHING)
    )


def _is_inherited(kind: type, base: type, name: str) -> bool:
    """From `base` as its library wrote it: a script may have patched the class."""
    method = getattr(kind, name, None)
    home = getattr(method, "__globals__", {}).get("__name__", "")
    is_original = method is None or home == base.__module__ or home.startswith("fastshard.")
    return is_original and method is getattr(base, name, None)


def _is_plain_composite(dataset: Any) -> bool:
    if not isinstance(dataset, Composite):
        return False
    return _is_plain(dataset, next(base for base in type(dataset).__mro__ if base.__module__ == "fastshard"))


def may_draw(dataset: Any) -> bool:
    """Whether the sample at an index may depend on the seed or the epoch. Other people's code may."""
    return not all(
        not each._samples.drawn
        if _is_plain(each, Dataset)
        else _is_plain(each, Subset) or _is_plain(each, ConcatDataset)
        for each in within(dataset)
    )


def within(dataset: Any) -> Iterator[Any]:
    """It and all that it is made of, whether or not the core can serve them."""
    yield dataset
    if isinstance(dataset, Composite):
        members = dataset._members()
    elif isinstance(dataset, Subset):
        members = [dataset.dataset]
    else:
        members = getattr(dataset, "datasets", []) if isinstance(dataset, ConcatDataset) else []
    for member in members:
        yield from within(member)


def behind_wrappers(dataset: Any, holders: tuple[int, ...] = ()) -> Iterator[Any]:
    """As `within`, and on through other people's datasets to those of their own length that they hold."""
    for each in within(dataset):
        yield each
        if isinstance(each, (Numbered, Subset, ConcatDataset)) or not (size := _length_of(each)):
            continue
        around = (*holders, id(dataset), id(each))
        for value in list(getattr(each, "__dict__", {}).values()):
            several = isinstance(value, (list, tuple, dict)) and len(value) <= _MOST_HELD
            for held in (value.values() if isinstance(value, dict) else value) if several else [value]:
                if id(held) not in around and _length_of(held) == size:
                    yield from behind_wrappers(held, around)


def _length_of(dataset: Any) -> int | None:
    """Of one of torch's map-style datasets."""
    if not isinstance(dataset, torch_data.Dataset) or isinstance(dataset, torch_data.IterableDataset):
        return None
    try:
        return len(dataset)  # type: ignore[arg-type]
    except (TypeError, NotImplementedError, AttributeError):
        return None


def _opened_within(dataset: Any) -> list[Dataset]:
    """A subclass may put off its opening until it is first read."""
    return [each for each in within(dataset) if isinstance(each, Dataset) and hasattr(each, "_samples")]


def leaves_within(dataset: Any) -> list[Samples]:
    return [each._samples for each in _opened_within(dataset)]


def follow_edits(dataset: Any) -> None:
    """Call it before a pass. Datasets that other code hides see to it when they are first read."""
    for each in {id(each): each for each in _opened_within(dataset)}.values():
        each._follow_edits()


def read_together(leaves: list[Samples]) -> dict[Samples, Samples]:
    """Copies that use pread, of those that chose to be mapped and are together too large for that."""
    mapped = [leaf for leaf in dict.fromkeys(leaves) if leaf.io == "auto" and leaf.native.io() == "mmap"]
    files, size = sum(len(leaf.paths) for leaf in mapped), sum(leaf.shards.bytes for leaf in mapped)
    if reading.choose_io("auto", network=False, files=files, size=size) == "mmap":
        return {}
    _reading_copies.update({leaf: leaf.variant(io="pread") for leaf in mapped if leaf not in _reading_copies})
    return {leaf: _reading_copies[leaf] for leaf in mapped}


def neighbours(dataset: Any, kind: str = "neighbours") -> int:
    """How many consecutive samples share stored data, as its collection would say without being built.

    With the `kind` "chunk_samples", how many share chunks.
    """
    if _is_plain(dataset, Dataset):
        return int(getattr(dataset._samples.native, kind))
    if _is_plain(dataset, Subset):
        return neighbours(dataset.dataset, kind)
    if isinstance(dataset, Composite) and dataset._knows_neighbours:
        return dataset._neighbours[kind]
    members = dataset.datasets if _is_plain(dataset, ConcatDataset) else []
    members = dataset._members() if isinstance(dataset, Composite) else members
    return max((neighbours(member, kind) for member in members), default=1)


def _as_counted(concat: ConcatDataset[Any], members: list[NativeData]) -> list[_native.Collection]:
    """torch goes by the lengths that it noted at first, also after `datasets` has been changed."""
    sizes = np.diff(concat.cumulative_sizes, prepend=0).tolist()
    collections = [member.collection for member in members]
    if len(collections) < len(sizes) or any(
        len(collection) < size for collection, size in zip(collections, sizes)
    ):
        raise ValueError(
            "A ConcatDataset's datasets have become shorter than its cumulative_sizes say. Make a new "
            "ConcatDataset, or set concat.cumulative_sizes = concat.cumsum(concat.datasets)."
        )
    return [
        collection if len(collection) == size else collection.slice(0, 1, size)
        for collection, size in zip(collections, sizes)
    ]


def find_native(dataset: Any, substitutes: Mapping[Samples, Samples] | None = None) -> NativeData | None:
    if _is_plain(dataset, Dataset):
        dataset._follow_moves()
        samples = (substitutes or {}).get(dataset._samples, dataset._samples)
        return NativeData(samples.collection, [samples])
    if _is_plain_composite(dataset):
        dataset._follow_moves()
        kept = dataset._is_settled and substitutes is None
        data: NativeData | None = dataset._data if kept else dataset._native_data(substitutes)
        return data
    if _is_plain(dataset, Subset) and (whole := find_native(dataset.dataset, substitutes)):
        if isinstance(chosen := dataset.indices, range):
            step = chosen.step if len(chosen) > 1 else 1
            return NativeData(
                whole.collection.slice(chosen.start, step, len(chosen)), whole.leaves, whole.shape
            )
        indices = np.asarray(dataset.indices)
        if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
            raise TypeError(
                f"A Subset's indices must be a list of integers, got {indices.dtype} {indices.shape}."
            )
        return NativeData(whole.collection.subset(indices), whole.leaves, whole.shape)
    if _is_plain(dataset, ConcatDataset):
        members = [found for member in dataset.datasets if (found := find_native(member, substitutes))]
        leaves = [leaf for member in members for leaf in member.leaves]
        alike = all(leaf.goes_with(leaves[0]) for leaf in leaves)
        alike = alike and len({member.collection.packed_length for member in members}) == 1
        if len(members) == len(dataset.datasets) and alike:
            shape = [(len(member.collection), member.shape) for member in members]
            return NativeData(_native.Collection.join(_as_counted(dataset, members)), leaves, shape)
    return None
