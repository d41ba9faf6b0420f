"""select=, against xarray's sel."""

import datetime
import pickle
from pathlib import Path

import cftime
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import fastshard as fs
from declaring import backwards, north_up, save, save_tiff
from fastshard._tools.cli import main

LEVELS = [50, 250, 500, 700, 850, 1000]
STORAGE = {
    "contiguous": ("netcdf4", {}),
    "classic": ("netcdf3", {}),
    "chunked": ("netcdf4", {"chunksizes": (3, 2, 4, 5), "zlib": True}),
    "zarr": ("zarr2", {"chunks": (2, 1, 5, 7)}),
    "sharded": ("zarr3", {"chunks": (1, 3, 3, 4), "shards": (4, 6, 9, 12)}),
    "packed": ("netcdf4", {"dtype": "int16", "scale_factor": 1.0, "add_offset": 9.0, "_FillValue": -32768}),
}


def weather(times=None):
    times = pd.date_range("1999-12-30", periods=24, freq="6h") if times is None else times
    places = {"time": times, "level": LEVELS, "lat": np.linspace(60, -60, 9), "lon": np.arange(12) * 30.0}
    shape = tuple(map(len, places.values()))
    return xr.DataArray(np.arange(np.prod(shape), dtype="f4").reshape(shape), places, list(places), "z")


def in_files(array, storage="contiguous", turned=()):
    kind, encoding = STORAGE[storage]
    parts = [array.isel(time=rows) for rows in np.array_split(np.arange(array.time.size), 3)]
    parts[1] = backwards(parts[1], *turned)
    return [save(part, f"part{number}", kind, **encoding) for number, part in enumerate(parts)]


def all_of(dataset, **options):
    return torch.cat([batch.clone() for batch in fs.DataLoader(dataset, batch_size=5, **options)]).numpy()


def assert_selects(paths, array, select, **options):
    dataset = fs.Dataset(paths, fs.Field(array.name), select=select, **options)
    np.testing.assert_array_equal(all_of(dataset), array.sel(select).values, str(select))
    return dataset


def random_choice(rng, values, *, ordered):
    some = sorted(rng.choice(len(values), 2))
    kind = rng.integers(3 if ordered else 6)
    if kind < 2:
        return slice(values[some[0]], values[some[1]], int(rng.integers(1, 4)) if kind else None)
    if kind == 2:
        return [values[at] for at in sorted(rng.choice(len(values), 4, replace=False))]
    if kind == 3:
        return [values[at] for at in rng.choice(len(values), rng.integers(1, 6))]
    return values[some[0]] if kind == 4 else slice(values[some[1]], values[some[0]], -1)


@pytest.mark.parametrize("storage", STORAGE)
def test_random_selections(storage):
    rng, array = np.random.default_rng(len(storage)), weather()
    paths = in_files(array, storage)
    for trial in range(25):
        names = [name for name in array.dims if rng.random() < 0.7]
        select = {name: random_choice(rng, array[name].values, ordered=name == "time") for name in names}
        assert_selects(paths, array, select, io=("mmap", "pread")[trial % 2])


@pytest.mark.parametrize("storage", ["contiguous", "zarr"])
def test_files_in_other_directions_are_selected_as_the_first_runs(storage):
    array = weather()
    paths = in_files(array, storage, turned=("lat", "level"))
    for select in (
        {"lat": slice(50, -20), "level": [850, 250, 500]},
        {"lat": slice(45, -60, 2), "level": slice(250, 850)},
        {"lat": slice(-60, 45, -3), "level": 700},
    ):
        assert_selects(paths, array, select)


@pytest.mark.parametrize(
    "time",
    [
        "2000",
        "1999-12",
        "2000-01-02",
        slice("1999", "2000-01-01"),
        slice("2000-01-01T06", "2000-01-03 11:59"),
        slice("20000102", None, 3),
        slice(None, np.datetime64("2000-01-02")),
        slice(datetime.datetime(1999, 12, 31, 1), pd.Timestamp("2000-01-03T06")),
        ["1999-12-31", "2000-01-04T12"],
        pd.date_range("1999-12-31", periods=3, freq="36h"),
        "2000-01-02T06",
        np.datetime64("2000-01-02"),
    ],
    ids=str,
)
def test_dates(time):
    array = weather()
    assert_selects(in_files(array), array, {"time": time})


