"""What a DataLoader holds in one process. None of it is pickled, or used again after a fork."""

from __future__ import annotations

from typing import Any

import torch.utils.data

from .._monitoring.monitor import Monitor
from .engine import Engine, Gauges
from .feeds import Relay


class Runtime:
    def __init__(self) -> None:
        self.gauges = Gauges()
        self.engine: Engine | None = None
        self.monitor: Monitor | None = None
        self.fetcher: torch.utils.data.DataLoader[Any] | None = None
        self.relay = Relay()
        self.closed = False

    def __reduce__(self) -> tuple[type[Runtime], tuple[()]]:
        return Runtime, ()

    def close(self) -> None:
        self.closed, self.fetcher = True, None
        if self.monitor is not None:
            self.monitor.close()
        if self.engine is not None:
            self.engine.close()
