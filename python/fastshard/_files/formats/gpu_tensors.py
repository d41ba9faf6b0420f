"""Tensors on a GPU as sources. The core reads them there, by their addresses."""

from __future__ import annotations

import sys
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._base.bfloat16 import BFLOAT16

_DIGESTED_BYTES = 64 << 20


def gpu_of(tensor: Any) -> int | None:
    return int(tensor.device.index) if tensor.is_cuda and sys.modules["torch"].version.hip is None else None


def finish_writes(tensor: Any) -> None:
    """The host reads it by copies that know nothing of the caller's stream."""
    sys.modules["torch"].cuda.current_stream(tensor.device).synchronize()


class GpuTensor:
    def __init__(self, tensor: Any, gpu: int, argument: str) -> None:
        self.tensor = tensor.detach()  # It keeps the storage, if the user's tensor is given another.
        finish_writes(tensor)
        self.gpu, self.address = gpu, tensor.data_ptr()
        self.strides = tuple(stride * tensor.element_size() for stride in tensor.stride())
        self._argument, self._size = argument, tensor.untyped_storage().nbytes()

    def require_in_place(self) -> None:
        if self.tensor.data_ptr() != self.address or self.tensor.untyped_storage().nbytes() < self._size:
            raise RuntimeError(
                f"The storage of {self._argument} was resized or freed during a pass, and the GPU still "
                "reads it. Do that between passes."
            )

    def stand_in(self) -> NDArray[Any]:
        """It has the shape and the type, and no memory."""
        return np.broadcast_to(_on_host(self.tensor.new_zeros((), device="cpu")), self.tensor.shape)

    def values(self) -> NDArray[Any]:
        return _on_host(self.tensor)

    def run(self, first: int, count: int) -> NDArray[Any]:
        """The bits of some of its values, in C order."""
        if self.tensor.is_contiguous():
            return _on_host(self.tensor.view(-1)[first : first + count])
        torch, size = sys.modules["torch"], self.tensor.element_size()
        # torch indexes no unsigned type but uint8.
        signed = (
            self.tensor if self.tensor.is_complex() else self.tensor.view(getattr(torch, f"int{8 * size}"))
        )
        return _on_host(signed[np.unravel_index(np.arange(first, first + count), self.tensor.shape)])

    def digest(self, digest: int) -> int:
        rows = self.tensor if self.tensor.ndim else self.tensor[None]
        for part in rows.split(max(_DIGESTED_BYTES * len(rows) // rows.nbytes, 1)):
            digest = zlib.crc32(_on_host(part).tobytes(), digest)
        return digest


def _on_host(tensor: Any) -> NDArray[Any]:
    torch = sys.modules["torch"]
    is_bfloat16 = tensor.dtype == torch.bfloat16
    values: NDArray[Any] = (tensor.view(torch.int16) if is_bfloat16 else tensor).cpu().numpy()
    return values.view(BFLOAT16) if is_bfloat16 else values
