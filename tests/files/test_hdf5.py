"""HDF5 files give what h5py gives."""

import ctypes
import sys

import h5py
import hdf5plugin
import numcodecs
import numpy as np
import pytest
import scipy.io

import fastshard as fs
from stored_arrays import (
    TYPES,
    assert_equal,
    assert_reads,
    flip_byte,
    pick,
    random_box,
    random_chunks,
    random_shape,
    random_values,
    read_all,
)

FILTERS = [
    {},
    {"compression": "gzip"},
    {"compression": "lzf"},
    hdf5plugin.Zstd(),
    hdf5plugin.LZ4(),
    hdf5plugin.LZ4(nbytes=64),
    *(hdf5plugin.Bitshuffle(cname=name) for name in ["none", "lz4", "zstd"]),
    hdf5plugin.Bitshuffle(nelems=16, cname="lz4"),
]


def rows_of(path, name="x", **options):
    return read_all(fs.Dataset(path, (fs.Field(name), fs.Index()), **options))


@pytest.mark.parametrize("seed", range(6 * len(FILTERS)))
def test_random_layouts(tmp_path, seed):
    rng = np.random.default_rng(seed)
    shape, dtype = random_shape(rng), np.dtype(pick(rng, TYPES)).newbyteorder(pick(rng, "<<>"))
    unlimited = rng.integers(len(shape) + 1)
    options = {
        "chunks": random_chunks(rng, shape),
        "maxshape": tuple(None if axis == unlimited else n + seed % 4 for axis, n in enumerate(shape)),
        "shuffle": bool(rng.integers(2)),
        "fletcher32": bool(rng.integers(2)),
        "fillvalue": None if dtype.kind in "cb" else 7,
        **FILTERS[seed % len(FILTERS)],
    }
    path = tmp_path / "a.h5"
    with h5py.File(path, "w", libver=pick(rng, [None, "latest"]), userblock_size=pick(rng, [0, 512])) as file:
        dataset = file.create_dataset("group/x", shape, dtype, **options)
        box = random_box(rng, shape) if rng.random() < 0.4 else ...
        dataset[box] = random_values(rng, shape, dtype)[box]
        expected = dataset[...]
    axis = pick(rng, [0, 0, len(shape) - 1])
    assert_reads(path, "group/x", np.moveaxis(expected, axis, 0), rng, sample_axis=axis)


@pytest.mark.parametrize("options", FILTERS, ids=range(len(FILTERS)))
def test_chunks_of_many_blocks(tmp_path, options):
    values = np.random.default_rng(0).integers(0, 50, (2, 3, 101, 99)).cumsum(-1).astype(np.float32)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=(1, 3, 101, 99), fletcher32=True, **options)
    assert_equal(rows_of(tmp_path / "a.h5"), values)


@pytest.mark.parametrize(("name", "shuffle"), [("blosclz", 0), ("lz4", 1), ("zlib", 1), ("zstd", 2)])
def test_blosc(tmp_path, name, shuffle):
    """The chunks are written directly: conda's build of the filter crashes on one that does not shrink."""
    values = np.arange(60_000, dtype="f4").reshape(2, 300, 100) % 1000
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("x", values.shape, "f4", chunks=(1, 300, 100), **hdf5plugin.Blosc(name))
        for row, chunk in enumerate(values):
            dataset.id.write_direct_chunk((row, 0, 0), numcodecs.Blosc(name, shuffle=shuffle).encode(chunk))
    with h5py.File(tmp_path / "a.h5") as file:
        assert_equal(file["x"][...], values)
    assert_equal(rows_of(tmp_path / "a.h5"), values)


