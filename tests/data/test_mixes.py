"""Mix and Weighted as datasets: nested, over different formats, with torch's loader, pickled and misused."""

import copy
import pickle
import pickletools
import random
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset

import fastshard as fs
from mix_reference import mixed_epochs, weighted_epoch
from shards import assert_same, orientation, pictures, ranks, save

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FIXTURE = Path(__file__).parents[1] / "fixtures" / "mix_v1.pickle"


def numbers(first, count, fields=None):
    return fs.Dataset(np.arange(first, first + count), fields)


def values(batches):
    return torch.cat(list(batches)).tolist()


class Negated(fs.Dataset):
    def __getitem__(self, index):
        return -super().__getitem__(index)


def nest(rng, leaves, depth):
    """A dataset, and a function that lists the rows of an unshuffled epoch of it."""
    kind = rng.choice(["join", "list", "range", "mix", "mix", "weighted"]) if depth else "leaf"
    if kind == "leaf":
        dataset, rows = rng.choice(leaves)
        return dataset, lambda epoch: rows
    if kind in ("join", "mix"):
        datasets, epochs = zip(*(nest(rng, leaves, rng.randrange(depth)) for _ in range(rng.randint(1, 3))))
        if kind == "join":
            return ConcatDataset(datasets), lambda epoch: [row for each in epochs for row in each(epoch)]
        weights, length, sizes = (
            [rng.randint(1, 5) for _ in datasets],
            rng.randint(20, 60),
            [*map(len, datasets)],
        )

        def mixed(epoch):
            counts, laps = Counter(), {}
            for _, drawn in zip(range(epoch + 1), mixed_epochs(sizes, weights, length)):
                places = []
                for source, sample in drawn:
                    places.append((source, counts[source] // sizes[source], sample))
                    counts[source] += 1
            for source, lap, _ in places:
                laps[source, lap] = laps.get((source, lap)) or epochs[source](lap)
            return [laps[source, lap][sample] for source, lap, sample in places]

        return fs.Mix(datasets, weights, length=length), mixed
    dataset, epochs = nest(rng, leaves, depth - 1)
    size = len(dataset)
    if kind == "weighted":
        weights = [1, *(rng.randint(0, 4) for _ in range(size - 1))]
        return fs.Weighted(dataset, weights), lambda at: [
            *np.take(epochs(at), weighted_epoch(weights, size, at))
        ]
    indices = rng.choices(range(-size, size), k=rng.randint(10, 40)) if kind == "list" else range(size)[::-2]
    return Subset(dataset, indices), lambda epoch: [*np.take(epochs(epoch), indices)]


@pytest.fixture(scope="module")
def leaves(tmp_path_factory):
    """Rows that hold their own number, in five formats and stored types."""
    folder = tmp_path_factory.mktemp("formats")
    rows = np.arange(200).repeat(6).reshape(5, 40, 6)
    np.savez_compressed(folder / "a.npz", rows[1].astype("u1"))
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("x", data=rows[2].astype("f4"), chunks=(8, 6), compression="gzip")
    rows[3].astype("u2").tofile(folder / "a.bin")
    field = fs.Field(dtype="float32")
    datasets = [
        fs.Dataset(save(folder, rows[0].astype(">i2"), [25, 15]), field, stage=folder / "stage"),
        fs.Dataset(folder / "a.npz", field),
        fs.Dataset(folder / "a.h5", field),
        fs.Dataset(folder / "a.bin", field, raw_dtype="uint16", raw_shape=6, io="pread"),
        fs.Dataset(rows[4].astype("f8"), field),
    ]
    return [(dataset, stored[:, 0].tolist()) for dataset, stored in zip(datasets, rows)]


def whole_rows(batches):
    rows = torch.cat(list(batches))
    assert (rows == rows[:, :1]).all()
    return rows[:, 0].tolist()


@pytest.mark.parametrize("seed", range(50))
def test_any_nesting_over_any_formats_gives_the_references_rows(leaves, seed):
    rng = random.Random(seed)
    dataset, epochs = nest(rng, leaves, 3)
    loader = fs.DataLoader(dataset, 7, num_workers=rng.randint(0, 2))
    assert loader._native
    for epoch in range(2):
        assert whole_rows(loader) == epochs(epoch)
    index = rng.randrange(len(dataset))
    assert dataset[index][0] == pickle.loads(pickle.dumps(dataset))[index][0] == epochs(0)[index]

    options = {"shuffle": True, "seed": seed, "block_size": rng.choice([None, 16, 256])}
    alone = whole_rows(fs.DataLoader(dataset, 64, num_workers=0, **options))
    shared = ranks(dataset, min(3, len(dataset)), batch_size=4, num_workers=1, memory="64MiB", **options)
    assert sorted(row for loader in shared for row in whole_rows(loader)) == sorted(alone)


def test_a_subset_of_a_mix_has_all_its_sources_under_block_shuffle():
    part = Subset(fs.Mix([numbers(0, 500), numbers(1000, 500)]), range(200))
    rows = np.array(values(fs.DataLoader(part, 50, True, block_size=128, num_workers=0)))
    assert (rows < 1000).sum() == 100


def test_info_names_the_outermost_source_and_counts_those_left_out():
    fields = fs.Field(), fs.Info("source")
    joined = ConcatDataset([numbers(200, 5, fields), numbers(210, 5, fields)])
    mix = fs.Mix([numbers(0, 3), Subset(joined, []), joined, numbers(300, 9, fields)], [0, 0, 1, 1])
    assert len(mix) == 22
    rows, sources = next(iter(fs.DataLoader(mix, 22)))
    assert sources.tolist() == (rows // 100).tolist()
    assert_same(mix[range(22)], (rows, sources))
    rows, sources = next(iter(fs.DataLoader(fs.Weighted(joined, np.arange(10)), 10)))
    assert sources.tolist() == (rows >= 210).tolist()


def test_every_visit_has_its_own_turn_and_patch():
    stored = pictures(1)
    (batch,) = fs.DataLoader(fs.Mix([fs.Dataset(stored)], length=200), 200, True, augment="d4", seed=0)
    assert len({orientation(picture, stored[0]) for picture in batch}) == 8

    scenes = pictures(2, (1, 40, 40))
    fields = fs.Field(), fs.Info("source"), fs.Info("place")
    cuts = fs.Patches(8, 1), fs.Tiles(8)
    mix = fs.Mix(
        [fs.Dataset(scenes[n : n + 1], fields, patches=cut) for n, cut in enumerate(cuts)], length=50
    )
    for block_size in None, 32:
        ((patches, sources, places),) = fs.DataLoader(mix, 50, True, block_size=block_size, seed=0)
        for patch, source, (_, y, x) in zip(patches, sources, places):
            assert np.array_equal(patch, scenes[source, :, y : y + 8, x : x + 8])
        assert len(places[sources == 0].unique(dim=0)) > 20
        assert len(places[sources == 1].unique(dim=0)) == 25


def test_statistics_count_each_sample_as_often_as_it_comes(leaves):
    for data in fs.Mix([each for each, _ in leaves], range(5)), fs.Weighted(leaves[2][0], range(40)):
        rows = data[range(len(data))].double().numpy()
        found = fs.statistics(data)
        np.testing.assert_allclose(found.mean, rows.mean(0))
        np.testing.assert_allclose(found.std, rows.std(0))


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"shuffle": True, "block_size": 256}])
@pytest.mark.parametrize("kind", ["mix", "weighted", "nested"])
def test_every_way_of_loading_gives_the_same_epochs(kind, options):
    def make(first):
        mix = fs.Mix([first, numbers(1000, 500)], [1, 2], length=300)
        weighted = fs.Weighted(first, np.arange(70) % 4, length=300)
        return {"mix": mix, "weighted": weighted, "nested": fs.Mix([mix, weighted], length=300)}[kind]

    def epochs(loader):
        return [[abs(value) for value in values(loader)] for _ in range(2)]

    def ours(data, workers=0):
        return fs.DataLoader(data, 32, seed=5, num_workers=workers, **options)

    data = make(numbers(0, 70))
    expected = epochs(ours(data))
    assert expected[0] != expected[1] or kind == "weighted"
    assert epochs(fs.IterableDataset(data, 32, seed=5, **options)) == expected
    # As frameworks rebuild a loader around its sampler, with our class or with torch's.
    for rebuilt in fs.DataLoader, torch.utils.data.DataLoader:
        assert epochs(rebuilt(data, batch_sampler=ours(data).batch_sampler)) == expected
    fetched_by_torch = ours(make(Negated(np.arange(70))), int(kind == "nested"))
    assert not fetched_by_torch._native
    assert epochs(fetched_by_torch) == expected


