"""One rank's emulated job: epochs with a sleep in place of the model, evaluations and checkpoints."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from ..._system import page_cache
from .files import SyntheticData
from .loaders import make_loader
from .team import Member
from .timings import Block, Checkpoint, Step, Timings
from .workload import Workload

_CHECKPOINT_CHUNK_BYTES = 8 * 2**20


def _is_due(epoch: int, first: int, interval: int) -> bool:
    return epoch >= first and (epoch - first) % interval == 0


def _lazily(loader: Iterable[object]) -> Iterator[object]:
    """Starts the loader's workers within the first step, as DLIO does."""
    yield from loader


class Training:
    def __init__(
        self, workload: Workload, data: SyntheticData, member: Member, kind: str, cold: bool, checkpoints: str
    ) -> None:
        self._workload = workload
        self._data = data
        self._member = member
        self._kind = kind
        self._cold = cold
        self._checkpoint_path = os.path.join(checkpoints, f"rank{member.rank}.bin")
        self._random = np.random.default_rng([workload.seed, member.rank])
        self._checkpoint_chunk = memoryview(os.urandom(_CHECKPOINT_CHUNK_BYTES if workload.checkpoint else 0))
        self._loaders: dict[bool, Any] = {}
        self._timings = Timings()
        self._origin = 0.0

    def run(self, progress: Any) -> Timings:
        workload = self._workload
        torch.set_num_threads(1)  # As torchrun does, lest every rank start a thread for each core.
        if not self._cold:
            for path in self._own_share(self._data.train + self._data.valid):
                page_cache.load(path)
        self._member.barrier()
        self._origin = time.perf_counter()
        try:
            for epoch in range(1, workload.epochs + 1):
                self._train(epoch, progress)
                if workload.evaluate and _is_due(
                    epoch, workload.eval_after_epoch, workload.epochs_between_evals
                ):
                    self._evaluate(epoch)
        finally:
            self._close_loaders()
        return self._timings

    def _now(self) -> float:
        return time.perf_counter() - self._origin

    def _own_share(self, paths: list[str]) -> list[str]:
        """Every node has a page cache of its own, so the files are dealt to the ranks of each."""
        member = self._member
        return paths if member.local_rank is None else paths[member.local_rank :: member.local_size]

    def _close_loaders(self) -> None:
        while self._loaders:
            _, loader = self._loaders.popitem()
            if self._kind == "fastshard":
                loader.close()

    def _begin_pass(self, epoch: int, training: bool) -> Iterator[object]:
        workload, member = self._workload, self._member
        paths = self._data.train if training else self._data.valid
        if self._cold:
            self._close_loaders()  # Pages that a loader has mapped cannot be evicted.
        if training not in self._loaders:
            self._loaders[training] = make_loader(
                self._kind, workload, paths, training, member.rank, member.ranks
            )
        member.barrier()
        if self._cold:
            for path in self._own_share(paths):
                page_cache.evict(path)
            member.barrier()
        if training and member.rank == 0:
            self._timings.cached_shares.append(page_cache.cached_share(paths))
        loader = self._loaders[training]
        loader.sampler.set_epoch(epoch - 1 if workload.seed_change_epoch else 0)
        member.barrier()
        return _lazily(loader)

    def _step(self, batches: Iterator[object], mean: float, stdev: float, barrier: bool) -> Step:
        planned = max(0.0, self._random.normal(mean, stdev)) if stdev else mean
        asked = self._now()
        batch = next(batches)
        loaded = self._now()
        time.sleep(planned)
        computed = self._now()
        del batch  # Held through the step, as a model would hold it.
        if barrier:
            self._member.barrier()
        return Step(asked, loaded, computed, self._now(), planned)

    def _train(self, epoch: int, progress: Any) -> None:
        workload = self._workload
        steps = workload.steps(self._member.ranks)
        interval = workload.steps_between_checkpoints if workload.checkpoint else -1
        length = interval if interval > 0 else steps
        batches = self._begin_pass(epoch, training=True)
        for first in range(0, steps, length):
            block = Block(epoch, True, [])
            for _ in range(min(length, steps - first)):
                block.steps.append(self._step(batches, workload.step_time, workload.step_stdev, barrier=True))
                progress.update()
            self._timings.blocks.append(block)
            if len(block.steps) == interval:
                self._write_checkpoint()
        if self._kind == "fastshard":
            self._timings.verdict = self._loaders[True].stats().verdict
        due = _is_due(epoch, workload.checkpoint_after_epoch, workload.epochs_between_checkpoints)
        if workload.checkpoint and interval < 0 and due:
            self._write_checkpoint()

    def _evaluate(self, epoch: int) -> None:
        workload = self._workload
        batches = self._begin_pass(epoch, training=False)
        steps = [
            self._step(batches, workload.eval_time, workload.eval_stdev, barrier=False)
            for _ in range(workload.eval_steps(self._member.ranks))
        ]
        self._timings.blocks.append(Block(epoch, False, steps))

    def _write_checkpoint(self) -> None:
        size = self._workload.model_size
        if self._member.rank == 0 or self._workload.checkpoint_writers == "all_ranks":
            start = self._now()
            with open(self._checkpoint_path, "xb") as file:
                for offset in range(0, size, _CHECKPOINT_CHUNK_BYTES):
                    file.write(self._checkpoint_chunk[: size - offset])
                file.flush()
                os.fsync(file.fileno())
            self._timings.checkpoints.append(Checkpoint(start, self._now(), size))
            os.unlink(self._checkpoint_path)
        self._member.barrier()
