"""Changes of type that round floats but never wrap, clip or truncate a value."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._writer._rows import BFLOAT16, dtype_name


def parse_dtype(text: str) -> np.dtype[Any]:
    names = (
        "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64 complex64 complex128"
    )
    if text == "bfloat16":
        return BFLOAT16
    if text not in names.split():
        raise ValueError(f"--dtype must be one of {names} bfloat16; got {text!r}")
    return np.dtype(text)


def widened(values: NDArray[Any]) -> NDArray[Any]:
    """bfloat16 as float32, which NumPy can compute with; anything else as it is."""
    if values.dtype != BFLOAT16:
        return values
    return (values.view(np.uint16).astype(np.uint32) << np.uint32(16)).view(np.float32)


def _to_bfloat16(values: NDArray[Any]) -> NDArray[Any]:
    bits = values.astype(np.float32).view(np.uint32)
    nearest_even = (bits + np.uint32(0x7FFF) + (bits >> np.uint32(16) & np.uint32(1))) >> np.uint32(16)
    return np.where(np.isnan(values), np.uint16(0x7FC0), nearest_even.astype(np.uint16)).view(BFLOAT16)


def _outside(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[np.bool_]:
    """Where a cast to an integer type would wrap, which casting back could undo unnoticed."""
    if dtype.kind not in "iu" or values.dtype.kind == "b":
        return np.zeros(values.shape, bool)
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    if values.dtype.kind in "iu":
        own, scalar = np.iinfo(values.dtype), values.dtype.type
        return np.asarray((values < scalar(max(low, own.min))) | (values > scalar(min(high, own.max))))
    exact = values.real.astype(np.float64)
    return np.asarray((exact < float(low)) | (exact >= float(high + 1)))


def convert(values: NDArray[Any], dtype: np.dtype[Any], label: str) -> NDArray[Any]:
    if values.dtype == dtype:
        return values
    values = widened(values)
    if values.dtype.kind == "c" and dtype.kind != "c":
        raise ValueError(f"{label} is complex, and {dtype_name(dtype)} would lose its imaginary parts")
    with np.errstate(all="ignore"):
        result = _to_bfloat16(values) if dtype == BFLOAT16 else values.astype(dtype)
        after = widened(result)
        if values.dtype.kind in "fc" and after.dtype.kind in "fc":
            lost = np.isinf(after) & np.isfinite(values)
        else:
            back = after.real if after.dtype.kind == "c" else after
            lost = _outside(values, after.dtype) | _outside(back, values.dtype)
            lost |= back.astype(values.dtype) != values
    if lost.any():
        raise ValueError(
            f"{label} holds {values[lost][0]}, which {dtype_name(dtype)} cannot; choose a wider --dtype, "
            "or give --dtype NAME=TYPE for only some arrays"
        )
    return result
