"""Random patches of arrays with two resolutions, and of scans brought to one spacing and orientation."""

from __future__ import annotations

import itertools

import nibabel
import numpy as np
import torch

import fastshard as fs

from .cases import DTYPES, Case, Stored


class _OnOneGrid(Case):
    """Each of `_scenes` is what an array must give, with its pixels' size in those of the grid."""

    _scenes: dict[str, tuple[list[np.ndarray], int]]

    def dataset(self, **options) -> fs.Dataset:
        fields = [fs.Field(**field) for field in self.fields]
        return self.open(self.source, [*fields, fs.Info("place"), fs.Index()], **options)

    def check(self, batch: list[torch.Tensor]) -> None:
        *outputs, places, rows = batch
        for name, (scenes, pixel) in self._scenes.items():
            side = self._side // pixel
            self.stored[name].samples = np.stack(
                [
                    scenes[scene][(..., *(slice(at // pixel, at // pixel + side) for at in origin))]
                    for scene, *origin in places.tolist()
                ]
            )
        super().check([*outputs, torch.where(rows >= 0, torch.arange(len(rows)), -1)])

    def _choose_work(self, layout: str, sizes: dict[str, int]) -> None:
        self.augment, self._centre, self._crop = "d4", None, None
        self._draws = [(orientation, 0, 0) for orientation in itertools.product((False, True), repeat=3)]
        self.fields = [self._choose_field(name) for name in self.stored]


class GridCase(_OnOneGrid):
    def _make_arrays(self, layout: str, sizes: dict[str, int]) -> None:
        rng, self._scenes = self._rng, {}
        coarse, side, count = rng.choice([2, 3, 6]), rng.randint(1, 12), rng.randint(1, 60)
        self._side = side * coarse
        extents = [[side + rng.randint(0, 9) for _ in "HW"] for _ in range(rng.randint(1, 4))]
        for name, pixel in {"x": 1, "y": coarse}.items():
            dtype, channels, scale = rng.choice(DTYPES), rng.randint(1, 3), coarse // pixel
            scenes = [self._random_values(dtype, [channels, h * scale, w * scale]) for h, w in extents]
            self.source[name] = [self._save(f"{name}{k}", scene[None]) for k, scene in enumerate(scenes)]
            self._scenes[name] = scenes, pixel
            self.stored[name] = Stored(np.empty((count, channels, side * scale, side * scale), dtype), "CHW")
        self.options.update(grid="x", layout="CHW", patches=fs.Patches(self._side, count))


class ScanCase(_OnOneGrid):
    """Voxels of 0.5, 1 or 2 mm become 1 mm. Those that are made lie halfway, so their values are exact."""

    def _make_arrays(self, layout: str, sizes: dict[str, int]) -> None:
        rng, wanted, self.source["x"] = self._rng, [], []
        self._side, count = rng.randint(1, 9), rng.randint(1, 60)
        for number in range(rng.randint(1, 4)):
            spacing = rng.choices([0.5, 1, 2], k=3)
            shape = [int(2 * rng.randint(4, 8) / each) + 1 for each in spacing]
            scan = self._random_values("i2", shape).astype(np.float32)
            turn = np.column_stack([rng.sample(range(3), 3), rng.choices([-1, 1], k=3)])
            self.source["x"].append(self._folder / f"{number}.{rng.choice(['nii', 'nii.gz'])}")
            image = nibabel.Nifti1Image(scan, np.diag([*spacing, 1.0])).as_reoriented(turn)
            nibabel.save(image, self.source["x"][-1])
            for axis, each in enumerate(spacing):
                at = np.arange((shape[axis] - 1) * each + 1) / each
                scan = (
                    scan.take(np.floor(at).astype(int), axis) + scan.take(np.ceil(at).astype(int), axis)
                ) / 2
            wanted.append(scan)
        self._scenes = {"x": (wanted, 1)}
        self.stored["x"] = Stored(np.empty((count, *[self._side] * 3), np.float32), "DHW")
        self.options.update(
            spacing=1, orient="RAS", layout="DHW", patches=fs.Patches([self._side] * 3, count)
        )
