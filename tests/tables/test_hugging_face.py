"""Saved, cached and live datasets, against what the library itself gives."""

import pickle
from pathlib import Path

import datasets
import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset

import fastshard as fs
from table_files import plain, rows_of

ROWS = 60
FEATURES = datasets.Features(
    n=datasets.Value("int32"),
    label=datasets.ClassLabel(names=["a", "b", "c"]),
    ids=datasets.List(datasets.Value("int32")),
    grid=datasets.Array2D((2, 3), "float32"),
    points=datasets.Array2D((None, 2), "int16"),
    text=datasets.Value("string"),
)


def made():
    columns = {
        "n": range(ROWS),
        "label": [at % 3 for at in range(ROWS)],
        "ids": [list(range(at, at + at % 5)) for at in range(ROWS)],
        "grid": np.arange(ROWS * 6.0).reshape(ROWS, 2, 3),
        "points": [[[at, n] for n in range(1 + at % 2)] for at in range(ROWS)],
        "text": [f"row {at}" for at in range(ROWS)],
    }
    return datasets.Dataset.from_dict({name: list(each) for name, each in columns.items()}, FEATURES)


@pytest.fixture
def saved(monkeypatch):
    monkeypatch.setattr(datasets.config, "DEFAULT_MAX_BATCH_SIZE", 8)
    made().save_to_disk("saved", num_shards=3)
    return datasets.load_from_disk("saved")


