"""Dataset(grid=), with arrays in which each element holds its own place, so that any shift shows."""

import pickle

import numpy as np
import pytest
import rasterio
import torch
from PIL import Image
from rasterio.enums import Resampling
from rasterio.windows import Window

import fastshard as fs
from declaring import backwards, cube, north_up, save, save_tiff, save_turned_tiff

SCENES = [(144, 180), (216, 132)]  # In pixels of 10 m.
BANDS = {"B04": 1, "B11": 2, "B01": 6}
AUGMENTS = {
    "none": None,
    "d4": "d4",
    "crop": fs.Augment(crop=24, hflip=True, rot90=True),
    "warp": fs.Augment(rotate=180, scale=(0.7, 1.3), vflip=True),
    "cropped warp": fs.Augment(crop=24, pad=6, rotate=180, rot90=True),
    "window": fs.Augment(crop=24, area=(0.3, 1), hflip=True),
}


def places(shape, factor=1, corner=(0, 0)):
    """Each centre's row and column, in the pixels of the grid."""
    own = np.indices([round(side / factor) for side in shape])
    return ((own + 0.5) * factor - 0.5 + np.reshape(corner, (2, 1, 1))).astype(np.float32)


def bands(factors=BANDS):
    return {
        name: [
            save_tiff(f"{name}_{n}.tif", places(shape, factor), north_up(pixel=10 * factor))
            for n, shape in enumerate(SCENES)
        ]
        for name, factor in factors.items()
    }


def batch_of(dataset, augment=None, **options):
    return next(iter(fs.DataLoader(dataset, len(dataset), augment=augment, seed=1, **options)))


def assert_shows_its_place(field, matrices, side, border=0, tolerance=2e-3):
    """`matrices` are those of a field that has `side` pixels. NaN is padding."""
    centres = (np.indices(field.shape[-2:]) + 0.5) * side / field.shape[-1] - 0.5
    matrices = matrices.numpy()
    expected = np.einsum("nij,jhw->nihw", matrices[..., :2], centres) + matrices[..., 2, None, None]
    errors = (field.numpy() - expected)[..., border : -border or None, border : -border or None]
    assert np.isfinite(errors).mean() > 0.5
    assert np.nanmax(np.abs(errors)) < tolerance


@pytest.mark.parametrize("augment", AUGMENTS)
@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_bands_show_the_same_ground_at_their_own_resolutions(augment, io):
    fields = [*(fs.Field(name, pad=np.nan) for name in BANDS), fs.Info("matrix"), fs.Info("place")]
    data = fs.Dataset(bands(), fields, grid="B04", patches=fs.Patches(48, 40), io=io)
    *images, matrices, origins = batch_of(data, AUGMENTS[augment])
    side = images[0].shape[-1]
    assert [image.shape[-1] * factor for image, factor in zip(images, BANDS.values())] == [side] * 3
    assert data.scenes == SCENES
    assert not (origins[:, 1:] % 6).any()
    assert len(origins.unique(dim=0)) > 30
    for image, factor in zip(images, BANDS.values()):
        if augment == "window":  # An antialiasing filter is not quite symmetric.
            assert_shows_its_place(image, matrices, side, border=1, tolerance=0.1 * factor)
        else:
            assert_shows_its_place(image, matrices, side)


@pytest.mark.parametrize("augment", ["none", "d4", "crop", "warp"])
@pytest.mark.parametrize("size", [48, 40])
def test_bands_are_stacked_in_the_pixels_of_the_grid(augment, size):
    fields = fs.Field(["B01", "B04", "B11"], pad=np.nan), fs.Field("B04"), fs.Info("matrix")
    data = fs.Dataset(bands(), (fields[1], fields[0], fields[2]), grid="B04", patches=fs.Patches(size, 30))
    _, stacked, matrices = batch_of(data, AUGMENTS[augment])
    for member in stacked.split(2, 1):
        assert_shows_its_place(member, matrices, stacked.shape[-1], border=3)


