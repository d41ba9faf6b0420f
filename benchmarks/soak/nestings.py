"""Random nestings of Subset, ConcatDataset, Mix and Weighted, and changes to them."""

from __future__ import annotations

from random import Random

import numpy as np
from torch.utils.data import ConcatDataset, Dataset, Subset

import fastshard as fs


def nest(rng: Random, leaves: list[Dataset], depth: int) -> tuple[Dataset, np.ndarray]:
    """A dataset that may hold a leaf many times, and each of its samples' rows in its leaf."""
    kind = rng.choice(["join", "join", "list", "range"]) if depth else "leaf"
    if kind == "leaf":
        leaf = rng.choice(leaves)
        return leaf, np.arange(len(leaf))
    if kind == "join":
        datasets, rows = zip(*(nest(rng, leaves, rng.randrange(depth)) for _ in range(rng.randint(1, 3))))
        return ConcatDataset(datasets), np.concatenate(rows)
    dataset, rows = nest(rng, leaves, depth - 1)
    everything = range(-len(rows), len(rows))
    if kind == "list":
        indices = rng.choices(everything, k=rng.randint(1, len(rows)))
    else:
        indices = everything[rng.randrange(len(everything)) :: rng.choice([1, 2, 5, -1, -3])][: len(rows)]
    return Subset(dataset, indices), rows[list(indices)]


def change(rng: Random, dataset: Dataset, leaves: list[Dataset], rows: np.ndarray) -> np.ndarray:
    """Swaps what a Subset or ConcatDataset holds for another nesting, and returns its rows then."""

    def another(count: int) -> tuple[Subset, np.ndarray]:
        other, its_rows = nest(rng, leaves, 2)
        indices = rng.choices(range(len(other)), k=count)
        return Subset(other, indices), its_rows[indices]

    if isinstance(dataset, Subset):
        other, rows = another(len(dataset))
        dataset.dataset, dataset.indices = other.dataset, other.indices
    elif isinstance(dataset, ConcatDataset):
        dataset.datasets[0], first = another(len(dataset.datasets[0]))
        rows = np.concatenate([first, rows[len(first) :]])
    return rows


def mixed(rng: Random, dataset: Dataset, rows: np.ndarray) -> tuple[Dataset, np.ndarray]:
    """A mix of the dataset and a weighting of it, in whole multiples, so that every order has these rows."""
    times = np.array([1, *rng.choices(range(3), k=len(rows) - 1)])
    weighted, laps = fs.Weighted(dataset, times, length=int(times.sum())), rng.randint(1, 2)
    counts = [laps * len(rows), len(weighted)]
    mix = fs.Mix([dataset, weighted], counts, length=sum(counts))
    return mix, np.concatenate([np.tile(rows, laps), rows.repeat(times)])
