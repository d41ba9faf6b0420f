"""The bare programs that fastshard is measured against do the real work."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))

from harness.reference import Checker
from harness.warp_limit import TILES, WarpLimit
from harness.work_limit import WorkLimit
from harness.workloads import MAIN, Job


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("bare")


def as_numbers(slots):
    return torch.from_numpy(slots.view(np.int16)).view(torch.bfloat16).float().numpy()


@pytest.mark.parametrize("workload", MAIN, ids=lambda workload: workload.name)
def test_the_work_limit_delivers_the_workloads_values(workload, work):
    job = Job(workload, work, 0.01 if workload.name == "volumes" else 0.002)
    job.create()
    bare = WorkLimit(job)
    for method in bare.methods:
        for buffer in bare.buffers:
            buffer[:] = 0
        while not all(slot.any() for buffer in bare.buffers for slot in buffer[:12]):
            bare.run(1, method, 0.002)
        outputs = [as_numbers(each[:12]) if each.dtype == np.uint16 else each[:12] for each in bare.buffers]
        Checker(job).check(outputs, [output.dtype for output in workload.outputs])


@pytest.mark.parametrize("tile", TILES)
def test_the_warp_limit_interpolates_as_scipy_does(tile, work):
    ndimage = pytest.importorskip("scipy.ndimage")
    scenes = np.random.default_rng(0).random((1, 4, 1024, 1024), np.float32)
    bare = WarpLimit(scenes, 1.5, 2.5, work)
    next(bare.batches(tile))
    for warp, made in zip(bare.warps, bare.batch):
        matrix = np.stack([warp["down"], warp["across"]], 1)
        wanted = [
            ndimage.affine_transform(each, matrix, warp["origin"], (256, 256), order=1) for each in scenes[0]
        ]
        np.testing.assert_allclose(made * 2.5 + 1.5, wanted, atol=1e-3)