def test_a_resized_band_is_rasterios():
    source = bands()
    noise = np.random.default_rng(0).random((72, 90), np.float32)
    source = {"B04": source["B04"][0], "B11": save_tiff("noise.tif", noise, north_up(pixel=20))}
    fields = fs.Field("B11", resize=32), fs.Field("B11", resize=32, resample="nearest"), fs.Info("place")
    data = fs.Dataset(source, fields, grid="B04", patches=fs.Patches(32, 5))
    with rasterio.open("noise.tif") as file:
        for linear, nearest, (_, top, left) in zip(*batch_of(data)):
            read = {"window": Window(int(left) / 2, int(top) / 2, 16, 16), "out_shape": (32, 32)}
            theirs = file.read(1, resampling=Resampling.bilinear, **read)
            np.testing.assert_allclose(linear.reshape(32, 32)[1:-1, 1:-1], theirs[1:-1, 1:-1], atol=1e-5)
            np.testing.assert_array_equal(nearest.reshape(32, 32), file.read(1, **read))


@pytest.mark.parametrize("augment", ["none", "d4", "crop", "warp"])
@pytest.mark.parametrize("corner", [(-30, -12), (-31, -13.5)], ids=["aligned", "between pixels"])
@pytest.mark.parametrize("turned", [False, True])
def test_a_label_raster_may_cover_more_ground_and_serve_all_scenes(augment, corner, turned):
    starts = [(0, 0), (60, 90)]
    images = [
        save_tiff(f"{n}.tif", places(shape, 1, at), north_up(500_000 + 10 * at[1], 4_000_000 - 10 * at[0]))
        for n, (shape, at) in enumerate(zip(SCENES, starts))
    ]
    transform = north_up(500_000 + 10 * corner[1], 4_000_000 - 10 * corner[0], 30)
    label = save_turned_tiff("label.tif", places((360, 300), 3, corner), transform, "y" * turned, turned)
    fields = (
        fs.Field("image"),
        fs.Field("label", static=True, pad=np.nan),
        fs.Info("matrix"),
        fs.Info("place"),
    )
    data = fs.Dataset({"image": images, "label": label}, fields, grid="image", patches=fs.Patches(48, 30))
    _, labels, matrices, origins = batch_of(data, AUGMENTS[augment])
    matrices[..., 2] += torch.tensor(starts)[origins[:, 0]]
    assert_shows_its_place(labels, matrices, 3 * labels.shape[-1])


def test_a_larger_raster_is_padded_where_its_image_is():
    source = {
        "image": save_tiff("image.tif", np.ones((20, 20), "u1")),
        "label": save_tiff("label.tif", np.ones((60, 60), "u1"), north_up(499_800, 4_000_200)),
    }
    data = fs.Dataset(source, grid="image", patches=fs.Tiles(16, edge="pad"))
    for augment in (None, fs.Augment(rotate=90)):
        batch = batch_of(data, augment)
        assert not batch["image"].all()
        assert torch.equal(batch["image"], batch["label"])


def test_coordinates_place_arrays_too():
    fine = cube(places((40, 60)), name="fine")
    coarse = cube(places((60, 80), 2, (-8, -4)), left=499_960, top=4_000_080, pixel=20, name="coarse")
    source = {"fine": save(fine, "fine"), "coarse": save(backwards(coarse, "y"), "coarse")}
    data = fs.Dataset(source, grid="fine", sample_axis=None, patches=fs.Tiles(16, 12))
    batch = batch_of(data)
    assert torch.equal(torch.nn.functional.avg_pool2d(batch["fine"], 2), batch["coarse"])
    assert data.grids[0].transform == tuple(north_up())[:6]


