"""Every option of Field, on every instruction set, against NumPy and torch."""

import numpy as np
import pytest
import torch

import fastshard as fs
from fastshard import _native
from shards import assert_same, pictures, save, symmetries

INTEGERS = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
FLOATS = ["float16", "float32", "float64"]
SIDES = [1, 2, 3, 5, 8, 15, 16, 17, 31, 33, 64, 67]


def random_values(rng, shape, dtype):
    if dtype.startswith("complex"):
        return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(dtype)
    if dtype in FLOATS:
        return (rng.normal(size=shape) * 30).astype(dtype)
    return rng.integers(0 if dtype[0] in "ub" else -127, 2 if dtype == "bool" else 128, shape).astype(dtype)


def whole(dataset, **options):
    (batch,) = fs.DataLoader(dataset, len(dataset), **options)
    return batch


def turned(picture, turns, flip, vector):
    """A CHW picture, flipped and then turned counter-clockwise. A vector's (y, x) channels turn with it."""
    picture = np.rot90(picture[..., ::-1] if flip else picture, turns, (-2, -1)).copy()
    if vector:
        down = -1 if vector.y_up else 1
        y, x = picture[vector.y] * down, picture[vector.x] * (-1 if flip else 1)
        for _ in range(turns):
            y, x = -x, y
        picture[vector.y], picture[vector.x] = y * down, x
    return picture


def random_field(rng, stored, channels, side):
    options = {}
    if rng.random() < 0.5:
        options["channels"] = rng.integers(channels, size=rng.integers(1, channels + 2)).tolist()
    count = len(options.get("channels", range(channels)))
    if rng.random() < 0.4:
        options["crop"] = int(rng.integers(1, side + 1))
    if stored.startswith("complex"):
        return {**options, "dtype": str(rng.choice(["complex64", "complex128"]))}
    if channels > 1 and stored[0] in "if" and rng.random() < 0.4:
        options["vectors"] = [fs.Vector(*rng.permutation(channels)[:2].tolist(), y_up=bool(rng.integers(2)))]
    options["fill_nan"] = 7.0
    options["dtype"] = str(rng.choice([*FLOATS, "bfloat16", "int32", "int64"]))
    if "float" in options["dtype"] and rng.random() < 0.7:
        # Whole means and powers of two are exact, however the division is done.
        options["mean"] = rng.integers(-5, 5, count).tolist()
        options["std"] = (2.0 ** rng.integers(-2, 3, count)).tolist()
    return options