CHANGES = {  # And the columns that are then no longer those of the files.
    "none": (lambda d: d, ()),
    "shuffle": (lambda d: d.shuffle(0), ()),
    "filter": (lambda d: d.filter(lambda row: row["n"] % 4), ()),
    "select": (lambda d: d.select([5, 50, 5, 7]), ()),
    "range": (lambda d: d.select(range(13, 47)), ()),
    "range, twice": (lambda d: d.select(range(25, 59)).shard(2, 1), ()),
    "range, shuffled": (lambda d: d.select(range(25, 59)).shuffle(0).select(range(9)), ()),
    "split": (lambda d: d.train_test_split(0.3, seed=0)["test"], ()),
    "joined": (lambda d: datasets.concatenate_datasets([d.select(range(3, 9)), d.shuffle(1), d]), ()),
    "interleaved": (
        lambda d: datasets.interleave_datasets([d.select(range(9)), d.select(range(30, 45))]),
        (),
    ),
    "map": (lambda d: d.shuffle(0).map(lambda row: {"n": -row["n"]}, writer_batch_size=7), ()),
    "exchanged": (lambda d: d.rename_columns({"n": "x"}).rename_columns({"label": "n", "x": "y"}), ()),
    "removed": (lambda d: d.remove_columns(["n", "grid"]).select_columns(["text", "label"]), ()),
    "shown": (lambda d: d.with_format(None, columns=["ids", "n"]), ()),
    "cast": (lambda d: d.cast_column("label", datasets.Value("float32")).shuffle(0), ()),
    "added": (lambda d: d.add_column("more", list(range(100, 100 + ROWS))).shuffle(0), ["more"]),
    "added, cut": (lambda d: d.add_column("more", list(range(ROWS))).select(range(5, 33)), None),
    "partly in memory": (lambda d: datasets.concatenate_datasets([d, made()]), None),
    "in memory": (lambda d: made().shuffle(0), None),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_dataset_gives_its_own_rows(saved, change):
    changed, held = CHANGES[change][0](saved), CHANGES[change][1]
    data = fs.Dataset(changed)
    assert rows_of(data) == rows_of(pickle.loads(pickle.dumps(data))) == list(changed)
    in_memory = [each["name"] for each in data._samples.shards.arrays() if each["in_memory"]]
    assert in_memory == list(changed.column_names if held is None else held)
    name = "ids" if "ids" in changed.column_names else "label"
    loader = fs.DataLoader(
        fs.Dataset(changed, (fs.Field(name), fs.Index())), None, shuffle=True, block_size=8
    )
    found = [plain(each) for each in loader]
    assert sorted(value for value, _ in found) == sorted(changed[name])
    assert all(changed[at][name] == value for value, at in found)


def test_its_order_goes_with_subsets_mixes_and_states(saved):
    odd, even = (
        fs.Dataset(saved.filter(lambda row, r=r: row["n"] % 2 == r).shuffle(0), fs.Field("n")) for r in (1, 0)
    )
    joined = ConcatDataset([Subset(odd, [3, 1]), even])
    assert torch.cat(list(fs.DataLoader(joined, 7))).tolist() == rows_of(joined)
    assert sorted(torch.cat(list(fs.DataLoader(fs.Mix([odd, even]), 7, shuffle=True))).tolist()) == list(
        range(ROWS)
    )
    assert fs.statistics(fs.Dataset(saved.select([2, 9, 10]), {"n": fs.Field("n")}))["n"].mean.tolist() == [7]
    first, second = (fs.DataLoader(each, 4, shuffle=True) for each in (odd, even))
    next(iter(first))
    with pytest.raises(ValueError, match="data"):
        second.load_state_dict(first.state_dict())


def test_a_state_tells_tables_in_memory_apart():
    first, second = (fs.DataLoader(fs.Dataset(datasets.Dataset.from_dict({"x": [n] * 9})), 2) for n in (1, 2))
    next(iter(first))
    with pytest.raises(ValueError, match="content"):
        second.load_state_dict(first.state_dict())


def test_what_cannot_be_honoured_is_refused(saved):
    with pytest.raises(ValueError, match=r"set_transform.*with_format\(None\)"):
        fs.Dataset(saved.with_transform(lambda batch: batch))
    with pytest.raises(TypeError, match=r"splits \['train'\].*source\['train'\]"):
        fs.Dataset(datasets.DatasetDict(train=saved))
    with pytest.raises(TypeError, match="streaming"):
        fs.Dataset(saved.to_iterable_dataset())
    with pytest.raises(ValueError, match="flatten_indices"):
        fs.Dataset(saved.shuffle(0), fs.Field("n"), window=2)
    with pytest.raises(ValueError, match="flatten_indices"):
        fs.Dataset({"n": saved.shuffle(0), "y": np.arange(ROWS)})
    with pytest.raises(ValueError, match="'nn' is named, but the table has only 'n', 'label'"):
        fs.Dataset(saved, fs.Field("nn"))


def test_a_saved_folder_is_its_listed_files(saved):
    saved.map(lambda row: {"n": 0})
    assert list(Path("saved").glob("cache-*"))
    assert rows_of(fs.Dataset("saved")) == list(saved)
    with pytest.raises(ValueError, match="has cached"):
        fs.Dataset("saved/*.arrow")
    Path("saved/data-00001-of-00003.arrow").unlink()
    with pytest.raises(fs.FormatError, match=r"data-00001-of-00003\.arrow is missing"):
        fs.Dataset("saved")


def test_splits_are_never_joined_unasked():
    splits = datasets.DatasetDict(train=made().select(range(9)), test=made().select(range(9, 12)))
    splits.save_to_disk("both")
    with pytest.raises(ValueError, match=r"splits \['train', 'test'\].*both/train"):
        fs.Dataset("both")
    for name, each in splits.items():
        each.to_parquet(f"hub/{name}-00000-of-00001.parquet")
    with pytest.raises(ValueError, match=r"splits \['test', 'train'\].*hub/train-\*"):
        fs.Dataset("hub")
    paths = {name: f"hub/{name}-00000-of-00001.parquet" for name in splits}
    cache = Path(
        datasets.Dataset.from_parquet(paths, cache_dir="cache")["test"].cache_files[0]["filename"]
    ).parent
    with pytest.raises(ValueError, match=r"splits \['test', 'train'\]"):
        fs.Dataset(cache)
    for source in ("both/test", "hub/test-*", cache / "*-test*"):
        assert rows_of(fs.Dataset(source)) == list(splits["test"])


@pytest.mark.parametrize("dtype", ["int8", "bool"])
def test_a_scan_follows_a_renamed_column(dtype):
    columns = {"a": np.array([0, 1, 1, 1], dtype), "b": np.array([0, 0, 0, 1], dtype), "x": range(4)}
    datasets.Dataset.from_dict(columns).save_to_disk("saved")
    loaded = datasets.load_from_disk("saved")
    for name, expected in ("a", [[0], [1, 2, 3]]), ("b", [[0, 1, 2], [3]]):
        data = fs.Dataset(loaded.rename_column(name, "id"), fs.Field("x"), sequences=fs.Sequences(ids="id"))
        assert rows_of(data) == expected


def test_its_pictures():
    pixels = np.random.default_rng(0).integers(256, size=(5, 6, 7, 3), dtype="u1")
    features = datasets.Features(image=datasets.Image())
    datasets.Dataset.from_dict({"image": list(pixels)}, features).save_to_disk("saved")
    loaded = datasets.load_from_disk("saved").shuffle(0)
    for each in (loaded, loaded.cast_column("image", datasets.Image("L"))):
        expected = [np.atleast_3d(row["image"]).transpose(2, 0, 1).tolist() for row in each]
        assert rows_of(fs.Dataset(each, fs.Field("image"))) == expected


def test_class_labels_must_mean_the_same():
    for at, names in enumerate((["cat", "dog"], ["dog", "fox"])):
        label = datasets.ClassLabel(names=names)
        features = datasets.Features(y=label, many=datasets.List({"y": label}))
        datasets.Dataset.from_dict({"y": [0, 1], "many": [[{"y": 0}], []]}, features).to_parquet(
            f"{at}.parquet"
        )
    assert fs.Dataset("1.parquet").categories == {"y": ["dog", "fox"], "many.y": ["dog", "fox"]}
    for name in "y", "many.y":
        with pytest.raises(fs.FormatError, match=r"'cat' in .*0\.parquet, and for 'dog' in .*1\.parquet"):
            fs.Dataset("?.parquet", fs.Field(name))


@pytest.mark.parametrize("whole_folder", [False, True])
def test_files_replaced_after_loading(whole_folder):
    for name, values in ("old", [0, 1, 2]), ("new", [7, 8, 9]):
        datasets.Dataset.from_dict({"x": values}).save_to_disk(name)
    loaded, file = datasets.load_from_disk("old"), "" if whole_folder else "data-00000-of-00001.arrow"
    if whole_folder:
        Path("old").rename("older")
    Path("new", file).replace(Path("old", file))
    assert rows_of(fs.Dataset(loaded, fs.Field("x"))) == [0, 1, 2]


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_repeated_row_has_its_own_index_and_draws(saved, in_memory):
    chosen = (made() if in_memory else saved).select([5, 5, 58, 5, 3, 58])
    data = pickle.loads(pickle.dumps(fs.Dataset(chosen, (fs.Field("ids"), fs.Index(), fs.Info("seed")))))
    ids, indices, seeds = zip(*map(plain, fs.DataLoader(data, None)))
    assert (list(ids), indices, len(set(seeds))) == (list(chosen["ids"]), tuple(range(6)), 6)


def test_a_cast_to_json():
    datasets.Dataset.from_dict({"j": ['{"a":1}']}).save_to_disk("text")
    cast = datasets.load_from_disk("text").cast_column("j", datasets.Json())
    assert rows_of(fs.Dataset(cast)) == list(cast)
