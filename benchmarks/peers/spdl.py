"""SPDL's thread pipeline over the mapped shards; it has no format of its own."""

from functools import partial

import torch
from spdl.pipeline import PipelineBuilder

from ._sources import Rows, shuffled_batches
from ._transforms import styles


def choices(job, cpus):
    return {"workers": [cpus, 1, 2 * cpus], "style": styles(job.workload)}


def batches(job, folder, workers, style):
    torch.set_num_threads(1)
    pipeline = (
        PipelineBuilder()
        .add_source(shuffled_batches(job))
        .pipe(partial(Rows(job).load, style), concurrency=workers)
        .add_sink(2)
        .build(num_threads=workers)
    )
    with pipeline.auto_stop():
        yield from pipeline
