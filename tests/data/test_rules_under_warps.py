"""Focus and Avoid bind what is delivered."""

import numpy as np
import pytest
from scipy import ndimage

import fastshard as fs
from resampling import fixed, load, sampled
from shards import assert_same

MATRIX = fs.Info("matrix")
PLACE = fs.Info("place")
WARPS = [
    {"rotate": 180},
    {"rotate": fixed(45), "hflip": True},
    {"scale": (0.5, 1.8)},
    {"rotate": 30, "scale": (0.8, 1.3), "crop": 14, "pad": 3},
    {"rotate": 30, "area": (0.4, 1), "crop": 20},
]


def clouds(*shape, cover=0.12):
    smooth = ndimage.gaussian_filter(np.random.default_rng(3).random(shape), [0] + [5] * (len(shape) - 1))
    return smooth > np.quantile(smooth, 1 - cover)


def is_warped(matrices):
    slopes = matrices[:, :, :-1]
    return (abs(slopes - slopes.round()) > 1e-9).any((1, 2))


@pytest.mark.parametrize("augment", WARPS)
@pytest.mark.parametrize("share", [0, 0.1])
@pytest.mark.parametrize("kind", [fs.Patches, fs.Tiles])
@pytest.mark.parametrize("pad", [1, "reflect"])
def test_avoid_binds_warped_pictures(tmp_path, augment, share, kind, pad):
    scenes = np.where(clouds(2, 90, 110)[:, None], np.nan, np.ones((2, 2, 90, 110), "f4"))
    patches = kind(16, 300 if kind is fs.Patches else 6, avoid=fs.Avoid(None, [np.nan], share=share))
    fields = (
        (fs.Field(pad=pad), fs.Field(pad=pad, resize=(8, 4)))
        if "crop" not in augment
        else (fs.Field(pad=pad),)
    )
    batch, *small, matrices = load(
        tmp_path, scenes, (*fields, MATRIX), fs.Augment(**augment), patches=patches
    )
    warped = is_warped(matrices) & (matrices[:, 0, 1] != 0 if "area" in augment else True)
    assert warped.mean() > (0.97 if kind is fs.Patches else 0.7)
    # No crop of a tile need keep a share, and a resize spreads NaN without any warp.
    bound = warped | (share == 0)
    for found in batch, *small:
        assert np.isnan(found).mean((1, 2, 3))[bound].max() <= share
    assert np.isnan(batch).mean((1, 2, 3))[bound | ("crop" not in augment)].max() <= share
    assert np.isnan(batch).any() == (share > 0)


@pytest.mark.parametrize("share", [0, 0.05])
@pytest.mark.parametrize(
    ("layout", "size", "rotate"),
    [("DHW", (8, 10, 12), [30] * 3), ("DHW", (8, 10, 12), 180), ("HWD", (10, 12, 8), 180), ("DHW", 12, 180)],
)
def test_avoid_binds_warped_volumes(tmp_path, share, layout, size, rotate):
    mask = clouds(2, 30, 36, 40, cover=0.03).astype("int8")
    fields = (fs.Field(resample="vote", pad=-1), fs.Field(pad=-1), MATRIX)
    patches = fs.Patches(size, 200, avoid=fs.Avoid(None, [1], share=share))
    *masks, matrices = load(tmp_path, mask, fields, fs.Augment(rotate=rotate), layout=layout, patches=patches)
    assert is_warped(matrices).mean() > 0.9
    for found in masks:
        assert ((found == 1).sum((1, 2, 3)) / (found >= 0).sum((1, 2, 3))).max() <= share


def test_a_warp_that_keeps_the_rule_stays_as_it_was_drawn(tmp_path):
    mask = clouds(1, 90, 110).astype("int8")
    fields, augment = (fs.Field(), MATRIX, PLACE), fs.Augment(rotate=180, scale=(0.8, 1.3))
    tiles = fs.Tiles(16, 5, avoid=fs.Avoid(None, [1], share=0.1))
    _, matrices, places = load(tmp_path, mask, fields, augment, patches=tiles)
    free, drawn, _ = load(tmp_path, mask, fields, augment, patches=fs.Tiles(16, places=places))
    inside = np.array([sampled(mask * 0 + 1, matrix, (16, 16), 0, "nearest").sum() for matrix in drawn])
    kept = free.sum((1, 2)) / inside <= 0.1
    assert 0.5 < kept.mean() < 1
    assert np.array_equal((matrices == drawn).all((1, 2)), kept)
    np.testing.assert_allclose(matrices @ [7.5, 7.5, 1], places[:, 1:] + 7.5)


