"""What files declare is read as their specifications mean it, and odd declarations harm nothing."""

import json
from pathlib import Path

import blosc2
import h5py
import netCDF4
import numpy as np
import pytest
import rasterio
import tifffile
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import fastshard as fs
from declaring import HOURS, backwards, cube, everything, save
from fastshard._files.formats.containers import describe, open_container
from fastshard._files.formats.description import Series

KINDS = ["netcdf3", "netcdf4", "zarr2", "zarr3"]
VALUES = np.arange(24, dtype="f4").reshape(2, 3, 4)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def declared(path, name="v", series=None):
    with open_container(str(Path(path).absolute())) as container:
        return describe(container, name, series or Series(None)).declared


def read(source, name="v", **options):
    return everything(fs.Dataset(source, fs.Field(name), **options))


def wkt(code):
    return rasterio.CRS.from_epsg(code).to_wkt()


@pytest.mark.parametrize("kind", KINDS)
def test_packed_coordinates_are_each_files_own(kind):
    """As in the sectors of GOES, which all store 0, 1, 2 and so on."""
    paths = []
    for stem, array in {"a": cube(VALUES), "b": backwards(cube(VALUES), "y")}.items():
        y = array.y.values
        array.y.encoding = {"dtype": "i2", "scale_factor": y[1] - y[0], "add_offset": y[0], "_FillValue": -1}
        paths.append(save(array, stem, kind))
    assert_array_equal(read(paths), [*VALUES, *VALUES])


def test_a_classic_coordinate_has_its_own_units():
    series = Series(None)
    for units in ("m", "km"):
        array = cube(VALUES)
        array.x.attrs["units"] = units
        assert declared(save(array, units, "netcdf3"), series=series).axes[2].units == units


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_a_namesake_along_another_dimension_is_no_coordinate(form):
    for name, places in {"a.nc": [1, 2], "b.nc": [2, 1]}.items():
        with netCDF4.Dataset(name, "w", format=form) as file:
            for dimension in ("n", "x"):
                file.createDimension(dimension, 2)
            file.createVariable("x", "f4", ("n",))[:] = places
            file.createVariable("v", "f4", ("n", "x"))[:] = np.eye(2)
    assert not declared("a.nc").axes[1].data
    assert_array_equal(read("*.nc"), [*np.eye(2), *np.eye(2)])


def test_an_array_of_pytables_is_no_dimension_scale():
    for name, values in {"a.h5": [1, 2, 3], "b.h5": [6, 5, 4]}.items():
        with h5py.File(name, "w") as file:
            file.create_dataset("y", data=values).attrs["CLASS"] = np.bytes_("ARRAY")
    assert read("*.h5", "y", sample_axis=None).tolist() == [[1, 2, 3], [6, 5, 4]]


