"""fastshard at its defaults, on the .npy shards, through real epochs."""

import torch

import fastshard as fs


def choices(job, cpus):
    return {"workers": [cpus]}


def make_loader(job, workers, **delivery):
    workload, arrays = job.workload, job.workload.data.arrays
    named = len(arrays) > 1
    fields = []
    for output in workload.outputs:
        picked = list(output.channels) if isinstance(output.channels, tuple) else output.channels
        fields.append(
            fs.Field(
                arrays[output.array].name if named else None,
                **{"steps" if workload.data.flat else "channels": picked},
                crop=None if workload.random_crop else workload.crop,
                vectors=[fs.Vector(y=output.vector[0], x=output.vector[1])] if output.vector else (),
                mean=output.mean,
                std=output.std,
                dtype=getattr(torch, output.dtype),
                to_layout="CHW" if workload.channels_last else None,
            )
        )
    source = {array.name: job.paths(array) for array in arrays} if named else job.paths(arrays[0])
    options = {"layout": "HWC"} if workload.channels_last else {}
    if workload.data.flat:
        options = {"window": arrays[0].shape[0], "stride": arrays[0].shape[0]}
    augment = fs.Augment(hflip=True, crop=workload.crop) if workload.random_crop else workload.augment
    data = fs.Dataset(source, fields, **options)
    return fs.DataLoader(
        data, batch_size=job.batch, shuffle=True, num_workers=workers, augment=augment, **delivery
    )


def batches(job, folder, workers):
    loader = make_loader(job, workers)
    try:
        while True:
            yield from loader
    finally:
        loader.close()
