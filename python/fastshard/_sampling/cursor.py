"""Where a loader is: its epoch, the steps it has delivered, and a position loaded from a state."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .. import _native
from .._base import arguments as check
from .._data.native_data import find_native
from .._system.ranks import Placement
from .order import Order
from .state import Identity, Position, Progress, from_dict, require_same, to_dict


@dataclass(eq=False)
class Pass:
    """One iteration over a loader."""

    placement: Placement
    epoch: int
    batching: tuple[int, int, str]
    earlier: tuple[Progress, ...]  # What other batchings have used of this epoch.
    step: int
    steps: int | None  # Unknown with a given sampler.
    plan: _native.Plan | None
    active: bool = True
    finished: bool = False

    def position(self) -> Position:
        done = (Progress(*self.batching, self.step),) if self.step else ()
        return Position(self.epoch, self.earlier + done, self.finished)


class Cursor:
    def __init__(self, order: Order) -> None:
        self.order = order
        self.next_epoch = 0
        self.manual = False  # Whether set_epoch has been called.
        self.loaded: Position | None = None  # Until a pass uses it.
        self.latest: Pass | None = None
        self._loaded_complete = False
        self.fingerprint: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "latest": None}

    @property
    def epoch(self) -> int:
        """That of the pass under way, or else of the next."""
        return self.latest.epoch if self.latest and self.latest.active else self.next_epoch

    def set_epoch(self, epoch: int) -> None:
        epoch = check.integer(epoch, "epoch", 0)
        loaded = self.loaded
        if loaded is not None and epoch != loaded.epoch:
            if not (self._loaded_complete and epoch == loaded.epoch + 1):
                check.warn(
                    f"set_epoch({epoch}) discards the position loaded for epoch {loaded.epoch}. To resume, "
                    "start the loop at loader.epoch."
                )
            self.loaded = None
        if self.latest is not None and not (self.latest.active and self.latest.epoch == epoch):
            self.latest = None
        self.next_epoch, self.manual = epoch, True

    def upcoming(self) -> Pass:
        """The pass that would come next. Nothing changes until it is given to `commit`."""
        order, placement = self.order, self.order.placement()
        batching = order.batching(placement)
        resumed = self.loaded if self.loaded and self.loaded.epoch == self.next_epoch else None
        history = resumed.history if resumed else ()
        step = 0
        complete = bool(history) and self._loaded_complete
        if history and (history[-1][:3] == batching or complete or not order.own):
            history, (world_size, batch_size, tail, step) = history[:-1], history[-1]
            batching = (world_size, batch_size, tail)
        if not order.own or complete:
            return Pass(
                placement, self.next_epoch, batching, history, step, step if order.own else None, None
            )
        order.steps(placement)
        plan = order.plan(placement, self.next_epoch, history)
        return Pass(placement, self.next_epoch, batching, history, step, plan.steps, plan)

    def commit(self, current: Pass) -> None:
        """A pass has delivered its first batch, or has found that a resumed epoch has none left."""
        self.loaded, self.latest = None, current
        if not self.manual:
            self.next_epoch = current.epoch + 1

    def identity(self) -> Identity:
        order = self.order
        if self.fingerprint is None and (data := find_native(order.dataset)):
            self.fingerprint = f"{data.view.fingerprint():016x}"
        seed = order.seed(order.placement())
        samples = len(order.dataset) if hasattr(order.dataset, "__len__") else 0
        return Identity(samples, self.fingerprint, seed, order.shuffle, order.block_size, order.own)

    def position(self) -> Position:
        if self.loaded is not None:
            return self.loaded
        if self.latest is None or (self.latest.finished and not self.manual):
            return Position(self.next_epoch)
        return self.latest.position()

    def state_dict(self) -> dict[str, Any]:
        return to_dict(self.identity(), self.position())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        saved, position = from_dict(state)
        require_same(saved, self.identity(), seed_given=self.order.given_seed is not None)
        self._loaded_complete = self._is_complete(position)
        if not self.order.own:
            check.warn(
                "With a given sampler a resume cannot be exact: the loader skips as many of its batches as "
                "were delivered, which is right only if it repeats them. Use shuffle=True instead."
            )
        self.order.restored_seed = saved.seed
        self.loaded, self.latest = position, None
        self.next_epoch = position.epoch + position.finished

    def _is_complete(self, position: Position) -> bool:
        if not position.history or not self.order.own:
            return position.finished
        *earlier, last = position.history
        steps = self.order.plan(self.order.placement(), position.epoch, earlier, last[:3]).steps
        if last.steps > steps:
            raise ValueError(
                f"This state has done {last.steps} steps of an epoch of {steps}, so it is damaged."
            )
        return last.steps == steps or position.finished
