"""What a DataLoader holds in one process. None of it is pickled, or used again after a fork."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from torch.utils.data.dataloader import DataLoader as TorchDataLoader

from .._base import arguments as check
from .._data.native_data import NativeData
from .._monitoring.monitor import Monitor
from .._sampling.cursor import Cursor
from .._sampling.order import Order
from .explain import warnings_for
from .native_loader import Counters, NativeLoader, Settings


class PerProcess:
    def __init__(self) -> None:
        self.counters = Counters()
        self.closed = False
        self._native: NativeLoader | None = None
        self._monitor: Monitor | None = None
        self._torch_loader: tuple[object, TorchDataLoader[Any]] | None = None
        self._warned: set[str] = set()

    def __reduce__(self) -> tuple[type[PerProcess], tuple[()]]:
        return PerProcess, ()

    def native_loader(self, data: NativeData, cursor: Cursor, settings: Settings) -> NativeLoader:
        """The last one, if nothing that it was built for has changed."""
        order, placement = cursor.order, cursor.order.placement()
        key = NativeLoader.key_for(data, order, placement, settings)
        if self._native is None or self._native.key != key or not self._native.data.is_like(data):
            cursor.fingerprint = None
            self._native = NativeLoader(data, order, placement, settings, self.counters.meter)
            self.counters.loader = self._native.loader
            for warning in warnings_for(order, data):
                if warning not in self._warned:
                    self._warned.add(warning)
                    check.warn(warning)
        return self._native

    def kept_torch_loader(self, key: object) -> TorchDataLoader[Any] | None:
        """The last one, with any persistent workers, if it was made for the same key."""
        return self._torch_loader[1] if self._torch_loader and self._torch_loader[0] == key else None

    def keep_torch_loader(self, key: object, loader: TorchDataLoader[Any]) -> None:
        self._torch_loader = key, loader

    def monitor(self, order: Order, device: torch.device | None) -> Monitor:
        if self._monitor is None:
            placement = order.placement()
            if order.group is not None:  # As with given ranks, several processes may have this one.
                placement = replace(placement, source="arguments")
            self._monitor = Monitor(self.counters, placement, device)
        return self._monitor

    def report_pass(self) -> None:
        if self._monitor is not None:
            self._monitor.end_pass()
        for leaf in self._native.data.leaves if self._native else ():
            leaf.warn_after_pass()

    def close(self) -> None:
        self.closed, self._torch_loader = True, None
        if self._monitor is not None:
            self._monitor.close()
        if self._native is not None:
            self._native.close()
