"""Labels stay labels, missing values are not numbers, and the files of an array share their units."""

import os

import netCDF4
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import fastshard as fs
from declaring import cube, everything, save, save_nifti, save_tiff

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
LABELS = (np.arange(2 * 4 * 4).reshape(2, 4, 4) * 7 % 3 * 3).repeat(4, 1).repeat(4, 2)
TURN = {"augment": fs.Augment(rotate=fs.Range(30, 30))}


def read(source, array=None, dataset=None, loader=None, **field):
    return everything(fs.Dataset(source, fs.Field(array, **field), **dataset or {}), **loader or {})


@pytest.mark.parametrize("kind", ["netcdf3", "netcdf4", "zarr2", "zarr3"])
def test_integers_with_a_fill_value(kind):
    labels = np.where(LABELS == 6, -1, LABELS).astype("i2")
    path = save(cube(labels), "a", kind, _FillValue=-1)
    assert_array_equal(read(path, dtype="int64"), labels)
    assert_array_equal(read(path, remap={-1: 9}), np.where(labels < 0, 9, labels))
    assert_array_equal(read(path, dtype="uint8", fill_nan=255), labels.astype("u1"))
    assert_array_equal(read(path), np.where(labels < 0, np.nan, labels))
    turned = read(path, loader=TURN)
    assert set(np.unique(turned[~np.isnan(turned)])) == {0, 3}
    both = (fs.Field(dtype="int64"), fs.Field(mean=1, std=2))
    kept, normalised = everything(fs.Dataset(path, both))
    assert_array_equal(normalised, np.where(kept < 0, np.nan, (kept - 1) / 2))
    data = fs.Dataset(path, both[0])
    assert fs.statistics(data).mean == labels[labels >= 0].mean()
    assert set(fs.statistics(data, labels=True).labels) == {-1, 0, 3}


def test_int32_loses_no_digit():
    values = np.array([2**31 - 2, 2**24 + 1, -5, 7], "i4").reshape(1, 2, 2)
    path = save(cube(values), "a", _FillValue=-5)
    assert_array_equal(read(path), np.where(values == -5, np.nan, values))
    assert_array_equal(read(path, dtype="int32"), values)
    assert read(path, mean=1, std=2).dtype == "float32"
    assert fs.statistics(fs.Dataset(path, fs.Field(dtype="int32"))).max == 2**31 - 2


@pytest.mark.parametrize("kind", ["nii", "tif", "nc", "npy", "memory"])
def test_labels_in_several_types(kind):
    arrays = [LABELS[:1].astype(dtype) for dtype in ("u1", "i2", "u4")]
    writers = {
        "nii": lambda n, values: save_nifti(f"{n}.nii", values),
        "tif": lambda n, values: save_tiff(f"{n}.tif", values),
        "nc": lambda n, values: save(cube(values), n),
        "npy": lambda n, values: np.save(f"{n}.npy", values) or f"{n}.npy",
        "memory": lambda n, values: values,
    }
    source = [writers[kind](*each) for each in enumerate(arrays)]
    assert_array_equal(
        read(source, remap={6: 1}).reshape(3, 16, 16), [np.where(LABELS[0] == 6, 1, LABELS[0])] * 3
    )
    assert set(np.unique(read(source, dtype="int64", loader=TURN))) == {0, 3, 6}
    if kind in ("npy", "memory"):
        with pytest.raises(fs.FormatError, match=r"int16.*uint8"):
            read(source)
    else:
        assert set(np.unique(read(source, loader=TURN))) == {0, 3, 6}


def test_masks_among_pictures_are_still_refused():
    save_tiff("a.tif", np.zeros((4, 4), "f4")), save_tiff("a_mask.tif", np.zeros((4, 4), "u1"))
    with pytest.raises(fs.FormatError, match="one dtype"):
        fs.Dataset("*.tif")


def test_scaled_labels_are_rounded():
    path = save_nifti("a.nii", LABELS.astype("f8"), dtype="i2")
    for dtype in ("uint8", "int64"):
        assert_array_equal(read(path, dtype=dtype)[0], LABELS)
    assert_array_equal(read(path, remap={3: 1})[0], np.where(LABELS == 3, 1, LABELS))
    focused = fs.Patches((1, 1, 1), 20, focus=fs.Focus(None, [3], share=1))
    assert (read(path, dtype="int64", dataset={"patches": focused}) == 3).all()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.usefixtures("instruction_set")
