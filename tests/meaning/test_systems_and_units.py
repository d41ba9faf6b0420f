"""CRSs, and the places and units of microscopes and scanners."""

import sys

import nibabel
import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import fastshard as fs
from declaring import cube, everything, north_up, save, save_nifti, save_tiff
from fastshard._files.formats import cache
from fastshard._files.formats.containers import describe, open_container
from fastshard._files.formats.description import Series
from fastshard._files.meaning import systems
from fastshard._tools.cli import main

COLUMNS = np.tile(np.arange(64, dtype="i2"), (64, 1))
MERCATOR = "+proj=tmerc +lon_0={} +k=0.9996 +x_0=500000 +ellps={} +units={}".format
CONIC = {"grid_mapping_name": "lambert_conformal_conic", "standard_parallel": 40.0}


def placed(image, label, grid="image", **options):
    return everything(fs.Dataset({"image": image, "label": label}, grid=grid, **options))


def tiffs(ours, theirs):
    image = save_tiff("image.tif", COLUMNS[:8, :8], north_up(500_500, 3_999_900), ours)
    return image, save_tiff("label.tif", COLUMNS, crs=theirs)


def mapped(stem, array, **said):
    return save(array.assign_attrs(grid_mapping="crs").assign_coords(crs=((), 0, said)), stem)


@pytest.mark.parametrize("code", [4087, 4547, 4647, 4839])
def test_a_low_code_may_be_projected(code):
    assert placed(*tiffs(f"EPSG:{code}", f"EPSG:{code}"))["label"][0, 0, 0, 0] == 50
    assert fs.Dataset("label.tif", spacing=30)[0].shape == (1, 22, 22)


@pytest.mark.parametrize("crs", ["EPSG:7844", "+proj=longlat +R=3396190"])
def test_any_geographic_crs_has_degrees(crs):
    tiff = save_tiff("a.tif", COLUMNS, north_up(130, -20, 0.01), crs)
    array = cube(COLUMNS[None], left=130, top=-20, pixel=0.01)
    array.x.attrs = array.y.attrs = {}
    for path in (tiff, mapped("a", array, crs_wkt=rasterio.CRS.from_user_input(crs).to_wkt())):
        with pytest.raises(ValueError, match="Degrees are no size"):
            fs.Dataset(path, spacing=0.02)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("EPSG:32633", MERCATOR(-100.5, "WGS84", "m")),
        (MERCATOR(10.5, "WGS84", "m"), MERCATOR(10.5, "bessel", "m")),
        (MERCATOR(10.5, "WGS84", "m"), MERCATOR(10.5, "WGS84", "ft").replace("500000", "152400")),
    ],
)
def test_another_crs_without_a_code(ours, theirs):
    with pytest.raises(fs.FormatError, match="their CRSs"):
        placed(*tiffs(ours, theirs))


def test_one_crs_in_two_spellings(monkeypatch):
    paths = tiffs("EPSG:32633", MERCATOR(15.0000001, "WGS84", "m"))
    assert placed(*paths)["label"][0, 0, 0, 0] == 50
    systems._distance.cache_clear()
    monkeypatch.setitem(sys.modules, "rasterio.warp", None)
    with pytest.raises(fs.FormatError, match="only rasterio could show"):
        placed(*paths)
    systems._distance.cache_clear()


def test_the_parameters_of_grid_mappings():
    def conic(stem, longitude, **more):
        return mapped(stem, cube(COLUMNS[None]), **CONIC | more, longitude_of_central_meridian=longitude)

    image = conic("image", -97.3, earth_radius=6371229)
    alike = conic("alike", np.float32(262.7), standard_parallel=[40, 40], earth_radius=6371000)
    assert_array_equal(placed(image, alike, None)["label"][0], COLUMNS)
    with pytest.raises(fs.FormatError, match="earth_radius"):
        placed(image, alike)
    with pytest.raises(fs.FormatError, match="longitude_of_central_meridian"):
        placed(image, conic("other", 10), None)


@pytest.mark.parametrize("crs", ["+proj=sinu +R=6371007.181", MERCATOR(10.5, "bessel", "ft")])
def test_a_crs_without_a_code_can_be_written_back(crs):
    grid = fs.Dataset(save_tiff("a.tif", COLUMNS, crs=crs), patches=fs.Tiles(8)).grids[0]
    with rasterio.open("a.tif") as file, open_container("a.tif") as container:
        assert rasterio.CRS.from_user_input(grid.crs) == file.crs
        described = describe(container, "", Series(None))
    described.version = (1, 1)
    assert cache._decode(cache._encode([[described]]))[0][0].declared == described.declared


@pytest.mark.parametrize("version", ["WKT1_GDAL", "WKT2_2019"])
@pytest.mark.parametrize(("code", "metres"), [(3413, 1), (2263, 1200 / 3937)])
def test_kilometres_come_back_in_the_unit_of_the_crs(code, metres, version):
    array = cube(COLUMNS[None], left=100, top=900, pixel=25)
    array.x.attrs["units"] = array.y.attrs["units"] = "km"
    path = mapped("a", array, crs_wkt=rasterio.CRS.from_epsg(code).to_wkt(version=version))
    grid = fs.Dataset(path, patches=fs.Tiles(8)).grids[0]
    assert_allclose(grid.transform, np.array([25, 0, 100, 0, -25, 900]) * 1000 / metres)


@pytest.mark.parametrize("has_affine", [True, False])
def test_a_scan_in_microns(has_affine):
    image = nibabel.Nifti1Image(np.zeros((9, 9, 9), "f4"), np.diag([25.0, 25, 25, 1]))
    image.header.set_xyzt_units("micron")
    image.set_sform(image.affine, int(has_affine))
    nibabel.save(image, "a.nii")
    tiles = fs.Dataset("a.nii", spacing=0.05, patches=fs.Tiles((4, 4, 4)))
    assert tiles.scenes == [(5, 5, 5)]
    if has_affine:
        assert_allclose(tiles.grids[0].affine, image.affine)