def test_unsigned_values_have_no_default_fill():
    with netCDF4.Dataset("a.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("n", 3)
        variable = file.createVariable("v", "i2", ("n",))
        variable[:] = np.array([32768, 32769, 32770], "u2").view("i2")
        variable._Unsigned = "true"
    with netCDF4.Dataset("a.nc") as file:
        expected = file["v"][:].filled(0)
    assert_array_equal(everything(fs.Dataset("a.nc", fs.Field("v", dtype="float32", fill_nan=0))), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_the_times_of_scan_lines_leave_them_lines(kind):
    array = cube(VALUES).isel(time=0, drop=True).assign_coords(seen=("y", [0, 1, 2], {"units": HOURS}))
    paths = [save(array, "a", kind), save(backwards(array, "y").drop_vars("seen"), "b", kind)]
    fields = fs.Field("a"), fs.Field("b")
    assert_array_equal(*everything(fs.Dataset(dict(zip("ab", paths)), fields, sample_axis=None)))
    assert declared(paths[0]).axes[0].role == "Y"


@pytest.mark.parametrize("names", [("forecast_reference_time", "time"), ("time", "valid_time")])
def test_a_forecast_is_at_the_time_when_it_holds(names):
    def forecast(stem, *hours):
        meanings = "forecast_reference_time", "time"
        times = {
            name: ((), hour, {"units": HOURS, "standard_name": meaning})
            for name, hour, meaning in zip(names, hours, meanings)
        }
        return save(cube(VALUES).isel(time=0, drop=True).assign_coords(times), stem)

    assert len(fs.Dataset({"a": forecast("a", 0, 6), "b": forecast("b", 6, 6)}, sample_axis=None)) == 1
    with pytest.raises(fs.FormatError, match="06:00:00 would go with 2020-01-01 12:00:00"):
        fs.Dataset({"a": "a.nc", "c": forecast("c", 0, 12)}, sample_axis=None)


@pytest.mark.parametrize("kind", ["netcdf4", "zarr2"])
@pytest.mark.parametrize("said", ["crs", "/crs", "../crs", "wgs84: lat lon crs: x y"])
def test_a_grid_mapping_is_found_from_a_group(kind, said):
    mappings = {
        name: ((), b"", {"crs_wkt": wkt(code)}) for name, code in {"crs": 32633, "wgs84": 4326}.items()
    }
    parts = {None: xr.Dataset(mappings), "g": cube(VALUES, grid_mapping=said).to_dataset()}
    path = "a.nc" if kind == "netcdf4" else "a.zarr"
    for group, part in parts.items():
        if kind == "netcdf4":
            part.to_netcdf(path, "a" if group else "w", group=group)
        else:
            part.to_zarr(path, group=group, mode="a", zarr_format=2, consolidated=False)
    assert declared(path, "g/v").crs.text == "EPSG:32633"


def test_a_zarr_array_that_is_named_by_its_folder_has_its_crs_and_time():
    array = cube(VALUES).isel(time=1).assign_coords(spatial_ref=((), 0, {"crs_wkt": wkt(32633)}))
    found = declared(save(array, "a", "zarr3") + "/v", "")
    assert (found.crs.text, found.moment.coordinate.tolist()) == ("EPSG:32633", [6])


def test_linked_variables_keep_their_dimensions():
    for stem, array in {"a": cube(VALUES), "b": backwards(cube(VALUES), "y").transpose(..., "y")}.items():
        with h5py.File(f"{stem}.h5", "w") as file:
            file["v"], file["y"] = h5py.ExternalLink(save(array, stem), "v"), [1, 2, 3]
    assert_array_equal(read("*.h5"), [*VALUES, *VALUES])


ODD_IN_HDF5 = [
    ("units", h5py.Empty("S1")),
    ("coordinates", h5py.Empty("S1")),
    ("units", np.empty(0, "S1")),
    ("DIMENSION_LABELS", "time"),
    ("DIMENSION_LIST", 3),
    ("DIMENSION_LIST", ["t", "y", "x"]),
    ("DIMENSION_LIST", "t y x"),
    ("grid_mapping", "+proj=longlat +init=epsg:4326"),
]


@pytest.mark.parametrize(("key", "value"), ODD_IN_HDF5)
def test_odd_attributes_of_hdf5(key, value):
    with h5py.File("a.nc", "w") as file:
        file.create_dataset("v", data=VALUES, maxshape=(None, 3, 4)).attrs[key] = value
    assert_array_equal(everything(fs.Dataset("a.nc", window=1))["v"][:, 0], VALUES)


ODD_IN_ZARR = [
    ({"_FillValue": "none"}, {}),
    ({"_ARRAY_DIMENSIONS": 3}, {}),
    ({"_ARRAY_DIMENSIONS": ["t", "y" * 300, "\0"]}, {}),
    ({"_ARRAY_DIMENSIONS": ["t", "y", "x"], "grid_mapping": "PROJCS" * 99, "coordinates": "../../b /"}, {}),
    ({}, {"ome": "yes"}),
    ({}, {"multiscales": {"layout": [{"asset": "0"}]}}),
    ({}, {"multiscales": [{"axes": [{}, {}, {}], "datasets": [{"path": "0"}, "1"]}]}),
]


@pytest.mark.parametrize(("own", "above"), ODD_IN_ZARR)
def test_odd_attributes_of_zarr(own, above):
    group = zarr.open_group("a.zarr", mode="w", zarr_format=2, attributes=above)
    group.create_array("0", data=VALUES, attributes=own)
    assert_array_equal(read("a.zarr", "0", window=1)[:, 0], VALUES)


def test_a_zarr_type_may_be_an_object():
    zarr.create_array("a.zarr", data=VALUES)
    path = Path("a.zarr/zarr.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), "data_type": {"name": "float32"}}))
    assert_array_equal(everything(fs.Dataset("a.zarr")), VALUES)


@pytest.mark.parametrize("is_old", [False, True])
def test_nczarr_has_dimensions_of_its_own(is_old):
    with netCDF4.Dataset(f"file://{Path.cwd()}/a.zarr#mode=nczarr,file", "w") as file:
        file.createDimension("t", 3)
        file.createVariable("height", "f4", ())[...] = 2
        variable = file.createVariable("v", "i2", ("t",))
        variable.scale_factor = 0.5
        variable[:] = [0.5, 1, 1.5]
    if is_old:
        path = Path("a.zarr/v/.zarray")
        path.write_text(json.dumps({**json.loads(path.read_text()), "_NCZARR_ARRAY": {"dimrefs": ["/t"]}}))
        Path("a.zarr/v/.zattrs").write_text('{"scale_factor": 0.5}')
    found = everything(fs.Dataset("a.zarr", sample_axis="t"))
    assert {name: values.tolist() for name, values in found.items()} == {"v": [0.5, 1, 1.5]}


def space(name, unit):
    return {"name": name, "type": "space", "unit": unit}


@pytest.mark.parametrize("version", ["0.2", "0.3", "0.4", "0.5"])
def test_versions_of_ome_zarr(version):
    name = "scale0/image" if version == "0.5" else "0"
    image = {"version": version, "datasets": [{"path": name}]}
    if version == "0.3":
        image["axes"] = list("tczyx")
    elif version > "0.3":
        image["axes"] = [{"name": "t", "type": "time"}, {"name": "c"}, space("z", "micrometer")]
        image["axes"] += [space(letter, "nanometer") for letter in "yx"]
        image["datasets"][0]["coordinateTransformations"] = [{"type": "scale", "scale": [9, 1, 2, 500, 500]}]
    said, is_new = {"multiscales": [image]}, version == "0.5"
    group = zarr.open_group("a.zarr", zarr_format=2 + is_new, attributes={"ome": said} if is_new else said)
    group.create_array(name, data=VALUES[None, None], dimension_names=list("tczyx") if is_new else None)
    found = declared("a.zarr", name)
    assert [(axis.name, axis.role) for axis in found.axes] == list(zip("tczyx", ["T", "", *"ZYX"]))
    assert_allclose(found.spacing, (0, 0, 2, 0.5, 0.5) if version > "0.3" else (0, 0, 1, 1, 1))


SIZES = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25}
STACKS = [
    ("imagej", {"unit": "um"}, 4),
    ("imagej", {"spacing": -2}, 8),
    ("imagej", {"unit": "micron", "zunit": "nm", "spacing": 500}, 2),
    ("imagej", {"unit": "um", "spacing": "unknown"}, 0),
    ("ome", {**SIZES, "PhysicalSizeZ": 500, "PhysicalSizeZUnit": "nm"}, 2),
    ("ome", {**dict.fromkeys(SIZES, 0.00025), "PhysicalSizeXUnit": "mm", "PhysicalSizeYUnit": "mm"}, 0),
]


@pytest.mark.parametrize(("kind", "said", "ratio"), STACKS)
def test_the_spacing_of_stacks(kind, said, ratio):
    options = {kind: True, "resolution": (4, 4), "photometric": "minisblack"}
    tifffile.imwrite("a.tif", VALUES, metadata={"axes": "ZYX", **said}, **options)
    assert_allclose(declared("a.tif", "").spacing, (0.25 * ratio, 0.25, 0.25))


ODD_TAGS = [
    [(33550, "d", 1, 10.0), (33922, "d", 6, (0, 0, 0, 5, 5, 0))],
    [(33550, "d", 3, (1, 1, 0)), (33922, "d", 1, 0.0)],
    [(34264, "d", 1, 1.0)],
    [(34735, "H", 1, 1)],
    [(34735, "H", 8, (1, 1, 0, 1, 3078, 34736, 1, 5))],
    [(42112, "s", 0, b"<GDALMetadata>\x81\x8d</GDALMetadata>")],
]


@pytest.mark.parametrize("tags", ODD_TAGS)
def test_odd_tags_of_geotiff(tags):
    tifffile.imwrite("a.tif", VALUES[0], extratags=tags)
    assert_array_equal(fs.Dataset("a.tif")[0], VALUES[:1])


def test_dates_in_blosc2_count_in_the_first_files_unit():
    hours = np.array(["2020-01-01T06", "2020-01-02T00"], "M8[h]")
    blosc2.asarray(hours.astype("M8[s]"), urlpath="a.b2nd")
    blosc2.asarray(hours, urlpath="b.b2nd")
    assert_array_equal(everything(fs.Dataset("*.b2nd")), np.tile(hours.astype("M8[s]").view("i8"), 2))
