"""Builds and drives work_limit.cpp: a bare program that delivers a main workload's real values."""

from __future__ import annotations

import ctypes
import itertools
import math

import numpy as np

from .copy_limit import BUFFERS, build, huge_pages, row_addresses
from .workloads import Job, Output, Workload

_KINDS = {
    "radar-256": 0,
    "radar-2048": 0,
    "flood": 0,
    "volumes": 1,
    "photos-float32": 2,
    "photos-bfloat16": 3,
    "table": 4,
    "tokens": 5,
}
_RUN_ON = 1024


class _Plan(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("samples", "planes")),
        *((name, ctypes.c_int64) for name in ("count", "plane_count", "rows", "columns", "stored_row_bytes")),
        *((name, ctypes.c_int64) for name in ("slots", "kind", "threads", "stream", "ahead")),
        ("seconds", ctypes.c_double),
    )


class WorkLimit:
    """The program for one job. `buffers` holds, for each output, one slot per row of all batches."""

    def __init__(self, job: Job) -> None:
        workload = job.workload
        self._work = build(job.work, "work_limit").work
        self._work.restype = ctypes.c_double
        self._shards = job.open_shards()
        self._positions: dict[int, np.ndarray] = {}
        self._numbers: list[np.ndarray] = []
        self.buffers = [_slots(workload, output, BUFFERS * job.batch) for output in workload.outputs]
        self._samples = self._draw(job)
        self._planes = np.array(
            [
                plane
                for orientation in workload.orientations
                for output, buffer in zip(workload.outputs, self.buffers)
                for plane in self._planes_of(workload, output, buffer, orientation)
            ],
            np.int64,
        )
        shape, stored = workload.shape(workload.outputs[0]), self._shards[0][0][0]
        kind, is_flat = _KINDS[workload.name], len(shape) == 1
        self._plan = _Plan(
            self._samples.ctypes.data,
            self._planes.ctypes.data,
            job.rows,
            len(self._planes) // len(workload.orientations),
            1 if is_flat else shape[-2],
            shape[-1],
            0 if is_flat else stored.strides[0 if workload.channels_last else -2],
            BUFFERS * job.batch,
            kind,
        )
        # Whether stores bypass the caches, and how to prefetch.
        streams = (True, False) if is_flat else (True,)
        self.methods = list(itertools.product(streams, (1, 4) if kind < 2 else (4096, 16384)))

    @staticmethod
    def exists_for(workload: Workload) -> bool:
        return workload.name in _KINDS

    def run(self, threads: int, method: tuple[bool, int], seconds: float) -> float:
        """Samples per second."""
        plan = self._plan
        plan.threads, plan.seconds, (plan.stream, plan.ahead) = threads, seconds, method
        positions = self._positions.setdefault(threads, np.zeros(threads, np.int64))
        return float(self._work(ctypes.byref(plan), ctypes.c_void_p(positions.ctypes.data)))

    def survey(self, threads: int, seconds: float) -> dict[tuple[bool, int], float]:
        """One run of each method."""
        return {method: self.run(threads, method, seconds) for method in self.methods}

    def _draw(self, job: Job) -> np.ndarray:
        workload, rng = job.workload, np.random.default_rng(0)
        order = np.resize(rng.permutation(job.rows), job.rows + _RUN_ON)
        samples = np.zeros((len(order), 3), np.int64)
        for array in range(len(workload.data.arrays)):
            samples[:, array] = np.concatenate([row_addresses(s[array]) for s in self._shards])[order]
        if workload.random_crop:
            corners = rng.integers(workload.margin + 1, size=(len(order), 2))
            samples[:, 0] += corners @ self._shards[0][0].strides[1:3]
        samples[:, 2] = rng.integers(len(workload.orientations), size=len(order))
        return samples

    def _planes_of(self, workload: Workload, output: Output, buffer: np.ndarray, orientation):
        row = self._shards[0][output.array][0]
        channels = workload.channels(output)
        mean, scale = np.float32(output.mean or 0), 1 / np.float32(output.std or 1)

        def plane(view, target, *numbers):
            self._numbers += [np.array(each, np.float32) for each in numbers]
            first = view.ctypes.data - row.ctypes.data
            lowest = first + sum(min(0, (n - 1) * stride) for n, stride in zip(view.shape, view.strides))
            places = (each.ctypes.data for each in self._numbers[-2:])
            return output.array, first, lowest, *view.strides, target.ctypes.data, buffer.strides[0], *places

        if row.ndim == 1:
            yield plane(row[None, channels[0] :], buffer, mean, scale)
            return
        transpose, flip_rows, flip_columns = orientation
        x = np.moveaxis(row, -1, 0) if workload.channels_last else row
        start = 0 if workload.random_crop else workload.margin // 2
        x = x[..., start:, start:][..., : workload.crop, : workload.crop]
        x = x.swapaxes(-1, -2) if transpose else x
        x = x[..., :: -1 if flip_rows else 1, :: -1 if flip_columns else 1]
        down, right = output.vector or (None, None)
        partners = {down: right, right: down} if transpose else {}
        mean, scale = np.resize(mean, len(channels)), np.resize(scale, len(channels))
        for at, channel in enumerate(channels):
            sign = -1 if {down: flip_rows, right: flip_columns}.get(channel) else 1
            for depth in np.ndindex(x.shape[1:-2]):
                view = x[partners.get(channel, channel)][depth]
                yield plane(view, buffer[0, at][depth], sign * mean[at], sign * scale[at])


def _slots(workload: Workload, output: Output, count: int) -> np.ndarray:
    dtype = np.dtype("uint16" if output.dtype == "bfloat16" else output.dtype)
    shape = (count, *workload.shape(output))
    return huge_pages(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
