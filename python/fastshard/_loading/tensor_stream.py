"""A native stream as tensors: in pooled, pinned or shared memory, or already on a device."""

from __future__ import annotations

import functools
import math
import weakref
from collections import deque
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from .. import _native
from .._system import cuda
from .._workers.sharing import Pool
from .._workers.work import Apart

Tensors = list[Any]  # But Info("longest") is an int, and samples that come apart are a list.
# What a native stream makes its tensors with. The public from_dlpack only adds a Python frame to the first.
WRAPPERS: dict[str, Any] = {
    "from_dlpack": getattr(torch._C, "_from_dlpack", from_dlpack),
    "from_numpy": torch.from_numpy,
}
_abandoned: list[deque[Tensors]] = []


def _close(stream: _native.Stream, lent: deque[Tensors]) -> None:
    if stream.close():
        lent.clear()
    else:
        _abandoned.append(lent)  # A stalled thread may yet write to them.


def _filled(flat: torch.Tensor, shape: Any) -> Any:
    """A supplied buffer's contents. Samples that come apart have a list of shapes, and "longest" ints."""
    if type(shape) is tuple:
        return flat[: math.prod(shape)].view(shape)
    if type(shape) is int or not shape or type(shape[0]) is int:
        return shape
    return Apart(flat[: sum(map(math.prod, shape))], shape)


class TensorStream:
    """Pinned buffers come fresh from torch for every batch and are never refilled: torch guards a
    non-blocking copy only by delaying the reuse of a tensor that has been freed."""

    def __init__(
        self,
        loader: _native.Loader,
        plan: _native.Plan | None,
        first_step: int,
        *,
        batch_size: int,
        pinned: bool,
        pool: Pool | None,
        device: torch.device | None,
        endless: bool,
    ) -> None:
        self._types = loader.types()
        supplied = self._supplied = pinned or pool is not None
        self._row_bytes = loader.describe()["row_bytes"] if supplied else []
        self._sizes: deque[int] = deque()  # Of the batches that have been taken and not yet given.
        self.endless = endless  # Whether it follows its plan into the next epoch.
        self._device = device
        self._pool = pool
        self._lent: deque[Tensors] = deque()
        self._copier = None if device is None else cuda.Copier(device)
        self._copying: tuple[Tensors, Any] | None = None
        self._stream = loader.start(
            plan, first_step=first_step, endless=endless, supplied=supplied, **WRAPPERS
        )
        self.close = weakref.finalize(self, _close, self._stream, self._lent)
        # A sampler is read further ahead than batches are made, and those wait for their buffers.
        self._fed: deque[int] = deque()
        self._planned_size = None if plan is None else batch_size
        self._most_lent = max(loader.describe()["queue"], 1) if supplied else 0
        self._top_up()

    @property
    def plain(self) -> _native.Stream | None:
        """The native stream, if its tensors are all that `next` gives: neither supplied nor copied."""
        return None if self._supplied or self._copier is not None else self._stream

    def failed(self) -> bool:
        return self._stream.failed()

    def feed(self, indices: list[int], epoch: int, step: int, position: int) -> None:
        self._stream.feed(indices, epoch, step, position)
        if self._supplied:
            self._fed.append(len(indices))
            self._top_up()

    def next(self) -> tuple[Tensors, int]:
        """With the number of samples."""
        if self._copier is None:
            return self._take(wait=True), self._sizes.popleft()
        self._copier.keep_pace()
        with torch.inference_mode(False):  # What is copied ahead may be the next pass's.
            copying, self._copying = self._copying or self._copier.start(self._take(wait=True)), None
            if following := self._take(wait=False):
                self._copying = self._copier.start(following)
        return self._copier.finish(*copying), self._sizes.popleft()

    def _top_up(self) -> None:
        while len(self._lent) < self._most_lent and (self._fed or self._planned_size is not None):
            self._lend(self._fed.popleft() if self._planned_size is None else self._planned_size)

    def _lend(self, rows: int) -> None:
        """Flat, since the shapes of a batch may not be known yet."""
        empty = self._pool.empty if self._pool else functools.partial(cuda.empty_pinned, device=self._device)
        dtypes = [getattr(torch, dtype) for dtype, _ in self._types]
        with torch.inference_mode(False):
            tensors = [
                empty((max(rows, 1) * size // dtype.itemsize,), dtype)
                for dtype, size in zip(dtypes, self._row_bytes)
            ]
        self._lent.append(tensors)
        self._stream.supply([tensor.data_ptr() for tensor in tensors])

    def _take(self, *, wait: bool) -> Tensors:
        batch = self._stream.next(wait)
        if batch is None:
            return []
        samples, values = batch
        self._sizes.append(samples)
        if not self._supplied:
            return values
        tensors = self._lent.popleft()
        self._top_up()
        with torch.inference_mode(False):
            return list(map(_filled, tensors, values))
