"""Side by side with torch's DataLoader."""

import collections
import copy
import inspect
import pickle
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import torch
from torch.utils import data as stock

import fastshard as fs
from shards import assert_same, flat, indices, numbered, pictures, ranks, save

Pair = collections.namedtuple("Pair", "image label")
IMAGE, LABEL = fs.Field("image", channels=[1], mean=2, std=4), fs.Field("label")


@pytest.fixture
def source(tmp_path):
    return {
        "image": save(tmp_path, pictures(21), [10, 11], "image"),
        "label": save(tmp_path, np.arange(21, dtype=np.int16), [3, 0, 18], "label"),
    }


class Doubled(fs.Dataset):
    def __getitem__(self, index):
        value, number = super().__getitem__(index)
        return 2 * value, number


def describe(samples):
    return {"kind": type(samples).__name__, "samples": samples}


def side_by_side(dataset, **options):
    ours, theirs = fs.DataLoader(dataset, **options), stock.DataLoader(dataset, **options)
    assert isinstance(ours, stock.DataLoader)
    assert (len(ours), ours.batch_size, ours.drop_last) == (len(theirs), theirs.batch_size, theirs.drop_last)
    for _ in range(2):
        assert_same(list(ours), list(theirs))


def test_arguments_are_torchs_in_torchs_order():
    theirs = list(inspect.signature(stock.DataLoader.__init__).parameters)
    assert list(inspect.signature(fs.DataLoader.__init__).parameters)[: len(theirs)] == theirs


@pytest.mark.parametrize(
    "fields",
    [None, IMAGE, [IMAGE, LABEL], {"x": IMAGE, "more": (LABEL, fs.Index())}, Pair(IMAGE, LABEL), fs.Index()],
)
@pytest.mark.parametrize("batch_size", [None, 4])
def test_structures(source, fields, batch_size):
    side_by_side(fs.Dataset(source, fields), batch_size=batch_size)


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 4, "drop_last": True},
        {"batch_size": 4, "collate_fn": describe},
        {"batch_size": None, "collate_fn": describe},
        {"batch_size": 4, "pin_memory": True, "timeout": 60, "num_workers": 1},
        {
            "batch_size": 4,
            "num_workers": 2,
            "persistent_workers": True,
            "multiprocessing_context": "fork",
            "prefetch_factor": 3,
        },
        {"batch_size": 2, "sampler": [5, 5, -1, np.int64(0), 20]},
        {"batch_size": None, "sampler": [5, 0]},
        {"batch_sampler": [[1], list(range(21)), [3, 2]]},
        {"batch_size": 4, "sampler": stock.DistributedSampler(range(21), 2, 1)},
    ],
)
def test_options(source, options, native):
    dataset = fs.Dataset(source, (IMAGE, LABEL))
    side_by_side(dataset if native else [dataset[i] for i in range(21)], **options)


