"""Pins and moves batches that the user's own code has made."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence
from typing import Any

import torch

from .._system import cuda
from .fetchers import Fetcher


class MovingFetcher:
    def __init__(
        self, fetcher: Fetcher, pin: Callable[[Any], Any] | None, device: torch.device | None
    ) -> None:
        self._fetcher, self._pin, self._device = fetcher, pin, device
        self._copier = None if device is None else cuda.Copier(device)
        self.cold, self.retries, self.close = fetcher.cold, fetcher.retries, fetcher.close

    def next(self) -> tuple[Any, int] | None:
        item = self._fetcher.next()
        if item is None:
            return None
        batch = item[0] if self._pin is None else self._pin(item[0])
        if self._copier is None:
            return batch, item[1]
        self._copier.keep_pace()
        return self._move(batch, self._copier), item[1]

    def _move(self, value: Any, copier: cuda.Copier) -> Any:
        if isinstance(value, torch.Tensor):
            return copier.finish(*copier.start([value]))[0]
        # Before containers: a PackedSequence is a named tuple, of which a part must stay on the CPU.
        if callable(getattr(type(value), "to", None)):
            moved = value.to(self._device)
            return value if moved is None else moved
        if isinstance(value, (MutableMapping, MutableSequence)) and not isinstance(value, bytearray):
            clone: Any = copy.copy(value)  # Its type may have attributes, and any constructor.
            for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                clone[key] = self._move(item, copier)
            return clone
        if isinstance(value, Mapping):
            return type(value)({key: self._move(item, copier) for key, item in value.items()})  # type: ignore[call-arg]
        if isinstance(value, tuple):
            items = [self._move(item, copier) for item in value]
            return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            clone = copy.copy(value)
            for field in dataclasses.fields(value):
                object.__setattr__(clone, field.name, self._move(getattr(value, field.name), copier))
            return clone
        return value
