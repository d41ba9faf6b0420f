"""Dataset(spacing=, orient=), against MONAI, nibabel and volumes in which each voxel holds its own place."""

import pickle

import nibabel
import numpy as np
import pytest
import torch
from nibabel.orientations import axcodes2ornt, ornt_transform

import fastshard as fs
from declaring import north_up, save_nifti, save_tiff

SPACING = (1.5, 1.5, 2)
SCANS = [  # Shapes and spacings along R, A and S, and how each file is stored.
    ((50, 44, 14), (0.7, 0.8, 5), "LAS"),
    ((41, 60, 50), (1.1, 0.6, 0.9), "PIR"),
    ((24, 26, 20), SPACING, "RAS"),
]
TILT = np.array([[0.96, -0.28, 0], [0.28, 0.96, 0], [0, 0, 1]])
UPRIGHT = np.eye(3)  # MONAI centres its grid if rounding has sheared an affine.
ON_GRID = {"spacing": SPACING, "orient": "RAS"}


def scans(name, make, suffix=".nii", tilt=TILT):
    """`make` gives a volume's values from its voxels' places."""
    paths = []
    for n, (shape, spacing, codes) in enumerate(SCANS):
        affine = nibabel.affines.from_matvec(tilt * spacing, [-20, 10 * n, 5])
        world = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
        turn = ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(codes))
        paths.append(save_nifti(f"{name}{n}{suffix}", make(world), affine, turn))
    return paths


def noise(world):
    return np.random.default_rng(0).integers(-1000, 1000, world.shape[:3]).astype("i2")


