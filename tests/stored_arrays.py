"""Random arrays for the formats' own libraries to write, and how fastshard must read them back."""

from contextlib import closing

import numpy as np
import torch

import fastshard as fs

TYPES = ["u1", "i1", "u2", "i2", "u4", "i4", "i8", "f2", "f4", "f8", "c8", "?"]


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_shape(rng, axes=None, most=13):
    return tuple(int(extent) for extent in rng.integers(1, most, axes or rng.integers(1, 5)))


def random_chunks(rng, shape):
    return tuple(int(pick(rng, [1, extent, rng.integers(1, extent + 1)])) for extent in shape)


def random_values(rng, shape, dtype):
    """Noise, which compressors skip, or a pattern, which they shrink."""
    dtype = np.dtype(dtype)
    if rng.random() < 0.5:
        values = np.arange(np.prod(shape)).reshape(shape) // rng.integers(1, 9) % 101
    elif dtype.kind in "iu":
        return rng.integers(0, 256, (*shape, dtype.itemsize), np.uint8).view(dtype)[..., 0]
    else:
        values = rng.normal(0, 100, shape) + (1j * rng.normal(size=shape) if dtype.kind == "c" else 0)
    return (values > 20 if dtype.kind == "b" else values).astype(dtype)


def random_box(rng, shape):
    return tuple(slice(int(rng.integers(extent)), None) for extent in shape)


def assert_equal(found, expected):
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype.newbyteorder("="), expected.shape)
    np.testing.assert_array_equal(found, expected)


def read_all(dataset, **options):
    """The first field of a dataset whose last is an Index, through a loader and back in stored order."""
    options = {"batch_size": 3, "num_workers": 2, **options}
    with closing(fs.DataLoader(dataset, **options)) as loader:
        batches = [(batch[0].numpy().copy(), batch[-1].clone()) for batch in loader]
    order = torch.cat([indices for _, indices in batches]).argsort().numpy()
    return np.concatenate([values for values, _ in batches])[order]


def assert_reads(source, name, rows, rng, **options):
    """Whole rows, single samples, and then a random window, choice of channels and crop."""
    options["io"] = pick(rng, ["auto", "pread"])
    whole = fs.Dataset(source, (fs.Field(name), fs.Index()), **options)
    assert_equal(read_all(whole, shuffle=bool(rng.integers(2))), rows)
    index = int(rng.integers(len(rows)))
    assert_equal(whole[index][0], rows[index])

    field, expected = {}, rows
    if rows.ndim > 2:
        height, width = field["crop"] = tuple(int(rng.integers(1, extent + 1)) for extent in rows.shape[-2:])
        top, left = (rows.shape[-2] - height) // 2, (rows.shape[-1] - width) // 2
        expected = expected[..., top : top + height, left : left + width]
    if rows.ndim > 3:
        field["channels"] = rng.permutation(rows.shape[1])[: rng.integers(1, 5)].tolist()
        expected = expected[:, field["channels"]]
    if len(rows) > 2 and not isinstance(source, list) and rng.random() < 0.5:
        options["window"], field["steps"] = 3, [0, 2]
        expected = np.stack([expected[:-2], expected[2:]], axis=1)
    part = fs.Dataset(source, (fs.Field(name, **field), fs.Index()), **options)
    assert_equal(read_all(part, shuffle=True, block_size=pick(rng, [None, 4])), expected)


def flip_byte(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x55
    path.write_bytes(data)
