"""Which files a source means."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from fastshard._base.errors import FormatError
from fastshard._files.raw import RawOptions
from fastshard._files.sources import find_files
from fastshard._prepare.writer import Writer


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def found(folder, source, **options):
    (paths,) = find_files(source, **options).values()
    return [os.path.relpath(path, folder) for path in paths]


def loaded(source):
    return {
        name: np.concatenate([np.load(path) for path in paths]).tolist()
        for name, paths in find_files(source).items()
    }


def write(folder, values, **options):
    with Writer(folder, shard_size=32, **options) as writer:
        writer.append(mask=-np.array(values), image=np.array(values))


def test_folders_and_globs_sort_naturally_and_lists_keep_their_order(tmp_path):
    names = ["a.npy", "a1.npy", "a02.npy", "a2.npy", "a10.npy", "b9_2.npy", "b9_11.npy", "b10_1.npy"]
    touch(tmp_path, *names)
    assert found(tmp_path, tmp_path) == names
    assert found(tmp_path, tmp_path / "*.npy") == names
    assert found(tmp_path, {tmp_path / name for name in names[1:]}) == names[1:]
    listed = [tmp_path / "b*", str(tmp_path / "a2.npy"), tmp_path / "a2.npy"]
    assert found(tmp_path, listed) == [*names[5:], "a2.npy", "a2.npy"]


def test_only_visible_numpy_files_count(tmp_path):
    touch(tmp_path, "A.NPY", "b.npz", "._b.npz", ".c.npy", "notes.txt", "d.npy.part", "e.npy/f.npy")
    assert found(tmp_path, tmp_path) == found(tmp_path, tmp_path / "*") == ["A.NPY", "b.npz"]
    assert found(tmp_path, tmp_path / ".c*") == [".c.npy"]
    assert found(tmp_path, tmp_path / "*.part") == found(tmp_path, tmp_path / "d.npy.part") == ["d.npy.part"]


@pytest.mark.parametrize("name", ["run[1]", "a b", "données", "what?", "[", "a*b", os.fsdecode(b"\xff")])
def test_odd_characters_are_literal(tmp_path, name):
    touch(tmp_path, f"{name}/{name}.npy", "run1/run1.npy", "whats/whats.npy")
    folder = tmp_path / name
    for source in (folder, folder / "*.npy", folder / f"{name}.npy", folder / f"{name}*"):
        assert found(folder, source) == [f"{name}.npy"]


def test_brackets_are_a_set_when_nothing_has_them(tmp_path):
    touch(tmp_path, "s1/x1.npy", "s1/x3.npy", "s2/x2.npy", "s3/x1.npy")
    assert found(tmp_path, tmp_path / "s[12]/x[12].npy") == ["s1/x1.npy", "s2/x2.npy"]
    assert found(tmp_path, tmp_path / "s[23]") == ["s2/x2.npy", "s3/x1.npy"]


def test_home_and_relative_paths_become_absolute(tmp_path, monkeypatch):
    touch(tmp_path, "data/a.npy")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for source in ("~/data", "~/data/*.npy", "data/", "./data/a.npy", b"data", Path("data").glob("*")):
        assert find_files(source) == {None: [str(tmp_path / "data/a.npy")]}


def test_links_keep_their_names_and_dots_follow_them(tmp_path):
    touch(tmp_path, "store/blob", "store/deep/b.npy", "store/a.npy", "view/a.npy")
    (tmp_path / "view/c.npy").symlink_to("../store/blob")
    (tmp_path / "view/deep").symlink_to("../store/deep")
    assert found(tmp_path, tmp_path / "view") == ["view/a.npy", "view/c.npy"]
    (path,) = find_files(tmp_path / "view/deep/../a.npy")[None]
    assert os.path.samefile(path, tmp_path / "store/a.npy")


def test_double_star_enters_each_folder_once(tmp_path):
    touch(tmp_path, "top.npy", "d10/a.npy", "d2/a.npy", "d2/e/a.npy", ".git/a.npy", "d2/notes.txt")
    (tmp_path / "latest").symlink_to("d10")
    (tmp_path / "d2/loop").symlink_to("..")
    for pattern in ("**", "**/*.npy", "**/**/*"):
        assert found(tmp_path, tmp_path / pattern) == ["top.npy", "d2/a.npy", "d2/e/a.npy", "d10/a.npy"]


def test_headerless_files(tmp_path):
    touch(tmp_path, "t10.bin", "t2.bin", "t2.idx", "meta.pkl", "README", "prepare.py", ".hidden")
    assert found(tmp_path, tmp_path, raw=RawOptions("uint8")) == ["t2.bin", "t10.bin"]
    with pytest.raises(FileNotFoundError, match="raw_dtype"):
        find_files(tmp_path)
    touch(tmp_path, "vocabulary.model")
    with pytest.raises(ValueError, match=r"t10\.bin and vocabulary\.model"):
        find_files(tmp_path, raw=RawOptions("uint8"))
    assert found(tmp_path, tmp_path / "*.idx", raw=RawOptions("uint8")) == ["t2.idx"]


@pytest.mark.parametrize("suffix", [".h5", ".nc", ".TIF", ".nii.gz", ".safetensors", ".b2nd"])
def test_a_folder_without_numpy_files_takes_the_one_format_it_holds(tmp_path, suffix):
    names = [f"a/{number}{suffix}" for number in (2, 10)]
    touch(tmp_path, *names, "a/notes.txt", f"a/2{suffix}.aux.xml", "a/lone.idx")
    for source in ("a", "a/*", f"a/*{suffix}", "**", "*", "a/[12]*"):
        assert found(tmp_path, tmp_path / source) == names
    touch(tmp_path, "b/x.zarr/zarr.json")
    with pytest.raises(ValueError, match=r"several formats.*Zarr \(x\.zarr\)"):
        find_files(tmp_path / "**")
    touch(tmp_path, "b/mean.npy")
    assert found(tmp_path, tmp_path / "**") == found(tmp_path, tmp_path / "b") == ["b/mean.npy"]


def test_a_zarr_store_is_one_file(tmp_path):
    touch(
        tmp_path, "d/2.zarr/.zgroup", "d/2.zarr/t/.zarray", "d/10/zarr.json", "d/10/t/zarr.json", "d/10/t/c/0"
    )
    for source in ("d", "d/*", "**", "*"):
        assert found(tmp_path, tmp_path / source) == ["d/2.zarr", "d/10"]
    assert found(tmp_path, [tmp_path / "d/10", f"{tmp_path}/d/2.zarr/"]) == ["d/10", "d/2.zarr"]
    assert found(tmp_path, tmp_path / "d/*/t") == ["d/2.zarr/t", "d/10/t"]
    assert found(tmp_path, tmp_path / "**/*.zarr") == ["d/2.zarr"]


def test_megatron_indexes_stand_for_their_tokens(tmp_path):
    touch(tmp_path, "a.bin", "a.idx", "b.bin", "b.idx")
    assert found(tmp_path, tmp_path) == ["a.idx", "b.idx"]
    touch(tmp_path, "c.bin")
    with pytest.raises(FileNotFoundError, match="raw_dtype"):
        find_files(tmp_path)


def test_refusals_name_the_path(tmp_path):
    touch(tmp_path, "nested/train/a.npy", "links/a.npy")
    (tmp_path / "links/b.npy").symlink_to("/unmounted/b.npy")
    os.mkfifo(tmp_path / "pipe.npy")
    for source, error, message in [
        (tmp_path / "absent.npy", FileNotFoundError, "absent.npy"),
        (tmp_path / "absent/*.npy", FileNotFoundError, r"match .*absent/\*\.npy"),
        ([tmp_path / "links/a.npy", tmp_path / "typo*"], FileNotFoundError, "typo"),
        (tmp_path / "nested", FileNotFoundError, r"nested/\*\*"),
        (tmp_path / "links", FileNotFoundError, "b.npy is a link to /unmounted"),
        (tmp_path / "links/b.npy", FileNotFoundError, "b.npy is a link to /unmounted"),
        (tmp_path / "pipe.npy", ValueError, "pipe or a device"),
        ("", ValueError, "empty path"),
        ([], ValueError, "empty list"),
        ({}, ValueError, "empty dict"),
        ("ftp://127.0.0.1/a.npy", ValueError, "mounted file system"),
        (None, TypeError, "NoneType"),
        (np.zeros((2, 2)), TypeError, "ndarray"),
        ({0: tmp_path}, TypeError, "keys"),
        ({"x": {"y": tmp_path}}, TypeError, r"source\['x'\]"),
    ]:
        with pytest.raises(error, match=message):
            find_files(source)


def test_many_files_cost_one_listing(tmp_path, monkeypatch):
    names = [f"{n}.npy" for n in range(300)]
    touch(tmp_path, *names)
    calls = []
    for name in ("stat", "lstat", "scandir"):
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda *a, real=real, **k: calls.append(a) or real(*a, **k))
    for source in (tmp_path, [tmp_path / name for name in names]):
        calls.clear()
        assert found(tmp_path, source) == names
        assert len(calls) < 10


def test_a_writers_folder_gives_named_arrays_in_part_order(tmp_path):
    for part in (10, 2, 1):
        write(tmp_path, range(part * 10, part * 10 + 3), part=part)
    image = [10, 11, 12, 20, 21, 22, 100, 101, 102]
    expected = {"mask": [-value for value in image], "image": image}
    assert list(loaded(tmp_path)) == ["mask", "image"]
    for _ in ("with manifests", "without"):
        assert loaded(tmp_path) == loaded(tmp_path / "*.npy") == expected
        assert loaded(sorted(tmp_path.iterdir())) == expected
        assert loaded(tmp_path / "*.image.npy") == {None: image}
        assert loaded({"image": tmp_path, "y": tmp_path / "*.mask.npy"}) == {
            "image": image,
            "y": expected["mask"],
        }
        with pytest.raises(ValueError, match="holds the arrays"):
            find_files({"x": tmp_path})
        with pytest.raises(FormatError, match="do not pair up"):
            find_files([tmp_path / "*1-00000.*.npy", tmp_path / "*2-00000.image.npy"])
        for manifest in tmp_path.glob("*.json"):
            manifest.unlink()


def test_dated_files_are_not_taken_for_named_arrays(tmp_path):
    names = ["run-20240101.am.npy", "run-20240101.pm.npy"]
    touch(tmp_path, *names, "run.manifest.json")
    (tmp_path / "run.manifest.json").write_text('{"files": 2}')
    assert found(tmp_path, tmp_path) == names


def test_other_files_beside_named_arrays(tmp_path):
    write(tmp_path, [1])
    np.save(tmp_path / "mean.npy", [0.5])
    with pytest.warns(UserWarning, match="left out .*mean.npy"):
        assert loaded(tmp_path) == {"image": [1], "mask": [-1]}
    with Writer(tmp_path, prefix="plain") as writer:
        writer.append([2])
    with pytest.raises(FormatError, match="no array name"):
        find_files(tmp_path)


def edit_manifest(folder, **changes):
    path = folder / "shard.manifest.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


DAMAGE = {
    "is missing": lambda folder: (folder / "shard-00002.mask.npy").unlink(),
    "truncated": lambda folder: os.truncate(folder / "shard-00001.image.npy", 130),
    "not listed": lambda folder: shutil.copy(
        folder / "shard-00001.image.npy", folder / "shard-00003.image.npy"
    ),
    r"damaged \(Expecting value": lambda folder: os.truncate(folder / "shard.manifest.json", 0),
    r"damaged \(maximum recursion": lambda folder: (folder / "shard.manifest.json").write_text("[" * 100_000),
    "do not add up": lambda folder: edit_manifest(folder, rows=7),
    "expected a count": lambda folder: edit_manifest(folder, rows="6"),
    "lacks 'name'": lambda folder: edit_manifest(folder, arrays=[{}]),
    "in place of": lambda folder: edit_manifest(
        folder, arrays=[{"name": None, "dtype": "int64", "row_shape": [], "shards": [{"file": "../x.npy"}]}]
    ),
    "version 3 .* upgrade": lambda folder: edit_manifest(folder, version=3),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_set_that_disagrees_with_its_manifest_is_refused(tmp_path, message):
    write(tmp_path, range(6))
    write(tmp_path, [7], prefix="other")
    DAMAGE[message](tmp_path)
    for source in (tmp_path, tmp_path / "shard*", tmp_path / "**/*.image.npy", list(tmp_path.glob("*.npy"))):
        with pytest.raises(FormatError, match=message):
            find_files(source)
    assert loaded(tmp_path / "other*") == {"image": [7], "mask": [-7]}


def test_an_unfinished_set_is_refused_however_it_is_named(tmp_path):
    write(tmp_path / "a", [1], prefix="train")
    write(tmp_path / "a", [2], prefix="val", part=0)
    with Writer(tmp_path / "a", prefix="val", part=1), Writer(tmp_path / "b"):
        for pattern in (
            "a",
            "a/*.npy",
            "a/v*",
            "a/*.mask.npy",
            "a/val.part-00000-00000.mask.npy",
            "b",
            "*/s*.npy",
        ):
            with pytest.raises(FormatError, match="unfinished"):
                find_files(tmp_path / pattern)
        assert loaded(tmp_path / "a/train*") == {"image": [1], "mask": [-1]}


def test_a_counted_part_that_never_started_is_missed(tmp_path):
    write(tmp_path, [0], part=(0, 3))
    write(tmp_path, [1], part=(1, 3))
    with pytest.raises(FormatError, match="2 of 3 parts; write part 2"):
        find_files(tmp_path)
    write(tmp_path, [2], part=(2, 3))
    assert loaded(tmp_path)["image"] == [0, 1, 2]
    write(tmp_path, [0], part=(0, 2), overwrite=True)
    with pytest.raises(FormatError, match="different runs"):
        find_files(tmp_path)
