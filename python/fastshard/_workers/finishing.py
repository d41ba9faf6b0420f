"""From samples to their batch: the user's `map`, and then collation."""

from __future__ import annotations

import contextlib
import pickle
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic_ns
from typing import Any

import numpy as np
from torch._utils import ExceptionWrapper
from torch.utils.data import default_collate

from .._data.batching import Batching
from .in_place import InPlace
from .padding import Collator, Stored, leaves
from .stacking import Empty, stacker

Map = Callable[[Any, np.random.Generator], Any]


class MapError(Exception):
    """Takes an exception of `map` to whoever can say which sample it was."""

    def __init__(self, at: int, wrapped: ExceptionWrapper) -> None:
        super().__init__(at, wrapped)
        self.at, self._wrapped = at, wrapped

    @staticmethod
    def of_current(at: int) -> MapError:
        wrapped = ExceptionWrapper()  # type: ignore[no-untyped-call]
        kind, wrapped.exc_type = wrapped.exc_type, RuntimeError
        if not issubclass(kind, StopIteration):  # That would end the epoch without a word.
            with contextlib.suppress(AttributeError, pickle.PicklingError):  # A local class.
                wrapped.exc_type = pickle.dumps(kind) and kind
        return MapError(at, wrapped)

    def reraise(self, sample: str) -> None:
        self._wrapped.where = f"in map, on {sample}"
        try:
            self._wrapped.reraise()  # type: ignore[no-untyped-call]
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # torch's holds the error, in a cycle.
            raise error from self.__cause__


@dataclass
class Finishing:
    """What a loader does with its samples.

    Args:
        fields: Those of a fastshard dataset that `map` follows.
        keeps_lengths: Whether something has counted the stored lengths.
    """

    map: Map | None
    collate: Callable[[Any], Any]
    batching: Batching | None
    batched: bool
    fields: Sequence[Stored] = ()
    keeps_lengths: bool = False


class Finisher:
    """A worker's."""

    def __init__(self, finishing: Finishing, empty: Empty | None) -> None:
        self._finishing, self._empty = finishing, empty
        self._is_default = is_default = finishing.batched and finishing.collate is default_collate
        self._collate = stacker(empty) if is_default else finishing.collate
        has_totals = any(field.role.total for field in finishing.fields)
        self._lays_out = is_default and (finishing.batching is not None or has_totals)

    def mapped(self, sample: Any, seed: int, at: int, given: Sequence[Any] = ()) -> tuple[Any, int]:
        """With the nanoseconds that it took. `given` has the values of the sample's fields."""
        finishing, start = self._finishing, monotonic_ns()
        assert finishing.map is not None
        try:
            result = finishing.map(sample, np.random.default_rng(seed))
            if finishing.keeps_lengths:
                self._check_lengths(result, given)
        except Exception as error:
            raise MapError.of_current(at) from error
        return result, monotonic_ns() - start

    def collated(
        self, samples: Any, given: Sequence[Sequence[Any]] = (), in_place: InPlace | None = None
    ) -> Any:
        if self._lays_out:
            return Collator(self._finishing.batching, self._finishing.fields, given, self._empty)(samples)
        return (stacker(self._empty, in_place) if in_place and self._is_default else self._collate)(samples)

    def _check_lengths(self, result: Any, given: Sequence[Any]) -> None:
        made = dict(leaves(result))
        for field, before in zip(self._finishing.fields, given):
            shape = getattr(made.get(field.path), "shape", None) if field.role.axes else None
            if (
                shape is not None
                and len(shape) == before.ndim
                and any(shape[axis] != before.shape[axis] for axis in field.role.axes)
            ):
                raise ValueError(
                    f"map has turned the shape {tuple(before.shape)} into {tuple(shape)}, and budgets, "
                    "packs and offsets count stored lengths. Cut with Field(steps=) or Augment(crop=), or "
                    "return the new tensor under a new name."
                )
