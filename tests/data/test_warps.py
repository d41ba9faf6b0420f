"""Rotation and scaling against grid_sample, SciPy and NumPy, on every instruction set."""

import pickle

import numpy as np
import pytest
import torch
from scipy import ndimage

import fastshard as fs
from fastshard import _native
from resampling import fixed, load, points, sampled, voted
from shards import assert_same, save

MATRIX = fs.Info("matrix")
ANY_WARP = {"rotate": 180, "scale": (0.6, 1.7), "hflip": True, "vflip": True}


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def labels(*shape, count=5, dtype="uint8"):
    return (noise(*shape) * count).astype(dtype)


def assert_follow(batch, scenes, matrices, pad=0, scale=1):
    for found, scene, matrix in zip(batch, scenes, matrices):
        np.testing.assert_allclose(found, sampled(scene, matrix, found.shape[1:], pad), atol=1e-4 * scale)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize(("channels", "pad"), [(1, 0), (2, "edge"), (3, 0.5), (4, "reflect"), (7, -1)])
def test_pictures_follow_their_matrix(tmp_path, channels, pad):
    scenes = noise(4, channels, 90, 131)
    augment = fs.Augment(crop=70, rot90=True, **ANY_WARP)
    batch, matrices = load(tmp_path, scenes, (fs.Field(pad=pad), MATRIX), augment)
    assert_follow(batch, scenes, matrices, pad)
    for layout, order in ("HWC", (0, 2, 3, 1)), ("WCH", (0, 3, 1, 2)):
        field = fs.Field(pad=pad, to_layout="CHW")
        if layout == "HWC":
            assert np.array_equal(
                load(tmp_path, scenes.transpose(order), field, augment, layout=layout), batch
            )
        moved = load(tmp_path, scenes, fs.Field(pad=pad, to_layout=layout), augment)
        assert np.array_equal(moved, batch.transpose(order))


@pytest.mark.usefixtures("instruction_set")
def test_volumes_and_their_masks_follow_one_matrix(tmp_path):
    arrays = {"image": noise(2, 2, 50, 60, 90), "mask": labels(2, 50, 60, 90)}
    fields = (
        fs.Field("image"),
        fs.Field("mask", dtype="int64", pad=-1),
        fs.Field("mask", dtype="int16", pad=-1, resample="vote"),
        MATRIX,
    )
    augment = fs.Augment(crop=(33, 40, 70), rotate=[30, 20, (-40, 10)], scale=(0.7, 1.4), dflip=True)
    images, nearest, votes, matrices = load(
        tmp_path, arrays, fields, augment, layout={"image": "CDHW", "mask": "DHW"}
    )
    assert_follow(images, arrays["image"], matrices)
    for mask, near, vote, matrix in zip(arrays["mask"], nearest, votes, matrices):
        assert np.mean(near != sampled([mask], matrix, near.shape, -1, "nearest")[0]) < 1e-4
        assert np.mean(vote != voted(mask, matrix, near.shape, -1)) < 1e-4
    assert (votes == -1).any()
    assert (votes != nearest).any()


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int32", "uint32", "int64", "float16", "float64"]
)
def test_every_stored_type_warps_alike(tmp_path, dtype):
    scenes = labels(3, 1, 40, 50, count=2 if dtype == "bool" else 100)
    fields = [fs.Field(dtype="float32", resample=how, pad=-3) for how in ("linear", "nearest", "vote")]
    fields += [fs.Field(dtype="int64", resample=how, pad=-3) for how in ("linear", "nearest", "vote")]
    floating = "float" in dtype
    expected = load(
        tmp_path, scenes.astype("float32" if floating else "int16"), fields, fs.Augment(**ANY_WARP)
    )
    assert np.array_equal(expected[3], np.trunc(expected[0]) if floating else expected[0].round())
    for stored in scenes.astype(dtype), np.asfortranarray(scenes.astype(np.dtype(dtype).newbyteorder(">"))):
        for found, wanted in zip(load(tmp_path, stored, fields, fs.Augment(**ANY_WARP)), expected):
            assert np.array_equal(found, wanted)


