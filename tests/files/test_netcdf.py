"""NetCDF files, and Zarr stores that follow its conventions, give what xarray gives."""

import h5py
import netCDF4
import numpy as np
import pytest
import scipy.io
import xarray as xr

import fastshard as fs
from stored_arrays import (
    assert_equal,
    assert_reads,
    pick,
    random_chunks,
    random_shape,
    random_values,
    read_all,
)

FORMATS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4_CLASSIC", "NETCDF4"]
pytestmark = pytest.mark.filterwarnings("ignore:.*(multiple fill values|Consolidated metadata)")


def random_packing(rng, dtype):
    number = np.float64 if dtype == "f8" else pick(rng, [np.float32, np.float64])
    attributes = {"scale_factor": number(0.013), "add_offset": number(-271.3), "missing_value": dtype.type(5)}
    if dtype.kind == "i" and dtype.itemsize < 4:
        attributes["_Unsigned"] = "true"
    return {key: value for key, value in attributes.items() if rng.random() < 0.4}


@pytest.mark.parametrize("seed", range(30))
def test_random_files(tmp_path, seed):
    rng, path, form = np.random.default_rng(seed), tmp_path / "a.nc", FORMATS[seed % len(FORMATS)]
    shape, unlimited = random_shape(rng, 4, most=7), rng.random() < 0.6
    types = ["i1", "i2", "i4", "f4", "f8", *(["u1", "u2", "i8"] if form.endswith(("DATA", "4")) else [])]
    stored = {}
    with netCDF4.Dataset(path, "w", format=form) as file:
        for axis, extent in zip("tzyx", shape):
            file.createDimension(axis, None if axis == "t" and unlimited else extent)
        for name in "abc"[: rng.integers(1, 4)]:
            axes, dtype = rng.integers(1, 5), np.dtype(pick(rng, types))
            options = {"fill_value": pick(rng, [None, 3, -1 if dtype.kind != "u" else 0])}
            if form.startswith("NETCDF4") and rng.random() < 0.7:
                chunks = random_chunks(rng, shape[:axes])
                options.update(zlib=True, fletcher32=bool(rng.integers(2)), chunksizes=chunks)
            variable = file.createVariable(name, dtype, tuple("tzyx"[:axes]), **options)
            variable.set_auto_maskandscale(False)
            variable[:] = stored[name] = random_values(rng, shape[:axes], dtype)
            variable.setncatts(random_packing(rng, dtype))
    with xr.open_dataset(path, decode_cf=False) as packed:
        for name, values in stored.items():
            attributes = packed[name].attrs
            if values.dtype.name in ("int32", "int64") and "scale_factor" in attributes:
                attributes["scale_factor"] = np.float64(attributes["scale_factor"])  # Or xarray loses digits.
            unpacked = xr.decode_cf(packed)[name].values
            if unpacked.dtype.kind == "f":
                unpacked = unpacked.astype(np.result_type(values.dtype, "f4"))
            assert_reads(path, name, unpacked, rng)
            assert_equal(read_all(fs.Dataset(path, (fs.Field(name), fs.Index()), unpack=False)), values)


