"""Builds and drives warp_limit.cpp: a bare program for the 2-D affine job of augment.py."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .copy_limit import build, huge_pages, row_addresses

TILES = (64, 128, 256)
_BATCH = 16
_WARP = np.dtype([("scene", "i8"), ("origin", "f4", 2), ("down", "f4", 2), ("across", "f4", 2)])


class WarpLimit:
    """Cuts 4x256x256 from scenes of 4x1024x1024. `warps` has the maps of the samples now in `batch`."""

    def __init__(self, scenes: np.ndarray, mean: float, std: float, work: Path) -> None:
        self._warp_all = build(work, "warp_limit").warp_all
        self._warp_all.argtypes = (
            ctypes.c_void_p,
            *[ctypes.c_int64] * 2,
            *[ctypes.c_float] * 2,
            ctypes.c_void_p,
        )
        self._scenes, self._normal = scenes, (mean, 1 / std)
        self._rng = np.random.default_rng(0)
        self.warps = np.zeros(_BATCH, _WARP)
        self.batch = huge_pages(_BATCH << 20).view(np.float32).reshape(_BATCH, 4, 256, 256)

    def batches(self, tile: int) -> Iterator[int]:
        rng, warps = self._rng, self.warps
        while True:
            angle, scale = rng.uniform(-np.pi, np.pi, _BATCH), rng.uniform(0.7, 1.4, _BATCH)
            cos, sin = np.cos(angle) / scale, np.sin(angle) / scale
            warps["scene"] = rng.choice(row_addresses(self._scenes), _BATCH)
            warps["down"], warps["across"] = np.stack([cos, -sin], 1), np.stack([sin, cos], 1)
            warps["origin"] = rng.uniform(280, 740, (_BATCH, 2)) - 127.5 * (warps["down"] + warps["across"])
            self._warp_all(warps.ctypes.data, _BATCH, tile, *self._normal, self.batch.ctypes.data)
            yield _BATCH
