"""Files of unequal shape give what a dataset of each one's shape alone gives."""

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset

import fastshard as fs
from ragged import FORMATS, padded, same, store

A, F, R = fs.Augment, fs.Field, fs.Range
SHAPES = [(3, 20, 31), (3, 33, 17), (3, 18, 18), (3, 40, 25), (3, 20, 31)]
JITTER = fs.Jitter(noise=R(0, 0.1), blur=R(0.5, 1), contrast=R(0.8, 1.2))


def pictures(shapes=SHAPES, dtype="f4"):
    random = np.random.default_rng(0)
    return [(random.random(shape) * 200).astype(dtype) for shape in shapes]


def singly(dataset, **options):
    return list(fs.DataLoader(dataset, seed=3, **options))


ROUTES = {
    "as they are": ({}, None),
    "flips": ({"mean": [1, 2, 3], "std": 2}, "flips"),
    "channels last": ({"to_layout": "HWC", "channels": [2, 0], "dtype": "float16"}, "hflip"),
    "centre crop": ({"crop": 16}, "d4"),
    "take": ({"take": {"H": slice(2, -3), "W": slice(-12, None)}}, "flips"),
    "a line": ({"take": {"H": -1}}, None),
    "random crop": ({}, A(crop=(12, 14), hflip=True)),
    "padded crop": ({"pad": "reflect"}, A(crop=16, pad=4, rot90=True)),
    "padding alone": ({"pad": 7}, A(pad=3)),
    "resize": ({"resize": (14, 22)}, "flips"),
    "resize and crop": ({"resize": 24}, A(crop=16)),
    "resized crop": ({}, A(crop=12, area=R(0.2, 1), hflip=True)),
    "rotation": ({"pad": "edge"}, A(rotate=40, scale=R(0.8, 1.3))),
    "rotation and crop": ({}, A(rotate=40, crop=14)),
    "rotation and resize": ({"resize": (12, 20)}, A(rotate=60)),
    "jitter": ({"jitter": True, "to_layout": "HWC"}, A(jitter=JITTER)),
    "vectors": ({"vectors": fs.Vector(1, 2)}, "flips"),
    "blank": ({"pad": "blank", "blank": -5, "mean": 3}, A(pad=5, rotate=R(-30, 30, chance=0.5))),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", ["npy", "fortran", "hdf5"])
def test_each_is_as_in_a_dataset_of_its_shape(route, kind):
    options, augment = ROUTES[route]
    arrays = pictures()
    paths = [store(kind, f"p{at}", array) for at, array in enumerate(arrays)]
    fields = [F(**options)] + [fs.Info("matrix")] * (route != "a line")
    for io in ("mmap", "pread"):
        found = singly(fs.Dataset(paths, fields, sample_axis=None, layout="CHW", io=io), augment=augment)
        for at, array in enumerate(arrays):
            alike = fs.Dataset(np.stack([array] * len(arrays)), fields, layout="CHW")
            for got, wanted in zip(found[at], singly(alike, augment=augment)[at]):
                same(got, wanted.numpy())


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_along_two_axes(kind, side):
    arrays = pictures(dtype="i2")
    paths = [store(kind, f"p{at}", array) for at, array in enumerate(arrays)]
    fields = [F(blank=-1), fs.Info("valid"), fs.Info("shape")]
    dataset = fs.Dataset(paths, fields, sample_axis=None)
    ((images, valid, shapes),) = fs.DataLoader(dataset, 5, batching=fs.Padded(multiple=8, side=side))
    same(images, padded(arrays, -1, 8, side=side, axes=(1, 2)))
    same(valid, images[:, 0].numpy() != -1)
    same(shapes, SHAPES)


def test_sizes_to_pad_to():
    dataset = fs.Dataset(pictures(), sample_axis=None)
    assert next(iter(fs.DataLoader(dataset, 2, batching=fs.Padded(to=(40, 32))))).shape == (2, 3, 40, 32)
    with pytest.raises(ValueError, match=r"Sample 3 .*\(3, 40, 25\).*to of \(36,\)"):
        fs.DataLoader(dataset, 2, batching=fs.Padded(to=36))
    shorter = fs.DataLoader(Subset(dataset, [0, 1, 2]), 3, batching=fs.Padded(to=36))
    same(next(iter(shorter)), padded(pictures()[:3], to=36, axes=(1, 2)))


def test_a_budget_counts_both_axes():
    random = np.random.default_rng(1)
    arrays = pictures([(1, *random.integers(4, 40, 2)) for _ in range(300)], "u1")
    dataset = fs.Dataset(arrays, [F(), fs.Index()], sample_axis=None)
    seen = []
    for images, index in fs.DataLoader(dataset, shuffle=True, batching=fs.Padded(budget=5000)):
        assert images.numel() <= 5000
        same(images, padded([arrays[at] for at in index], axes=(1, 2)))
        seen += index.tolist()
    assert sorted(seen) == list(range(300))


def test_joining_along_an_inner_axis_and_independent_arrays():
    sounds = pictures([(2, 50), (2, 7), (2, 31)])
    texts = [np.arange(count) for count in (3, 9, 0)]
    source = {"sound": sounds, "text": texts, "label": [np.array([at, at]) for at in range(3)]}
    fields = {name: F(name) for name in source} | {
        "starts": fs.Info("offsets"),
        "text_starts": fs.Info("offsets", "text"),
        "longest": fs.Info("longest", "text"),
    }
    dataset = fs.Dataset(source, fields, sample_axis=None, layout={"sound": "CL"})
    (batch,) = fs.DataLoader(dataset, 3, batching=fs.Joined())
    same(batch["sound"], np.concatenate(sounds, 1))
    same(batch["text"], np.concatenate(texts))
    same(batch["label"], source["label"])
    same(batch["starts"], [0, 50, 57, 88])
    same(batch["text_starts"], [0, 3, 12, 12])
    assert batch["starts"].dtype == torch.int32
    assert (batch["longest"], type(batch["longest"])) == (9, int)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_collate_fn_and_indexing_get_them_as_they_are(kind):
    boxes = pictures([(2, 4), (0, 4), (5, 4)])
    dataset = fs.Dataset(
        [store(kind, f"b{at}", each) for at, each in enumerate(boxes)], F(), sample_axis=None
    )
    (batch,) = fs.DataLoader(dataset, 3, collate_fn=lambda samples: samples)
    for at, wanted in enumerate(boxes):
        same(batch[at], wanted)
        same(dataset[at], wanted)
        same(list(fs.DataLoader(dataset, None))[at], wanted)


def test_rows_and_windows_of_unequal_files():
    files = pictures([(3, 4, 5), (4, 4, 7)])
    dataset = fs.Dataset(files, F(steps=[1, 0]), window=2)
    wanted = [each[at : at + 2][::-1] for each in files for at in range(len(each) - 1)]
    same(next(iter(fs.DataLoader(dataset, 5, batching=fs.Padded()))), padded(wanted, axes=(2,)))


def test_stacks_and_static_arrays():
    first, second = pictures([(6, 5), (9, 5)]), pictures([(6, 5), (9, 5)], "u1")
    dataset = fs.Dataset({"a": first, "b": second}, F(["a", "b"]), sample_axis=None)
    wanted = [np.stack(pair).astype("f4") for pair in zip(first, second)]
    same(next(iter(fs.DataLoader(dataset, 2, batching=fs.Padded()))), padded(wanted, axes=(1,)))
    with pytest.raises(ValueError, match=r"cannot stack sample 0: along H.* has 6 and .* has 9"):
        fs.Dataset({"a": first, "b": second[::-1]}, F(["a", "b"]), sample_axis=None)
    rows = pictures([(2, 3), (1, 3)])
    static = fs.Dataset({"rows": rows, "land": first}, [F("rows"), F("land", static=True)])
    same(
        next(iter(fs.DataLoader(static, 3, batching=fs.Padded())))[1], padded([first[0], first[0], first[1]])
    )


def test_crops_cut_only_what_is_longer():
    sounds = [np.arange(count, dtype="f4") + 1 for count in (50, 7, 31)]
    dataset = fs.Dataset(sounds, [F(), fs.Info("valid")], sample_axis=None)
    loader = fs.DataLoader(dataset, 3, augment=A(crop=(20,)), batching=fs.Padded(), seed=0)
    starts = set()
    for _ in range(200):
        ((values, valid),) = loader
        same(valid.sum(1), [20, 7, 20])
        same(values, padded([np.arange(n) + float(row[0]) for n, row in zip((20, 7, 20), values)]))
        starts.add(int(values[2, 0]))
    assert starts == set(range(1, 13))


def test_unequal_shapes_need_a_choice():
    paths = [store("npy", f"p{at}", array) for at, array in enumerate(pictures())]
    dataset = fs.Dataset(paths, sample_axis=None)
    wanted = (
        r"\(3, 20, 31\) in sample 0 .*p0.npy.*\(3, 33, 17\) in sample 1 .*Padded.*Joined.*collate_fn.*Packed"
    )
    for options in ({}, {"sampler": [0, 1]}):
        with pytest.raises(ValueError, match=wanted):
            fs.DataLoader(dataset, 2, **options)
    with pytest.raises(ValueError, match=wanted):
        dataset[[0, 1]]
    with pytest.raises(ValueError, match=wanted):
        list(fs.DataLoader(dataset, batch_sampler=[[0, 1]]))
    assert next(iter(fs.DataLoader(dataset, batch_sampler=[[0, 4]]))).shape == (2, 3, 20, 31)
    assert next(iter(fs.DataLoader(Subset(dataset, [0, 4]), 2))).shape == (2, 3, 20, 31)


def test_datasets_of_other_sizes_go_together():
    parts = pictures([(4, 2), (9, 2)]), pictures([(6, 2), (6, 2)])
    joined = ConcatDataset([fs.Dataset(part, sample_axis=None) for part in parts])
    same(next(iter(fs.DataLoader(joined, 4, batching=fs.Padded()))), padded([*parts[0], *parts[1]]))
    mixed = fs.DataLoader(fs.Mix(joined.datasets), 4, batching=fs.Joined())
    assert next(iter(mixed)).shape == (25, 2)


def test_an_axis_named_l_counts_as_varying():
    one = fs.Dataset([np.ones(5)], [F(), fs.Info("valid")], sample_axis=None, layout="L")
    ((values, valid),) = fs.DataLoader(one, 4, batching=fs.Padded(multiple=4))
    same(values, [[1, 1, 1, 1, 1, 0, 0, 0]])
    same(valid, values.numpy() == 1)
    other = fs.Dataset([np.ones(3)], [F(), fs.Info("valid")], sample_axis=None, layout="L")
    same(next(iter(fs.DataLoader(one + other, 2, batching=fs.Padded())))[1].sum(1), [5, 3])
    same(fs.Packed(one + other, 9)[0][0], [1] * 8 + [0])
    with pytest.raises(ValueError, match="cannot be stacked"):
        fs.DataLoader(one + other, 2)
    with pytest.raises(ValueError, match="Pad on the right"):
        fs.DataLoader(
            fs.Dataset(pictures(), [F(), fs.Info("matrix")], sample_axis=None),
            batching=fs.Padded(side="left"),
        )
    with pytest.raises(ValueError, match="Call that axis L"):
        fs.DataLoader(fs.Dataset([np.ones(5)], sample_axis=None), 4, batching=fs.Joined())


@pytest.mark.parametrize(
    ("field", "augment", "message"),
    [
        (F(take={"H": [0, 2]}), None, "differs from sample to sample"),
        (F(take={"H": 19}), None, r"sample 2 .* has only 18"),
        (F(), "d4", "square samples of one size"),
        (F(dtype="uint8", blank=-100), None, "blank=-100.* is no value of uint8"),
    ],
)
def test_refusals(field, augment, message):
    with pytest.raises(ValueError, match=message):
        fs.DataLoader(fs.Dataset(pictures(), field, sample_axis=None), augment=augment)


def test_a_crop_refuses_a_mask_of_another_size():
    masks = [picture[0] for picture in pictures([*SHAPES[:3], (3, 39, 25), SHAPES[4]])]
    dataset = fs.Dataset({"image": pictures(), "mask": masks}, sample_axis=None, layout={"mask": "HW"})
    with pytest.raises(ValueError, match=r"in sample 3 .* has 40 along H and .* has 39"):
        fs.DataLoader(dataset, 2, augment=A(crop=8))


@pytest.mark.parametrize("augment", [None, "d4", A(rotate=R(90, 90))])
def test_blank_lies_outside_a_scene(augment):
    (scene,) = pictures([(2, 10, 10)])
    tiles = fs.Tiles(8, edge="pad")
    fields = [
        F(mean=[5, 9], std=2, pad="blank", blank=-77),
        F(mean=[5, 9], std=2, pad=float("nan"), resample="nearest"),
    ]
    for got, marked in singly(fs.Dataset(scene[None], fields, patches=tiles), augment=augment):
        np.testing.assert_allclose(got, marked.nan_to_num(-77), rtol=1e-5)
