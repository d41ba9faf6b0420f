"""What warps and resizes should give, by torch in float64."""

import numpy as np
import torch
from torch.nn.functional import grid_sample, interpolate

import fastshard as fs

_PADDING = {"edge": "border", "reflect": "reflection"}


def load(folder, arrays, fields, augment=None, *, loader=None, **options):
    """All samples of `arrays` (one, or a dict) as one batch of NumPy arrays."""
    named = arrays if isinstance(arrays, dict) else {"data": arrays}
    paths = {name: folder / f"{name}-{len(list(folder.iterdir()))}.npy" for name in named}
    for name, array in named.items():
        np.save(paths[name], array)
    dataset = fs.Dataset(paths if isinstance(arrays, dict) else paths["data"], fields, **options)
    (batch,) = fs.DataLoader(dataset, len(dataset), augment=augment, **{"seed": 1, **(loader or {})})
    return batch.numpy() if isinstance(batch, torch.Tensor) else [tensor.numpy() for tensor in batch]


def points(matrix, size):
    """The stored coordinates of each output, along a last axis."""
    indices = np.stack(np.meshgrid(*map(np.arange, size), indexing="ij"), -1)
    return indices @ matrix[:, :-1].T + matrix[:, -1]


def sampled(scene, matrix, size, pad=0, mode="bilinear"):
    """A scene of channels and then spatial axes, read where `matrix` says."""
    scene, places = np.asarray(scene, np.float64), points(matrix, size)
    extent = np.array(scene.shape[1:])
    if isinstance(pad, str):
        grid = 2 * places / np.maximum(extent - 1, 1) - 1
        options, pad = {"padding_mode": _PADDING[pad], "align_corners": True}, 0
    else:
        grid, options = (2 * places + 1) / extent - 1, {"align_corners": False}
    grid = torch.from_numpy(grid[None, ..., ::-1].copy())
    return grid_sample(torch.from_numpy(scene - pad)[None], grid, mode, **options)[0].numpy() + pad


def voted(labels, matrix, size, pad=0):
    values = np.unique([*np.unique(labels).tolist(), pad])
    shares = [sampled([labels == value], matrix, size, float(value == pad))[0] for value in values]
    return values[np.argmax(shares, 0)]


def resized(pictures, size):
    """Antialiased, along as many last axes as `size` has."""
    values = torch.from_numpy(np.asarray(pictures, np.float64))
    for axis, extent in enumerate(size, -len(size)):
        rows = values.movedim(axis, -1)
        flat = rows.reshape(-1, 1, 1, rows.shape[-1])
        flat = interpolate(flat, (1, extent), mode="bilinear", antialias=True)
        values = flat.reshape(*rows.shape[:-1], extent).movedim(-1, axis)
    return values.numpy()


def fixed(amount, chance=1):
    return fs.Range(amount, amount, chance=chance)