def organs(world):
    return (np.linalg.norm(world - world.mean((0, 1, 2)), axis=-1) // 4 * 3).astype("u1")


def where(world):
    return world.astype("f4")


def batch_of(dataset, augment=None):
    return next(iter(fs.DataLoader(dataset, len(dataset), augment=augment, seed=1)))


def by_monai(path, mode, spacing=SPACING, orient="RAS"):
    monai = pytest.importorskip("monai.transforms")
    volume = monai.LoadImage(ensure_channel_first=True)(path)
    return monai.Spacing(spacing, mode=mode)(monai.Orientation(orient, labels=None)(volume))


@pytest.mark.parametrize(("spacing", "orient"), [(SPACING, "RAS"), ((3.1, 0.45, 1.3), "SPL")])
def test_whole_volumes_are_monais(spacing, orient):
    source = {
        "image": scans("image", noise, tilt=UPRIGHT),
        "label": scans("label", organs, ".nii.gz", UPRIGHT),
    }
    fields = fs.Field("image", std=1000), fs.Field("label")
    data = fs.Dataset(source, fields, spacing=spacing, orient=orient)
    for (image, label), *paths in zip(map(data.__getitem__, range(3)), *source.values()):
        np.testing.assert_allclose(
            image, by_monai(paths[0], "bilinear", spacing, orient)[0] / 1000, atol=1e-4
        )
        assert label.dtype == torch.uint8
        assert not (label % 3).any()
        # They differ where a point lies halfway between two voxels.
        assert (label.numpy() != by_monai(paths[1], "nearest", spacing, orient)[0].numpy()).mean() < 0.04


@pytest.mark.parametrize("orient", ["RAS", "LPS", "IRA"])
def test_orient_alone_is_nibabels(orient):
    paths = scans("image", noise)
    np.save("mask.npy", np.asarray(nibabel.load(paths[1]).dataobj))
    for path in paths:
        image = nibabel.load(path)
        expected = image.as_reoriented(
            ornt_transform(nibabel.io_orientation(image.affine), axcodes2ornt(orient))
        )
        np.testing.assert_array_equal(fs.Dataset(paths, orient=orient)[paths.index(path)], expected.dataobj)
    pair = fs.Dataset(
        {"image": paths[1], "mask": "mask.npy"}, sample_axis=None, orient=orient, spacing=2.013
    )[0]
    assert torch.equal(pair["image"], pair["mask"])


@pytest.mark.parametrize("io", ["mmap", "pread"])
@pytest.mark.parametrize("resample", ["linear", "nearest", "vote"])
def test_tiles_are_parts_of_the_whole_volume(io, resample):
    paths = scans("image", noise)
    field = fs.Field(resample=resample, dtype="float32", pad=-2000)
    wholes = fs.Dataset(paths, field, **ON_GRID)
    tiles = fs.Dataset(
        paths, (field, fs.Info("place")), patches=fs.Tiles((16,) * 3, edge="pad"), io=io, **ON_GRID
    )
    assert tiles.scenes == [wholes[n].shape for n in range(3)]
    padded = [np.pad(wholes[n], (0, 16), constant_values=-2000) for n in range(3)]
    for tile, (scene, *origin) in zip(*batch_of(tiles)):
        np.testing.assert_allclose(tile, padded[scene][tuple(slice(at, at + 16) for at in origin)], atol=1e-3)


@pytest.mark.parametrize("cut", ["patches", "crop"])
def test_a_warp_is_rigid_and_keeps_the_spacing(cut):
    patches = fs.Patches((8, 8, 8), 30) if cut == "patches" else None
    data = fs.Dataset(scans("place", where), fs.Field(pad=np.nan), patches=patches, **ON_GRID)
    augment = fs.Augment(crop=None if patches else (8, 8, 8), rotate=[40, 40, 40], hflip=True, dflip=True)
    for patch in batch_of(data, augment).numpy():
        steps = np.stack([np.nanmean(np.diff(patch, axis=axis), (0, 1, 2)) for axis in range(3)])
        np.testing.assert_allclose(steps @ steps.T, np.diag(np.square(SPACING)), atol=1e-3)


@pytest.mark.parametrize("augment", [None, fs.Augment(rotate=[30, 30, 30], scale=(0.7, 1.4))])
def test_focus_and_avoid_bind_what_is_delivered(augment):
    def specks(world):
        label = np.zeros(world.shape[:3], "u1")
        label.flat[np.random.default_rng(0).choice(label.size, 84, replace=False)] = [9] * 4 + [1] * 80
        return label

    source = {"label": scans("label", specks), "bad": scans("bad", lambda at: (specks(at) == 9).astype("f4"))}
    patches = fs.Patches((6, 6, 6), 300, focus=fs.Focus("label", [1], share=1), avoid=fs.Avoid("label", [9]))
    batch = batch_of(fs.Dataset(source, patches=patches, **ON_GRID), augment)
    assert not batch["bad"].any()
    assert (batch["label"] == 1).flatten(1).any(1).all()


@pytest.mark.parametrize("options", [ON_GRID, {"orient": "SLP"}, {"spacing": 1.3}])
def test_stitch_returns_to_each_scans_own_grid(options):
    paths = scans("place", where)
    tiles = fs.Dataset(paths, fs.Field(to_layout="CDHW"), patches=fs.Tiles((12,) * 3, 9), **options)
    scenes = dict(fs.stitch(lambda batch: batch, pickle.loads(pickle.dumps(tiles)), 8))
    for scene, path in enumerate(paths):
        image, prediction = nibabel.load(path), scenes[scene].movedim(0, -1).numpy()
        np.testing.assert_allclose(tiles.grids[scene].affine, image.affine)
        assert prediction.shape == image.shape == (*tiles.grids[scene].shape, 3)
        inner = (slice(2, -2),) * 3  # Beyond the outermost centres, the border is repeated.
        np.testing.assert_allclose(prediction[inner], image.get_fdata()[inner], atol=1e-3)


def test_slices_of_one_volume_are_stitched_too():
    path = scans("height", lambda world: world[..., 2].astype("f4"))[1]
    tiles = fs.Dataset(path, patches=fs.Tiles(12), **ON_GRID)
    ((_, prediction),) = fs.stitch(lambda batch: batch[:, None], tiles, 4)
    np.testing.assert_allclose(prediction[0, :, 2:-2], nibabel.load(path).get_fdata()[:, 2:-2], atol=1e-3)


def test_a_map_takes_a_spacing_too():
    path = save_tiff("map.tif", np.indices((31, 41), "f4")[1], north_up(pixel=10))
    np.testing.assert_allclose(fs.Dataset(path, spacing=25)[0].reshape(13, 17)[0], 2.5 * np.arange(17))


def test_a_state_is_for_one_spacing():
    paths, patches = scans("image", noise), fs.Patches((8, 8, 8), 8)
    loaders = [fs.DataLoader(fs.Dataset(paths, patches=patches, spacing=each), 2) for each in (1, 1.001)]
    next(iter(loaders[0]))
    with pytest.raises(ValueError, match=r"(?i)data"):
        loaders[1].load_state_dict(loaders[0].state_dict())


def test_swinunetrs_btcv():
    source = {
        "image": scans("img", noise, ".nii.gz", UPRIGHT),
        "label": scans("label", organs, ".nii.gz", UPRIGHT),
    }
    fields = {
        "image": fs.Field(["image"], clip=(-175, 250), mean=-175, std=425),
        "label": fs.Field(["label"], dtype="int64"),
        "place": fs.Info("place"),
    }
    patches = fs.Patches((16,) * 3, 12, focus=fs.Focus("label", [3], share=0.5))
    data = fs.Dataset(source, fields, patches=patches, **ON_GRID)
    theirs = [(by_monai(path, "bilinear").clip(-175, 250) + 175) / 425 for path in source["image"]]
    batch = batch_of(data)
    for image, (scene, *origin) in zip(batch["image"], batch["place"].tolist()):
        np.testing.assert_allclose(
            image, theirs[scene][(0, *(slice(at, at + 16) for at in origin))][None], atol=2e-4
        )
    assert batch_of(data, fs.Augment(hflip=True, dflip=True, rot90=True))["label"].shape == (
        12,
        1,
        16,
        16,
        16,
    )


def test_nnunets_deep_supervision():
    sizes = [(16, 16, 8), (8, 8, 8), (4, 4, 4)]
    fields = [fs.Field("place", resize=size, pad=np.nan, to_layout="CDHW") for size in sizes]
    fields += [fs.Field("label", resize=size, resample="vote") for size in sizes]
    source = {"place": scans("place", where), "label": scans("label", organs)}
    data = fs.Dataset(source, fields, patches=fs.Patches((16, 16, 8), 12), **ON_GRID)
    batch = batch_of(data, fs.Augment(rotate=[30, 30, 30], scale=(0.7, 1.4), hflip=True, dflip=True))
    for size, coarse, label in zip(sizes, batch, batch[3:]):
        errors = (torch.nn.functional.adaptive_avg_pool3d(batch[0], size) - coarse).numpy()
        assert np.isfinite(errors).mean() > 0.4
        assert np.nanmax(np.abs(errors)) < 1e-3
        assert label.shape[1:] == size
        assert not (label % 3).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spacing": (1, 2)}, "2 lengths.*3 axes"),
        ({"spacing": 0}, "positive"),
        ({"spacing": 1e-9}, "file's units"),
        ({"orient": "RAL"}, "one of I and S"),
        ({"spacing": 1, "layout": "CHW"}, "Check layout"),
        ({"spacing": 1.5, "patches": fs.Tiles(8)}, "cut that axis|axes that are cut"),
        ({"source": np.zeros((2, 4, 4, 4)), "spacing": 1}, "no array declares"),
        ({"source": np.zeros((2, 4, 4, 4)), "orient": "RAS"}, "needs volumes with an affine"),
    ],
)
def test_what_cannot_be_resampled_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fs.Dataset(**{"source": scans("image", noise), **options})


