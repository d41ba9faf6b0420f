"""Small shard sets for tests, and ways to read them on many ranks."""

import itertools
import subprocess
import sys
import textwrap

import numpy as np
import torch

import fastshard as fs


def save(folder, data, counts=None, prefix="part"):
    """Cuts `data` into files of `counts` rows, and returns their paths."""
    folder.mkdir(parents=True, exist_ok=True)
    counts = [len(data)] if counts is None else counts
    paths = [folder / f"{prefix}{i}.npy" for i in range(len(counts))]
    for path, rows in zip(paths, np.split(data, np.cumsum(counts)[:-1])):
        np.save(path, rows)
    return paths


def numbered(folder, counts, **options):
    """A dataset whose samples are (the row's stored number, Index)."""
    return fs.Dataset(save(folder, np.arange(sum(counts)), counts), (fs.Field(), fs.Index()), **options)


def pictures(count, shape=(2, 8, 8)):
    """No two elements are equal, so a picture tells its row and its orientation."""
    return np.arange(count * np.prod(shape), dtype=np.float32).reshape(count, *shape)


def symmetries(picture):
    return [np.rot90(flipped, k, (-2, -1)) for flipped in (picture, picture[..., ::-1]) for k in range(4)]


def orientation(delivered, stored):
    (found,) = [i for i, each in enumerate(symmetries(stored)) if np.array_equal(each, delivered)]
    return found


def ranks(dataset, world_size, **options):
    options.setdefault("num_workers", 0)
    return [fs.DataLoader(dataset, rank=rank, world_size=world_size, **options) for rank in range(world_size)]


def indices(batches, steps=None):
    """The last field of each batch, as lists."""
    return [batch[-1].tolist() for batch in itertools.islice(batches, steps)]


def flat(nested):
    return [leaf for item in nested for leaf in (flat(item) if isinstance(item, list) else [item])]


def assert_same(ours, theirs):
    """Equal in structure, types and values."""
    assert type(ours) is type(theirs)
    if isinstance(ours, dict):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()))
    elif isinstance(ours, (list, tuple)):
        assert len(ours) == len(theirs)
        for pair in zip(ours, theirs):
            assert_same(*pair)
    elif isinstance(ours, torch.Tensor):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)
    else:
        assert ours == theirs


def run_script(code, *arguments, status=0, **options):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done
