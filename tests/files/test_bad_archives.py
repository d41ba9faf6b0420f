"""Archives that are damaged or cannot be read in place, and the cache of their indexes."""

import os
import random
import shlex
import struct
import subprocess
import tarfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fastshard as fs
from archived import KINDS, npy, pack, whole
from fastshard import _native
from fastshard._files.archives import index_cache

THREE = {f"{n}.npy": np.full(200, n) for n in range(3)}  # Each takes 2,560 bytes of a tar.


def numbers(path):
    return whole(fs.Dataset(path, sample_axis=None))[:, 0].tolist()


def edited(path, edit):
    Path(path).write_bytes(edit(Path(path).read_bytes()))
    return path


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda data: data[:4000], "its member 1.npy ends at byte 4800, and the file has 4000"),
        (lambda data: data[:5120], "ends without its end mark, at byte 5120, after its member 1.npy"),
        (lambda data: data[:2561] + b"?" + data[2562:], "header is malformed.*after its member 0.npy"),
        (lambda data: data[:2560] + bytes(2560) + data[5120:], "members follow its end mark.*member 0.npy"),
        (lambda data: data[:2560] + bytes(5 << 20), "over 4 MiB follow its end mark"),
        (lambda data: data + data, "joined with cat"),
        (lambda data: b"", "is empty"),
        (lambda data: b"<html>" * 100, "not a tar or zip archive"),
    ],
)
def test_a_damaged_tar_is_refused(tmp_path, edit, message):
    with pytest.raises(fs.FormatError, match=f"a.tar: .*{message}"):
        fs.Dataset(edited(pack(tmp_path / "a", THREE), edit))


@pytest.mark.parametrize(
    ("at", "form", "value", "message"),
    [
        (8, "<H", 1, "its member 2.npy is encrypted"),
        (10, "<H", 93, "its member 2.npy is compressed by another method"),
        (20, "<I", 1 << 20, "its member 2.npy runs past the end"),
        (24, "<I", 1 << 30, "its member 2.npy claims more data"),
        (42, "<I", 1 << 30, "its member 2.npy lies past the end"),
        (42, "<I", 1, "its member 2.npy has no header"),
        (16, "<I", 5, "fails its checksum"),
    ],
)
def test_a_bad_member_of_a_zip_is_named(tmp_path, at, form, value, message):
    data = bytearray(Path(path := pack(tmp_path / "a", THREE, "deflated")).read_bytes())
    struct.pack_into(form, data, data.rindex(b"PK\1\2") + at, value)
    with pytest.raises(fs.FormatError, match=f"a.zip.*{message}"):
        numbers(edited(path, lambda _: data))


def test_a_truncated_zip_is_refused(tmp_path):
    with pytest.raises(fs.FormatError, match=r"a.zip: it is a truncated or damaged zip archive"):
        fs.Dataset(edited(pack(tmp_path / "a", THREE, "stored"), lambda data: data[:-30]))


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("kind", ["gnu", "stored"])
def test_a_repeated_name_is_refused_if_it_is_read(tmp_path, kind):
    path = pack(tmp_path / "a", [*THREE.items(), ("./1.npy", np.zeros(200))], kind)
    for pattern in ("", "/*.npy", "/1.npy"):
        with pytest.raises(fs.FormatError, match=f"{path} has several members named 1.npy"):
            fs.Dataset(path + pattern)
    assert numbers(f"{path}/[02].npy") == [0, 2]


def test_a_name_that_climbs_is_only_a_name(tmp_path):
    path = pack(tmp_path / "in" / "a", {"../../up.npy": np.full(2, 9), **THREE})
    dataset = fs.Dataset(f"{path}/../../up.npy", stage=tmp_path / "in" / "stage")
    assert whole(dataset).tolist() == [9, 9]
    assert numbers(path) == [0, 1, 2]
    assert not list(tmp_path.rglob("up.npy"))


def test_limits_on_names_and_ranges(tmp_path):
    with pytest.raises(fs.FormatError, match="over the limit of 4096 bytes"):
        fs.Dataset(pack(tmp_path / "a", {"n" * 5000: b""}))
    with pytest.raises(fs.FormatError, match="extended header is over the limit of 1 MiB"):
        fs.Dataset(pack(tmp_path / "a", {"n" * (2 << 20): b""}))
    with pytest.raises(ValueError, match="at most 1,048,576 files"):
        fs.Dataset(f"{tmp_path}/{{0..9999}}-{{0..9999}}.tar")


@pytest.mark.parametrize(("name", "mode"), [("a b.tar.gz", "gz"), ("a.tgz", "gz"), ("a.tar", "gz")])
def test_a_compressed_tar_is_refused_with_a_command_that_works(tmp_path, name, mode):
    np.save(tmp_path / "0.npy", [4])
    with tarfile.open(tmp_path / name, f"w:{mode}") as archive:
        archive.add(tmp_path / "0.npy", "0.npy")
    for pattern in ("", "/*.npy"):
        with pytest.raises(fs.FormatError, match="compressed as a whole") as raised:
            fs.Dataset(f"{tmp_path}/{name}{pattern}")
    command = str(raised.value).partition("plain tar: ")[2]
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    assert numbers(tmp_path / shlex.split(command)[-1]) == [4]


