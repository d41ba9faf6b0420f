"""What `Writer.append` accepts, as NumPy arrays and then as bytes."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from typing import Any, Optional

import numpy as np
from numpy.typing import NDArray

from ..._base.bfloat16 import BFLOAT16
from ..._files.manifest import UNNAMED, lengths_name

Arrays = dict[Optional[str], NDArray[Any]]
_MAX_ARRAYS = 256  # Each keeps up to three files open.
_PIECE_BYTES = 1 << 20


def _as_array(value: Any, label: str) -> NDArray[Any]:
    torch = sys.modules.get("torch")  # Whoever has a tensor has imported it.
    if torch is not None and isinstance(value, torch.Tensor):
        tensor = value.detach().cpu().resolve_conj().resolve_neg()
        is_bfloat16 = tensor.dtype == torch.bfloat16
        value = tensor.view(torch.int16).numpy().view(BFLOAT16) if is_bfloat16 else tensor.numpy()
    if hasattr(value, "filled") and np.ma.is_masked(value):
        raise TypeError(f"{label} is a masked array, and .npy files hold no mask; append its .filled(value)")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{label} is not a rectangular array: {error}") from None
    return array.view(BFLOAT16) if array.dtype.name == "bfloat16" else array


def _check(array: NDArray[Any], label: str) -> None:
    dtype = array.dtype
    if dtype != BFLOAT16 and (dtype.kind not in "biufc" or dtype.char in "gG"):
        raise TypeError(f"{label} has type {dtype}; expected bool, integers, or floats of up to 64 bits")
    if array.ndim == 0:
        raise ValueError(f"{label} is a scalar; expected rows along the first axis, so append [value]")
    if 0 in array.shape[1:]:
        raise ValueError(f"{label} has shape {array.shape}, whose rows hold no values")


def describe(name: str | None) -> str:
    return "rows" if name is None else f"the array {name!r}"


def _named(rows: Any, named: Mapping[str, Any]) -> Arrays:
    if (rows is None) == (not named):
        raise TypeError(
            "append takes either rows or named arrays: append(rows) or append(image=..., mask=...)"
        )
    arrays: Arrays
    if rows is not None and not isinstance(rows, Mapping):
        array = _as_array(rows, "rows")
        arrays = {name: array[name] for name in array.dtype.names} if array.dtype.names else {None: array}
    else:
        named = named if rows is None else rows
        if not all(isinstance(name, str) and name for name in named):
            raise TypeError(f"the names of arrays must be non-empty str, got {list(named)}")
        arrays = {name: _as_array(value, describe(name)) for name, value in named.items()}
    if not 0 < len(arrays) <= _MAX_ARRAYS:
        raise ValueError(f"append takes 1 to {_MAX_ARRAYS} arrays, got {len(arrays)}")
    return arrays


def as_sequence(rows: Any, named: Mapping[str, Any]) -> tuple[Arrays, Arrays]:
    """The rows of one sequence, and the lengths of those that are no scalars."""
    arrays = _named(rows, named)
    lengths = {name: np.array([len(array)]) for name, array in arrays.items() if array.ndim}
    arrays = {name: array if array.ndim else array[None] for name, array in arrays.items()}
    for name, array in arrays.items():
        _check(array, describe(name))
    return arrays, lengths


def with_lengths(arrays: Arrays, lengths: Arrays) -> Arrays:
    """Under the names that they are stored by."""
    if clash := next(
        (name for name in arrays if name == UNNAMED or name in {lengths_name(each) for each in arrays}), None
    ):
        raise ValueError(f"the name {clash!r} is kept for the lengths of sequences; choose another")
    stored: Arrays = {name or UNNAMED: array for name, array in arrays.items()}
    return stored | {lengths_name(name): each.astype(np.int64) for name, each in lengths.items()}


def as_arrays(rows: Any, named: Mapping[str, Any]) -> Arrays:
    arrays = _named(rows, named)
    for name, array in arrays.items():
        _check(array, describe(name))
    if clash := next((name for name in arrays if name and lengths_name(name) in arrays), None):
        raise ValueError(
            f"the name {lengths_name(clash)!r} is kept for the lengths of sequences; choose another"
        )
    counts = {name: len(array) for name, array in arrays.items()}
    if len(set(counts.values())) > 1:
        raise ValueError(f"the arrays of one append must have equally many rows, got {counts}")
    return arrays


def byte_pieces(array: NDArray[Any]) -> Iterator[NDArray[np.uint8]]:
    """The values in C order and native byte order. An array that needs converting is never copied whole."""
    if (array.flags.c_contiguous and array.dtype.isnative) or array.nbytes <= _PIECE_BYTES:
        yield np.ascontiguousarray(array, array.dtype.newbyteorder("=")).reshape(-1).view(np.uint8)
    elif len(array) == 1:
        yield from byte_pieces(array[0])
    else:
        step = max(1, _PIECE_BYTES * len(array) // array.nbytes)
        for start in range(0, len(array), step):
            yield from byte_pieces(array[start : start + step])
