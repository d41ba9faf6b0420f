"""What torch's loader would deliver after a change, ours delivers or refuses."""

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, StackDataset, Subset, SubsetRandomSampler, random_split

import fastshard as fs
from wrappers import Holding


def numbers(start, count=6, fields=None):
    return fs.Dataset(start + np.arange(count), fields)


def values(loader):
    return [value for batch in loader for value in batch.tolist()]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "around", [lambda each: each, lambda each: fs.Mix([each]), lambda each: fs.Weighted(each, np.ones(9))]
)
def test_swapped_datasets_and_indices(around, workers):
    subset = Subset(numbers(0), [5, 0, 2])
    joined = ConcatDataset([subset, numbers(10)])
    data = around(joined)
    loaders = (
        fs.DataLoader(data, 2, num_workers=workers),
        fs.DataLoader(Holding(data), 2),
        fs.IterableDataset(data, 2),
    )

    def check():
        expected = [joined[index].item() for index in range(9)]
        assert [values(loader) for loader in loaders] == [expected] * 3
        assert [data[index].item() for index in range(9)] == expected

    check()
    subset.dataset = numbers(100)
    check()
    subset.indices[1] = 4
    check()
    joined.datasets[1] = numbers(200, 8)  # torch goes on counting six.
    check()
    joined.datasets[1] = numbers(300, 5)
    with pytest.raises(ValueError, match="cumulative_sizes"):
        values(loaders[0])


def test_other_fields_over_the_same_file(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(4.0))
    subset = Subset(fs.Dataset(tmp_path), range(4))
    loader = fs.DataLoader(subset, 2)
    assert values(loader) == [0, 1, 2, 3]
    subset.dataset = fs.Dataset(tmp_path, fs.Field(mean=1, std=1))
    assert values(loader) == [-1, 0, 1, 2]


def test_a_mix_of_subsets_keeps_its_nesting_and_sources():
    fields = (fs.Field(), {"source": fs.Info("source")})
    mix = fs.Mix([Subset(numbers(start, 6, fields), [1, 2]) for start in (0, 10)])
    found = mix[[0, 1, 2, 3]]
    assert type(found) is tuple
    assert found[1]["source"].tolist() == (found[0] // 10).tolist()
    assert mix[[]][0].shape == (0,)


def test_an_iterable_datasets_own_dataset():
    batches = fs.IterableDataset(numbers(0), 2)
    batches.dataset = numbers(10, 3)
    assert (len(batches), values(batches)) == (2, [10, 11, 12])


@pytest.mark.parametrize(
    ("make", "names"),
    [
        (lambda: numbers(0), "fields patches window fixed io transform augment files"),
        (lambda: fs.Mix([numbers(0)]), "datasets weights length shares transform"),
        (lambda: fs.Weighted(numbers(0), range(6)), "dataset weights length"),
        (
            lambda: fs.IterableDataset(numbers(0), 2),
            "batch_size shuffle seed augment tail rank epoch transform",
        ),
        (lambda: fs.DataLoader(numbers(0)), "dataset batch_size sampler drop_last shuffle seed tail epoch"),
    ],
)
def test_settings_that_would_change_nothing_are_refused(make, names):
    target = make()
    for name in names.split():
        with pytest.raises((AttributeError, ValueError)):
            setattr(target, name, 3)
    target.note = "Any other name is the user's."


def test_a_subclass_may_use_any_name():
    class Scaled(fs.Dataset):
        def __getitem__(self, index):
            return self.transform(super().__getitem__(index))

    data = Scaled(np.arange(3))
    data.transform = torch.neg
    assert values(fs.DataLoader(data, 3)) == [0, -1, -2]


@pytest.mark.parametrize("make", [lambda: fs.Mix([numbers(0)]), lambda: fs.Weighted(numbers(0), range(6))])
def test_a_mix_cannot_be_split(make):
    for data in make(), Holding(make()):
        with pytest.raises(ValueError, match="Split the data first"):
            random_split(data, [0.5, 0.5])
    mix, other = make(), make()
    for train, rest in (
        random_split(ConcatDataset([mix, numbers(10)]), [9, 3]),
        random_split(StackDataset(numbers(10), make()), [4, 2]),
        (Subset(mix, range(4)), Subset(mix, range(4, 6))),
        (Subset(other, range(4)), Subset(other, [-1, 4])),
    ):
        fs.DataLoader(train)
        with pytest.raises(ValueError, match="Split the data first"):
            fs.DataLoader(rest)
    mix = fs.Mix([mix])
    loader = fs.DataLoader(mix, sampler=SubsetRandomSampler([0, 1]))
    with pytest.raises(ValueError, match="Split the data first"):
        fs.DataLoader(mix, sampler=SubsetRandomSampler([2, 3]))
    assert len(loader) == 2


def test_subsets_that_split_nothing_are_fine():
    mix = fs.Mix([numbers(0)])
    halves = ConcatDataset([Subset(mix, range(3)), Subset(mix, range(3, 6))])
    loaders = [fs.DataLoader(each, 6) for each in (halves, halves, mix)]
    assert [values(loader) for loader in loaders] == [list(range(6))] * 3
    mix = fs.Mix([numbers(0)])
    loaders = [fs.DataLoader(Subset(mix, range(count)), 6) for count in (2, 4)]
    assert [values(loader) for loader in loaders] == [[0, 1], [0, 1, 2, 3]]
    sides = [fs.DataLoader(fs.Mix([side], length=9), 9, True) for side in random_split(numbers(0), [4, 2])]
    assert not set(values(sides[0])) & set(values(sides[1]))


def test_a_sampler_may_keep_its_epoch_to_itself():
    class Sampler(list):
        def set_epoch(self, epoch):
            self._epoch = epoch

    data, sampler, seeds = numbers(0, fields=fs.Info("seed")), Sampler([0, 1]), set()
    for epoch in range(3):
        sampler.set_epoch(epoch)
        seeds.update(values(fs.DataLoader(data, sampler=sampler, seed=0)))
    assert len(seeds) == 6


@pytest.mark.parametrize("patched", ["dataset", "subset", "class"])
def test_a_method_that_was_patched_in_is_called(patched, monkeypatch):
    subset = Subset(numbers(0), [0, 1])
    loader = fs.DataLoader(subset, 2, num_workers=0)
    assert values(loader) == [0, 1]
    target = {"dataset": subset.dataset, "subset": subset, "class": Subset}[patched]
    monkeypatch.setattr(target, "__getitems__", lambda *given: [7] * len(given[-1]), raising=False)
    assert values(loader) == values(torch.utils.data.DataLoader(subset, 2)) == [7, 7]
