"""What a DataLoader holds in one process. None of it is pickled, or used again after a fork."""

from __future__ import annotations

from typing import Any

import torch.utils.data

from .._monitoring.monitor import Monitor
from .fetchers import PassSampler
from .native_loader import Counters, NativeLoader


class PerProcess:
    def __init__(self) -> None:
        self.counters = Counters()
        self.native: NativeLoader | None = None
        self.monitor: Monitor | None = None
        self.torch_loader: torch.utils.data.DataLoader[Any] | None = None
        self.pass_sampler = PassSampler()
        self.closed = False

    def __reduce__(self) -> tuple[type[PerProcess], tuple[()]]:
        return PerProcess, ()

    def close(self) -> None:
        self.closed, self.torch_loader = True, None
        if self.monitor is not None:
            self.monitor.close()
        if self.native is not None:
            self.native.close()
