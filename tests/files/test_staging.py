import os
import stat
import subprocess
import sys
import time
import warnings

import numpy as np
import pytest

import fastshard as fs
from fastshard._files import reading
from shards import pictures, save

DATA = pictures(120, (4, 64, 64))


@pytest.fixture
def paths(tmp_path):
    return save(tmp_path / "source", DATA, [30] * 4)


def staged(paths, folder, **options):
    dataset = fs.Dataset(paths, stage=folder, **options)
    while not dataset._samples.native.stage_progress()["finished"]:
        time.sleep(0.01)
    return dataset


def epoch(loader):
    return np.concatenate(list(loader))


def copies(folder):
    return sorted(folder.glob("*/*.shard"))


@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_copies_serve_reads_and_are_private(paths, tmp_path, io):
    loader = fs.DataLoader(staged(paths, tmp_path / "new" / "scratch", io=io), 16)
    assert np.array_equal(epoch(loader), DATA)
    assert loader.stats().staged_share == 1
    (folder,) = (tmp_path / "new" / "scratch").iterdir()
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (folder, *folder.iterdir())} == {0}


def test_only_arrays_that_are_read_are_copied(paths, tmp_path):
    dataset = staged({"read": paths[:1], "unread": paths[1:2]}, tmp_path, fields=fs.Field("read"))
    loader = fs.DataLoader(dataset, 16)
    assert np.array_equal(epoch(loader), DATA[:30])
    assert [np.load(copy).tolist() for copy in copies(tmp_path)] == [DATA[:30].tolist()]
    assert loader.stats().staged_files == loader.stats().files == 1


def test_a_changed_source_is_never_served_stale(paths, tmp_path):
    loader = fs.DataLoader(staged(paths, tmp_path), 16, num_workers=0)
    epoch(loader)
    before = paths[0].stat()
    np.save(paths[0], -DATA[:30])
    with pytest.raises(OSError, match=r"part0\.npy was modified"):
        epoch(loader)
    os.utime(paths[0], ns=(before.st_atime_ns, before.st_mtime_ns))  # As cp -p leaves it.
    assert np.array_equal(epoch(fs.DataLoader(staged(paths, tmp_path), 16))[:30], -DATA[:30])
    assert len(copies(tmp_path)) == 4


def expect_one_warning(loader, message):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            assert np.array_equal(epoch(loader), DATA)
    assert [message in str(warning.message) for warning in caught] == [True]


def test_a_budget_leaves_the_rest_at_the_source(paths, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTSHARD_STAGE_LIMIT", "4MiB")
    expect_one_warning(fs.DataLoader(staged(paths, tmp_path), 16), "no room")
    assert len(copies(tmp_path)) == 2


def test_an_unusable_folder_falls_back(paths, tmp_path):
    (tmp_path / f"fastshard-cache-{os.geteuid()}").symlink_to(tmp_path / "source")
    expect_one_warning(fs.DataLoader(staged(paths, tmp_path), 16), "not a folder private")


@pytest.mark.parametrize("io", ["mmap", "pread"])
def test_copies_that_fail_in_use_fall_back(paths, tmp_path, io):
    loader = fs.DataLoader(staged(paths, tmp_path, io=io), 16, num_workers=0)
    epoch(loader)
    for copy in copies(tmp_path):
        os.truncate(copy, 200)
    expect_one_warning(loader, "truncated")


def test_auto_uses_the_schedulers_folder_or_says_why_not(paths, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "find_scratch", lambda: tmp_path)
    staged(paths, "auto")
    assert len(copies(tmp_path)) == 4
    monkeypatch.setattr(reading, "find_scratch", lambda: None)
    with pytest.warns(UserWarning, match="no node-local scratch"):
        assert np.array_equal(epoch(fs.DataLoader(fs.Dataset(paths, stage="auto"), 16)), DATA)


STAGER = """
import sys, time
from fastshard._data.samples import Samples
dataset = Samples(sys.argv[1], stage=sys.argv[2]).native
print(flush=True)
sys.stdin.readline()
while not (progress := dataset.stage_progress())["finished"]:
    time.sleep(0.01)
print(progress["copied_bytes"], progress["staged_files"])
"""


def start_stagers(count, source, folder):
    command = [sys.executable, "-c", STAGER, source, folder]
    stagers = [
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        for _ in range(count)
    ]
    for stager in stagers:
        stager.stdout.readline()
    for stager in stagers:
        print(file=stager.stdin, flush=True)
    return stagers


def test_processes_share_one_copy(paths, tmp_path):
    reports = [stager.communicate()[0].split() for stager in start_stagers(3, tmp_path / "source", tmp_path)]
    assert sum(int(copied) for copied, _ in reports) == sum(path.stat().st_size for path in paths)
    assert [files for _, files in reports] == ["4"] * 3


def test_a_kill_needs_no_clean_up_and_other_files_are_kept(tmp_path):
    (tmp_path / "source").mkdir()
    source = np.lib.format.open_memmap(tmp_path / "source" / "a.npy", "w+", np.uint8, (256, 2**20))
    source[-1] = 9
    source.flush()
    (stager,) = start_stagers(1, tmp_path / "source", tmp_path)
    while not list(tmp_path.glob("*/*.part")) and stager.poll() is None:
        pass
    stager.kill()
    stager.communicate()
    (folder,) = tmp_path.glob("fastshard-cache-*")
    (folder / "mine.part").write_text("keep")
    assert (staged(tmp_path / "source", tmp_path)[-1] == 9).all()
    assert [path.name for path in folder.glob("*.part")] == ["mine.part"]
    assert np.array_equal(np.load(copies(tmp_path)[0], mmap_mode="r"), source)
