"""Datasets whose epochs hold their sources, or their samples, in given shares."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
import torch.utils.data
from numpy.typing import ArrayLike, NDArray

from .. import _native
from .._base import arguments as check
from .drawn import Drawn
from .native_data import NativeData, find_native, leaves_within, read_together, within
from .samples import Samples
from .structure import nest
from .weights import describe, to_shares

_MAX_LENGTH = 2**56


def _size_of(dataset: Any, name: str) -> int:
    sized = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if not sized or isinstance(dataset, (str, bytes, Mapping, torch.utils.data.IterableDataset)):
        raise TypeError(
            f"{name} must be a dataset with a length and indices, such as fastshard.Dataset(path), got "
            f"{type(dataset).__name__}."
        )
    return len(dataset)


def _what_it_gives(source: int, leaf: Samples) -> str:
    kinds = [role.text or f"{dtype}{list(shape)}" for (dtype, shape), role in zip(leaf.types, leaf.roles)]
    outputs = nest(leaf.structure, kinds)
    return f"source {source} ({leaf.paths[0] if leaf.paths else 'in memory'}) gives {outputs}"


class _ByWeight(Drawn):
    _shares: _native.Shares

    @property
    def shares(self) -> NDArray[np.float64]:
        """The weights, scaled to a sum of 1."""
        weights = self._shares.weights()
        weights /= weights.sum()
        return weights

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "weights": self._shares.weights()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._shares = _native.Shares(state["weights"], "entry")


class Mix(_ByWeight):
    """Datasets mixed by weight. Each is drawn without replacement, carrying on from epoch to epoch.

    An epoch holds each source's share to within one sample, and under a full shuffle so does each global
    batch to within two. That last bound is found by testing and not proved: with four or more uneven
    weights, or a batch that is a large part of its epoch, a very rare batch may be off by a little more.
    Unshuffled, or with a given sampler, the sources are evenly spread and their samples come as stored.
    What tail="drop" drops counts as drawn.

    Outside our loaders, `mix[i]` is place i of an unshuffled epoch 0. If that leaves samples out or repeats
    draws, it raises in a worker of torch's loader, unless every Dataset in it has `fixed=True`. The shares
    of a mix within a mix hold only roughly, and so do those of a batch if a wrapper lies around the mix.

    Args:
        datasets: The sources. Their formats and stored types may differ, but not their outputs. If one is
            not ours, the order is the same and torch's workers fetch the samples.
        weights: Each one's share of an epoch, in any unit and to 13 digits; equal by default, whatever the
            sizes. 0 leaves a source out, and the others keep their numbers in Info("source").
        length: The samples in an epoch, up to 2^56. By default, as many as all the sources hold.
    """

    __module__ = "fastshard"
    _numbers_sources = True

    def __init__(
        self, datasets: Iterable[Any], weights: ArrayLike | None = None, *, length: int | None = None
    ) -> None:
        if isinstance(datasets, (str, Mapping, torch.utils.data.Dataset)) or not isinstance(
            datasets, Iterable
        ):
            raise TypeError(f"Mix takes a list of datasets, got {type(datasets).__name__}.")
        self._datasets = tuple(datasets)
        if not self._datasets:
            raise ValueError("Mix needs at least one dataset, got none.")
        self._sizes = [_size_of(dataset, f"Source {at}") for at, dataset in enumerate(self._datasets)]
        count = len(self._datasets)
        self._shares = to_shares(np.ones(count) if weights is None else weights, count, "source")
        for source in self._sources():
            if not self._sizes[source]:
                raise ValueError(
                    f"Source {source} has no samples, but a share of {self._shares.share(source):.3g}. Give "
                    "it a weight of 0, or leave it out."
                )
        self._length = check.integer(sum(self._sizes) if length is None else length, "length", 1, _MAX_LENGTH)
        find_native(self)  # Refuses unlike outputs now.

    @property
    def datasets(self) -> tuple[Any, ...]:
        return self._datasets

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._length:,} samples from {len(self._datasets):,} sources>"

    def _sources(self) -> list[int]:
        return list(map(int, np.flatnonzero(self._shares.weights())))

    def _members(self) -> list[Any]:
        return [self._datasets[source] for source in self._sources()]

    def _member(self, source: int) -> Any:
        return self._datasets[source]

    def _leaves_samples_out(self) -> bool:
        shares = self._shares
        return any(shares.share(at) * self._length + 1e-6 < self._sizes[at] for at in self._sources())

    def _locator(self, drawing: _native.Drawing) -> Any:
        sources = [(len(dataset), isinstance(dataset, Mix)) for dataset in self._datasets]
        return _native.Mixture(self._shares, sources, self._length, drawing)

    def _native_data(self, substitutes: Mapping[Samples, Samples] | None = None) -> NativeData | None:
        if substitutes is None:
            substitutes = read_together(leaves_within(self))
        found = {source: find_native(self._datasets[source], substitutes) for source in self._sources()}
        self._refuse_other_outputs(found)
        members = {source: data for source, data in found.items() if data}
        if len(members) < len(found):
            return None
        unused = next(iter(members.values())).collection  # The core ignores what has no weight.
        collections = [
            members[at].collection if at in members else unused for at in range(len(self._datasets))
        ]
        leaves = [leaf for member in members.values() for leaf in member.leaves]
        return NativeData(
            _native.Collection.mix(collections, self._shares, self._length),
            leaves,
            [member.shape for member in members.values()],
        )

    def _refuse_other_outputs(self, found: Mapping[int, NativeData | None]) -> None:
        leaves = [(source, data.leaves[0]) for source, data in found.items() if data]
        for source, leaf in leaves[1:]:
            first, model = leaves[0]
            if not leaf.goes_with(model):
                raise ValueError(
                    "Mixed datasets must give the same outputs in the same order, but "
                    f"{_what_it_gives(first, model)} and {_what_it_gives(source, leaf)}. Make them agree "
                    "with fields, as in Field(dtype=..., crop=...)."
                )


class Weighted(_ByWeight):
    """A dataset with a weight for each sample, which comes its share of times in an epoch to within one.

    It replaces torch's WeightedRandomSampler, and is shared among ranks and resumed like any dataset.
    It holds 8.5 bytes for each sample, and no reference to `weights`. Unshuffled, the samples come in
    stored order with their repeats side by side.

    Args:
        dataset: The samples.
        weights: Each one's share of an epoch, in any unit. 0 leaves a sample out.
        length: The samples in an epoch. By default, as many as the dataset holds.
    """

    __module__ = "fastshard"

    def __init__(self, dataset: Any, weights: ArrayLike, *, length: int | None = None) -> None:
        size = _size_of(dataset, "Weighted's first argument")
        if not size:
            raise ValueError("Weighted's dataset has no samples, which leaves nothing to draw.")
        self._dataset = dataset
        self._length = check.integer(size if length is None else length, "length", 1, _MAX_LENGTH)
        self._shares = to_shares(weights, size, "sample")

    @property
    def dataset(self) -> Any:
        return self._dataset

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._length:,} samples from {len(self._shares):,}>"

    def _members(self) -> list[Any]:
        return [self._dataset]

    def _member(self, source: int) -> Any:
        return self._dataset

    def _leaves_samples_out(self) -> bool:
        return self._shares.least_share() * self._length + 1e-6 < 1

    def _locator(self, drawing: _native.Drawing) -> Any:
        if len(self._dataset) != len(self._shares):
            raise ValueError(
                f"Weighted's dataset now has {len(self._dataset):,} samples for its {len(self._shares):,} "
                "weights. Make a new Weighted."
            )
        return _native.Weighting(self._shares, self._length, drawing)

    def _native_data(self, substitutes: Mapping[Samples, Samples] | None = None) -> NativeData | None:
        data = find_native(self._dataset, substitutes)
        return data and NativeData(
            data.collection.weighted(self._shares, self._length), data.leaves, data.shape
        )


def describe_weights(dataset: Any) -> str | None:
    """Of every Mix and Weighted within it, in a few words that differ if any of their weights do."""
    found = [each for each in within(dataset) if isinstance(each, _ByWeight)]
    if len(found) < 2:
        return describe(found[0]._shares) if found else None
    digest = hashlib.blake2b(repr([each._shares.fingerprint for each in found]).encode(), digest_size=6)
    return f"{describe(found[0]._shares)} and {len(found) - 1} further sets #{digest.hexdigest()}"
