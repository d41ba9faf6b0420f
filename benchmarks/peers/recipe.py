"""The usual hand-written loader: files dealt to workers, chunks copied and permuted, torch per sample."""

import random

import numpy as np
import torch

from ._sources import Endless, worker_counts
from ._transforms import crop, orient, per_channel, selector

CHUNK_ROWS = 8192


def choices(job, cpus):
    return {"workers": worker_counts(cpus)}


def samples(job):
    workload, shards = job.workload, job.open_shards()
    worker = torch.utils.data.get_worker_info()
    if worker:
        shards = shards[worker.id % len(shards) :: worker.num_workers]
    random.shuffle(shards)
    norms = [
        out.mean and [torch.from_numpy(per_channel(v, len(workload.shape(out)))) for v in (out.mean, out.std)]
        for out in workload.outputs
    ]
    orientations, margin = workload.orientations, workload.margin
    for arrays in shards:
        for start in range(0, len(arrays[0]), CHUNK_ROWS):
            chunk = [torch.from_numpy(np.array(array[start : start + CHUNK_ROWS])) for array in arrays]
            for row in torch.randperm(len(chunk[0])).tolist():
                orientation = random.choice(orientations)
                corner = random.choices(range(margin + 1), k=2) if workload.random_crop else [margin // 2] * 2
                sample = []
                for output, norm in zip(workload.outputs, norms):
                    x = chunk[output.array][row]
                    x = crop(workload, x.movedim(-1, 0) if workload.channels_last else x, corner)[
                        selector(output)
                    ]
                    if workload.augment:
                        x = orient(workload, output, x[None], orientation)[0]
                    sample.append(((x - norm[0]) / norm[1] if norm else x).to(getattr(torch, output.dtype)))
                yield sample


def batches(job, folder, workers):
    yield from torch.utils.data.DataLoader(Endless(lambda: samples(job)), job.batch, num_workers=workers)
