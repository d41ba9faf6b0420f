"""The commands follow the same rules as a Dataset, and a copy keeps what its source means."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastshard as fs
from declaring import backwards, cube, everything, north_up, save, save_tiff
from fastshard._tools.cli import main

VALUES = np.arange(6 * 4 * 5, dtype="f4").reshape(6, 4, 5)


def report(capsys, *words):
    capsys.readouterr()
    status = main([*words, "--json", "-"])
    return status, json.loads(capsys.readouterr().out)


def test_inspect_shows_arrays_as_they_are_read(capsys):
    save(cube(VALUES).transpose("y", "x", "time"), "a")
    save(backwards(cube(VALUES), "y").transpose("x", "time", "y"), "b", "netcdf3")
    status, found = report(capsys, "inspect", "*.nc", "--sample-axis", "time")
    assert (status, found["problems"]) == (0, [])
    assert [(each["rows"], each["row_shape"]) for each in found["arrays"]] == [(12, [4, 5])]


def test_inspect_names_a_conflict_and_its_option(capsys):
    save_tiff("image.tif", VALUES[0])
    save_tiff("mask.tif", VALUES[0], north_up(left=500_020))
    words = ["inspect", "image=image.tif", "mask=mask.tif"]
    status, found = report(capsys, *words)
    assert status == 1
    assert "--as-stored grid" in found["problems"][0]
    assert main([*words, "--as-stored", "grid"]) == main([*words, "--as-stored", "all"]) == 0


def test_stats_skips_declared_nodata(capsys):
    values = VALUES[0].astype("i2")
    save_tiff("a.tif", np.where(values < 5, -9999, values), nodata=-9999)
    main(["stats", "a.tif", "--json", "stats.json"])
    (found,) = fs.Statistics.load("stats.json")
    assert (found.count.tolist(), found.mean.tolist()) == ([15], [12])


def test_statistics_of_datasets_of_which_one_declares_nodata():
    values = VALUES[0].astype("i2")
    paths = save_tiff("a.tif", values, nodata=19), save_tiff("b.tif", values)
    (found,) = fs.statistics(fs.Dataset(paths[0]) + fs.Dataset(paths[1]))
    assert found.count.tolist() == [39]
    assert found.mean == pytest.approx((2 * values.sum() - 19) / 39)


def test_a_copy_is_turned_and_ends_at_gaps():
    save(cube(VALUES, hours=[0, 6, 12, 30, 36, 42]), "a")
    save(backwards(cube(VALUES), "y").transpose("x", "y", "time"), "b")
    assert main(["reshard", "*.nc", "copy", "--keep-files"]) == 0
    windows = everything(fs.Dataset("copy", window=3))["v"]
    assert_array_equal(windows, [VALUES[start : start + 3] for start in (0, 3, 0, 1, 2, 3)])


def test_a_copy_keeps_labels():
    labels = np.where(VALUES % 3 == 0, 255, VALUES % 3).astype("u1")
    assert main(["reshard", save(cube(labels), "a", _FillValue=255), "copy", "--dtype", "uint8"]) == 0
    assert_array_equal(everything(fs.Dataset("copy"))["v"], labels, strict=True)


def test_a_copy_has_nan_for_nodata_or_says_what_it_lost(capsys):
    save_tiff("a.tif", VALUES[0].astype("i2"), nodata=7)
    assert main(["reshard", "a.tif", "floats", "--dtype", "float32"]) == 0
    assert_array_equal(fs.Dataset("floats")[0][0], np.where(VALUES[0] == 7, np.nan, VALUES[0]))
    assert "nodata" not in capsys.readouterr().err
    assert main(["reshard", "a.tif", "integers"]) == 0
    assert_array_equal(fs.Dataset("integers")[0][0], VALUES[0])
    assert "Field(nodata=7)" in capsys.readouterr().err


def test_a_copy_beside_a_compressed_archive_is_turned_too():
    save(cube(VALUES), "a")
    save(backwards(cube(VALUES), "y"), "b")
    np.savez_compressed("numbers.npz", np.arange(6))
    assert main(["reshard", "a=a.nc", "b=b.nc", "n=numbers.npz", "copy"]) == 0
    assert_array_equal(everything(fs.Dataset("copy"))["b"], VALUES)
