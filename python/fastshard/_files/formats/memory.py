"""NumPy arrays and CPU tensors, read where they are."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._base.bfloat16 import BFLOAT16
from .description import Description, is_big_endian, type_name


def is_array(source: Any) -> bool:
    """An array of strings or objects is a list of paths instead."""
    if isinstance(source, np.ndarray):
        return source.dtype.kind not in "OSUT"
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.Tensor)


def arrays_in(source: Any, argument: str) -> list[NDArray[Any]] | None:
    """Views of an array or a list of them. None if it is neither."""
    items = source if isinstance(source, (list, tuple)) else [source]
    if not any(map(is_array, items)):
        return None
    if not all(map(is_array, items)):
        raise TypeError(
            f"{argument} lists both arrays and files. Join two datasets with ConcatDataset instead."
        )
    return [_view(item, argument) for item in items]


def _view(array: Any, argument: str) -> NDArray[Any]:
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError(f"{argument} is a masked array, whose mask would be lost. Pass array.filled(...).")
    if isinstance(array, np.ndarray):
        return array.view(np.ndarray)
    torch = sys.modules["torch"]
    if array.device.type != "cpu" or array.layout != torch.strided:
        raise TypeError(
            f"{argument} must be a dense tensor on the CPU. Pass tensor.cpu() or tensor.to_dense()."
        )
    tensor = array.detach().resolve_conj().resolve_neg()
    is_bfloat16 = tensor.dtype == torch.bfloat16
    values: NDArray[Any] = tensor.view(torch.int16).numpy().view(BFLOAT16) if is_bfloat16 else tensor.numpy()
    return values


def describe_array(array: NDArray[Any], label: str) -> Description:
    is_bfloat16 = array.dtype == BFLOAT16 or array.dtype.name == "bfloat16"
    dtype = "bfloat16" if is_bfloat16 else type_name(array.dtype)
    return Description(label, dtype, array.shape, array.strides, 0, is_big_endian(array.dtype), memory=array)
