"""A random dataset of PNG files, beside arrays of labels."""

from __future__ import annotations

import numpy as np
from PIL import Image

from .cases import Case, Stored


class PictureCase(Case):
    def _make_arrays(self, layout: str, sizes: dict[str, int]) -> None:
        rng = self._rng
        sizes["C"] = rng.randint(1, 4)
        dtype = rng.choice(["u1", "u2", "?"]) if sizes["C"] == 1 else "u1"
        pictures = self._random_values(dtype, [rng.randint(1, 40), *(sizes[axis] for axis in "CHW")])
        self.source["x"] = [self._folder / f"x{number}.png" for number in range(len(pictures))]
        for path, picture in zip(self.source["x"], pictures):
            Image.fromarray(picture[0] if sizes["C"] == 1 else np.moveaxis(picture, 0, -1)).save(path)
        self.stored["x"] = Stored(pictures, "CHW")
        if rng.random() < 0.5:
            self.stored["y"] = Stored(self._random_values("i8", [len(pictures)]), "")
            self.source["y"] = [self._save("y", self.stored["y"].samples)]

    def _choose_work(self, layout: str, sizes: dict[str, int]) -> None:
        super()._choose_work("CHW", sizes)
