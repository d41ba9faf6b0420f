"""What a dataset draws for when other code reads it under a loader: the seed, the epoch and the visit.

A loader calls that code within a Scope. One of our datasets finds the scope when it is indexed, and adds
what the datasets in between would add in a collection of them. So it draws as on the native path.
"""

from __future__ import annotations

import inspect
import itertools
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from numbers import Integral
from types import FrameType
from typing import Any, NamedTuple, TypeVar

from numpy.typing import NDArray

from .. import _native
from .._base import arguments as check
from .fields import Info
from .holders import READS, holders_in, is_torchs
from .places import Drawing
from .samples import Samples

_Result = TypeVar("_Result")
_TORCH_FETCHERS = "torch.utils.data._utils.fetch"
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_MOST_LAPS = 4  # Of an iterable dataset in one pass. A wrapper may well read each sample a few times.


class Visit(NamedTuple):
    """By default what `dataset[i]` draws outside a loader."""

    seed: int = 0
    epoch: int = 0
    drawing: Drawing = Drawing()
    lap: int = 0  # The epoch of a mix's places. Within another mix, how often that has used it up.
    first_number: int = 0  # Of the dataset's samples, among all of the loader's.
    source: int | None = None  # For Info("source"), where something around the dataset decides it.
    numbers: Sequence[int] = ()  # Of the visits, one for each sample read. Empty if a sample has one only.
    during: object = None  # Tells passes apart, as datasets may change between them. None outside a loader.

    @staticmethod
    def of_pass(seed: int, epoch: int, drawing: Drawing) -> Visit:
        return Visit(seed, epoch, drawing, epoch, during=os.urandom(8))

    def read(self, reader: _native.Assembler, part: Samples, indices: Sequence[int]) -> list[NDArray[Any]]:
        arrays = reader.read(indices, self.seed, self.epoch, self.lap, self.first_number, self.numbers)
        if self.source is not None:
            for field, array in zip(part.fields, arrays):
                if isinstance(field, Info) and field.what == "source":
                    array[array >= 0] = self.source  # The rest is a pack's padding.
        return arrays


class VisitingIndex(int):
    """An index that brings its visit along, for a loader of torch's that was built around our sampler."""

    visit: Visit


