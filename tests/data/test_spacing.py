"""Rotations are rigid in space, and one map serves fields of any resolution."""

import pickle

import nibabel
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import fastshard as fs
from resampling import fixed, load, sampled

MATRIX = fs.Info("matrix")
ANY_TURN = {"rotate": [180, 180, 180], "scale": (0.7, 1.4), "hflip": True}


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def scan(path, values, spacing, turn=None):
    affine = np.diag([*spacing, 1.0])
    affine[:3] = (np.eye(3) if turn is None else turn) @ affine[:3]
    nibabel.save(nibabel.Nifti1Image(values, affine), path)
    return path


def batch_of(dataset, **augment):
    (batch,) = fs.DataLoader(dataset, len(dataset), seed=2, augment=fs.Augment(**augment))
    return [tensor.numpy() for tensor in batch]


def assert_rigid(matrix, spacing, output_spacing=None):
    in_space = np.diag(spacing) @ matrix[:, :-1] / (spacing if output_spacing is None else output_spacing)
    square = in_space.T @ in_space
    np.testing.assert_allclose(square / square[0, 0], np.eye(len(spacing)), atol=1e-6)


@pytest.mark.parametrize("io", ["mmap", "pread"])
@pytest.mark.parametrize("rotate", [40, [30, 10, 180]])
def test_each_scan_turns_by_its_own_spacing_and_takes_its_mask_along(tmp_path, io, rotate):
    spacings = [(1, 1, 4), (5, 0.5, 0.75), (2, 2, 2), (1, 9, 1)]
    volume = noise(40, 44, 36)
    np.save(tmp_path / "mask.npy", volume)
    files = {
        "mask": [tmp_path / "mask.npy"] * 4,
        "scan": [scan(tmp_path / f"{n}.nii", volume, spacing) for n, spacing in enumerate(spacings)],
    }
    fields = (fs.Field("mask"), fs.Field("scan"), fs.Field(["mask", "scan"]), MATRIX, fs.Info("place"))
    patches = fs.Patches((10, 12, 8), 24)
    dataset = fs.Dataset(files, fields, sample_axis=None, layout="DHW", patches=patches, io=io)
    masks, scans, stacks, matrices, places = batch_of(dataset, rotate=rotate, scale=(0.8, 1.2))
    assert np.array_equal(masks, scans)
    assert np.array_equal(stacks, np.stack([masks, scans], 1))
    for found, matrix, place in zip(scans, matrices, places):
        assert_rigid(matrix, spacings[place[0]])
        np.testing.assert_allclose(found, sampled([volume], matrix, found.shape)[0], atol=1e-4)


def test_spacing_goes_by_letter_and_allows_for_resolution(tmp_path):
    np.save(tmp_path / "coarse.npy", noise(6, 8, 24))
    files = {
        "coarse": tmp_path / "coarse.npy",
        "fine": scan(tmp_path / "a.nii", noise(24, 24, 24), (1, 2, 3)),
    }
    fields = (fs.Field("coarse"), fs.Field("fine"), MATRIX)
    dataset = fs.Dataset(files, fields, sample_axis=None, layout={"coarse": "DHW", "fine": "WHD"})
    assert_rigid(batch_of(dataset, **ANY_TURN)[2][0], (12, 6, 1))


def test_a_resized_scan_turns_rigidly_too(tmp_path):
    path = scan(tmp_path / "a.nii", noise(20, 24, 12), (1, 1, 3))
    dataset = fs.Dataset(path, (fs.Field(resize=(10, 6, 12)), MATRIX), layout="DHW")
    assert_rigid(batch_of(dataset, **ANY_TURN)[1][0], (1, 1, 3), (2, 4, 3))


def test_equal_spacing_changes_no_bit(tmp_path):
    volume = noise(20, 24, 16)
    np.save(tmp_path / "a.npy", volume)
    oblique = scan(tmp_path / "a.nii", volume, [0.7] * 3, Rotation.from_rotvec([0.3, 0.2, 0.5]).as_matrix())
    plain, declared = (
        batch_of(fs.Dataset(path, (fs.Field(), MATRIX), sample_axis=None, layout="DHW"), **ANY_TURN)
        for path in (tmp_path / "a.npy", oblique)
    )
    assert all(map(np.array_equal, plain, declared))


def test_quarter_turns_stay_exact_under_unequal_spacing(tmp_path):
    volume = noise(4, 9, 9)
    dataset = fs.Dataset([scan(tmp_path / "a.nii", volume, (1, 1, 3))] * 8, [fs.Field()] * 2, layout="DHW")
    for found in batch_of(dataset, rot90=True)[0]:
        assert any(np.array_equal(found, np.rot90(volume, turns, (1, 2))) for turns in range(4))


def ramps(shape, ground):
    """Each element holds where it lies."""
    axes = [(np.arange(n, dtype="f4") + 0.5) * length / n for n, length in zip(shape, ground)]
    return np.stack(np.meshgrid(*axes, indexing="ij"))[None].repeat(6, 0)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("size", "rotate"), [((8, 4), 180), ((12, 4, 6), [40] * 3), ((3, 12, 4), 180)])
