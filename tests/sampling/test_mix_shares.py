"""The shares of Mix and Weighted, over random weights, sizes, ranks and resumes."""

import itertools
import json
import random
from collections import Counter

import numpy as np
import pytest
import torch

import fastshard as fs
from mix_reference import mixed_epochs, weighted_epoch
from shards import ranks

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FIELDS = (fs.Info("source"), fs.Field(), fs.Info("seed"), fs.Index())


def counting(size):
    return fs.Dataset(np.arange(size), FIELDS)


def random_weights(rng, count):
    power = rng.choice([0, 1, 1, 3])
    weights = [(rng.uniform(0.01, 1) ** power) * (rng.random() > 0.1) for _ in range(count)]
    weights[rng.randrange(count)] = rng.choice([0.3, 1, 7])
    return weights


def random_mix(rng):
    sizes = [rng.choice([1, 2, 7, 30, 200, 3000]) for _ in range(rng.choice([1, 2, 3, 5, 12, 30]))]
    weights, length = random_weights(rng, len(sizes)), rng.choice([5, 37, 256, 601])
    return fs.Mix(map(counting, sizes), weights, length=length), sizes, weights


def global_batches(loaders, steps=None):
    """Lists of (source, sample, seed), without the repeats that fill batches."""
    return [
        [tuple(row[:3]) for batch in step for row in np.stack(batch, 1).tolist() if row[3] >= 0]
        for step in itertools.islice(zip(*loaders), steps)
    ]


def flat(batches):
    return [row for batch in batches for row in batch]


def assert_shares(rows, weights, within):
    found = np.bincount([row[0] for row in rows], minlength=len(weights))
    assert np.abs(found - len(rows) * np.array(weights) / sum(weights)).max() <= within + 1e-9
    assert not found[np.array(weights) == 0].any()


@pytest.mark.parametrize("seed", range(60))
def test_a_mix_holds_its_shares_in_batches_and_epochs(seed):
    rng = random.Random(seed)
    mix, sizes, weights = random_mix(rng)
    order = rng.choice(["full", "full", "stored", "blocks"])
    options = {"batch_size": rng.choice([3, 8, 32]), "shuffle": order != "stored", "seed": seed}
    options.update(block_size=rng.choice([16, 200]) if order == "blocks" else None)
    loaders = ranks(mix, rng.randint(1, 4), tail=rng.choice(["exact", "pad"]), **options)
    reference = mixed_epochs(sizes, weights, len(mix), None if order == "stored" else seed)
    drawn, seeds = Counter(), set()
    for epoch, expected in zip(range(4), reference):
        batches = global_batches(loaders)
        rows = flat(batches)
        assert len(rows) == len(mix)
        assert_shares(rows, weights, 1)
        if order == "blocks":
            assert sorted(row[0] for row in rows) == sorted(source for source, _ in expected)
        else:
            assert [row[:2] for row in rows] == expected
            for batch in batches:
                assert_shares(batch, weights, 2)
        drawn.update(row[:2] for row in rows)
        for source, size in enumerate(sizes):
            times = [drawn[source, sample] for sample in range(size)]
            assert max(times) - min(times) <= 1
        seeds.update(row[2] for row in rows)
        assert len(seeds) == (epoch + 1) * len(mix)


@pytest.mark.parametrize("seed", range(30))
def test_each_weighted_sample_comes_its_share_of_times(seed):
    rng = random.Random(seed)
    weights = random_weights(rng, rng.choice([1, 5, 70, 400]))
    data = fs.Weighted(counting(len(weights)), weights, length=rng.choice([None, 9, 500]))
    shuffle = rng.random() < 0.7
    options = {"shuffle": shuffle, "seed": seed, "block_size": rng.choice([None, 128]) if shuffle else None}
    loaders = ranks(data, rng.randint(1, 3), batch_size=16, **options)
    for epoch in range(3):
        rows = flat(global_batches(loaders))
        samples = [sample for _, sample, _ in rows]
        expected = weighted_epoch(weights, len(data), epoch, seed if shuffle else None)
        assert (sorted(samples) if shuffle else samples) == expected
        assert_shares([(sample,) for sample in samples], weights, 1)
        assert len({row[2] for row in rows}) == len(data)


@pytest.mark.parametrize("seed", range(40))
def test_any_history_of_resumes_gives_exactly_the_samples_that_were_left(seed):
    rng = random.Random(seed)
    data = random_mix(rng)[0] if seed % 4 else fs.Weighted(counting(90), random_weights(rng, 90), length=301)
    shuffle, epoch = rng.random() < 0.8, rng.choice([0, 3, 2**32 + 1])
    options = {"shuffle": shuffle, "seed": seed, "block_size": rng.choice([None, 130]) if shuffle else None}
    (unbroken,) = ranks(data, 1, batch_size=len(data), **options)
    unbroken.set_epoch(epoch)
    state, seen = unbroken.state_dict(), []
    expected = flat(global_batches([unbroken]))
    for steps in [*(rng.randint(1, 3) for _ in range(rng.randint(1, 3))), None]:
        batching = {"batch_size": rng.randint(1, 9), "tail": rng.choice(["exact", "pad"])}
        loaders = ranks(data, rng.randint(1, 4), **batching, **options)
        for loader in loaders:
            loader.load_state_dict(state)
            loader.set_epoch(epoch)
        batches = global_batches(loaders, steps)
        if isinstance(data, fs.Mix) and not options["block_size"]:
            for batch in batches:
                assert_shares(batch, data.shares, 2)
        seen += flat(batches)
        state = json.loads(json.dumps(loaders[0].state_dict()))
        if len(seen) == len(data):
            break
    assert (sorted(seen) == sorted(expected)) if options["block_size"] else (seen == expected)


