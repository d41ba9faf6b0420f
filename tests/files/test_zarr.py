"""Zarr folders give what zarr gives."""

import json
import shutil

import numcodecs
import numpy as np
import pytest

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

zarr = pytest.importorskip("zarr", minversion="3")
codecs = zarr.codecs

V2 = [
    None,
    numcodecs.Zlib(),
    numcodecs.GZip(),
    numcodecs.Zstd(checksum=True),
    numcodecs.LZ4(),
    *(
        numcodecs.Blosc(name, shuffle=i % 3)
        for i, name in enumerate(["blosclz", "lz4", "zlib", "zstd", "lz4hc"])
    ),
]
V3 = [
    None,
    [codecs.ZstdCodec()],
    [codecs.GzipCodec(), codecs.Crc32cCodec()],
    [codecs.Crc32cCodec(), codecs.ZstdCodec(), codecs.GzipCodec()],
    [codecs.BloscCodec(cname="lz4", shuffle="bitshuffle")],
]


def options_v2(rng, shape, dtype, seed):
    return {
        "zarr_format": 2,
        "dtype": dtype.newbyteorder(pick(rng, "<>")),
        "compressors": V2[seed % len(V2)],
        "filters": pick(rng, [None, [numcodecs.Shuffle(dtype.itemsize)]]),
        "order": pick(rng, "CF"),
        "chunk_key_encoding": {"name": "v2", "separator": pick(rng, "./")},
    }


def options_v3(rng, shape, dtype, seed):
    return {
        "dtype": dtype,
        "compressors": V3[seed % len(V3)],
        "filters": pick(rng, [None, [codecs.TransposeCodec(order=rng.permutation(len(shape)).tolist())]]),
        "serializer": codecs.BytesCodec(endian=pick(rng, ["little", "big"])),
        "chunk_key_encoding": {"name": pick(rng, ["default", "v2"]), "separator": pick(rng, "./")},
    }


@pytest.mark.parametrize("seed", range(40))
def test_random_layouts(tmp_path, seed):
    rng = np.random.default_rng(seed)
    shape, dtype = random_shape(rng, most=7), np.dtype(pick(rng, TYPES))
    chunks = tuple(max(each, extent // 2) for each, extent in zip(random_chunks(rng, shape), shape))
    options = (options_v2, options_v3)[seed % 2](rng, shape, dtype, seed // 2)
    if seed % 4 == 3:
        shards = tuple(each * int(rng.integers(1, 4)) for each in chunks)
        options["shards"] = {"shape": shards, "index_location": pick(rng, ["start", "end"])}
    fill = pick(rng, [0, np.nan if dtype.kind in "fc" else 1])
    array = zarr.create_array(
        tmp_path / "a.zarr", name="g/x", shape=shape, chunks=chunks, fill_value=fill, **options
    )
    box = random_box(rng, shape) if rng.random() < 0.5 else ...
    array[box] = random_values(rng, shape, dtype)[box]
    source, name = pick(rng, [(tmp_path / "a.zarr", "g/x"), (tmp_path / "a.zarr/g/x", None)])
    assert_reads(source, name, array[...], rng)


def numbered(path, **options):
    zarr.create_array(path, data=np.arange(1, 401).reshape(4, 100), chunks=(1, 50), **options)
    return fs.Dataset(path, (fs.Field(), fs.Index()))


def test_chunks_that_change_or_vanish_are_not_taken_for_data(tmp_path):
    dataset = numbered(tmp_path / "a.zarr")
    (tmp_path / "a.zarr/c/1/0").unlink()
    with pytest.raises(FileNotFoundError, match="c/1/0"):
        dataset[1]
    shutil.copy(tmp_path / "a.zarr/c/0/0", tmp_path / "a.zarr/c/2/1")
    with pytest.raises(OSError, match=r"c/2/1 .* after the dataset was opened"):
        dataset[2]


def test_damage_is_named(tmp_path):
    path = tmp_path / "a.zarr"
    numbered(path)
    for data in (path / "c/3/1").read_bytes()[:-3], b"":
        (path / "c/3/1").write_bytes(data)
        with pytest.raises(fs.FormatError, match=r"c/3/1, chunk at \(3, 50\): "):
            read_all(fs.Dataset(path, (fs.Field(), fs.Index())))
    numbered(path, shards=(2, 100), overwrite=True)
    flip_byte(path / "c/1/0", -10)
    with pytest.raises(fs.FormatError, match=r"c/1/0, chunk at \(2, 0\): it fails its CRC-32C"):
        fs.Dataset(path)[2]


def test_a_vast_array_with_one_chunk_opens_at_once(tmp_path):
    array = zarr.create_array(tmp_path / "a.zarr", shape=(10**12, 4), chunks=(1, 4), dtype="u1", fill_value=9)
    array[10**11] = 1
    dataset = fs.Dataset(tmp_path / "a.zarr")
    assert [dataset[10**11 + i].tolist() for i in (0, 1)] == [[1] * 4, [9] * 4]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"codecs": [{"name": "bytes"}, {"name": "numcodecs.bz2"}]}, "codec 'bz2'"),
        ({"chunk_grid": {"name": "rectilinear"}}, "grid 'rectilinear'"),
        ({"data_type": "string"}, "type string"),
        ({"offset": {"by": 1}}, "extension 'offset'"),
        (
            {"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [2**20] * 2}}},
            "limit of 4 GiB",
        ),
        ({"shape": [2**40] * 2}, r"2\^60 bytes"),
        ({"shape": [-1, 2]}, "shape .* is damaged"),
    ],
)
def test_refusals(tmp_path, change, reason):
    numbered(tmp_path / "a.zarr")
    metadata = tmp_path / "a.zarr/zarr.json"
    metadata.write_text(json.dumps({**json.loads(metadata.read_text()), **change}))
    with pytest.raises(fs.FormatError, match=rf"a\.zarr.*{reason}"):
        fs.Dataset(tmp_path / "a.zarr")


