"""Errors in the user's code, dead workers and signals, and what is left of the workers afterwards."""

import contextlib
import gc
import os
import pickle
import signal
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import fastshard as fs
from shards import run_script

IMAGES = np.arange(20, dtype="f4")[:, None] + np.zeros(40_000, "f4")
WORKERS = [{"num_workers": 0}, {"num_workers": 2}, {"num_workers": 2, "worker_method": "thread"}]


@pytest.fixture
def data():
    np.save("a.npy", IMAGES[:8])
    np.save("b.npy", IMAGES[8:])
    return fs.Dataset("?.npy")


@pytest.fixture
def _nothing_is_left():
    def held():
        gc.collect()
        names = Path("/proc/self/maps").read_text().splitlines()
        names += [os.path.realpath(each) for each in Path("/proc/self/fd").iterdir()]
        return sum("memfd:fastshard" in name for name in names), len(psutil.Process().children())

    before = held()
    yield
    assert all(now <= then for now, then in zip(held(), before))


pytestmark = pytest.mark.usefixtures("_nothing_is_left")


def firsts(batches):
    return [batch[:, 0].int().tolist() for batch in batches]


@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("kind", [KeyError, StopIteration, UnicodeDecodeError, "local"])
@pytest.mark.parametrize("native", [True, False])
def test_an_error_names_its_sample_and_the_loader_goes_on(data, workers, kind, native):
    class LocalError(Exception):
        pass

    def picky(sample, _):
        if sample[0] == 9:
            raise (
                LocalError if kind == "local" else kind(*["x", b"", 0, 0, "y"] * (kind is UnicodeDecodeError))
            )
        return sample

    loader = fs.DataLoader(data if native else IMAGES, 4, map=picky, **workers)
    batches = iter(loader)
    assert firsts([next(batches), next(batches)]) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    where = r"sample 9 \(row 1 of .*b.npy\)" if native else "sample 9"
    with pytest.raises(
        KeyError if kind is KeyError else RuntimeError, match=f"(?s)in map, on {where}.*in picky"
    ):
        next(batches)
    resumed = fs.DataLoader(loader.dataset, 4)
    resumed.load_state_dict(loader.state_dict())
    assert [batch[0] for batch in firsts(resumed)] == [8, 12, 16]
    assert [batch[0] for batch in firsts(batches)] == [12, 16]


def test_the_scene_of_a_random_patch_is_named():
    for number in range(5):
        np.save(f"{number}.npy", np.full((1, 9, 9), number))

    def refuse(sample, _):
        raise ValueError(f"of scene {int(sample[0, 0])}.")

    batches = iter(fs.DataLoader(fs.Dataset("?.npy", patches=fs.Patches(4, 12)), map=refuse, num_workers=0))
    for _ in range(12):
        with pytest.raises(ValueError, match=r"(?s)/(\d).npy\).*of scene \1"):
            next(batches)


