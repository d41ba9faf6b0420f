"""Every call of torch.cuda. All are made on the consumer's thread, so no other GPU gets a context."""

from __future__ import annotations

import contextlib
import functools
from collections import deque
from collections.abc import Sequence
from typing import Any

import torch

_BATCHES_AHEAD_OF_THE_GPU = 3


def can_pin() -> bool:
    return torch.cuda.is_available()


def resolve(device: torch.device) -> torch.device:
    """Plain "cuda" is the device that is current at first use, after the script has chosen its own."""
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


def empty_pinned(shape: Sequence[int], dtype: torch.dtype, device: torch.device | None) -> torch.Tensor:
    on_gpu = device is not None and device.type == "cuda"
    with torch.cuda.device(device) if on_gpu else contextlib.nullcontext():
        return torch.empty(tuple(shape), dtype=dtype, device="cpu", pin_memory=True)


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """For use on the device's current stream."""
    return torch.empty(shape, dtype=dtype, device=device)


def current_stream(device: torch.device) -> int:
    return int(torch.cuda.current_stream(device).cuda_stream)


@functools.cache
def _side_stream(device: torch.device) -> Any:
    """One for all passes, since torch reuses memory only on the stream that allocated it."""
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


class Copier:
    """Copies tensors to a device: for a GPU on a side stream, to overlap with the model. Ints stay."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._side: Any = _side_stream(device) if device.type == "cuda" else None
        self._marks: deque[Any] = deque()

    def start(self, tensors: Sequence[Any]) -> tuple[list[Any], Any]:
        if self._side is None:
            return [each if type(each) is int else each.to(self._device) for each in tensors], None
        # Leaving a stream's scope restores the current device's stream, which would touch that device.
        with torch.cuda.device(self._device), torch.cuda.stream(self._side):
            copies = [
                each if type(each) is int else each.to(self._device, non_blocking=True) for each in tensors
            ]
            return copies, self._side.record_event()

    def finish(self, copies: list[Any], event: Any) -> list[Any]:
        if event is not None:
            current = torch.cuda.current_stream(self._device)
            current.wait_event(event)
            for copy in filter(torch.is_tensor, copies):
                copy.record_stream(current)  # Or its memory could be reused while the model reads it.
        return copies

    def keep_pace(self) -> None:
        """Once for each batch. A loop that never synchronises would otherwise pile batches up on the GPU."""
        if self._side is None:
            return
        self._marks.append(torch.cuda.Event(blocking=True))  # type: ignore[no-untyped-call]
        self._marks[-1].record(torch.cuda.current_stream(self._device))
        if len(self._marks) > _BATCHES_AHEAD_OF_THE_GPU:
            self._marks.popleft().synchronize()


def check_device(device: Any) -> None:
    try:
        target = torch.device(device)
    except (RuntimeError, TypeError):
        raise ValueError(
            f"device must name a torch device that is present, such as 'cuda:0', got {device!r}."
        ) from None
    if target.type == "cuda" and (target.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"device={device!r}, but torch sees {torch.cuda.device_count()} GPUs. Choose one that it sees."
        )
