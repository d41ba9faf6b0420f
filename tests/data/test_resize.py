"""Field(resize=) and the random resized crop, against torch's interpolate."""

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

import fastshard as fs
from resampling import load, resized
from shards import save, symmetries

MATRIX = fs.Info("matrix")


def grey(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype="uint8")


def windows(matrices, size):
    """The (top, left, height, width) that each matrix maps to `size`."""
    extents = abs(matrices[:, :, :2]).sum(2) * size
    corners = matrices[:, :, :2] @ ((np.array(size) - 1) / 2) + matrices[:, :, 2] + 0.5 - extents / 2
    boxes = np.hstack([corners, extents])
    np.testing.assert_allclose(boxes, boxes.round(), atol=1e-9)
    return boxes.round().astype(int)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("size", [(1, 1), (7, 200), (61, 83), (100, 9), (30, 40)])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "int32"])
def test_resize_is_antialiased_as_in_torch(tmp_path, size, dtype):
    pictures = grey(2, 3, 61, 83).astype(dtype)
    field = fs.Field(resize=size, resample="linear", dtype="float32", to_layout="CHW")
    expected = interpolate(torch.from_numpy(pictures).double(), size, mode="bilinear", antialias=True)
    batch = load(tmp_path, pictures, field)
    np.testing.assert_allclose(batch, expected, atol=1e-3)
    assert np.array_equal(load(tmp_path, pictures.transpose(0, 2, 3, 1), field, layout="HWC"), batch)


def test_volumes_and_signals_resize_too(tmp_path):
    volumes = grey(2, 2, 20, 21, 22).astype("float32")
    for size in (9, 30, 11), (13, 14):
        np.testing.assert_allclose(
            load(tmp_path, volumes, fs.Field(resize=size)), resized(volumes, size), atol=1e-3
        )
    signals = volumes.reshape(2, 2, -1)
    batch = load(tmp_path, signals, fs.Field(resize=(1000,)), layout="CL")
    np.testing.assert_allclose(batch, resized(signals, (1000,)), atol=1e-3)


def test_integers_take_the_nearest_unless_they_are_scaled(tmp_path):
    pictures = grey(2, 1, 30, 45)
    fields = [fs.Field(resize=(41, 16), **more) for more in ({}, {"std": 1}, {"resample": "linear"})]
    nearest, scaled, rounded = load(tmp_path, pictures, fields)
    assert np.array_equal(nearest, interpolate(torch.from_numpy(pictures), (41, 16), mode="nearest-exact"))
    np.testing.assert_allclose(scaled, resized(pictures, (41, 16)), atol=1e-3)
    assert rounded.dtype == np.uint8
    assert np.array_equal(rounded, scaled.round())


def test_a_vote_smooths_an_enlarged_mask(tmp_path):
    masks = grey(2, 12, 13) % 3 + 1
    shares = resized(np.stack([masks == label for label in range(4)]), (47, 50))
    found = load(tmp_path, masks, fs.Field(resize=(47, 50), resample="vote"))
    assert (np.take_along_axis(shares, found[None].astype(int), 0) > shares.max(0) - 1e-4).all()


def test_a_nan_spreads_only_as_far_as_the_filter(tmp_path):
    pictures = grey(1, 40, 40).astype("float32")
    pictures[0, 17, 22] = np.nan
    found = load(tmp_path, pictures, fs.Field(resize=(40, 27)))
    assert np.array_equal(np.isnan(found), resized(np.isnan(pictures), (40, 27)) > 1e-9)


def test_fields_of_two_resolutions_share_a_crop_of_their_common_size(tmp_path):
    fine = grey(30, 2, 32, 32).astype("float32")
    arrays = {"fine": fine, "coarse": fine[:, :, ::2, ::2]}
    arrays["enlarged"] = resized(arrays["coarse"], (32, 32)).astype("float32")
    fields = (fs.Field("fine"), fs.Field("coarse", resize=32, pad=7), fs.Field("enlarged", pad=7))
    augment = fs.Augment(crop=20, pad=3, hflip=True, rot90=True)
    _, coarse, enlarged = load(tmp_path, arrays, fields, augment)
    np.testing.assert_allclose(coarse, enlarged, atol=1e-3)


def test_dataset_items_and_statistics_are_resized(tmp_path):
    pictures = grey(3, 2, 20, 20).astype("float32")
    dataset = fs.Dataset(save(tmp_path, pictures), fs.Field(crop=16, resize=6))
    expected = resized(pictures[:, :, 2:18, 2:18], (6, 6))
    np.testing.assert_allclose(dataset[1], expected[1], atol=1e-3)
    np.testing.assert_allclose(fs.statistics(dataset).std, expected.std((0, 2, 3)), rtol=1e-5)