def edit(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text())), sort_keys=True))


def test_a_shuffle_of_size_0_as_each_writer_means_it(tmp_path):
    values, path = np.random.default_rng(0).random((4, 16)), tmp_path / "a.zarr"
    zarr.create_array(path, data=values, zarr_format=2, filters=[numcodecs.Shuffle(8)])
    shuffle = {"filters": [{"id": "shuffle", "elementsize": 0}]}
    edit(path / ".zarray", lambda metadata: metadata | shuffle)
    assert_equal(fs.Dataset(path)[1], zarr.open_array(path)[1])
    (path / ".zattrs").write_text('{"_ARRAY_DIMENSIONS": ["t", "x"]}')
    with pytest.raises(fs.FormatError, match="make that 8 if netCDF wrote"):
        fs.Dataset(path)
    edit(path / ".zattrs", lambda attributes: attributes | {"_nczarr_array": {}})
    assert_equal(fs.Dataset(path)[1], values[1])


@pytest.mark.filterwarnings("ignore:Numcodecs codecs are not in")
def test_version_3_shuffles_by_the_type_unless_it_says(tmp_path):
    values, path = np.random.default_rng(0).random((4, 16)), tmp_path / "a.zarr"
    shuffle = {"name": "numcodecs.shuffle", "configuration": {}}
    zarr.create_array(path, data=values, compressors=[shuffle])
    edit(path / "zarr.json", lambda metadata: metadata | {"codecs": [metadata["codecs"][0], shuffle]})
    assert_equal(zarr.open_array(path)[...], values)
    edit(path / "zarr.json", lambda metadata: metadata | {"chunk_key_encoding": "default"})
    assert_equal(fs.Dataset(path)[1], values[1])


def test_nested_keys_that_the_metadata_does_not_mention(tmp_path):
    numbered(path := tmp_path / "a.zarr", zarr_format=2, chunk_key_encoding={"name": "v2", "separator": "/"})
    edit(path / ".zarray", lambda metadata: {k: v for k, v in metadata.items() if k != "dimension_separator"})
    assert_equal(fs.Dataset(path)[1], np.arange(101, 201))


@pytest.mark.parametrize("version", [2, 3])
def test_scalars_and_empty_arrays(tmp_path, version):
    for number in range(3):  # The first is all fill, and so has no chunk.
        zarr.create_array(tmp_path / f"{number}.zarr", shape=(), dtype="i4", zarr_format=version)[...] = (
            number
        )
    assert [int(each) for each in fs.Dataset(tmp_path, sample_axis=None)] == [0, 1, 2]
    zarr.create_array(tmp_path / "none", shape=(0, 100), dtype="i8", zarr_format=2)
    edit(tmp_path / "none/.zarray", lambda metadata: metadata | {"chunks": [0, 100]})
    numbered(tmp_path / "some", zarr_format=version)
    assert len(fs.Dataset([tmp_path / "none", tmp_path / "some"])) == 4
