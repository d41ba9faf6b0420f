"""Many datasets from one folder cost what their own files cost, and see it as it is now."""

import os
import time

import numpy as np
import pytest

from fastshard._base.errors import FormatError
from fastshard._files import shard_sets
from fastshard._files.sources import find_files
from fastshard._prepare.writer import Writer


def write(folder, rows, **options):
    with Writer(folder, shard_size=8, **options) as writer:
        writer.append(np.arange(rows))


@pytest.fixture
def calls(monkeypatch):
    calls = []
    for module, name in ((os, "scandir"), (shard_sets, "read_manifest")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, f=real, name=name, **k: calls.append(name) or f(*a, **k))
    return calls


def remember(source, calls):
    """Opens it until that needs no listing."""
    for _ in range(500):
        calls.clear()
        find_files(source)
        if not calls:
            return
        time.sleep(0.01)
    pytest.fail("the folder is listed every time")


def test_a_plain_file_needs_no_listing(tmp_path, calls):
    np.save(tmp_path / "a.npy", [1])
    find_files(tmp_path / "a.npy")
    assert calls == []


def test_each_manifest_is_read_once(tmp_path, calls):
    for scene in range(8):
        write(tmp_path, 3, prefix=f"scene{scene}")
    sources = [*tmp_path.glob("*.npy"), *(tmp_path / f"scene{scene}-*" for scene in range(8))]
    remember(tmp_path / "scene0-*", calls)
    for source in sources:
        find_files(source)
    assert calls == ["read_manifest"] * 7


CHANGES = {
    "is missing": lambda folder: os.unlink(folder / "shard.part-00001-00001.npy"),
    "unfinished": lambda folder: os.mkdir(folder / "shard.part-00002.fastshard-unfinished"),
    "truncated": lambda folder: os.truncate(folder / "shard.part-00000-00000.npy", 129),
    "damaged": lambda folder: os.truncate(folder / "shard.part-00000.manifest.json", 9),
}


@pytest.mark.parametrize("message", CHANGES)
def test_a_change_is_seen_at_once(tmp_path, calls, message):
    for part in range(2):
        write(tmp_path, 2, part=part)
    remember(shard := tmp_path / "shard.part-00000-00000.npy", calls)
    CHANGES[message](tmp_path)
    with pytest.raises(FormatError, match=message):
        find_files(shard)


def test_new_files_and_links_are_seen_at_once(tmp_path, calls):
    (tmp_path / "view").mkdir()
    (tmp_path / "blob").touch()
    (tmp_path / "view/link.npy").symlink_to("../blob")
    remember(tmp_path / "view", calls)
    for count in range(2, 200):
        (tmp_path / f"view/{count}.npy").touch()
        assert len(find_files(tmp_path / "view")[None]) == count
    remember(tmp_path / "view", calls)
    (tmp_path / "blob").unlink()
    with pytest.raises(FileNotFoundError, match="is a link"):
        find_files(tmp_path / "view")
