"""Forks, signals, abandoned iterators and exits leave no hang, crash or leak."""

import os
import signal
import threading

import pytest

import fastshard as fs
from shards import flat, indices, numbered, pictures, run_script, save


@pytest.fixture
def folder(tmp_path):
    save(tmp_path, pictures(512, (4, 64, 64)), [200, 312])
    return tmp_path


def test_abandoned_iterators_and_loaders_leak_nothing(folder):
    code = """
        import gc, sys, psutil, fastshard as fs
        gc.disable()
        process = psutil.Process()
        def usage():
            memory = process.memory_info()
            return process.num_threads(), process.num_fds(), memory.rss - memory.shared
        def abandon(count):
            for io in ("mmap", "pread"):
                for _ in range(count // 100):
                    loader = fs.DataLoader(fs.Dataset(sys.argv[1], io=io), 16, True, memory="16MiB")
                    for _ in range(50):
                        next(iter(loader))
                    loader.close()
            return usage()
        before, after = abandon(100), abandon(1000)
        assert all(b <= a + slack for a, b, slack in zip(before, after, (0, 0, 2**24))), (before, after)
    """
    run_script(code, folder)


def test_forks_in_mid_epoch(folder):
    code = """
        import os, sys, pytest, fastshard as fs
        for io in ("mmap", "pread"):
            loader = fs.DataLoader(fs.Dataset(sys.argv[1], (fs.Field(), fs.Index()), io=io), 16, True)
            seen, batches = [], iter(loader)
            for step, (held, numbers) in enumerate(batches):
                seen += numbers.tolist()
                if step % 4:
                    continue
                if (child := os.fork()) == 0:
                    with pytest.raises(RuntimeError, match="before a fork"):
                        next(batches)
                    assert sorted(int(i) for _, some in loader for i in some) == list(range(512))
                    assert held[:, 0, 0, 0].tolist() == (numbers * 16384).tolist()
                    del batches, loader, held
                    sys.exit(0) if step == 0 else os._exit(0)
                assert os.waitpid(child, 0)[1] == 0
            assert sorted(seen) == list(range(512))
    """
    run_script(code, folder)


def test_exit_in_mid_epoch_with_daemon_threads(folder):
    code = """
        import sys, threading, time, fastshard as fs
        def consume(loader):
            try:
                while True:
                    for _ in loader:
                        pass
            except RuntimeError as error:
                assert "closed" in str(error)
        for io, workers in (("mmap", 2), ("pread", 2), ("pread", 0)):
            loader = fs.DataLoader(fs.Dataset(sys.argv[1], io=io), 64, True, num_workers=workers)
            threading.Thread(target=consume, args=(loader,), daemon=True).start()
        batches = iter(fs.DataLoader(fs.Dataset(sys.argv[1]), 64, True))
        next(batches)
        time.sleep(0.3)
    """
    assert run_script(code, folder).stderr == ""


def test_exit_while_generators_hold_loaders(folder):
    code = """
        import sys, fastshard as fs
        def endless(dataset, **options):
            loader = fs.DataLoader(dataset, 4, True, **options)
            try:
                while True:
                    yield from loader
            finally:
                loader.close()
        data = fs.Dataset(sys.argv[1])
        held = [endless(data), endless(data, transform=len), endless(range(64), num_workers=1)]
        for batches in held:
            next(batches)
    """
    assert run_script(code, folder).stderr == ""


def test_other_bus_errors_still_reach_faulthandler(folder):
    code = """
        import faulthandler, mmap, os, resource, sys, fastshard as fs
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        path = sys.argv[1] + "/part0.npy"
        list(fs.DataLoader(fs.Dataset(path), 16))
        faulthandler.enable()  # Takes the signal from the loader, which must take it back.
        batches = iter(fs.DataLoader(fs.Dataset(path), 16, num_workers=0))
        next(batches)
        with open(path, "r+b") as file:
            mapping = mmap.mmap(file.fileno(), 0)
            file.truncate(0)
        try:
            next(batches)
        except OSError:
            print("caught", flush=True)
        mapping[10**6]
    """
    done = run_script(code, folder, status=-signal.SIGBUS)
    assert done.stdout == "caught\n"
    assert "Fatal Python error: Bus error" in done.stderr


def test_close_frees_everything_and_the_loader_works_again(folder):
    loader = fs.DataLoader(fs.Dataset(folder), 16)
    batches = iter(loader)
    held = next(batches)
    loader.close()
    with pytest.raises(RuntimeError, match="closed"):
        next(batches)
    with open("/proc/self/maps") as maps:
        assert str(folder) not in maps.read()
    assert not [
        name
        for name in os.listdir("/proc/self/fd")
        if str(folder) in os.path.realpath(f"/proc/self/fd/{name}")
    ]
    assert held.equal(next(iter(loader)))


def test_two_passes_at_once_and_threads_sharing_one(tmp_path):
    loader = fs.DataLoader(numbered(tmp_path, [1000]), 7, True)
    first, second = zip(*((a[1].tolist(), b[1].tolist()) for a, b in zip(loader, loader)))
    assert first != second
    assert sorted(flat(first)) == sorted(flat(second)) == list(range(1000))
    batches, seen = iter(loader), []
    threads = [threading.Thread(target=lambda: seen.extend(indices(batches))) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(flat(seen)) == list(range(1000))
