"""Pads or joins samples that the user's code has made. The core does so for its own."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .._data.batching import Batching, Joined, Padded
from .._data.roles import Role, role_in
from .stacking import Empty, empty_on_cpu, segments_in, stacker, total_of

Path = tuple[Any, ...]


class Stored(NamedTuple):
    """A field of the samples that `map` is given."""

    path: Path
    role: Role


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(item, (*path, key))
    elif isinstance(value, (tuple, list)):
        for key, item in enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def _name(path: Path) -> str:
    return "sample" + "".join(f"[{key!r}]" for key in path)


def _is_numbers(values: Sequence[Any]) -> bool:
    """As a tokeniser gives them."""
    return all(
        type(each) is list and (not each or isinstance(each[0], (int, float, np.number))) for each in values
    )


def _as_tensors(values: Sequence[Any]) -> list[torch.Tensor]:
    if type(values[0]) is not list:
        return [
            each
            if isinstance(each, torch.Tensor)
            else torch.from_numpy(np.require(each, requirements=["C", "W"]))
            for each in values
        ]
    joined = np.array([number for each in values for number in each] or np.zeros(0, np.int64))
    tensor = torch.from_numpy(joined)
    return list(torch.split(tensor.float() if joined.dtype == float else tensor, list(map(len, values))))


class Collator:
    """One batch. `given` has the values of each sample's `fields`, as `map` got them."""

    def __init__(
        self,
        batching: Batching | None,
        fields: Sequence[Stored],
        given: Sequence[Sequence[Any]],
        empty: Empty | None,
    ) -> None:
        self._batching, self._fields, self._given = batching, fields, given
        self._empty, self._stack = empty or empty_on_cpu, stacker(empty)

    def __call__(self, values: Sequence[Any], path: Path = ()) -> Any:
        first = values[0]
        if isinstance(first, Mapping):
            items = {key: self([each[key] for each in values], (*path, key)) for key in first}
            if not isinstance(first, MutableMapping):
                return items
            like = copy.copy(first)
            like.update(items)
            return like
        is_numbers = self._batching is not None and _is_numbers(values)
        if isinstance(first, (tuple, list)) and not is_numbers:
            if len(set(map(len, values))) > 1:
                raise ValueError(
                    f"{_name(path)} varies in length, and is no flat list of numbers. Make it an array."
                )
            parts = [self(column, (*path, at)) for at, column in enumerate(zip(*values))]
            return type(first)(*parts) if hasattr(first, "_fields") else parts
        field = self._field_of(first, path)
        if field is not None and field.total:
            return self._total(field.total, values)
        is_array = isinstance(first, np.ndarray) and first.dtype.kind in "biufc"
        if self._batching is None or not (is_numbers or is_array or isinstance(first, torch.Tensor)):
            return self._stack(values)
        tensors = _as_tensors(values)
        if len({(each.ndim, each.dtype) for each in tensors}) > 1:
            kinds = sorted({f"{each.dtype} with {each.ndim} axes" for each in tensors})
            raise ValueError(
                f"{_name(path)} is {kinds[0]} in one sample, and {kinds[1]} in another. Make them agree."
            )
        differing = [
            axis
            for axis, extents in enumerate(zip(*(each.shape for each in tensors)))
            if len(set(extents)) > 1
        ]
        if isinstance(self._batching, Joined):
            return self._join(tensors, differing, field, path)
        return self._pad(self._batching, tensors, differing, field, path)

    def _field_of(self, value: Any, path: Path) -> Role | None:
        """That of the field that it is, or else of the one that it has replaced."""
        pairs = zip(self._fields, self._given[0] if self._fields else ())
        alike = (field.role for field, own in pairs if field.path == path and np.ndim(own) == np.ndim(value))
        return role_in(value) or next(alike, None)

    def _blank_at(self, field: Role | None, path: Path, dtype: torch.dtype) -> float:
        role = field or next((each.role for each in self._fields if each.path == path), Role())
        if not _holds(dtype, role.blank):
            raise ValueError(
                f"{_name(path)} has become {dtype}, which cannot hold its field's blank of {role.blank}. "
                "Give it a new name."
            )
        return role.blank

    def _total(self, kind: str, values: Sequence[Any]) -> Any:
        lengths = segments_in(kind, values)
        if isinstance(padded := self._batching, Padded):
            room, side = _padded(padded, max(map(sum, lengths)), 0), 1 if padded.side == "right" else -1
            lengths = [list(filter(None, [*own, room - sum(own)][::side])) for own in lengths]
        return total_of(kind, lengths)

    def _join(self, tensors: list[torch.Tensor], differing: list[int], field: Role | None, path: Path) -> Any:
        axes = field.axes if field is not None else (0,) * bool(tensors[0].ndim)
        if others := set(differing) - set(axes):
            raise ValueError(
                f"{_name(path)} varies along axis {min(others)}, and Joined "
                + (
                    f"concatenates it along axis {axes[0]}. Put the axis that varies there"
                    if axes
                    else "stacks it, as its field has one shape. Give it a new name"
                )
                + ", or use Padded."
            )
        if not axes:
            return self._stack(tensors)
        shape = list(tensors[0].shape)
        shape[axes[0]] = sum(each.shape[axes[0]] for each in tensors)
        return torch.cat(tensors, axes[0], out=self._empty(shape, tensors[0].dtype))

    def _pad(
        self,
        padded: Padded,
        tensors: list[torch.Tensor],
        differing: list[int],
        field: Role | None,
        path: Path,
    ) -> Any:
        axes = sorted({*differing, *(field.axes if field else ())}) or self._axes_like_stored(tensors)
        if not axes and field is None and padded.to and tensors[0].ndim == 1:
            axes = [0]
        if not axes:
            return self._stack(tensors)
        shape = list(map(max, zip(*(each.shape for each in tensors))))
        largest = tuple(shape)
        for number, axis in enumerate(axes):
            shape[axis] = _padded(padded, shape[axis], number)
            if shape[axis] < largest[axis]:
                raise ValueError(
                    f"{_name(path)} reaches the shape {largest}, which exceeds Padded's to of {padded.to}."
                )
        batch = self._empty((len(tensors), *shape), tensors[0].dtype)
        blank = self._blank_at(field, path, batch.dtype)
        for slot, tensor in zip(batch.fill_(blank), tensors):
            for axis in axes:
                extent = tensor.shape[axis]
                slot = slot.narrow(axis, shape[axis] - extent if padded.side == "left" else 0, extent)
            slot.copy_(tensor)
        return batch

    def _axes_like_stored(self, tensors: list[torch.Tensor]) -> list[int]:
        """Samples of one batch may happen to be alike. A mask must then still be padded as its field is."""
        stored = [
            [tuple(values[at].shape[axis] for values in self._given) for axis in field.role.axes]
            for at, field in enumerate(self._fields)
        ]
        extents = zip(*(each.shape for each in tensors))
        like = [axis for axis, own in enumerate(extents) if any(own in axes for axes in stored)]
        return like[-max(map(len, stored), default=0) :]  # Its channels may happen to be as many.


class TextCollator(Collator):
    """For a table's samples that no `map` has seen. What stands at the paths `text` stays a list."""

    def __init__(self, batching: Batching | None, text: Collection[Path]) -> None:
        super().__init__(batching, (), (), None)
        self._text = text

    def __call__(self, values: Sequence[Any], path: Path = ()) -> Any:
        if path in self._text:
            return list(values)
        if (
            self._batching is None
            and (role := role_in(values[0]))
            and role.axes
            and len({each.shape for each in values}) > 1
        ):
            raise ValueError(
                f"{_name(path)} differs in shape within a batch. Give the loader batching=Padded()."
            )
        return super().__call__(values, path)


def _padded(padded: Padded, extent: int, number: int) -> int:
    return (
        padded.to[number % len(padded.to)] if padded.to else -(-extent // padded.multiple) * padded.multiple
    )


def _holds(dtype: torch.dtype, value: float) -> bool:
    if dtype.is_floating_point or dtype.is_complex:
        return True
    low, high = (0, 1) if dtype is torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return low <= value <= high and value == int(value)
