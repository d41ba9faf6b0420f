"""A pass as batches of indices by step, for whatever does not follow the plan itself.

A batch can be asked for again until it is released, so that a pass can pick up after an error or a signal.
"""

from __future__ import annotations

import itertools
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Sized
from typing import Any

from torch.utils.data import BatchSampler

from .. import _native
from .._data.native_data import find_native
from .._data.samples import native_augment
from .._data.visits import Visit, VisitingIndex
from .order import Order
from .passes import Pass


class Repeat(int):
    """An index that pads a batch. It keeps that meaning on its way through a framework's wrappers."""

    __slots__ = ()  # Older Pythons cannot join two subclasses of int that each have a __dict__.


class VisitingRepeat(Repeat, VisitingIndex):
    pass


def visit_of(order: Order, current: Pass) -> Visit:
    return Visit.of_pass(order.seed(current.placement), current.order_epoch, order.drawing(current.placement))


def with_visit(indices: list[int], visit: Visit) -> list[int]:
    visiting = [(VisitingRepeat if isinstance(index, Repeat) else VisitingIndex)(index) for index in indices]
    for index in visiting:
        index.visit = visit
    return list(visiting)


def is_news_of_a_death(error: BaseException) -> bool:
    """torch raises it from a signal's handler when a worker dies, in whatever code is then running."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(
        frame.f_globals.get("__name__") == "torch.utils.data._utils.signal_handling" for frame, _ in frames
    )


class Batch:
    __slots__ = ("error", "indices", "position", "size")

    def __init__(self, indices: Any, size: int, error: Exception | None = None) -> None:
        self.indices = indices  # What torch would hand its fetcher: without batching, one index or key.
        self.size = size
        self.position = 0  # How many samples came before it.
        self.error = error  # To be raised in its turn, after the batches before it.


class PlannedBatches:
    def __init__(self, order: Order, current: Pass, *, batched: bool = True) -> None:
        self._plan, self._batched = current.plan, batched
        self._reader = None
        if order.block_size and self._plan and self._plan.steps and (data := find_native(order.dataset)):
            # Only the core knows the stored order in which block shuffle takes a subset.
            self._reader = _native.Loader(
                data.collection,
                native_augment(None),
                batch_size=1,
                shuffle=True,
                block_size=1,
                threads=0,
                memory=2**62,
            )

    def at(self, step: int) -> Batch | None:
        if self._plan is None or step >= self._plan.steps:
            return None
        planned = self._plan.batch(step, self._reader)
        indices = planned if min(planned) >= 0 else [Repeat(~at) if at < 0 else at for at in planned]
        return Batch(indices if self._batched else indices[0], len(indices))

    def release_before(self, step: int) -> None:
        pass


class GivenBatches:
    """A sampler is iterated once in a pass: a second time it might draw another order.

    Ctrl-C ends any generator that it strikes in. So torch's BatchSampler is not run, and what a sampler gives
    is stored by a call that is written in C.
    """

    def __init__(self, sampler: Iterable[Any], first_step: int, read: Callable[[Any], Batch]) -> None:
        self._batching = sampler if type(sampler) is BatchSampler else None
        self._sampler, self._read = sampler if self._batching is None else self._batching.sampler, read
        self._source = None if self._batching is not None else iter(sampler)
        self._given: list[Any] = []  # For the next batch.
        self._kept: deque[Batch] = deque()
        self._first = self._position = 0
        self._ended = False
        self._interrupted = False  # Since the sampler last gave anything.
        while self._first < first_step and self.at(self._first):
            self.release_before(self._first + 1)

    def at(self, step: int) -> Batch | None:
        while step - self._first >= len(self._kept):
            if self._ended:
                return None
            try:
                self._take()
            except Exception as error:
                if is_news_of_a_death(error):
                    raise
                self._given = []
                self._kept.append(Batch(None, 0, error))
        return self._kept[step - self._first]

    def _take(self) -> None:
        batching, given = self._batching, self._given
        wanted = 1 if batching is None else batching.batch_size
        try:
            if self._source is None:
                self._source = iter(self._sampler)
            # Not islice, whose iter() starts afresh a sampler that is its own iterator, as Lightning's is.
            given.extend(map(next, itertools.repeat(self._source, wanted - len(given))))
        except BaseException as error:
            self._interrupted = not isinstance(error, Exception) or is_news_of_a_death(error)
            self._ended = batching is not None and not self._interrupted  # As BatchSampler would.
            raise
        if len(given) < wanted and self._interrupted:
            self._interrupted = False
            self._refuse_early_end()
        self._interrupted = False
        if not given or (batching is not None and batching.drop_last and len(given) < wanted):
            self._ended = True
            return
        batch = self._read(given[0] if batching is None else given)
        batch.position, self._position = self._position, self._position + batch.size
        self._given = []
        self._kept.append(batch)

    def _refuse_early_end(self) -> None:
        count = self._first + len(self._kept) if self._batching is None else self._position + len(self._given)
        if not isinstance(self._sampler, Sized) or count < len(self._sampler):
            raise RuntimeError(
                "The sampler was interrupted, as by Ctrl-C, and has not given the rest of this pass. Iterate "
                "over the loader again."
            )

    def release_before(self, step: int) -> None:
        while self._first < step and self._kept:
            self._first += 1
            del self._kept[0]
