"""MosaicML Streaming on local, uncompressed MDS shards whose columns have a fixed type and shape."""

import torch
from streaming import MDSWriter, StreamingDataset

from ._sources import Rows, worker_counts
from ._transforms import collate, styles


def choices(job, cpus):
    return {"workers": worker_counts(cpus), "style": styles(job.workload)}


def convert(job, folder):
    columns = {a.name: f"ndarray:{a.dtype}:{','.join(map(str, a.shape))}" for a in job.workload.data.arrays}
    with MDSWriter(out=str(folder), columns=columns) as writer:
        for row in Rows(job):
            writer.write(dict(zip(columns, row)))


def batches(job, folder, workers, style):
    names = [array.name for array in job.workload.data.arrays]
    # A longer epoch repeats the samples, and so spares it the ends of these short ones.
    epoch = max(job.rows, 64 * job.batch)
    data = StreamingDataset(local=str(folder), shuffle=True, batch_size=job.batch, epoch_size=epoch)
    loader = torch.utils.data.DataLoader(
        data,
        job.batch,
        num_workers=workers,
        persistent_workers=workers > 0,
        collate_fn=lambda samples: collate(
            job.workload, style, [[s[name] for name in names] for s in samples]
        ),
    )
    while True:
        yield from loader
