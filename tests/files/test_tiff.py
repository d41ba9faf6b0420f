"""TIFF files give what rasterio gives, and stacks what tifffile gives."""

import re

import numpy as np
import pytest
import rasterio
import rasterio.shutil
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
    for options, reason in ({"compress": "lzma"}, "compression LZMA"), ({"nbits": 4}, "samples of 4 bits"):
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


GREY = {"photometric": "minisblack"}


@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}])
@pytest.mark.parametrize("stack", [(), (5,), (2, 5), (5, 1)])
def test_a_last_axis_of_one(tmp_path, stack, options):
    values = random_values(np.random.default_rng(1), (*stack, 20, 30, 1), "u2")
    tifffile.imwrite(tmp_path / "a.tif", values, **GREY, **options)
    assert_equal(fs.Dataset(tmp_path / "a.tif")[0], values.reshape(*(stack or [1]), 20, 30))


@pytest.mark.parametrize(
    ("ome", "shapes"),
    [
        (True, [(3, 2, 8, 9)] * 2),
        (True, [(8, 9)] * 2),
        (False, [(2, 8, 9), (5, 8, 9)]),
        (False, [(8, 9), (9, 9)]),
    ],
)
def test_several_images_are_chosen_by_name(tmp_path, ome, shapes):
    path, rng = tmp_path / "a.tif", np.random.default_rng(0)
    with tifffile.TiffWriter(path, ome=ome) as file:
        for shape in shapes:
            file.write(rng.integers(0, 99, shape, "u1"), **GREY)
    with pytest.raises(fs.FormatError, match=r"Field\('series0'\)"):
        fs.Dataset(path)
    for number in range(2):
        expected = tifffile.imread(path, series=number)
        found = fs.Dataset(path, fs.Field(f"series{number}"))[0]
        assert_equal(found, expected[None] if expected.ndim == 2 else expected)


def test_planes_written_one_by_one_are_a_stack(tmp_path):
    values = random_values(np.random.default_rng(0), (5, 8, 9), "u1")
    for plane in values:
        tifffile.imwrite(tmp_path / "a.tif", plane, append=True)
    assert_equal(fs.Dataset(tmp_path / "a.tif")[0], values)


def test_ome_planes_in_another_order(tmp_path):
    path, values = tmp_path / "a.ome.tif", np.arange(2 * 3 * 8 * 9, dtype="u2").reshape(2, 3, 8, 9)
    tifffile.imwrite(path, values, metadata={"axes": "ZCYX"}, **GREY)
    planes = "".join(
        f'<TiffData IFD="{i}" FirstZ="{i % 2}" FirstC="{i // 2}" PlaneCount="1"/>' for i in range(6)
    )
    tifffile.tiffcomment(path, re.sub("<TiffData[^>]*/>", planes, tifffile.tiffcomment(path)))
    expected = tifffile.imread(path)
    assert not np.array_equal(expected, values)
    assert_equal(fs.Dataset(path)[0], expected)


def test_a_metamorph_stack_behind_one_page(tmp_path):
    path, values = tmp_path / "a.tif", np.arange(5 * 8 * 9, dtype="u2").reshape(5, 8, 9)
    tags = [(33628, 4, 2, (0, 0), True), (33629, 5, 15, (1, 1, 2451545, 0, 2451545, 0) * 5, True)]
    tifffile.imwrite(path, values[0], metadata=None, extratags=tags)
    with tifffile.TiffFile(path) as file:
        at = file.pages[0].tags[33629].offset + 4
    content = bytearray(path.read_bytes() + values[1:].tobytes())
    content[at] = 5  # This tag counts planes, not values.
    path.write_bytes(content)
    assert_equal(tifffile.imread(path), values)
    assert_equal(fs.Dataset(path)[0], values)


@pytest.mark.parametrize("options", [{}, {"imagej": True}, {"metadata": None}, {"ome": True}])
def test_a_truncated_stack_is_not_a_shorter_one(tmp_path, options):
    path, values = tmp_path / "a.tif", random_values(np.random.default_rng(0), (6, 40, 40), "u2")
    tifffile.imwrite(path, values, compression="zlib", **options)
    with tifffile.TiffFile(path) as file:
        end = file.pages[4].offset
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(fs.FormatError, match="truncated"):
        fs.Dataset(path)


def overwrite_tag(path, name, value):
    with tifffile.TiffFile(path, mode="r+b") as file:
        file.pages[0].tags[name].overwrite(value)


def test_a_strip_without_a_size_is_not_sparse(tmp_path):
    path, values = tmp_path / "a.tif", np.arange(1, 73, dtype="u2").reshape(8, 9)
    tifffile.imwrite(path, values, metadata=None)
    overwrite_tag(path, "StripByteCounts", 0)
    with rasterio.open(path) as file:
        assert_equal(file.read(1), values)
    assert_equal(fs.Dataset(path)[0], values[None])


@pytest.mark.parametrize("compression", [1, 32773])
def test_a_predictor_on_which_the_libraries_disagree(tmp_path, compression):
    tifffile.imwrite(path := tmp_path / "a.tif", np.ones((8, 9), "u2"), compression="zlib", predictor=True)
    overwrite_tag(path, "Compression", compression)
    with pytest.raises(fs.FormatError, match="tifffile undoes and libtiff ignores"):
        fs.Dataset(path)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("u1", {"nbits": 1}),
        ("u1", {"nbits": 1, "compress": "ccittfax4"}),
        ("u1", {"nbits": 4}),
        ("u2", {"nbits": 12}),
        ("u4", {"nbits": 24}),
        ("u1", {"compress": "lzma"}),
        ("u1", {"photometric": "cmyk"}),
        ("u1", {"photometric": "cielab"}),
    ],
)
def test_the_advised_conversion_works(tmp_path, dtype, options):
    bands = {"cielab": 3, "cmyk": 4}.get(options.get("photometric"), 1)
    values = np.random.default_rng(0).integers(0, 2 ** options.get("nbits", 8), (bands, 20, 30), dtype)
    expected = write(tmp_path / "a.tif", values, **options)
    with pytest.raises(fs.FormatError, match="gdal_translate") as refusal:
        fs.Dataset(tmp_path / "a.tif")
    advised = dict(re.findall(r"-co (\w+)=(\w+)", str(refusal.value)))
    rasterio.shutil.copy(tmp_path / "a.tif", tmp_path / "b.tif", driver="GTiff", **advised)
    assert_equal(fs.Dataset(tmp_path / "b.tif")[0], expected)


def test_the_advice_for_a_stack_keeps_its_planes(tmp_path):
    values = np.random.default_rng(0).random((5, 8, 9)) > 0.5
    tifffile.imwrite(tmp_path / "a.tif", values)
    with pytest.raises(fs.FormatError, match="1 bits") as refusal:
        fs.Dataset(tmp_path / "a.tif")
    names = {"tifffile": tifffile, "numpy": np, "IN": tmp_path / "a.tif", "OUT": tmp_path / "b.tif"}
    exec(str(refusal.value).partition("as with: ")[2].rstrip("."), names)
    assert_equal(fs.Dataset(tmp_path / "b.tif")[0], values.astype("u1"))
