"""How well block shuffles mix labels, measured on batches of the real loader.

A set of samples scores the overlap of its label histogram with the dataset's. Even a full shuffle scores
below 1 on a small batch, so each score is given as a share of the full shuffle's.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import DataLoader, Dataset, Field

# A block feeds many batches from the same few places, which one batch alone does not show.
WINDOW_BATCHES = 16
_WINDOWS = 8
_MAX_CLASSES = 4096
_BINS = 16

_Batches = list[NDArray[np.float64]]


@dataclass(frozen=True)
class Mixing:
    block_size: int
    one_batch: float
    consecutive_batches: float


def _one_number_each(labels: NDArray[np.float64]) -> NDArray[np.float64]:
    if (
        labels.ndim == 2
        and labels.shape[1] > 1
        and np.isin(labels, (0, 1)).all()
        and (labels.sum(1) == 1).all()
    ):
        return np.asarray(labels.argmax(axis=1), np.float64)
    values = labels.reshape(len(labels), -1)
    known = np.isfinite(values)
    return np.asarray(np.where(known, values, 0).sum(axis=1) / np.maximum(1, known.sum(axis=1)))


def _draw(
    labels: Dataset, block_size: int | None, batch_size: int, seed: int, seconds: float
) -> list[_Batches]:
    """The first batches of several epochs."""
    loader = DataLoader(labels, batch_size, shuffle=True, block_size=block_size, seed=seed, world_size=1)
    deadline = time.monotonic() + seconds
    windows: list[_Batches] = []
    try:
        while not windows or (len(windows) < _WINDOWS and time.monotonic() < deadline):
            loader.set_epoch(len(windows))
            batches = itertools.islice(loader, WINDOW_BATCHES)
            windows.append([_one_number_each(batch.double().numpy()) for batch in batches])
    finally:
        loader.close()
    return windows


class _Reference:
    """The dataset's histogram: of classes, or of quantiles where labels are continuous."""

    def __init__(self, values: NDArray[np.float64]) -> None:
        distinct = np.unique(values)
        if len(distinct) < 2:
            raise ValueError(
                f"every label read was {distinct[0]:g}, so there is nothing to mix; check --label"
            )
        is_classes = len(distinct) <= (_MAX_CLASSES if (distinct % 1 == 0).all() else _BINS)
        self._edges = distinct if is_classes else np.unique(np.quantile(values, np.arange(_BINS) / _BINS))
        self._shares = self._histogram(values)

    def _histogram(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        # Each edge is a bin too, so that the many empty masks do not hide the few others.
        bins = np.searchsorted(self._edges, values, "left") + np.searchsorted(self._edges, values, "right")
        return np.bincount(bins, minlength=2 * len(self._edges) + 1) / len(values)

    def _overlap(self, values: NDArray[np.float64]) -> float:
        return float(np.minimum(self._histogram(values), self._shares).sum())

    def score(self, windows: list[_Batches]) -> NDArray[np.float64]:
        singly = np.mean([self._overlap(batch) for window in windows for batch in window])
        return np.array([singly, np.mean([self._overlap(np.concatenate(window)) for window in windows])])


def open_labels(arguments: dict[str, Any], array: str | None, channel: int | None) -> Dataset:
    return Dataset(**{**arguments, "fields": Field(array, channels=channel)})


def measure_mixing(
    labels: Dataset, block_sizes: Sequence[int], batch_size: int, seconds: float
) -> list[Mixing]:
    everything = _draw(labels, None, batch_size, 0, seconds)
    reference = _Reference(np.concatenate([batch for window in everything for batch in window]))
    full = reference.score(_draw(labels, None, batch_size, 1, seconds))
    return [
        Mixing(size, *map(float, reference.score(_draw(labels, size, batch_size, 2, seconds)) / full))
        for size in block_sizes
    ]
