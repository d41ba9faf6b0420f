"""Reads that go past the page cache, and reads that count on it."""

import mmap
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from torch.utils.data import Subset

import fastshard as fs
from fastshard._system import page_cache, resources
from shards import pictures, ranks, run_script, save

DATA = pictures(24, (3, 251, 301))  # No row or plane is a whole number of pages.
FIELDS = fs.Field(), fs.Index()


@pytest.fixture
def disk(tmp_path):
    """A folder on a file system whose direct reads leave the page cache alone."""
    (tmp_path / "probe").write_bytes(bytes(1 << 16))
    page_cache.evict(str(tmp_path / "probe"))
    try:
        with open(os.open(tmp_path / "probe", os.O_RDONLY | os.O_DIRECT), "rb", 0) as file:
            file.readinto(mmap.mmap(-1, 1 << 16))
    except OSError:
        pytest.skip("The temporary folder allows no direct reads.")
    if cached([tmp_path / "probe"]):
        pytest.skip("The temporary folder is in memory.")
    return tmp_path


def cached(paths):
    return page_cache.cached_share([str(path) for path in paths])


def evict(paths):
    for path in paths:
        page_cache.evict(str(path))


def opened(source, fields=FIELDS, job_memory=1, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(resources, "memory_limit", lambda: job_memory)
        return fs.Dataset(source, fields, **options)


def check_epoch(loader, expected):
    seen = []
    for batch, numbers in loader:
        assert np.array_equal(batch, expected[numbers.numpy()])
        seen += numbers.tolist()
    assert len(set(seen)) == len(seen) == len(loader.dataset) // (loader.world_size or 1)


@pytest.mark.parametrize(("block_size", "workers"), [(None, 2), (12, 0), (24, 2)])
@pytest.mark.parametrize("channels", [[0, 1, 2], [1], [0, 2]])
def test_data_beyond_memory_goes_past_the_cache(disk, block_size, workers, channels):
    paths = save(disk, DATA, [11, 1, 12])
    dataset = opened(paths, (fs.Field(channels=channels), fs.Index()))
    evict(paths)
    for loader in ranks(dataset, 2, batch_size=5, shuffle=True, block_size=block_size, num_workers=workers):
        check_epoch(loader, DATA[:, channels])
        loader.close()
    assert cached(paths) == 0


@pytest.mark.parametrize("header", [0, 1, 4095, 4096])
@pytest.mark.parametrize("row", [1 << 18, (3 << 20) + 77, (9 << 20) + 1])
def test_any_header_and_file_end(disk, header, row):
    data = np.random.default_rng(0).integers(256, size=(2, row), dtype=np.uint8)
    (disk / "rows.bin").write_bytes(bytes(header) + data.tobytes())
    dataset = opened(disk / "rows.bin", raw_dtype="uint8", raw_shape=row, raw_offset=header)
    evict([disk / "rows.bin"])
    check_epoch(fs.DataLoader(dataset, 1, True), data)
    assert cached([disk / "rows.bin"]) < 0.02


def test_short_rows_lines_and_windows(disk):
    tokens = np.arange(5000 * 1001, dtype=np.int32).reshape(-1, 1001)
    dataset = opened(paths := save(disk, tokens, [3000, 2000]))
    evict(paths)
    check_epoch(fs.DataLoader(dataset, 500, True, block_size=5000), tokens)
    assert cached(paths) < 0.1

    paths = save(disk, DATA, prefix="pictures")
    loaders = [
        fs.DataLoader(dataset, 4, True, seed=3, block_size=8, augment=fs.Augment(crop=240))
        for dataset in (opened(paths, window=2), fs.Dataset(paths, FIELDS, window=2, io="mmap"))
    ]
    for (direct, numbers), (mapped, _) in zip(*loaders):
        assert np.array_equal(direct, mapped)
        for crop, number in zip(direct.numpy(), numbers):
            _, _, top, left = np.argwhere(DATA[number : number + 2] == crop.flat[0])[0]
            assert np.array_equal(crop, DATA[number : number + 2, :, top : top + 240, left : left + 240])


def test_what_can_stay_in_the_cache_goes_through_it(disk, monkeypatch):
    paths = save(disk, DATA, [1] * 24)

    def cached_by(dataset, shuffle=True):
        evict(paths)
        loader = fs.DataLoader(dataset, 4, shuffle)
        check_epoch(loader, DATA)
        loader.close()
        return [cached([path]) == 1 for path in paths]

    half = opened(paths, job_memory=DATA.nbytes // 2)
    kept = cached_by(half)
    assert 0 < sum(kept) < 24
    assert cached_by(opened(paths, job_memory=DATA.nbytes // 2)) == kept
    assert all(cached_by(Subset(half, range(10)))[:10])
    assert all(cached_by(opened(paths), shuffle=False))
    assert all(cached_by(fs.Dataset(paths, FIELDS, io="pread")))
    monkeypatch.setenv("FASTSHARD_DIRECT_IO", "0")
    assert all(cached_by(half))
    monkeypatch.setenv("FASTSHARD_DIRECT_IO", "off")
    with pytest.raises(ValueError, match="FASTSHARD_DIRECT_IO is 'off'"):
        cached_by(half)


def test_pages_that_are_not_yet_written_are_seen(disk):
    (path,) = save(disk, np.zeros_like(DATA))
    evict([path])
    stored = np.load(path, mmap_mode="r+")
    stored[:] = DATA
    check_epoch(fs.DataLoader(opened(path), 4, True, block_size=8), DATA)


def test_direct_reads_stay_within_any_cap(disk):
    paths = save(disk, DATA)
    dataset, usual = opened(paths), fs.Dataset(paths, FIELDS, io="pread")
    evict(paths)
    refused, least = 0, 64 << 20
    while least - refused > 1:
        try:
            fs.DataLoader(
                usual, 2, True, block_size=8, num_workers=0, memory=(middle := (least + refused) // 2)
            )
            least = middle
        except ValueError:
            refused = middle
    for memory in (least, least + 5000, least + 200_000):  # With no room to align the rows, some, and enough.
        loader = fs.DataLoader(dataset, 2, True, block_size=8, num_workers=0, memory=memory)
        check_epoch(loader, DATA)
        assert loader.stats().peak_memory_bytes <= memory
    assert cached(paths) < 0.01


def test_staged_copies_are_read_directly(disk):
    dataset = opened(save(disk / "source", DATA, [12, 12]), stage=disk / "stage")
    while not dataset._samples.native.stage_progress()["finished"]:
        time.sleep(0.01)
    copies = [path for path in (disk / "stage").rglob("*") if path.stat().st_size > DATA.nbytes // 2]
    evict(copies)
    loader = fs.DataLoader(dataset, 4, True, block_size=8, num_workers=0)
    check_epoch(loader, DATA)
    assert len(copies) == 2
    assert cached(copies) == 0
    assert loader.stats().staged_share == 1
    os.truncate(copies[0], 5000)
    with pytest.warns(UserWarning, match="truncated"):
        check_epoch(loader, DATA)


@pytest.mark.parametrize("job_memory", [1, 1 << 40])
@pytest.mark.parametrize("cut", [100, 100_000, None])
def test_no_batch_comes_from_a_changed_file(disk, job_memory, cut):
    """With little memory the reads are direct, and with much they are late."""
    data = DATA if job_memory == 1 else DATA[:, 0, :200]
    paths = save(disk, data, [12, 12])
    dataset = opened(paths, job_memory=job_memory, io="pread")
    loader = fs.DataLoader(dataset, 2, True, num_workers=0)
    check_epoch(loader, data)
    time.sleep(0.02)  # Longer than a tick of the file system's clock.
    os.truncate(paths[1], paths[1].stat().st_size - cut) if cut else np.save(paths[1], -data[12:])
    with pytest.raises(OSError, match=r"part1\.npy was (truncated|modified)"):
        check_epoch(loader, data)


def test_refusals_short_reads_and_forks(disk):
    shim, source = disk / "direct.so", Path(__file__).with_name("direct_storage.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", shim, source], check=True)
    (path,) = save(disk, DATA[:12])
    code = """
        import ctypes, os, sys, numpy as np, fastshard as fs
        from fastshard._system import resources
        resources.memory_limit = lambda: 1
        expected, shim = np.load(sys.argv[1]), ctypes.CDLL(os.environ["LD_PRELOAD"])
        direct, in_parts = (ctypes.c_long.in_dll(shim, name) for name in ("direct_bytes", "reads_in_parts"))

        def make(**options):
            dataset = fs.Dataset(sys.argv[1], (fs.Field(), fs.Index()))
            return fs.DataLoader(dataset, 2, True, block_size=6, memory="64MiB", **options)

        def check(batches):
            batches = [np.array_equal(batch, expected[numbers]) for batch, numbers in batches]
            assert batches == [True] * 6

        for mode in ("no flag", "no read", "no read but EIO", "short", "flaky", "fork"):
            os.environ["DIRECT"], direct.value, in_parts.value = mode, 0, 0
            check(make(num_workers=0))
            assert (direct.value == 0) == mode.startswith("no"), mode
        assert direct.value >= expected.nbytes and in_parts.value > 0

        def forking(loader):
            for batch in loader:
                if (child := os.fork()) == 0:
                    loader.close()
                    check(loader)
                    os._exit(0)
                assert os.waitpid(child, 0)[1] == 0
                yield batch

        os.environ["DIRECT"] = ""
        check(forking(make(num_workers=2)))
        check(make(num_workers=2, map=lambda sample, rng: sample))

        # Giving up on direct reads opens the path again, which by then names a file of equal size and time.
        np.save(other := sys.argv[1] + ".npy", -expected)
        os.utime(other, ns=(0, os.stat(sys.argv[1]).st_mtime_ns))
        os.environ.update(DIRECT="no read but EIO", REPLACEMENT=other, REPLACED=sys.argv[1])
        try:
            next(iter(make(num_workers=0)))
        except OSError as error:
            assert "replaced" in str(error), error
        else:
            raise AssertionError("a batch came from another file")
    """
    run_script(code, path, env={**os.environ, "LD_PRELOAD": str(shim)})


@pytest.mark.parametrize("workers", [0, 2])
def test_cached_rows_are_not_read_ahead(disk, workers):
    data = pictures(200, (2, 63, 65))
    paths = save(disk, data, [5] * 40)
    seconds = []
    for timeout, prepare in ((0, list), (0, evict), (60, list)):
        dataset = fs.Dataset(paths, FIELDS, io="pread")
        prepare(paths)
        loader = fs.DataLoader(dataset, 100, True, num_workers=workers, timeout=timeout)
        check_epoch(loader, data)
        seconds.append(loader.stats().read_seconds)
        loader.close()
    assert seconds[0] == 0 < min(seconds[1:])


@pytest.mark.parametrize("io", ["mmap", "pread"])
@pytest.mark.parametrize("window", [None, 3])
def test_one_job_reads_many_files(tmp_path, io, window):
    data = pictures(1500, (2, 4, 33))
    paths = save(tmp_path, data, [3, 5, 7] * 100)
    dataset = fs.Dataset(paths, FIELDS, io=io, window=window)
    expected = np.stack([dataset[number][0] for number in range(len(dataset))]) if window else data
    evict(paths)
    check_epoch(loader := fs.DataLoader(dataset, 300, True, num_workers=0), expected)
    assert window or loader.stats().bytes_read == data.nbytes
