"""Reading, the memory cap, and files that fail in mid-epoch."""

import os
import re
import subprocess
import time
import warnings
from pathlib import Path

import numpy as np
import pytest

import fastshard as fs
from fastshard._system import resources
from shards import pictures, ranks, run_script, save

DATA = pictures(600, (4, 64, 64))


def build_shim(folder):
    source = Path(__file__).with_name("flaky_storage.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "flaky.so", source], check=True)
    return folder / "flaky.so"


def replace(path):
    np.save(path.with_name("new.npy"), -DATA[:300])
    os.replace(path.with_name("new.npy"), path)


@pytest.mark.parametrize("io", ["mmap", "pread"])
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("fault", "must_raise"),
    [
        (lambda path: os.truncate(path, 1000), True),
        (
            lambda path: os.truncate(path, path.stat().st_size - 100),
            True,
        ),  # No page goes, so no signal comes.
        (lambda path: np.save(path, -DATA[:300]), True),
        (replace, False),
        (os.remove, False),
    ],
)
def test_a_damaged_shard_gives_right_data_or_its_name(tmp_path, io, workers, fault, must_raise):
    paths = save(tmp_path, DATA, [300, 300])

    def make():
        dataset = fs.Dataset(paths, (fs.Field(), fs.Index()), io=io)
        return fs.DataLoader(dataset, 10, True, seed=0, num_workers=workers, memory="6MiB")

    loader, seen, error = make(), [], None
    try:
        for batch, numbers in loader:
            assert np.array_equal(batch, DATA[numbers])
            seen += numbers.tolist()
            if len(seen) == 20:
                fault(paths[1])
    except OSError as raised:
        error = raised
    assert str(paths[1]) in str(error) if error else not must_raise

    state = loader.state_dict()
    np.save(paths[1], DATA[300:])
    resumed = make()
    resumed.load_state_dict(state)
    seen += [int(number) for _, numbers in resumed for number in numbers] if error else []
    assert sorted(seen) == list(range(600))


@pytest.mark.parametrize("io", ["mmap", "pread"])
@pytest.mark.parametrize("staged", [False, True])
@pytest.mark.parametrize("times", [None, (1e9, 1e9)])
def test_a_touched_shard_does_not_end_training(tmp_path, io, staged, times):
    paths = save(tmp_path, DATA, [300, 300])
    dataset = fs.Dataset(paths, (fs.Field(), fs.Index()), io=io, stage=tmp_path if staged else None)
    loader = fs.DataLoader(dataset, 10, True, memory="6MiB")
    os.utime(paths[0], times)  # Before its first read.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for step, (batch, numbers) in enumerate(loader):
            assert np.array_equal(batch, DATA[numbers])
            if step % 9 == 0:
                os.utime(paths[step % 2], times and (step, step))
        assert np.array_equal(dataset[599][0], DATA[599])
    assert step == 59


@pytest.mark.parametrize("io", ["mmap", "pread"])
@pytest.mark.parametrize(
    ("rows", "edited", "touched"),
    [(600, 301, False), (600, 599, True), (600, slice(100, 300), True), (1, 0, True)],
)
def test_an_edit_in_place_is_no_touch(tmp_path, io, rows, edited, touched):
    (path,) = save(tmp_path, DATA[:rows, :3])
    loader = fs.DataLoader(fs.Dataset(path, io=io), 10, num_workers=0)
    list(loader)
    time.sleep(0.02)  # Longer than a tick of the file system's clock.
    stored = np.load(path, mmap_mode="r+")
    time.sleep(0.02)
    stored[edited, :, 20:] = -1
    stored.flush()
    if touched:
        os.utime(path)
    for _ in range(2):
        with pytest.raises(OSError, match=r"part0\.npy was modified"):
            list(loader)