@pytest.mark.parametrize("kind", KINDS)
def test_mutated_archives_are_refused_or_read_as_the_standard_library_reads_them(tmp_path, kind):
    members = {"a" * 60 + "/" + "b" * 60 + f"/{n}.npy": np.arange(n * 9) for n in range(3)}
    original = Path(path := pack(tmp_path / "a", members, kind)).read_bytes()
    rng, accepted = random.Random(kind), 0
    places = [at for at, byte in enumerate(original) if byte]
    for _ in range(300):
        data = bytearray(original)
        for at in rng.sample(places, rng.randint(1, 3)):
            data[at] = rng.choice([0, 255, 48, 55, rng.randrange(256)])
            if path.endswith(".tar") and original[(block := at // 512 * 512) + 257 :].startswith(b"ustar"):
                data[block + 148 : block + 156] = b" " * 8
                data[block + 148 : block + 155] = b"%06o\0" % sum(data[block : block + 512])
        try:
            index = _native.ArchiveIndex.scan(
                lambda at, size, data=data: bytes(data[at : at + size]), len(data), 0
            )
            found = index.places(index.names()).tolist()
        except fs.FormatError:
            continue
        assert all(0 <= offset <= offset + size <= len(data) for offset, size, *_ in found)
        Path(path).write_bytes(data)
        try:
            if path.endswith(".tar"):
                with tarfile.open(path) as archive:
                    sizes = [
                        each.size
                        for each in archive
                        if not (each.isdev() or each.isdir() or each.name.endswith("/"))
                    ]
            else:
                with zipfile.ZipFile(path) as archive:
                    sizes = [each.file_size for each in archive.infolist() if not each.filename.endswith("/")]
        except (tarfile.TarError, zipfile.BadZipFile, NotImplementedError, ValueError):
            continue
        # tarfile stops at a header with a bad time or owner, which are not needed here.
        if len(sizes) == 3 and len(set(index.names().split(b"\0")[:-1])) == len(found):
            assert [size for _, _, size, *_ in found] == sizes
            accepted += 1
    assert accepted > 50


@pytest.fixture
def scans(tmp_path, monkeypatch):
    """The archives that have been scanned, with a cache of their own."""
    scanned, scan = [], index_cache._Entry.scan

    def counting(entry):
        scanned.append(entry._archive)
        time.sleep(0.05)
        return scan(entry)

    monkeypatch.setenv("FASTSHARD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(index_cache._Entry, "scan", counting)
    return scanned


def test_each_archive_is_scanned_once_by_all_who_open_it(tmp_path, scans):
    paths = [pack(tmp_path / str(n), THREE) for n in range(3)]
    with ThreadPoolExecutor(4) as ranks:
        assert list(ranks.map(numbers, [f"{tmp_path}/*.tar"] * 4)) == [[0, 1, 2] * 3] * 4
    assert numbers(paths[1]) == [0, 1, 2]
    assert sorted(scans) == paths


def test_an_archive_that_changes_is_scanned_again(tmp_path, scans):
    path = pack(tmp_path / "a", THREE)
    assert numbers(path) == [0, 1, 2]
    before, dataset = os.stat(path), fs.Dataset(path)
    pack(tmp_path / "a", {"0.npy": np.full(700, 5)})
    with pytest.raises(OSError, match=r"a.tar was modified or replaced"):
        dataset[0]
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert os.path.getsize(path) == before.st_size
    assert numbers(path) == [5]
    assert len(list((tmp_path / "cache" / "archives").iterdir())) == 1


@pytest.mark.parametrize(
    "edit", [lambda data: data[:-9], lambda data: data[:57] + b"\1" + data[58:], lambda _: b""]
)
def test_a_damaged_index_is_made_again(tmp_path, scans, edit):
    numbers(path := pack(tmp_path / "a", THREE))
    edited(*(tmp_path / "cache" / "archives").iterdir(), edit)
    assert numbers(path) == numbers(path) == [0, 1, 2]
    assert len(scans) == 2


@pytest.mark.parametrize("folder", ["", "a.tar"])
def test_archives_open_without_a_cache(tmp_path, scans, monkeypatch, folder):
    monkeypatch.setenv("FASTSHARD_CACHE", folder and str(tmp_path / folder))
    monkeypatch.chdir(tmp_path)
    assert numbers(pack(tmp_path / "a", THREE)) == [0, 1, 2]
    assert len(scans) == 1
    assert os.listdir() == ["a.tar"]


def test_an_odd_member_is_named(tmp_path):
    for odd, message in ((np.zeros(200, "f4"), "has float32 rows.*but .*a.tar/0.npy"), (b"text", "is text")):
        with pytest.raises(fs.FormatError, match=f"a.tar/3.npy.* {message}"):
            numbers(pack(tmp_path / "a", {**THREE, "3.npy": odd, "4.npy": npy(np.zeros(200))}))


def test_a_caption_in_another_encoding_is_shown(tmp_path):
    dataset = fs.Dataset(pack(tmp_path / "a", {"0.txt": "café".encode("latin-1")}) + "/*.txt")
    with pytest.raises(fs.FormatError, match=r"b'caf.xe9' is not valid UTF-8"):
        dataset[0]
