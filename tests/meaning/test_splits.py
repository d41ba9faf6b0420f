"""Selections of other rows from the same files agree, and names that the files lack are found."""

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import fastshard as fs
from declaring import backwards, everything, save, save_tiff
from fastshard._tools.cli import main, transforms

DAYS = pd.date_range("2000-12-29", periods=6)
PLACES = {"time": DAYS, "level": [250, 500, 850], "lat": [60.0, 30, 0], "lon": [0.0, 10, 20, 30]}
Z = xr.DataArray(np.arange(216, dtype="f4").reshape(6, 3, 3, 4), PLACES, list(PLACES), "z")
EARLY, LATE = Z[:3], Z[3:]


def selected(paths, select, field="z"):
    return everything(fs.Dataset(paths, fs.Field(field), select=select))


@pytest.mark.parametrize(
    "select",
    [
        {"time": "2001"},
        {"time": "2001", "lat": slice(60, 30), "level": slice(250, 500)},
        {"time": "2001", "lat": slice(0, 60, -1), "level": [850, 250, 500], "lon": 10},
        {"time": slice("2000-12-31", None), "level": 500},
        {"time": list(DAYS[[5, 3]])},
        {"time": list(DAYS[[1, 0, 3, 5]])},
    ],
    ids=range(6),
)
@pytest.mark.parametrize("kind", ["netcdf4", "zarr2"])
def test_the_first_file_leads_though_it_is_left_out(select, kind):
    late = backwards(LATE, *PLACES).transpose("lat", "lon", "time", "level")
    assert_array_equal(selected([save(EARLY, "a", kind), save(late, "b", kind)], select), Z.sel(select))


def test_other_arrays_follow_it():
    paths = [save(EARLY, "a"), save(backwards(LATE, "lat", "level"), "b")]
    others = [save(backwards(part, "lat"), f"w{at}") for at, part in enumerate([EARLY, LATE])]
    np.save("mask.npy", Z[0, 0].values)
    fields = [fs.Field("z"), fs.Field("w"), fs.Field("mask", static=True)]
    source = {"z": paths, "w": others, "mask": "mask.npy"}
    z, w, mask = fs.Dataset(source, fields, select={"time": "2001"}, as_stored="names")[0]
    for found, expected in (z, LATE[0]), (w, LATE[0]), (mask, Z[0, 0]):
        assert_array_equal(found, expected)


def test_a_region_that_leaves_out_the_first_file():
    paths = [save(EARLY.assign_coords(lat=[90.0, 80, 70]), "a"), save(backwards(LATE, "lat"), "b")]
    assert_array_equal(selected(paths, {"lat": slice(60, 0)}), LATE)


def test_times_and_types_are_those_of_all_files():
    def stamps(part):
        return part.time.rename("stamp").drop_vars("time").assign_coords(time=part.time)

    paths = [save(stamps(EARLY), "a"), save(stamps(LATE), "b")]
    assert (
        selected(paths, {"time": "2001"}, "stamp").tolist() == (LATE.time - Z.time[0]).dt.days.values.tolist()
    )
    paths = [save(EARLY.astype("f8"), "c"), save(LATE, "d")]
    assert selected(paths, {"time": "2001"}).dtype == selected(paths, {"time": "2000"}).dtype


@pytest.mark.parametrize(
    ("early", "late", "message"),
    [
        (EARLY.assign_attrs(units="K"), LATE.assign_attrs(units="degC"), "has the units"),
        (EARLY, LATE.isel(level=[1, 0, 2]), "different orders"),
        (EARLY, LATE.assign_coords(level=[100, 500, 850]), "different coordinates"),
        (EARLY.assign_coords(level=list("abc")), LATE.assign_coords(level=list("cab")), "different orders"),
    ],
    ids=range(4),
)
def test_what_cannot_be_brought_to_the_first_file_is_refused(early, late, message):
    paths = [save(early, "a"), save(late, "b")]
    with pytest.raises(fs.FormatError, match=message):
        selected(paths, {"time": "2001"})
    assert_array_equal(selected(paths, {"time": "2000"}), early)
    if not early.attrs:
        select = {"time": "2001", "level": early.level.values[:0:-1].tolist()}
        assert_array_equal(selected(paths, select), late.sel(select))