def test_shares_below_one_sample_come_in_their_part_of_the_epochs():
    (mixed,) = ranks(fs.Mix([counting(9), counting(9)], [39, 1], length=10), 1, batch_size=10, shuffle=True)
    assert sum(row[0] for _ in range(16) for row in flat(global_batches([mixed]))) == 4
    (thinned,) = ranks(fs.Weighted(counting(400), np.ones(400), length=50), 1, batch_size=50, shuffle=True)
    assert sorted(row[1] for _ in range(8) for row in flat(global_batches([thinned]))) == list(range(400))


def test_classes_that_take_turns_do_not_alias_with_the_spacing():
    data = fs.Weighted(counting(8000), np.ones(8000), length=1000)
    rows = flat(global_batches(ranks(data, 1, batch_size=1000, shuffle=True, seed=0)))
    assert np.bincount([sample % 8 for _, sample, _ in rows]).min() > 80


def test_a_mix_within_a_mix_carries_on_too():
    inner = fs.Mix(
        [fs.Dataset(np.arange(*span), FIELDS) for span in ((0, 11), (100, 150))], [2, 1], length=17
    )
    outer = fs.Mix([inner, fs.Dataset(np.arange(200, 230), FIELDS)], [3, 1], length=40)
    for options in {}, {"shuffle": True}, {"shuffle": True, "block_size": 128}:
        loaders, drawn = ranks(outer, 2, batch_size=4, seed=3, **options), Counter()
        for epoch in range(1, 7):
            rows = flat(global_batches(loaders))
            assert all(source == (sample >= 200) for source, sample, _ in rows)
            drawn.update(row[1] for row in rows)
            for samples, share in (range(11), 20), (range(100, 150), 10), (range(200, 230), 10):
                times = [drawn[sample] for sample in samples]
                assert max(times) - min(times) <= 1
                assert abs(sum(times) - share * epoch) < 3


def test_block_shuffle_reads_each_source_in_runs():
    shuffled = np.random.default_rng(0).permutation(6000)
    sources = [counting(6000), torch.utils.data.Subset(counting(6000), shuffled), counting(6000)]
    for data in fs.Mix(sources, [1, 2, 3], length=9000), fs.Weighted(sources[1], shuffled % 3):
        loaders = ranks(data, 1, batch_size=2048, shuffle=True, block_size=2048, seed=1)
        block = np.unique([source * 10**6 + sample for source, sample, _ in global_batches(loaders, 1)[0]])
        assert (np.diff(block) > 3).sum() <= 2 * 64 + 8
    assert (block % 10**6 % 3).all()


def test_a_state_is_small_and_refuses_other_weights():
    source = counting(50)

    def loader(weights, **options):
        return fs.DataLoader(fs.Mix([source] * len(weights), weights, **options), 5, True, num_workers=0)

    assert len(json.dumps(loader(np.arange(1000) + 1).state_dict())) < 400
    saved = loader([6, 3, 1])
    next(iter(saved))
    in_the_middle = saved.state_dict()
    list(saved)
    for state in in_the_middle, saved.state_dict():
        loader([0.6, 0.3, 0.1]).load_state_dict(state)
        with pytest.raises(ValueError, match=r"\[0.6, 0.3, 0.1\].* state and \[0.2, 0.2, 0.6\].*new phase"):
            loader([1, 1, 3]).load_state_dict(state)
    with pytest.raises(ValueError, match="samples is 150 in the state and 100 here"):
        loader([6, 3, 1], length=100).load_state_dict(in_the_middle)

    weights = np.ones(50)
    state = fs.IterableDataset(fs.Weighted(source, weights), 5).state_dict()
    weights[-1] += 1e-6
    with pytest.raises(ValueError, match="other weights"):
        fs.IterableDataset(fs.Weighted(source, weights), 5).load_state_dict(state)


def test_a_late_step_of_a_vast_epoch_needs_none_before_it():
    weights = np.random.default_rng(0).random(1000)
    mix = fs.Mix([counting(1000)] * 1000, weights, length=10**15)
    (loader,) = ranks(mix, 1, batch_size=4096, shuffle=True, seed=0)
    loader.load_state_dict(
        {**loader.state_dict(), "epoch": 10**9, "history": [[512, 8, "exact", 2 * 10**11]]}
    )
    for batch in global_batches([loader], 3):
        assert_shares(batch, weights, 2)