@pytest.mark.parametrize("augment", ["none", "warp"])
@pytest.mark.parametrize(("grid", "size"), [("B04", 24), ("B01", 4)])
@pytest.mark.parametrize("ruled", BANDS)
def test_avoid_and_focus_look_at_any_band(ruled, grid, size, augment):
    rng, source = np.random.default_rng(0), bands()
    masks = [np.zeros([side // BANDS[ruled] for side in shape], "u1") for shape in SCENES]
    for mask in masks:
        mask.flat[rng.choice(mask.size, 12, replace=False)] = [9] * 4 + [1] * 8
    transform = north_up(pixel=10 * BANDS[ruled])
    source["SCL"] = [save_tiff(f"scl{n}.tif", mask, transform) for n, mask in enumerate(masks)]
    source["cloud"] = [save_tiff(f"c{n}.tif", (m == 9).astype("f4"), transform) for n, m in enumerate(masks)]
    patches = fs.Patches(size, 300, focus=fs.Focus("SCL", [1], share=1), avoid=fs.Avoid("SCL", [9]))
    data = fs.Dataset(
        source, [fs.Field(name) for name in ("SCL", "cloud", "B01")], grid=grid, patches=patches
    )
    labels, clouds, _ = batch_of(data, AUGMENTS[augment])
    assert not clouds.any()
    held = (labels == 1).flatten(1).any(1)
    # Under a warp, a label that is finer than the grid is held only as the grid's pixel.
    assert held.all() or (augment == "warp" and BANDS[ruled] < BANDS[grid] and held.float().mean() > 0.6)


def test_avoids_share_on_a_coarse_band_keeps_exactly_the_tiles_that_it_should():
    mask = (np.random.default_rng(0).random((72, 90)) < 0.1).astype("u1")
    source = {"B04": bands()["B04"][0], "SCL": save_tiff("scl.tif", mask, north_up(pixel=20))}
    tiles = fs.Tiles(12, 6, avoid=fs.Avoid("SCL", [1], share=0.1))
    data = fs.Dataset(source, (fs.Field("SCL"), fs.Info("place")), grid="B04", patches=tiles)
    shares = np.lib.stride_tricks.sliding_window_view(mask, (6, 6))[::3, ::3].mean((2, 3))
    assert batch_of(data)[1][:, 1:].tolist() == (6 * np.argwhere(shares <= 0.1)).tolist()


@pytest.mark.parametrize(("grid", "size"), [("lq", 8), ("gt", 32)])
@pytest.mark.parametrize("cut", ["patches", "crop", "centre"])
def test_basicsr_pairs_of_png_files(grid, size, cut, tmp_path):
    for name in ("lq", "gt"):
        (tmp_path / name).mkdir()
    for n, shape in enumerate([(21, 30), (17, 12), (8, 40)]):
        low = np.random.default_rng(n).integers(256, size=(*shape, 3), dtype="u1")
        Image.fromarray(low).save(tmp_path / "lq" / f"{n:04}.png")
        Image.fromarray(low.repeat(4, 0).repeat(4, 1)).save(tmp_path / "gt" / f"{n:04}.png")
    data = fs.Dataset(
        {name: tmp_path / name for name in ("lq", "gt")},
        {name: fs.Field(name, std=255, crop=size if cut == "centre" else None) for name in ("lq", "gt")},
        grid=grid,
        patches=fs.Patches(size, 3) if cut == "patches" else None,
    )
    augment = fs.Augment(crop=size if cut == "crop" else None, hflip=True, vflip=True, rot90=True)
    loader, seen = fs.DataLoader(data, 3, augment=augment), set()
    for _ in range(20):
        (batch,) = loader
        assert batch["gt"].shape == (3, 3, 32, 32)
        assert torch.equal(batch["lq"].repeat_interleave(4, 2).repeat_interleave(4, 3), batch["gt"])
        seen.add(tuple(batch["lq"][0].flatten().sort().values.tolist()))
    assert len(seen) == 1 if cut == "centre" else len(seen) > 15


@pytest.mark.parametrize("more", [0, 1], ids=["plain", "centred"])
@pytest.mark.parametrize(("grid", "size"), [("sound", 2048), ("mel", 8)])
@pytest.mark.parametrize("cut", ["patches", "crop"])
def test_a_mel_spectrogram_goes_with_its_sound(more, grid, size, cut):
    for n, length in enumerate([220_500, 150_001, 2300]):
        np.save(f"sound{n}.npy", np.arange(length, dtype="f4"))
        np.save(f"mel{n}.npy", np.tile(256 * np.arange(length // 256 + more, dtype="f4"), (5, 1)))
    data = fs.Dataset(
        {"sound": "sound*.npy", "mel": "mel*.npy"},
        layout={"sound": "L", "mel": "CL"},
        sample_axis=None,
        grid=grid,
        patches=fs.Patches((size,), 3) if cut == "patches" else None,
    )
    loader, starts = (
        fs.DataLoader(data, 3, augment=fs.Augment(crop=(size,)) if cut == "crop" else None),
        set(),
    )
    for _ in range(10):
        (batch,) = loader
        assert batch["mel"].shape == (3, 5, 8)
        assert torch.equal(batch["sound"][:, ::256], batch["mel"][:, 0])
        starts.add(batch["sound"][0, 0].item())
    assert len(starts) > 5


@pytest.mark.parametrize("augment", ["d4", "crop", "cropped warp"])
def test_masks_at_several_scales_share_a_crop(augment):
    scales = [fs.Field("B04", resize=side, pad=np.nan) for side in (24, 16, 8)]
    fields = fs.Field("B04"), *scales, fs.Info("matrix")
    data = fs.Dataset(bands({"B04": 1}), fields, grid="B04", patches=fs.Patches(48, 20))
    image, *masks, matrices = batch_of(data, AUGMENTS[augment])
    assert [image.shape[-1] // mask.shape[-1] for mask in masks] == [2, 3, 6]
    for mask in masks:
        assert_shows_its_place(mask, matrices, image.shape[-1], border=1)


def test_statistics_count_each_element_of_each_band_once():
    fields = {name: fs.Field(name) for name in BANDS}
    found = fs.statistics(fs.Dataset(bands(), fields, grid="B04", patches=fs.Tiles(48, 30)))
    for name, factor in BANDS.items():
        values = np.concatenate([places(shape, factor).reshape(2, -1) for shape in SCENES], 1).astype("f8")
        np.testing.assert_allclose(found[name].mean, values.mean(1), rtol=1e-9)
        np.testing.assert_allclose(found[name].std, values.std(1), rtol=1e-3)


def test_a_pickle_keeps_the_grid():
    data = fs.Dataset(bands(), fs.Field("B01"), grid="B04", patches=fs.Patches(48, 9))
    copy = pickle.loads(pickle.dumps(data))
    assert torch.equal(batch_of(copy), batch_of(data))
    assert copy.grids[1].shape == SCENES[1]


def test_a_stitched_map_lies_on_its_input():
    source = bands()
    save_turned_tiff(source["B04"][1], places(SCENES[1]), north_up(), "y")
    tiles = fs.Dataset(source, fs.Field(["B04", "B11"]), grid="B04", patches=fs.Tiles(48, 36))
    for scene, prediction in fs.stitch(lambda batch: batch[:, :2], tiles, 4):
        grid = tiles.grids[scene]
        assert (grid.crs, grid.shape, grid.transform) == ("EPSG:32633", SCENES[scene], tuple(north_up())[:6])
        np.testing.assert_allclose(prediction, places(SCENES[scene]), atol=1e-3)
    assert len(tiles.grids) == 2
    assert list(fs.Dataset(np.zeros((2, 3, 3))).grids) == [None, None]


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        ({"crs": "EPSG:32634"}, {}, "EPSG:32633 and EPSG:32634"),
        ({"transform": north_up(500_100, pixel=20)}, {}, r"b\.tif.* does not cover the ground of .*a\.tif"),
        ({"transform": north_up(pixel=20) @ rasterio.Affine.rotation(10)}, {}, "rotated against"),
        ({}, {"patches": fs.Patches(15, 1)}, "multiple of 2, or give it resize"),
        ({}, {"patches": fs.Tiles(16, 5)}, "stride must be a multiple of 2"),
        ({}, {"patches": fs.Tiles(16, places=[[0, 0, 3]])}, "multiples of 2"),
        ({}, {"fields": fs.Field("b", crop=7)}, "multiple of 2"),
        ({}, {"fields": fs.Field("b", crop=0.5)}, "as a fraction"),
        ({}, {"fields": fs.Field(["a", "b"], to_layout="HWC")}, "does not start with C"),
        ({}, {"grid": "c"}, "'c'"),
        ({}, {"grid": None, "patches": fs.Tiles(16)}, "with grid"),
    ],
)
def test_what_cannot_be_placed_is_refused(other, options, message):
    source = {
        "a": save_tiff("a.tif", places((40, 40))),
        "b": save_tiff("b.tif", places((40, 40), 2), **{"transform": north_up(pixel=20), **other}),
    }
    with pytest.raises(ValueError, match=message):
        fs.Dataset(source, **{"grid": "a", **options})[0]


def test_pairs_whose_factors_differ_are_refused():
    source = {"low": [np.zeros((8, 8)), np.zeros((9, 9))], "high": [np.zeros((16, 16)), np.zeros((20, 20))]}
    for name, arrays in source.items():
        for n, array in enumerate(arrays):
            np.save(f"{name}{n}.npy", array)
    options = {"source": {name: f"{name}*.npy" for name in source}, "sample_axis": None, "grid": "low"}
    with pytest.raises(ValueError, match=r"high1\.npy.*pair up"):
        fs.Dataset(**options, patches=fs.Patches(4, 1))
    with pytest.raises(ValueError, match=r"high1\.npy.*pair up"):
        batch_of(fs.Dataset(**options), fs.Augment(crop=4))


def test_torchgeos_sentinel_2_with_a_crop_map():
    metres = dict.fromkeys(["B02", "B03", "B04", "B08"], 10) | dict.fromkeys(["B05", "B8A", "B11", "B12"], 20)
    metres |= {"B01": 60, "B09": 60}
    ground = np.random.default_rng(0).integers(1, 250, (100, 100), "u2")  # In pixels of 60 m.
    for tile, left in (("T33UUP", 0), ("T33UVP", 40)):
        for band, pixel in {**metres, "SCL": 20}.items():
            values = ground[5:55, left : left + 50].repeat(60 // pixel, 0).repeat(60 // pixel, 1)
            values = (
                np.where(np.arange(150) < 10, 9, values * 0 + 4).astype("u1") if band == "SCL" else values
            )
            transform = north_up(500_000 + 60 * left, 3_999_700, pixel)
            save_tiff(f"{tile}_20220414T110751_{band}_{pixel}m.tif", values, transform, tiled=True)
    source = {band: f"T*_{band}_*m.tif" for band in [*metres, "SCL"]}
    source["crops"] = save_tiff("cdl.tif", ground.repeat(2, 0).repeat(2, 1).astype("u1"), north_up(pixel=30))
    fields = {
        "image": fs.Field(list(metres), dtype="float32", resample="nearest"),
        "mask": fs.Field("crops", static=True, resize=64, dtype="int64"),
        "place": fs.Info("place"),
    }
    patches = fs.Patches(64, 40, avoid=fs.Avoid("SCL", [8, 9]))
    batch = batch_of(fs.Dataset(source, fields, grid="B04", patches=patches), "d4", shuffle=True)
    assert batch["image"].shape == (40, 10, 64, 64)
    assert (batch["image"] == batch["mask"].reshape(40, 1, 64, 64)).all()
    assert batch["place"][:, 2].min() >= 20
