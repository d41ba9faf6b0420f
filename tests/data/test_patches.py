"""Tiles and Patches: where they lie, and that they hold what NumPy slices there."""

import pickle
import pickletools
import warnings
from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset

import fastshard as fs
from scenes import (
    assert_distributed,
    assert_sliced,
    counts_of,
    cut,
    distinct,
    epoch_of,
    grid_of,
    places_of,
    save_scenes,
)
from shards import assert_same, ranks, symmetries

PICTURES = [(2, 20, 31), (2, 8, 8), (2, 5, 40), (2, 17, 16)]
# Shapes, layout, size, and the axes that are cut with their sizes.
CUTS = {
    "pictures": (PICTURES, None, 8, {1: 8, 2: 8}),
    "channels last": ([(20, 13, 3), (9, 30, 3)], "HWC", (4, 6), {0: 4, 1: 6}),
    "no channels": ([(20, 13), (9, 30)], None, (9, 5), {0: 9, 1: 5}),
    "signals": ([(100,), (7,), (33,)], None, (16,), {0: 16}),
    "signals with channels": ([(3, 100), (3, 41)], None, (16,), {1: 16}),
    "volumes": ([(2, 9, 10, 11), (2, 4, 13, 5)], None, (4, 5, 6), {1: 4, 2: 5, 3: 6}),
    "volumes without channels": ([(9, 10, 11), (4, 13, 7)], None, (4, 5, 6), {0: 4, 1: 5, 2: 6}),
    "time": ([(12, 2, 3, 4), (7, 2, 3, 4)], "TCHW", {"T": 5}, {0: 5}),
    "time and width": ([(12, 2, 3, 9), (7, 2, 3, 4)], "TCHW", {"W": 4, "T": 5}, {0: 5, 3: 4}),
    "four axes": ([(4, 2, 5, 6, 7), (3, 2, 4, 9, 5)], "TCDHW", (2, 3, 4, 5), {0: 2, 2: 3, 3: 4, 4: 5}),
}


@pytest.mark.parametrize("name", CUTS)
def test_tiles_are_the_grid_in_order(tmp_path, name):
    shapes, layout, size, sides = CUTS[name]
    scenes, extents = distinct(shapes), [tuple(shape[axis] for axis in sides) for shape in shapes]
    for edge in ("flush", "pad", "drop"):
        for stride in (None, 3, 11):
            data = cut(tmp_path, scenes, fs.Tiles(size, stride, edge=edge), layout=layout)
            patches, places = epoch_of(data)
            steps = [stride or side for side in sides.values()]
            assert places.tolist() == grid_of(extents, sides.values(), steps, edge)
            assert_sliced(patches, places, scenes, list(sides.values()), sides)
    assert data.scenes == extents


def test_edges_by_hand(tmp_path):
    def origins(extent, *arguments, **options):
        data = cut(tmp_path, distinct([(extent,)]), fs.Tiles((4,), *arguments, **options))
        return places_of(data)[:, 1].tolist()

    assert origins(10) == [0, 4, 6]
    assert origins(10, edge="pad") == [0, 4, 8]
    assert origins(10, edge="drop") == [0, 4]
    assert origins(10, 3, edge="pad") == [0, 3, 6]
    assert origins(11, 6, edge="pad") == [0, 6]
    assert origins(3) == [0]


def test_a_stride_may_be_given_by_axis(tmp_path):
    scenes = distinct([(12, 2, 3, 9)])
    for stride, steps in ({"T": 2}, (2, 4)), ({"W": 1, "T": 3}, (3, 1)), ((1, 3), (3, 1)):
        data = cut(tmp_path, scenes, fs.Tiles({"W": 4, "T": 5}, stride), layout="TCHW")
        assert places_of(data).tolist() == grid_of([(12, 9)], (5, 4), steps)
    assert places_of(cut(tmp_path, scenes, fs.Tiles(3, (1, 2)))).tolist() == grid_of([(3, 9)], (3, 3), (1, 2))


@pytest.mark.parametrize("pad", [0, -7, "edge", "reflect"])
def test_given_places_may_overhang(tmp_path, pad):
    scenes = distinct(PICTURES)
    table = np.array([[3, 2, 5], [0, -3, 28], [2, -6, -1], [0, 19, 0], [1, 30, -20], [3, 2, 5]], np.int16)
    patches, places = epoch_of(cut(tmp_path, scenes, fs.Tiles(8, places=table), fs.Field(pad=pad)))
    assert places.tolist() == table.tolist()
    assert_sliced(patches, places, scenes, (8, 8), pad=pad)


