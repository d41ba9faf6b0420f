"""What each workload must deliver, in plain NumPy, and a check of delivered samples against it.

Contenders draw their own order and augmentation and report neither. The data is random, so a few values of a
sample identify its row and draw; the whole sample is then compared with the reference for that draw.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .workloads import Job, Output, Workload

_PROBES = 8
# One unit in the last place of the narrow types; float32 allows for x * a + b in place of (x - m) / s.
_TOLERANCE = {"float32": 1e-5, "float16": 2**-10, "bfloat16": 2**-7}


class Draw(NamedTuple):
    orientation: tuple[bool, bool, bool]
    top: int
    left: int


class WrongValues(AssertionError):
    """A contender delivered something that the workload does not allow."""


def expected(workload: Workload, output: Output, row: np.ndarray, draw: Draw) -> np.ndarray:
    """One output for one stored row, in float64."""
    x = (np.moveaxis(row, -1, 0) if workload.channels_last else row).astype(np.float64)
    if workload.crop:
        x = x[..., draw.top : draw.top + workload.crop, draw.left : draw.left + workload.crop]
    transpose, flip_rows, flip_columns = draw.orientation
    x = x.swapaxes(-1, -2) if transpose else x
    x = x[..., ::-1, :] if flip_rows else x
    x = x[..., ::-1] if flip_columns else x
    if output.vector:
        down, right = x[list(output.vector[::-1] if transpose else output.vector)]
        x[output.vector[0]] = -down if flip_rows else down
        x[output.vector[1]] = -right if flip_columns else right
    x = x[workload.channels(output)]
    return x if output.mean is None else ((x.T - output.mean) / output.std).T


class Checker:
    """Finds the row and draw behind delivered samples."""

    def __init__(self, job: Job) -> None:
        self.workload = job.workload
        self.shards = job.open_shards()

    def check(self, outputs: list[np.ndarray], dtypes: list[str]) -> None:
        """Raise `WrongValues` unless these stacked samples are right, shuffled and augmented."""
        workload = self.workload
        found = [(dtype, values.shape[1:]) for dtype, values in zip(dtypes, outputs)]
        wanted = [(output.dtype, workload.shape(output)) for output in workload.outputs]
        if found != wanted:
            raise WrongValues(f"delivered {found}, expected {wanted}")
        rows, draws = zip(*(self.identify(sample) for sample in zip(*outputs)))
        if len(set(rows)) == 1 or (np.diff(rows) == 1).mean() > 0.75:
            raise WrongValues(f"rows {rows} are not shuffled")
        if workload.augment and len(set(draws)) == 1:
            raise WrongValues(f"all {len(draws)} samples have the same augmentation")

    def identify(self, sample: tuple[np.ndarray, ...]) -> tuple[int, Draw]:
        for number, shard in enumerate(self.shards):
            for row, draw in self._candidates(shard[self.workload.outputs[0].array], sample[0]):
                if all(
                    _close(values, expected(self.workload, out, shard[out.array][row], draw), out.dtype)
                    for out, values in zip(self.workload.outputs, sample)
                ):
                    return number * len(shard[0]) + row, draw
        raise WrongValues("a sample matches no stored row under any allowed augmentation")

    def _candidates(self, rows: np.ndarray, values: np.ndarray) -> Iterator[tuple[int, Draw]]:
        """The rows and draws that agree with the start of the first line of `values`."""
        workload, output = self.workload, self.workload.outputs[0]
        rows = np.moveaxis(rows, -1, 1) if workload.channels_last else rows
        mean, std = np.array(output.mean or [0.0]), np.array(output.std or [1.0])
        if workload.augment:
            rows, values, mean, std = rows[:, workload.channels(output)[0]], values[0], mean[0], std[0]
            rows, values = (rows[:, 0], values[0]) if values.ndim == 3 else (rows, values)
        else:
            rows, values = rows[:, None], values[None]
        first, span = (0, workload.margin + 1) if workload.random_crop else (workload.margin // 2, 1)
        rows = rows[:, first:, first:]
        corner = rows[:, :span, :span].copy()
        for orientation in workload.orientations:
            transpose, flip_rows, flip_columns = orientation
            upright = values[:: -1 if flip_rows else 1, :: -1 if flip_columns else 1]
            line = (upright.T if transpose else upright)[0].astype(np.float64)
            stored = line * std + mean
            slack = _TOLERANCE.get(output.dtype, 0) * (np.abs(line) + 1) * std
            low, high = (stored - slack).astype(np.float32), (stored + slack).astype(np.float32)
            matches = np.flatnonzero((corner >= low[0]) & (corner <= high[0]))
            row, top, left = np.unravel_index(matches, corner.shape)
            for step in range(1, _PROBES):
                probe = rows[row, top, left + step]
                keep = (probe >= low[step]) & (probe <= high[step])
                row, top, left = row[keep], top[keep], left[keep]
            for r, y, x in zip(row.tolist(), top.tolist(), left.tolist()):
                yield r, Draw(orientation, first + y, first + x)


def _close(values: np.ndarray, reference: np.ndarray, dtype: str) -> bool:
    return bool(np.allclose(values, reference, rtol=_TOLERANCE.get(dtype, 0), atol=1e-5))