def test_resized_fields_stay_aligned(tmp_path, order, size, rotate):
    axes = len(size)
    tiles = fs.Tiles((24,) * axes, places=[[n] + [24] * axes for n in range(6)])
    fields = (fs.Field(), fs.Field(resize=size))[::order]
    augment = fs.Augment(**{**ANY_TURN, "rotate": rotate})
    scenes = ramps([72] * axes, [72] * axes)
    large, small = load(tmp_path, scenes, fields, augment, patches=tiles)[::order]
    blocks = large.reshape(6, axes, *(n for side in size for n in (side, 24 // side)))
    np.testing.assert_allclose(blocks.mean(tuple(range(3, 2 + 2 * axes, 2))), small, atol=1e-3)
    assert np.array_equal(large, load(tmp_path, scenes, fs.Field(), augment, patches=tiles))


@pytest.mark.parametrize("options", [{}, {"crop": 12}, {"crop": 12, "area": (0.3, 1), "rot90": True}])
def test_arrays_of_other_resolutions_stay_aligned(tmp_path, options):
    arrays = {"fine": ramps((60, 90), (60, 90)), "coarse": ramps((30, 15), (60, 90))}
    fields = (fs.Field("fine", resize=20), fs.Field("coarse", resize=20))
    fine, coarse = load(tmp_path, arrays, fields, fs.Augment(rotate=180, scale=(0.2, 0.3), **options))
    inside = ((fine[:, 0] > 4) & (fine[:, 0] < 56) & (fine[:, 1] > 4) & (fine[:, 1] < 86))[:, None]
    assert inside.mean() > 0.9
    np.testing.assert_allclose(fine * inside, coarse * inside, atol=1e-2)


def test_a_crop_that_matches_a_smaller_array_keeps_it_aligned(tmp_path):
    image = noise(4, 30, 50)
    fields = (fs.Field("image", crop=(20, 24)), fs.Field("target"))
    arrays = {"image": image, "target": image[:, 5:25, 13:37]}
    found, target = load(tmp_path, arrays, fields, fs.Augment(rotate=180, scale=fixed(0.5)))
    np.testing.assert_allclose(found, target, atol=1e-4)


@pytest.mark.parametrize("y_up", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"rotate": 180, "scale": (0.5, 1.2), "vflip": True}, {"crop": 10, "area": (0.2, 1), "rot90": True}],
)
def test_flow_still_points_at_its_target(tmp_path, y_up, options):
    signs = np.array([-1 if y_up else 1, 1])
    flow = np.broadcast_to((signs * [3, -2]).astype("f4")[:, None, None], (8, 2, 30, 40))
    vector = fs.Vector("v", "u", y_up, pixels=True)
    fields = (
        fs.Field(["v", "u"], vectors=vector, resize=(45, 16), pad="edge"),
        fs.Field(["v", "u"], vectors=fs.Vector(0, 1, y_up), resize=(45, 16), pad="edge"),
        MATRIX,
    )
    moved, wind, matrices = load(tmp_path, {"v": flow[:, 0], "u": flow[:, 1]}, fields, fs.Augment(**options))
    for found, matrix in zip(moved, matrices):
        stored = (np.moveaxis(found, 0, -1) * signs) @ matrix[:, :2].T
        np.testing.assert_allclose(stored, np.broadcast_to([3, -2], stored.shape), atol=1e-4)
    np.testing.assert_allclose(np.linalg.norm(wind, axis=1), 13**0.5, atol=1e-4)


def test_wind_turns_in_space_and_flow_in_pixels(tmp_path):
    path = scan(tmp_path / "a.nii", np.ones((9, 9, 1), "f4") * np.float32([3, -2]), (1, 4, 1))
    fields = [fs.Field(vectors=fs.Vector(0, 1, pixels=pixels), pad="edge") for pixels in (False, True)]
    wind, flow = batch_of(fs.Dataset(path, fields, layout="HWC"), rotate=fixed(90))
    assert (wind == [2, 3]).all()
    assert (flow == [8, 0.75]).all()


def test_pixels_is_a_keyword_that_older_vectors_lack(tmp_path):
    older = fs.Vector(0, 1)
    del vars(older)["pixels"]
    assert pickle.loads(pickle.dumps(older)) == fs.Vector(0, 1) != fs.Vector(0, 1, pixels=True)
    assert repr(older) == "Vector(y=0, x=1, y_up=False)" != repr(fs.Vector(0, 1, pixels=True))
    with pytest.raises(TypeError):
        fs.Vector(0, 1, False, True)
    field = fs.Field(vectors=fs.Vector(0, 1, pixels=True), take={"H": slice(0, 8, 2)})
    with pytest.raises(ValueError, match="Use resize"):
        load(tmp_path, noise(1, 2, 8, 8), field)