def expected(picture, options):
    picture = picture[options.get("channels", slice(None))]
    if "fill_nan" in options:
        picture = np.nan_to_num(picture.astype(np.float64), nan=7.0)
    if "mean" in options:
        picture = (picture - np.reshape(options["mean"], (-1, 1, 1))) / np.reshape(options["std"], (-1, 1, 1))
    return torch.from_numpy(picture.copy()).to(getattr(torch, options["dtype"]))


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("seed", range(6))
def test_random_pictures_match_numpy(tmp_path, seed):
    rng = np.random.default_rng(seed)
    for case in range(40):
        stored = str(rng.choice([*INTEGERS, *FLOATS, *FLOATS, "uint8", "complex64", "complex128"]))
        channels, height, width = int(rng.choice([1, 2, 3, 4, 5, 13, 20])), *map(int, rng.choice(SIDES, 2))
        options = random_field(rng, stored, channels, min(height, width))
        layout, to_layout = (str(rng.choice(["CHW", "CHW", "HWC", "HWC", "WHC", "HCW"])) for _ in range(2))
        data = random_values(rng, (10, channels, height, width), stored)
        if stored in FLOATS:
            data[rng.random(data.shape) < 0.05] = np.nan
        on_disk = np.ascontiguousarray(data.transpose(0, *("CHW".index(axis) + 1 for axis in layout)))
        marks = np.broadcast_to(np.arange(4.0).reshape(2, 2), (10, 2, 2))
        source = {
            "x": save(tmp_path / str(case), on_disk, [3, 7]),
            "mark": save(tmp_path, marks, prefix=f"m{case}"),
        }
        fields = fs.Field("x", to_layout=to_layout, **options), fs.Field("mark")
        square = "crop" in options or height == width
        dataset = fs.Dataset(source, fields, layout={"x": layout, "mark": "HW"})
        batch, marked = whole(dataset, augment="d4" if square else "flips", seed=case)
        if crop := options.get("crop"):
            top, left = (height - crop) // 2, (width - crop) // 2
            data = data[..., top : top + crop, left : left + crop]
        for picture, sample, mark in zip(data, batch, marked):
            (which,) = [i for i, each in enumerate(symmetries(marks[0])) if np.array_equal(each, mark)]
            wanted = expected(
                turned(picture, which % 4, which // 4, options.get("vectors", [None])[0]), options
            )
            assert torch.equal(sample, wanted.permute(*map("CHW".index, to_layout))), (
                case,
                layout,
                to_layout,
            )


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("stored", INTEGERS + FLOATS)
def test_casts_match_numpy(tmp_path, stored):
    rng = np.random.default_rng(0)
    data = np.abs(random_values(rng, (3, 131), stored))
    if stored in INTEGERS[1:]:
        data[0] = rng.integers(np.iinfo(stored).min, np.iinfo(stored).max, 131, dtype=stored)
    (path,) = save(tmp_path, data)
    for target in [name for name in INTEGERS + FLOATS[1:] if hasattr(torch, name)]:
        assert np.array_equal(whole(fs.Dataset(path, fs.Field(dtype=target))).numpy(), data.astype(target)), (
            target
        )


@pytest.mark.usefixtures("instruction_set")
def test_half_precision_rounds_as_torch_does(tmp_path):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(64, -1)
    assert_same(
        whole(fs.Dataset(save(tmp_path, halves), fs.Field(dtype="float32"))), torch.from_numpy(halves).float()
    )
    bits = np.arange(2**16, dtype=np.uint32)[:, None] << 16 | np.array(
        [0, 1, 0xFFF, 0x1000, 0x3000, 0x8000, 0xFFFF]
    )
    floats = bits.astype(np.uint32).view(np.float32).reshape(64, -1)
    for dtype in (torch.float16, torch.bfloat16):
        dataset = fs.Dataset(save(tmp_path / str(dtype), floats), fs.Field(dtype=dtype))
        assert_same(whole(dataset), torch.from_numpy(floats).to(dtype))


def test_floats_saturate_into_integers(tmp_path):
    dataset = fs.Dataset(
        save(tmp_path, np.array([[np.nan, -1e9, 1e9, -2.7, 2.7, np.inf]])), fs.Field(dtype="int8", fill_nan=5)
    )
    assert dataset[0].tolist() == [5, -128, 127, -2, 2, 127]


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("target", [name for name in INTEGERS[1:] if hasattr(torch, name)])
def test_saturation_at_every_limit(tmp_path, target):
    limits = np.iinfo(target)
    edges = [
        sign * (2.0**bits + step)
        for sign in (1, -1)
        for bits in (0, 7, 8, 15, 16, 31, 32, 63, 64)
        for step in (-1.5, -1, -0.5, 0, 1)
    ]
    data = np.tile(np.arange(-35.5, 35), (len(edges), 1))
    data[:, 0] = np.nan
    data[range(len(edges)), np.arange(len(edges)) % 70 + 1] = edges
    wanted = [[min(max(int(x), limits.min), limits.max) for x in row] for row in np.nan_to_num(data)]
    path = save(tmp_path, data)
    assert whole(fs.Dataset(path, fs.Field(dtype=target, fill_nan=0))).numpy().tolist() == wanted
    with pytest.raises(ValueError, match=r"NaN.*fill_nan"):
        whole(fs.Dataset(path, fs.Field(dtype=target)))
    numbers = fs.Dataset(np.nan_to_num(data), fs.Field(dtype=target))
    assert whole(numbers).numpy().tolist() == wanted


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("channels", [2, 3, 4, 5, 6])
def test_interleaved_photos(tmp_path, channels):
    data = np.random.default_rng(0).integers(256, size=(12, 3, 99, channels), dtype=np.uint8)
    mean, std = torch.arange(channels) * 17.3, torch.arange(channels) + 57.1
    scaled = ((torch.from_numpy(data) - mean) * (1 / std.double()).float()).permute(0, 3, 1, 2)
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        field = fs.Field(mean=mean, std=std, dtype=dtype, to_layout="CHW")
        batch = whole(
            fs.Dataset(save(tmp_path / str(dtype), data), field, layout="HWC"), augment="hflip", seed=0
        )
        upright, flipped = ((batch == each.to(dtype)).flatten(1).all(1) for each in (scaled, scaled.flip(-1)))
        assert (upright ^ flipped).all()
        assert 0 < flipped.sum() < len(data)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("channels", [3, 5])
def test_photos_halfway_between_two_bfloat16_round_to_even(tmp_path, channels):
    data = np.random.default_rng(0).integers(256, size=(4, 3, 99, channels), dtype=np.uint8)
    mean = torch.tensor([0.3, -256, 0, 0, 0][:channels])  # From 256 on, bfloat16 has only even numbers.
    field = fs.Field(mean=mean, dtype=torch.bfloat16, to_layout="CHW")
    batch = whole(fs.Dataset(save(tmp_path, data), field, layout="HWC"))
    assert torch.equal(batch, (torch.from_numpy(data) - mean).permute(0, 3, 1, 2).bfloat16())


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_short_rows_match_numpy(tmp_path, io):
    """They are converted many at a time."""
    rng = np.random.default_rng(0)
    for case, width in enumerate([1, 2, 3, 7, 16, 17, 31, 93, 124, 128, 255, 256, 257] * 2):
        stored = str(rng.choice(["uint8", "int16", "int64", *FLOATS]))
        data = random_values(rng, (int(rng.choice([37, 2**21 // (8 * width + 200)])), width), stored)
        picks = rng.integers(width, size=rng.integers(1, width + 2)).tolist()
        mean, std = rng.integers(-5, 5, width), 2.0 ** rng.integers(-2, 3, width)
        fields = [
            fs.Field(),
            fs.Field(mean=mean, std=std, dtype="float64"),
            fs.Field(channels=picks, clip=(-20, 20), mean=mean[picks], dtype="float64"),
            fs.Index(),
        ]
        dataset = fs.Dataset(save(tmp_path / str(case), data), fields, io=io)
        plain, scaled, picked, index = (each.numpy() for each in whole(dataset, shuffle=True))
        np.testing.assert_array_equal(plain, data[index])
        rows = data[index].astype(np.float64)
        np.testing.assert_array_equal(scaled, (rows - mean) / std)
        np.testing.assert_array_equal(picked, rows[:, picks].clip(-20, 20) - mean[picks])


@pytest.mark.usefixtures("instruction_set")
def test_streamed_batches_equal_small_ones(tmp_path):
    """Writing past the caches joins the ragged ends of rows, planes and samples."""
    rng = np.random.default_rng(0)
    for case in range(30):
        stored = str(rng.choice(["uint8", "uint8", "int16", "int64", *FLOATS]))
        channels, side = int(rng.integers(1, 6)), int(rng.choice([5, 17, 31, 48, 67, 99]))
        options = random_field(rng, stored, channels, side)
        layout, to_layout = rng.choice(["CHW", "HWC"], 2).tolist()
        data = random_values(rng, (50, *(channels if axis == "C" else side for axis in layout)), stored)
        fields = fs.Field(to_layout=to_layout, **options), fs.Field()
        dataset = fs.Dataset(save(tmp_path / str(case), data), fields, layout=layout)
        copies = 2**21 // (50 * sum(tensor.nbytes for tensor in dataset[0])) + 1
        repeated = torch.utils.data.Subset(dataset, np.arange(50 * copies) % 50)
        small = map(torch.cat, zip(*fs.DataLoader(dataset, 1, augment="d4", seed=case)))
        for large, wanted in zip(whole(repeated, augment="d4", seed=case), small):
            assert (large.unflatten(0, (copies, 50)) == wanted).all(), case


def test_instruction_sets_agree_to_the_bit(tmp_path, monkeypatch):
    data = random_values(np.random.default_rng(0), (9, 3, 37, 37), "float32")
    mean, std = np.array([0.1, -3.3, 7.7]), np.array([0.3, 1.7, 9.1])
    dataset = fs.Dataset(save(tmp_path, data), fs.Field(mean=mean, std=std))
    batches = []
    for name in _native.instruction_sets():
        monkeypatch.setenv("FASTSHARD_ISA", name)
        batches.append(whole(dataset).numpy())
    assert len({batch.tobytes() for batch in batches}) == 1
    np.testing.assert_allclose(
        batches[0], (data - mean[:, None, None]) / std[:, None, None], rtol=1e-6, atol=1e-6
    )
    monkeypatch.setenv("FASTSHARD_ISA", "mmx")
    with pytest.raises(ValueError, match=r"FASTSHARD_ISA is 'mmx'.*baseline"):
        whole(dataset)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize(
    ("count", "shape", "dtype"),
    [
        (140, (3, 65, 65), "float32"),
        (300, (3, 97, 97), "uint8"),
        (3, (2, 9, 301, 301), "int16"),
        (1, (1500, 1500), "float32"),
    ],
)
def test_large_batches_and_samples(tmp_path, count, shape, dtype):
    """Large batches are written past the caches, and large samples are shared among threads."""
    data = random_values(np.random.default_rng(0), (count, *shape), dtype)
    dataset = fs.Dataset(save(tmp_path, data), (fs.Field(), fs.Field(mean=1, std=2)))
    for seed in range(3):
        for stored, plain, scaled in zip(data, *whole(dataset, augment="d4", seed=seed)):
            assert any(np.array_equal(plain, each) for each in symmetries(stored))
            assert torch.equal(scaled, (plain.float() - 1) / 2)


def test_random_crop_is_shared_and_covers_every_offset(tmp_path):
    data = pictures(400, (1, 6, 7))
    dataset = fs.Dataset(save(tmp_path, data), (fs.Field(), fs.Field(channels=0), fs.Field(augment=False)))
    image, mask, untouched = whole(dataset, augment=fs.Augment(crop=(4, 4)), seed=0)
    assert torch.equal(image[:, 0], mask)
    assert np.array_equal(untouched, data)
    corners = [divmod(int(corner) % 42, 7) for corner in image[:, 0, 0, 0]]
    assert set(corners) == {(top, left) for top in range(3) for left in range(4)}
    for stored, crop, (top, left) in zip(data, image, corners):
        assert np.array_equal(crop, stored[:, top : top + 4, left : left + 4])


@pytest.mark.parametrize(
    ("augment", "allowed"),
    [
        ("hflip", {0, 4}),
        ("flips", {0, 2, 4, 6}),
        (fs.Augment(vflip=True), {0, 6}),
        (fs.Augment(rot90=True), {0, 1, 2, 3}),
    ],
)
def test_augmentations_draw_only_their_own_orientations(tmp_path, augment, allowed):
    data = pictures(100)
    batch = whole(fs.Dataset(save(tmp_path, data)), augment=augment, seed=0)
    found = {
        i for a, b in zip(data, batch) for i, each in enumerate(symmetries(a)) if np.array_equal(each, b)
    }
    assert found == allowed


@pytest.mark.parametrize(
    "channels",
    [2, -1, [3, 0, 3], slice(None, None, -2), slice(5, 90), np.arange(100) % 3 == 0, torch.tensor([7, 9])],
)
def test_channels_of_flat_rows(tmp_path, channels):
    data = pictures(5, (100,))
    batch = whole(fs.Dataset(save(tmp_path, data), fs.Field(channels=channels)))
    assert np.array_equal(batch, data[:, channels])


def test_long_rows_of_few_channels(tmp_path):
    data = pictures(2, (10007 * 2, 3))
    field = fs.Field(channels=[2, 0], mean=[1, 2], std=[2, 4])
    assert np.array_equal(
        whole(fs.Dataset(save(tmp_path, data), field, layout="LC")), (data[..., [2, 0]] - [1, 2]) / [2, 4]
    )


def test_default_types_and_torchvision_figures(tmp_path):
    paths = save(tmp_path, np.ones((2, 3, 4, 4), np.uint8))
    assert fs.Dataset(paths)[0].dtype == torch.uint8
    with pytest.warns(UserWarning, match="Multiply both by 255"):
        dataset = fs.Dataset(paths, fs.Field(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225]))
    assert dataset[0].dtype == torch.float32
