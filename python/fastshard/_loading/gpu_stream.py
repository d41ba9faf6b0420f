"""A native stream whose batches are made on a GPU, in tensors from torch's allocator."""

from __future__ import annotations

import weakref
from collections.abc import Sequence

import torch

from .. import _native
from .._files.formats.gpu_tensors import GpuTensor
from .._system import cuda
from .tensor_stream import Tensors


def open_gpu(loader: _native.Loader, device: torch.device) -> _native.Gpu:
    return _native.Gpu(loader, lambda size: cuda.empty((size,), torch.uint8, device))


class GpuStream:
    """A batch is allocated and written on the stream that is current when it is asked for. So it is as safe
    as any result of a torch operation, and needs no event and no record_stream."""

    plain = None

    def __init__(
        self,
        loader: _native.Loader,
        gpu: _native.Gpu,
        plan: _native.Plan | None,
        first_step: int,
        *,
        device: torch.device,
        sources: Sequence[GpuTensor],
        endless: bool,
    ) -> None:
        self.endless = endless
        self._dtypes = [getattr(torch, dtype) for dtype, _ in loader.types()]
        self._device, self._sources = device, sources
        self._stream = _native.GpuStream(gpu, plan, first_step=first_step, endless=endless)
        self.failed, self.feed = self._stream.failed, self._stream.feed
        self.close = weakref.finalize(self, self._stream.close)

    def next(self) -> tuple[Tensors, int]:
        """With the number of samples."""
        batch = self._stream.next()
        assert batch is not None
        samples, shapes = batch
        for source in self._sources:
            source.require_in_place()
        values = [
            shape if type(shape) is int else cuda.empty(shape, dtype, self._device)
            for shape, dtype in zip(shapes, self._dtypes)
        ]
        addresses = [0 if isinstance(each, int) else each.data_ptr() for each in values]
        self._stream.make(addresses, cuda.current_stream(self._device))
        return values, samples
