"""A whole run: checks first, then the data, then the ranks."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from tqdm import tqdm

from ..._base.sizes import format_size
from ..._system.ranks import Placement
from ..._system.resources import memory_limit
from .files import SyntheticData, check_space
from .team import Member, gather, launched_member, run_forked
from .timings import Timings
from .training import Training
from .workload import Workload

Progress = Callable[[str, int, str], Any]


class Benchmark:
    """Constructing one refuses whatever can be known to fail, and writes nothing."""

    def __init__(
        self, workload: Workload, loader: str, cold: bool, job: Placement, progress: Progress
    ) -> None:
        self._workload = workload
        self._loader = loader
        self._cold = cold
        self._job = job
        self._progress = progress
        self._data = SyntheticData(workload)
        self._missing = self._data.missing()
        if self._missing and not workload.generate:
            raise ValueError(
                f"{len(self._missing):,} file(s) are missing from {workload.data_folder}, and "
                "workflow.generate_data is false; add workflow.generate_data=true"
            )
        needs = (
            [(workload.data_folder, self._data.bytes_on_disk(len(self._missing)))] if self._missing else []
        )
        if workload.train and workload.checkpoint:
            writers = job.world_size if workload.checkpoint_writers == "all_ranks" else 1
            needs.append((workload.checkpoint_folder, writers * workload.model_size))
        check_space(needs)
        if workload.train:
            self._check_memory()

    def _check_memory(self) -> None:
        batches = 2 * self._job.local_size
        needed = batches * self._workload.batch_size * self._workload.record_bytes
        if needed > memory_limit():
            raise ValueError(
                f"two batches for each of {self._job.local_size} rank(s) take {format_size(needed)}, and "
                f"this node allows {format_size(memory_limit())}; lower --ranks or reader.batch_size"
            )

    def run_here(self) -> list[Timings]:
        """Forks the ranks. The result is empty if the workload only generates."""
        self._data.mark()
        self._generate(0, 1)
        if not self._workload.train:
            return []
        try:
            with self._checkpoint_folder() as folder:
                return run_forked(lambda member: self._train(member, folder), self._job.world_size)
        finally:
            self._discard_data()

    def run_as_launched(self) -> list[Timings]:
        with launched_member(self._job) as member:
            member.barrier()  # All have looked at the folder before any changes it.
            if member.rank == 0:
                self._data.mark()
            member.barrier()
            self._generate(member.rank, member.ranks)
            member.barrier()
            if not self._workload.train:
                return []
            if self._data.missing():
                raise ValueError(
                    f"{self._workload.data_folder} is not shared by all nodes; choose one that is"
                )
            with self._checkpoint_folder() as folder:
                timings = gather(self._train(member, folder), member.ranks)
            if member.rank == 0:
                self._discard_data()
            return timings

    def _bar(self, rank: int, description: str, total: int, unit: str) -> Any:
        return self._progress(description, total, unit) if rank == 0 else tqdm(disable=True)

    def _generate(self, rank: int, ranks: int) -> None:
        numbers = self._missing[rank::ranks]
        with self._bar(rank, "generating", len(numbers) * self._data.file_bytes, "B") as bar:
            for number in numbers:
                self._data.write(number)
                bar.update(self._data.file_bytes)

    def _train(self, member: Member, checkpoints: str) -> Timings:
        workload = self._workload
        with self._bar(
            member.rank, "training", workload.epochs * workload.steps(member.ranks), "step"
        ) as bar:
            return Training(workload, self._data, member, self._loader, self._cold, checkpoints).run(bar)

    @contextlib.contextmanager
    def _checkpoint_folder(self) -> Iterator[str]:
        """A new folder, so that no real checkpoint can be overwritten."""
        if not self._workload.checkpoint:
            yield ""
            return
        os.makedirs(self._workload.checkpoint_folder, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix="fastshard-bench-", dir=self._workload.checkpoint_folder
        ) as path:
            yield path

    def _discard_data(self) -> None:
        if not self._workload.keep_files:
            self._data.remove()