@pytest.mark.parametrize("factor", [1, 100])
def test_a_mean_is_turned_to_its_levels(factor):
    mean = Z.mean(["time", "lat", "lon"])
    stored = backwards(mean.assign_coords(level=mean.level * factor), "level").rename(level="plev")
    source = {"z": save(Z, "z"), "m": save(stored, "m")}
    assert_array_equal(everything(fs.Dataset(source, fs.Field("z", mean="m"))), Z - mean)


def test_an_attribute_is_turned_with_its_file():
    for stem, part in {"a": EARLY, "b": backwards(LATE, "level")}.items():
        part.to_dataset().assign_attrs(m=part.level.values * 1.0).to_netcdf(f"{stem}.nc")
    for select in {"time": "2001"}, {"time": "2001", "level": [850, 500]}:
        found = everything(fs.Dataset("?.nc", fs.Field("z", mean="@m"), select=select))
        assert_array_equal(found, (Z - Z.level).sel(select))


def test_names_that_no_file_has():
    path = save(Z.rename(lat="latitude", lon="longitude", level="plev", time="valid_time"), "a")
    select = {"lat": 60, "lon": slice(10, 20), "level": [850, 250], "time": "2001"}
    assert_array_equal(selected(path, select), Z.sel(select))
    assert_array_equal(selected(save(Z, "b"), {"latitude": 30, "plev": 500}), Z.sel(lat=30, level=500))
    for other in (
        Z.rename(lat="y"),
        Z.rename(lat="rlat").assign_coords(rlat=("rlat", [60, 30, 0], {"units": "degrees"})),
    ):
        with pytest.raises(ValueError, match="names the dimension 'lat'"):
            selected(save(other, other.dims[2]), {"lat": 60})
    with pytest.raises(ValueError, match="names the dimension 'lat'"):
        fs.Dataset(save_tiff("utm.tif", Z[0].values), sample_axis=None, select={"lat": slice(None)})


def test_figures_need_no_quotes_in_a_command():
    Z.to_dataset().assign_attrs(sp=2.0).to_netcdf("a.nc")
    assert main(["preview", "a.nc", "--array", "z", "--field", "z:std=@sp"]) == 0
    given = {"z@max": "z@max", "stats/std": "stats/std", "@a,@b/c": ("@a", "@b/c"), "1e3,2": (1000, 2)}
    for text, expected in given.items():
        (field,) = transforms.fields_from([f"std={text}"], {"z": "float32"}, jitters=False)
        assert field.std == expected


def test_a_third_component_is_not_left_as_it_is():
    with h5py.File("a.hdf5", "w") as file:
        file["t1_fields/v"] = np.ones((2, 4, 4, 4, 3), "f4")

    def flipped(augment, z=None, **options):
        field = fs.Field("t1_fields/v", vectors=fs.Vector(y=1, x=2, z=z), **options)
        return everything(fs.Dataset("a.hdf5", field, layout="DHWC"), augment=augment)

    with pytest.raises(ValueError, match=r"three components.*Vector's z"):
        flipped(fs.Augment(dflip=True))
    with pytest.raises(ValueError, match="turn only about D"):
        flipped(fs.Augment(rotate=[(-9, 9)] * 3))
    assert (flipped(fs.Augment(dflip=True), channels=[1, 2]) == 1).all()
    assert (flipped(fs.Augment(dflip=True), z=0)[..., 1:] == 1).all()
    assert (flipped(fs.Augment(hflip=True))[..., :2] == 1).all()
