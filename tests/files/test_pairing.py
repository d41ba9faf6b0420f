"""Files are paired by name or refused, and those that are read twice get a warning."""

import glob
import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import fastshard as fs
from fastshard._tools.cli import main

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(pattern, keys, rows=lambda key: 2):
    """Each file holds a number that depends on its key alone."""
    paths = [f"{pattern}.npy".format(key) for key in keys]
    for path, key in zip(paths, keys):
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        np.save(path, np.full(rows(key), int.from_bytes(str(key).encode(), "big") % 10**9))
    return paths


def column(data, name):
    return [int(data[n][name]) for n in range(len(data))]


CITIES = ["paris", "paris_north", "rome"]
TILES = ["t_1", "t_1_1", "t_1_2", "t_2", "t_2_flip"]
BOTH = {"image": "x/**", "mask": "y/**"}


@pytest.mark.parametrize(
    ("images", "masks", "pair"),
    [
        (("x/{}", [0, 1, 2, 4, 5, 6]), ("y/{:03}", [0, 1, 2, 3, 4, 6]), ("4", "003")),
        (("x/s1_{}", [0, 1, 2, 4]), ("y/s2_{}", [0, 1, 2, 3]), ("s1_4", "s2_3")),
        (("x/{}/ct", "abd"), ("y/{}/seg", "acd"), ("b/ct", "c/seg")),
        (("x/{}", range(5)), ("y/{}", range(5, 10)), ("0", "5")),
    ],
)
def test_the_first_wrong_pair_is_named(capsys, images, masks, pair):
    put(*images)
    put(*masks)
    with pytest.raises(
        fs.FormatError, match=rf"'image' and 'mask' pair \S*{pair[0]}.npy with \S*{pair[1]}.npy.* list"
    ):
        fs.Dataset(BOTH)
    assert main(["inspect", "image=x/**", "mask=y/**"]) == 1
    assert f"{pair[1]}.npy, whose names do not go together" in capsys.readouterr().out
    assert main(["inspect", "image=x/**", "mask=y/**", "--as-stored", "names"]) == 0
    assert len(fs.Dataset(BOTH, fs.Field("image"))) == len(fs.Dataset(BOTH, as_stored="names"))


def test_pairs_of_unequal_lengths_and_in_archives():
    put("x/{}_image", CITIES, len)
    for city in CITIES:
        np.savez(f"{city}_seg.npz", water=np.load(f"x/{city}_image.npy"), cloud=np.zeros(len(city)))
    data = fs.Dataset({"image": "x", "mask": "*.npz"})
    assert column(data, "image") == column(data, "mask.water")


def test_names_that_say_more_than_the_sample():
    put("x/{}", ["paris_a_01", "paris_north_a_02"])
    put("y/{}_seg", CITIES[:2])
    data = pickle.loads(pickle.dumps(fs.Dataset(BOTH)))
    assert [Path(path).stem for path in data.files["mask"]] == ["paris_seg", "paris_north_seg"]


@pytest.mark.parametrize(
    ("images", "masks", "keys"),
    [
        ("x/{}", "y/{}", CITIES),
        ("x/{}_image", "y/{}_seg", CITIES),
        ("x/{}", "y/{}_mask", TILES),
        ("x/image_{}", "y/Mask-{:04}", range(1, 13)),
        ("x/img{}", "y/seg{}", "abc"),
        ("x/{0}/s1_{0}_p", "y/{0}/s2_{0}_p", range(4)),
        ("x/{0}_day{0}77", "y/label_{}", range(1, 5)),
        ("x/{0}_{0}0101T10", "y/{0}_{0}0102T11", range(1, 5)),
        ("x/{}", "y/other", ["one"]),
    ],
)
def test_right_pairs_are_silent(images, masks, keys):
    put(images, keys)
    put(masks, keys)
    data = fs.Dataset(BOTH)
    assert column(data, "image") == column(data, "mask")


def test_own_orders_and_other_cuts_are_kept_silently():
    images, masks = put("x/{}", range(4)), put("y/{}", range(4))
    for kind in (list, tuple, iter, np.array, lambda paths: (Path(path) for path in paths)):
        data = fs.Dataset({"image": kind(images[::-1]), "mask": kind(masks)})
        assert column(data, "image") == column(data, "mask")[::-1]
    put("z/{}", "abcd", {"a": 1, "b": 3, "c": 2, "d": 2}.get)
    assert len(fs.Dataset({"image": "x", "mask": "z"})) == 8