def test_nan_never_becomes_an_integer(dtype):
    values = np.ones((2, 30, 30), dtype)
    values[1, 15, 15] = np.nan
    for loader, field in [({}, {}), (TURN, {}), ({"augment": "d4"}, {"clip": (0, 5)})]:
        with pytest.raises(ValueError, match=r"Field 0 .*NaN.*int64.*fill_nan"):
            read(values, dtype="int64", loader=loader, **field)
    assert read(values[:1], dtype="int64").all()
    assert read(values, dtype="int64", fill_nan=-1)[1, 15, 15] == -1


def test_packed_missing_values_never_become_integers():
    values = np.where(LABELS == 6, np.nan, LABELS)
    path = save(cube(values), "a", dtype="int16", scale_factor=0.3, _FillValue=-99)
    for field in ({}, {"remap": {9: 9}}):
        with pytest.raises(ValueError, match="fill_nan"):
            read(path, dtype="int16", **field)
        assert_array_equal(read(path, dtype="int16", fill_nan=6, **field), LABELS)


def test_nodata_and_rules_match_stored_values():
    values = np.full((1, 8, 8), 1.5)
    values[:, :, :2], values[:, :2, 2:] = np.nan, 2.5
    path = save(cube(values), "a", dtype="int16", scale_factor=0.5, add_offset=1, _FillValue=-999)
    assert_array_equal(read(path, nodata=3), np.where(values == 2.5, np.nan, values))
    with pytest.raises(ValueError, match=r"nodata 2.5 .*int16.*stored value"):
        read(path, nodata=2.5)
    for avoided, tiles in [([-999], 12), ([np.nan], 12), ([3], 13), ([3, np.nan], 9), ([2.5], 16)]:
        assert len(fs.Dataset(path, patches=fs.Tiles(2, avoid=fs.Avoid(None, avoided)))) == tiles
    assert (read(path, dataset={"patches": fs.Patches(1, 9, focus=fs.Focus(None, 3, share=1))}) == 2.5).all()
    assert read(path, "v", dataset={"unpack": {"v": False}}).max() == 3


def with_holes(kind, dtype):
    """Two files of fives, whose left halves are missing, and what is stored there."""
    holes = np.arange(8) < 4
    if kind == "default fill":
        for number, form in enumerate(["NETCDF4", "NETCDF3_CLASSIC"]):
            with netCDF4.Dataset(f"{number}.nc", "w", format=form) as file:
                axes = [file.createDimension(*each).name for each in (("time", 1), ("y", 8), ("x", 8))]
                file.createVariable("v", dtype, axes)[:] = np.ma.masked_array(
                    np.full((1, 8, 8), 5), np.tile(holes, 8)
                )
        return ["0.nc", "1.nc"], [netCDF4.default_fillvals[dtype]] * 2
    marks = [-9999, -9999 if kind == "nodata" else -1]
    scenes = [np.broadcast_to(np.where(holes, mark, 5), (8, 8)).astype(dtype) for mark in marks]
    return [save_tiff(f"{n}.tif", scenes[n], nodata=marks[n]) for n in range(2)], marks


@pytest.mark.parametrize("kind", ["nodata", "different nodata", "default fill"])
@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_missing_values_are_not_numbers(kind, dtype):
    source, marks = with_holes(kind, dtype)

    def left(**field):
        return read(source, **field).reshape(2, 8, 8)[:, 0, 0]

    assert_array_equal(left(), np.array(marks, dtype))
    assert_array_equal(left(fill_nan=2), [2, 2])
    for field in ({"mean": 1, "std": 2}, {"log": "db"}, {"resize": 4, "resample": "linear"}):
        found = read(source, **field)
        assert np.isnan(found[..., 0]).all()
        assert np.isfinite(found[..., -1]).all()
    assert np.isfinite(left(mean=1, std=2, nodata=())).all()
    turned = read(source, pad="edge", loader=TURN)
    assert_allclose(turned[~np.isnan(turned) & ~np.isin(turned, np.array(marks, dtype))], 5, rtol=1e-6)
    stats = fs.statistics(fs.Dataset(source, fs.Field()))
    assert (stats.mean, stats.count) == (5, 64)
    assert len(fs.Dataset(source, patches=fs.Tiles(4, avoid=fs.Avoid(None, np.nan)))) == 4


