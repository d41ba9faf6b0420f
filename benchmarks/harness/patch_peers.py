"""Other ways to cut random patches. Each gives endless batches, and has settings of which the best is taken.

They lean towards the peers: scenes are already mapped, nothing is tracked but the pixels, and no place is
reproducible or shared among ranks.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info


class _Endless(IterableDataset):
    def __init__(self, generate) -> None:
        self._generate = generate

    def __iter__(self):
        worker = get_worker_info()
        return self._generate(np.random.default_rng(worker.id if worker else 0))


def _loader(generate, batch: int | None, workers: int) -> Iterator[torch.Tensor]:
    return iter(DataLoader(_Endless(generate), batch, num_workers=workers))


def _views(scenes: list[np.ndarray], size: tuple[int, ...], rng: np.random.Generator) -> Iterator[np.ndarray]:
    room = np.array([scene.shape[1:] for scene in scenes]) - size + 1
    while True:
        numbers = rng.integers(len(scenes), size=1024)
        for number, origin in zip(numbers.tolist(), rng.integers(room[numbers]).tolist()):
            yield scenes[number][(slice(None), *(slice(at, at + side) for at, side in zip(origin, size)))]


def numpy_samples(scenes, size, batch, workers, copy):
    """A slice for each sample, which torch collates."""

    def generate(rng):
        return (torch.from_numpy(view.copy() if copy else view) for view in _views(scenes, size, rng))

    return _loader(generate, batch, workers)


def numpy_batches(scenes, size, batch, workers):
    """The dataset stacks the slices itself, and torch only hands the batches over."""

    def generate(rng):
        views = _views(scenes, size, rng)
        while True:
            yield np.stack(list(itertools.islice(views, batch)))

    return _loader(generate, None, workers)


def monai(scenes, size, batch, workers, per_scene):
    from monai.data import set_track_meta
    from monai.transforms import RandSpatialCropSamples

    set_track_meta(False)
    tensors = list(map(torch.from_numpy, scenes))

    def generate(rng):
        crop = RandSpatialCropSamples(size, per_scene).set_random_state(int(rng.integers(2**31)))
        while True:
            yield from crop(tensors[rng.integers(len(tensors))])

    return _loader(generate, batch, workers)


def torchio(scenes, size, batch, workers, per_scene):
    """Its sampler is called directly, which spares the copy of each scene that its Queue makes."""
    import torchio as tio

    flat = len(size) == 2
    volumes = (torch.from_numpy(scene[:, None] if flat else scene) for scene in scenes)
    subjects = [tio.Subject(image=tio.ScalarImage(tensor=volume)) for volume in volumes]
    sampler = tio.UniformSampler((1, *size) if flat else size)

    def generate(rng):
        while True:
            for patch in sampler(subjects[rng.integers(len(subjects))], per_scene):
                yield patch["image"].data[:, 0] if flat else patch["image"].data

    return _loader(generate, batch, workers)


# With the settings to try beside the number of workers.
PEERS = {
    "NumPy, by sample": (numpy_samples, [{"copy": False}, {"copy": True}]),
    "NumPy, by batch": (numpy_batches, [{}]),
    "MONAI": (monai, [{"per_scene": 16}]),
    "TorchIO": (torchio, [{"per_scene": 16}]),
}
