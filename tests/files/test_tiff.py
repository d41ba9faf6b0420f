"""TIFF files give what rasterio gives, and stacks what tifffile gives."""

import numpy as np
import pytest
import rasterio
import tifffile

import fastshard as fs
from stored_arrays import assert_equal, assert_reads, flip_byte, pick, random_values

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
COMPRESSIONS = ["none", "deflate", "lzw", "packbits", "zstd"]


def write(path, values, window=None, **options):
    bands, height, width = options.pop("shape", values.shape)
    sizes = {"count": bands, "height": height, "width": width, "dtype": values.dtype}
    with rasterio.open(path, "w", **{"driver": "GTiff", **sizes, **options}) as file:
        file.write(values, window=window)
    with rasterio.open(path) as file:
        return file.read()


@pytest.mark.parametrize("seed", range(60))
def test_random_layouts(tmp_path, seed):
    rng = np.random.default_rng(seed)
    shape = (int(pick(rng, [1, 2, 3, 4, 5, 19])), int(rng.integers(1, 70)), int(rng.integers(1, 70)))
    dtype = np.dtype(pick(rng, ["u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8"]))
    options = {
        "compress": COMPRESSIONS[seed % 5],
        "interleave": pick(rng, ["pixel", "band"]),
        "endianness": pick(rng, ["little", "big"]),
        "bigtiff": pick(rng, ["yes", "no"]),
        "tiled": bool(rng.integers(2)),
    }
    if options["compress"] not in ("none", "packbits"):
        options["predictor"] = int(rng.integers(1, 4 if dtype.kind == "f" else 3))
    if options["tiled"]:
        options.update(blockxsize=pick(rng, [16, 48]), blockysize=pick(rng, [16, 32]))
    else:
        options.update(blockysize=int(rng.integers(1, 80)))
    paths = [tmp_path / f"{i}.tif" for i in range(2)]
    expected = np.stack([write(path, random_values(rng, shape, dtype), **options) for path in paths])
    assert_reads(paths, None, expected, rng, sample_axis=pick(rng, [0, None]))


@pytest.mark.parametrize("levels", [1, 3, 256])
def test_lzw_fills_and_clears_its_table(tmp_path, levels):
    values = np.random.default_rng(0).integers(0, levels, (1, 600, 500), np.uint8)
    write(tmp_path / "a.tif", values, compress="lzw", blockysize=600)
    assert_equal(fs.Dataset(tmp_path / "a.tif")[0], values)


@pytest.mark.parametrize(("dtype", "nodata"), [("f4", -3.4e38), ("f4", np.nan), ("i2", 32767), ("u1", None)])
def test_sparse_tiles_hold_the_nodata_value(tmp_path, dtype, nodata):
    options = {"tiled": True, "blockxsize": 16, "blockysize": 16, "sparse_ok": True, "nodata": nodata}
    expected = write(
        tmp_path / "a.tif", np.ones((2, 16, 16), dtype), ((16, 32), (0, 16)), shape=(2, 40, 40), **options
    )
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        assert 0 in file.pages[0].databytecounts
    assert_equal(fs.Dataset(tmp_path / "a.tif")[0], expected)


def test_overviews_are_left_out(tmp_path):
    values = random_values(np.random.default_rng(0), (2, 300, 280), "u2")
    write(tmp_path / "a.tif", values, driver="COG", blocksize=128)
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        assert len(file.pages) > 1
    assert_equal(fs.Dataset(tmp_path / "a.tif")[0], values)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((5, 20, 30), {"metadata": None}),
        ((5, 20, 30), {"compression": "zlib", "predictor": 2, "rowsperstrip": 7}),
        ((2, 5, 20, 30), {"tile": (16, 16)}),
        ((2, 5, 20, 30), {"imagej": True}),
        ((2, 5, 20, 30), {"imagej": True, "truncate": True}),
        ((2, 5, 20, 30), {"ome": True}),
        ((5, 20, 30, 3), {"photometric": "rgb", "compression": "zlib"}),
    ],
)
def test_stacks(tmp_path, shape, options):
    values = random_values(np.random.default_rng(1), shape, "u2")
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    assert_equal(fs.Dataset(tmp_path / "a.tif")[0], np.moveaxis(values, -1, 1) if shape[-1] == 3 else values)


def test_refusals(tmp_path):
    path, values = tmp_path / "a.tif", np.arange(3 * 32 * 32).reshape(3, 32, 32).astype("u1")
    for options, reason in ({"compress": "jpeg"}, "compression JPEG"), ({"nbits": 4}, "samples of 4 bits"):
        write(path, values % 16, **options)
        with pytest.raises(fs.FormatError, match=rf"a\.tif: its {reason}.*gdal_translate"):
            fs.Dataset(path)
    write(path, values, compress="deflate", tiled=True, blockxsize=16, blockysize=16)
    flip_byte(path, -10)
    with pytest.raises(fs.FormatError, match=r"a\.tif, chunk at \(0, 16, 16\): its deflate data is damaged"):
        fs.Dataset(path)[0]
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(fs.FormatError, match=r"a\.tif, chunk at \(0, 16, 16\): .*truncated"):
        fs.Dataset(path)
