"""A memory-mapped TensorDict, indexed a batch or a row at a time, under torch's DataLoader."""

import torch
from tensordict import TensorDict

from ._sources import ByBatch, shuffled_batches, worker_counts
from ._transforms import batched, rowwise, styles


def choices(job, cpus):
    return {"workers": worker_counts(cpus), "style": styles(job.workload)}


def convert(job, folder):
    # torch cannot index uint16, so tokens are stored as int16 with the same bits.
    types = {a.name: getattr(torch, a.dtype.replace("uint16", "int16")) for a in job.workload.data.arrays}
    template = {
        a.name: torch.empty((), dtype=types[a.name]).expand(job.rows, *a.shape)
        for a in job.workload.data.arrays
    }
    store = TensorDict(template, [job.rows]).memmap_like(str(folder))
    for number, shard in enumerate(job.open_shards()):
        for (name, dtype), rows in zip(types.items(), shard):
            store[name][number * len(rows) : (number + 1) * len(rows)] = torch.from_numpy(rows).view(dtype)


def batches(job, folder, workers, style):
    store = TensorDict.load_memmap(folder)
    types = {array.name: getattr(torch, array.dtype) for array in job.workload.data.arrays}
    views = [store[name].view(dtype).numpy() for name, dtype in types.items()]

    def load(indices):
        if style == "rowwise":
            return rowwise(job.workload, [[view[index] for view in views] for index in indices.tolist()])
        batch = store[torch.from_numpy(indices)]
        return batched(job.workload, [batch[name].view(dtype) for name, dtype in types.items()])

    yield from torch.utils.data.DataLoader(
        ByBatch(load), None, sampler=shuffled_batches(job), num_workers=workers
    )
