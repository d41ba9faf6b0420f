"""Errors, empty things and assigned attributes, beside torch's loader."""

import contextlib
import copy
import gc
import itertools
import pickle
import random
import signal
import time
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils import data as stock

import fastshard as fs
from shards import assert_same, flat, indices, numbered, pictures, save


@pytest.fixture
def dataset(tmp_path):
    return numbered(tmp_path, [20])


def outcomes(loader):
    """What each next() gives, for a loop that goes on after errors."""
    batches, found = iter(loader), []
    for _ in range(30):
        try:
            found.append(next(batches))
        except StopIteration:
            return found
        except (ValueError, IndexError) as error:
            found.append(type(error).__name__)
    raise AssertionError(f"It does not end: {found}")


class OneBad(stock.Dataset):
    def __len__(self):
        return 20

    def __getitem__(self, index):
        if index in (0, 9, 19):
            raise ValueError("a bad sample")
        return index


def picky_collate(samples):
    if any(number in (0, 9, 19) for _, number in samples):
        raise ValueError("a bad sample")
    return stock.default_collate(samples)


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("native", [True, False])
def test_next_moves_on_after_an_error(dataset, native, workers, sampled):
    def run(kind):
        torch.manual_seed(0)
        options = {"sampler": stock.RandomSampler(dataset) if sampled else None, "num_workers": workers}
        return outcomes(
            kind(dataset, 2, collate_fn=picky_collate, **options) if native else kind(OneBad(), 2, **options)
        )

    assert_same(run(fs.DataLoader), run(stock.DataLoader))


@pytest.mark.parametrize("native", [True, False])
def test_a_bad_index_or_a_failing_sampler_costs_no_other_batch(dataset, native):
    def sampler():
        yield from ([0], [99], [1, 2])
        raise ValueError("a bad sampler")

    expected = outcomes(stock.DataLoader(dataset, batch_sampler=sampler()))
    for workers in (0, 1):
        loader = fs.DataLoader(
            dataset if native else list(dataset), batch_sampler=sampler(), num_workers=workers
        )
        assert_same(outcomes(loader), expected)


def test_a_failed_batch_counts_only_once_the_loop_goes_on():
    loader = fs.DataLoader(OneBad(), 2)
    batches = iter(loader)
    with pytest.raises(ValueError, match="a bad sample"):
        next(batches)
    assert loader.state_dict()["history"] == []
    assert next(batches).tolist() == [2, 3]
    assert loader.state_dict()["history"] == [[1, 2, "exact", 2]]


def test_a_read_that_fails_twice_is_given_up(tmp_path):
    paths = save(tmp_path, np.arange(12), [4, 4, 4])
    batches = iter(fs.DataLoader(fs.Dataset(paths, io="pread"), batch_sampler=[[0], [5], [9]], num_workers=0))
    assert next(batches).tolist() == [0]
    paths[1].write_bytes(b"")
    for _ in range(2):
        with pytest.raises(OSError, match=r"part1\.npy"):
            next(batches)
    assert [batch.tolist() for batch in batches] == [[9]]


@pytest.mark.timeout(method="thread")
@pytest.mark.parametrize("kind", ["planned", "sampled", "other"])
def test_an_exception_from_a_signal_handler_loses_no_batch(tmp_path, kind):
    class Stop(BaseException):
        pass

    def stop(*_):
        raise Stop

    data = range(10**5) if kind == "other" else fs.Dataset(save(tmp_path, np.arange(10**5)))
    loader = fs.DataLoader(
        data,
        sampler=range(10**5) if kind == "sampled" else None,
        num_workers=0,
        memory=None if kind == "other" else "100kB",
    )
    before, rng, wrong = signal.signal(signal.SIGALRM, stop), random.Random(0), 0
    gc.disable()  # Python swallows what a handler raises within the finaliser of another test's garbage.
    try:
        for epoch in range(100):
            loader.set_epoch(epoch)
            batches = iter(loader)
            got = [next(batches)]
            with contextlib.suppress(Stop):
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-4, 1e-3))
                got.extend(batches)
            wrong += loader.state_dict()["history"][0][3] != len(got)
            if kind == "planned":
                wrong += next(batches).item() != len(got)
    finally:
        gc.enable()
        signal.signal(signal.SIGALRM, before)
    assert wrong <= 2  # Before 3.10 Python may run a handler between any two instructions.


