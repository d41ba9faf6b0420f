"""torch's default collation, into memory of our choice and with less work for each sample."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import collate as torchs

from .._data.roles import Longest, role_in
from .in_place import InPlace
from .sharing import is_plain

Empty = Callable[[Sequence[int], torch.dtype], torch.Tensor]
_LARGE = 4096  # Bytes of an array, from which making a tensor of it costs less than copying it.
_form = attrgetter("dtype", "shape")


def empty_on_cpu(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu")


def segments_in(kind: str, values: Sequence[Any]) -> list[list[int]]:
    """The lengths that each sample's Info("offsets") or Info("longest") says."""
    return [[int(each)] if kind == "longest" else torch.as_tensor(each).diff().tolist() for each in values]


def total_of(kind: str, segments: list[list[int]]) -> Any:
    flat = [length for own in segments for length in own]
    return (
        max(flat, default=0) if kind == "longest" else torch.from_numpy(np.cumsum([0, *flat], dtype=np.int32))
    )


def _tensors(empty: Empty | None, in_place: InPlace | None, batch: Any, *, collate_fn_map: Any) -> Any:
    first = batch[0]
    if (role := role_in(first)) and role.total:
        return total_of(role.total, segments_in(role.total, batch))
    if in_place and is_plain(first) and (whole := in_place.whole_of(batch)) is not None:
        return whole
    if empty is None or not is_plain(first):
        return torchs.collate_tensor_fn(batch, collate_fn_map=collate_fn_map)
    return torch.stack(batch, out=empty((len(batch), *first.shape), first.dtype))


def _arrays(batch: Any, *, collate_fn_map: Any) -> Any:
    first = batch[0]
    is_small = first.nbytes < _LARGE and first.dtype.kind in "biufc" and first.dtype.isnative
    if is_small and set(map(type, batch)) <= {np.ndarray, np.memmap} and len(set(map(_form, batch))) == 1:
        return torch.from_numpy(np.array(batch, order="C"))
    return torchs.collate_numpy_array_fn(batch, collate_fn_map=collate_fn_map)


def _integers(batch: Any, *, collate_fn_map: Any) -> Any:
    if set(map(type, batch)) == {int} and (stacked := np.array(batch)).dtype == np.int64:
        return torch.from_numpy(stacked)
    return torch.tensor(batch)


def _scalars(batch: Any, *, collate_fn_map: Any) -> Any:
    if len(set(map(type, batch))) == 1 and batch[0].dtype.kind in "bif":
        return torch.from_numpy(np.array(batch))
    return torchs.collate_numpy_scalar_fn(batch, collate_fn_map=collate_fn_map)


def _nested(functions: dict[Any, Any], batch: Any) -> Any:
    """Plain tuples and dicts, without torch's look at each sample in Python."""
    first = batch[0]
    if (kind := type(first)) in functions:
        return functions[kind](batch, collate_fn_map=functions)
    if kind is dict:
        return {key: _nested(functions, list(map(itemgetter(key), batch))) for key in first}
    if kind is tuple and len(set(map(len, batch))) == 1:
        return [_nested(functions, column) for column in zip(*batch)]
    return torchs.collate(batch, collate_fn_map=functions)


def stacker(empty: Empty | None, in_place: InPlace | None = None) -> Callable[[Any], Any]:
    """Types that a script has registered with torch keep their own functions."""
    ours: dict[Any, Any] = {
        torchs.collate_numpy_array_fn: _arrays,
        torchs.collate_int_fn: _integers,
        torchs.collate_numpy_scalar_fn: _scalars,
    }
    if torch.empty(0).device.type != "cpu":  # torch then makes its tensors on the default device.
        ours = {}
    ours[torchs.collate_tensor_fn] = functools.partial(_tensors, empty, in_place)
    functions = {kind: ours.get(each, each) for kind, each in torchs.default_collate_fn_map.items()}
    functions[Longest] = functools.partial(_tensors, empty, in_place)
    if any(issubclass(dict, kind) or issubclass(tuple, kind) for kind in functions):
        return functools.partial(torchs.collate, collate_fn_map=functions)
    return functools.partial(_nested, functions)