def test_torchs_loader_and_given_samplers_read_the_unshuffled_places():
    mix = fs.Mix([numbers(0, 4), numbers(100, 50)], length=20)
    epochs = mixed_epochs([4, 50], [1, 1], 20)
    first, second = ([100 * source + sample for source, sample in next(epochs)] for _ in range(2))
    plain = torch.utils.data.DataLoader(mix, 8)
    assert values(plain) == first
    with pytest.warns(UserWarning, match="same samples and draws in every epoch"):
        assert values(plain) == first
    sampled = fs.DataLoader(mix, 8, sampler=range(19, -1, -1))
    assert [values(sampled), values(sampled)] == [first[::-1], second[::-1]]
    assert mix[-1] == first[-1]
    with pytest.raises(IndexError, match="Index 20 is out of range"):
        mix[20]


def test_sources_that_are_together_too_large_to_map_are_read(tmp_path, monkeypatch):
    sources = [fs.Dataset(save(tmp_path, np.arange(9) + 10 * n, prefix=f"{n}_")) for n in range(3)]
    loader = fs.DataLoader(fs.Mix(sources), 9, True, seed=0)
    expected, state = values(fs.DataLoader(fs.Mix(sources), 9, True, seed=0)), loader.state_dict()
    assert "mmap" in loader.explain()
    monkeypatch.setattr("fastshard._files.reading._MOST_MAPPED_FILES", 2)
    loader = fs.DataLoader(fs.Mix(sources), 9, True, seed=0)
    loader.load_state_dict(state)
    assert "mmap" not in loader.explain()
    assert values(loader) == expected


