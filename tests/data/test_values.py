"""Values at the edges of their types come out the same whatever the draw, the layout or the thread."""

import itertools

import numpy as np
import pytest
import torch

import fastshard as fs
from shards import save, symmetries


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int64", "float16", "float32", "float64"])
@pytest.mark.parametrize("side", [3, 80])
def test_any_byte_but_zero_is_true(tmp_path, dtype, side):
    stored = np.random.default_rng(0).choice(np.uint8([0, 1, 2, 128, 255]), (16, 2, side, side))
    truth = (stored != 0).astype(dtype)
    save(tmp_path, stored.view(bool))
    fields = (fs.Field(dtype=dtype), fs.Field(mean=[0, 1], std=2, to_layout="HWC", augment=False))
    turned, scaled = next(iter(fs.DataLoader(fs.Dataset(tmp_path, fields, layout="CHW"), 16, augment="d4")))
    for ours, expected in zip(turned.numpy(), truth):
        assert ours.tobytes() in [each.tobytes() for each in symmetries(expected)]
    assert np.array_equal(scaled, ((stored != 0).transpose(0, 2, 3, 1) - np.float32([0, 1])) / 2)


@pytest.mark.parametrize("to_layout", ["CHW", "HWC"])
def test_vector_components_saturate_and_other_channels_wrap(tmp_path, to_layout):
    for stored, output in itertools.product(["int8", "int16", "int64"], ["int8", "uint8", "int32", "int64"]):
        limits, bounds = np.iinfo(stored), np.iinfo(output)
        for value in (limits.min, limits.max - 1, -3):
            paths = save(tmp_path / f"{stored}{output}{value}", np.full((32, 3, 2, 2), value, stored))
            field = fs.Field(vectors=fs.Vector(y=0, x=1), dtype=output, to_layout=to_layout)
            loader = fs.DataLoader(fs.Dataset(paths, field, layout="CHW"), 32, augment="hflip", seed=0)
            channels = next(iter(loader)).movedim(1 + to_layout.index("C"), 0)
            kept, negated = (min(max(each, bounds.min), bounds.max) for each in (value, -value))
            wrapped = np.array(value, stored).astype(output).item()
            assert [set(each.flatten().tolist()) for each in channels] == [{kept}, {kept, negated}, {wrapped}]


def test_flushing_denormals_changes_no_bit(tmp_path):
    stored = np.full((4096, 64), 1e-40, np.float32)
    expected, mean = stored * np.float32(1e30), stored[0].astype(np.float64)
    paths = save(tmp_path, stored)
    torch.set_flush_denormal(True)
    try:
        data = fs.Dataset(paths, fs.Field(std=1e-30))
        batches = [next(iter(fs.DataLoader(data, 4096, num_workers=workers))) for workers in (0, 2)]
        sample, figures = data[0], fs.statistics(fs.Dataset(paths))
        assert torch.tensor(1e-20) * 1e-20 == 0  # The caller's own mode is left as it was.
    finally:
        torch.set_flush_denormal(False)
    assert all(np.array_equal(batch, expected) for batch in batches)
    assert np.array_equal(sample, expected[0])
    assert np.array_equal(figures.max, mean)