@pytest.mark.usefixtures("instruction_set")
def test_a_resized_crop_is_a_crop_and_then_a_resize(tmp_path):
    pictures = grey(16, 75, 100, 3)
    fields = (fs.Field(mean=[1, 2, 3], std=2, to_layout="CHW"), fs.Field(channels=0), MATRIX)
    augment = fs.Augment(crop=44, area=(0.08, 1), hflip=True, rot90=True)
    batch, masks, matrices = load(tmp_path, pictures, fields, augment, layout="HWC")
    seen = set()
    for found, mask, picture, box in zip(batch, masks, pictures, windows(matrices, (44, 44))):
        top, left, height, width = box
        window = picture[top : top + height, left : left + width].transpose(2, 0, 1)
        expected = symmetries((resized(window, (44, 44)) - [[[1]], [[2]], [[3]]]) / 2)
        (which,) = [i for i, each in enumerate(expected) if np.allclose(found, each, atol=1e-3)]
        rows, columns = ((2 * np.arange(44) + 1) * extent // 88 for extent in (height, width))
        assert np.array_equal(mask, symmetries(window[0][rows][:, columns])[which])
        seen.add(which)
    assert len(seen) > 4


def test_windows_are_drawn_as_torchvision_draws_them(tmp_path):
    augment = fs.Augment(crop=2, area=(0.1, 0.4), aspect=(0.5, 2))
    _, matrices = load(tmp_path, np.zeros((2000, 60, 60), "uint8"), (fs.Field(), MATRIX), augment)
    top, left, height, width = windows(matrices, (2, 2)).T
    assert np.percentile(height * width / 3600, [0, 50, 100]) == pytest.approx([0.1, 0.25, 0.4], abs=0.015)
    assert np.percentile(np.log2(width / height), [0, 25, 50, 100]) == pytest.approx(
        [-1, -0.5, 0, 1], abs=0.08
    )
    assert (top.min(), left.min(), (top + height).max(), (left + width).max()) == (0, 0, 60, 60)

    # Where no window fits, it is the largest in the middle whose aspect is allowed.
    augment = fs.Augment(crop=2, area=(0.9, 1))
    _, matrices = load(tmp_path, np.zeros((3, 30, 200), "uint8"), (fs.Field(), MATRIX), augment)
    assert windows(matrices, (2, 2)).tolist() == [[0, 80, 30, 40]] * 3


@pytest.mark.parametrize(
    ("field", "augment", "message"),
    [
        ({}, {"area": (0.1, 1)}, "give crop"),
        ({}, {"area": (0.1, 2), "crop": 4}, "area must"),
        ({}, {"aspect": (0, 2), "crop": 4}, "aspect must"),
        ({"resize": 0}, {}, "resize"),
        ({"resize": (4, 4, 4)}, {}, "resize"),
        ({"resize": 2**40}, {}, "resize"),
        ({"resample": "cubic"}, {}, "resample must be one of"),
        ({"resize": 4}, {"crop": 6}, "does not fit"),
    ],
)
def test_resizes_that_cannot_work_are_refused(tmp_path, field, augment, message):
    (path,) = save(tmp_path, grey(2, 2, 8, 8))
    with pytest.raises(ValueError, match=message):
        fs.DataLoader(fs.Dataset(path, fs.Field(**field), layout="CHW"), augment=fs.Augment(**augment))


@pytest.mark.parametrize("seed", range(60))
def test_instruction_sets_resize_alike(seed, monkeypatch):
    """At all scales, and so by each of their kernels. The values are also torch's."""
    rng = np.random.default_rng(seed)
    channels, height, width = rng.integers(1, 6), rng.integers(1, 30), rng.integers(1, 260)
    size = int(rng.integers(1, 20)), max(int(width / rng.choice([0.4, 1, 1.5, 2.3, 3.4, 5])), 1)
    values = rng.integers(256, size=(3, height, width, channels)).astype(rng.choice(["u1", "u1", "f4"]))
    if values.dtype == "f4":
        values[0, height // 2, width // 2] = np.nan
    layout = rng.choice(["HWC", "HWC", "CHW"])
    stored = values if layout == "HWC" else values.transpose(0, 3, 1, 2).copy()
    chosen = rng.permutation(channels)[: rng.integers(1, channels + 1)].tolist()
    field = fs.Field(channels=chosen, resize=size, mean=0, to_layout="CHW")
    data = fs.Dataset(stored, field, layout=str(layout))
    found = []
    for name in ("", "baseline"):
        monkeypatch.setenv("FASTSHARD_ISA", name)
        found.append(
            [next(iter(fs.DataLoader(data, 3, seed=seed, augment=each))) for each in (None, "flips")]
        )
    np.testing.assert_array_equal(np.array(found[0]), np.array(found[1]))
    np.testing.assert_allclose(
        found[0][0][1:], resized(values[1:, ..., chosen].transpose(0, 3, 1, 2), size), atol=1e-3
    )
