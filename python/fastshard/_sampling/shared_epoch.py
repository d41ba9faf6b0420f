"""An epoch and a default seed that a process shares with its torch workers, and with no other rank."""

from __future__ import annotations

import os
import weakref
from typing import Any

import numpy as np
import torch
import torch.utils.data
from numpy.typing import NDArray

from .._base import arguments as check

_MAX_WORKERS = 1024
# After each worker's epoch: whether the epoch has been set, whether a seed has been drawn or loaded, that
# seed, and whether workers are in the middle of a pass.
_MANUAL, _HAS_SEED, _SEED, _IN_WORKERS, _ENTRIES = range(_MAX_WORKERS, _MAX_WORKERS + 5)


class SharedEpoch:
    """Each worker advances an entry of its own in shared memory, so none needs a lock."""

    def __init__(self, stored: dict[str, Any] | None = None) -> None:
        self.__setstate__(stored or {"_entries": _shared(np.zeros(0, np.int64)), "_owner": os.getpid()})

    def stored(self) -> dict[str, Any]:
        """multiprocessing sends the tensor to a spawned worker by reference, and pickle by value."""
        self._claim()
        return {"_entries": self._tensor, "_owner": self._owner}

    __getstate__ = stored

    def __setstate__(self, state: dict[str, Any]) -> None:
        tensor = state["_entries"]
        self._keep(tensor if tensor.is_shared() and len(tensor) == _ENTRIES else _shared(tensor.numpy()))
        self._owner = state.get("_owner", 0)
        _all.add(self)

    def _keep(self, tensor: torch.Tensor) -> None:
        # Written through NumPy, which does not mind a tensor that was made in inference mode.
        self._tensor, self._entries = tensor, tensor.numpy()

    def _claim(self) -> None:
        """A rank that got this by fork or mp.spawn takes a copy, before it or its workers write to it."""
        if self._owner != os.getpid() and torch.utils.data.get_worker_info() is None:
            self._keep(_shared(self._entries))
            self._owner = os.getpid()

    @property
    def seed(self) -> int | None:
        return int(self._entries.view(np.uint64)[_SEED]) if self._entries[_HAS_SEED] else None

    @seed.setter
    def seed(self, seed: int) -> None:
        self._claim()
        self._entries.view(np.uint64)[_SEED] = seed
        self._entries[_HAS_SEED] = 1

    @property
    def in_workers(self) -> bool:
        return bool(self._entries[_IN_WORKERS])

    @in_workers.setter
    def in_workers(self, value: bool) -> None:
        self._claim()
        self._entries[_IN_WORKERS] = value

    def get(self, worker: int = 0) -> int:
        return int(self._entries[worker])

    def set(self, epoch: int) -> None:
        self._claim()
        self._entries[:_MANUAL] = check.integer(epoch, "epoch", 0)
        self._entries[_MANUAL], self._entries[_IN_WORKERS] = 1, 0

    def seek(self, epoch: int, worker: int | None) -> None:
        """Moves one worker's count, or all, unless the epoch has been set."""
        self._claim()
        if not self._entries[_MANUAL]:
            self._entries[slice(_MANUAL) if worker is None else worker] = epoch

    def is_at(self, epoch: int, worker: int) -> bool:
        """False once a worker's own count has gone past it."""
        return bool(self._entries[_MANUAL]) or self.get(worker) == epoch

    def take(self, worker: int, workers: int, resumed: int | None = None) -> int:
        """The epoch of a pass that begins."""
        self._claim()
        check.integer(workers, "num_workers", 1, _MAX_WORKERS)
        epoch = self.get(worker) if resumed is None else resumed
        if not self._entries[_MANUAL]:
            self._entries[worker] = epoch + 1
            if worker == 0:
                self._entries[workers:_MANUAL] = epoch + 1
        return epoch


def _shared(entries: NDArray[np.int64]) -> torch.Tensor:
    copy: Any = torch.from_numpy(np.pad(entries, (0, _ENTRIES - len(entries))))
    shared: torch.Tensor = copy.share_memory_()
    return shared


def _claim_all() -> None:
    for epoch in list(_all):
        epoch._claim()


_all: weakref.WeakSet[SharedEpoch] = weakref.WeakSet()
os.register_at_fork(before=_claim_all)
