"""Where a pass gets its batches: the core, along a plan or a given sampler, or torch's workers."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from .._base import arguments as check
from .._data.structure import nest
from .._sampling.cursor import Pass
from .._sampling.indices import Repeat
from .._system import cuda
from .native_loader import NativeLoader
from .tensor_stream import Tensors, TensorStream


class Fetcher(Protocol):
    cold: bool  # Whether nothing was prefetched when the pass began.

    def next(self) -> tuple[Any, int] | None:
        """The batch for the pass's current step, and its size. After an exception it tries again."""

    def close(self) -> None: ...


def packer(
    structure: Any, collate: Callable[[Any], Any] | None, *, batched: bool
) -> Callable[[Tensors], Any]:
    """What turns a batch's tensors into what torch's loader would have yielded."""
    if not batched and collate is not None:
        return lambda tensors: collate(nest(structure, [tensor[0] for tensor in tensors]))
    if not batched:
        return lambda tensors: nest(structure, [tensor[0] for tensor in tensors], list)
    if collate is not None:
        return lambda tensors: collate([nest(structure, row) for row in zip(*map(torch.unbind, tensors))])
    if type(structure) is tuple and structure == tuple(range(len(structure))):
        return list
    return lambda tensors: nest(structure, tensors, list)


class PlanFetcher:
    def __init__(
        self, native: NativeLoader, current: Pass, pack: Callable[[Tensors], Any], *, any_epoch: bool
    ) -> None:
        self._native, self._pass, self._pack = native, current, pack
        self._stream = native.unpark(current, any_epoch=any_epoch)
        self._step = current.step
        self.cold = self._stream is None

    def next(self) -> tuple[Any, int] | None:
        current = self._pass
        if current.step == current.steps:
            return None
        # The steps differ if Ctrl-C came after a batch was taken and before it was counted.
        if self._stream is None or self._native.closed or self._step != current.step:
            self._stream, self._step = self._native.start(current), current.step
        stream = self._stream
        try:
            self._step += 1
            tensors = stream.next()
            batch = self._pack(tensors), tensors[0].shape[0]
        except BaseException:
            self.close()
            raise
        if current.step + 1 == current.steps:  # Lightning never asks beyond the last batch.
            self._native.park(stream, current.epoch + 1)
            self._stream = None
        return batch

    def close(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            stream.close()


class SamplerFetcher:
    """Follows a given sampler, a few batches ahead."""

    cold = True

    def __init__(
        self,
        native: NativeLoader,
        current: Pass,
        pack: Callable[[Tensors], Any],
        batches: Iterable[Iterable[Any]],
        *,
        vary_repeats: bool,
    ) -> None:
        self._native, self._pass, self._pack = native, current, pack
        self._batches = iter(batches)
        self._vary_repeats = vary_repeats
        self._samples = len(native.data.view)
        facts = native.loader.describe()
        self._depth = facts["queue"] + facts["read_groups"]
        self._planned_size = current.batching[1]
        self._room = (
            native.loader.counters()["memory_limit_bytes"] * self._planned_size / facts["batch_bytes"]
        )
        self._position = sum(len(list(batch)) for batch in itertools.islice(self._batches, current.step))
        self._pending: deque[tuple[list[int], int]] = deque()
        self._error: Exception | None = None
        self._stream: TensorStream | None = None

    def next(self) -> tuple[Any, int] | None:
        try:
            if self._stream is None or self._native.closed:
                self._stream = self._native.start(self._pass)
                for ahead, (indices, position) in enumerate(self._pending):
                    self._stream.feed(indices, self._pass.epoch, self._pass.step + ahead, position)
            self._top_up(self._stream)
            if not self._pending:
                if self._error is not None:
                    raise self._error
                return None
            batch = self._pack(self._stream.next())
        except BaseException:
            self.close()
            raise
        return batch, len(self._pending.popleft()[0])

    def _top_up(self, stream: TensorStream) -> None:
        try:
            while self._error is None and len(self._pending) < self._depth:
                batch = next(self._batches, None)
                if batch is None:
                    return
                indices = self._checked(batch)
                position = self._position if self._vary_repeats else -1
                stream.feed(indices, self._pass.epoch, self._pass.step + len(self._pending), position)
                if (
                    len(indices) > self._planned_size
                ):  # A batch_sampler need not say how large its batches are.
                    self._depth = min(self._depth, 4, max(int(self._room / len(indices)) - 2, 1))
                self._pending.append((indices, position))
                self._position += len(indices)
        except Exception as error:
            self._error = error  # It is raised in its turn, after the batches before it.

    def _checked(self, batch: Iterable[Any]) -> list[int]:
        indices = list(check.plain(batch))
        if all(type(index) is int and 0 <= index < self._samples for index in indices):
            return indices
        for at, given in enumerate(indices):
            index = check.integer(given, "Each index from the sampler")
            if not -self._samples <= index < self._samples:
                raise IndexError(
                    f"The sampler gave index {index}, and the dataset has {self._samples} samples."
                )
            indices[at] = ~index if isinstance(given, Repeat) else index % self._samples
        return indices

    def close(self) -> None:
        stream, self._stream = self._stream, None
        if stream is not None:
            stream.close()


class MovingFetcher:
    """Pins and moves batches that the user's own code has made: any nesting of tensors and other things."""

    def __init__(
        self, fetcher: Fetcher, pin: Callable[[Any], Any] | None, device: torch.device | None
    ) -> None:
        self._fetcher, self._pin = fetcher, pin
        self._copier = None if device is None else cuda.Copier(device)
        self.cold = fetcher.cold

    def next(self) -> tuple[Any, int] | None:
        item = self._fetcher.next()
        if item is None:
            return None
        batch = item[0] if self._pin is None else self._pin(item[0])
        if self._copier is not None:
            leaves, structure = tree_flatten(batch)
            tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
            copies = iter(self._copier.finish(*self._copier.start(tensors)))
            leaves = [next(copies) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
            batch = tree_unflatten(leaves, structure)
        return batch, item[1]

    def close(self) -> None:
        self._fetcher.close()


class PassSampler:
    """The sampler of the torch loader inside ours: it hands on the indices of whichever pass starts next."""

    def __init__(self) -> None:
        self.indices: Iterator[Any] = iter(())

    def __iter__(self) -> Iterator[Any]:
        return self.indices


class WorkerFetcher:
    """Fetches a dataset that is not ours with torch's own loader."""

    cold = True

    def __init__(
        self,
        torch_loader: torch.utils.data.DataLoader[Any],
        pass_sampler: PassSampler,
        batches: Callable[[], Iterable[Any]],
        *,
        batched: bool,
    ) -> None:
        self._torch_loader, self._pass_sampler, self._batches, self._batched = (
            torch_loader,
            pass_sampler,
            batches,
            batched,
        )
        self._sizes: deque[int] = deque()
        self._fetching: Iterator[Any] | None = None

    def next(self) -> tuple[Any, int] | None:
        if self._fetching is None:
            self._sizes = deque()
            self._pass_sampler.indices = _noting_sizes(self._batches(), self._sizes, batched=self._batched)
            self._fetching = iter(self._torch_loader)
        try:
            return next(self._fetching), self._sizes.popleft()
        except StopIteration:
            return None
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._fetching = None


def _noting_sizes(batches: Iterable[Any], sizes: deque[int], *, batched: bool) -> Iterator[Any]:
    for batch in batches:
        indices = [int(index) if isinstance(index, Repeat) else index for index in batch]
        sizes.append(len(indices))
        yield indices if batched else indices[0]