@pytest.mark.parametrize("calendar", ["noleap", "360_day", "all_leap", "julian"])
def test_calendars_of_models(calendar):
    array = weather(xr.date_range("2100-02-20", periods=24, calendar=calendar, use_cftime=True))
    paths = in_files(array)
    instant = cftime.datetime(2100, 3, 2, calendar=calendar)
    for time in (
        "2100-02",
        slice("2100-02-27", "2100-03-02"),
        "2100-03-01",
        slice(None, array.time.values[9]),
    ):
        assert_selects(paths, array, {"time": time})
    dataset = fs.Dataset(paths, fs.Field("z"), select={"time": [instant]})
    np.testing.assert_array_equal(all_of(dataset), array.sel(time="2100-03-02"))
    with pytest.raises(ValueError, match=f"the {calendar} calendar has no such date"):
        fs.Dataset(paths, select={"time": slice("2100-02-31", None)})


def test_rounded_times_and_months():
    days = xr.DataArray(
        np.arange(12.0), {"time": ("time", np.arange(12, dtype="f4") / 24 + 400)}, "time", "v"
    )
    days.time.attrs["units"] = "days since 2000-01-01"
    select = {"time": slice("2001-02-04T01", "2001-02-04T05")}
    assert all_of(fs.Dataset(save(days, "days"), fs.Field("v"), select=select)).tolist() == [1, 2, 3, 4, 5]
    months = days.assign_coords(time=("time", np.arange(12) + 0.5, {"units": "months since 1960-07-01"}))
    dataset = fs.Dataset(save(months, "months"), fs.Field("v"), select={"time": slice("1960-11", "1961-01")})
    assert all_of(dataset).tolist() == [4, 5, 6]


def test_durations_labels_and_positions():
    places = {"step": pd.to_timedelta([0, 6, 12, 24], "h"), "band": ["red", "green", "blue", "nir"]}
    array = xr.DataArray(
        np.arange(96.0).reshape(2, 4, 4, 3), places, ("sample", "step", "band", "member"), "v"
    )
    path = save(array, "a")
    for select in (
        {"step": "6h", "band": ["nir", "red"]},
        {"step": slice(np.timedelta64(6, "h"), datetime.timedelta(days=1)), "band": "blue"},
        {"band": slice("green", "blue"), "member": slice(0, 2)},
        {"member": -1, "sample": [1, 0]},
    ):
        assert_selects(path, array, select)


def test_each_file_of_one_time():
    array = weather().isel(time=slice(6))
    paths = [save(array.isel(time=at), f"at{at}") for at in range(6)]
    assert_selects(paths, array, {"time": slice("1999-12-30T12", None, 2), "level": 500}, sample_axis=None)


def test_other_names_and_units_in_other_files():
    array = weather()
    array.level.attrs["units"] = "hPa"
    other = backwards(array, "lat").rename(level="plev", lat="latitude").rename("t")
    other = other.assign_coords(plev=("plev", other.plev.values * 100.0, {"units": "Pa"}))
    select = {"level": [850, 500], "lat": slice(30, 0)}
    dataset = fs.Dataset({"z": save(array, "z"), "t": save(other, "t")}, select=select)
    for name in "zt":
        np.testing.assert_array_equal(dataset[3][name], array.sel(select)[3])


def test_a_geotiff():
    values = np.arange(3 * 20 * 30, dtype="i2").reshape(3, 20, 30)
    files = enumerate([(0, 2), (0, [2, 4, 6]), (9000, 2)])
    paths = [save_tiff(f"{n}.tif", values + n, north_up(left), scales=scales) for n, (left, scales) in files]
    select = {"x": slice(45, 120), "y": slice(3_999_980, 3_999_900), "band": [3, 1, 2]}
    dataset = fs.Dataset(paths, select=select)
    expected = np.stack([values, (values + 1) * np.array([1, 2, 3])[:, None, None]])
    np.testing.assert_array_equal(all_of(dataset), expected[:, [2, 0, 1], 2:10, 4:12])
    with pytest.raises(ValueError, match="would lie on no grid"):
        fs.Dataset(paths[0], select={"x": [5, 15, 45]})


