"""Batched np.memmap indexing and batched torch calls, under torch's DataLoader."""

from functools import partial

import torch

from ._sources import ByBatch, Rows, shuffled_batches, worker_counts


def choices(job, cpus):
    return {"workers": worker_counts(cpus)}


def batches(job, folder, workers):
    data = ByBatch(partial(Rows(job).load, "batched"))
    yield from torch.utils.data.DataLoader(data, None, sampler=shuffled_batches(job), num_workers=workers)
