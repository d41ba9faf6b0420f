"""The cache of Focus and Avoid may cost time, and never changes a result."""

import io
import os
import sys

import numpy as np
import pytest

import fastshard as fs
from scenes import places_of, save_scenes


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTSHARD_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "places"


@pytest.fixture
def paths(tmp_path):
    rng = np.random.default_rng(0)
    return save_scenes(tmp_path / "masks", [rng.integers(40, size=(2, side, 30)) for side in (30, 25)])


def places(paths, size=3, avoided=(0,), share=0, channel=None, focused=(1, 2), **options):
    rules = {"focus": fs.Focus(None, focused), "avoid": fs.Avoid(None, avoided, share=share, channel=channel)}
    options = {"sample_axis": None, "patches": fs.Patches(size, 200, **rules), **options}
    return places_of(fs.Dataset(paths, [fs.Info("place")], **options)).tolist()


def uncached(paths, **changes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FASTSHARD_CACHE", "")
        return places(paths, **changes)


def test_only_the_first_opening_scans_and_shows_a_bar(paths, cache, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    wanted = uncached(paths)
    assert not cache.exists()
    for scans in (True, False):
        monkeypatch.setattr(sys, "stderr", Terminal())
        assert places(paths) == wanted
        assert ("Scanning scenes" in sys.stderr.getvalue()) == scans
    assert [path.suffix for path in cache.iterdir()] == [".places"]


@pytest.mark.usefixtures("cache")
def test_each_question_has_its_own_answer(paths):
    changes = [{}, {"size": 2}, {"avoided": [3]}, {"share": 0.06}, {"channel": 0}, {"channel": 1}]
    changes += [{"focused": [1]}, {"sample_axis": 0}, {"layout": "CWH", "size": {"H": 3, "W": 2}}]
    answers = [places(paths, **change) for change in changes]
    assert answers == [uncached(paths, **change) for change in changes]
    assert len(set(map(str, answers))) == len(changes)
    assert places(paths[::-1]) == uncached(paths[::-1])


@pytest.mark.usefixtures("cache")
def test_a_file_changed_in_place_with_its_old_time_is_scanned_again(paths):
    before, status = places(paths), paths[0].stat()
    np.load(paths[0], mmap_mode="r+")[:, 15:] = 0
    os.utime(paths[0], ns=(status.st_atime_ns, status.st_mtime_ns))
    assert before != places(paths) == uncached(paths)


def test_a_damaged_entry_is_replaced(paths, cache):
    wanted = places(paths)
    (entry,) = cache.iterdir()
    good = entry.read_bytes()
    for bad in b"", good[:-20], good + b"\0", good[:-50] + bytes([good[-50] ^ 1]) + good[-49:]:
        entry.write_bytes(bad)
        assert places(paths) == wanted
        assert entry.read_bytes() == good
    entry.unlink()
    entry.mkdir()
    assert places(paths) == wanted
    assert list(cache.iterdir()) == [entry]


def test_a_folder_that_cannot_be_made_is_done_without(paths, cache):
    cache.parent.write_text("a file")
    assert places(paths) == uncached(paths)


def test_the_default_folder_is_the_user_s(paths, tmp_path, monkeypatch):
    monkeypatch.delenv("FASTSHARD_CACHE")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for variable, folder in ("relative", "home/.cache"), (tmp_path / "xdg", "xdg"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(variable))
        places(paths)
        assert len(list((tmp_path / folder / "fastshard" / "places").iterdir())) == 1


def test_ranks_that_start_at_once_agree(paths, cache):
    wanted, children = uncached(paths), []
    for _ in range(6):
        if (child := os.fork()) == 0:
            status = 1
            try:
                status = int(places(paths) != wanted)
            finally:
                os._exit(status)
        children.append(child)
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * 6
    assert [path.suffix for path in cache.iterdir()] == [".places"]