def test_time_spent_suspended_is_no_timeout(tmp_path):
    shim = build_shim(tmp_path)
    save(tmp_path, DATA[:4])
    code = """
        import os, signal, subprocess, sys, pytest, fastshard as fs
        loader = fs.DataLoader(fs.Dataset(sys.argv[1], io="pread"), 4, timeout=1)
        os.environ["FLAKY"] = "stall"
        script = "sleep 0.2; kill -STOP $0; sleep 1.5; kill -CONT $0; sleep 0.2; kill -INT $0"
        subprocess.Popen(["sh", "-c", script, str(os.getpid())])
        with pytest.raises(KeyboardInterrupt):
            list(loader)
    """
    run_script(code, tmp_path / "part0.npy", env={**os.environ, "LD_PRELOAD": str(shim)})


def test_single_samples_notice_a_truncated_file(tmp_path):
    (path,) = save(tmp_path, np.asfortranarray(DATA[:20]))  # Such files are always mapped.
    dataset = fs.Dataset(path)
    assert np.array_equal(dataset[19], DATA[19])
    os.truncate(path, 5000)
    with pytest.raises(OSError, match=r"part0\.npy was truncated"):
        dataset[19]


def test_flaky_broken_and_stalled_storage(tmp_path):
    shim = build_shim(tmp_path)
    save(tmp_path, DATA[:40])
    code = """
        import os, signal, sys, threading, numpy as np, pytest, fastshard as fs
        data, expected = fs.Dataset(sys.argv[1], io="pread"), np.load(sys.argv[1])
        os.environ["FLAKY"] = "sometimes"
        for workers in (0, 2):
            loader = fs.DataLoader(data, 4, num_workers=workers, memory="2MiB")
            assert np.array_equal(np.concatenate(list(loader)), expected)

        os.environ["FLAKY"] = "broken"
        batches = iter(fs.DataLoader(data, 4, sampler=range(8, 40), num_workers=0))
        with pytest.raises(OSError, match="part0.npy: Input/output error"):
            next(batches)
        os.environ["FLAKY"] = "sometimes"
        assert np.array_equal(next(batches), expected[8:12])

        os.environ["FLAKY"] = "stall"
        with pytest.raises(TimeoutError, match="part0.npy stalls"):
            list(fs.DataLoader(data, 4, True, timeout=0.2))
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            list(fs.DataLoader(data, 4, True))
    """
    run_script(code, tmp_path / "part0.npy", env={**os.environ, "LD_PRELOAD": str(shim)})


@pytest.mark.parametrize("block_size", [None, 128])
def test_each_rank_reads_only_its_share(tmp_path, block_size):
    dataset = fs.Dataset(save(tmp_path, DATA, [250, 350]), io="pread")
    for loader in ranks(dataset, 4, batch_size=16, shuffle=True, block_size=block_size):
        list(loader)
        assert loader.stats().bytes_read == DATA.nbytes // 4


@pytest.mark.parametrize("block_size", [None, 64])
@pytest.mark.parametrize(
    ("field", "window", "augment", "delivered", "read"),
    [
        (fs.Field(channels=7), None, None, 64 * 64, 64 * 64),
        (fs.Field(channels=[0, 1, 9]), None, None, 3 * 64 * 64, 3 * 64 * 64),
        (fs.Field(channels=2, steps=[0, 19]), 20, None, 2 * 64 * 64, 2 * 64 * 64),
        (fs.Field(), None, fs.Augment(crop=8), 10 * 8 * 8, 10 * 8 * 64),  # The lines that it touches.
    ],
)
def test_only_what_the_draw_needs_is_read(tmp_path, block_size, field, window, augment, delivered, read):
    dataset = fs.Dataset(save(tmp_path, pictures(80, (10, 64, 64))), field, window=window, io="pread")
    loader = fs.DataLoader(dataset, 16, True, block_size=block_size, augment=augment, num_workers=0)
    ratio = float(re.search(r"(\S+) bytes read per byte", loader.explain())[1])
    assert 0.85 * read <= ratio * delivered <= read
    list(loader)
    assert 0 < loader.stats().bytes_read <= 4 * read * len(dataset)