def test_explain_lists_each_source():
    weighted = fs.Weighted(numbers(0, 4), [0, 1, 2, 5], length=3000)
    text = fs.DataLoader(fs.Mix([numbers(0, 100), weighted, numbers(0, 7)], [1, 3, 0], length=1000)).explain()
    assert "source 0   25%: 250 samples, 2.5 times its 100\n" in text
    assert "source 1   75%: 750 samples, 0.25 times its 3,000\n" in text
    assert "source 2   0%: left out\n" in text
    assert "from 4; each with a weight 375 to 1875 times" in text


def pickled_example():
    return fs.Mix(
        [fs.Weighted(numbers(0, 5), [0.1, 0, 1 / 3, 2, 1e-9]), numbers(10, 9)], [0.7, 0.3], length=30
    )


def test_pickles_name_only_public_classes_and_keep_order_and_state():
    def run(data):
        loader = fs.DataLoader(data, 8, True, seed=2, num_workers=0)
        return values(loader), loader.state_dict()

    data = pickled_example()
    data[0]
    stored = pickle.dumps(data)
    assert not [text for _, text, _ in pickletools.genops(stored) if "fastshard._" in str(text)]
    for restored in pickle.loads(stored), copy.deepcopy(data), pickle.loads(FIXTURE.read_bytes()):
        assert run(restored) == run(data)
    with pytest.raises(ValueError, match="Upgrade fastshard"):
        object.__new__(fs.Mix).__setstate__({**data.__getstate__(), "version": 2})


@pytest.mark.parametrize(
    "weights",
    [
        (1, 0, 1),
        [True, False, True],
        np.array([3, 0, 3], ">u2"),
        np.array([1e308, 9, 0, 9, 1e308])[::2],
        torch.tensor([0.5, 0, 0.5], dtype=torch.bfloat16, requires_grad=True),
        [10**30, 0, 10**30],
    ],
)
def test_weights_of_any_type(weights):
    assert fs.Weighted(numbers(0, 3), weights, length=4)[range(4)].tolist() == [0, 0, 2, 2]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda a: fs.Mix([a, a], [1, -2]), "weight of source 1 is -2"),
        (lambda a: fs.Mix([a, a], [float("nan"), 1]), "weight of source 0 is nan"),
        (lambda a: fs.Mix([a, a], [1, float("inf")]), "weight of source 1 is inf"),
        (lambda a: fs.Mix([a, a], [0, 0]), "Every source's weight is 0"),
        (lambda a: fs.Mix([a, a], [1]), "1 weights for 2 sources, so source 1 has none"),
        (lambda a: fs.Mix([a, a], [1, 1, 1]), "there is no source 2"),
        (lambda a: fs.Mix([a, a], [1, "2"]), "weight of source 1 must be a number"),
        (lambda a: fs.Mix([a, a], {"a": 1, "b": 2}), "list of numbers, one for each source, got dict"),
        (lambda a: fs.Mix([a, Subset(a, [])]), "Source 1 has no samples"),
        (lambda a: fs.Mix([a, a, fs.Dataset(np.ones((3, 2)))]), r"0 .*int64\[\] and source 2 .*float64\[2\]"),
        (lambda a: fs.Mix([a, numbers(0, 3, {"x": fs.Field()})]), "source 1 .* gives {'x'"),
        (lambda a: fs.Mix([a, "more/*.npy"]), "Source 1 must be a dataset"),
        (lambda a: fs.Mix([a, fs.IterableDataset(a, 2)]), "Source 1 must be a dataset with a length"),
        (lambda a: fs.Mix(a), "list of datasets, got Dataset"),
        (lambda a: fs.Mix([]), "at least one"),
        (lambda a: fs.Mix([a], length=0), "length must be at least 1"),
        (lambda a: fs.Weighted(a, [1, 1, -1]), "weight of sample 2 is -1"),
        (lambda a: fs.Weighted(a, [0, 0, 0]), "Every sample's weight is 0"),
        (lambda a: fs.Weighted(a, [1, 1]), "2 weights for 3 samples"),
        (lambda a: fs.Weighted(a, np.ones((3, 1))), r"got shape \(3, 1\)"),
        (lambda a: fs.Weighted(Subset(a, []), []), "has no samples"),
    ],
)
def test_errors_name_the_source(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(numbers(0, 3))