@pytest.mark.parametrize(
    ("select", "message"),
    [
        ({"level": [500, 800]}, r"800 is not in \S*part0.nc \(array 'z'\). The nearest are 850, 700, 1000"),
        ({"time": "2000-01-02T07"}, r"2 other files. The nearest are '2000-01-02 06:00:00', '2000-01-02 12"),
        ({"time": "2005"}, r"'2005' selects nothing.* The nearest are '2000-01-04 18:00:00'"),
        ({"lat": slice(-30, 30)}, "runs from 60.0 to -60.0, and a slice must run the same way"),
        ({"time": slice(1999, 2000)}, "1999 is no date. Give one such as '1979'"),
        ({"time": ["2000-01-04", "1999-12-30"]}, "goes back to an earlier file"),
        ({"level": "low"}, "'low' is no number"),
        ({"level": []}, "the list is empty"),
        ({"level": slice(50, 500, 0.5)}, "step counts entries"),
        ({"height": 2}, r"'height', but the arrays that are read have \['time', 'level', 'lat', 'lon'\]"),
    ],
)
def test_errors(select, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fs.Dataset(in_files(weather()), select=select)


def test_arrays_without_coordinates_do_not_fall_out_of_step():
    array = weather()
    paths = in_files(array)
    np.save("labels.npy", np.arange(24))
    np.save("mask.npy", np.zeros((24, 9, 12)))
    for other, select in (("labels.npy", {"time": "2000"}), ("mask.npy", {"lon": slice(0, 150)})):
        with pytest.raises(ValueError, match="cuts 'z', but 'other' declares no such dimension"):
            fs.Dataset({"z": paths, "other": other}, select=select)
    dataset = fs.Dataset({"z": paths, "labels": "labels.npy"}, select={"level": 500})
    assert dataset[7]["labels"] == 7


@pytest.mark.parametrize("storage", ["contiguous", "classic", "zarr"])
def test_windows_patches_and_flips(storage):
    array = weather()
    paths = in_files(array, storage)
    select = {"time": slice("1999-12-31", None), "level": slice(250, 850, 2), "lon": slice(60, 270)}
    chosen = array.sel(select)
    copies = [save(chosen[rows], f"copy{rows.start}") for rows in (slice(0, 4), slice(4, 12), slice(12, 20))]
    fields = [fs.Field("z", steps=slice(0, 2), mean=[1, 2], std=3), fs.Field("z", steps=-1, channels=1)]
    for options in ({}, {"patches": fs.Patches(4, 30)}, {"patches": fs.Tiles(5, stride=2)}):
        found, expected = (
            list(fs.DataLoader(each, batch_size=4, shuffle=True, seed=1, augment="flips"))
            for each in (
                fs.Dataset(paths, fields, window=3, select=select, **options),
                fs.Dataset(copies, fields, window=3, **options),
            )
        )
        torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "select",
    [{"n": slice(13, 380)}, {"c": [2, 0, 1]}, {"n": slice(None, None, -1)}, {"c": slice(1, 3)}],
    ids=str,
)
def test_small_rows_in_chunks_that_stay_decoded(select):
    array = xr.DataArray(np.arange(1200.0).reshape(400, 3), dims=("n", "c"), name="v")
    dataset = fs.Dataset(save(array, "a", "zarr2", chunks=(50, 3)), fs.Field("v"), select=select)
    loader = fs.DataLoader(dataset, batch_size=16, shuffle=True)
    for _ in range(2):
        rows = sorted(row for batch in loader for row in batch.tolist())
        assert rows == sorted(array.sel(select).values.tolist())


def test_gaps_and_sequences():
    array = weather()
    paths = in_files(array, "chunked")
    select = {"time": array.time.values[[0, 1, 2, 3, 6, 7, 8, 9, 10]], "level": 50}
    with pytest.raises(fs.FormatError, match="has a gap in its even times"):
        fs.Dataset(paths, window=3, select=select)
    dataset = fs.Dataset(paths, fs.Field("z"), window=3, select=select, sequences=fs.Sequences(time="time"))
    expected = [array.values[start : start + 3, 0] for start in (0, 1, 6, 7, 8)]
    np.testing.assert_array_equal(all_of(dataset), expected)