def test_large_labels_keep_every_digit(tmp_path):
    small = labels(2, 20, 20, dtype="int64")
    fields = [fs.Field(resample=how, pad="edge") for how in ("nearest", "vote")]
    large, plain = (load(tmp_path, small + base, fields, fs.Augment(rotate=40)) for base in (2**62, 0))
    assert np.array_equal(np.array(large) - 2**62, plain)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("turns", [0, 1, 2, -1, 4])
def test_right_angles_are_exact_and_spread_no_nan(tmp_path, turns):
    scenes = noise(1, 5, 70, 70, 70)
    scenes[scenes < 0.1] = np.nan
    scenes[scenes > 0.9] = np.inf
    for axis, plane in enumerate([(3, 4), (2, 4), (2, 3)]):
        augment = fs.Augment(rotate=[fixed(90 * turns * (about == axis)) for about in range(3)])
        batch = load(tmp_path, scenes, fs.Field(), augment)
        assert np.array_equal(batch, np.rot90(scenes, turns, plane), equal_nan=True)


def test_angles_and_scales_mean_what_they_do_in_scipy(tmp_path):
    scenes = noise(1, 41, 56)
    options = {"order": 1, "mode": "grid-constant"}
    turned = load(tmp_path, scenes, fs.Field(), fs.Augment(rotate=fixed(25)))
    np.testing.assert_allclose(turned[0], ndimage.rotate(scenes[0], 25, reshape=False, **options), atol=1e-4)
    scaled = load(tmp_path, scenes, fs.Field(), fs.Augment(scale=fixed(1.5)))
    expected = ndimage.affine_transform(scenes[0], 1.5 * np.eye(2), -0.5 * np.array([20, 27.5]), **options)
    np.testing.assert_allclose(scaled[0], expected, atol=1e-4)


def test_draws_are_uniform_and_come_with_their_chance(tmp_path):
    scenes = noise(2000, 4, 4)
    augment = fs.Augment(rotate=fs.Range(-10, 30, chance=0.3), scale=fs.Range(0.5, 2, chance=0.5))
    batch, matrices = load(tmp_path, scenes, (fs.Field(), MATRIX), augment)
    angles = np.degrees(np.arctan2(matrices[:, 0, 1], matrices[:, 0, 0]))
    scales = np.hypot(matrices[:, 0, 1], matrices[:, 0, 0])
    turned, scaled = angles != 0, abs(scales - 1) > 1e-12
    assert [turned.mean(), scaled.mean(), (turned & scaled).mean()] == pytest.approx(
        [0.3, 0.5, 0.15], abs=0.04
    )
    assert np.percentile(angles[turned], [0, 25, 50, 100]) == pytest.approx([-10, 0, 10, 30], abs=2.5)
    assert np.percentile(scales[scaled], [0, 50, 100]) == pytest.approx([0.5, 1.25, 2], abs=0.07)
    assert np.array_equal(batch[~turned & ~scaled], scenes[~turned & ~scaled])


def test_a_warp_leaves_the_other_draws_as_they_were(tmp_path):
    scenes, options = noise(20, 2, 30, 30), {"crop": 16, "hflip": True, "vflip": True, "rot90": True}
    plain = load(tmp_path, scenes, fs.Field(), fs.Augment(**options))
    assert np.array_equal(load(tmp_path, scenes, fs.Field(), fs.Augment(rotate=fixed(360), **options)), plain)


def test_corners_hold_the_scene_around_a_crop(tmp_path):
    batch = load(tmp_path, noise(5, 40, 40) + 1, fs.Field(crop=20), fs.Augment(rotate=180))
    assert batch.min() >= 1


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 1), {"pad": 3, "crop": 5}),
        ((1, 9), {"pad": 1}),
        ((6, 6), {"pad": 200, "crop": 8}),  # Nearly always wholly outside.
        ((3, 70_000), {"crop": (3, 90)}),
        ((2, 40_000), {}),
        ((300, 300), {"crop": 20, "scale": (20, 400)}),
        ((9, 9), {"scale": (0.01, 0.1)}),
    ],
)
@pytest.mark.parametrize("pad", [2, "reflect"])
def test_odd_scenes(tmp_path, shape, options, pad):
    scenes = noise(4, 1, *shape)
    augment = fs.Augment(**{**ANY_WARP, **options})
    batch, matrices = load(tmp_path, scenes, (fs.Field(pad=pad), MATRIX), augment)
    assert_follow(batch, scenes, matrices, pad)