@pytest.mark.parametrize(
    "find",
    [
        lambda folder: Path(folder).glob("*.npy"),
        lambda folder: map(str, Path(folder).rglob("*")),
        lambda folder: (str(path) for path in Path(folder).glob("*")),
        lambda folder: glob.iglob(f"{folder}/*"),
        lambda folder: set(Path(folder).iterdir()),
        os.scandir,
    ],
)
def test_an_unordered_source_does_not_decide_the_pairs(find):
    put("x/image_{}", range(20))
    masks = put("y/mask_{}", range(20))
    np.save("all.npy", np.concatenate([np.load(path) for path in masks]))
    for mask in (find("y"), "y", masks, "all.npy"):
        data = fs.Dataset({"image": find("x"), "mask": mask})
        assert column(data, "image") == column(data, "mask")


def test_an_unordered_source_that_pairs_rightly_keeps_its_order():
    put("x/{}", range(20))
    expected = [int(np.load(path)[0]) for path in Path("x").glob("*")]
    assert column(fs.Dataset({"a": Path("x").glob("*"), "b": Path("x").glob("*")}), "a")[::2] == expected
    assert column(fs.Dataset({"a": Path("x").glob("*")}), "a")[::2] == expected


def test_lists_in_the_file_systems_order_are_not_the_users():
    order = np.random.default_rng(0).permutation(20)
    put("x/image_{}", order)
    masks = put("y/mask_{}", range(20))
    with pytest.raises(fs.FormatError, match="file system's order"):
        fs.Dataset({"image": glob.glob("x/*"), "mask": masks})


def test_a_file_that_is_named_twice(capsys):
    put("runs/run3/{}", "ab")
    os.symlink("run3", "runs/latest")
    for folder, link in (("soft", os.symlink), ("hard", os.link)):
        os.mkdir(folder)
        link(os.path.abspath("runs/run3/a.npy"), f"{folder}/c.npy")
    for source, message in [
        ("runs/*", "latest/a.npy and .*run3/a.npy are one file"),
        (["runs/run3", "runs/run3/b*"], "b.npy is named twice"),
        (["runs/run3", "soft"], "c.npy are one file"),
        (["runs/run3/a.npy", "hard/c.npy"], "c.npy are one file"),
        ({"x": "runs/*/a.npy", "y": "runs/*/b.npy"}, "one file"),
    ]:
        with pytest.warns(UserWarning, match=message):
            fs.Dataset(source)
    for command in ("inspect", "verify"):
        main([command, "runs/*"])
        assert "are one file" in capsys.readouterr().out
    assert [len(fs.Dataset(source)) for source in ("runs/**", ["runs/run3"] * 2, ["soft/c.npy"] * 2)] == [
        4,
        8,
        4,
    ]
    fs.Dataset({"x": "runs/run3", "again": "runs/run3"})
    fs.Dataset({"image": ["runs/run3/a.npy", "runs/run3/b.npy"], "shared mask": ["soft/c.npy", "hard/c.npy"]})


@pytest.mark.parametrize(
    ("images", "masks", "others"),
    [
        (["20190101-20191231", "20200101-20201231"], ["2019", "2020"], ["2019", "2021"]),
        (["2020-01-31", "2020-02-01"], ["20200131", "20200201"], ["20200131", "20200202"]),
        (["2020/01/a", "2021/02/b"], ["a_202001", "b_202102"], ["a_202001", "c_202102"]),
        (
            ["20200101_20200113", "20200201_20200213"],
            ["2020-01-01_2020-01-13", "2020-02-01_2020-02-13"],
            ["2020-01-01_2020-01-13", "2020-02-01_2020-02-25"],
        ),
    ],
)
def test_dates_are_one_however_they_are_written(images, masks, others):
    files = {"image": put("x/{}", images), "mask": put("y/{}", masks)}
    assert fs.Dataset(BOTH).files == {key: list(map(os.path.abspath, own)) for key, own in files.items()}
    put("z/{}", others)
    with pytest.raises(fs.FormatError, match="do not go together"):
        fs.Dataset({"image": "x/**", "mask": "z/**"})
