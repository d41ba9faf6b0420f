"""bfloat16 in NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

BFLOAT16 = np.dtype("V2")  # NumPy has no such type, and ml_dtypes saves it as this.


def dtype_name(dtype: np.dtype[Any]) -> str:
    return "bfloat16" if dtype == BFLOAT16 else dtype.name


def widened(values: NDArray[Any]) -> NDArray[Any]:
    """bfloat16 as float32, which NumPy can compute with; anything else as it is."""
    if values.dtype != BFLOAT16:
        return values
    return (values.view(np.uint16).astype(np.uint32) << np.uint32(16)).view(np.float32)


def to_bfloat16(values: NDArray[Any]) -> NDArray[Any]:
    bits = values.astype(np.float32).view(np.uint32)
    nearest_even = (bits + np.uint32(0x7FFF) + (bits >> np.uint32(16) & np.uint32(1))) >> np.uint32(16)
    return np.where(np.isnan(values), np.uint16(0x7FC0), nearest_even.astype(np.uint16)).view(BFLOAT16)
