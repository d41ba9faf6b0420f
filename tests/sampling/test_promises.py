"""Equal steps, exactly once and determinism, over file layouts, world sizes and batch sizes."""

import collections
import itertools

import numpy as np
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, Subset

import fastshard as fs
from fastshard import _native
from shards import assert_same, flat, indices, numbered, pictures, ranks, save

layouts = st.lists(st.integers(0, 60), min_size=1, max_size=6).filter(sum)
orders = st.sampled_from(
    [{}, {"shuffle": True}, *({"shuffle": True, "block_size": n} for n in (1, 7, 130, 9999))]
)


@pytest.mark.filterwarnings("ignore:.*samples repeat")
@settings(max_examples=300)
@given(layouts, st.integers(1, 7), st.integers(1, 12), orders, st.sampled_from(["exact", "drop", "pad"]))
def test_equal_steps_and_exactly_once(tmp_path_factory, counts, world, batch, order, tail):
    total = sum(counts)
    assume(tail != "drop" or total >= world * batch)
    dataset = numbered(tmp_path_factory.mktemp("shards"), counts)
    loaders = ranks(dataset, world, batch_size=batch, tail=tail, **order)
    plans = [list(loader.batch_sampler) for loader in loaders]
    passes = [list(loader) for loader in loaders]
    assert {len(batches) for batches in passes} == {len(loader) for loader in loaders} == {len(loaders[0])}
    assert plans == [[values.tolist() for values, _ in batches] for batches in passes]
    values, marks = (torch.cat(column) for column in zip(*itertools.chain(*passes)))
    real = marks[marks >= 0].tolist()
    assert values[marks >= 0].tolist() == real
    assert len(set(real)) == len(real)
    sizes = [len(values) for batches in passes for values, _ in batches]
    assert 1 <= min(sizes) <= max(sizes) <= batch
    assert len(real) == (total - total % (world * batch) if tail == "drop" else total)
    if tail != "exact":
        assert set(sizes) == {batch}
        return
    assert (len(marks) > total) == (total < world or (batch == 1 and total % world != 0))
    if batch >= 4 and total >= 2 * world and (order or world > 1):
        assert min(sizes) > 1


def test_repeats_warn(tmp_path):
    with pytest.warns(UserWarning, match="2 samples repeat"):
        assert indices(fs.DataLoader(numbered(tmp_path, [2]), 4, rank=3, world_size=4)) == [[-1]]


@pytest.mark.parametrize("block_size", [None, 256])
def test_drop_drops_other_samples_each_epoch(tmp_path, block_size):
    loader = fs.DataLoader(
        numbered(tmp_path, [1003]), 100, True, drop_last=True, block_size=block_size, seed=0
    )
    assert len({frozenset(flat(indices(loader))) for _ in range(5)}) == 5


@pytest.mark.parametrize("block_size", [None, 40])
def test_threads_prefetch_io_stage_and_memory_change_no_bit(tmp_path, block_size):
    paths = save(tmp_path, pictures(301, (2, 40, 40)), [100, 1, 0, 200])

    def two_epochs(io="mmap", stage=None, **options):
        dataset = fs.Dataset(paths, fs.Field(mean=3, std=7), io=io, stage=stage)
        loader = fs.DataLoader(dataset, 64, True, seed=5, block_size=block_size, augment="d4", **options)
        return [*loader, *loader]

    reference = two_epochs(num_workers=0)
    for io in ("mmap", "pread"):
        for options in ({"num_workers": 0}, {"num_workers": 1}, {"prefetch_factor": 9}, {"memory": "3.5MiB"}):
            assert_same(two_epochs(io, **options), reference)
        assert_same(two_epochs(io, tmp_path / "stage"), reference)


def test_augmentation_follows_the_sample_not_the_order(tmp_path):
    dataset = fs.Dataset(save(tmp_path, pictures(60)), (fs.Field(), fs.Index()))

    def by_number(data, world, **options):
        loaders = ranks(data, world, seed=1, augment="d4", **options)
        return {int(i): x.numpy().tobytes() for loader in loaders for batch in loader for x, i in zip(*batch)}

    reference = by_number(dataset, 1, batch_size=60)
    assert by_number(dataset, 3, batch_size=7, shuffle=True, block_size=16) == reference
    assert by_number(Subset(dataset, [50, 3, 9]), 1, batch_size=2).items() <= reference.items()


