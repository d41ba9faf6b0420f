"""Which elements statistics() counts, against masks that NumPy paints."""

import json
import math

import numpy as np
import pytest
from torch.utils.data import ConcatDataset, Subset

import fastshard as fs
from fastshard._system import resources
from fastshard._tools.cli import main


def assert_counts(found, values, kept):
    """`values` are (..., C), and `kept` says which of their positions count."""
    values = values[kept].astype(float)
    assert found.count.tolist() == [len(values)] * values.shape[1]
    if len(values):
        expected = [values.mean(0), values.std(0), values.min(0), values.max(0)]
        np.testing.assert_allclose([found.mean, found.std, found.min, found.max], expected, atol=1e-9)
    if found.labels is not None:
        assert found.labels == dict(zip(*np.unique(values, return_counts=True)))


def save(folder, lengths, **arrays):
    for name, array in arrays.items():
        for number, rows in enumerate(np.split(array, np.cumsum(lengths)[:-1])):
            np.save(folder / f"{name}_{number}.npy", rows)
    return {name: f"{folder}/{name}_*.npy" for name in arrays}


def first_rows(lengths, window, stride):
    ends = np.cumsum(lengths)
    return [row for end, n in zip(ends, lengths) for row in range(end - n, end - window + 1, stride)]


def nested(rng, data):
    """With the indices that it holds."""
    size, kind = len(data), rng.integers(5)
    if kind == 0:
        return data, range(size)
    if kind == 4:
        parts = range(size // 3, size), range(0, size // 2, 2)
        return ConcatDataset([Subset(data, part) for part in parts]), [*parts[0], *parts[1]]
    indices = [range(0, size, 3), rng.permutation(size)[: size - size // 20], rng.integers(0, size, 9)]
    return Subset(data, indices[kind - 1]), indices[kind - 1]


@pytest.mark.parametrize("seed", range(60))
def test_tiles_of_windows_count_each_element_once(tmp_path, seed):
    rng = np.random.default_rng(seed)
    window, stride = [(1, 1), (3, 1), (4, 3), (2, 5), (24, 1), (20, 2)][seed % 6]
    lengths, joint = [window * 9, window + 2, window * 4], seed % 5 == 0
    rows, shape = sum(lengths), (13, 17)
    image = rng.standard_normal((rows, *shape, 3)).astype("f4")
    mask, land = rng.integers(-1, 4, (rows, *shape), "i1"), rng.integers(-1, 90, (3, *shape))
    label = rng.integers(0, 5, rows)
    source = save(tmp_path, lengths, a=np.moveaxis(image[..., :2], -1, 1), b=image[..., 2], m=mask, y=label)
    for number, each in enumerate(land):
        np.save(tmp_path / f"land_{number}.npy", each)
    source["land"] = f"{tmp_path}/land_*.npy"
    starts = first_rows(lengths, window, stride)
    places = np.column_stack([rng.integers(0, len(starts), 300), rng.integers(-9, 18, (300, 2))])
    tiles = [
        fs.Tiles(8),
        fs.Tiles(8, (5, 3), edge="pad"),
        fs.Tiles(8, (9, 4), edge="drop"),
        fs.Tiles(8, places=places),
        fs.Tiles(8, 4, avoid=fs.Avoid("land", [-1], share=0.02)),
    ][rng.integers(5)]
    steps = [list(range(window)), rng.integers(0, window, 3).tolist(), list(range(window))[::-2]]
    ours, theirs = (steps[0], steps[0]) if joint else (steps[rng.integers(3)], steps[rng.integers(3)])
    margin = 0 if joint else int(rng.integers(3))
    fields = {
        "image": fs.Field(["a", "b"], steps=ours, to_layout=["CHW", "HWC", "CTWH"][seed // 6 % 3], pad=7),
        "mask": fs.Field("m", steps=theirs, crop=8 - 2 * margin, pad="reflect"),
        "label": fs.Field("y", steps=-1),
        "land": fs.Field("land", static=True),
        "place": fs.Info("place"),
    }
    data = fs.Dataset(source, fields, window=window, stride=stride, patches=tiles)
    dataset, indices = nested(rng, data)
    kept = {"image": mask > 9, "mask": mask > 9, "label": label > 9, "land": land > 99}
    file_of = np.repeat(range(3), lengths)
    for scene, y, x in data[list(indices)]["place"].tolist():
        row = starts[scene]
        whole, cropped = (
            tuple(slice(max(at + cut, 0), max(at + 8 - cut, 0)) for at in (y, x)) for cut in (0, margin)
        )
        kept["image"][(row + np.array(ours), *whole)] = kept["land"][(file_of[row], *whole)] = True
        kept["mask"][(row + np.array(theirs), *cropped)] = kept["label"][row + window - 1] = True
    kept["land"] &= land != -1
    kept["mask"] &= mask != -1
    if joint:
        kept["image"] = kept["mask"] = kept["mask"] & (land != -1)[file_of]
    stats = fs.statistics(dataset, nodata={"mask": -1, "land": -1}, labels=True, joint=joint)
    assert_counts(stats["image"], image, kept["image"])
    for name, values in {"mask": mask, "label": label, "land": land}.items():
        assert_counts(stats[name], values[..., None], kept[name])
    assert stats["place"].count.tolist() == [3 * len(indices)]


@pytest.mark.parametrize("seed", range(20))
def test_token_windows(tmp_path, seed):
    rng = np.random.default_rng(seed)
    window, stride = [(200, 1), (9, 8), (128, 7), (300, 2)][seed % 4]
    lengths = [4000, 350, 900]
    tokens = rng.integers(0, 500, sum(lengths), "i2")
    steps = [slice(0, -1), slice(1, None), slice(-1, None), slice(2, None, 3), slice(1, 5)]
    fields = [*(fs.Field(steps=each) for each in steps[:-1]), fs.Field(take={"T": steps[-1]})]
    data = fs.Dataset(save(tmp_path, lengths, x=tokens)["x"], fields, window=window, stride=stride)
    dataset, indices = nested(rng, data)
    starts = np.array(first_rows(lengths, window, stride))[list(indices)]
    stats = fs.statistics(dataset, labels=True)
    for found, each in zip(stats, steps):
        kept = tokens < 0
        for step in range(window)[each]:
            kept[starts + step] = True
        assert_counts(found, tokens[:, None], kept)


def test_threads_change_no_bit_of_overlapping_frames(tmp_path, monkeypatch):
    frames = np.random.default_rng(0).standard_normal((300, 2, 90, 90), "f4")
    source = save(tmp_path, [180, 120], x=frames)
    monkeypatch.setattr(resources, "usable_cpus", lambda: 4)
    for options in ({"window": 12}, {"patches": fs.Tiles(64, 16)}, {"window": 9, "patches": fs.Tiles(64)}):
        alone = fs.statistics(fs.Dataset(source, **options), num_workers=0)
        assert_counts(alone[0], np.moveaxis(frames, 1, -1), np.ones((300, 90, 90), bool))
        assert fs.statistics(fs.Dataset(source, io="pread", **options)).to_dict() == alone.to_dict()


def test_volumes_of_different_sizes_with_an_array_that_lacks_an_axis(tmp_path):
    rng = np.random.default_rng(0)
    volumes = [rng.integers(0, 99, shape, "u1") for shape in [(9, 10, 11), (3, 14, 5), (7, 7, 7)]]
    for number, volume in enumerate(volumes):
        np.savez(tmp_path / f"{number}.npz", volume=volume, top=volume[0])
    tiles = fs.Tiles((4, 6, 6), (3, 2, 5))
    data = fs.Dataset(tmp_path, layout={"volume": "DHW", "top": "HW"}, sample_axis=None, patches=tiles)
    stats = fs.statistics(data, labels=True)
    for name, arrays in {"volume": volumes, "top": [volume[0] for volume in volumes]}.items():
        values = np.concatenate([array.ravel() for array in arrays])
        assert_counts(stats[name], values[:, None], values >= 0)


def test_entries_that_are_taken_twice_and_channels_that_are_cut():
    rows = np.random.default_rng(0).random((6, 5, 8, 9))
    data = fs.Dataset(rows, fs.Field(take={"H": [7, 2, 2]}), patches=fs.Tiles({"W": 4}, 3))
    assert_counts(fs.statistics(data)[0], np.moveaxis(rows[:, :, [2, 7]], 1, -1), rows[:, 0, :2] >= 0)
    found = fs.statistics(fs.Dataset(rows, patches=fs.Tiles({"C": 3, "W": 4}, 2)))
    assert found.count.sum() == rows.size
    np.testing.assert_allclose(found.mean @ found.count, rows.sum())


def test_drawn_samples_count_as_they_come_without_their_padding(tmp_path):
    for number, shape in enumerate([(20, 20), (5, 11)]):
        np.save(tmp_path / f"{number}.npy", np.random.default_rng(number).integers(1, 9, shape))
    random = fs.Dataset(tmp_path, sample_axis=None, patches=fs.Patches(8, 40, fixed=True))
    tiles = fs.Dataset(tmp_path, sample_axis=None, patches=fs.Tiles(8, 3, edge="pad"))
    stored = np.concatenate([np.load(path).ravel() for path in tmp_path.iterdir()])
    for data in random, fs.Mix([random, tiles]), fs.Weighted(tiles, range(len(tiles)), length=70):
        values = data[range(len(data))].numpy().ravel()
        assert_counts(fs.statistics(data, labels=True)[0], values[:, None], values != 0)
    values = np.concatenate([random[range(40)].numpy().ravel(), stored])
    assert_counts(fs.statistics(ConcatDataset([random, tiles, tiles]))[0], values[:, None], values != 0)


def test_resized_fields_drawn_steps_and_positions():
    coarse = np.random.default_rng(0).integers(0, 50, (30, 7, 9))
    fine = coarse.repeat(2, 1).repeat(2, 2)
    for edge in ("flush", "pad"):
        data = fs.Dataset(fine, fs.Field(resize=4), patches=fs.Tiles(8, 4, edge=edge))
        assert_counts(fs.statistics(data)[0], coarse[..., None], coarse >= 0)
    data = fs.Dataset(fine, fs.Field(resize=1), patches=fs.Tiles(8, edge="pad"))
    centred = data[range(len(data))].numpy().reshape(30, 2, 3)[:, :, :2]  # The others' centres are padding.
    assert_counts(fs.statistics(data)[0], centred[..., None], centred >= 0)
    data = fs.Dataset(coarse, (fs.Field(), fs.Field(steps=fs.Range(1, 19))), window=20)
    assert_counts(fs.statistics(data)[1], data[range(11)][1].numpy()[..., None], coarse[:11] >= 0)
    data = fs.Dataset(coarse.ravel(), fs.Positions(after=0), window=20)
    positions = data[range(len(data))].numpy()
    assert_counts(fs.statistics(data)[0], positions[..., None], positions >= 0)


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
def test_a_joint_mask_of_image_and_labels(tmp_path, layout):
    rng = np.random.default_rng(0)
    image, mask = rng.standard_normal((40, 6, 7, 2)).astype("f4"), rng.integers(-1, 2, (40, 6, 7))
    image[rng.random(image.shape) < 0.1] = np.nan
    image[rng.random(image.shape) < 0.1] = -9999.9
    table, target = np.where(rng.random((40, 3)) < 0.2, np.nan, rng.random((40, 3))), rng.integers(-1, 2, 40)
    stored = image if layout == "HWC" else np.moveaxis(image, -1, 1)
    data = fs.Dataset({"x": stored, "m": mask, "t": table, "y": target}, layout={"x": layout})
    stats = fs.statistics(data, nodata={"x": -9999.9, "m": -1, "y": -1}, labels=True, joint=True)
    pixels, rows = (image > -9999).all(-1) & (mask != -1), (table >= 0).all(-1) & (target != -1)
    assert_counts(stats["x"], image, pixels)
    assert_counts(stats["m"], mask[..., None], pixels)
    assert_counts(stats["t"], table, rows)
    assert_counts(stats["y"], target[:, None], rows)


def test_a_joint_mask_holds_along_further_axes_and_in_joined_datasets():
    rng = np.random.default_rng(0)
    frames, mask = rng.random((5, 4, 6, 7, 2)), rng.integers(-1, 2, (5, 6, 7))
    fields = fs.Field("x"), fs.Field("m", to_layout="WH")
    turned = fs.Dataset({"x": frames, "m": mask}, fields, layout={"x": "THWC"})
    kept = np.broadcast_to(mask[:, None] != -1, frames.shape[:-1])
    joined = ConcatDataset([Subset(turned, [0, 1]), Subset(turned, [2, 3, 4])])
    assert_counts(fs.statistics(joined, nodata={1: -1}, joint=True)[0], frames, kept)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ((fs.Field("x"), fs.Field("small")), "along H they have 8 and 4"),
        ((fs.Field("x", crop=4), fs.Field("x", take={"H": slice(4), "W": slice(4)})), "different parts of H"),
        ((fs.Field("x", steps=0), fs.Field("x", steps=1)), "different steps"),
        ((fs.Field("volume"), fs.Field("x")), "Name the axes of both with layout"),
    ],
)
def test_a_joint_mask_refuses_what_it_cannot_line_up(fields, message):
    source = {"x": np.ones((3, 5, 8, 8)), "small": np.ones((3, 4, 4)), "volume": np.ones((3, 2, 5, 8, 8))}
    with pytest.raises(ValueError, match=message):
        fs.statistics(fs.Dataset(source, fields, window=2), joint=True)


def test_the_remedies_for_a_joint_mask_work():
    source = {"small": np.eye(4)[None], "x": np.ones((1, 5, 8, 8)), "volume": np.ones((1, 2, 5, 8, 8))}
    fields = fs.Field("small"), fs.Field("x", resize=4), fs.Field("volume", resize=4)
    data = fs.Dataset(source, fields, layout={"x": "DHW"})
    assert [each.count.tolist() for each in fs.statistics(data, nodata={0: 0}, joint=True)] == [
        [4],
        [20],
        [20, 20],
    ]


@pytest.mark.parametrize("shapes", [[(9, 12), (9, 12)], [(9, 12), (20, 7), (11, 11)]])
def test_the_command_has_a_joint_mask(tmp_path, capsys, shapes):
    rng = np.random.default_rng(0)
    images = [np.where(rng.random((2, *shape)) < 0.2, math.nan, rng.random((2, *shape))) for shape in shapes]
    masks = [rng.integers(-1, 2, shape) for shape in shapes]
    for number, (image, mask) in enumerate(zip(images, masks)):
        np.savez(tmp_path / f"{number}.npz", image=image, mask=mask)
    options = ["--sample-axis", "none", "--nodata", "mask=-1", "--labels", "--joint", "--json"]
    assert main(["stats", str(tmp_path), *options]) == 0
    found = json.loads(capsys.readouterr().out)["fields"]
    image = np.concatenate([each.reshape(2, -1) for each in images], 1)
    mask = np.concatenate([each.ravel() for each in masks])
    kept = (image >= 0).all(0) & (mask != -1)
    np.testing.assert_allclose(found["image"]["mean"], image[:, kept].mean(1))
    assert found["mask"]["labels"] == {str(n): (mask[kept] == n).sum() for n in (0, 1)}
