"""Scenes of unequal size for tests, and what NumPy says of their patches."""

import itertools
import math

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

import fastshard as fs


def save_scenes(folder, scenes, prefix="scene"):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{prefix}{number}.npy" for number in range(len(scenes))]
    for path, scene in zip(paths, scenes):
        np.save(path, scene)
    return paths


def distinct(shapes, dtype=np.float32):
    """No two elements are equal, and none is 0."""
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    parts = np.split(np.arange(1, ends[-1] + 1, dtype=dtype), ends[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes)]


def cut(folder, scenes, patches, field=None, **options):
    """A dataset whose samples are (the patch, its place)."""
    fields = (field or fs.Field(), fs.Info("place"))
    return fs.Dataset(save_scenes(folder, scenes), fields, sample_axis=None, patches=patches, **options)


def epoch_of(dataset, epoch=0, **options):
    """Each field of a whole epoch, as an array."""
    loader = fs.DataLoader(dataset, **{"batch_size": 4096, "seed": 0, "num_workers": 0, **options})
    loader.set_epoch(epoch)
    return [torch.cat(parts).numpy() for parts in zip(*loader)]


def places_of(dataset, epoch=0, **options):
    return epoch_of(dataset, epoch, **options)[-1]


def patch_of(scene, origin, size, axes=None, pad=0):
    """By default the last axes are cut."""
    axes = range(scene.ndim - len(size), scene.ndim) if axes is None else axes
    widths, box = [(0, 0)] * scene.ndim, [slice(None)] * scene.ndim
    for axis, start, side in zip(axes, origin, size):
        widths[axis] = max(0, -start), max(0, start + side - scene.shape[axis])
        box[axis] = slice(max(0, start), max(0, start) + side)
    mode = {"mode": pad} if isinstance(pad, str) else {"constant_values": pad}
    return np.pad(scene, widths, **mode)[tuple(box)]


def assert_sliced(patches, places, scenes, size, axes=None, pad=0):
    wanted = [patch_of(scenes[scene], origin, size, axes, pad) for scene, *origin in places.tolist()]
    np.testing.assert_array_equal(patches, np.stack(wanted))


def grid_of(shapes, size, stride, edge="flush"):
    def origins(extent, side, step):
        found = list(range(0, extent - side + 1, step))
        if edge == "drop" or (found and found[-1] + side == extent):
            return found
        if not found:
            return [0]
        return (
            [*found, extent - side]
            if edge == "flush"
            else [*range(0, min(extent, found[-1] + 2 * step), step)]
        )

    return [
        [scene, *origin]
        for scene, shape in enumerate(shapes)
        for origin in itertools.product(*map(origins, shape, size, stride))
    ]


def shares_of(marked, size):
    """For each place inside a scene whose last axes are cut, the share of marked elements in its patch."""
    axes = tuple(range(marked.ndim - len(size), marked.ndim))
    windows = sliding_window_view(marked, size, axis=axes)
    return windows.mean(axis=(*range(axes[0]), *range(-len(size), 0)))


def counts_of(origins, shape):
    return np.bincount(np.ravel_multi_index(origins.T, shape), minlength=math.prod(shape)).reshape(shape)


def assert_distributed(counts, weights):
    """Nothing where the weight is 0, and a chi-square within five deviations of its mean."""
    counts, weights = np.ravel(counts), np.ravel(weights).astype(float)
    assert not counts[weights == 0].any()
    expected = counts.sum() * weights[weights > 0] / weights.sum()
    assert expected.min() >= 5, "too few draws for the test to mean anything"
    freedom = len(expected) - 1
    assert ((counts[weights > 0] - expected) ** 2 / expected).sum() <= freedom + 5 * math.sqrt(2 * freedom)
