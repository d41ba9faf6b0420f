"""Builds and drives crop_limit.cpp: a bare, prefetched copy of the boxes that patches are cut from."""

from __future__ import annotations

import ctypes
import itertools
import math
from pathlib import Path

import numpy as np

from .copy_limit import BUFFERS, build, huge_pages
from .workloads import touch_pages

# Whether stores bypass the caches, and how many bytes ahead rows are prefetched.
METHODS = list(itertools.product((True, False), (2048, 4096, 16384)))


class _Plan(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("boxes", "buffers")),
        *((name, ctypes.c_int64) for name in ("box_count", "slots", "planes", "rows", "row_bytes")),
        *((name, ctypes.c_int64) for name in ("threads", "stream", "rows_ahead")),
        ("seconds", ctypes.c_double),
    )


class CropLimit:
    """Scenes are (C, H, W) or (1, D, H, W), `shape` is a patch's, and `places` has scene and origins."""

    def __init__(
        self, scenes: list[np.ndarray], places: np.ndarray, shape: tuple[int, ...], batch: int, work: Path
    ) -> None:
        self._crop = build(work, "crop_limit").crop
        self._crop.restype = ctypes.c_double
        self._scenes = scenes
        for scene in scenes:
            touch_pages(scene)
        starts = np.array([scene.ctypes.data for scene in scenes])[places[:, 0]]
        strides = np.array([scene.strides for scene in scenes])[places[:, 0]]
        self._boxes = np.column_stack([starts + (places[:, 1:] * strides[:, 1:]).sum(1), strides[:, -3:-1]])
        dtype = scenes[0].dtype
        self.buffers = huge_pages(BUFFERS * batch * math.prod(shape) * dtype.itemsize)
        self.buffers = self.buffers.view(dtype).reshape(-1, *shape)
        self._positions: dict[int, np.ndarray] = {}
        pointers = self._boxes.ctypes.data, self.buffers.ctypes.data
        self._plan = _Plan(
            *pointers, len(places), len(self.buffers), *shape[-3:-1], shape[-1] * dtype.itemsize
        )

    def run(self, threads: int, method: tuple[bool, int], seconds: float) -> float:
        """Patches per second."""
        plan = self._plan
        plan.threads, plan.seconds = threads, seconds
        plan.stream, plan.rows_ahead = method[0], method[1] // plan.row_bytes
        positions = self._positions.setdefault(threads, np.zeros(threads, np.int64))
        return float(self._crop(ctypes.byref(plan), ctypes.c_void_p(positions.ctypes.data)))
