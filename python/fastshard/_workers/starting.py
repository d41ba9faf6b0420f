"""What a worker of torch's does before its first job."""

from __future__ import annotations

import multiprocessing.sharedctypes
from collections.abc import Callable
from typing import Any

import torch.utils.data

from .._data.visits import Scope, Visit

WorkerInit = Callable[[int], None]


def unchanged(item: Any) -> Any:
    return item


class WorkerStart:
    """A worker_init_fn around the user's own.

    Args:
        wrapped: Whether the loader's dataset is a wrapper of ours, which get_worker_info() is not to show.
        scope: For all that the worker reads.
    """

    def __init__(self, init: WorkerInit | None, *, wrapped: bool, scope: Scope | None = None) -> None:
        self.init, self._wrapped, self.scope = init, wrapped, scope

    def __call__(self, worker: int) -> None:
        if self._wrapped:
            info: Any = torch.utils.data.get_worker_info()
            object.__setattr__(info, "dataset", info.dataset.dataset)
        if self.scope is not None:
            self.scope.stay()
        if self.init is not None:
            (self.scope or Scope(Visit(during="start"))).run(self.init, worker)


class LastingScope(Scope):
    """An iterable dataset's scope in persistent workers, which are sent nothing when a pass begins."""

    def __init__(self, visit: Visit) -> None:
        super().__init__(visit, None)
        self.epoch = multiprocessing.sharedctypes.RawValue("q", visit.epoch)

    def current_visit(self) -> Visit:
        epoch = self.epoch.value
        return self.visit._replace(epoch=epoch, lap=epoch, during=(self.visit.during, epoch))
