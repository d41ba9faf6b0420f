"""An epoch that a process shares with its torch workers, and with no other rank."""

from __future__ import annotations

import os
import weakref
from typing import Any

import torch
import torch.utils.data

from .._base import arguments as check

_MAX_WORKERS = 1024
_MANUAL = _MAX_WORKERS  # The last entry: whether the epoch has been set.


class SharedEpoch:
    """Each worker advances an entry of its own in shared memory, so none needs a lock."""

    def __init__(self) -> None:
        self.__setstate__({"_entries": torch.zeros(_MAX_WORKERS + 1, dtype=torch.int64, device="cpu")})
        self._owner = os.getpid()

    def __getstate__(self) -> dict[str, Any]:
        self.claim()
        return vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._entries: torch.Tensor = state["_entries"].share_memory_()
        self._owner = state.get("_owner", 0)
        _all.add(self)

    def claim(self) -> None:
        """A rank that got this by fork or mp.spawn takes a copy, before it or its workers write to it."""
        if self._owner != os.getpid() and torch.utils.data.get_worker_info() is None:
            entries: Any = torch.from_numpy(self._entries.numpy().copy())
            self._entries, self._owner = entries.share_memory_(), os.getpid()

    def get(self) -> int:
        return int(self._entries[0])

    def set(self, epoch: int) -> None:
        self.claim()
        self._entries[:_MANUAL] = check.integer(epoch, "epoch", 0)
        self._entries[_MANUAL] = 1

    def take(self, worker: int, workers: int) -> int:
        """The epoch of a pass that begins."""
        self.claim()
        check.integer(workers, "num_workers", 1, _MAX_WORKERS)
        epoch = int(self._entries[worker])
        if not self._entries[_MANUAL]:
            self._entries[worker] = epoch + 1
            if worker == 0:
                self._entries[workers:_MANUAL] = epoch + 1
        return epoch


def _claim_all() -> None:
    for epoch in list(_all):
        epoch.claim()


_all: weakref.WeakSet[SharedEpoch] = weakref.WeakSet()
os.register_at_fork(before=_claim_all)
