"""Changes of type that round floats but never wrap, clip or truncate a value."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._base.bfloat16 import BFLOAT16, dtype_name, to_bfloat16, widened


def parse_dtype(text: str) -> np.dtype[Any]:
    names = (
        "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64 complex64 complex128"
    )
    if text == "bfloat16":
        return BFLOAT16
    if text not in names.split():
        raise ValueError(f"expected one of {names} bfloat16; got {text!r}")
    return np.dtype(text)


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
        result = to_bfloat16(values) if dtype == BFLOAT16 else values.astype(dtype)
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
