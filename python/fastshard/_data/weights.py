"""Weights as users give them, to the core's exact shares."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np
import torch

from .. import _native

_MOST_SHOWN = 6


def to_shares(weights: Any, count: int, owner: str) -> _native.Shares:
    """`owner` is "source" or "sample", of which there are `count`."""
    if isinstance(weights, torch.Tensor):
        weights = weights.detach().cpu()
        weights = weights.float() if weights.dtype == torch.bfloat16 else weights
    try:
        array = np.asarray(weights)
    except ValueError:  # Ragged.
        array = np.asarray(weights, dtype=object)
    if array.ndim != 1:
        found = f"shape {array.shape}" if array.ndim else type(weights).__name__
        raise TypeError(f"weights must be a list of numbers, one for each {owner}, got {found}.")
    if len(array) != count:
        lacking = f"{owner} {len(array)} has none" if len(array) < count else f"there is no {owner} {count}"
        raise ValueError(
            f"There are {len(array):,} weights for {count:,} {owner}s, so {lacking}. Give one for each."
        )
    if array.dtype.kind not in "biuf":
        for at, weight in enumerate(weights):
            if not isinstance(weight, numbers.Real):
                raise TypeError(f"The weight of {owner} {at} must be a number, got {weight!r}.")
        array = array.astype(np.float64)
    elif array.itemsize < 4:
        array = array.astype(np.float32)
    return _native.Shares(array, owner)


def describe(shares: _native.Shares) -> str:
    """Short, however many there are, and different for any other shares."""
    shown = [f"{shares.share(at):.4g}" for at in range(min(len(shares), _MOST_SHOWN))]
    if len(shares) > len(shown):
        shown.append(f"{len(shares) - len(shown)} more")
    return f"[{', '.join(shown)}] #{shares.fingerprint >> 16:012x}"
