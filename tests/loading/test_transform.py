"""DataLoader(transform=): ahead, in order, and invisible to the state."""

import itertools
import pickle
import sys
import threading

import pytest
import torch

import fastshard as fs
from shards import numbered


def doubled(batch):
    return {"rows": batch[0] * 2}


def rows(batches):
    return [batch["rows"].tolist() for batch in batches]


@pytest.fixture(params=["ours", "torch's"])
def dataset(request, tmp_path):
    if request.param == "ours":
        return numbered(tmp_path, [7, 5])
    return torch.utils.data.TensorDataset(torch.arange(12))


@pytest.mark.filterwarnings("ignore:With a given sampler")
@pytest.mark.parametrize("order", [{"shuffle": True, "seed": 2}, {"sampler": range(11, 0, -1), "seed": 2}])
def test_the_state_counts_only_delivered_batches(dataset, order):
    plain, loader = (fs.DataLoader(dataset, 2, transform=fn, **order) for fn in (None, doubled))
    copy = pickle.loads(pickle.dumps(loader))
    for _ in range(2):
        assert rows(loader) == rows(map(doubled, plain))
    expected, batches = rows(map(doubled, plain)), iter(loader)
    assert rows([next(batches), next(batches)]) == expected[:2]
    copy.load_state_dict(loader.state_dict())
    assert rows(copy) == expected[2:]


def test_it_runs_ahead_on_a_thread_that_ends_with_the_pass(dataset):
    threads, second = set(), threading.Event()

    def note(batch):
        threads.add(threading.current_thread())
        if batch[0][0] == 2:
            second.set()
        return batch

    batches = iter(fs.DataLoader(dataset, 2, transform=note))
    next(batches)
    assert second.wait(60)
    del batches
    (thread,) = threads
    thread.join(60)
    assert not thread.is_alive()


@pytest.mark.parametrize(("raised", "seen"), [(KeyError, KeyError), (StopIteration, RuntimeError)])
def test_errors_come_in_their_turn(dataset, raised, seen):
    def fail_once(batch):
        if batch[0][0] == 4:
            raise raised
        return doubled(batch)

    loader = fs.DataLoader(dataset, 2, transform=fail_once)
    batches = iter(loader)
    assert rows([next(batches), next(batches)]) == [[0, 2], [4, 6]]
    with pytest.raises(seen):
        next(batches)
    resumed = fs.DataLoader(dataset, 2, transform=doubled)
    resumed.load_state_dict(loader.state_dict())
    assert rows(resumed)[0] == [8, 10]
    assert rows(batches) == [[12, 14], [16, 18], [20, 22]]


def test_an_error_in_fetching_waits_for_the_batches_before_it(tmp_path):
    batches = iter(fs.DataLoader(numbered(tmp_path, [4]), sampler=[0, 1, 9], transform=doubled))
    assert rows([next(batches), next(batches)]) == [[0], [2]]
    with pytest.raises(IndexError):
        next(batches)


def test_it_follows_collate_fn_and_precedes_the_device(dataset):
    loader = fs.DataLoader(dataset, 5, collate_fn=len, transform=torch.ones, device="meta")
    assert [(len(batch), batch.device.type) for batch in loader] == [(5, "meta"), (5, "meta"), (2, "meta")]


def test_an_iterable_dataset_resumes_after_the_last_delivered_batch(tmp_path):
    def loader():
        return fs.DataLoader(fs.IterableDataset(numbered(tmp_path, [8]), 2), None, transform=doubled)

    first, resumed = loader(), loader()
    next(iter(first))
    resumed.load_state_dict(first.state_dict())
    assert rows(resumed) == [[4, 6], [8, 10], [12, 14]]


def test_it_must_be_callable(dataset):
    with pytest.raises(TypeError, match="transform must be"):
        fs.DataLoader(dataset, transform="flip")


def test_assigning_it_takes_effect_at_the_next_pass(dataset):
    loader = fs.DataLoader(dataset, 12)
    for _ in range(2):
        loader.transform = doubled
        assert rows(loader) == [list(range(0, 24, 2))]
        loader.transform = None
        assert next(iter(loader))[0].tolist() == list(range(12))


def test_a_subclass_that_applies_its_own_is_left_alone(dataset):
    class Applying(fs.DataLoader):
        def __iter__(self):
            return map(self.transform, super().__iter__())

    loader = Applying(dataset, 12)
    loader.transform = doubled
    assert rows(loader) == [list(range(0, 24, 2))]


@pytest.mark.parametrize("sampler", [None, range(12)])
@pytest.mark.parametrize("transform", [None, doubled])
def test_ctrl_c_at_any_call_neither_hangs_nor_loses_a_batch(dataset, transform, sampler):
    """Python runs a signal's handler as a function begins, and as one that is written in C returns."""

    def interrupt(frame, event, _):
        nonlocal left
        if event in ("call", "c_return") and frame.f_code.co_filename != __file__:
            left -= 1
            if left < 0:
                raise KeyboardInterrupt  # It also removes this hook.

    expected = list(range(0, 24, 2))
    for calls in itertools.count():
        threads = None if sampler is None else 0  # So that the sampler is asked at each step.
        loader = fs.DataLoader(dataset, 2, sampler=sampler, num_workers=threads, transform=transform)
        batches, left = iter(loader), calls
        found = [next(batches)]
        try:
            sys.setprofile(interrupt)
            found.append(batches.__next__())
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        found += batches
        assert list(itertools.chain(*rows(found if transform else map(doubled, found)))) == expected
        if left >= 0:
            break


@pytest.mark.parametrize("batched", [False, True])
def test_a_sampler_that_ctrl_c_has_ended_does_not_end_the_epoch_quietly(dataset, batched):
    def indices():
        yield from [[0, 1]] if batched else [0, 1]
        raise KeyboardInterrupt

    options = {"batch_sampler": indices()} if batched else {"batch_size": 2, "sampler": indices()}
    batches = iter(fs.DataLoader(dataset, num_workers=0, **options))
    next(batches)
    with pytest.raises(KeyboardInterrupt):
        next(batches)
    with pytest.raises(RuntimeError, match="sampler was interrupted"):
        next(batches)


def test_ctrl_c_while_lasting_workers_begin_a_pass(monkeypatch):
    def interrupted(_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    loader = fs.DataLoader(list(range(6)), 2, num_workers=1, persistent_workers=True)
    list(loader)
    monkeypatch.setattr(torch.utils.data.dataloader._MultiProcessingDataLoaderIter, "_get_data", interrupted)
    with pytest.raises(KeyboardInterrupt):
        next(batches := iter(loader))
    assert torch.cat(list(batches)).tolist() == list(range(6))
