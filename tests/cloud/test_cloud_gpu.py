"""Objects that a GPU keeps."""

import os

import numpy as np
import pytest

import fastshard as fs
from gpus import any_gpu, compare
from shards import pictures, save


def test_they_are_not_fetched_again_and_a_change_is_an_error(bucket):
    rows = pictures(60, (2, 32, 32))
    paths = save(bucket.folder, rows, [20, 40])
    with any_gpu() as gpu:
        loader = compare(
            gpu, fs.Dataset("s3://bucket/*.npy", storage_options=bucket.options), num_workers=0, epochs=3
        )
        before = loader.stats().bytes_fetched
        gpu.fetch(list(loader))
        assert loader.stats().bytes_fetched - before == 2
        np.save(paths[1], rows[:40])
        os.utime(paths[1], (1e9, 1e9))
        with pytest.raises(OSError, match=r"part1\.npy: it was replaced"):
            list(loader)
