"""States over iterable datasets, and of ours."""

import itertools
import json
from pathlib import Path

import pytest
import torch
from torch.utils import data as stock

import fastshard as fs
from shards import indices, numbered


class Stream(stock.IterableDataset):
    """Workers have 7, 2 and 12 items, which tell the worker and a random draw."""

    def __iter__(self):
        info = stock.get_worker_info()
        worker = info.id if info else 0
        return iter(
            [100 * worker + at + (torch.rand(()).item() if info else 0) for at in range((7, 2, 12)[worker])]
        )


class Counted(stock.IterableDataset):
    """Counts its own epochs."""

    def __init__(self):
        self.at = self.epoch = self.start = 0

    def __iter__(self):
        info = stock.get_worker_info()
        assert info is None or info.dataset is self
        worker, self.at, self.start = info.id if info else 0, self.start, 0
        while self.at < (7, 2, 12)[worker]:
            self.at += 1
            yield 1000 * self.epoch + 100 * worker + self.at
        self.epoch += 1

    def state_dict(self):
        return {"at": self.at, "epoch": self.epoch}

    def load_state_dict(self, state):
        self.start, self.epoch = state["at"], state["epoch"]


def lists(batches):
    return [batch.tolist() for batch in batches]


def unbroken(loader, read=lists):
    """Three epochs, and the states at each step of the second and after it."""
    epochs, states = [read(loader), []], [loader.state_dict()]
    for batch in loader:
        epochs[1] += read([batch])
        states.append(loader.state_dict())
    states.append(loader.state_dict())
    return [*epochs, read(loader)], json.loads(json.dumps(states))


@pytest.mark.filterwarnings("error:.*skips", "ignore:.*worker processes")
@pytest.mark.parametrize("options", [{}, {"num_workers": 3}, {"num_workers": 3, "persistent_workers": True}])
def test_a_datasets_own_state_resumes_it(options):
    epochs, states = unbroken(fs.DataLoader(Counted(), 3, **options))
    reference = stock.DataLoader(Counted(), 3, **options)
    assert epochs == [lists(reference) for _ in range(3)]
    for steps in (0, 1, 2, len(epochs[1]) - 1, len(epochs[1])):
        resumed = fs.DataLoader(Counted(), 3, **options)
        resumed.load_state_dict(states[steps])
        assert resumed.state_dict() == states[steps]
        assert [lists(resumed), lists(resumed)] == [epochs[1][steps:], epochs[2]]
    resumed.load_state_dict(states[-1])
    assert lists(resumed) == epochs[2]


@pytest.mark.filterwarnings("ignore:.*worker processes")
@pytest.mark.parametrize("workers", [0, 3])
def test_other_iterables_resume_by_skipping_with_a_warning(workers):
    epochs, states = unbroken(fs.DataLoader(Stream(), 3, num_workers=workers))
    resumed = fs.DataLoader(Stream(), 3, num_workers=workers)
    resumed.load_state_dict(states[2])
    with pytest.warns(UserWarning, match="skips 2 batches"):
        assert [lists(resumed), lists(resumed)] == [epochs[1][2:], epochs[2]]
    other = fs.DataLoader(Stream(), 3, num_workers=1)
    other.load_state_dict(states[2])
    with pytest.raises(ValueError, match=f"num_workers={workers}, and the loader has 1"):
        list(other)


def test_a_dataset_that_is_its_own_iterator_resumes():
    class Restarting(stock.IterableDataset):
        def __iter__(self):
            self.at = 0
            return self

        def __next__(self):
            self.at += 1
            if self.at > 7:
                raise StopIteration
            return self.at

        def state_dict(self):
            return self.at

        def load_state_dict(self, state):
            self.at = state

    loader, resumed = (fs.DataLoader(Restarting(), 3) for _ in range(2))
    assert lists(itertools.islice(loader, 2)) == [[1, 2, 3], [4, 5, 6]]
    resumed.load_state_dict(loader.state_dict())
    iter(resumed)  # An iterator that is never used takes nothing away.
    assert lists(resumed) == [[7]]


def test_another_ranks_snapshots_are_not_used(monkeypatch):
    loader, resumed = (fs.DataLoader(Counted(), 3) for _ in range(2))
    next(iter(loader))
    state = loader.state_dict()
    state["streaming"]["snapshots"][0][0]["epoch"] = 5
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    resumed.load_state_dict(state)
    with pytest.warns(UserWarning, match="this rank's own state"):
        assert lists(resumed) == [[4, 5, 6], [7]]


@pytest.mark.parametrize(("workers", "block_size"), [(None, None), (0, None), (2, None), (2, 16)])
def test_our_iterable_dataset_resumes_alone_and_in_a_loader(tmp_path, workers, block_size):
    data = numbered(tmp_path, [45])

    def make():
        batches = fs.IterableDataset(data, 8, shuffle=True, block_size=block_size)
        return batches if workers is None else fs.DataLoader(batches, None, num_workers=workers)

    epochs, states = unbroken(make(), indices)
    for steps in (0, 1, 3, 6):
        resumed = make()
        resumed.load_state_dict(states[steps])
        assert [indices(resumed), indices(resumed)] == [epochs[1][steps:], epochs[2]]


def test_a_state_loaded_before_the_workers_start_is_used_once(tmp_path):
    data = numbered(tmp_path, [45])
    first, second = (fs.IterableDataset(data, 8, shuffle=True) for _ in range(2))
    indices(first)
    second.load_state_dict(first.state_dict())
    loader = stock.DataLoader(second, None, num_workers=2)
    assert [indices(loader), indices(loader)] == [indices(first), indices(first)]


def test_our_iterable_dataset_refuses_what_it_cannot_save_or_resume(tmp_path):
    data = numbered(tmp_path, [400])
    batches = fs.IterableDataset(data, 8)
    list(itertools.islice(stock.DataLoader(batches, None, num_workers=1), 2))
    with pytest.raises(RuntimeError, match="in worker processes"):
        batches.state_dict()
    next(iter(batches))
    other = fs.IterableDataset(data, 4)
    other.load_state_dict(batches.state_dict())
    with pytest.raises(ValueError, match="batch_size is 8 in the state and 4 here"):
        list(other)
    with pytest.raises(ValueError, match="not a fastshard loader's state"):
        fs.DataLoader(data, 8).load_state_dict(batches.state_dict())


def test_saved_states_of_version_2_keep_their_meaning(tmp_path):
    data = numbered(tmp_path, [45])
    makers = {
        "repeated pass": lambda: fs.DataLoader(data, 8, True),
        "own state": lambda: fs.DataLoader(Counted(), 3, num_workers=2, persistent_workers=True),
        "our iterable": lambda: fs.IterableDataset(data, 8, shuffle=True),
    }
    cases = json.loads((Path(__file__).parents[1] / "fixtures" / "loader_states_v2.json").read_text())
    for name, make in makers.items():
        loader = make()
        loader.load_state_dict(cases[name]["state"])
        assert (lists if name == "own state" else indices)(loader) == cases[name]["rest"]
