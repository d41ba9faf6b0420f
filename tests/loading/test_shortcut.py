"""Ready batches skip most of the iterator's Python, and nothing but the speed shows it."""

import collections
import contextlib
import gc
import json
import random
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.utils.data as stock

import fastshard as fs
from fastshard._loading.iterator import LoaderIterator
from shards import assert_same, save

Pair = collections.namedtuple("Pair", "first second")
ROWS = np.arange(61 * 6).reshape(61, 2, 3) % 100


class Stop(BaseException):
    pass


@pytest.fixture
def long_steps(monkeypatch):
    """The number of each step that took the long way."""
    steps, fetch = [], LoaderIterator._fetch

    def noting(self):
        current, batch = fetch(self)
        steps.append(current.step)
        return current, batch

    monkeypatch.setattr(LoaderIterator, "_fetch", noting)
    return steps


@pytest.fixture
def numbers(tmp_path):
    return fs.Dataset(save(tmp_path, np.arange(10**5)))


def slowly(batches):
    """Leaves the threads time to have most batches ready."""
    for batch in batches:
        yield batch
        time.sleep(0.001)


def until_shortcut(batches, long_steps):
    """Takes batches until one has come by the shortcut, and returns how many."""
    return next(step + 1 for step, _ in enumerate(slowly(batches)) if step not in long_steps)


@pytest.mark.parametrize(
    "fields",
    [
        fs.Field(),
        (fs.Field(), fs.Index()),
        {"x": fs.Field(dtype=torch.bfloat16), 7: fs.Index()},
        [{"x": Pair(fs.Field(), (fs.Index(), fs.Field(channels=0)))}, [fs.Field(dtype=torch.float16)]],
    ],
)
def test_batches_are_nested_as_torch_collates_them(tmp_path, long_steps, fields):
    dataset = fs.Dataset(save(tmp_path, ROWS), fields, layout="CL")
    expected = list(stock.DataLoader(dataset, 2))
    assert_same(list(slowly(fs.DataLoader(dataset, 2))), expected)
    assert {0, 30} <= set(long_steps) != set(range(31))
    assert_same(list(fs.IterableDataset(dataset, 2)), expected)


@pytest.mark.parametrize("dtype", ["?", *"bhilBHILefdFD"])
def test_every_type_comes_as_from_numpy_gives_it(tmp_path, dtype):
    rows = (ROWS - 50).astype(dtype)
    if not hasattr(torch, rows.dtype.name):
        pytest.skip("this torch lacks the type")
    with contextlib.closing(fs.DataLoader(fs.Dataset(save(tmp_path, rows)), 16)) as loader:
        batches = list(slowly(loader))
    for step, batch in enumerate(batches):  # They outlive their loader.
        wanted = torch.from_numpy(rows[16 * step : 16 * step + 16])
        assert (batch.dtype, batch.shape, batch.stride()) == (wanted.dtype, wanted.shape, wanted.stride())
        np.testing.assert_array_equal(batch.numpy(), wanted.numpy())


def test_state_and_statistics_follow_each_batch(tmp_path, long_steps):
    dataset = fs.Dataset(save(tmp_path, np.arange(61)))
    loader, plain = (fs.DataLoader(dataset, 2, True, seed=1, num_workers=count) for count in (1, 0))
    samples = batches = 0
    for _ in range(2):
        long_steps.clear()
        for batch, wanted in zip(slowly(loader), plain):
            samples, batches, stats = samples + len(batch), batches + 1, loader.stats()
            assert_same(batch, wanted)
            assert loader.state_dict() == plain.state_dict()
            assert (stats.samples, stats.batches) == (samples, batches)
        assert 31 < len(long_steps) < 62


def test_a_profiler_takes_the_long_way_in_mid_pass_and_the_trace_has_no_gap(numbers, long_steps, tmp_path):
    loader = fs.DataLoader(numbers)
    path, batches = loader.trace(tmp_path / "trace"), iter(loader)
    done = until_shortcut(batches, long_steps)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        assert [next(batches).item() for _ in range(3)] == [done, done + 1, done + 2]
    assert sum(event.name == "fastshard.next" for event in profile.events()) == 3
    for step, batch in enumerate(slowly(batches), done + 3):
        assert batch.item() == step
        if step not in long_steps:
            break
    loader.close()
    events = [event for event in json.loads(Path(path).read_text()) if event["name"] in ("wait", "step")]
    assert [event["name"] for event in events] == ["wait", "step"] * step + ["wait"]
    assert [event["args"]["step"] for event in events[::2]] == list(range(step + 1))
    for before, after in zip(events, events[1:]):
        assert before["ts"] + before["dur"] == pytest.approx(after["ts"], abs=2)


def test_closing_ends_it(numbers, long_steps):
    loader = fs.DataLoader(numbers)
    batches = iter(loader)
    until_shortcut(batches, long_steps)
    loader.close()
    with pytest.raises(RuntimeError, match="closed during this pass"):
        next(batches)


def test_a_batch_that_is_interrupted_within_it_comes_again(tmp_path):
    class Interrupted(Pair):
        def __new__(cls, *items):
            if sys._getframe(1).f_code is LoaderIterator.__next__.__code__ and not stops:
                raise Stop
            return super().__new__(cls, *items)

    stops, found = [], []
    loader = fs.DataLoader(fs.Dataset(save(tmp_path, np.arange(40)), Interrupted(fs.Field(), fs.Index())))
    batches = iter(loader)
    try:
        found.extend(slowly(batches))
    except Stop:
        stops.append(loader.state_dict()["history"][0][3])
    assert stops == [len(found)]
    assert [batch.first.item() for batch in (*found, *batches)] == list(range(40))
    assert loader.stats().batches == 40


@pytest.mark.skipif(sys.version_info < (3, 10), reason="a handler may run between any two instructions")
@pytest.mark.timeout(method="thread")
def test_a_signal_in_a_tight_loop_is_heard_and_loses_no_batch(numbers, long_steps):
    def stop(*_):
        raise Stop

    loader = fs.DataLoader(numbers)
    batches, before, rng = iter(loader), signal.signal(signal.SIGALRM, stop), random.Random(0)
    found = [next(batches)]
    gc.disable()  # Python swallows what a handler raises within the finaliser of another test's garbage.
    try:
        for _ in range(100):
            with contextlib.suppress(Stop):
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, 2e-4))
                found.extend(batches)
            assert loader.state_dict()["history"][0][3] == len(found)
    finally:
        gc.enable()
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert torch.cat(found).tolist() == list(range(len(found)))
    assert len(long_steps) < len(found) < len(numbers)


def test_threads_that_share_an_iterator_get_each_batch_once(tmp_path):
    class Yielding(Pair):
        def __new__(cls, *items):
            time.sleep(0)  # Lets another thread in while a batch is half made.
            return super().__new__(cls, *items)

    loader = fs.DataLoader(fs.Dataset(save(tmp_path, np.arange(2000)), Yielding(fs.Field(), fs.Index())))
    batches, found = iter(loader), [[], [], []]
    threads = [threading.Thread(target=each.extend, args=(batches,)) for each in found]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(batch.first.item() for each in found for batch in each) == list(range(2000))
    assert loader.stats().batches == 2000
