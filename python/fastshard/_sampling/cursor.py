"""Where a loader is: its epoch, the steps it has delivered, and a position loaded from a state."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
import torch.utils.data

from .._base import arguments as check
from .._data.mixes import describe_weights
from .._data.native_data import find_native, follow_edits
from . import state as states
from .identity import with_content
from .order import Order
from .passes import CYCLE, Pass
from .seeds import draw_seed
from .state import Identity, Position, Progress, Streaming

_DRAWS_KEPT = 1024


class Cursor:
    def __init__(self, order: Order, generator: torch.Generator | None = None) -> None:
        self.order = order
        self.generator = generator
        self.next_epoch = 0
        self.manual = False  # Whether the epoch has been set from outside.
        self.loaded: Position | None = None  # Until a pass uses it.
        self.latest: Pass | None = None
        self.fingerprint: str | None = None
        self._weights: str | None = None  # Found together with the fingerprint.
        self.streaming: Streaming | None = None  # An iterable dataset's latest known state.
        self.streaming_loaded = False  # Whether that is from a state, and the dataset has yet to get it.
        self.loaded_complete = False  # Whether `loaded` has no batch left.
        self._cycles = False  # Whether a further pass in an epoch that was set gets a new order.
        self._order_epoch: int | None = None  # Of the next pass, where it is not its epoch.
        self._sampler_epoch: int | None = None  # What a given sampler had at the last pass.
        self._follows_sampler = False  # Whether that has taken the order's epoch away from ours.
        self._drawn_early: int | None = None
        self._order_epochs: dict[int, int] = {}  # By what their pass drew from the RNG.
        self._stored: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Cursor.from_stored, (self.stored(),)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """For the pickles of 0.1.0."""
        vars(self).update(vars(Cursor(state["order"])), **state)
        self.loaded_complete = vars(self).pop("_loaded_complete", self.loaded_complete)

    def stored(self) -> dict[str, Any]:
        """As plain values. It is always the same dict, so all who pickle it together get one cursor back."""
        self._stored.clear()
        self._stored.update(
            order=self.order.stored(),
            generator=self.generator,
            next_epoch=self.next_epoch,
            manual=self.manual,
            loaded=self.loaded and self.loaded.stored(),
            loaded_complete=self.loaded_complete,
        )
        return self._stored

    @staticmethod
    def from_stored(stored: dict[str, Any]) -> Cursor:
        if "cursor" not in stored:
            cursor = stored["cursor"] = Cursor(Order(**stored["order"]), stored["generator"])
            cursor.next_epoch, cursor.manual = stored["next_epoch"], stored["manual"]
            if stored["loaded"]:
                cursor._load(Position.from_stored(stored["loaded"]))
                cursor.loaded_complete = stored["loaded_complete"]
        restored: Cursor = stored["cursor"]
        return restored

    @property
    def epoch(self) -> int:
        """That of the pass under way, or else of the next."""
        return self.latest.epoch if self.latest and self.latest.active else self.next_epoch

    def set_epoch(self, epoch: int) -> None:
        epoch = check.integer(epoch, "epoch", 0)
        loaded = self.loaded
        if loaded is not None and epoch != loaded.epoch:
            if epoch != loaded.epoch + 1 or (loaded.history and not self.loaded_complete):
                check.warn(
                    f"set_epoch({epoch}) discards the position loaded for epoch {loaded.epoch}. To resume, "
                    "start the loop at loader.epoch."
                )
            self.loaded = None
        if self.latest is not None and not (self.latest.active and self.latest.epoch == epoch):
            self.latest = None
        self.next_epoch, self.manual, self._cycles = epoch, True, False
        self._sampler_epoch, self._follows_sampler = None, False
        self._order_epoch = self.loaded.order_epoch if self.loaded else None

    def follow(self, epoch: int, *, anew: bool) -> None:
        """Takes the epoch of a framework that may make several passes in it, each in an order of its own.

        Unless `anew`, hearing the same epoch again changes nothing.
        """
        if self._cycles and epoch == self.next_epoch and not (anew or self.loaded):
            return
        loaded = self.loaded = self.loaded if self.loaded and self.loaded.epoch == epoch else None
        self.set_epoch(epoch)
        self._cycles = True
        if loaded is not None and loaded.finished:
            self.loaded, self._order_epoch = None, self._next_order_epoch() + CYCLE

    def follow_sampler(self, epoch: int) -> None:
        """Takes the epoch that a script has told only its sampler, for the draws of the next pass.

        Our own count stands where it is ahead, so that a further pass in that epoch still draws anew.
        """
        last, self._sampler_epoch = self._sampler_epoch, epoch
        if self._cycles:
            return
        self._follows_sampler |= self._order_epoch is not None and self._resumed() is not None
        if epoch == last or ((resumed := self._resumed()) and resumed.history):
            return
        self._order_epochs.clear()
        went_back = last is not None and epoch < last
        if last is not None if self.manual else went_back or epoch > self._next_order_epoch():
            self._order_epoch, self._follows_sampler = epoch, True

    def drop_loaded_steps(self, *, next_epoch_if_complete: bool) -> None:
        """Keeps only the epoch of a loaded position."""
        resumed, self.loaded = self._resumed(), None
        if resumed and self.loaded_complete and next_epoch_if_complete and not self.manual:
            self.next_epoch, self._order_epoch = resumed.epoch + 1, None

    def imitate(self, other: Cursor) -> None:
        """Makes the next pass mix and augment as the next of `other` would."""
        other.settle_seed()
        self.order.restored_seed = other.order.seed(other.order.placement())
        self.order.imitated = other.order.drawing(other.order.placement())
        self.next_epoch, self._order_epoch = other.next_epoch, other._order_epoch

    def settle_seed(self) -> None:
        """Draws the default seed if it is needed before the first pass, which then draws none."""
        if self.order.lacks_seed(self.order.placement()):
            self.order.drawn_seed = self._drawn_early = draw_seed(self.generator)

    def use_generator(self, generator: torch.Generator | None) -> None:
        self.generator, self.order.drawn_seed, self._drawn_early = generator, None, None

    def begin(self, *, draw: bool) -> Pass:
        """The next pass. With `draw` it takes a number from the RNG, as torch's does.

        Our own order draws none in mid-epoch, where the unbroken run did not. A given sampler starts again.
        If the RNG has been put back to where an earlier pass found it, that pass's order comes again.
        """
        follow_edits(self.order.dataset)
        self.order.budget(afresh=True)
        self.settle_seed()
        drawn, self._drawn_early = self._drawn_early, None
        resumed, order = self._resumed(), self.order
        if draw and not (order.own and resumed and resumed.history):
            drawn = draw_seed(self.generator) if drawn is None else drawn
            if not (self.manual or order.given_seed is not None or order.must_agree(order.placement())):
                self._order_epoch = self._order_epochs.setdefault(drawn, self._next_order_epoch())
                if len(self._order_epochs) > _DRAWS_KEPT:
                    del self._order_epochs[next(iter(self._order_epochs))]
        return self.upcoming()

    def upcoming(self) -> Pass:
        """The pass that would come next. Nothing changes until it is given to `commit`."""
        order, placement, resumed = self.order, self.order.placement(), self._resumed()
        batching, history, step = order.batching(placement), resumed.history if resumed else (), 0
        complete = bool(history) and self.loaded_complete
        if history and (history[-1][:3] == batching or complete or not order.own):
            history, (world_size, batch_size, tail, step) = history[:-1], history[-1]
            batching = (world_size, batch_size, tail)
        current = Pass(placement, self.next_epoch, self._next_order_epoch(), batching, history, step)
        if order.own and complete:
            current.steps = step
        elif order.own:
            current.plan = order.plan(placement, current.order_epoch, history)
            current.steps = current.plan.steps
        return current

    def commit(self, current: Pass) -> None:
        """A pass has delivered its first batch, or has found that a resumed epoch has none left."""
        self.loaded, self.latest, self.streaming_loaded = None, current, False
        self.streaming = current.streaming[max(current.streaming)] if current.streaming else None
        self._order_epoch = current.order_epoch + CYCLE if self._cycles else None
        if self._follows_sampler and not self._cycles:
            self._order_epoch = current.order_epoch + (not self.manual)
        if not self.manual:
            self.next_epoch = current.epoch + 1

    def identity(self) -> Identity:
        order = self.order
        if self.fingerprint is None:
            self._weights = describe_weights(order.dataset)
            if data := find_native(order.dataset):
                self.fingerprint = f"{data.fingerprint:016x}"
        seed = order.seed(order.placement())
        sized = hasattr(order.dataset, "__len__") and not _is_iterable(order.dataset)
        samples = len(order.dataset) if sized else 0
        known = Identity(
            samples, self.fingerprint, seed, order.shuffle, order.block_size, order.own, self._weights
        )
        return with_content(known, order)

    def position(self) -> Position:
        if self.loaded is not None:
            return self.loaded
        if self.latest is None or (self.latest.finished and not self.manual):
            order_epoch = self._order_epoch if self._follows_sampler else None
            streaming = self.streaming and self.streaming.for_next_pass()
            return Position(self.next_epoch, order_epoch=order_epoch, streaming=streaming)
        return self.latest.position()

    def state_dict(self) -> dict[str, Any]:
        self.settle_seed()
        position = self.position()
        if self.latest and not self.latest.in_order and position.history and not position.finished:
            check.warn(
                "With in_order=False a state from the middle of an epoch is not exact: a resume may repeat "
                "or miss batches that were in the workers. Save at an epoch's end, or use in_order=True."
            )
        return states.to_dict(self.identity(), position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        saved, position = states.from_dict(state)
        order, self.fingerprint = self.order, None
        order.budget(afresh=True)
        complete = self._is_complete(position, saved)
        between_epochs = complete or (position.epoch > 0 and not position.history)
        other_data = states.compare(
            saved,
            replace(self._identity_as_in(saved), together=None),  # The state's is taken over.
            seed_given=order.given_seed is not None,
            data_may_change=between_epochs or not order.own,
            begun=bool(position.history),
        )
        # A mix's rounds go on from epoch to epoch. Otherwise a new epoch may follow the present chunks.
        carries_on = bool(saved.weights or (position.history and not complete))
        order.restored_together = saved.together if carries_on and not other_data else None
        if other_data and complete and order.own:
            placement = order.placement()
            steps = order.steps(placement)
            position = replace(position, history=(Progress(*order.batching(placement), steps),) * (steps > 0))
        if position.history and not (complete or order.own or _is_iterable(order.dataset)):
            check.warn(
                "With a given sampler a resume cannot be exact: the loader skips as many of its batches as "
                "were delivered, which is right only if it repeats them. Use shuffle=True instead."
            )
        order.restored_seed = saved.seed
        self._load(position)
        self.next_epoch, self.loaded_complete = position.epoch + position.finished, complete

    def _load(self, position: Position) -> None:
        self.loaded, self.latest, self.streaming = position, None, position.streaming
        self._order_epoch = None if position.finished else position.order_epoch
        self._order_epochs, self._drawn_early, self.streaming_loaded = {}, None, True
        self._sampler_epoch, self._follows_sampler = None, False

    def _identity_as_in(self, saved: Identity) -> Identity:
        """As far as they differ only in form: 0.1.0 had a slow fingerprint, and counted iterables."""
        ours = self.identity()
        if _is_iterable(self.order.dataset):
            return replace(ours, samples=saved.samples)
        data = find_native(self.order.dataset) if saved.data not in (None, ours.data) else None
        if (
            data
            and saved.samples == ours.samples
            and saved.data == f"{data.collection.full_fingerprint():016x}"
        ):
            return replace(ours, data=saved.data)
        return ours

    def _resumed(self) -> Position | None:
        return self.loaded if self.loaded and self.loaded.epoch == self.next_epoch else None

    def _next_order_epoch(self) -> int:
        return self.next_epoch if self._order_epoch is None else self._order_epoch

    def _is_complete(self, position: Position, saved: Identity) -> bool:
        order = self.order
        is_alike = (saved.shuffle, saved.budget) == (order.shuffle, order.describe_budget())
        if not (position.history and order.own and saved.own_order and is_alike):
            return position.finished
        *earlier, last = position.history
        steps = order.plan(order.placement(), position.epoch, earlier, last[:3], saved.samples).steps
        if last.steps > steps:
            raise ValueError(
                f"This state has done {last.steps} steps of an epoch of {steps}, so it is damaged."
            )
        return last.steps == steps or position.finished


def _is_iterable(dataset: Any) -> bool:
    return isinstance(dataset, torch.utils.data.IterableDataset)