def test_a_given_sampler_is_not_partitioned_again_and_hears_set_epoch(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    dataset = numbered(tmp_path, [20])
    sampler = stock.DistributedSampler(dataset, 2, 1)
    loader = fs.DataLoader(dataset, 4, sampler=sampler)
    assert loader.sampler is sampler
    loader.set_epoch(3)
    assert sampler.epoch == 3
    assert flat(indices(loader)) == list(sampler)


def test_a_bad_index_from_a_sampler_is_raised_in_its_turn(tmp_path):
    batches = iter(fs.DataLoader(numbered(tmp_path, [5]), 2, sampler=iter([0, 1, 2, 5])))
    assert indices(batches, 1) == [[0, 1]]
    with pytest.raises(IndexError, match="index 5"):
        next(batches)


@pytest.mark.parametrize("workers", [0, 2])
def test_other_datasets_get_the_same_order_and_partition(tmp_path, workers):
    native = numbered(tmp_path, [30, 7])
    options = {"batch_size": 4, "shuffle": True, "block_size": 8, "seed": 3}
    doubled = ranks(Doubled(tmp_path, (fs.Field(), fs.Index())), 2, num_workers=workers, **options)
    for ours, theirs in zip(ranks(native, 2, **options), doubled):
        for _ in range(2):
            assert_same([[2 * value, number] for value, number in ours], list(theirs))
    with pytest.raises(ValueError, match=r"augment cannot be used.*__getitem__"):
        fs.DataLoader(doubled[0].dataset, augment="d4")


def test_iterable_datasets_behave_as_under_torch():
    class Counting(stock.IterableDataset):
        def __iter__(self):
            return iter(range(7))

        def __len__(self):
            return 7

    side_by_side(Counting(), batch_size=3)
    with pytest.raises(ValueError, match="seed cannot be used with an iterable"):
        fs.DataLoader(Counting(), seed=1)


def test_random_split_stays_native(tmp_path):
    parts = stock.random_split(numbered(tmp_path, [30]), [0.8, 0.2])
    assert [flat(indices(fs.DataLoader(part, 4, memory="1GiB"))) for part in parts] == [
        part.indices for part in parts
    ]


def test_datasets_and_loaders_pickle_as_paths(tmp_path):
    dataset = numbered(tmp_path, [100_000])
    loader = fs.DataLoader(dataset, 50_000, True, seed=0)
    list(loader)
    assert len(pickle.dumps(dataset)) < 1500
    for clone in (pickle.loads(pickle.dumps(loader)), copy.deepcopy(loader)):
        assert clone.state_dict() == loader.state_dict()
        assert indices(clone) == list(loader.batch_sampler)
    stale = pickle.dumps(dataset)
    save(tmp_path, np.arange(100_000) + 1)
    with pytest.raises(OSError, match=r"part0\.npy.*changed"):
        pickle.loads(stale)[0]


def test_indexing(tmp_path):
    dataset = numbered(tmp_path, [2, 3])
    assert [int(value) for value, _ in dataset] == [0, 1, 2, 3, 4]
    assert dataset[-1][0] == dataset[torch.tensor(4)][0] == 4
    with pytest.raises(TypeError, match="must be an integer"):
        dataset[1:3]


@pytest.mark.parametrize(("workers", "block_size"), [(0, None), (2, None), (2, 16)])
def test_iterable_dataset_partitions_by_rank_then_worker(tmp_path, workers, block_size):
    dataset = numbered(tmp_path, [40, 0, 27], io="pread")
    options = {"shuffle": True, "block_size": block_size, "world_size": 3}
    for rank in range(3):
        loader = stock.DataLoader(
            fs.IterableDataset(dataset, 5, rank=rank, **options), None, num_workers=workers
        )
        reference = fs.DataLoader(dataset, 5, rank=rank, **options)
        assert len(loader) == len(reference)
        for _ in range(2):
            assert sorted(indices(loader)) == sorted(indices(reference))


def test_a_subsets_indices_may_change_between_epochs(tmp_path):
    subset = stock.Subset(numbered(tmp_path, [9]), [0, 1])
    loader = fs.DataLoader(subset, 2)
    assert indices(loader) == [[0, 1]]
    subset.indices[:] = [7, 8]
    assert indices(loader) == [[7, 8]]


def test_ranks_that_inherit_an_iterable_dataset_keep_their_own_rank_and_epoch(tmp_path):
    save(tmp_path, np.arange(40))
    (tmp_path / "job.py").write_text(
        textwrap.dedent("""
            import os, sys, torch, fastshard as fs

            def run(rank, batches):
                os.environ.update(RANK=str(rank), WORLD_SIZE="2")
                options = {"num_workers": 1, "multiprocessing_context": "fork"}
                loader = torch.utils.data.DataLoader(batches, None, **options)
                reference = fs.DataLoader(batches.dataset, 4, True, seed=0)
                for _ in range(2):
                    assert torch.equal(torch.cat(list(loader)), torch.cat(list(reference)))

            if __name__ == "__main__":
                batches = fs.IterableDataset(fs.Dataset(sys.argv[1]), 4, shuffle=True, seed=0)
                for method in ("fork", "spawn"):
                    torch.multiprocessing.start_processes(run, (batches,), 2, start_method=method)
        """)
    )
    subprocess.run([sys.executable, tmp_path / "job.py", tmp_path], check=True)


def test_a_process_group_made_after_first_use_wins(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "1")
    loader = fs.DataLoader(numbered(tmp_path, [40]), 4, True)
    assert len(loader) == 10
    for name, answer in (("is_initialized", True), ("get_rank", 0), ("get_world_size", 2)):
        monkeypatch.setattr(torch.distributed, name, lambda answer=answer: answer)
    assert len(loader) == 5