def test_an_outline_too_long_to_keep_still_binds(tmp_path):
    mask = np.zeros((1, 1500, 1700), "int8")
    mask[:, :, 150:1550:2] = mask[:, ::40] = 1
    patches = fs.Patches(24, 300, avoid=fs.Avoid(None, [1]))
    batch, matrices = load(tmp_path, mask, (fs.Field(), MATRIX), fs.Augment(rotate=180), patches=patches)
    assert not batch.any()
    assert is_warped(matrices).mean() > 0.9


@pytest.mark.parametrize("augment", [*WARPS, {"scale": fixed(0.4)}, {"rotate": 9, "crop": 5}])
@pytest.mark.parametrize("resample", ["nearest", "vote"])
def test_a_warped_patch_holds_its_focus(tmp_path, augment, resample):
    mask = np.zeros((4, 50, 60), "int8")
    mask[[0, 1, 2, 3], [0, 49, 2, 25], [0, 58, 30, 31]] = 1
    fields = (fs.Field("image"), fs.Field("mask", resample=resample), MATRIX, PLACE)
    arrays = {"image": np.random.default_rng(0).random((4, 1, 50, 60), "f4"), "mask": mask}
    patches = fs.Patches(16, 200, focus=fs.Focus("mask", [1], share=1))
    images, masks, matrices, places = load(tmp_path, arrays, fields, fs.Augment(**augment), patches=patches)
    assert masks.any((1, 2)).all()
    for image, matrix, place in list(zip(images, matrices, places))[::10]:
        np.testing.assert_allclose(
            image, sampled(arrays["image"][place[0]], matrix, image.shape[1:]), atol=1e-4
        )


def test_both_rules_hold_in_volumes_whatever_the_threads_and_after_a_resume(tmp_path):
    mask = np.zeros((2, 24, 30, 30), "int8")
    mask[:, :, :, 16:], mask[0, 0, 1, 0], mask[1, 12, 15, 9] = -1, 1, 1
    np.save(tmp_path / "mask.npy", mask)
    patches = fs.Patches((12, 12, 12), 64, focus=fs.Focus(None, [1], share=1), avoid=fs.Avoid(None, [-1]))

    def loader(io="auto", **options):
        dataset = fs.Dataset(tmp_path / "mask.npy", patches=patches, io=io)
        augment = fs.Augment(rotate=[fs.Range(-40, 40, chance=0.7)] * 3, scale=(0.6, 1.5))
        return fs.DataLoader(dataset, 8, shuffle=True, seed=1, augment=augment, **options)

    expected = list(loader(num_workers=0))
    assert all(patch.min() == 0 and patch.max() == 1 for batch in expected for patch in batch)
    first, resumed = loader(), loader("pread", num_workers=2)
    next(iter(first))
    resumed.load_state_dict(first.state_dict())
    assert_same(list(resumed), expected[1:])


@pytest.mark.parametrize("avoid", [(), fs.Avoid(None, [2])])
def test_a_fixed_dataset_holds_the_focus_that_it_drew(tmp_path, avoid):
    mask = np.zeros((2, 90, 110), "int8")
    mask[:, ::30, ::35], mask[:, 45, 50] = 1, 2
    patches = fs.Patches(12, 200, focus=fs.Focus(None, [1], share=1), avoid=avoid)
    options = {"patches": patches, "fixed": True}
    masks, matrices, places = load(
        tmp_path, mask, (fs.Field(), MATRIX, PLACE), fs.Augment(rotate=180), **options
    )
    assert (masks == 1).any((1, 2)).all()
    assert abs(matrices @ [5.5, 5.5, 1] - 5.5 - places[:, 1:]).max() < 4
