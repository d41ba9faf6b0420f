"""Padded and random crops of signals, pictures and volumes, and what Info says of them, against NumPy."""

import dataclasses
import itertools
import random

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset

import fastshard as fs
from fastshard import _native
from shards import save


def follow(matrix, stored, shape, axes, pad):
    """What an output of `shape` shows of the `axes` of a stored row, by its matrix."""
    margin = 40
    mode = {"mode": pad} if isinstance(pad, str) else {"constant_values": pad}
    padded = np.pad(stored, [(margin * (axis in axes),) * 2 for axis in range(stored.ndim)], **mode)
    grid = np.indices(shape)
    moved = np.tensordot(matrix[:, :-1], grid[axes], 1) + matrix[:, -1].reshape(-1, *[1] * len(shape))
    grid[axes] = moved + margin
    return padded[tuple(grid)]


@pytest.mark.parametrize("seed", range(120))
def test_every_output_is_what_its_matrix_says(tmp_path, seed):
    rng = random.Random(seed)
    layout = rng.choice(["L", "CL", "LC", "HW", "CHW", "HWC", "DHW", "CDHW", "DHWC"])
    axes = [axis for axis, letter in enumerate(layout) if letter != "C"]
    largest = 9 if len(axes) == 3 else rng.choice([9, 70])
    shape = [4 if letter == "C" else rng.randint(1, largest) for letter in layout]
    dtype = rng.choice(["u1", "<i2", ">i2", "<f2", "<f4"])
    stored = np.random.default_rng(seed).integers(1, 200, (9, *shape)).astype(dtype, order=rng.choice("CCF"))
    margin = rng.choice([0, 2, 11])
    crop = [rng.randint(1, shape[axis] + 2 * margin) for axis in axes]
    flips = {"hflip": len(axes) > 1, "vflip": len(axes) > 1, "dflip": len(axes) > 2}
    if turned := len(axes) > 1 and rng.random() < 0.5:
        crop[-2:] = [min(crop[-2:])] * 2
    pad = rng.choice([0, 7, -1, "edge", "reflect"])
    channels = rng.choice([None, [3, 0], [1, 2]]) if "C" in layout else None
    output = rng.choice(["int64", "float32"])
    fields = (fs.Field(channels=channels, pad=pad, dtype=output), fs.Info("matrix"), fs.Index())
    data = fs.Dataset(save(tmp_path, stored, [4, 5]), fields, layout=layout, io=rng.choice(["mmap", "pread"]))
    augment = fs.Augment(crop=crop, pad=margin, rot90=turned, **flips)
    for batch in fs.DataLoader(data, 5, True, seed=seed, augment=augment, block_size=rng.choice([None, 9])):
        for ours, matrix, index in zip(*(tensor.numpy() for tensor in batch)):
            row = stored[index].astype(output)
            row = row if channels is None else row.take(channels, layout.index("C"))
            assert [ours.shape[axis] for axis in axes] == crop
            assert np.array_equal(ours, follow(matrix, row, ours.shape, axes, pad))


def test_padding_shifts_as_for_cifar_and_is_normalised(tmp_path):
    stored = np.random.default_rng(0).integers(256, size=(600, 6, 6, 3), dtype=np.uint8)
    field = fs.Field(mean=[1, 2, 3], std=4, to_layout="CHW", pad=-0.5)
    data = fs.Dataset(save(tmp_path, stored), (field, fs.Info("matrix")), layout="HWC")
    pictures, matrices = next(iter(fs.DataLoader(data, 600, seed=0, augment=fs.Augment(pad=2))))
    starts = matrices[:, :, 2].long().tolist()
    assert set(map(tuple, starts)) == set(itertools.product(range(-2, 3), repeat=2))
    padded = np.pad(np.float32(stored), [(0, 0), (2, 2), (2, 2), (0, 0)], constant_values=-0.5)
    for ours, row, (top, left) in zip(pictures, (padded - np.float32([1, 2, 3])) / 4, starts):
        assert np.array_equal(ours.permute(1, 2, 0), row[top + 2 : top + 8, left + 2 : left + 8])