def test_each_array_of_a_stack_has_its_own_nodata():
    values = np.array([[1, 2], [3, 4]], "u2")
    source = {
        "a": save_tiff("a.tif", values, nodata=1),
        "b": save_tiff("b.tif", values, nodata=2),
        "c": values[None, None],
    }
    assert read(source, ["a", "b", "c"], fill_nan=[7, 8, 9])[0, :, 0].tolist() == [[7, 2], [1, 8], [1, 2]]


def test_a_declared_zero_stays_a_number():
    path = save_tiff("a.tif", np.array([[0, 4]], "u2"), nodata=0)
    assert read(path, mean=2, std=2).ravel().tolist() == [-1, 1]
    assert read(path, mean=2, std=2, fill_nan=2).ravel().tolist() == [0, 1]
    assert fs.statistics(fs.Dataset(path)).mean == 4
    for version in (2, 3):
        names = (
            {"dimension_names": ["t", "x"]}
            if version == 3
            else {"attributes": {"_ARRAY_DIMENSIONS": ["t", "x"]}}
        )
        zarr.create_array(
            f"{version}.zarr", data=np.eye(4, dtype="f4"), fill_value=0, zarr_format=version, **names
        )
        assert fs.statistics(fs.Dataset(f"{version}.zarr", fs.Field(fill_nan=9))).max.max() == 1


def test_bytes_have_no_default_fill():
    assert np.isfinite(read(save(cube(np.full((1, 2, 2), 255, "u1")), "a"), mean=0, std=1)).all()


@pytest.mark.usefixtures("instruction_set")
def test_negative_numbers_go_to_the_lower_bound_under_log():
    values = np.array([[-1e-4, 0, 10, np.nan, -np.inf]], "f4")
    assert_allclose(read(values, log="db", clip=(-30, 15)), [[-30, -30, 10, np.nan, -30]], rtol=1e-6)


@pytest.mark.parametrize("kind", ["netcdf4", "zarr3", "tiff"])
def test_units(kind):
    def opened(*units, **options):
        values = np.ones((1, 2, 2), "f4")
        stems = [f"{len(os.listdir())}-{number}" for number in range(len(units))]
        if kind == "tiff":
            return fs.Dataset(
                [save_tiff(f"{s}.tif", values, units=u) for s, u in zip(stems, units)], **options
            )
        return fs.Dataset([save(cube(values, units=u), s, kind) for s, u in zip(stems, units)], **options)

    for alike in [
        ("K", "kelvin", "", "degrees_K"),
        ("m s-1", "m/s", "m s**-1", "meters per second"),
        ("kg/(m2 s)", "kg m^-2 s^-1"),
        ("(m/s)^2", "m2 s-2", "J/kg"),
        ("degrees_north", "degree_N"),
        ("1", "kg kg-1"),
    ]:
        assert len(opened(*alike)) == len(alike)
    for different in [
        ("K", "degC"),
        ("m", "mm"),
        ("Pa", "hPa"),
        ("mm/h", "mm/day"),
        ("%", "1"),
        ("mW", "MW"),
        ("kg kg-1", "mol mol-1"),
    ]:
        with pytest.raises(
            fs.FormatError, match=rf"units '{different[0]}'.*'{different[1]}'.*as_stored='units'"
        ):
            opened(*different)
    assert len(opened("K", "degC", as_stored="units")) == 2


def test_scales_are_brought_to_the_first_files():
    def scene(name, value, **calibration):
        return save_tiff(name, np.array([[value, 0]], "u2"), nodata=0, **calibration)

    old, new = scene("old.tif", 500), scene("new.tif", 1500, offsets=-1000)
    assert read([old, new], fill_nan=-1).ravel().tolist() == [500, -1, 500, -1]
    assert read([new, old], dtype="int32")[:, 0, 0, 0].tolist() == [1500, 1500]
    assert read([old, new], dataset={"as_stored": "units"})[:, 0, 0, 0].tolist() == [500, 1500]
    fine, coarse = scene("fine.tif", 500, scales=1e-4), scene("coarse.tif", 50, scales=1e-3)
    assert read([fine, coarse])[:, 0, 0, 0].tolist() == [500, 500]
    with pytest.raises(fs.FormatError, match=r"fine.tif has the scale.*old.tif.*as_stored='units'"):
        read([fine, old])
