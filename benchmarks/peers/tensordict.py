"""A memory-mapped TensorDict, indexed a batch or a row at a time, under torch's DataLoader."""

import torch
from tensordict import TensorDict

from ._sources import ByBatch, shuffled_batches, worker_counts
from ._transforms import batched, rowwise, styles


def choices(job, cpus):
    return {"workers": worker_counts(cpus), "style": styles(job.workload)}


def convert(job, folder):
    arrays = job.workload.data.arrays
    template = {
        a.name: torch.empty((), dtype=getattr(torch, a.dtype)).expand(job.rows, *a.shape) for a in arrays
    }
    store = TensorDict(template, [job.rows]).memmap_like(str(folder))
    for number, shard in enumerate(job.open_shards()):
        for array, rows in zip(arrays, shard):
            store[array.name][number * len(rows) : (number + 1) * len(rows)] = torch.from_numpy(rows)


def batches(job, folder, workers, style):
    store = TensorDict.load_memmap(folder)
    names = [array.name for array in job.workload.data.arrays]
    views = [store[name].numpy() for name in names]

    def load(indices):
        if style == "rowwise":
            return rowwise(job.workload, [[view[index] for view in views] for index in indices.tolist()])
        batch = store[torch.from_numpy(indices)]
        return batched(job.workload, [batch[name] for name in names])

    yield from torch.utils.data.DataLoader(
        ByBatch(load), None, sampler=shuffled_batches(job), num_workers=workers
    )