def test_a_samplers_repeats_are_augmented_differently(tmp_path):
    (batch,) = fs.DataLoader(fs.Dataset(save(tmp_path, pictures(2))), 200, sampler=[1] * 200, augment="d4")
    assert len({sample.numpy().tobytes() for sample in batch}) == 8


def test_epoch_advances_until_it_is_set(tmp_path):
    dataset = numbered(tmp_path, [50])
    loader, manual = (fs.DataLoader(dataset, 10, True, seed=0) for _ in range(2))
    iter(loader)
    assert loader.epoch == 0
    epochs = [indices(loader), indices(loader, 1), indices(loader)]
    assert loader.epoch == 3
    assert epochs[0] != epochs[2]
    for epoch in (2, 0, 0):
        manual.sampler.set_epoch(epoch)
        assert indices(manual) == indices(manual) == epochs[epoch]
        assert manual.epoch == epoch


def test_an_unshuffled_loader_warns_once_when_it_partitions_unasked(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    dataset = numbered(tmp_path, [8])
    loader = fs.DataLoader(dataset, 2)
    with pytest.warns(UserWarning, match=r"world_size=1.*world_size=2") as caught:
        assert indices(loader) == indices(loader) == [[2, 3], [6, 7]]
    assert len(caught) == 1
    assert flat(indices(fs.DataLoader(dataset, 2, world_size=1))) == list(range(8))


def test_small_shuffles_are_uniform():
    plans = (_native.Plan(samples=4, batch_size=4, shuffle=True, epoch=epoch) for epoch in range(12000))
    counts = collections.Counter(tuple(plan.batch(0)) for plan in plans)
    assert len(counts) == 24
    assert sum((count - 500) ** 2 / 500 for count in counts.values()) < 50  # Chi-squared, p = 0.001.


def test_a_block_is_64_runs_from_all_over(tmp_path):
    loader = fs.DataLoader(numbered(tmp_path, [100_000]), 6400, True, block_size=6400, seed=0)
    (block,) = indices(loader, 1)
    assert 55 <= np.count_nonzero(np.diff(sorted(block)) > 1) <= 64
    assert np.ptp(block[:100]) > 80_000


def test_block_shuffle_takes_a_subset_in_stored_order(tmp_path):
    chosen = np.random.default_rng(0).permutation(20_000)[:16_000]
    loader = fs.DataLoader(Subset(numbered(tmp_path, [20_000]), chosen), 1280, True, block_size=1280)
    plan, batches = list(loader.batch_sampler), indices(loader)
    assert batches == [chosen[batch].tolist() for batch in plan]
    assert sorted(flat(batches)) == sorted(chosen)
    assert np.count_nonzero(np.diff(np.searchsorted(np.sort(chosen), sorted(batches[0]))) > 1) <= 64


def test_nested_subsets_and_concatenations_stay_native(tmp_path):
    first, second = (
        fs.Dataset(save(tmp_path / str(n), pictures(n) + n), io=io) for n, io in ((9, "mmap"), (5, "pread"))
    )
    nested = Subset(ConcatDataset([Subset(first, [8, -2, 0]), second, first]), [16, 0, 1, 4, 4, 9])
    loader = fs.DataLoader(nested, 4, memory="1GiB")  # Only the native path takes `memory`.
    assert_same(list(loader), list(torch.utils.data.DataLoader(nested, 4)))


def test_held_batches_and_views_are_never_overwritten(tmp_path):
    data = pictures(400, (2, 64, 64))
    loader = fs.DataLoader(fs.Dataset(save(tmp_path, data)), 8)
    views = [batch[3, 1].numpy() for batch in loader]
    for batch in loader:
        batch.zero_()
    del loader
    assert np.array_equal(views, data[3::8, 1])