def test_layouts_without_chunks(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "a.h5"
    values = random_values(rng, (5, 2, 3, 4), ">i2")
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["padding"], file["x"] = np.zeros(1000), values
    compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    compact.set_layout(h5py.h5d.COMPACT)
    with h5py.File(path, "w", userblock_size=512) as file:
        file["contiguous"] = values
        file.create_dataset("compact", data=values, dcpl=compact)
        file.create_dataset("unwritten", values.shape, "i2", fillvalue=-3)
        file["soft"], file["external"] = h5py.SoftLink("/contiguous"), h5py.ExternalLink("other.h5", "x")
    for name in ("contiguous", "compact", "soft", "external"):
        assert_reads(path, name, values, rng)
    assert_reads(path, "unwritten", np.full(values.shape, -3, "i2"), rng)


def test_files_of_one_array_may_be_stored_differently(tmp_path):
    rng = np.random.default_rng(0)
    values = random_values(rng, (12, 2, 5, 6), "f4")
    for i, options in enumerate([{}, {"compression": "gzip"}, {"dtype": ">f4"}]):
        with h5py.File(tmp_path / f"{i}.h5", "w") as file:
            file.create_dataset("x", data=values[4 * i : 4 * i + 4], **options)
    assert_reads(sorted(tmp_path.iterdir()), "x", values, rng)


@pytest.mark.parametrize("options", [{}, {"chunks": (2, 3), "compression": "gzip"}])
@pytest.mark.parametrize("stacked", [False, True])
def test_virtual_datasets(tmp_path, options, stacked):
    layout = h5py.VirtualLayout((3, 4, 6) if stacked else (12, 6), "i4")
    for i in (0, 2):
        with h5py.File(tmp_path / f"{i}.h5", "w") as file:
            file.create_dataset("x", data=np.arange(24, dtype="i4").reshape(4, 6) + 100 * i, **options)
        layout[i if stacked else slice(4 * i, 4 * i + 4)] = h5py.VirtualSource(f"{i}.h5", "x", (4, 6))
    with h5py.File(tmp_path / "all.h5", "w") as file:
        file.create_virtual_dataset("x", layout, fillvalue=-1)
    with h5py.File(tmp_path / "all.h5") as file:
        expected = file["x"][...]
    assert expected.max() == 223
    assert_equal(rows_of(tmp_path / "all.h5"), expected)
    (tmp_path / "2.h5").unlink()
    with pytest.raises(fs.FormatError, match=r"virtual dataset whose source .*2\.h5 is missing"):
        rows_of(tmp_path / "all.h5")


def test_names(tmp_path):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        file["x"], file["g/y"] = np.arange(4), np.arange(4) * 2
    assert {name: int(value) for name, value in fs.Dataset(path)[3].items()} == {"g/y": 6, "x": 3}
    assert list(fs.Dataset({"a": path})[0]) == ["a.x", "a.g/y"]
    assert list(fs.Dataset({"x": path})[0]) == ["x"]
    assert fs.Dataset({"a": path}, fs.Field("a.g/y"))[2] == 4
    with pytest.raises(ValueError, match=r"'z' is named, but .*a\.h5 has only 'x', 'g/y'"):
        fs.Dataset(path, fs.Field("z"))
    with h5py.File(path, "a") as file:
        file["short"], file["text"] = np.arange(2), [b"a", b"b"]
    with pytest.raises(fs.FormatError, match=r"different numbers of rows: 'short' \(2,\).*'x' \(4,\)"):
        fs.Dataset(path)
    assert fs.Dataset(path, fs.Field("x"))[1] == 1
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file["only"] = np.arange(3)
    assert fs.Dataset(tmp_path / "b.h5", fs.Field())[2] == 2
    assert fs.Dataset({"label": tmp_path / "b.h5"})[2] == {"label": 2}
    with pytest.raises(fs.FormatError, match=r"b\.h5 has no array 'x', but .*a\.h5 has"):
        fs.Dataset([path, tmp_path / "b.h5"], fs.Field("x"))


def test_attributes_of_plain_hdf5_are_not_applied_and_open_files_are_read(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = np.arange(4, dtype="i2")
        file["x"].attrs["scale_factor"] = 0.5
    with h5py.File(tmp_path / "a.h5") as file:
        assert_equal(rows_of(tmp_path / "a.h5"), file["x"][...])


def test_refusals(tmp_path, monkeypatch):
    path, values = tmp_path / "a.h5", np.arange(64, dtype="i2").reshape(8, 8)
    narrow = h5py.h5t.STD_I16LE.copy()
    narrow.set_precision(12)
    narrow.set_offset(2)
    with h5py.File(path, "w") as file:
        file.create_dataset("scaled", data=values, scaleoffset=0)
        file.create_dataset("bzip2", data=values, **hdf5plugin.BZip2())
        file.create_dataset("raw", data=values, external=[(str(tmp_path / "raw"), 0, 128)])
        file["text"] = [b"a"]
        h5py.h5d.create(file.id, b"narrow", narrow, h5py.h5s.create_simple((4,)))
    reasons = {
        "scaled": r"filter 6 \(scaleoffset\).*h5repack",
        "bzip2": "filter 307",
        "raw": "external raw files",
        "text": "tensors cannot",
        "narrow": "bits are not laid out",
    }
    for name, reason in reasons.items():
        with pytest.raises(fs.FormatError, match=rf"a\.h5 \(array '{name}'\): .*{reason}"):
            fs.Dataset(path, fs.Field(name))
    (tmp_path / "old.mat").write_bytes(b"MATLAB 5.0 MAT-file".ljust(200))
    with pytest.raises(fs.FormatError, match=r"-v7\.3"):
        fs.Dataset(tmp_path / "old.mat")
    (tmp_path / "cut.h5").write_bytes(path.read_bytes()[:-20])
    with pytest.raises(fs.FormatError, match=r"cut\.h5: .*truncated"):
        fs.Dataset(tmp_path / "cut.h5")
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match=r"needs h5py: pip install 'fastshard\[formats\]'"):
        fs.Dataset(path)


@pytest.mark.parametrize("options", [{"compression": "gzip"}, {"fletcher32": True}])
def test_a_damaged_chunk_is_named(tmp_path, options):
    path = tmp_path / "a.h5"
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", data=np.arange(400).reshape(4, 100), chunks=(1, 50), **options)
        chunk = dataset.id.get_chunk_info_by_coord((2, 50))
    flip_byte(path, chunk.byte_offset + chunk.size // 2)
    assert fs.Dataset(path, fs.Field())[1][0] == 100
    with pytest.raises(fs.FormatError, match=r"a\.h5 \(array 'x'\), chunk at \(2, 50\): "):
        rows_of(path)


@pytest.mark.parametrize("unfiltered", [False, True])
@pytest.mark.parametrize("filters", [["shuffle"], ["shuffle", "deflate"], ["fletcher32"]])
def test_edge_chunks_that_skip_the_filters(tmp_path, filters, unfiltered):
    values = np.arange(1000, 1070, dtype="i4").reshape(10, 7)
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_chunk((4, 3))
    for name in filters:
        getattr(settings, f"set_{name}")()
    assert ctypes.CDLL(h5py.h5p.__file__).H5Pset_chunk_opts(ctypes.c_int64(settings.id), 2 * unfiltered) == 0
    with h5py.File(tmp_path / "a.h5", "w", libver="latest") as file:
        space = h5py.h5s.create_simple(values.shape)
        h5py.Dataset(h5py.h5d.create(file.id, b"x", h5py.h5t.NATIVE_INT32, space, settings))[:] = values
    assert_equal(rows_of(tmp_path / "a.h5"), values)


def test_matlab(tmp_path):
    path, values = tmp_path / "a.mat", np.arange(12).reshape(4, 3) * np.complex64(1 + 2j)
    pairs = values.view([("real", "f8"), ("imag", "f8")])
    with h5py.File(path, "w", userblock_size=512) as file:
        file["x"], file["#subsystem#/MCOS"] = pairs, np.arange(9)
        file.create_dataset("packed", data=pairs, chunks=(3, 2), compression="gzip")
    for read in fs.Dataset(path)[3].values():
        assert_equal(read, values[3])
    with h5py.File(path, "a") as file:
        file.create_dataset("date", data=np.ones((6, 1), "u4")).attrs["MATLAB_object_decode"] = 3
    with pytest.raises(fs.FormatError, match="MATLAB object"):
        fs.Dataset(path, fs.Field("date"))
    for version in "45":
        scipy.io.savemat(path, {"x": values}, format=version)
        with pytest.raises(fs.FormatError, match=r"before version 7\.3.*loadmat"):
            fs.Dataset(path)
        assert_equal(fs.Dataset(scipy.io.loadmat(path)["x"])[3], values[3])


def test_what_this_process_has_yet_to_flush(tmp_path):
    values = np.arange(1, 71).reshape(10, 7)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", values.shape, values.dtype, chunks=(4, 3))
        file[b"\xff"] = [1]
    with h5py.File(tmp_path / "a.h5", "a") as file:
        dataset = file["x"]
        dataset[...] = values
        assert_equal(rows_of(tmp_path / "a.h5", None), values)
