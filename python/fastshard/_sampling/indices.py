"""A pass as batches of indices by step, for whatever does not follow the plan itself.

A batch can be asked for again until it is released, so that a pass can pick up after an error or a signal.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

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
        indices = [Repeat(~index) if index < 0 else index for index in planned]
        return Batch(indices if self._batched else indices[0], len(indices))

    def release_before(self, step: int) -> None:
        pass


class GivenBatches:
    """A sampler is iterated once in a pass: a second time it might draw another order."""

    def __init__(self, sampler: Iterable[Any], first_step: int, read: Callable[[Any], Batch]) -> None:
        self._source, self._read = iter(sampler), read
        self._kept: deque[Batch] = deque()
        self._first = self._position = 0
        self._ended = False
        while self._first < first_step and self.at(self._first):
            self.release_before(self._first + 1)

    def at(self, step: int) -> Batch | None:
        while step - self._first >= len(self._kept):
            if self._ended:
                return None
            try:
                batch = self._read(next(self._source))
                batch.position, self._position = self._position, self._position + batch.size
                self._kept.append(batch)
            except StopIteration:
                self._ended = True
            except Exception as error:
                self._kept.append(Batch(None, 0, error))
        return self._kept[step - self._first]

    def release_before(self, step: int) -> None:
        while self._first < step and self._kept:
            self._first += 1
            del self._kept[0]