def test_a_second_loader_leaves_the_firsts_cap_on_inflated_archives(tmp_path):
    for number in range(16):
        np.savez_compressed(tmp_path / f"{number}.npz", x=np.full((64, 16384), number, np.uint8))
    data = fs.Dataset(tmp_path)
    capped = fs.DataLoader(data, 8, memory="6MiB")
    for step, batch in enumerate(capped):
        assert (batch["x"] == step // 8).all()
        if step == 0:
            other = fs.DataLoader(data, 8)
            next(iter(other))
    assert capped.stats().peak_memory_bytes <= 6 * 2**20


def test_buffers_stay_within_the_cap(tmp_path):
    dataset = fs.Dataset(save(tmp_path, DATA), io="pread")
    loader = fs.DataLoader(dataset, 16, True, block_size=64, memory="9MiB")
    for _ in loader:
        pass
    assert 4 * 2**20 < loader.stats().peak_memory_bytes <= 9 * 2**20
    with pytest.raises(
        ValueError, match=r"1 blocks x 32\.1 MiB.*allows 9\.0 MiB.*lower batch_size or block_size"
    ):
        fs.DataLoader(dataset, 16, True, block_size=512, memory="9MiB")


def test_many_files_under_a_low_descriptor_limit(tmp_path):
    save(tmp_path, np.arange(9000), [1] * 9000)
    code = """
        import resource, sys, fastshard as fs
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        for io in ("mmap", "pread"):
            loader = fs.DataLoader(fs.Dataset(sys.argv[1], io=io), 3000, True)
            assert sorted(int(row) for batch in loader for row in batch) == list(range(9000))
            assert open("/proc/self/maps").read().count(".npy") < 9000
    """
    run_script(code, tmp_path)


def test_open_files_follow_a_descriptor_limit_that_changes(tmp_path):
    save(tmp_path, np.arange(400), [1] * 400)
    code = """
        import os, resource, sys, fastshard as fs
        loader = fs.DataLoader(fs.Dataset(sys.argv[1], io="pread"), 50, True)
        for limit, kept in ((1024, 256), (128, 32), (800, 200)):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, 1024))
            before = len(os.listdir("/proc/self/fd"))
            assert sorted(int(row) for batch in loader for row in batch) == list(range(400))
            assert abs(len(os.listdir("/proc/self/fd")) - before - kept) <= 33, limit  # Reads in flight.
            loader.close()
    """
    run_script(code, tmp_path)


def test_network_file_systems_get_pread_and_a_warning(tmp_path, monkeypatch, capsys):
    paths = save(tmp_path, DATA[:10])
    assert "mmap: 1 files" in fs.DataLoader(fs.Dataset(paths), 4).explain()
    monkeypatch.setattr(resources, "file_system", lambda _: resources.FileSystem("gpfs", True, False))
    with pytest.warns(UserWarning, match="full shuffle.*gpfs"):
        text = fs.DataLoader(fs.Dataset(paths), 4, True, drop_last=True, rank=1, world_size=2).explain()
    for fact in ("1 of 2, from arguments", "1 per epoch", "2 dropped", "pread", "64.0 KiB", "block_size="):
        assert fact in text
    assert text in capsys.readouterr().out


def test_a_batch_sampler_of_unknown_size_stays_within_the_cap(tmp_path):
    batches = [list(range(start, start + 30)) for start in range(0, 600, 30)]
    loader = fs.DataLoader(fs.Dataset(save(tmp_path, DATA)), batch_sampler=batches, memory="8MiB")
    assert all(np.array_equal(batch, DATA[rows]) for batch, rows in zip(loader, batches))
    assert loader.stats().peak_memory_bytes <= 8 * 2**20
    with pytest.raises(ValueError, match=r"batch of 6\.3 MiB"):
        list(fs.DataLoader(loader.dataset, batch_sampler=[range(100)], memory="8MiB"))
