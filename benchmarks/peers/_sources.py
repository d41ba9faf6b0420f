"""Reading the .npy shards by row number, and running torch's DataLoader without end."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from harness.workloads import Job

from . import _transforms


class Rows:
    """The job's mapped rows. It pickles as the job, never as data."""

    def __init__(self, job: Job) -> None:
        self.job, self.shards = job, job.open_shards()
        self.per_shard = len(self.shards[0][0])

    def __reduce__(self):
        return Rows, (self.job,)

    def __len__(self) -> int:
        return self.per_shard * len(self.shards)

    def __getitem__(self, index: int) -> list[np.ndarray]:
        shard, row = divmod(index, self.per_shard)
        return [array[row] for array in self.shards[shard]]

    def __iter__(self) -> Iterator[tuple[np.ndarray, ...]]:
        for shard in self.shards:
            yield from zip(*shard)

    def take(self, indices: np.ndarray) -> list[np.ndarray]:
        """One indexing call for each shard, straight into the batch."""
        shard, row = np.divmod(np.sort(indices), self.per_shard)
        cuts = np.searchsorted(shard, range(len(self.shards) + 1))
        batch = [np.empty((len(row), *array.shape[1:]), array.dtype) for array in self.shards[0]]
        for arrays, start, stop in zip(self.shards, cuts, cuts[1:]):
            for array, target in zip(arrays, batch):
                # The default mode would copy through a temporary buffer.
                array.take(row[start:stop], axis=0, out=target[start:stop], mode="clip")
        return batch

    def load(self, style: str, indices: np.ndarray) -> list[torch.Tensor]:
        if style == "rowwise":
            return _transforms.rowwise(self.job.workload, [self[index] for index in indices.tolist()])
        return _transforms.batched(self.job.workload, list(map(torch.from_numpy, self.take(indices))))


def shuffled_batches(job: Job) -> Iterator[np.ndarray]:
    """Row numbers for epoch after epoch, so that no peer pays for the ends of these short epochs."""
    rng = np.random.default_rng()
    while True:
        yield from rng.permutation(job.rows).reshape(-1, job.batch)


class Endless(torch.utils.data.IterableDataset):
    """Repeats an iterable inside each worker, for the same reason."""

    def __init__(self, epoch: Callable[[], Iterable]) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator:
        while True:
            yield from self.epoch()


class ByBatch(torch.utils.data.Dataset):
    def __init__(self, load: Callable[[np.ndarray], list[torch.Tensor]]) -> None:
        self.load = load

    def __getitem__(self, indices: np.ndarray) -> list[torch.Tensor]:
        return self.load(indices)


def worker_counts(cpus: int) -> list[int]:
    return [cpus, 0, 2 * cpus]