@pytest.mark.parametrize("name", CUTS)
@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_random_patches_are_slices_inside_their_scenes(tmp_path, name, io):
    shapes, layout, size, sides = CUTS[name]
    scenes = distinct(shapes)
    data = cut(tmp_path, scenes, fs.Patches(size, 150), layout=layout, io=io)
    patches, places = epoch_of(data, 3, batch_size=16, shuffle=True, block_size=64, num_workers=2)
    assert len(data) == len(places) == 150
    assert_sliced(patches, places, scenes, list(sides.values()), sides)
    room = np.maximum(np.array(data.scenes) - list(sides.values()), 0)
    assert ((places[:, 1:] >= 0) & (places[:, 1:] <= room[places[:, 0]])).all()


def test_images_masks_and_labels_stay_aligned(tmp_path):
    """The rows of a file are scenes too, and each array's files are cut in their own way."""
    stacks = distinct([(3, 2, 12, 14), (2, 2, 9, 20)])
    images = [scene for stack in stacks for scene in stack]
    masks = [scene[1:2].astype(np.int16) for scene in images]
    source = {
        "image": save_scenes(tmp_path, stacks, "image"),
        "mask": save_scenes(tmp_path, masks, "mask"),
        "label": save_scenes(tmp_path, [np.arange(10).reshape(5, 2)], "label"),
    }
    fields = fs.Field("image"), fs.Field("mask"), fs.Field("label"), fs.Info("place")
    image, mask, label, places = epoch_of(fs.Dataset(source, fields, patches=fs.Patches(6, 80)), augment="d4")
    assert np.array_equal(image[:, 1], mask)
    assert np.array_equal(label[:, 0], 2 * places[:, 0])
    turns = set()
    for patch, (scene, top, left) in zip(image, places):
        allowed = symmetries(images[scene][:, top : top + 6, left : left + 6])
        turns.add([np.array_equal(patch, each) for each in allowed].index(True))
    assert len(turns) == 8


@pytest.mark.parametrize("by", ["scene", "area"])
@pytest.mark.parametrize("count", [3, 100, 1003])
def test_scenes_get_their_shares_to_within_one_and_exactly_on_average(tmp_path, by, count):
    shapes = [(4, 4), (40, 30), (7, 9), (7, 9), (7, 9), (5, 100), (13, 4)]
    data = cut(tmp_path, distinct(shapes), fs.Patches(2, count, by=by))
    weights = np.prod(shapes, axis=1) if by == "area" else np.ones(len(shapes))
    due = count * weights / weights.sum()
    loader = fs.DataLoader(data, count, num_workers=0, seed=0)
    epochs = [places[:, 0].numpy() for _ in range(100) for _, places in loader]
    assert all((np.diff(scenes) >= 0).all() for scenes in epochs)
    shares = np.array([np.bincount(scenes, minlength=len(shapes)) for scenes in epochs])
    assert (abs(shares - due) < 1).all()
    assert (abs(shares.mean(axis=0) - due) < 0.2).all()  # Four deviations.


def test_places_are_uniform_over_an_epoch_and_for_each_sample(tmp_path):
    scenes = distinct([(9, 11), (6, 5)])
    places = places_of(cut(tmp_path, scenes, fs.Patches(4, 5000)))
    for scene, room in enumerate([(6, 8), (3, 2)]):
        assert_distributed(counts_of(places[places[:, 0] == scene, 1:], room), np.ones(room))
    few = cut(tmp_path, scenes[:1], fs.Patches(4, 5))
    loader = fs.DataLoader(few, 5, num_workers=0, seed=0)
    epochs = np.stack([place.numpy() for _ in range(600) for _, place in loader])
    for sample in range(5):
        assert_distributed(counts_of(epochs[:, sample, 1:], (6, 8)), np.ones(48))


def test_neighbouring_samples_lie_near_each_other(tmp_path):
    tops = places_of(cut(tmp_path, [np.zeros((1003, 50), np.uint8)], fs.Patches(4, 100)))[:, 1]
    assert (np.diff(tops) % 1000 <= 20).all()


