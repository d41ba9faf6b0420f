"""Grain over the mapped shards: it takes any random-access source, and this one needs no copy or decoding."""

from functools import partial

import grain
import torch
from absl import flags

from ._sources import Rows
from ._transforms import collate, styles


def choices(job, cpus):
    return {"parallel": ["threads", "none", "processes"], "style": styles(job.workload), "workers": [cpus]}


def as_bytes(workload, style, rows):
    # Only NumPy arrays cross from Grain's processes in shared memory, and NumPy has no bfloat16.
    return [tensor.view(torch.uint8).numpy() for tensor in collate(workload, style, rows)]


def one_thread(index, count):
    torch.set_num_threads(1)


def batches(job, folder, parallel, style, workers):
    flags.FLAGS.mark_as_parsed()
    threads = workers if parallel == "threads" else 0
    data = grain.MapDataset.source(Rows(job)).shuffle(seed=0).repeat()
    data = data.batch(job.batch, batch_fn=partial(as_bytes, job.workload, style))
    data = data.to_iter_dataset(grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads))
    if parallel == "processes":
        data = data.mp_prefetch(grain.MultiprocessingOptions(num_workers=workers), worker_init_fn=one_thread)
    if parallel == "threads":
        torch.set_num_threads(1)
    dtypes = [getattr(torch, output.dtype) for output in job.workload.outputs]
    for batch in data:
        yield [torch.from_numpy(array).view(dtype) for array, dtype in zip(batch, dtypes)]