def test_a_variable_is_as_long_as_its_unlimited_dimension(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("t", None)
        file.createDimension("x", 3)
        file.createVariable("long", "f4", ("t", "x"))[:5] = np.ones((5, 3))
        file.createVariable("short", "f4", ("t", "x"), fill_value=-9, chunksizes=(3, 2))[:2] = np.ones((2, 3))
        file.createVariable("x", "f4", ("t", "x"))[:5] = np.full((5, 3), 2)  # Stored under another name.
    samples = list(fs.DataLoader(fs.Dataset(tmp_path / "a.nc"), batch_size=5))
    assert_equal(samples[0]["short"][:, 0], np.array([1, 1, np.nan, np.nan, np.nan], "f4"))
    assert_equal(samples[0]["x"], np.full((5, 3), 2, "f4"))


WRITERS = {
    "3.nc": lambda data, path: data.to_netcdf(path, format="NETCDF3_64BIT"),
    "4.nc": lambda data, path: data.to_netcdf(path),
    "2.zarr": lambda data, path: data.to_zarr(path, zarr_format=2),
    "3.zarr": lambda data, path: data.to_zarr(path, zarr_format=3),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_what_xarray_writes(tmp_path, suffix):
    rng, paths = np.random.default_rng(0), [tmp_path / f"{year}.{suffix}" for year in (0, 1)]
    for year, path in enumerate(paths):
        values = rng.normal(280, 10, (4, 3, 5))
        values[1, 2] = np.nan
        axes = ("time", "y", "x")
        data = xr.Dataset(
            {"packed": (axes, values), "masked": (axes, values.astype("f4")), "land": (axes, values > 280)},
            {"time": np.arange(4.0), "y": np.arange(3.0), "latitude": (("y", "x"), values[0]), "height": 2.0},
        )
        packing = {"scale_factor": 0.01 * (1 + year), "add_offset": 280.0}
        data["packed"].encoding = {"dtype": "int16", "_FillValue": -32767, **packing}
        data["masked"].encoding = {"_FillValue": -9999.9}
        WRITERS[suffix](data, path)
    expected = xr.concat([xr.load_dataset(path).reset_coords(drop=True) for path in paths], "time")
    (batch,) = fs.DataLoader(fs.Dataset(paths), batch_size=8)
    assert sorted(batch) == ["land", "masked", "packed"]
    assert batch["packed"].isnan().sum() == batch["masked"].isnan().sum() == 10
    for name, dtype in {"land": "?", "masked": "f4", "packed": "f4"}.items():
        assert_equal(batch[name], expected[name].values.astype(dtype))
    precise = fs.Dataset(paths, (fs.Field("packed", dtype="float64"), fs.Index()))
    assert_equal(read_all(precise), expected["packed"].values)
    assert fs.Dataset(paths, fs.Field("time"))[6] == 2


def test_a_truncated_classic_file_is_refused(tmp_path):
    path = tmp_path / "a.nc"
    xr.Dataset({"v": (("t", "x"), np.ones((4, 5)))}).to_netcdf(path, format="NETCDF3_CLASSIC")
    whole = path.read_bytes()
    for size, reason in (len(whole) - 8, "truncated"), (40, "header is damaged"):
        path.write_bytes(whole[:size])
        with pytest.raises(fs.FormatError, match=rf"a\.nc.*{reason}"):
            fs.Dataset(path)


@pytest.mark.parametrize("mode", ["nczarr", "zarr"])
@pytest.mark.parametrize(
    ("dtype", "options"), [("f8", {"zlib": True}), ("i2", {"zlib": True, "fletcher32": True}), ("f4", {})]
)
def test_zarr_stores_that_netcdf_writes(tmp_path, mode, dtype, options):
    values = np.random.default_rng(0).normal(0, 99, (5, 16)).astype(dtype)
    with netCDF4.Dataset(f"file://{tmp_path}/a.zarr#mode={mode},file", "w") as file:
        file.createDimension("t", 5)
        file.createDimension("x", 16)
        try:
            variable = file.createVariable("v", dtype, ("t", "x"), chunksizes=(2, 7), **options)
        except RuntimeError:
            pytest.skip("this netCDF was built without filters for Zarr")
        variable[:] = values
    assert_equal(read_all(fs.Dataset(tmp_path / "a.zarr", (fs.Field("v"), fs.Index()), unpack=False)), values)


def test_a_variable_that_was_copied_without_its_dimensions(tmp_path):
    values = np.arange(12.0).reshape(4, 3)
    xr.Dataset({"v": (("t", "x"), values)}).to_netcdf(tmp_path / "a.nc", unlimited_dims="t")
    with h5py.File(tmp_path / "a.nc") as source, h5py.File(tmp_path / "b.nc", "w") as target:
        source.copy("v", target)
    assert_equal(fs.Dataset(tmp_path / "b.nc")[3]["v"], values[3])


@pytest.mark.parametrize("names", ["a", "ab"])
def test_records_of_odd_sizes_that_scipy_writes(tmp_path, names):
    values = np.arange(15, dtype="i1").reshape(5, 3)
    with scipy.io.netcdf_file(tmp_path / "a.nc", "w") as file:
        file.createDimension("t", None)
        file.createDimension("x", 3)
        for name in names:
            file.createVariable(name, "b", ("t", "x"))[:] = values
    plain = (tmp_path / "a.nc").read_bytes()
    for content in (plain, plain[:4] + b"\xff" * 4 + plain[8:]):  # A stream does not count its records.
        (tmp_path / "a.nc").write_bytes(content)
        assert_equal(read_all(fs.Dataset(tmp_path / "a.nc", (fs.Field(names[-1]), fs.Index()))), values)