def test_places_follow_seed_and_epoch_unless_fixed(tmp_path):
    scenes = distinct([(50, 60), (70, 40), (30, 30)])
    for fixed in (False, True):
        data = cut(tmp_path, scenes, fs.Patches(4, 20, fixed=fixed))
        first = places_of(data)
        assert [data[number][1].tolist() for number in range(20)] == first.tolist()
        for other in places_of(data, 1), places_of(data, seed=1):
            assert np.array_equal(first, other) == fixed


def test_the_draws_never_change(tmp_path):
    scenes = distinct([(50, 60), (70, 40)])
    drawn = places_of(cut(tmp_path, scenes, fs.Patches(8, 3)), 2, seed=7)
    assert drawn.tolist() == [[0, 42, 48], [1, 34, 15], [1, 20, 32]]
    fixed = places_of(cut(tmp_path, scenes, fs.Patches(8, 3, by="area", fixed=True)))
    assert fixed.tolist() == [[0, 23, 35], [0, 4, 12], [1, 37, 23]]


def test_a_huge_count_costs_nothing(tmp_path):
    scenes = distinct(PICTURES)
    data = cut(tmp_path, scenes, fs.Patches(5, 10**15, by="area"))
    patches, places = next(iter(fs.DataLoader(data, 256, shuffle=True, seed=0)))
    assert_sliced(patches, places, scenes, (5, 5))
    assert set(places[:, 0].tolist()) == {0, 1, 2, 3}
    assert data[-1][1][0] == 3


@pytest.mark.parametrize("block_size", [None, 64])
def test_ranks_and_a_resume_elsewhere_see_the_same_patches(tmp_path, block_size):
    data = cut(tmp_path, distinct(PICTURES), fs.Patches(5, 203))
    options = {"shuffle": True, "seed": 3, "block_size": block_size, "augment": "d4"}

    def seen(batches):
        return Counter(patch.numpy().tobytes() for batch in batches for patch in batch[0])

    before, delivered = ranks(data, 3, batch_size=8, **options), Counter()
    assert len({len(loader) for loader in before}) == 1
    for loader in before:
        loader.set_epoch(2)
        batches = iter(loader)
        delivered += seen([next(batches) for _ in range(3)])
    for loader in ranks(data, 2, batch_size=5, **options):
        loader.load_state_dict(before[-1].state_dict())
        delivered += seen(loader)
    assert delivered == seen([[torch.from_numpy(epoch_of(data, 2, seed=3, augment="d4")[0])]])


def test_a_state_of_other_patches_is_refused(tmp_path):
    paths = save_scenes(tmp_path, distinct([(8, 8), (8, 8)]))
    kinds = [
        *(fs.Patches(4, 8), fs.Patches(5, 8), fs.Patches(4, 8, fixed=True), fs.Patches(4, 8, by="area")),
        *(fs.Patches(4, 8, focus=fs.Focus(None, [value])) for value in (3, 4)),
        *(fs.Patches(4, 8, avoid=fs.Avoid(None, [3])), fs.Tiles(4), fs.Tiles(4, 5)),
        *(fs.Tiles(4, places=[[0, top, 0]] * 8) for top in (0, 1)),
    ]
    loaders = [fs.DataLoader(fs.Dataset(paths, sample_axis=None, patches=kind), 2, seed=0) for kind in kinds]
    for number, loader in enumerate(loaders):
        for other in loaders[:number]:
            with pytest.raises(ValueError, match="state"):
                loader.load_state_dict(other.state_dict())


def test_subsets_and_concatenations_cut_as_their_parts(tmp_path):
    scenes = distinct(PICTURES)
    random, tiles = cut(tmp_path / "a", scenes, fs.Patches(5, 40)), cut(tmp_path / "b", scenes, fs.Tiles(5))
    picks = [31, 2, 17, 39]
    patches, places = epoch_of(ConcatDataset([Subset(random, picks), tiles]), 4)
    assert places.tolist() == [*places_of(random, 4)[picks].tolist(), *places_of(tiles).tolist()]
    assert_sliced(patches, places, scenes, (5, 5))


def test_staging_and_torch_s_workers_change_no_patch(tmp_path):
    scenes, patches = distinct(PICTURES), fs.Patches(5, 40, avoid=fs.Avoid(None, [100]))
    wanted = list(fs.DataLoader(cut(tmp_path / "a", scenes, patches), 8, seed=0))
    data = cut(tmp_path / "b", scenes, patches, stage=tmp_path / "stage")
    assert_same(list(fs.DataLoader(data, 8, seed=0)), wanted)
    assert_same(list(fs.IterableDataset(data, 8, seed=0)), wanted)
    fixed = cut(tmp_path / "c", scenes, patches, stage=tmp_path / "stage", fixed=True)
    assert_same(list(torch.utils.data.DataLoader(fixed, 8, num_workers=1)), wanted)


