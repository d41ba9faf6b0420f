"""A random dataset of pictures or volumes that are turned and scaled, checked where their matrix points."""

from __future__ import annotations

import itertools

import numpy as np
import torch

import fastshard as fs

from .cases import Case, Stored


class WarpCase(Case):
    def dataset(self, **options) -> fs.Dataset:
        fields = [fs.Field(**field) for field in self.fields]
        return self.open(self.source["x"], [*fields, fs.Info("matrix"), fs.Index()], **options)

    def check(self, batch: list[torch.Tensor]) -> None:
        warped, _, matrices, rows = (output[batch[-1] >= 0].numpy() for output in batch)
        for found, matrix, row in zip(warped, matrices, rows):
            wanted = _sampled(self.stored["x"].samples[row], matrix, found.shape[1:])
            assert np.allclose(found, wanted, rtol=0, atol=0.03), f"row {row} is not where its matrix says"

    def _make_arrays(self, layout: str, sizes: dict[str, int]) -> None:
        rng = self._rng
        layout = rng.choice(["CHW", "CHW", "CDHW"])
        sides = [rng.randint(2, 80 if layout == "CHW" else 20) for _ in layout[1:]]
        rows = self._values.uniform(0, 100, (rng.randint(1, 30), rng.randint(1, 5), *sides))
        rows = rows.astype(rng.choice(["u1", "i2", "f2", "f4", "f4"]))
        pieces = np.array_split(rows, rng.randint(1, min(3, len(rows))))
        self.source["x"] = [self._save(f"x{k}", piece) for k, piece in enumerate(pieces)]
        self.stored["x"], self.options["layout"] = Stored(rows, layout), layout

    def _choose_work(self, layout: str, sizes: dict[str, int]) -> None:
        rng, sides = self._rng, self.stored["x"].samples.shape[2:]
        self.augment = fs.Augment(
            crop=tuple(rng.randint(1, side) for side in sides),
            hflip=rng.random() < 0.5,
            rotate=fs.Range(-180, 180, chance=0.7) if len(sides) == 2 else [30, 10, 90],
            scale=fs.Range(0.6, 1.6, chance=rng.choice([0.5, 1])),
            jitter=fs.Jitter(noise=(0, 1), blur=fs.Range(0.5, 1, chance=0.5), gamma=(0.7, 1.5)),
        )
        plain = {"dtype": torch.float32, "resample": "linear"}
        # The jittered field need only be the same for all threads, readers and resumes.
        self.fields = [plain, {**plain, "jitter": True}]


def _sampled(scene: np.ndarray, matrix: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Linear interpolation, with zeros outside."""
    points = matrix[:, :-1] @ np.indices(shape).reshape(len(shape), -1) + matrix[:, -1:]
    padded = np.pad(scene.astype(np.float64), [(0, 0)] + [(1, 1)] * len(shape))
    total = 0
    for corner in itertools.product((0, 1), repeat=len(shape)):
        taps = np.floor(points).astype(int) + np.array(corner)[:, None]
        inside = np.clip(taps + 1, 0, np.array(padded.shape[1:])[:, None] - 1)
        total = total + padded[(slice(None), *inside)] * (1 - abs(points - taps)).prod(0)
    return total.reshape(-1, *shape)
