"""NIfTI files give what nibabel gives, and Blosc2 arrays what blosc2 gives."""

import gzip

import blosc2
import nibabel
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
)


@pytest.mark.parametrize("seed", range(20))
def test_random_nifti_files(tmp_path, seed):
    rng = np.random.default_rng(seed)
    shape, dtype = random_shape(rng, rng.integers(3, 5), most=40), pick(rng, ["u1", "i2", "i4", "f4", "f8"])
    paths = [tmp_path / f"{i}{pick(rng, ['.nii', '.nii.gz'])}" for i in range(3)]
    for path in paths:
        kind = pick(rng, [nibabel.Nifti1Image, nibabel.Nifti2Image])
        header = kind.header_class(endianness=pick(rng, "<>"))
        header.set_data_dtype(dtype)
        if rng.random() < 0.3:
            header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"moves the data"))
        scaled = seed % 2 and dtype[0] != "f" and rng.random() < 0.7
        nibabel.save(kind(random_values(rng, shape, "f4" if scaled else dtype), np.eye(4), header), path)
    volumes = [nibabel.load(path).dataobj for path in paths]
    any_scaled = any((volume.slope, volume.inter) != (1, 0) for volume in volumes)
    unpacked = np.result_type(dtype, "f4") if any_scaled else dtype
    assert_reads(paths, None, np.stack([np.asarray(v).astype(unpacked) for v in volumes]), rng)
    assert_equal(fs.Dataset(paths, unpack=False)[1], volumes[1].get_unscaled())


def test_gzip_of_several_members_or_damaged(tmp_path):
    values, path = np.arange(600, dtype="i2").reshape(10, 6, 10), tmp_path / "a.nii.gz"
    plain = nibabel.Nifti1Image(values, np.eye(4)).to_bytes()
    path.write_bytes(gzip.compress(plain[:900]) + gzip.compress(plain[900:]))
    assert_equal(fs.Dataset(path)[0], values)
    path.write_bytes(gzip.compress(plain) + b"padding")
    assert_equal(fs.Dataset(path)[0], np.asarray(nibabel.load(path).dataobj))
    path.write_bytes(gzip.compress(plain + bytes(9000)))
    with pytest.raises(fs.FormatError, match="longer than its shape allows"):
        fs.Dataset(path)[0]
    path.write_bytes(gzip.compress(plain[:-2]))
    with pytest.raises(fs.FormatError, match=r"a\.nii\.gz, chunk at \(0, 0, 0\): it holds 1550 bytes"):
        fs.Dataset(path)[0]