def test_nan_reaches_only_its_neighbours_unless_it_is_filled(tmp_path):
    scenes = noise(3, 3, 30, 30)
    scenes[:, :, 10:14, 12] = np.nan
    scenes[:, :, 20, 5:9] = -9999.9
    fills = np.array([1, 2, 3]).reshape(3, 1, 1)
    fields = (fs.Field(nodata=-9999.9), fs.Field(nodata=-9999.9, fill_nan=fills), MATRIX)
    missing = ~(scenes >= 0)
    for dtype in "float32", "float64":
        stored = np.where(scenes < 0, -9999.9, scenes.astype(dtype))
        spread, filled, matrices = load(tmp_path, stored, fields, fs.Augment(**ANY_WARP))
        assert_follow(filled, np.where(missing, fills, scenes), matrices, scale=3)
        for found, holes, matrix in zip(spread, missing, matrices):
            assert np.array_equal(np.isnan(found), sampled(holes, matrix, (30, 30)) > 1e-9)


@pytest.mark.parametrize("y_up", [False, True])
def test_vectors_turn_by_the_true_angle(tmp_path, y_up):
    # The gradient of a plane is still its gradient after any turn or flip.
    rows, columns = np.mgrid[:60, :60]
    sign = -1 if y_up else 1
    scene = np.stack([3 * rows - 2 * columns, *(np.full((60, 60), v) for v in (0, 0, -2, sign * 3))])
    scenes = np.repeat(scene[None], 24, 0).astype("float32")
    vector = fs.Vector(y=4, x=3, y_up=y_up)
    fields = (fs.Field(vectors=vector, crop=8), fs.Field(vectors=vector, crop=8, channels=3, mean=1, std=2))
    augment = fs.Augment(rotate=fs.Range(-180, 180, chance=0.7), hflip=True, rot90=True)
    batch, lone = load(tmp_path, scenes, fields, augment)
    along_y, along_x = np.gradient(batch[:, 0], axis=(1, 2))
    np.testing.assert_allclose(batch[:, 4], sign * along_y, atol=1e-3)
    np.testing.assert_allclose(batch[:, 3], along_x, atol=1e-3)
    np.testing.assert_allclose(lone, (batch[:, 3] - 1) / 2, atol=1e-6)


def test_a_key_point_follows_through_the_inverse_matrix(tmp_path):
    scenes = np.zeros((6, 64, 64), "float32")
    scenes[:, 30, 35] = 1
    augment = fs.Augment(rotate=180, scale=(0.4, 0.6), crop=(120, 110), hflip=True)
    batch, matrices = load(tmp_path, scenes, (fs.Field(resize=128), MATRIX), augment)
    for picture, matrix in zip(batch, matrices):
        assert points(matrix, picture.shape)[picture == picture.max()][0] == pytest.approx([30, 35], abs=0.3)


@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_patches_of_scenes_of_any_size_turn_within_their_scene(tmp_path, io):
    scenes = [noise(3, *shape) for shape in [(50, 61), (9, 200), (33, 20)]]
    for number, scene in enumerate(scenes):
        np.save(tmp_path / f"{number}.npy", scene)
    fields = (
        fs.Field(channels=[2, 0], pad="edge"),
        fs.Field(resize=12, pad="edge"),
        MATRIX,
        fs.Info("place"),
    )
    dataset = fs.Dataset(tmp_path, fields, sample_axis=None, patches=fs.Patches(24, 30), io=io)
    augment = fs.Augment(rotate=fs.Range(-180, 180, chance=0.6), rot90=True)
    ((batch, small, matrices, places),) = fs.DataLoader(dataset, 30, augment=augment, seed=0)
    assert_follow(batch, [scenes[number][[2, 0]] for number in places[:, 0]], matrices.numpy(), "edge")
    halved = matrices.numpy() @ [[2, 0, 0.5], [0, 2, 0.5], [0, 0, 1]]
    (turned,) = np.nonzero(halved[:, 0, 0] * halved[:, 0, 1])
    assert 8 < len(turned) < 28
    assert_follow(small[turned], [scenes[number] for number in places[turned, 0]], halved[turned], "edge")


