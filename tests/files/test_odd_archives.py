"""Archives that np.savez did not write, or not alone, give what np.load gives."""

import io
import struct
import warnings
import zipfile
import zlib

import numpy as np
import pytest

import fastshard as fs
from fastshard._tools.cli import main
from npy_forms import sample

OLD, NEW, OTHER = (sample((300, 7), "<f4", seed) for seed in range(3))


def saved(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def archive(*members, method=zipfile.ZIP_STORED, comment=b"", zip64=False):
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of duplicate names.
        if zip64:
            patch.setattr(zipfile, "ZIP64_LIMIT", 0)
            patch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 0)
        with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as zipped:
            zipped.comment = comment
            for name, content in members:
                zipped.writestr(name, content if isinstance(content, bytes) else saved(content))
    return stream.getvalue()


def renamed_in_unicode(name, checked_against):
    info = zipfile.ZipInfo("plain.npy")
    field = struct.pack("<BI", 1, zlib.crc32(checked_against)) + name.encode()
    info.extra = struct.pack("<HH", 0x7075, len(field)) + field
    return info


FIRST, SECOND = [("x.npy", OLD), ("y.npy", OTHER)], [("x.npy", NEW), ("y.npy", OLD)]
UPPER_HALF = bytes(range(128, 256))
ARCHIVES = {
    "a member appended again": archive(*FIRST, ("x.npy", NEW)),
    "saved twice to one open file": archive(*FIRST) + archive(*SECOND),
    "joined to a shorter one": archive(("z.npy", OLD[:1])) + archive(*SECOND),
    "joined to an empty one": archive() + archive(*SECOND),
    "joined, zip64": archive(("z.npy", OLD), zip64=True) + archive(*SECOND, zip64=True),
    "padded": archive(*FIRST) + bytes(5000),
    "the longest comment": archive(*FIRST, comment=b"c" * 65535),
    "a signature in the data": archive(("x.npy", np.frombuffer(archive(), "u1")), comment=b"c"),
    "no suffix": archive(("x", OLD), ("y.NPY", NEW), ("z.npy.npy", OTHER)),
    "with and without a suffix": archive(("x", OLD), ("x.npy", NEW), ("y.npy", OLD), ("y", NEW)),
    "other files": archive(("d/", b""), ("d/x.npy", OLD), ("notes", b"hi"), ("__MACOSX/d/._x.npy", b"\0\5")),
    "code page 437": archive(("#" * 128 + ".npy", OLD)).replace(b"#" * 128, UPPER_HALF),
    "a NUL in a name": archive(("x.npy#junk", OLD)).replace(b"x.npy#", b"x.npy\0"),
    "a stale Unicode name": archive((renamed_in_unicode("é.npy", b"other"), OLD)),
    "bzip2": archive(*FIRST, ("z", NEW), method=zipfile.ZIP_BZIP2),
    "LZMA": archive(*FIRST, ("z", NEW), method=zipfile.ZIP_LZMA),
    "bzip2 of zeros": archive(("x.npy", np.zeros((300, 4000), "u1")), method=zipfile.ZIP_BZIP2),
}


def assert_holds(source, expected):
    for reader in ("mmap", "pread"):
        (batch,) = fs.DataLoader(fs.Dataset(source, io=reader), 1000)
        assert list(batch) == list(expected)
        assert all(np.array_equal(batch[name], expected[name]) for name in expected)


@pytest.mark.parametrize("form", ARCHIVES)
def test_as_np_load(tmp_path, form):
    path = tmp_path / "a.npz"
    path.write_bytes(ARCHIVES[form])
    with np.load(path) as loaded:
        expected = {name: value for name, value in loaded.items() if isinstance(value, np.ndarray)}
    assert_holds(path, expected)
    # So little memory that compressed archives are first unpacked.
    assert main(["reshard", str(path), str(tmp_path / "out"), "--memory", "1MiB"]) == (
        form == "code page 437"
    )
    if form != "code page 437":  # Its name is too long for a file's.
        assert_holds(tmp_path / "out", expected)


def test_what_only_some_pythons_read(tmp_path):
    (tmp_path / "a.npz").write_bytes(archive((renamed_in_unicode("é.npy", b"plain.npy"), OLD)))
    assert_holds(tmp_path / "a.npz", {"é": OLD})
    (tmp_path / "b.npz").write_bytes(
        archive(("x.npy", OLD), comment=b"PK\5\6 starts the last record of a ZIP")
    )
    assert_holds(tmp_path / "b.npz", {"x": OLD})


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_damage_is_noticed(tmp_path, method):
    whole = archive(("x.npy", OLD), method=method)
    entry = whole.rindex(b"PK\1\2")
    flipped = whole[:4000] + bytes([whole[4000] ^ 1]) + whole[4001:]
    cut_short = whole[: entry + 20] + struct.pack("<I", 4000) + whole[entry + 24 :]
    for content in (flipped, cut_short):
        (tmp_path / "a.npz").write_bytes(content)
        with pytest.raises(fs.FormatError, match=r"a\.npz.*damaged"):
            fs.Dataset(tmp_path / "a.npz")[0]
        assert main(["verify", str(tmp_path / "a.npz")]) == 1


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_members_longer_than_a_block_and_a_read(tmp_path, method):
    values = np.zeros((1000, 4500), "u1")
    values[:60] = values[-60:] = np.random.default_rng(0).integers(0, 256, (60, 4500))
    (tmp_path / "a.npz").write_bytes(archive(("x.npy", values), method=method))
    assert_holds(tmp_path / "a.npz", {"x": values})


def test_lzma_without_its_end_mark(tmp_path):
    content = bytearray(archive(("x.npy", OLD), method=zipfile.ZIP_LZMA))
    at = content.rindex(b"PK\1\2") + 20
    struct.pack_into("<I", content, at, struct.unpack_from("<I", content, at)[0] - 3)
    (tmp_path / "a.npz").write_bytes(content)
    assert_holds(tmp_path / "a.npz", {"x": OLD})


def test_an_unknown_method_is_named(tmp_path):
    content = bytearray(archive(("x.npy", OLD)))
    content[content.rindex(b"PK\1\2") + 10] = 93
    (tmp_path / "a.npz").write_bytes(content)
    with pytest.raises(fs.FormatError, match=r"a\.npz.*ZIP method 93.*Unpack"):
        fs.Dataset(tmp_path)