@pytest.mark.parametrize("seed", range(30))
def test_random_blosc2_arrays(tmp_path, seed):
    rng, path = np.random.default_rng(seed), tmp_path / "a.b2nd"
    shape, dtype = random_shape(rng, most=24), np.dtype(pick(rng, TYPES))
    chunks = tuple(max(each, extent // 3) for each, extent in zip(random_chunks(rng, shape), shape))
    settings = {
        "codec": blosc2.Codec[pick(rng, ["BLOSCLZ", "LZ4", "ZLIB", "ZSTD"])],
        "clevel": pick(rng, [0, 5, 5]),
        "filters": [blosc2.Filter[pick(rng, ["NOFILTER", "SHUFFLE", "BITSHUFFLE"])]],
        "nthreads": 2,
    }
    blocks = tuple(max(each, extent // 3) for each, extent in zip(random_chunks(rng, chunks), chunks))
    options = {"dtype": dtype, "chunks": chunks, "blocks": blocks, "urlpath": str(path), "cparams": settings}
    if seed % 3 == 0:
        array = blosc2.full(shape, dtype.type(3), **options)
    else:
        array = (blosc2.nans if dtype in ("f4", "f8") else blosc2.zeros)(shape, **options)
    box = random_box(rng, shape) if seed % 2 else tuple(slice(None) for _ in shape)
    array[box] = np.ascontiguousarray(random_values(rng, shape, dtype)[box])
    assert_reads(path, None, array[...], rng)


def test_blosc2_with_a_dictionary(tmp_path):
    values = np.arange(200_000).reshape(4, 50_000) % 1777
    settings = {"codec": blosc2.Codec.ZSTD, "use_dict": True}
    blosc2.asarray(
        values, chunks=(2, 50_000), blocks=(1, 5000), urlpath=str(tmp_path / "a.b2nd"), cparams=settings
    )
    assert_equal(fs.Dataset(tmp_path / "a.b2nd")[3], values[3])


def test_only_the_blocks_that_are_touched_are_decoded(tmp_path):
    values, path = np.arange(4 * 64 * 64, dtype="i4").reshape(1, 4, 64, 64), tmp_path / "a.b2nd"
    settings = {"codec": blosc2.Codec.ZLIB, "nthreads": 1}
    array = blosc2.asarray(
        values, chunks=values.shape, blocks=(1, 1, 64, 64), urlpath=str(path), cparams=settings
    )
    chunk = array.schunk.get_chunk(0)
    flip_byte(path, path.read_bytes().index(chunk) + int.from_bytes(chunk[44:48], "little") + 8)
    assert_equal(fs.Dataset(path, fs.Field(channels=[0, 2]))[0], values[0, [0, 2]])
    with pytest.raises(fs.FormatError, match=r"a\.b2nd, chunk at \(0, 3, 0, 0\): its Blosc data is damaged"):
        fs.Dataset(path)[0]


def test_blosc2_refusals(tmp_path):
    values = np.arange(1000.0)
    blosc2.asarray(values, urlpath=str(tmp_path / "delta.b2nd"), cparams={"filters": [blosc2.Filter.DELTA]})
    blosc2.asarray(
        values, urlpath=str(tmp_path / "plugin.b2nd"), cparams={"filters": [blosc2.Filter.BYTEDELTA]}
    )
    for name in ("delta", "plugin"):
        with pytest.raises(fs.FormatError, match=rf"{name}\.b2nd: it needs Blosc's delta filter or a plugin"):
            fs.Dataset(tmp_path / f"{name}.b2nd")
        blosc2.asarray(
            blosc2.open(str(tmp_path / f"{name}.b2nd"), mode="r")[...],
            urlpath=str(tmp_path / "b.b2nd"),
            mode="w",
        )
        assert fs.Dataset(tmp_path / "b.b2nd")[7] == 7


def test_blosc2_without_a_shape_or_with_fields(tmp_path):
    values, path = np.arange(12.0).reshape(3, 4), str(tmp_path / "a.b2nd")
    blosc2.save_array(values, path)
    with pytest.raises(fs.FormatError, match="bare chunks") as refusal:
        fs.Dataset(path)
    names = {"blosc2": blosc2, "numpy": np, "IN": path, "OUT": str(tmp_path / "b.b2nd")}
    exec(str(refusal.value).partition("with: ")[2].rstrip("."), names)
    assert_equal(fs.Dataset(names["OUT"])[2], values[2])
    blosc2.asarray(np.zeros(3, "i4,f4"), urlpath=path, mode="w")
    with pytest.raises(fs.FormatError, match="Store each field as an array"):
        fs.Dataset(path)


def test_a_blosc2_folder_is_named(tmp_path):
    blosc2.asarray(np.ones((3, 4)), urlpath=str(tmp_path / "a.b2nd"), contiguous=False)
    with pytest.raises(fs.FormatError, match="folder of chunks"):
        fs.Dataset(tmp_path / "a.b2nd")


def test_blosc2_without_rows(tmp_path):
    for rows in (0, 3):
        blosc2.asarray(np.ones((rows, 4)), urlpath=str(tmp_path / f"{rows}.b2nd"))
    assert len(fs.Dataset(tmp_path)) == 3


VOLUME = np.arange(120, dtype="i2").reshape(4, 5, 6)


@pytest.mark.parametrize("packed", ["", ".gz"])
@pytest.mark.parametrize("kind", [nibabel.Nifti1Pair, nibabel.Nifti2Pair, nibabel.Spm2AnalyzeImage])
def test_nifti_pairs(tmp_path, kind, packed):
    nibabel.save(kind(VOLUME / 7, np.eye(4), dtype="i2"), tmp_path / f"a.img{packed}")
    expected = nibabel.load(tmp_path / f"a.img{packed}").get_fdata().astype("f4")
    (tmp_path / "a.mat").unlink(missing_ok=True)  # SPM's transform, which would be the folder's format.
    for name in (f"a.img{packed}", f"a.hdr{packed}", f"*.img{packed}" if packed else ""):
        assert_equal(fs.Dataset(tmp_path / name)[0], expected)
    (tmp_path / f"a.img{packed}").unlink()
    with pytest.raises(fs.FormatError, match=r"NIfTI pair, .* are missing"):
        fs.Dataset(tmp_path / f"a.hdr{packed}")


def test_nifti_files_that_are_misnamed_or_give_no_offset(tmp_path):
    plain = nibabel.Nifti1Image(VOLUME, np.eye(4)).to_bytes()
    contents = {
        "a.nii.gz": plain,
        "b.nii": gzip.compress(plain),
        "c.nii": plain[:108] + bytes(4) + plain[112:],
    }
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
        assert_equal(fs.Dataset(tmp_path / name)[0], VOLUME)


def test_cifti(tmp_path):
    axes = (
        nibabel.cifti2.SeriesAxis(0, 1, 4),
        nibabel.cifti2.BrainModelAxis.from_mask(np.ones(30), "cortex_left"),
    )
    nibabel.save(nibabel.Cifti2Image(VOLUME.reshape(4, 30), axes), tmp_path / "a.dtseries.nii")
    assert_equal(fs.Dataset(tmp_path / "a.dtseries.nii")[0], VOLUME.reshape(4, 30))
