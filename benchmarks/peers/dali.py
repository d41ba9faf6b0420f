"""DALI's CPU operators, fed views of the mapped shards without a copy.

DALI's own NumPy reader wants a file for each sample. DALI has no bfloat16, so torch does that cast.
"""

import numpy as np
import torch
from nvidia.dali import fn, pipeline_def, types

from ._sources import Rows, shuffled_batches
from ._transforms import channel_plan

TYPES = {"float16": types.FLOAT16, "int64": types.INT64, "uint8": types.UINT8}


def choices(job, cpus):
    return {"workers": [cpus, 1, 2 * cpus]}


def take(x, channels):
    if isinstance(channels, slice):
        return x if channels == slice(None) else x[channels]
    return fn.cat(*(x[channel : channel + 1] for channel in channels), axis=0)


def picture(workload, output, x, transpose, flip_rows, flip_columns):
    shape, turns = workload.shape(output), workload.augment == "d4"
    channels, scale, shift = channel_plan(workload, output, (False, False, False))
    if turns:
        if transpose:
            x = fn.transpose(take(x, channel_plan(workload, output, (True, False, False))[0]), perm=[0, 2, 1])
        else:
            x = take(x, channels)
    x = fn.reinterpret(x, layout="HWC" if workload.channels_last else "CHW" if len(shape) == 3 else "CDHW")
    if workload.augment != "hflip":
        x = fn.flip(x, horizontal=0, vertical=flip_rows)
    std = (1 / scale).ravel()
    mean = -shift.ravel() * std
    if output.vector:
        down, right = (np.float32([2 * (c == stored) for c in channels]) for stored in output.vector)
        sign = 1 - flip_rows * types.Constant(down) - flip_columns * types.Constant(right)
        mean, std = sign * types.Constant(mean), sign * types.Constant(std)
    else:
        mean, std = mean.tolist(), std.tolist()
    window = {"crop": [workload.crop] * 2} if workload.crop else {}
    if workload.random_crop:
        window.update({f"crop_pos_{axis}": fn.random.uniform(range=[0, 1]) for axis in "xy"})
    dtype, layout = TYPES.get(output.dtype, types.FLOAT), "CHW" if len(shape) == 3 else "CDHW"
    return fn.crop_mirror_normalize(
        x, mean=mean, std=std, mirror=flip_columns, dtype=dtype, output_layout=layout, **window
    )


def vector(output, x):
    x = take(x, output.channels or slice(None))
    if output.mean is None:
        return fn.cast(x, dtype=TYPES[output.dtype])
    return (x - types.Constant(np.float32(output.mean))) / types.Constant(np.float32(output.std))


def batches(job, folder, workers):
    workload, rows = job.workload, Rows(job)

    def source():
        for indices in shuffled_batches(job):
            if workload.augment:
                yield [list(column) for column in zip(*map(rows.__getitem__, indices.tolist()))]
            else:
                yield rows.take(indices)

    @pipeline_def(batch_size=job.batch, num_threads=workers, device_id=None, enable_conditionals=True)
    def pipeline():
        # Views of the mapped files stay valid; a gathered batch of small rows would not.
        arrays = fn.external_source(source, len(workload.data.arrays), no_copy=bool(workload.augment))
        coins = [fn.random.coin_flip() for _ in range(3)]
        results = []
        for output in workload.outputs:
            x = arrays[output.array]
            results.append(picture(workload, output, x, *coins) if workload.augment else vector(output, x))
        return tuple(results)

    running = pipeline()
    running.build()
    dtypes = [getattr(torch, output.dtype) for output in workload.outputs]
    while True:
        yield [torch.from_dlpack(batch.as_tensor()).to(dtype) for batch, dtype in zip(running.run(), dtypes)]
