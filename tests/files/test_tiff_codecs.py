"""JPEG, LERC, WebP and JPEG 2000 inside a TIFF, against rasterio and tifffile."""

import sys

import numpy as np
import pytest
import rasterio
import tifffile

import fastshard as fs
from picture_forms import noise
from stored_arrays import assert_equal, assert_reads, flip_byte

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
# Its wheels for Python 3.9 have libjpeg 9, which enlarges colour otherwise, and a libtiff that mangles NaN.
IS_GDAL_OLD = sys.version_info < (3, 10)
LAYOUTS = {"tiles": {"tiled": True, "blockxsize": 32, "blockysize": 48}, "strips": {"blockysize": 16}}


def write(path, values, **options):
    """Takes the bands last, and returns what GDAL reads."""
    height, width, bands = values.shape
    sizes = {"count": bands, "height": height, "width": width, "dtype": values.dtype}
    with rasterio.open(path, "w", **{"driver": "GTiff", **sizes, **options}) as file:
        file.write(np.moveaxis(values, 2, 0))
    with rasterio.open(path) as file:
        return file.read()


def check(path, expected):
    assert_reads([path], None, expected[None], np.random.default_rng(0))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("bands", "options"),
    [
        (3, {"compress": "jpeg", "photometric": "ycbcr"}),
        (3, {"compress": "jpeg", "photometric": "ycbcr", "jpegtablesmode": 0}),
        (3, {"compress": "jpeg", "jpegtablesmode": 3}),
        (3, {"compress": "jpeg", "photometric": "minisblack"}),
        (5, {"compress": "jpeg", "interleave": "band"}),
        (1, {"compress": "jpeg"}),
        (2, {"compress": "jpeg"}),
        (4, {"compress": "jpeg"}),
        (3, {"compress": "webp"}),
        (4, {"compress": "webp"}),
        (4, {"compress": "webp", "webp_lossless": True}),
        (4, {"compress": "lerc", "alpha": "yes"}),
    ],
    ids=str,
)
def test_pictures_written_by_gdal(tmp_path, layout, bands, options):
    if IS_GDAL_OLD and options.get("photometric") == "ycbcr":
        pytest.skip("needs a GDAL with libjpeg-turbo")
    values = noise(channels=bands)
    if bands == 4:  # Some tiles are opaque, and some have only the two values that a mask can stand for.
        values[:48, :, 3] = 255
        values[20:40, 40:70, 3] = 0
    check(tmp_path / "a.tif", write(tmp_path / "a.tif", values, **LAYOUTS[layout], **options))


@pytest.mark.skipif(IS_GDAL_OLD, reason="needs a GDAL with libjpeg-turbo")
def test_a_cloud_optimised_file_with_overviews(tmp_path):
    expected = write(tmp_path / "a.tif", noise(300, 280), driver="COG", blocksize=128, compress="jpeg")
    assert_equal(fs.Dataset(tmp_path / "a.tif")[0], expected)
    assert_equal(np.moveaxis(tifffile.imread(tmp_path / "a.tif"), 2, 0), expected)


@pytest.mark.parametrize("compress", ["lerc", "lerc_deflate", "lerc_zstd"])
@pytest.mark.parametrize(
    ("dtype", "bands", "options"),
    [
        ("u1", 3, LAYOUTS["strips"]),
        ("i2", 2, {"interleave": "band", "max_z_error": 3}),
        ("u2", 1, {"endianness": "big"}),
        ("i4", 5, LAYOUTS["tiles"]),
        ("f4", 1, {"max_z_error": 0.1, **LAYOUTS["tiles"]}),
        ("f4", 3, LAYOUTS["tiles"]),
        ("f8", 2, LAYOUTS["strips"]),
    ],
    ids=str,
)
def test_lerc(tmp_path, compress, dtype, bands, options):
    values = noise(channels=bands, bits=15).astype(dtype)
    if IS_GDAL_OLD and values.dtype.kind == "f" and bands > 1:
        pytest.skip("needs libtiff 4.6.1")
    if values.dtype.kind == "f":  # Whole tiles, whole pixels, and one band of a pixel.
        values[:48, :32] = values[50:53, 40:45] = values[5, 90, 0] = np.nan
    expected = write(tmp_path / "a.tif", values, compress=compress, **options)
    assert np.array_equal(np.isnan(expected), np.isnan(np.moveaxis(values, 2, 0)))
    check(tmp_path / "a.tif", expected)


@pytest.mark.parametrize(
    ("bits", "options"),
    [
        (8, {"compression": "jpeg"}),
        (8, {"compression": "jpeg", "subsampling": (2, 1), "tile": (32, 32)}),
        (8, {"compression": "jpeg", "compressionargs": {"outcolorspace": "rgb"}}),
        (8, {"compression": "webp", "rowsperstrip": 20}),
        (8, {"compression": 33005, "tile": (32, 32)}),
        (8, {"compression": 33003, "tile": (32, 32)}),
        (16, {"compression": "jpeg2000", "rowsperstrip": 40}),
        (16, {"compression": "jpeg2000", "byteorder": ">"}),
        (16, {"compression": "lerc", "compressionargs": {"compression": "zstd"}}),
    ],
    ids=str,
)
def test_stacks_written_by_tifffile(tmp_path, bits, options):
    values = np.stack([noise(bits=bits, seed=seed) for seed in range(2)])
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="rgb", **options)
    assert_equal(fs.Dataset(tmp_path / "a.tif")[0], np.moveaxis(tifffile.imread(tmp_path / "a.tif"), 3, 1))


@pytest.mark.parametrize("compression", ["jpeg", "webp", "lerc", "jpeg2000"])
def test_damaged_tiles_are_errors(tmp_path, compression):
    path = tmp_path / "a.tif"

    def shorten(tag, by):
        tifffile.imwrite(path, noise(32, 32), compression=compression, tile=(32, 32), metadata=None)
        with tifffile.TiffFile(path, mode="r+b") as file:
            tags = file.pages[0].tags
            for name in tag:
                tags[name].overwrite(int(np.ravel(tags[name].value)[0]) - by)

    shorten(["TileByteCounts"], 50)
    with pytest.raises(fs.FormatError, match=r"a\.tif, chunk at \(0, 0, 0\): .*cut short"):
        fs.Dataset(path)[0]
    for tags in ["TileWidth", "ImageWidth"], ["TileLength", "ImageLength"]:
        shorten(tags, 16)
        with pytest.raises(fs.FormatError, match=r"a\.tif, chunk at .*shape"):
            fs.Dataset(path)[0]


def test_lerc_has_a_checksum(tmp_path):
    write(tmp_path / "a.tif", noise(), compress="lerc")
    flip_byte(tmp_path / "a.tif", -100)
    with pytest.raises(fs.FormatError, match="its lerc data is damaged"):
        fs.Dataset(tmp_path / "a.tif")[0]


def test_pages_with_their_own_jpeg_tables_are_refused(tmp_path):
    write(tmp_path / "a.tif", noise(), compress="jpeg", jpeg_quality=50)
    write(tmp_path / "a.tif", noise(), compress="jpeg", jpeg_quality=90, append_subdataset=True)
    with pytest.raises(fs.FormatError, match="different JPEG tables"):
        fs.Dataset(tmp_path / "a.tif")