@pytest.mark.parametrize("sampler", [None, range(20)])
def test_a_dead_worker_is_an_error_and_its_batch_is_read_anew(data, sampler):
    def die_once(sample, _):
        if sample.add_(100)[0] == 109 and not os.path.exists("died"):
            Path("died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return sample - 100

    batches, found = iter(fs.DataLoader(data, 4, sampler=sampler, map=die_once, num_workers=2)), []
    before = len(psutil.Process().children())
    with pytest.raises(RuntimeError, match="DataLoader worker") as raised:
        found.extend(batches)
    assert raised.tb
    assert len(psutil.Process().children()) <= before
    assert [row for batch in firsts([*found, *batches]) for row in batch] == list(range(20))


@pytest.mark.parametrize("workers", WORKERS)
def test_a_failed_read_comes_in_its_turn(data, workers):
    batches = iter(fs.DataLoader(data, 4, sampler=[*range(8), 99, *range(7)], map=lambda x, _: x, **workers))
    assert len(firsts([next(batches), next(batches)])) == 2
    with pytest.raises(IndexError, match="99"):
        next(batches)
    assert firsts(batches) == [[3, 4, 5, 6]]
    batches = iter(fs.DataLoader(fs.Dataset("?.npy", io="pread"), 4, map=lambda x, _: x, **workers))
    os.truncate("b.npy", 1000)
    with pytest.raises((OSError, fs.FormatError), match=r"b\.npy"):
        list(batches)


@pytest.mark.parametrize("workers", WORKERS[1:])
def test_a_timeout_loses_no_batch(data, workers):
    def slow(sample, _):
        while sample[0] == 5 and not os.path.exists("go"):
            time.sleep(0.01)
        return sample

    batches, found = iter(fs.DataLoader(data, 4, map=slow, timeout=1, **workers)), []
    with pytest.raises(RuntimeError, match="timed out"):
        found.extend(batches)
    Path("go").touch()
    assert [batch[0] for batch in firsts([*found, *batches])] == [0, 4, 8, 12, 16]


def test_a_result_that_cannot_be_pickled_is_an_error_and_no_hang(data):
    with pytest.raises((AttributeError, TypeError, pickle.PicklingError), match=r"pickle|local object"):
        list(fs.DataLoader(data, 4, map=lambda sample, _: lambda: 0, collate_fn=list, num_workers=1))


def test_workers_that_are_not_forked():
    Path("steps.py").write_text("def double(sample, rng):\n    return sample * 2\n")
    run_script("""
        import numpy as np, pytest, torch, fastshard as fs, steps

        def unreachable(sample, rng):
            return sample

        rows = np.random.default_rng(0).random((9, 50_000))
        options = {"batch_size": 2, "num_workers": 1, "multiprocessing_context": "forkserver"}
        torch.multiprocessing.set_forkserver_preload(["fastshard._loading.loader"])
        loader = fs.DataLoader(fs.Dataset(rows), map=steps.double, **options)
        assert np.array_equal(torch.cat(list(loader)), rows * 2)
        for loader.map in (lambda sample, _: sample, unreachable):
            with pytest.raises(TypeError, match="map must be pickled.*top level"):
                list(loader)
        loader.multiprocessing_context, loader.map = "spawn", steps.double
        assert np.array_equal(next(iter(loader)), rows[:2] * 2)
    """)


@pytest.mark.parametrize("method", ["multiprocessing", "thread"])
def test_ctrl_c_reaches_the_loop_and_the_pass_goes_on(method):
    run_script(f"""
        import multiprocessing, os, signal, time, numpy as np, psutil, pytest, torch, fastshard as fs

        def interrupt(sample, rng):
            if sample[0] == 9 and not os.path.exists("sent"):
                open("sent", "w").close()
                while not os.path.exists("waiting"):
                    time.sleep(0.01)
                time.sleep(1)  # Until the loop is within next().
                os.killpg(0, signal.SIGINT)
                time.sleep(0.5)
            return sample

        multiprocessing.set_start_method("fork")
        os.setsid()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        rows = np.arange(20.0)[:, None] + np.zeros(9000)
        workers = dict(num_workers=2, worker_method="{method}")
        batches = iter(fs.DataLoader(fs.Dataset(rows), 4, map=interrupt, **workers))
        found = [next(batches), next(batches)]
        with pytest.raises(KeyboardInterrupt):
            open("waiting", "w").close()
            next(batches)
        assert np.array_equal(torch.cat([*found, *batches]), rows)
        assert not psutil.Process().children()
    """)


def test_batches_outlive_their_loader_and_a_fork(data):
    loader = fs.DataLoader(data, 2, map=lambda sample, _: sample, num_workers=1, persistent_workers=True)
    batches = iter(loader)
    first, (read, write) = next(batches), os.pipe()
    if not (child := os.fork()):
        os.read(read, 1)
        os._exit(not np.array_equal(first.numpy(), IMAGES[:2]))
    del first
    for _ in range(3):
        assert sum(map(len, loader)) == 20
    os.write(write, b"x")
    assert os.waitpid(child, 0)[1] == 0
    os.close(read), os.close(write)
    held = [batch for _ in range(15) for batch in loader]
    loader.close()
    assert np.array_equal(torch.cat(held), np.tile(IMAGES, (15, 1)))


def test_a_sample_that_kills_its_worker_costs_only_its_batch(data):
    def deadly(sample, _):
        time.sleep(0.3 * (int(sample[0]) == 8))
        if sample[0] == 13:
            os.kill(os.getpid(), signal.SIGKILL)
        return sample

    batches, found = iter(fs.DataLoader(data, 4, map=deadly, num_workers=2)), []
    while not found or found[-1][0, 0] < 16:
        with contextlib.suppress(RuntimeError):
            found.extend(batches)
    assert [batch[0] for batch in firsts(found)] == [0, 4, 8, 16]


def test_a_forked_child_leaves_the_workers_alone_and_a_pool_needs_none():
    run_script("""
        import multiprocessing, os, numpy as np, torch, fastshard as fs

        def make(**options):
            return iter(fs.DataLoader(fs.Dataset(np.arange(40)), map=lambda sample, _: sample, **options))

        def count():
            return len(list(make()))

        multiprocessing.set_start_method("fork")
        batches = make(num_workers=2, timeout=60)
        next(batches)
        if not os.fork():
            address = id(batches._running[1].torch_iterator)
            del batches
            torch._C._set_worker_pids(address, ())  # As a new iterator there would.
            os._exit(0)
        assert os.wait()[1] == 0
        assert len(list(batches)) == 39
        with multiprocessing.Pool(1) as pool:
            assert pool.apply(count) == 40
    """)


@pytest.mark.parametrize("at", [6, 14])
def test_a_death_is_not_taken_for_an_error_of_the_sampler(data, at):
    class Killing:
        """It is its own iterator, since an exception would end a generator."""

        taken, killed = 0, False

        def __iter__(self):
            return self

        def __len__(self):
            return 20

        def __next__(self):
            if self.taken == at and not self.killed:
                self.killed = True
                next(iter(set(psutil.Process().children()) - others)).kill()
                time.sleep(30)
            if self.taken == 20:
                raise StopIteration
            self.taken += 1
            return self.taken - 1

    others, found = set(psutil.Process().children()), []
    batches = iter(fs.DataLoader(data, 4, sampler=Killing(), map=lambda sample, _: sample, num_workers=1))
    with pytest.raises(RuntimeError, match="killed by signal"):
        found.extend(batches)
    assert [row for batch in firsts([*found, *batches]) for row in batch] == list(range(20))