class Scope:
    """The reading of one batch, or of an iterable dataset's pass.

    Args:
        indices: The batch's, as the dataset gets them. None for an iterable dataset.
        position: How many samples came before it, where each position in the pass is a visit of its own.
    """

    def __init__(self, visit: Visit, indices: Sequence[Any] | None = (), position: int | None = None) -> None:
        self.visit, self.indices, self.position = visit, indices, position
        self.at: int | None = None  # Which of the indices is being read; None if all are at once.
        self._reads: defaultdict[object, int] = defaultdict(int)
        self._turns: dict[object, Iterator[int]] = {}  # Threads that help may count at once.

    def run(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """Calls it in this scope. So do the threads to which it hands work."""
        thread, outer = threading.get_ident(), _scope()
        # A thread that only helps another one does not compete with it for the rest.
        lends, lent = thread in _lent or self._is_a_loaders(), _lent.get(thread)
        try:
            _current.set(self)
            if lends:
                _lent[thread] = self
            return function(*arguments)
        finally:
            try:
                if lent is None:
                    _lent.pop(thread, None)
                else:
                    _lent[thread] = lent
            finally:  # Ctrl-C may strike after any call.
                _current.set(outer)

    def stay(self) -> None:
        """Makes it this thread's scope for good."""
        _drop_inherited()
        _current.set(self)
        _lent[threading.get_ident()] = self

    def current_visit(self) -> Visit:
        return self.visit

    def _is_a_loaders(self) -> bool:
        return self.indices is None or len(self.indices) > 0

    def _visit_for(self, dataset: Any, size: int, indices: Sequence[int], reads: list[FrameType]) -> Visit:
        visit = self.current_visit()
        holders, drawing = holders_in(reads, size, visit.during), visit.drawing
        if holders.start.members:
            drawing = drawing._replace(seed=drawing.native().seed_of_member(holders.start.members))
        numbers = list(visit.numbers) * len(indices)
        if self.indices is None:
            self._count(dataset, visit.during, len(indices), size)
        elif self.indices and (self.position is not None or holders.repeats):
            asked = [int(holders.index)] * len(indices) if isinstance(holders.index, Integral) else indices
            numbers = self._numbers(dataset, asked)
        return visit._replace(
            drawing=drawing if holders.whole else drawing._replace(by_source=False),
            first_number=visit.first_number + holders.start.numbers,
            source=holders.source if visit.source is None else visit.source,
            numbers=numbers,
        )

    def _numbers(self, dataset: Any, read: Sequence[int]) -> list[int]:
        """A sample's position in the pass, or else the index that the loader asked for."""
        batch = self.indices or ()

        def number(at: int) -> int:
            if self.position is not None:
                return self.position + at
            return int(batch[at]) if isinstance(batch[at], Integral) else 0

        if self.at is not None:
            return [number(self.at)] * len(read)
        places: dict[int, list[int]] = {}
        for at, index in enumerate(batch):
            if isinstance(index, Integral):
                places.setdefault(int(index), []).append(at)
        numbers = []
        for index in read:  # Each read of an index is the batch's next visit to it.
            fitting = (self.position is not None and places.get(index)) or range(len(batch))
            earlier = next(self._turns.setdefault((id(dataset), index), itertools.count()))
            numbers.append(number(fitting[earlier % len(fitting)]))
        return numbers

    def _count(self, dataset: Any, during: object, count: int, size: int) -> None:
        earlier = self._reads[id(dataset), during]
        self._reads[id(dataset), during] += count
        if earlier <= _MOST_LAPS * size < earlier + count:
            check.warn(
                "This iterable dataset reads each sample many times in one pass, and gets the same draws "
                "each time. Let it end after an epoch, and iterate over the loader again."
            )


class BatchScope(Scope):
    """For code that gets a batch which has been read. Its indices are found only if a dataset draws."""

    def __init__(self, visit: Visit, find: Callable[[], Sequence[Any]], position: int | None = None) -> None:
        super().__init__(visit, (), position)
        self._find = find

    def _is_a_loaders(self) -> bool:
        return True

    def _visit_for(self, dataset: Any, size: int, indices: Sequence[int], reads: list[FrameType]) -> Visit:
        if not self.indices:
            self.indices = self._find()
        return super()._visit_for(dataset, size, indices, reads)


_current: ContextVar[Scope | None] = ContextVar("fastshard_scope", default=None)
_lent: dict[int, Scope] = {}  # By the thread in which a loader is calling.
_RUN = Scope.run.__code__
_APART = Scope(Visit())
_INHERITS = getattr(sys.flags, "thread_inherit_context", False)  # As free-threaded Python does.
_seen_by: ContextVar[tuple[threading.Thread | None]] = ContextVar("fastshard_seen_by", default=(None,))


def _drop_inherited() -> None:
    """A thread may begin in a copy of its starter's context. In a pool it would keep that batch's scope for
    all later ones. A context that was handed to it with its work stays as it is."""
    if _INHERITS and _seen_by.get()[0] is not (thread := threading.current_thread()):
        _seen_by.set(mark := (thread,))
        if (getattr(thread, "_context", None) or {}).get(_seen_by) is mark:
            _current.set(None)


def _scope() -> Scope | None:
    _drop_inherited()
    return _current.get()


def stand_apart() -> None:
    """Says that this thread helps no loader's call."""
    _drop_inherited()
    _current.set(_APART)


def current_visit() -> Visit:
    """That of the loader's call that this thread is in."""
    return (_scope() or _APART).current_visit()


def current_pass() -> object:
    """The `during` of the loader's call that this thread is in or may be helping. None outside a loader."""
    scope = _scope()
    if scope is None and _lent and threading.current_thread() is not threading.main_thread():
        scope = next(iter(_lent.copy().values()), None)
    return scope and scope.current_visit().during


def _leave_scopes() -> None:
    _current.set(None)
    _lent.clear()


os.register_at_fork(after_in_child=_leave_scopes)


def _reads_from(frame: FrameType | None) -> tuple[list[FrameType], Visit | None, bool | None]:
    """The calls that index a dataset, up to a scope. Then a visit that came with an index, and whether a
    scope was reached: None if a generator in between has yielded meanwhile, and so lost its caller."""
    reads = []
    while frame is not None and frame.f_code is not _RUN:
        name = frame.f_code.co_name
        if name in READS:
            reads.append(frame)
        elif name == "fetch" and frame.f_globals.get("__name__") == _TORCH_FETCHERS:
            given = frame.f_locals.get("possibly_batched_index")
            first = given[0] if isinstance(given, list) and given else given
            if isinstance(first, VisitingIndex):
                return reads, first.visit, True
        inner, frame = frame, frame.f_back
        if frame is None and inner.f_code.co_flags & _SUSPENDS:
            return reads, None, None
    return reads, None, frame is not None


def torch_fetcher() -> Any:
    """That of a loader of torch's which is reading, unless one of ours is within it."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not _RUN:
        if frame.f_code.co_name == "fetch" and frame.f_globals.get("__name__") == _TORCH_FETCHERS:
            return frame.f_locals["self"]
        frame = frame.f_back
    return None


def _lender(scope: Scope | None) -> tuple[int, Scope] | None:
    """The loader's call that this thread helps, with its thread. The main thread helps no other."""
    calls = [(thread, each) for thread, each in list(_lent.items()) if scope in (None, each)]
    if not calls or (scope is None and threading.current_thread() is threading.main_thread()):
        return None
    if len(calls) > 1:
        raise RuntimeError(
            "A thread reads a fastshard dataset that draws, while several loaders or worker threads of this "
            "process are fetching, and cannot tell whose batch to draw for. Give the loaders worker "
            "processes, or hand the thread its work as contextvars.copy_context().run(function, ...)."
        )
    return calls[0]


def _settled_reads(thread: int) -> list[FrameType]:
    """Those of another thread that cannot end meanwhile: torch's, down to the first of the user's own."""
    reached = None
    while reached is None:
        reads, _, reached = _reads_from(sys._current_frames().get(thread))
    settled: list[FrameType] = []
    for frame in reversed(reads):
        settled.insert(0, frame)
        if not is_torchs(frame):
            break
    return settled


def find_visit(dataset: Any, size: int, indices: Sequence[int], first: Any) -> Visit | None:
    """For a dataset's `__getitem__`, whose `first` index is as it was given. None outside a loader."""
    reads, brought, reached = _reads_from(sys._getframe(2))
    if brought is None and not reached and isinstance(first, VisitingIndex):
        brought = first.visit
    scope = _scope() if brought is None else Scope(brought)
    if scope is _APART:
        return None
    if brought is None and not reached and threading.get_ident() not in _lent and (lender := _lender(scope)):
        scope = lender[1]
        reads += _settled_reads(lender[0])
    return None if scope is None else scope._visit_for(dataset, size, indices, reads)