@pytest.mark.parametrize(
    "options", [{}, {"shuffle": True}, {"shuffle": True, "block_size": 4, "tail": "pad"}]
)
def test_an_empty_split_has_no_batches(dataset, options):
    empty = stock.Subset(dataset, [])
    for loader in (
        fs.DataLoader(empty, 4, **options),
        fs.DataLoader([], 4, **options),
        fs.IterableDataset(empty, 4, **options),
    ):
        loader.load_state_dict(loader.state_dict())
        assert (len(loader), list(loader), list(loader)) == (0, [], [])


def test_too_few_samples_for_drop_last_give_no_batches_and_a_warning(dataset):
    loader = fs.DataLoader(dataset, 21, drop_last=True)
    with pytest.warns(UserWarning, match="zero steps: 20 samples"):
        assert (len(loader), list(loader)) == (0, [])


def test_a_sampler_that_is_its_own_iterator_is_started_once_in_a_pass(dataset):
    class Restarting:
        def __iter__(self):
            self.left = iter(range(6))
            return self

        def __next__(self):
            return next(self.left)

    batches = itertools.islice(fs.DataLoader(dataset, 2, sampler=Restarting()), 4)
    assert indices(batches) == [[0, 1], [2, 3], [4, 5]]


def test_a_sampler_may_yield_empty_batches(dataset):
    batches = [[], [1, 2], [], []]
    assert indices(fs.DataLoader(dataset, batch_sampler=batches)) == batches
    assert list(fs.DataLoader(dataset, batch_sampler=batches, collate_fn=len)) == [0, 2, 0, 0]


@pytest.mark.parametrize("collate", [None, repr])
def test_a_sampler_of_lists_stays_native(tmp_path, collate):
    rows = pictures(10)
    data = fs.Dataset(save(tmp_path, rows))
    options = {"batch_size": None, "sampler": [*stock.BatchSampler(range(10), 4, False), np.array([-1]), 3]}
    expected = list(stock.DataLoader(torch.from_numpy(rows), collate_fn=collate, **options))
    assert_same(list(fs.DataLoader(data, collate_fn=collate, memory="1GiB", **options)), expected)
    assert_same(list(stock.DataLoader(data, collate_fn=collate, **options)), expected)


class WaitsForSecond(stock.Dataset):
    def __init__(self, flag):
        self.flag = flag

    def __len__(self):
        return 4

    def __getitem__(self, index):
        while index == 0 and not self.flag.exists():
            time.sleep(0.01)
        return index


@pytest.mark.skipif(torch.__version__ < "2.6", reason="needs torch 2.6")
def test_in_order_false_reaches_the_workers(tmp_path):
    loader = fs.DataLoader(WaitsForSecond(tmp_path / "flag"), None, num_workers=2, in_order=False, timeout=60)
    batches = iter(loader)
    assert next(batches) == 1
    with pytest.warns(UserWarning, match="in_order=False"):
        loader.state_dict()
    (tmp_path / "flag").touch()
    assert sorted(batches) == [0, 2, 3]


@pytest.mark.parametrize("native", [True, False])
def test_attributes_assigned_later_take_effect(dataset, native):
    loader = fs.DataLoader(dataset if native else list(dataset), 10, True, num_workers=0)
    list(loader)
    loader.device = "meta"
    assert next(iter(loader))[0].is_meta
    loader.collate_fn = lambda samples: (len(samples), stock.get_worker_info() is not None)
    loader.num_workers = 1
    assert list(loader) == [(10, not native)] * 2
    loader.collate_fn, loader.device, loader.generator = (
        stock.default_collate,
        None,
        torch.Generator().manual_seed(1),
    )
    loader.sampler.epoch = 7
    fresh = fs.DataLoader(dataset, 10, True, generator=torch.Generator().manual_seed(1))
    fresh.set_epoch(7)
    assert indices(loader) == indices(fresh)


def test_augment_can_be_turned_off_later(tmp_path):
    loader = fs.DataLoader(fs.Dataset(save(tmp_path, pictures(20))), 20, augment="d4", seed=0)
    assert not np.array_equal(next(iter(loader)), pictures(20))
    loader.augment = None
    assert np.array_equal(next(iter(loader)), pictures(20))


