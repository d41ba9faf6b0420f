"""Indexing a Mix, Weighted or Packed."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
import torch.utils.data

from .. import _native
from .._base import arguments as check
from .._base.assignment import refuse_idle_assignment
from .dataset import is_index_list, to_item
from .frozen import note_frozen
from .holders import starts_of
from .native_data import Composite, NativeData, leaves_within, within
from .samples import native_augment
from .splits import refuse_random_split
from .visits import Scope, Visit, find_visit

_PICKLE_VERSION = 1
_NOT_PICKLED = (
    *("_shares", "_packing", "_data", "_is_settled", "_reader", "_fetched", "_neighbours", "_frozen"),
    *("_changeable", "_has_much_to_follow", "_followed_in"),
)


def _stacked(samples: list[Any]) -> Any:
    """Nested as the samples are, where torch's collation makes lists of tuples."""

    def like(sample: Any, batch: Any) -> Any:
        if isinstance(sample, dict) and type(batch) is dict:
            return {key: like(sample[key], value) for key, value in batch.items()}
        return tuple(map(like, sample, batch)) if type(sample) is tuple else batch

    return like(samples[0], torch.utils.data.default_collate(samples))


class Reader(NamedTuple):
    """The core's reader of all sources, or else what finds each place's source."""

    key: object
    data: NativeData | None
    native: Any
    first_numbers: Mapping[int, int]  # By source.


class Drawn(Composite):
    """What Mix, Weighted and Packed have in common. An index is a place in an epoch."""

    _length: int
    _numbers_sources = False  # For Info("source").
    _reader: Reader | None = None  # For the latest visit.
    _fetched: int | None = 0  # By plain index; None once that has had its warning.

    def __len__(self) -> int:
        refuse_random_split(self)
        return self._length

    def __setattr__(self, name: str, value: Any) -> None:
        refuse_idle_assignment(self, name)
        super().__setattr__(name, value)

    def __getitem__(self, index: int | Sequence[int]) -> Any:
        """A place's sample, or a list's stacked. Outside a loader they are of an unshuffled epoch 0."""
        several = is_index_list(index)
        given = list(check.plain(index)) if several else [index]
        places = [self._checked(each) for each in given]
        visit = find_visit(self, self._length, places, given[0] if given else None)
        if (visit is None or visit.during is None) and self._frozen:
            what = f"Indexing a {type(self).__name__} gives the same samples and draws"
            count = 0 if visit else len(places)  # The outermost mix counts.
            note_frozen(self, count, self._length, what, self._frozen)
        visit = visit or Visit()
        reader = self._reader_for(visit, afresh=not places)
        if reader.data is None:
            numbers = visit.numbers or places
            samples = [self._fetch(reader, visit, *each) for each in zip(places, numbers)]
            return _stacked(samples) if several else samples[0]
        leaf = reader.data.leaves[0]
        return to_item(visit.read(reader.native, leaf, places), leaf, several=several)

    def __getstate__(self) -> dict[str, Any]:
        attributes = {name: value for name, value in vars(self).copy().items() if name not in _NOT_PICKLED}
        return {"version": _PICKLE_VERSION, "attributes": attributes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check.pickle_version(state["version"], _PICKLE_VERSION, type(self).__name__)
        vars(self).update(state["attributes"])

    def _locator(self, drawing: _native.Drawing) -> Any:
        raise NotImplementedError

    def _member(self, source: int) -> Any:
        raise NotImplementedError

    def _sources(self) -> list[int]:
        """Those that have a weight."""
        return [0]

    def _leaves_samples_out(self) -> bool:
        """Whether an epoch may lack a sample that has a weight."""
        raise NotImplementedError

    def _checked(self, index: Any) -> int:
        place = check.integer(index, "A dataset's index")
        if not -self._length <= place < self._length:
            raise IndexError(f"Index {place} is out of range for a dataset of {self._length} samples.")
        return place % self._length

    @cached_property
    def _frozen(self) -> str | None:
        """If repeating one epoch loses something against the user's word, how to give that word."""
        leaves = leaves_within(self)
        is_told = leaves and all(leaf.fixed or getattr(leaf.patches, "fixed", False) for leaf in leaves)
        partial = any(isinstance(each, Drawn) and each._leaves_samples_out() for each in within(self))
        if not (any(leaf.drawn for leaf in leaves) or (partial and not is_told)):
            return None
        return "give each Dataset in it fixed=True" if leaves else "call set_epoch(0) once on ours"

    def _reader_for(self, visit: Visit, *, afresh: bool) -> Reader:
        """A Subset within may change between passes, and outside a loader at any time. Asking it for each
        sample is then cheaper than the core's collection of it."""
        self._follow()
        during = visit.during
        settled = self._is_settled and not (during is None and self._has_much_to_follow)
        if not settled and during is None:
            members = () if self._is_settled else self._members()
            during = object() if afresh else [len(member) for member in members]
        kept, key = self._reader, (visit.drawing, None if settled else during)
        if kept is not None and kept.key == key:
            return kept
        native = visit.drawing.native()
        data = self._data if settled else None if isinstance(during, list) else self._native_data()
        if data is None:
            starts = (start.numbers for start in starts_of(self._members()))
            kept = Reader(key, None, self._locator(native), dict(zip(self._sources(), starts)))
        else:
            kept = Reader(
                key, data, _native.Assembler(data.collection.drawn(native), native_augment(None)), {}
            )
        self._reader = kept
        return kept

    def _fetch(self, reader: Reader, visit: Visit, place: int, number: int) -> Any:
        source, index, lap = reader.native.locate(place, visit.lap)
        inner = visit._replace(
            drawing=visit.drawing.within(source),
            lap=lap,
            first_number=visit.first_number + reader.first_numbers[source],
            source=source if visit.source is None and self._numbers_sources else visit.source,
            numbers=[number],
        )
        return Scope(inner).run(operator.getitem, self._member(source), index)