def test_sequences_by_an_array():
    both = weather().to_dataset().assign(run=("time", np.arange(24) // 5), ends=("runs", [5, 24]))
    both.to_netcdf("a.nc")
    select = {"time": slice("1999-12-31", "2000-01-01")}
    dataset = fs.Dataset("a.nc", fs.Field("z"), select=select, sequences=fs.Sequences(ids="run"))
    assert [len(dataset[at]) for at in range(len(dataset))] == [1, 5, 2]
    with pytest.raises(ValueError, match="'ends' counts the stored rows"):
        fs.Dataset("a.nc", fs.Field("z"), select=select, sequences=fs.Sequences(starts="ends"))


def test_stacks_statics_and_places():
    array = weather()
    for number in range(3):
        part = array[8 * number : 8 * number + 8].to_dataset()
        part.assign(
            t=part.z[:, 0].drop_vars("level") + 0.5,
            land=array[number, 0].drop_vars(["level", "time"]),
            run=number,
        ).to_netcdf(f"{number}.nc")
    select = {"time": slice("2000-01-01T12", None), "level": [850, 500], "lat": slice(30, 0)}
    fields = [fs.Field(["z", "t"]), fs.Field("land", static=True), fs.Field("run"), fs.Info("place")]
    dataset, chosen = fs.Dataset("?.nc", fields, select=select), array.sel(lat=select["lat"])
    assert len(dataset) == 14
    for at, (stack, land, run, place) in enumerate(dataset[n] for n in range(14)):
        row = chosen.values[at + 10]
        np.testing.assert_array_equal(stack, [row[4], row[2], row[0] + 0.5])
        file = (at + 10) // 8
        np.testing.assert_array_equal(land, chosen[file, 0])
        assert run == place[0] == file


def test_scans_are_cached_by_selection():
    array = weather()
    path = save(array.where(array.level != 500), "a", "zarr2")
    tiles = fs.Tiles(3, avoid=fs.Avoid("z", np.nan))
    assert len(fs.Dataset(path, fs.Field("z"), select={"level": 250}, patches=tiles)) == 24 * 12
    with pytest.raises(ValueError, match=r"(?i)avoid"):
        fs.Dataset(path, fs.Field("z"), select={"level": 500}, patches=tiles)


@pytest.mark.parametrize("storage", ["contiguous", "zarr"])
def test_another_selection_is_other_data(storage):
    array = weather()
    paths = in_files(array, storage)
    low, high = (fs.Dataset(paths, fs.Field("z"), select={"level": [each, 1000]}) for each in (850, 700))
    state = fs.DataLoader(low, batch_size=2).state_dict()
    fs.DataLoader(again := pickle.loads(pickle.dumps(low)), batch_size=2).load_state_dict(state)
    np.testing.assert_array_equal(all_of(again), array.sel(level=[850, 1000]))
    with pytest.raises(ValueError, match="data"):
        fs.DataLoader(high, batch_size=2).load_state_dict(state)
    expected = array.sel(level=[700, 1000]).astype("f8").mean(["time", "lat", "lon"])
    np.testing.assert_allclose(fs.statistics(high).mean, expected)


def test_only_the_needed_chunks_are_read():
    array = weather()
    path = save(array, "a", "zarr2", chunks=(4, 1, 9, 12))
    for chunk in Path(path, "z").glob("[0-9]*"):
        if not chunk.name.startswith(("2.2.", "2.4.")):
            chunk.write_bytes(b"damaged")
    assert_selects(path, array, {"time": "2000-01-01", "level": [850, 500]})


def test_commands(capsys):
    array = weather()
    source = [*in_files(array), "--select", "time=2000..2000-01-03", "--select", "level=850,500"]
    assert main(["inspect", *source]) == 0
    assert "(2, 9, 12)  12" in capsys.readouterr().out
    assert main(["reshard", *source[:3], "copy", *source[3:]]) == 0
    expected = array.sel(time=slice("2000", "2000-01-03"), level=[850, 500])
    np.testing.assert_array_equal(all_of(fs.Dataset("copy", fs.Field("z"))), expected)
    assert main(["inspect", *source[:3], "--select", "level=800"]) == 1
    assert "The nearest are 850" in capsys.readouterr().out


@pytest.mark.parametrize("kind", ["netcdf4", "zarr3"])
def test_a_sample_axis_for_each_array(kind):
    array = weather()
    other = array.transpose("level", "time", ...).rename(time="valid").rename("t")
    np.save("bare.npy", bare := np.arange(5 * 24 * 2).reshape(5, 24, 2))
    source = {"z": save(array, "z", kind), "t": save(other, "t", kind), "bare": "bare.npy", "held": bare.T}
    dataset = fs.Dataset(source, sample_axis={"t": "valid", "bare": 1, "held": -2})
    for each in (dataset, pickle.loads(pickle.dumps(dataset))):
        expected = {"z": array[7], "t": array[7], "bare": bare[:, 7], "held": bare[:, 7].T}
        for name, values in expected.items():
            np.testing.assert_array_equal(each[7][name], values)
    for axes, message in (
        ({"t": "when"}, "has the dimensions"),
        ({"bare": 3}, "out of range"),
        ({"u": 1}, "'u'"),
    ):
        with pytest.raises(ValueError, match=message):
            fs.Dataset(source, sample_axis=axes)