def test_halves_are_rounded_as_monai_does():
    utils = pytest.importorskip("monai.data.utils")
    for old, new in ((0.5, 1.2), (1, 1.2), (0.75, 1.5), (2.5, 3), (5, 1.2)):
        affine, extents = np.diag([old, 1, 1, 1.0]), range(20, 60)
        paths = [save_nifti(f"{n}.nii", np.zeros((n, 2, 2), "u1"), affine) for n in extents]
        zoomed = utils.zoom_affine(affine, (new, 1, 1), False)
        expected = [tuple(utils.compute_shape_offset((n, 2, 2), affine, zoomed)[0]) for n in extents]
        assert fs.Dataset(paths, spacing=(new, 1, 1), patches=fs.Tiles((2, 2, 2))).scenes == expected


def ome(path, values, scale, translation=None, unit="micrometer", common=None):
    def steps(scale, translation):
        moved = [{"type": "translation", "translation": [0, translation, translation]}] * bool(translation)
        return {"coordinateTransformations": [{"type": "scale", "scale": [1, scale, scale]}, *moved]}

    axes = [{"name": "t", "type": "time"}, *({"name": n, "type": "space", "unit": unit} for n in "yx")]
    image = {"axes": axes, "datasets": [{"path": "0", **steps(scale, translation)}]}
    image |= steps(*common) if common else {}
    group = zarr.open_group(path, mode="w", zarr_format=2, attributes={"multiscales": [image]})
    group.create_array("0", data=values[None])
    return f"{path}/0"


@pytest.mark.parametrize(
    "said", [(0.5, 16), (500, 16_000, "nanometer"), (0.25, 5, "micrometer", (2, 6))], ids=str
)
def test_a_region_of_an_ome_zarr(said):
    image, label = ome("image.zarr", COLUMNS, 0.5), ome("label.zarr", COLUMNS[32:48, 32:48], *said)
    for select in (None, {"x": slice(4, None)}):
        found = placed(image, label, "label", select=select)
        assert_array_equal(found["image"], found["label"])
    with pytest.raises(fs.FormatError, match="translations along 'y' are 0 and 16"):
        placed(image, label, None)


@pytest.mark.parametrize("translation", [None, 0.25])
def test_an_ome_zarr_that_is_coarser_and_covers_more(translation):
    image, label = ome("image.zarr", COLUMNS[:16, :16], 0.5), ome("label.zarr", COLUMNS, 1, translation)
    assert_array_equal(placed(image, label)["label"][0], COLUMNS[:8, :8])


def test_ome_zarr_labels_that_say_less_than_their_image():
    label = ome("label.zarr", COLUMNS, 1, unit=None)
    assert_array_equal(placed(ome("moved.zarr", COLUMNS, 0.5, 900), label, None)["label"][0], COLUMNS)
    assert_array_equal(placed(image := ome("image.zarr", COLUMNS, 0.5), label)["label"][0], COLUMNS)
    with pytest.raises(fs.FormatError, match="may only lack its scale"):
        placed(image, ome("label.zarr", COLUMNS, 1))


def test_microscopes_count_in_micrometres():
    sizes = {"micrometer": 0.5, "nanometer": 500, "millimeter": 0.0005}
    paths = [ome(f"{unit}.zarr", COLUMNS[:33, :33], size, unit=unit) for unit, size in sizes.items()]
    assert fs.Dataset(paths, spacing=1, patches=fs.Tiles(4)).scenes == [(17, 17)] * 3
    with pytest.raises(ValueError, match="one unit of length"):
        fs.Dataset([*paths, ome("bare.zarr", COLUMNS, 1, unit=None)], spacing=1, patches=fs.Tiles(4))
    tifffile.imwrite(
        "a.tif", COLUMNS[:33, :33], imagej=True, resolution=(2000, 2000), metadata={"unit": "mm"}
    )
    assert fs.Dataset("a.tif", spacing=1)[0].shape[-2:] == (17, 17)


def test_commands(capsys):
    values = np.arange(9 * 7 * 5, dtype="f4").reshape(9, 7, 5)
    for size in (1, 2):
        save_nifti(f"{size}.nii", values, np.diag([-size, size, 2.0, 1]))
    np.savez_compressed("mask.npz", values[None])
    options, expected = ["--spacing", "2", "--orient", "RAS"], values[::-2, ::2]
    assert main(["reshard", "1.nii", "turned", *options]) == 0
    assert_allclose(fs.Dataset("turned")[0], expected)
    assert main(["reshard", "scan=1.nii", "mask=mask.npz", "copy", *options[:2]]) == 0
    assert_allclose(list(fs.Dataset("copy")[0].values()), [values[::2, ::2]] * 2)
    assert main(["inspect", "1.nii", *options]) == 0
    assert "shape (5, 4, 5)" in capsys.readouterr().out
    assert main(["stats", "?.nii", *options, "--json", "stats.json"]) == 0
    assert_allclose(fs.Statistics.load("stats.json").mean, np.append(expected, values).mean())
    assert main(["preview", "?.nii", *options]) == 0
    assert main(["reshard", "?.nii", "other", *options]) == 1
    assert "differ in shape" in capsys.readouterr().err
    image, label = tiffs("EPSG:32633", "EPSG:32633")
    assert main(["stats", f"a={image}", f"b={label}", "--grid", "a", "--json", "stats.json"]) == 0
    assert fs.Statistics.load("stats.json")["b"].mean == COLUMNS[0, 50:58].mean()