def test_pickles_name_public_classes_and_give_the_same_patches(tmp_path):
    rules = {"avoid": fs.Avoid(None, [100], share=0.01)}
    for patches in (
        fs.Patches({"H": 4, "W": 5}, 30, focus=fs.Focus(None, [17]), **rules),
        fs.Tiles(4, places=[[0, 1, 2], [1, 0, 0]], **rules),
    ):
        assert {pickle.loads(pickle.dumps(patches))} == {patches}
        texts = [text for _, text, _ in pickletools.genops(pickle.dumps(patches)) if isinstance(text, str)]
        assert {text for text in texts if text.startswith("fastshard")} == {"fastshard"}
        data = cut(tmp_path, distinct(PICTURES), patches)
        copy = pickle.loads(pickle.dumps(data))
        assert_same(list(fs.DataLoader(copy, 8, seed=1)), list(fs.DataLoader(data, 8, seed=1)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fs.Tiles(0), "size.*at least 1"),
        (lambda: fs.Tiles(2.5), "size.*integer"),
        (lambda: fs.Tiles((1,) * 5), "1 to 4 axes"),
        (lambda: fs.Tiles({"time": 5}), "capital letters"),
        (lambda: fs.Tiles(4, (1, 2, 3)), "one number for each axis"),
        (lambda: fs.Tiles(4, {"T": 2}), "stride names T, but the axes that are cut are HW"),
        (lambda: fs.Tiles(4, edge="wrap"), "'flush', 'pad', 'drop'"),
        (lambda: fs.Tiles(4, 2, places=[[0, 0, 0]]), "leave out stride"),
        (lambda: fs.Tiles(4, places=[[0, 0]]), "3 columns"),
        (lambda: fs.Tiles(4, places=[[0, 0.5, 1]]), "integers"),
        (lambda: fs.Tiles(4, places=[[0, 2**62, 1]]), r"2\^40"),
        (lambda: fs.Tiles(4, places=[[0, 0, 0], [4, 0, 0]]), "Row 1 of places names scene 4"),
        (lambda: fs.Tiles(21, edge="drop"), r"No scene can hold .*\(21, 21\).*scene0.npy.*\(20, 31\)"),
        (lambda: fs.Patches((9, 40), 10), r"No scene can hold a patch of \(9, 40\) along HW"),
        (lambda: fs.Patches(4, 0), "count.*at least 1"),
        (lambda: fs.Patches(4, 9, by="size"), "'scene', 'area'"),
        (lambda: fs.Patches(4, 9, focus=[1]), "fastshard.Focus"),
        (lambda: fs.Patches(4, 9, avoid=fs.Focus(None, 1)), "fastshard.Avoid"),
        (lambda: 64, r"Tiles\(size\)"),
        (lambda: None, r"(?s)(?=.*scene0.npy)(?=.*scene1.npy).*or patches"),
    ],
)
def test_bad_patches_are_refused_with_the_reason(tmp_path, make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fs.DataLoader(cut(tmp_path, distinct(PICTURES), make()), 2)


def test_arrays_must_agree_on_each_scene(tmp_path):
    source = {
        "image": save_scenes(tmp_path, distinct([(2, 9, 9), (2, 8, 12)]), "image"),
        "mask": save_scenes(tmp_path, distinct([(9, 9), (8, 11)]), "mask"),
    }
    for fields, avoid in (None, ()), (fs.Field("image"), fs.Avoid("mask", [1])):
        with pytest.raises(ValueError, match=r"(?s)(?=.*image1.npy)(?=.*mask1.npy)"):
            fs.Dataset(source, fields, sample_axis=None, patches=fs.Tiles(4, avoid=avoid))


def test_fetching_by_index_for_epochs_warns_that_patches_stay(tmp_path):
    np.save(tmp_path / "scene.npy", np.zeros((1, 9, 9)))
    live, fixed = (fs.Dataset(tmp_path, patches=fs.Patches(4, 6, fixed=each)) for each in (False, True))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len([*torch.utils.data.DataLoader(live), *(fixed[i % 6] for i in range(20))]) == 26
    with pytest.warns(UserWarning, match="same patch in every epoch"):
        live[0]
