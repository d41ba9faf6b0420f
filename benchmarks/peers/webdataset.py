"""WebDataset on plain tar shards. A sample is one member of raw bytes, quicker to decode than .npy."""

import numpy as np
import torch
import webdataset as wds

from ._sources import Rows, worker_counts
from ._transforms import collate, styles


def choices(job, cpus):
    return {"workers": worker_counts(cpus), "style": styles(job.workload)}


def convert(job, folder):
    with wds.ShardWriter(
        str(folder / "%04d.tar"), maxcount=job.rows // 16, encoder=False, verbose=0
    ) as writer:
        for index, row in enumerate(Rows(job)):
            writer.write({"__key__": str(index), "bin": b"".join(array.tobytes() for array in row)})


def batches(job, folder, workers, style):
    record = np.dtype([(array.name, array.dtype, array.shape) for array in job.workload.data.arrays])

    def decode(samples):
        records = [np.frombuffer(sample["bin"], record) for sample in samples]
        return collate(job.workload, style, [[r[name][0] for name in record.names] for r in records])

    data = wds.DataPipeline(
        wds.ResampledShards(sorted(map(str, folder.glob("*.tar")))),
        wds.tarfile_to_samples(),
        wds.shuffle(min(1000, 2**27 // record.itemsize)),
        wds.batched(job.batch, collation_fn=decode),
    )
    yield from torch.utils.data.DataLoader(data, None, num_workers=workers)
