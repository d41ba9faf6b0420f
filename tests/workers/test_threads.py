"""Many threads at once get what one thread gets, with or without a GIL."""

import os
import pickle
import sys
import sysconfig
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset

import fastshard as fs
from fastshard._data import opening
from ragged import corpus, numbered, store
from shards import assert_same, run_script
from wrappers import Holding, Threaded

THREADS = 8
ROWS = np.arange(24 * 100, dtype=np.int32).reshape(24, 1, 10, 10)
DRAWN = (fs.Field(), fs.Info("seed"))

pytestmark = pytest.mark.filterwarnings("ignore:.*in every epoch", "ignore:This DataLoader")


@pytest.fixture(autouse=True)
def _switching_often():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def at_once(function):
    """What each thread returns."""
    start = threading.Barrier(THREADS)

    def run(_):
        start.wait(60)
        return function()

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(run, range(THREADS)))


def every_sample(dataset):
    return [dataset[index] for index in range(len(dataset))]


def epochs(dataset, **options):
    loader = fs.DataLoader(dataset, 2, shuffle=True, seed=3, **options)
    return [list(loader) for _ in range(2)]


def in_threads(dataset):
    return epochs(dataset, num_workers=THREADS, worker_method="thread")


def stored(kind):
    return lambda: fs.Dataset(store(kind, "rows", ROWS), DRAWN)


def patches():
    ruled = fs.Patches(3, 24, focus=fs.Focus("mask", [1]), avoid=fs.Avoid("mask", [50]))
    return fs.Dataset({"x": ROWS, "mask": ROWS % 97}, (fs.Field("x"), fs.Info("seed")), patches=ruled)


KINDS = {
    **{kind: stored(kind) for kind in ("npy", "npz", "hdf5", "zarr")},
    "tensors": lambda: fs.Dataset(list(torch.tensor(ROWS).split(2)), DRAWN),
    "patches": patches,
    "joined": lambda: ConcatDataset([Subset(patches(), [5, 1, 1]), patches()]),
    "mix": lambda: fs.Mix([stored("npy")(), stored("zarr")()], [1, 2], length=24),
    "foreign mix": lambda: fs.Mix([Holding(patches()), patches()], length=24),
    "weighted": lambda: fs.Weighted(patches(), np.arange(24)),
    "packed": lambda: fs.Packed(corpus(numbered([3, 9, 5, 7, 1] * 8)), 12),
}


@pytest.mark.parametrize("kind", KINDS)
def test_threads_index_one_dataset(kind):
    dataset = KINDS[kind]()
    pickled, expected = pickle.dumps(dataset), every_sample(dataset)
    for shared in (dataset, pickle.loads(pickled), pickle.loads(pickled)):
        assert_same(at_once(lambda shared=shared: every_sample(shared)), [expected] * THREADS)


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaders_threads_draw_what_the_loop_draws(kind):
    dataset = Holding(KINDS[kind]())
    expected = epochs(dataset)
    assert_same(in_threads(dataset), expected)
    assert_same(in_threads(pickle.loads(pickle.dumps(dataset))), expected)


def test_threads_open_an_unpickled_dataset_once(monkeypatch):
    dataset, opened, open_in_core = pickle.loads(pickle.dumps(patches())), [], opening.open_in_core

    def slowly(*arguments):
        opened.append(time.sleep(0.05))
        return open_in_core(*arguments)

    monkeypatch.setattr(opening, "open_in_core", slowly)
    at_once(lambda: dataset[0])
    assert len(opened) == 1


def test_threads_follow_a_tensor_that_has_moved():
    tensor = torch.zeros(24, 4)
    dataset = fs.Dataset(tensor)
    mix = fs.Mix([dataset, dataset])
    for value in range(1, 10):
        tensor.set_(torch.full((24, 4), float(value)))
        found = at_once(lambda: torch.stack([mix[3], dataset[3]]))
        assert torch.stack(found).unique().tolist() == [value]


def test_threads_count_reads_outside_a_loader_up_to_the_warning():
    def read():
        return [dataset[0][1].item() for dataset in datasets]

    datasets = [fs.Dataset(np.arange(2), DRAWN) for _ in range(200)]
    assert at_once(read) == [read()] * THREADS


class Pooled(Holding):
    """Its helper outlasts the batch in which it was started."""

    def __init__(self, inner, pool):
        super().__init__(inner)
        self.pool = pool

    def __getitem__(self, index):
        return self.pool.submit(self.inner.__getitem__, index).result()


class PooledInContext(Pooled):
    def __getitem__(self, index):
        return self.pool.submit(copy_context().run, self.inner.__getitem__, index).result()


class Polling(Pooled):
    """It is in and out of generators while its helper looks at its calls."""

    def __getitem__(self, index):
        futures = [self.pool.submit(self.inner.__getitem__, index) for _ in range(3)]
        while not all(each.done() for each in futures):
            pass
        return futures[0].result()


def test_a_datasets_own_threads_draw_for_the_batch_at_hand():
    def joined(wrap):
        return ConcatDataset([wrap(patches()), Subset(wrap(patches()), [7, 2])])

    expected = epochs(joined(Holding))
    assert_same(epochs(joined(Threaded)), expected)
    with ThreadPoolExecutor(2) as pool:
        assert_same(epochs(joined(lambda inner: Pooled(inner, pool))), expected)
        assert_same(epochs(joined(lambda inner: Polling(inner, pool))), expected)
    with ThreadPoolExecutor(2) as pool:
        assert_same(in_threads(joined(lambda inner: PooledInContext(inner, pool))), expected)


@pytest.mark.parametrize("options", [{}, {"map": lambda x, _: x, "worker_method": "thread"}])
def test_threads_that_share_an_iterator_get_each_batch_once(options):
    count = 2000 if options else 20_000
    loader = fs.DataLoader(fs.Dataset(np.arange(count)), shuffle=True, **options)
    batches = iter(loader)
    found = at_once(lambda: [batch.item() for batch in batches])
    assert sorted(number for own in found for number in own) == list(range(count))
    assert loader.stats().batches == count


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL")
def test_the_gil_stays_off():
    code = """
        import sys, numpy, torch
        print(sys._is_gil_enabled())
        import fastshard as fs
        loader = fs.DataLoader(fs.Dataset(numpy.arange(9)), map=lambda x, _: x, worker_method="thread")
        assert sum(loader) == 36
        print(sys._is_gil_enabled())
    """
    unforced = {name: value for name, value in os.environ.items() if name != "PYTHON_GIL"}
    before, after = run_script(code, env=unforced).stdout.split()
    if before == "True":
        pytest.skip("NumPy or torch has turned the GIL on")
    assert after == "False"
