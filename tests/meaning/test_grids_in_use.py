"""grid=, hop= and orient= at the edges of patches, and with the other options."""

import pickle
import time

import nibabel
import numpy as np
import pytest
import torch
from nibabel.orientations import axcodes2ornt, ornt_transform

import fastshard as fs
from declaring import everything, north_up, save_nifti, save_tiff
from fastshard._tools.cli import main

SIDE = 144
FACTORS = {"fine": 1, "middle": 2, "coarse": 6}
NOISE = np.random.default_rng(0).random((3, 2, SIDE, SIDE), np.float32)


def places(factor, side=SIDE):
    """Each centre's row and column, in the finest pixels."""
    return ((np.indices((side // factor,) * 2) + 0.5) * factor - 0.5).astype("f4")


def saved(make):
    for name, factor in FACTORS.items():
        np.save(f"{name}.npy", make(factor))
    return {name: f"{name}.npy" for name in FACTORS}


def noise(factor):
    return NOISE[..., ::factor, ::factor]


def errors(field, matrices, side):
    """`matrices` are those of a field that has `side` pixels. NaN is padding."""
    centres = (np.indices(field.shape[-2:]) + 0.5) * side / field.shape[-1] - 0.5
    expected = np.einsum("nij,jhw->nihw", matrices[..., :2], centres) + matrices[..., 2, None, None]
    return np.abs(field - expected)


def inner_tiles():
    return fs.Tiles(48, places=[[0, top, left] for top in (12, 48, 84) for left in (18, 42, 78)])


@pytest.mark.parametrize("io", ["mmap", "pread"])
@pytest.mark.parametrize("resample", ["linear", "vote", "nearest"])
@pytest.mark.parametrize(
    ("grid", "array", "zoom"),
    [
        ("fine", list(FACTORS), None),
        ("middle", list(FACTORS), None),
        ("fine", "coarse", 1),
        ("fine", "coarse", 0.5),
        ("fine", "fine", 2),
        ("fine", "fine", 0.25),
    ],
    ids=str,
)
def test_a_patch_is_that_part_of_the_whole_scene(grid, array, zoom, resample, io):
    source = saved(lambda factor: (noise(factor) * 4).astype("u1"))

    def field(side):
        return fs.Field(array, resize=zoom and int(zoom * side), resample=resample, dtype="float32", pad=-1)

    whole = everything(fs.Dataset(source, field(SIDE // FACTORS[grid]), grid=grid))
    whole = np.pad(whole, [(0, 0), (0, 0), (0, 120), (0, 120)], constant_values=-1)
    tiles = fs.Dataset(
        source, (field(60), fs.Info("place")), grid=grid, patches=fs.Tiles(60, edge="pad"), io=io
    )
    for tile, (scene, *origin) in zip(*everything(tiles)):
        rows, columns = (slice(at, at + tile.shape[-1]) for at in (int(at * (zoom or 1)) for at in origin))
        np.testing.assert_allclose(tile, whole[scene, :, rows, columns], atol=1e-5)


@pytest.mark.parametrize(
    "augment",
    [
        fs.Augment(crop=36, pad=12, hflip=True, rot90=True),
        fs.Augment(crop=48, area=(0.2, 0.9), vflip=True),
    ],
    ids=["pad", "area"],
)
def test_a_stack_shows_its_place_up_to_the_edges(augment):
    fields = (
        fs.Field("fine", pad=np.nan),
        fs.Field(["coarse", "fine", "middle"], pad=np.nan),
        fs.Info("matrix"),
    )
    data = fs.Dataset(saved(lambda factor: places(factor)[None]), fields, grid="fine", patches=inner_tiles())
    fine, stacked, matrices = everything(data, augment=augment, seed=1)
    assert np.isnan(fine).any() == bool(augment.pad)
    np.testing.assert_array_equal(stacked[:, 2:4], fine)
    for member in (stacked[:, :2], stacked[:, 4:]):
        np.testing.assert_array_equal(np.isnan(member), np.isnan(fine))
        assert np.nanmax(errors(member, matrices, fine.shape[-1])) < 1e-3


def test_bands_at_their_own_resolutions_are_padded_alike():
    fields = *(fs.Field(name, pad=np.nan) for name in FACTORS), fs.Info("matrix")
    data = fs.Dataset(saved(lambda factor: places(factor)[None]), fields, grid="fine", patches=inner_tiles())
    *bands, matrices = everything(data, augment=fs.Augment(crop=36, pad=12, rot90=True), seed=1)
    assert np.isnan(bands[0]).any()
    for band, factor in zip(bands, FACTORS.values()):
        np.testing.assert_array_equal(np.isnan(band).repeat(factor, 2).repeat(factor, 3), np.isnan(bands[0]))
        assert np.nanmax(errors(band, matrices, 36)) == 0


@pytest.mark.parametrize("patches", [None, fs.Tiles(SIDE)], ids=["whole", "patch"])
def test_a_coarse_band_shows_its_place_at_the_edges_of_a_window(patches):
    fields = fs.Field("fine"), fs.Field("coarse"), fs.Info("matrix")
    source = saved(lambda factor: np.stack([places(factor)] * 30))
    data = fs.Dataset(source, fields, grid="fine", patches=patches)
    fine, coarse, matrices = everything(data, augment=fs.Augment(crop=96, area=(0.05, 0.2)), seed=1)
    inside = (fine.min((1, 2, 3)) > 3) & (fine.max((1, 2, 3)) < SIDE - 4)
    assert inside.sum() > 10
    assert errors(coarse, matrices, 96)[inside].max() < 1e-3


@pytest.mark.parametrize(
    "augment",
    [None, fs.Augment(crop=12, area=(0.1, 1)), fs.Augment(crop=24, pad=6)],
    ids=["none", "area", "pad"],
)
@pytest.mark.parametrize(
    ("array", "resize"),
    [("coarse", None), ("coarse", 24), ("fine", 48), ("fine", 4), (list(FACTORS), None)],
    ids=str,
)
def test_no_avoided_value_is_blended_in_from_beyond_a_patch(array, resize, augment):
    source = saved(lambda factor: np.where(noise(factor) < 3e-4 * factor**2, np.nan, 1).astype("f4"))
    avoid = [fs.Avoid(name, [np.nan]) for name in ([array] if isinstance(array, str) else array)]
    data = fs.Dataset(
        source, fs.Field(array, resize=resize), grid="fine", patches=fs.Patches(24, 400, avoid=avoid)
    )
    assert np.isfinite(everything(data, augment=augment, seed=1)).all()


def test_windows_of_rows():
    source = saved(lambda factor: places(factor) + np.arange(0, 4000, 1000, "f4")[:, None, None, None])
    fields = fs.Field("fine"), fs.Field("coarse"), fs.Field(["fine", "coarse"], steps=1), fs.Info("place")
    data = fs.Dataset(
        source, fields, grid="fine", window=2, patches=fs.Tiles(48, places=[[0, 6, 12], [2, 60, 30]])
    )
    fine, coarse, stacked, _ = everything(data, augment="d4", seed=1)
    assert (fine.min((2, 3, 4)) // 1000).tolist() == [[0, 1], [2, 3]]
    np.testing.assert_array_equal(fine.reshape(2, 2, 2, 8, 6, 8, 6).mean((4, 6)), coarse)
    np.testing.assert_allclose(stacked[:, 2:], fine[:, 1], atol=1e-3)


def test_each_view_is_aligned_by_itself():
    fields = [
        each
        for view in (0, 1)
        for each in (fs.Field("fine", view=view), fs.Field("coarse", view=view), fs.Info("matrix", view=view))
    ]
    data = fs.Dataset(saved(lambda factor: places(factor)[None]), fields, grid="fine", patches=inner_tiles())
    batch = everything(
        data, augment=[fs.Augment(crop=36, rot90=True), fs.Augment(crop=24, rotate=180)], seed=1
    )
    for (fine, coarse, matrices), side in zip((batch[:3], batch[3:]), (36, 24)):
        assert (fine.shape[-1], coarse.shape[-1]) == (side, side // 6)
        assert max(errors(band, matrices, side).max() for band in (fine, coarse)) < 2e-3


def test_staged_files_give_the_same_patches(tmp_path):
    source = {
        name: save_tiff(f"{name}.tif", noise(factor)[0], north_up(pixel=10 * factor))
        for name, factor in FACTORS.items()
    }
    options = {"fields": fs.Field(list(FACTORS)), "grid": "fine", "patches": fs.Patches(48, 12)}
    staged = fs.Dataset(source, stage=tmp_path / "stage", **options)
    while not (progress := staged._samples.native.stage_progress())["finished"]:
        time.sleep(0.01)
    assert progress["staged_files"] == 3
    np.testing.assert_array_equal(
        everything(staged, seed=1), everything(fs.Dataset(source, **options), seed=1)
    )


@pytest.mark.parametrize("patches", [None, fs.Tiles(12)], ids=["whole", "tiles"])
def test_a_static_field_alone_has_the_grids_scenes(patches):
    source = {
        "image": [
            save_tiff(f"{n}.tif", np.zeros((24, 24), "u1"), north_up(500_000 + 60 * n)) for n in range(3)
        ],
        "label": save_tiff("label.tif", places(2), north_up(pixel=20)),
    }
    label = fs.Field("label", static=True)
    alone = fs.Dataset(source, (label, fs.Info("place")), grid="image", patches=patches)
    beside = fs.Dataset(source, (label, fs.Info("place"), fs.Field("image")), grid="image", patches=patches)
    assert len(alone) == (12 if patches else 3)
    np.testing.assert_equal(everything(pickle.loads(pickle.dumps(alone))), everything(beside)[:2])
    assert alone[-1][0][:, -1, -1].tolist() == [22.5, 34.5]


def sounds(hop, lengths, more=1):
    for n, length in enumerate(lengths):
        np.save(f"sound{n}.npy", np.arange(length, dtype="f4"))
        starts = hop * np.arange(length // hop + more, dtype="f4") % length  # One at the end is on padding.
        np.save(f"mel{n}.npy", np.tile(starts, (5, 1)))
    source = {"sound": "sound?.npy", "mel": "mel?.npy"}
    return {"source": source, "layout": {"sound": "L", "mel": "CL"}, "sample_axis": None}


def test_the_commands_take_a_hop(capsys):
    sounds(512, [16000] * 3)
    words = ["stats", "sound=sound?.npy", "mel=mel?.npy", "--sample-axis", "none", "--grid", "sound"]
    words += ["--layout", "sound=L", "--layout", "mel=CL"]
    assert main([*words, "--hop", "mel=512"]) == 0
    assert main([*words, "--hop", "mel=256"]) == 1
    assert "256" in capsys.readouterr().err


@pytest.mark.parametrize("cut", ["patches", "crop"])
@pytest.mark.parametrize("grid", ["sound", "mel"])
@pytest.mark.parametrize("more", [0, 1], ids=["plain", "centred"])
@pytest.mark.parametrize(
    ("hop", "lengths"),
    [(256, [88200] * 3), (160, [16000] * 3), (512, [66150, 88200, 110250]), (512, [16000] * 3)],
    ids=str,
)
def test_a_stated_hop_pairs_frames_with_their_sound(hop, lengths, more, grid, cut):
    size = (28 * hop if grid == "sound" else 28,)
    patches = fs.Patches(size, 3) if cut == "patches" else None
    data = fs.Dataset(**sounds(hop, lengths, more), grid=grid, hop={"mel": hop}, patches=patches)
    loader = fs.DataLoader(
        pickle.loads(pickle.dumps(data)), 3, seed=0, augment=None if patches else fs.Augment(crop=size)
    )
    batches = [batch for _ in range(12) for batch in loader]
    for batch in batches:
        assert batch["mel"].shape == (3, 5, 28)
        assert torch.equal(batch["sound"][:, ::hop], batch["mel"][:, 0])
        # A patch that counts frames may hold the last centred one, whose sound ends in padding.
        whole = -hop if patches and grid == "mel" and more else None
        assert (batch["sound"][:, :whole].diff() == 1).all()
    assert len({batch["sound"][0, 0].item() for batch in batches}) > 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"from 255 to 256 samples apart.*hop=\{'mel'"),
        ({"grid": "mel"}, r"from 255 to 256 samples apart.*hop=\{'mel'"),
        ({"hop": {"mel": 200}}, r"mel0\.npy has 345 where .*sound0\.npy has 88200"),
        ({"hop": {"mel": 200}, "grid": "mel"}, "within a frame"),
        ({"hop": {"mels": 256}}, "'mels'"),
        ({"hop": {"mel": 0}}, r"hop\['mel'\]"),
        ({"hop": 256}, "a dict by array"),
        ({"hop": {"mel": 256}, "grid": None}, "needs grid"),
        ({"hop": {"mel": 256}, "grid": "mel", "layout": {"mel": "HW"}}, "for signals"),
    ],
)
def test_a_hop_that_is_unsure_or_wrong_is_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        everything(
            fs.Dataset(**{**sounds(256, [88200] * 2), "grid": "sound", **options}),
            augment=fs.Augment(crop=(256,)),
        )


def scan(codes, values, name="scan"):
    return save_nifti(
        f"{name}{codes}.nii", values, np.eye(4), ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(codes))
    )


@pytest.mark.parametrize(
    "augment", [None, fs.Augment(crop=(3, 4, 4), dflip=True, rot90=True, rotate=fs.Range(-9, 9, chance=0.5))]
)
@pytest.mark.parametrize("array", ["scan", ["scan", "scan"]], ids=["one", "stack"])
@pytest.mark.parametrize("options", [{}, {"spacing": 1}, {"spacing": 0.5}, {"grid": "scan"}], ids=str)
def test_the_matrix_leads_to_each_files_own_voxels(options, array, augment):
    world = np.moveaxis(np.indices((11, 12, 13), "f4"), 0, -1)
    paths = [scan(codes, world) for codes in ("LAS", "RAS", "PIR", "SLP")]
    fields = fs.Field(array, to_layout="CDHW"), fs.Info("matrix"), fs.Info("place")
    data = fs.Dataset({"scan": paths}, fields, orient="RAS", patches=fs.Patches((6, 6, 6), 24), **options)
    for patch, matrix, (scene, *_) in zip(*everything(data, augment=augment, seed=1)):
        affine = nibabel.load(paths[scene]).affine
        voxel = (matrix @ [1, 2, 2, 1])[nibabel.io_orientation(affine)[:, 0].astype(int)]
        np.testing.assert_allclose(patch[:3, 1, 2, 2], nibabel.affines.apply_affine(affine, voxel), atol=1e-3)


@pytest.mark.parametrize("spacing", [None, 2])
@pytest.mark.parametrize(
    "vectors", [fs.Vector(0, 1), fs.Vector(0, 1, pixels=True), fs.Tensor(0, 1, 1, 2)], ids=str
)
def test_orient_refuses_to_turn_the_axes_of_vectors(vectors, spacing):
    values, field = np.ones((5, 7, 9, 3), "f4"), fs.Field(vectors=vectors)
    for codes in ("RPS", "RAI", "RSA", "ARS"):
        with pytest.raises(ValueError, match=rf"H or W of .*scan{codes}\.nii"):
            fs.Dataset([scan("RAS", values), scan(codes, values)], field, orient="RAS", spacing=spacing)
    kept = fs.Dataset(scan("LAS", values), field, orient="RAS", spacing=spacing)[0][..., :2]
    assert (kept == (0.5 if spacing and getattr(vectors, "pixels", False) else 1)).all()


def test_spacing_alone_changes_no_vectors_sign():
    paths = [scan(codes, np.ones((5, 7, 9, 2), "f4")) for codes in ("RAS", "RPS")]
    assert (everything(fs.Dataset(paths, fs.Field(vectors=fs.Vector(0, 1)), spacing=2)) == 1).all()
    with pytest.raises(ValueError, match="first file reverses"):
        fs.Dataset(paths, fs.Field(vectors=fs.Vector(0, 1, pixels=True)), spacing=2)


def test_a_label_halfway_between_two_voxels_is_the_later():
    labels = np.broadcast_to(np.arange(9, dtype="u1")[:, None, None], (9, 2, 2))
    assert fs.Dataset(scan("RAS", labels), spacing=(1.5, 1, 1))[0][:, 0, 0].tolist() == [0, 2, 3, 5, 6, 8]
