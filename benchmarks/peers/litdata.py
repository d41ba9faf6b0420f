"""LitData on local, uncompressed chunks; tokens go through its TokensLoader."""

import torch
from litdata import StreamingDataset, TokensLoader
from litdata.streaming import Cache

from ._sources import Endless, Rows, worker_counts
from ._transforms import collate, styles


def choices(job, cpus):
    # The default, "auto", decodes large rows in windows that its shuffle then leaves, many times over.
    decoding = [0] if job.workload.augment else [0, "auto"]
    return {"workers": worker_counts(cpus), "style": styles(job.workload), "batch_decode": decoding}


def item_loader(job):
    data = job.workload.data
    return TokensLoader(block_size=data.arrays[0].shape[0]) if data.flat else None


def convert(job, folder):
    cache = Cache(str(folder), chunk_bytes="64MB", item_loader=item_loader(job))
    for index, row in enumerate(Rows(job)):
        cache[index] = row[0] if job.workload.data.flat else row
    cache.done()
    cache.merge()


def batches(job, folder, workers, style, batch_decode):
    data = StreamingDataset(
        str(folder), item_loader=item_loader(job), shuffle=True, batch_decode=batch_decode
    )
    data.set_batch_size(job.batch)
    data.set_num_workers(workers)
    flat = job.workload.data.flat
    yield from torch.utils.data.DataLoader(
        Endless(lambda: data),
        job.batch,
        num_workers=workers,
        collate_fn=lambda rows: collate(job.workload, style, [[row] for row in rows] if flat else rows),
    )
