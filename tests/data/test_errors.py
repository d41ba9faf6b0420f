"""Bad input is refused before training starts, with its name and a remedy."""

import os

import numpy as np
import pytest

import fastshard as fs
from shards import pictures, save


def test_no_matching_files(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"train_\*\.npy"):
        fs.Dataset(tmp_path / "train_*.npy")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), r"truncated: it has 1151 bytes.*needs 1152"),
        (lambda path: path.write_text("a,b\n1,2\n3,4\n5,6\n"), r"not a \.npy file"),
        (lambda path: np.save(path, pictures(2, (2, 8))), r"\(2, 8\), but .*part0\.npy.*\(2, 8, 8\)"),
        (lambda path: np.save(path, pictures(2).astype("f8")), r"float64 rows.*part0\.npy has float32"),
    ],
)
def test_bad_files(tmp_path, damage, message):
    damage(save(tmp_path, pictures(4), [2, 2])[1])
    with pytest.raises(fs.FormatError, match=rf"part1\.npy.*{message}"):
        fs.Dataset(tmp_path)


def test_named_arrays_need_equal_totals(tmp_path):
    with pytest.raises(ValueError, match="'x' has 4 rows and 'y' has 3"):
        fs.Dataset(
            {"x": save(tmp_path, pictures(4), prefix="x"), "y": save(tmp_path, np.arange(3), prefix="y")}
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"channels": [0, 2]}, "channel 2 is out of range: there are 2"),
        ({"channels": [True]}, "mask for channels has 1 entries; it needs 2"),
        ({"channels": []}, "selects nothing"),
        ({"std": [1, 0]}, "std must be positive and finite, got 0.* for channel 1"),
        ({"mean": float("nan")}, "mean must be finite"),
        ({"mean": [1, 2, 3]}, "3 values for 2 output channels"),
        ({"mean": 1, "dtype": "int32"}, "Use a float type"),
        ({"crop": 9}, "crop 9x9 does not fit pictures of 8x8"),
        ({"steps": 0}, "window="),
        ({"vectors": [fs.Vector(0, 0)]}, "channel 0 twice"),
        ({"to_layout": "HWD"}, "not an order of the axes 'CHW'"),
        ({"array": "image"}, "one unnamed array"),
        ({"dtype": "U3"}, "dtype must be one of"),
    ],
)
def test_bad_fields(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        fs.Dataset(save(tmp_path, pictures(4)), fs.Field(**options))


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((2, 8, 6), {"augment": "d4"}, "square samples.*8x6"),
        ((32, 32, 3), {"augment": "hflip"}, r"\(32, 32, 3\).*layout.*augment=False"),
        ((9,), {"augment": "hflip"}, "needs a field with H and W"),
        ((8, 8), {"augment": "D4"}, "'d4', 'flips', 'hflip'"),
        ((8, 8), {"augment": fs.Augment(crop=9)}, "does not fit"),
        ((9,), {"batch_size": 0}, "batch_size must be at least 1"),
        ((9,), {"block_size": 8}, "needs shuffle=True"),
        ((9,), {"tail": "pad", "drop_last": True}, "contradicts"),
        ((9,), {"tail": "pad", "sampler": [0]}, "tail cannot be used with a sampler"),
        ((9,), {"shuffle": True, "sampler": [0]}, "mutually exclusive"),
        ((9,), {"rank": 2, "world_size": 2}, "rank=2 does not fit"),
        ((9,), {"memory": "lots"}, "memory must be a positive size"),
        ((9,), {"device": "gpu"}, "device must name"),
        (
            (2**18,),
            {"batch_size": 4, "memory": "4MiB"},
            r"needs 12\.0 MiB = 3 batches x 4\.0 MiB.*allows 4\.0 MiB",
        ),
    ],
)
def test_bad_loaders(tmp_path, shape, options, message):
    dataset = fs.Dataset(save(tmp_path, pictures(4, shape)))
    with pytest.raises(ValueError, match=message):
        fs.DataLoader(dataset, **options)


def test_boxes_beside_images_are_not_taken_for_pictures(tmp_path):
    source = {
        "image": save(tmp_path, pictures(4, (3, 16, 16))),
        "boxes": save(tmp_path, pictures(4, (7, 4)), prefix="b"),
    }
    with pytest.raises(ValueError, match=r"'boxes'.*\(7, 4\)"):
        fs.DataLoader(fs.Dataset(source), augment="flips")
    (batch,) = fs.DataLoader(fs.Dataset(source, layout={"boxes": "KC"}), 4, augment="flips")
    assert np.array_equal(batch["boxes"], pictures(4, (7, 4)))


def test_a_large_shard_that_was_touched_gets_one_warning(tmp_path):
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.uint8, (64, 1 << 20))
    loader = fs.DataLoader(fs.Dataset(tmp_path, fs.Field()), 1, sampler=[0])
    os.utime(tmp_path / "a.npy", (1e9, 1e9))
    with pytest.warns(UserWarning, match=r"modification time of .*a\.npy has moved") as said:
        assert len([*loader, *loader]) == 2
    assert len(said) == 1
