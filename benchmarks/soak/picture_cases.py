"""Random datasets of pictures: beside labels, in WebDataset shards, or seen through resized crops."""

from __future__ import annotations

import tarfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import fastshard as fs

from .cases import Case, Stored


class PictureCase(Case):
    def _make_arrays(self, layout: str, sizes: dict[str, int]) -> None:
        rng = self._rng
        suffix = rng.choice(["png", "png", "jpg", "webp"])
        sizes["C"] = rng.randint(1, 4) if suffix == "png" else 3
        dtype = rng.choice(["u1", "u2", "?"]) if sizes["C"] == 1 else "u1"
        pictures = self._random_values(dtype, [rng.randint(1, 40), *(sizes[axis] for axis in "CHW")])
        self.source["x"] = [self._folder / f"{number}.{suffix}" for number in range(len(pictures))]
        for path, picture in zip(self.source["x"], pictures):
            Image.fromarray(picture[0] if sizes["C"] == 1 else np.moveaxis(picture, 0, -1)).save(path)
            if suffix != "png":
                picture[:] = _decoded(path)[0]
        self.stored["x"] = Stored(pictures, "CHW")
        if rng.random() < 0.6:
            self.stored["y"] = Stored(self._random_values("i8", [len(pictures)]), "")
            if rng.random() < 0.5:
                self.source["y"] = [self._save("y", self.stored["y"].samples)]
            else:
                self._make_shards(suffix)

    def _make_shards(self, suffix: str) -> None:
        size = self._rng.randint(5, 40)
        for number, (picture, label) in enumerate(zip(self.source["x"], self.stored["y"].samples)):
            picture.with_suffix(".cls").write_text(str(label))
            with tarfile.open(self._folder / f"{number // size}.tar", "a") as shard:
                for path in (picture, picture.with_suffix(".cls")):
                    shard.add(path, path.name)
        self.source = {"x": [self._folder / f"*.tar/*.{suffix}"], "y": [self._folder / "*.tar/*.cls"]}

    def _choose_work(self, layout: str, sizes: dict[str, int]) -> None:
        super()._choose_work("CHW", sizes)


class ViewCase(Case):
    """Photographs of many sizes in a folder for each class. Each view is checked where its matrix points."""

    def dataset(self, **options) -> fs.Dataset:
        fields = [fs.Field(**field) for field in self.fields]
        fields += [fs.Info("matrix", view=view) for view in range(len(self.augment))]
        return self.open(self._folder / "all/*/*", [*fields, fs.Info("folder"), fs.Index()], **options)

    def check(self, batch: list[torch.Tensor]) -> None:
        *outputs, classes, rows = (output[batch[-1] >= 0] for output in batch)
        assert classes.tolist() == self.stored["x"].samples[rows.numpy()].tolist(), "another class"
        for views, matrices in zip(outputs, outputs[len(self.fields) :]):
            for found, matrix, row in zip(views, matrices, rows):
                wanted = _resized_crop(*self._pictures[row], matrix.numpy(), found.shape[-1])
                assert torch.allclose(found, wanted, atol=0.03), f"row {row} is not where its matrix says"

    def _make_arrays(self, layout: str, sizes: dict[str, int]) -> None:
        rng, self._pictures = self._rng, []
        self._draft = rng.choice([None, None, 16])
        classes = np.repeat(np.arange(3), [rng.randint(1, 8) for _ in range(3)])
        for number, label in enumerate(classes):
            path = self._folder / f"all/{label}/{number}.{rng.choice(['jpg', 'jpg', 'png'])}"
            path.parent.mkdir(parents=True, exist_ok=True)
            picture = Image.fromarray(self._random_values("u1", [rng.randint(4, 150) for _ in "HW"] + [3]))
            picture.convert(rng.choice(["RGB", "RGB", "L"])).save(path, progressive=rng.random() < 0.2)
            self._pictures.append(_decoded(path, self._draft))
        self.stored["x"] = Stored(classes, "")

    def _choose_work(self, layout: str, sizes: dict[str, int]) -> None:
        color = fs.Color(brightness=0.4, contrast=0.4, saturation=0.2, hue=0.1, chance=0.8, grey=0.2)
        self.augment = [
            fs.Augment(
                crop=self._rng.randint(2, 48), area=(0.08, 1), hflip=True, color=None if view else color
            )
            for view in range(self._rng.randint(1, 3))
        ]
        plain = {"mode": "RGB", "dtype": torch.float32, "draft": self._draft}
        self.fields = [{**plain, "view": view} for view in range(len(self.augment))]
        # The jittered field need only be the same for all threads, readers and resumes.
        self.fields.append({**plain, "jitter": True})


def _decoded(path: Path, draft: int | None = None) -> tuple[np.ndarray, float]:
    """Also how many stored pixels go to one of these."""
    with Image.open(path) as picture:
        width, reduced = picture.width, draft and picture.draft(None, (draft, draft))
        return np.moveaxis(np.array(picture.convert("RGB")), -1, 0), width / reduced[1][2] if reduced else 1


def _resized_crop(picture: np.ndarray, pixel: float, matrix: np.ndarray, side: int) -> torch.Tensor:
    edges = (matrix @ [[-0.5, side - 0.5], [-0.5, side - 0.5], [1, 1]] + 0.5) / pixel
    rows, columns = (slice(*sorted(map(round, pair))) for pair in edges.tolist())
    crop = torch.tensor(picture[None, :, rows, columns], dtype=torch.float32)
    resized = torch.nn.functional.interpolate(crop, side, mode="bilinear", antialias=True)[0]
    return resized.flip(-1) if matrix[1, 1] < 0 else resized
