"""Fetches a map-style dataset that is not ours with torch's own loader."""

from __future__ import annotations

import inspect
import math
import traceback
from collections.abc import Callable, Iterator, Sized
from typing import Any

import torch
from torch._utils import ExceptionWrapper

# Not by way of torch.utils.data, where a script may have put our class.
from torch.utils.data.dataloader import DataLoader as TorchDataLoader

from .._data.dataset import is_index_list
from .._data.visits import Visit
from .._sampling.indices import Batch, GivenBatches, PlannedBatches, Repeat
from .._sampling.passes import Pass
from .._sampling.seeds import derive_seed
from .visiting import Job, VisitedDataset, WorkerStart, unchanged

_PASSED_ON = (
    *("num_workers", "collate_fn", "timeout", "worker_init_fn", "multiprocessing_context"),
    *("prefetch_factor", "persistent_workers", "pin_memory_device"),
    *{"in_order"} & set(inspect.signature(TorchDataLoader.__init__).parameters),
)


def torch_options(loader: TorchDataLoader[Any], *, pin: bool) -> dict[str, Any]:
    """The loader's attributes as they are now, since a script may assign them between passes."""
    options = {name: getattr(loader, name) for name in _PASSED_ON}
    if not loader.num_workers:  # torch refuses these in its constructor, and ignores them later.
        options.update(prefetch_factor=None, persistent_workers=False, multiprocessing_context=None)
    return {**options, "pin_memory": pin or loader.pin_memory}


def is_timeout(error: Exception) -> bool:
    return isinstance(error, RuntimeError) and str(error).startswith("DataLoader timed out")


def any_batch(given: Any, *, batched: bool) -> Batch:
    return Batch(given, len(given) if isinstance(given, Sized) and (batched or is_index_list(given)) else 1)


class PassSampler:
    """The sampler of the torch loader inside ours: it hands on the indices of whichever pass starts next."""

    def __init__(self) -> None:
        self.indices: Iterator[Any] = iter(())

    def __iter__(self) -> Iterator[Any]:
        return self.indices


def make_torch_loader(dataset: Any, options: dict[str, Any], *, batched: bool) -> TorchDataLoader[Any]:
    visited = VisitedDataset(dataset, options["collate_fn"], batched=batched)
    start = WorkerStart(options["worker_init_fn"], wrapped=True)
    options = {**options, "collate_fn": unchanged, "worker_init_fn": start}
    return TorchDataLoader(visited, None, sampler=PassSampler(), **options)


def seeded_generator(seed: int) -> torch.Generator:
    """torch draws its workers' base seed from this, on the default device."""
    return torch.Generator(torch.empty(()).device).manual_seed(seed)


class TorchFetcher:
    cold = True

    def __init__(
        self,
        loader: TorchDataLoader[Any],
        current: Pass,
        batches: PlannedBatches | GivenBatches,
        seed: int,
        visit: Visit,
        *,
        vary_repeats: bool,
    ) -> None:
        self._visit, self._vary_repeats = visit, vary_repeats
        self._loader, self._pass, self._batches, self._seed = loader, current, batches, seed
        self._step = current.step  # That of the torch iterator's next batch.
        self._retries: float = 0
        self.torch_iterator: Any = None
        try:
            self._start()
        except BaseException:  # Lasting workers may have been told of this pass, and not yet have answered.
            self._stop_workers()
            raise

    def next(self) -> tuple[Any, int] | None:
        step, self._retries = self._pass.step, 0
        self._batches.release_before(step)
        batch = self._batches.at(step)
        if batch is not None and batch.error is not None:
            raise batch.error
        try:
            if self.torch_iterator is None or self._step != step:
                self._start()
            self._step += 1
            return next(self.torch_iterator), batch.size if batch else 0
        except StopIteration:
            return None
        except Exception as error:
            if is_timeout(error):
                self._step, self._retries = step, math.inf
            elif self._loader.num_workers and not _is_from_worker(error):  # One has died, or a signal came.
                self._retries = 1
                self._stop_workers()
            raise
        except BaseException:  # Ctrl-C may have ended the workers too, or left one of torch's locks taken.
            self._stop_workers()
            raise

    def retries(self, error: Exception) -> float:
        return self._retries

    def close(self) -> None:
        """torch's iterator stops its workers by itself, when it ends or is dropped with this."""

    def _stop_workers(self) -> None:
        self.torch_iterator = self._loader._iterator = None

    def _start(self) -> None:
        loader, self._step = self._loader, self._pass.step
        # A worker_init_fn may seed the workers in its own way, which then stands.
        start: Any = loader.worker_init_fn
        seed = self._seed if loader.num_workers and start.init is None else None
        jobs = _jobs(self._batches.at, self._step, seed, self._visit, vary_repeats=self._vary_repeats)
        loader._index_sampler.indices = jobs
        loader.generator = seeded_generator(derive_seed(self._seed, self._step))
        self.torch_iterator = iter(loader)


def _jobs(
    batch_at: Callable[[int], Batch | None], step: int, seed: int | None, visit: Visit, *, vary_repeats: bool
) -> Iterator[Job]:
    """Ends before a sampler's error, after which the fetcher starts again."""
    while (batch := batch_at(step)) and batch.error is None:
        indices = batch.indices
        if type(indices) is list:
            indices = [int(index) if type(index) is Repeat else index for index in indices]
        elif type(indices) is Repeat:
            indices = int(indices)
        position = batch.position if vary_repeats else None
        yield Job(indices, visit, position, None if seed is None else derive_seed(seed, step))
        step += 1


def _is_from_worker(error: Exception) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_code is ExceptionWrapper.reraise.__code__ for frame, _ in frames)
