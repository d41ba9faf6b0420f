"""A random dataset of patches: scenes of unequal size, cut wherever each sample says that it lies."""

from __future__ import annotations

import numpy as np
import torch

import fastshard as fs

from .cases import DTYPES, Case, Stored

_MOST_ELEMENTS = 400_000


class SceneCase(Case):
    """Once NumPy has cut the patches, they are checked as stored rows are. Rows without H and W stay rows."""

    def dataset(self, **options) -> fs.Dataset:
        if not self._scenes:
            return super().dataset(**options)
        fields = [fs.Field(**field, pad=self._pads[field["array"]]) for field in self.fields]
        return self.open(self.source, [*fields, fs.Info("place"), fs.Index()], **options)

    def check(self, batch: list[torch.Tensor]) -> None:
        if not self._scenes:
            return super().check(batch)
        *outputs, places, rows = batch
        places = places.numpy()
        for name, stored in self.stored.items():
            stored.samples = np.stack([self._cut(name, place, self._pads[name]) for place in places])
        for rule in self.options["patches"].avoid:
            for place in places:
                inside = self._cut(rule.array, place, None)
                assert not inside.size or np.isin(inside, rule.values).mean() <= rule.share, (
                    f"{place} is avoided"
                )
        return super().check([*outputs, torch.where(rows >= 0, torch.arange(len(rows)), -1)])

    def _make_arrays(self, layout: str, sizes: dict[str, int]) -> None:
        rng = self._rng
        self._scenes: dict[str, list[np.ndarray]] = {}
        if "H" not in layout:
            return super()._make_arrays(layout, sizes)
        cut = rng.choice(["HW", "DHW"])
        self._size = {axis: sizes[axis] for axis in layout if axis in cut}
        # The first scene holds a patch, and the others need not.
        extents = [
            {
                axis: max(1, side + rng.randint(-3 * bool(number), side + 9))
                for axis, side in self._size.items()
            }
            for number in range(rng.randint(1, 5))
        ]
        layouts = {"x": layout, "y": rng.choice(["".join(self._size), ""])}
        self._pads = {name: rng.choice([0, 1, "edge", "reflect"]) for name in layouts}
        for name, axes in layouts.items():
            dtype = rng.choice(DTYPES)
            shapes = [[{**sizes, **extent}[axis] for axis in axes] for extent in extents]
            self._scenes[name] = [self._random_values(dtype, [1, *shape])[0, ...] for shape in shapes]
        marks = [self._values.choice(np.uint8([0, 1, 2]), [*e.values()], p=[0.6, 0.3, 0.1]) for e in extents]
        marks[0][tuple(map(slice, self._size.values()))] = 0
        self._scenes["marks"], self._layouts = marks, {**layouts, "marks": "".join(self._size)}
        for name, scenes in self._scenes.items():
            self.source[name] = [self._save(f"{name}{k}", scene[None]) for k, scene in enumerate(scenes)]
        most = max(6, min(300, _MOST_ELEMENTS // int(np.prod([sizes[axis] for axis in layout]))))
        self.options["layout"] = {name: axes for name, axes in self._layouts.items() if axes}
        self.options["patches"] = self._choose_patches(extents, rng.randint(1, most))
        count = len(fs.Dataset(self.source, fs.Field("x"), **self.options))
        for name, axes in layouts.items():
            self.stored[name] = Stored(
                np.empty([count, *map(sizes.get, axes)], self._scenes[name][0].dtype), axes
            )
        return None

    def _choose_patches(self, extents: list[dict[str, int]], count: int) -> fs.Patches | fs.Tiles:
        rng, size = self._rng, self._size
        avoid = [fs.Avoid("marks", [2], share=rng.choice([0, 0.08, 0.1]))] * (rng.random() < 0.4)
        if rng.random() < 0.5:
            focus = rng.choice([None, fs.Focus("marks", [1, 2], share=rng.random())])
            by, fixed = rng.choice(["scene", "area"]), rng.random() < 0.2
            return fs.Patches(size, count, by=by, focus=focus, avoid=avoid, fixed=fixed)
        if rng.random() < 0.6:
            stride = {axis: rng.randint(side // 2 + 2, side + 4) for axis, side in size.items()}
            return fs.Tiles(size, stride, edge=rng.choice(["flush", "pad", "drop"]), avoid=avoid)
        places = [
            [scene, *(rng.randint(-size[axis] - 1, extent + 1) for axis, extent in extents[scene].items())]
            for scene in rng.choices(range(len(extents)), k=count - 1)
        ]
        return fs.Tiles(size, places=[*places, [0] * (1 + len(size))], avoid=avoid)

    def _cut(self, name: str, place: np.ndarray, pad: int | str | None) -> np.ndarray:
        """Without `pad`, only what lies inside."""
        patch = self._scenes[name][place[0]]
        for (axis, side), start in zip(self._size.items(), place[1:]):
            if (at := self._layouts[name].find(axis)) < 0:
                continue
            wanted, extent = np.arange(start, start + side), patch.shape[at]
            inside, margin = (wanted >= 0) & (wanted < extent), abs(start) + side
            sources = np.pad(np.arange(extent), margin, pad if isinstance(pad, str) else "edge")[
                wanted + margin
            ]
            patch = patch.take(sources[inside] if pad is None else sources, at)
            if isinstance(pad, int):
                np.moveaxis(patch, at, 0)[~inside] = pad
        return patch