def test_attributes_that_decide_the_order_refuse_assignment(dataset):
    loader = fs.DataLoader(dataset, 4, True, seed=1)
    loader.shuffle, loader.seed = True, 1
    for holder, changes in (
        (loader, {"seed": 0, "shuffle": False, "block_size": 8, "tail": "drop", "rank": 0, "world_size": 2}),
        (loader.sampler, {"seed": 2, "shuffle": False, "drop_last": True, "num_replicas": 2, "dataset": []}),
        (loader.batch_sampler, {"batch_size": 2, "drop_last": True, "sampler": [0]}),
    ):
        for name, value in changes.items():
            with pytest.raises(ValueError, match=f"{name} cannot be changed.*Make a new loader"):
                setattr(holder, name, value)


def test_what_claims_torchs_classes_has_their_attributes(dataset):
    ours = fs.DataLoader(dataset, 5, True, seed=3, rank=1, world_size=2)
    sampler = stock.DistributedSampler(dataset, 2, 1, seed=3)
    theirs = stock.DataLoader(dataset, 5, sampler=sampler)
    assert {name: getattr(ours.sampler, name) for name in vars(sampler)} == vars(sampler)
    for mine, its in ((ours, theirs), (ours.batch_sampler, theirs.batch_sampler)):
        assert [name for name in vars(its) if not hasattr(mine, name)] == []
    assert fs.DataLoader[torch.Tensor].__origin__ is fs.DataLoader


def test_a_subclass_keeps_attributes_that_are_named_like_our_arguments(dataset):
    class Named(fs.DataLoader):
        def __init__(self, data):
            self.memory = self.seed = self.device = "mine"
            super().__init__(data, 20)
            self.seed = "still mine"

    loader = Named(dataset)
    assert (loader.memory, loader.seed, indices(loader)) == ("mine", "still mine", [list(range(20))])


def test_a_subclass_may_wrap_the_batch_sampler_to_keep_its_iterator(dataset):
    class Forever:
        def __init__(self, sampler):
            self.sampler = sampler

        def __iter__(self):
            while True:
                yield from self.sampler

    loader, plain = (fs.DataLoader(dataset, 5, True, seed=0) for _ in range(2))
    object.__setattr__(loader, "batch_sampler", Forever(loader.batch_sampler))
    assert indices(loader, 12) == indices(plain) + indices(plain) + indices(plain)


def test_torchs_loader_around_our_sampler_reshuffles(dataset):
    ours, plain = (fs.DataLoader(dataset, 5, True, seed=0) for _ in range(2))
    loader = stock.DataLoader(dataset, batch_sampler=ours.batch_sampler, num_workers=1)
    assert [indices(loader), indices(loader)] == [indices(plain), indices(plain)]


def test_a_sampler_that_is_copied_with_its_loader_stays_its_sampler(dataset):
    loader = fs.DataLoader(dataset, 5, True, seed=0)
    for sampler, clone in (
        pickle.loads(pickle.dumps((loader.sampler, loader))),
        copy.deepcopy((loader.sampler, loader)),
    ):
        sampler.set_epoch(4)
        assert (clone.epoch, loader.epoch) == (4, 0)


@pytest.mark.parametrize("make", [fs.DataLoader, fs.IterableDataset])
def test_a_later_pickle_is_refused(dataset, make):
    state = make(dataset, 5).__getstate__()
    with pytest.raises(ValueError, match="Upgrade fastshard"):
        object.__new__(make).__setstate__({**state, "_pickle_version": 2})


def test_stray_rank_variables_warn_and_do_not_stop_a_given_sampler(dataset, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    assert flat(indices(fs.DataLoader(dataset, 5, sampler=range(20)))) == list(range(20))
    monkeypatch.setenv("RANK", "0")
    with pytest.warns(UserWarning, match="one share in 4.*world_size=1"):
        assert len(flat(indices(fs.DataLoader(dataset, 5, True)))) == 5


@pytest.mark.parametrize(("served", "device"), [("meta:nccl", "meta"), ("meta:nccl,cpu:gloo", "cpu")])
def test_check_ranks_uses_a_device_that_the_group_serves(dataset, served, device):
    answers = {"is_initialized": True, "get_rank": 0, "get_world_size": 1, "get_backend_config": served}
    gather = mock.Mock(side_effect=InterruptedError)
    functions = {name: mock.Mock(return_value=answer) for name, answer in answers.items()}
    with (
        mock.patch.multiple(torch.distributed, all_gather=gather, **functions),
        pytest.raises(InterruptedError),
    ):
        fs.DataLoader(dataset, 5).check_ranks()
    assert gather.call_args.args[1].device.type == device
