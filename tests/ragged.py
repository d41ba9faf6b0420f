"""Samples of unequal shape, and what NumPy makes of them."""

import h5py
import numpy as np
import torch
import zarr

import fastshard as fs


def log_normal(count, longest, seed=0, mean=5.0):
    lengths = np.random.default_rng(seed).lognormal(mean, 0.9, count)
    return np.clip(lengths.astype(np.int64), 1, longest)


def numbered(lengths):
    """Documents whose tokens say which they are of, and where."""
    return [
        np.arange(length, dtype=np.int32) + (number + 1) * 10_000 for number, length in enumerate(lengths)
    ]


def corpus(documents, fields=None, **options):
    sequences = fs.Sequences(lengths=list(map(len, documents)))
    return fs.Dataset(np.concatenate(documents), fields, sequences=sequences, **options)


def padded(samples, blank=0, multiple=1, to=None, side="right", axes=(0,)):
    shape = np.max([sample.shape for sample in samples], axis=0)
    for axis in axes:
        shape[axis] = to or -(-shape[axis] // multiple) * multiple
    gaps = [shape - sample.shape for sample in samples]
    widths = [[(gap, 0) if side == "left" else (0, gap) for gap in own] for own in gaps]
    return np.stack([np.pad(*each, constant_values=blank) for each in zip(samples, widths)])


def same(got, wanted):
    got = got.numpy() if isinstance(got, torch.Tensor) else np.asarray(got)
    np.testing.assert_array_equal(got, wanted)
    assert got.shape == np.shape(wanted)


FORMATS = ("npy", "fortran", "swapped", "npz", "hdf5", "zarr")


def store(kind, stem, array):
    if kind in ("npy", "fortran", "swapped"):
        swapped = array.astype(array.dtype.newbyteorder(">"))
        np.save(f"{stem}.npy", {"npy": array, "fortran": np.asfortranarray(array), "swapped": swapped}[kind])
        return f"{stem}.npy"
    if kind == "npz":
        np.savez_compressed(f"{stem}.npz", x=array)
        return f"{stem}.npz"
    chunks = tuple(max(1, (extent + 2) // 3) for extent in array.shape)
    if kind == "hdf5":
        with h5py.File(f"{stem}.h5", "w") as file:
            options = {"chunks": chunks, "compression": "gzip"} if array.size else {}
            file.create_dataset("x", data=array, **options)
        return f"{stem}.h5"
    zarr.create_array(f"{stem}.zarr", data=array, chunks=chunks)
    return f"{stem}.zarr"