@pytest.mark.parametrize("options", [{"num_workers": 4}, {"block_size": 2, "shuffle": True}])
def test_threads_and_blocks_change_no_whole_volume(options):
    fields = fs.Field(resample="linear", dtype="float32"), fs.Field(), fs.Index()
    data = fs.Dataset(scans("image", noise), fields, spacing=0.6, orient="LAS")
    for *volumes, (index,) in fs.DataLoader(data, 1, **options):
        assert all(torch.equal(volume[0], alone) for volume, alone in zip(volumes, data[index]))


def test_blank_marks_just_what_lies_beyond_the_grid():
    field = fs.Field(resample="linear", dtype="float32", pad="blank", blank=np.nan)
    tiles = fs.Dataset(scans("image", noise), field, patches=fs.Tiles((16,) * 3, edge="pad"), **ON_GRID)
    assert batch_of(tiles).isfinite().sum() == sum(np.prod(shape) for shape in tiles.scenes)


def test_the_matrix_leads_to_the_files_own_voxels():
    path = scans("place", where)[0]
    fields = fs.Field(), fs.Info("matrix")
    patch, matrix = fs.Dataset(path, fields, patches=fs.Tiles((8,) * 3), **ON_GRID)[0]
    place = nibabel.affines.apply_affine(nibabel.load(path).affine, matrix.numpy() @ [3, 4, 5, 1])
    np.testing.assert_allclose(patch[3, 4, 5], place, atol=1e-3)
