"""Focus, Avoid, statistics and stitch on files that are turned, or read in several ways."""

import numpy as np
import pytest
from scipy import ndimage

import fastshard as fs
from declaring import backwards, cube, everything, north_up, save, save_nifti, save_tiff, save_turned_tiff
from resampling import sampled

MATRIX = fs.Info("matrix")
PLACE = fs.Info("place")


def clouds(*shape):
    smooth = ndimage.gaussian_filter(np.random.default_rng(3).random(shape), 4)
    return smooth > np.quantile(smooth, 0.9)


def test_avoid_counts_what_another_reading_of_its_array_spreads():
    path = save(
        cube(np.where(clouds(2, 70, 90), np.nan, 1.5)), "a", dtype="i2", scale_factor=0.5, _FillValue=-1
    )
    patches = fs.Patches(16, 300, avoid=fs.Avoid("v", [-1], share=0.1))
    batch = everything(
        fs.Dataset(path, fs.Field("v"), patches=patches), augment=fs.Augment(rotate=180), seed=1
    )
    assert 0 < np.isnan(batch).mean((1, 2)).max() <= 0.1


def test_focus_holds_a_label_that_its_field_reads_another_way():
    mask = np.zeros((1, 40, 40), "i2")
    mask[0, 20, 20], mask[0, 0, 0] = 1, -1
    path = save(cube(mask), "a", _FillValue=-1)
    patches = fs.Patches(16, 200, focus=fs.Focus("v", [1], share=1))
    batch = everything(
        fs.Dataset(path, fs.Field("v"), patches=patches), augment=fs.Augment(scale=(2, 3)), seed=1
    )
    assert (batch == 1).any((1, 2)).all()


def test_the_cache_tells_turns_of_one_file_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTSHARD_CACHE", str(tmp_path / "cache"))
    mask = np.zeros((30, 30), "u1")
    mask[3, 8] = 1
    save_tiff("mask.tif", mask)
    for flips, transposed in [("", False), ("y", False), ("x", False), ("", True), ("xy", True)] * 2:
        image = save_turned_tiff(f"image{flips}{transposed}.tif", mask, north_up(), flips, transposed)
        patches = fs.Patches(1, 4, focus=fs.Focus("mask", [1], share=1))
        dataset = fs.Dataset({"image": [image], "mask": ["mask.tif"]}, patches=patches)
        assert all(values.all() for values in everything(dataset).values())
    assert list((tmp_path / "cache").rglob("*"))


@pytest.mark.parametrize("kind", ["netcdf4", "netcdf3", "zarr3"])
def test_turned_files_give_what_upright_ones_do(kind):
    values = np.where(clouds(6, 40, 50), np.nan, np.arange(12_000).reshape(6, 40, 50) % 97).astype("f4")
    first, second = cube(values[:3]), cube(values[3:], hours=[18, 24, 30])
    second["x"] = first["x"] = first["x"].copy(data=first["x"].values * 2)
    turned = backwards(second, "x", "y").transpose("x", "time", "y")
    a, b, c = (save(array, stem, kind) for array, stem in zip((first, second, turned), "abc"))
    rules = {"focus": fs.Focus("v", [5], share=0.5), "avoid": fs.Avoid("v", [np.nan], share=0.05)}
    fields, augment = (fs.Field("v"), MATRIX, PLACE), fs.Augment(rotate=180)
    upright, found = (
        everything(
            fs.Dataset(source, fields, window=2, patches=fs.Patches(8, 60, **rules)), augment=augment, seed=1
        )
        for source in ([a, b], [a, c])
    )
    np.testing.assert_equal(found, upright)
    in_space = np.diag([1, 2]) @ found[1][:, :, :2] @ np.diag([1, 0.5])
    np.testing.assert_allclose(
        in_space @ in_space.swapaxes(1, 2), np.broadcast_to(np.eye(2), in_space.shape), atol=1e-9
    )

    tiles = fs.Tiles(16, 12, edge="pad")
    figures = fs.statistics(fs.Dataset([a, c], fs.Field("v"), window=2, patches=tiles))
    assert figures.count == np.isfinite(values).sum()
    np.testing.assert_allclose(figures.mean, np.nanmean(values, dtype="f8"))
    scenes = fs.stitch(lambda batch: batch, fs.Dataset([a, c], fs.Field("v"), patches=tiles), 5)
    np.testing.assert_allclose([scene for _, scene in scenes], values, rtol=1e-5)


def test_a_turned_scan_rotates_by_its_turned_spacing():
    volume, affine = np.random.default_rng(0).random((20, 24, 12), "f4"), np.diag([1, 2, 4, 1.0])
    files = [
        save_nifti("a.nii", volume, affine),
        save_nifti("b.nii.gz", volume, affine, [[2, -1], [0, 1], [1, -1]]),
    ]
    dataset = fs.Dataset(files, (fs.Field(), MATRIX), layout="DHW")
    for found, matrix in zip(*everything(dataset, augment=fs.Augment(rotate=[40] * 3), seed=1)):
        in_space = np.diag([1, 2, 4]) @ matrix[:, :3] / [1, 2, 4]
        np.testing.assert_allclose(in_space.T @ in_space, np.eye(3), atol=1e-9)
        np.testing.assert_allclose(found, sampled([volume], matrix, found.shape)[0], atol=1e-4)