def test_planes_beyond_a_scene_are_padding(tmp_path):
    scenes = noise(1, 5, 12, 12)
    tiles = fs.Tiles({"T": 4, "H": 12, "W": 12}, edge="pad")
    batch = load(tmp_path, scenes, fs.Field(pad=7), fs.Augment(rotate=fixed(90)), layout="THW", patches=tiles)
    padded = np.pad(scenes[0], [(0, 3), (0, 0), (0, 0)], constant_values=7)
    assert np.array_equal(batch.reshape(8, 12, 12), np.rot90(padded, 1, (1, 2)))


def test_steps_of_a_window_share_the_warp(tmp_path):
    frames = noise(5, 2, 20, 24)
    batch, matrices = load(tmp_path, frames, (fs.Field(), MATRIX), fs.Augment(**ANY_WARP), window=3)
    windows = [frames[start : start + 3].reshape(6, 20, 24) for start in range(3)]
    assert_follow(batch.reshape(3, 6, 20, 24), windows, matrices)


def test_threads_readers_instruction_sets_and_resuming_change_no_bit(tmp_path, monkeypatch):
    paths = save(tmp_path, noise(6, 2, 48, 100, 120), [4, 2])
    fields = (fs.Field(log="db", clip=(-20, None), mean=-3, jitter=True), fs.Field(resample="vote"))
    ranges = {name: fs.Range(0.6, 0.9, chance=0.3) for name in vars(fs.Jitter())}
    augment = fs.Augment(
        crop=(40, 80, 96), rotate=[fs.Range(-30, 30, chance=0.7)] * 3, hflip=True, jitter=fs.Jitter(**ranges)
    )

    def loader(io="auto", **options):
        dataset = fs.Dataset(paths, fields, io=io)
        return fs.DataLoader(dataset, 1, shuffle=True, seed=3, augment=augment, **options)

    expected = list(loader(num_workers=0))
    assert_same(list(loader("pread", num_workers=2)), expected)
    first = loader()
    next(iter(first))
    resumed = pickle.loads(pickle.dumps(loader()))
    resumed.load_state_dict(first.state_dict())
    assert_same(list(resumed), expected[1:])
    for name in _native.instruction_sets():
        monkeypatch.setenv("FASTSHARD_ISA", name)
        assert_same(list(loader(num_workers=2)), expected)


def test_normalising_and_casting_follow_the_warp(tmp_path):
    fields = [fs.Field(mean=[1, 2], std=[3, 4], dtype=dtype) for dtype in ("float32", "float16", "float64")]
    scenes = labels(2, 2, 33, 47, count=255)
    *batches, matrices = load(tmp_path, scenes, (*fields, MATRIX), fs.Augment(**ANY_WARP))
    assert_follow(batches[0] * [[[3]], [[4]]] + [[[1]], [[2]]], scenes, matrices, scale=255)
    for batch in batches[1:]:
        torch.testing.assert_close(batch, batches[0].astype(batch.dtype), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize(
    ("shape", "field", "augment", "message"),
    [
        ((2, 8, 8), {}, {"rotate": [1, 2, 3]}, "no D axis"),
        ((8,), {}, {"rotate": 5}, "H and W"),
        ((2, 8, 8, 8), {"vectors": fs.Vector(0, 1)}, {"rotate": [0, 5, 0]}, "vectors"),
        ((2, 8, 8), {"dtype": "complex64"}, {"rotate": 5}, "complex"),
        ((2, 8, 8), {"vectors": fs.Vector(0, 1), "resample": "vote"}, {"rotate": 5}, "vectors"),
        ((2, 8, 8), {}, {"scale": (0, 1)}, "scale must"),
        ((2, 8, 8), {}, {"rotate": float("nan")}, "rotate"),
        ((2, 8, 8), {}, {"rotate": (30, -30)}, "rotate.*low"),
        ((2, 8, 8), {}, {"rotate": [1, 2, 3, 4]}, "rotate"),
    ],
)
def test_warps_that_cannot_work_are_refused(tmp_path, shape, field, augment, message):
    (path,) = save(tmp_path, np.zeros((2, *shape), field.get("dtype", "float32")))
    with pytest.raises((ValueError, TypeError), match=message):
        fs.DataLoader(
            fs.Dataset(path, fs.Field(**field), layout="CHW" if len(shape) == 3 else None),
            augment=fs.Augment(**augment),
        )