def test_a_volume_and_its_mask_need_no_layout(tmp_path):
    mask = np.arange(40 * 7 * 8 * 9, dtype="i4").reshape(40, 7, 8, 9)
    source = {"image": save(tmp_path, np.stack([mask, -mask], 1), None, "x"), "mask": save(tmp_path, mask)}
    augment = fs.Augment(crop=(3, 5, 5), dflip=True, rot90=True)
    batch = next(iter(fs.DataLoader(fs.Dataset(source), 40, seed=0, augment=augment)))
    assert batch["mask"].shape == (40, 3, 5, 5)
    assert torch.equal(batch["image"][:, 0], batch["mask"])
    assert set(batch["mask"].diff(dim=1).unique().tolist()) == {-72, 72}


def test_info_names_the_file_the_row_and_the_source(tmp_path):
    paths = save(tmp_path, np.arange(30), [10, 0, 20])
    data = fs.Dataset(paths, (fs.Field(steps=0), fs.Info("place"), fs.Info("source")), window=3, stride=2)
    assert data.files == list(map(str, paths))
    assert data.arrays == [("", "int64", (30,), None)]
    joined = Subset(ConcatDataset([Subset(data, [5, 1]), ConcatDataset([data, data]), data]), range(1, 41))
    values, places, sources = next(iter(fs.DataLoader(joined, 40)))
    assert values.tolist() == [np.load(data.files[file])[row] for file, row in places.tolist()]
    assert sources.tolist() == [0] + [1] * 26 + [2] * 13


def test_seeds_follow_the_epoch_and_the_sample_alone(tmp_path):
    data = fs.Dataset(save(tmp_path, np.arange(50)), (fs.Index(), fs.Info("seed")))

    def seeds(loader):
        return dict(pair for batch in loader for pair in zip(*(tensor.tolist() for tensor in batch)))

    in_order = fs.DataLoader(data, 7, seed=0)
    first, second = seeds(in_order), seeds(in_order)
    assert first == seeds(fs.DataLoader(data, 4, True, seed=0)) == {i: data[i][1].item() for i in range(50)}
    assert len({*first.values(), *second.values()}) == 100
    assert min(first.values()) >= 0


@pytest.mark.parametrize(
    ("shape", "field", "augment", "message"),
    [
        ((8, 8), fs.Field(), fs.Augment(dflip=True), "D, H and W"),
        ((8, 8), fs.Field(), fs.Augment(crop=(2, 2, 2)), "D, H and W"),
        ((8, 8), fs.Field(), fs.Augment(crop=11, pad=1), "does not fit"),
        ((8, 8), fs.Field(), fs.Augment(crop=4, pad=(1, 1, 1)), "pad has 3 sizes"),
        ((), fs.Field(), fs.Augment(crop=(1,)), "crop of one size"),
        ((8, 8), fs.Field(pad=-1), None, "pad=-1.* fits neither"),
        ((8,), (fs.Field(), fs.Info("matrix")), None, "no Field has any"),
        ((8, 8, 8), (fs.Field(), fs.Info("matrix")), fs.Augment(dflip=True), "leaves out an axis"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, shape, field, augment, message):
    with pytest.raises(ValueError, match=message):
        fs.DataLoader(fs.Dataset(save(tmp_path, np.zeros((2, *shape), "u1")), field), augment=augment)


def test_both_languages_declare_the_same_options():
    for ours, native in ((fs.Field, _native.Field), (fs.Augment, _native.Augment)):
        assert {each.name for each in dataclasses.fields(ours)} == set(native.options())
    assert dataclasses.replace(fs.Field("a", crop=3), mean=1) == fs.Field("a", crop=(3, 3), mean=[1.0])


def test_slices_select_as_pythons(tmp_path):
    (path,) = save(tmp_path, np.arange(5)[None])
    for parts in itertools.product([None, -9, -2, 0, 3, 9], [None, -9, -1, 2, 9], [None, -2, -1, 3]):
        if expected := list(range(5)[slice(*parts)]):
            assert fs.Dataset(path, fs.Field(channels=slice(*parts)))[0].tolist() == expected
