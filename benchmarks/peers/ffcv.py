"""FFCV on a .beton file of arrays, with the workload as a custom operation that it compiles with Numba.

Its stock operations do not turn pictures or vectors. An operation has one result, so several outputs are
handed over as views of it, and torch narrows it to float16 or bfloat16.
"""

from dataclasses import replace

import numpy as np
import torch
from ffcv.fields import NDArrayField
from ffcv.fields.decoders import NDArrayDecoder
from ffcv.loader import Loader, OrderOption
from ffcv.pipeline.allocation_query import AllocationQuery
from ffcv.pipeline.compiler import Compiler
from ffcv.pipeline.operation import Operation
from ffcv.transforms import Convert, ToTensor
from ffcv.writer import DatasetWriter

from ._sources import Rows
from ._transforms import channel_plan


def choices(job, cpus):
    return {"workers": [cpus, 1]}


def convert(job, folder):
    fields = {a.name: NDArrayField(np.dtype(a.dtype), a.shape) for a in job.workload.data.arrays}
    DatasetWriter(str(folder / "data.beton"), fields, num_workers=1).from_indexed_dataset(Rows(job))


class Work(Operation):
    def __init__(self, workload, outputs):
        super().__init__()
        self.workload, self.outputs = workload, outputs

    def declare_state_and_memory(self, previous):
        shapes = [self.workload.shape(output) for output in self.outputs]
        shape = (sum(shape[0] for shape in shapes), *shapes[0][1:])
        dtype = np.dtype("float32" if "float" in self.outputs[0].dtype else self.outputs[0].dtype)
        return replace(previous, jit_mode=True, shape=shape, dtype=dtype), AllocationQuery(shape, dtype)

    def generate_code(self):
        workload, parallel_range = self.workload, Compiler.get_iterator()
        stored = np.arange(workload.row_shape(self.outputs[0])[0])
        plans = [[channel_plan(workload, out, o) for out in self.outputs] for o in workload.orientations]
        channels = np.array([np.concatenate([stored[part[0]] for part in plan]) for plan in plans])
        scales, shifts = (
            np.array([np.concatenate([p[k].ravel() for p in plan]) for plan in plans]) for k in (1, 2)
        )
        margin, random_crop, last = workload.margin, workload.random_crop, workload.channels_last
        depth, height, width = (1, 1, 1, *workload.shape(self.outputs[0])[1:])[-3:]

        def pictures(rows, result):
            for n in parallel_range(len(rows)):
                code = np.random.randint(len(channels))
                top = np.random.randint(margin + 1) if random_crop else margin // 2
                left = np.random.randint(margin + 1) if random_crop else margin // 2
                targets = result[n].reshape(-1, height, width)
                for plane in range(len(targets)):
                    k = plane // depth
                    if last:
                        x = rows[n].reshape(height + margin, width + margin, -1)[:, :, channels[code, k]]
                    else:
                        x = rows[n].reshape(-1, height + margin, width + margin)[
                            channels[code, k] * depth + plane % depth
                        ]
                    view = x[top : top + height, left : left + width]
                    view = view.T if code & 4 else view
                    view = view[:: -1 if code & 2 else 1, :: -1 if code & 1 else 1]
                    target, scale, shift = targets[plane], scales[code, k], shifts[code, k]
                    for i in range(height):
                        for j in range(width):
                            target[i, j] = np.float32(view[i, j]) * scale + shift
            return result

        def table(rows, result):
            for n in parallel_range(len(rows)):
                for k in range(rows.shape[1]):
                    result[n, k] = rows[n, k] * scales[0, k] + shifts[0, k]
            return result

        def tokens(rows, result):
            for n in range(len(rows)):
                length = rows.shape[1] - 1
                for k in range(length):
                    result[n, k] = rows[n, k]
                for k in range(length):
                    result[n, length + k] = rows[n, k + 1]
            return result

        code = pictures if workload.augment else tokens if workload.data.flat else table
        code.is_parallel = code is not tokens
        return code


def batches(job, folder, workers):
    workload, pipelines, cuts = job.workload, {}, []
    for number, array in enumerate(workload.data.arrays):
        outputs = [output for output in workload.outputs if output.array == number]
        narrow = [Convert(getattr(torch, outputs[0].dtype))] if "float16" in outputs[0].dtype else []
        pipelines[array.name] = [NDArrayDecoder(), Work(workload, outputs), ToTensor(), *narrow]
        cuts.append([workload.shape(output)[0] for output in outputs])
    # Batches come from `indices`, so repeating them spares it the ends of these short epochs.
    indices = np.tile(np.arange(job.rows), max(1, 64 * job.batch // job.rows))
    loader = Loader(
        str(folder / "data.beton"),
        job.batch,
        workers,
        order=OrderOption.RANDOM,
        indices=indices,
        pipelines=pipelines,
    )
    while True:
        for batch in loader:
            yield [part for tensor, sizes in zip(batch, cuts) for part in tensor.split(sizes, dim=1)]
