"""Datasets whose epochs hold their sources, or their samples, in given shares."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.utils.data
from numpy.typing import ArrayLike, NDArray

from .. import _native
from .._base import arguments as check
from .dataset import Dataset, is_index_list, to_tensors
from .fields import Info
from .native_data import Composite, NativeData, find_native, read_together, within
from .places import Drawing, Place
from .samples import Samples, native_augment
from .structure import nest
from .weights import describe, to_shares

_PICKLE_VERSION = 1
_MAX_LENGTH = 2**56
_NOT_PICKLED = ("_shares", "_data", "_is_settled", "_reader", "_fetched", "_neighbours")


def _size_of(dataset: Any, name: str) -> int:
    sized = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    if not sized or isinstance(dataset, (str, bytes, Mapping, torch.utils.data.IterableDataset)):
        raise TypeError(
            f"{name} must be a dataset with a length and indices, such as fastshard.Dataset(path), got "
            f"{type(dataset).__name__}."
        )
    return len(dataset)


def _parts_within(dataset: Any) -> list[Samples]:
    return [each._samples for each in within(dataset) if isinstance(each, Dataset)]


def _what_it_gives(source: int, part: Samples) -> str:
    outputs = nest(part.structure, [f"{dtype}{list(shape)}" for dtype, shape in part.types])
    return f"source {source} ({part.paths[0] if part.paths else 'in memory'}) gives {outputs}"


class Drawn(Composite):
    """What Mix and Weighted have in common. An index is a place in an epoch."""

    _shares: _native.Shares
    _length: int
    _reader: tuple[Drawing, Any] | None = None  # For the latest drawing that an index has asked for.
    _fetched: int | None = 0  # By plain index; None once that has had its warning.

    @property
    def shares(self) -> NDArray[np.float64]:
        """The weights, scaled to a sum of 1."""
        weights = self._shares.weights()
        weights /= weights.sum()
        return weights

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int | Sequence[int]) -> Any:
        """The sample at that place of an unshuffled epoch 0, or for a list those samples stacked."""
        several = is_index_list(index)
        given = list(check.plain(index)) if several else [index]
        places = [self._checked(each) for each in given]
        drawing, epoch = Drawing(), 0
        if given and isinstance(given[0], Place):
            drawing, epoch = given[0].drawing, given[0].epoch
        else:
            self._warn_of_one_epoch(len(places))
        reader = self._reader_for(drawing)
        if self._data is None:
            samples = [self._fetch(drawing, *reader.locate(place, epoch)) for place in places]
            return torch.utils.data.default_collate(samples) if several else samples[0]
        arrays, part = reader.read(places, drawing.seed, epoch), self._data.parts[0]
        arrays = arrays if several else [array[0, ...] for array in arrays]
        return nest(part.structure, to_tensors(arrays, part.types))

    def __getstate__(self) -> dict[str, Any]:
        attributes = {name: value for name, value in vars(self).items() if name not in _NOT_PICKLED}
        return {"version": _PICKLE_VERSION, "attributes": attributes, "weights": self._shares.weights()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check.pickle_version(state["version"], _PICKLE_VERSION, type(self).__name__)
        vars(self).update(state["attributes"])
        self._shares = _native.Shares(state["weights"], "entry")

    def _locator(self, drawing: _native.Drawing) -> Any:
        raise NotImplementedError

    def _member(self, source: int) -> Any:
        raise NotImplementedError

    def _leaves_samples_out(self) -> bool:
        """Whether an epoch may lack a sample that has a weight."""
        raise NotImplementedError

    def _checked(self, index: Any) -> int:
        place = check.integer(index, "A dataset's index")
        if not -self._length <= place < self._length:
            raise IndexError(f"Index {place} is out of range for a dataset of {self._length} samples.")
        return place % self._length

    def _reader_for(self, drawing: Drawing) -> Any:
        kept = self._reader
        if kept is None or kept[0] != drawing:
            native, data = drawing.native(), self._data
            reader = data and _native.Assembler(data.view.drawn(native), native_augment(None))
            kept = self._reader = drawing, reader or self._locator(native)
        return kept[1]

    def _fetch(self, drawing: Drawing, source: int, index: int, lap: int) -> Any:
        member = self._member(source)
        return member[Place(index).at(drawing.within(source), lap) if isinstance(member, Drawn) else index]

    def _warn_of_one_epoch(self, count: int) -> None:
        """A worker, or more samples than there are, shows that this is training and not a look at a few."""
        if self._fetched is None:
            return
        self._fetched += count
        if self._fetched <= self._length and torch.utils.data.get_worker_info() is None:
            return
        self._fetched = None
        if any(isinstance(each, Drawn) and each._leaves_samples_out() for each in within(self)) or any(
            part.drawn for part in _parts_within(self)
        ):
            name = type(self).__name__
            check.warn(
                f"Indexing a {name} gives the same samples and draws in every epoch, so the others are "
                f"never used. Give the {name} itself to fastshard.DataLoader, and wrap its sources rather "
                "than it."
            )


class Mix(Drawn):
    """Datasets mixed by weight. Each is drawn without replacement, carrying on from epoch to epoch.

    An epoch holds each source's share to within one sample, and under a full shuffle so does each global
    batch to within two.

    Args:
        datasets: The sources. Their formats and stored types may differ, but not their outputs.
        weights: Each one's share of an epoch, in any unit; equal by default. 0 leaves a source out.
        length: The samples in an epoch. By default, as many as all the sources hold.
    """

    __module__ = "fastshard"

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
        if find_native(self) is None:
            self._refuse_info_of_source()

    @property
    def datasets(self) -> tuple[Any, ...]:
        return self._datasets

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._length:,} samples from {len(self._datasets):,} sources>"

    def _sources(self) -> list[int]:
        """Those that have a weight."""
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
            substitutes = read_together(_parts_within(self))
        found = {source: find_native(self._datasets[source], substitutes) for source in self._sources()}
        self._refuse_other_outputs(found)
        members = {source: data for source, data in found.items() if data}
        if len(members) < len(found):
            return None
        unused = next(iter(members.values())).view  # The core ignores what has no weight.
        views = [members[at].view if at in members else unused for at in range(len(self._datasets))]
        parts = [part for member in members.values() for part in member.parts]
        return NativeData(_native.View.mix(views, self._shares, self._length), parts)

    def _refuse_other_outputs(self, found: Mapping[int, NativeData | None]) -> None:
        parts = [(source, data.parts[0]) for source, data in found.items() if data]
        for source, part in parts[1:]:
            first, model = parts[0]
            if (part.structure, part.types) != (model.structure, model.types):
                raise ValueError(
                    "Mixed datasets must give the same outputs in the same order, but "
                    f"{_what_it_gives(first, model)} and {_what_it_gives(source, part)}. Make them agree "
                    "with fields, as in Field(dtype=..., crop=...)."
                )

    def _refuse_info_of_source(self) -> None:
        fields = (field for part in _parts_within(self) for field in part.fields)
        if any(isinstance(field, Info) and field.what == "source" for field in fields):
            foreign = next(at for at in self._sources() if find_native(self._datasets[at]) is None)
            raise ValueError(
                f"Info('source') needs the core to serve every source, but source {foreign} is a "
                f"{type(self._datasets[foreign]).__name__} that torch's workers must fetch. Leave that field "
                "out, or move the source's own code to the loader's transform."
            )


class Weighted(Drawn):
    """A dataset with a weight for each sample, which comes its share of times in an epoch to within one.

    It replaces torch's WeightedRandomSampler, and is shared among ranks and resumed like any dataset.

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
        return _native.Weighting(self._shares, self._length, drawing)

    def _native_data(self, substitutes: Mapping[Samples, Samples] | None = None) -> NativeData | None:
        data = find_native(self._dataset, substitutes)
        return data and NativeData(data.view.weighted(self._shares, self._length), data.parts)


def describe_weights(dataset: Any) -> str | None:
    """Of every Mix and Weighted within it, in a few words that differ if any of their weights do."""
    found = [each for each in within(dataset) if isinstance(each, Drawn)]
    if len(found) < 2:
        return describe(found[0]._shares) if found else None
    digest = hashlib.blake2b(repr([each._shares.fingerprint for each in found]).encode(), digest_size=6)
    return f"{describe(found[0]._shares)} and {len(found) - 1} further sets #{digest.hexdigest()}"
