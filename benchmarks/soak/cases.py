"""A random dataset: its files, its fields and augmentation, and what NumPy says that each row must become."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np
import torch

import fastshard as fs

from .object_store import as_objects

# Repeats make a type more likely. Before 2.3, torch's only unsigned type is uint8.
DTYPES = [
    code
    for code in (
        "?",
        "i1",
        "u1",
        "u1",
        "i2",
        "u2",
        "i4",
        "u4",
        "i8",
        "u8",
        "f2",
        *["f4"] * 3,
        "f8",
        "c8",
        "c16",
    )
    if hasattr(torch, np.dtype(code).name)
]
SIDES = [1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65, 97]
_TOLERANCE = {torch.float16: 2e-3, torch.bfloat16: 2e-2, torch.float32: 1e-5, torch.float64: 1e-5}
_MOST_ELEMENTS = 400_000


@dataclass
class Stored:
    """An array's samples, with one letter for each axis of a sample. T runs along a window."""

    samples: np.ndarray
    axes: str


class Case:
    def __init__(self, rng: Random, folder: Path) -> None:
        self._rng, self._folder = rng, folder
        self._values = np.random.default_rng(rng.getrandbits(32))
        layout = rng.choice(["CHW", "CHW", "CHW", "HWC", "HWC", "HW", "CDHW", "C", ""])
        height = rng.choice(SIDES)
        sizes = {"H": height, "W": rng.choice([height, height, rng.choice(SIDES)]), "D": rng.randint(1, 3)}
        sizes["C"] = rng.choice([1, 2, 3, 3, 4, 5, 8] if "H" in layout else [*SIDES, 124])
        self.source: dict[str, list[Path]] = {}
        self.stored: dict[str, Stored] = {}
        self.options: dict = {}
        self.loading: dict = {}  # What its loaders need, besides `augment`.
        self._make_arrays(layout, sizes)
        self.rows = len(self.stored["x"].samples)
        self._choose_work(layout, sizes)

    def _choose_work(self, layout: str, sizes: dict[str, int]) -> None:
        rng = self._rng
        self.augment, self._draws, self._centre, self._crop = None, [((False,) * 3, 0, 0)], None, None
        if "H" in layout:
            self._choose_augmentation(sizes["H"], sizes["W"])
        self.fields = [
            self._choose_field(name) for name in ["x", *rng.choices(list(self.stored), k=rng.randint(0, 2))]
        ]

    def __str__(self) -> str:
        arrays = {name: (str(s.samples.dtype), s.samples.shape, s.axes) for name, s in self.stored.items()}
        return f"arrays {arrays}, options {self.options}, augment {self.augment}, fields {self.fields}"

    def open(self, source, fields, remote: bool = False, **options) -> fs.Dataset:
        if remote:
            source, options["storage_options"] = as_objects(source, self._folder)
        return fs.Dataset(source, fields, **self.options, **options)

    def dataset(self, **options) -> fs.Dataset:
        """The dataset, with each row's number as its last field."""
        named = len(self.source) > 1
        fields = [fs.Field(**{**field, "array": field["array"] if named else None}) for field in self.fields]
        return self.open(self.source if named else self.source["x"], [*fields, fs.Index()], **options)

    def check(self, batch: list[torch.Tensor]) -> None:
        """Every sample must be its row under one allowed draw, the same for all its fields."""
        *outputs, rows = batch
        rows = rows.numpy()
        left = np.flatnonzero(rows >= 0)
        for draw in self._draws:
            matched = left
            for field, output in zip(self.fields, outputs):
                wanted = self._expected(field, rows[matched], draw)
                matched = matched[_agree(output, matched, *wanted)]
            left = np.setdiff1d(left, matched)
            if not len(left):
                return
        raise AssertionError(f"rows {rows[left].tolist()} match no allowed augmentation")

    def _make_arrays(self, layout: str, sizes: dict[str, int]) -> None:
        rng = self._rng
        window = rng.choice([2, 3, 17, 129] if layout == "" else [2, 3]) if rng.random() < 0.2 else None
        shape = [sizes[axis] for axis in layout]
        count = rng.randint(
            1, max(6, min(rng.choice([20, 300, 2000]), _MOST_ELEMENTS // int(np.prod(shape))))
        )
        layouts = {"x": layout}
        if not window and rng.random() < 0.4:
            layouts["y"] = rng.choice(["HW", ""]) if "H" in layout else rng.choice(["C", ""])
        for name, axes in layouts.items():
            rows = self._random_values(rng.choice(DTYPES), [count + (window or 0), *(sizes[a] for a in axes)])
            cuts = sorted(rng.choices(range(window or 0, len(rows) + 1), k=rng.randint(0, 5)))
            pieces = np.split(rows, cuts)
            self.source[name] = [self._save(f"{name}{k}", piece) for k, piece in enumerate(pieces)]
            if window:
                stride = rng.randint(1, window + 1)
                self.options.update(window=window, stride=stride)
                rows = np.stack(
                    [p[k : k + window] for p in pieces for k in range(0, len(p) - window + 1, stride)]
                )
            self.stored[name] = Stored(rows, "T" * bool(window) + axes)
        pictures = {name: axes for name, axes in layouts.items() if "H" in axes}
        if pictures:
            self.options["layout"] = pictures if len(layouts) > 1 else layout

    def _random_values(self, dtype: str, shape: list[int]) -> np.ndarray:
        kind = np.dtype(dtype).kind
        if kind in "iu":
            limit = min(np.iinfo(dtype).max, 40_000)
            return self._values.integers(-limit if kind == "i" else 0, limit, shape, dtype, endpoint=True)
        values = self._values.uniform(-100, 100, shape)
        if kind == "f" and self._rng.random() < 0.5:
            values[values > 90] = np.nan
        return values > 0 if kind == "b" else (values * (1 - 2j) if kind == "c" else values).astype(dtype)

    def _save(self, name: str, rows: np.ndarray) -> Path:
        if self._rng.random() < 0.1:
            rows = rows.astype(rows.dtype.newbyteorder(">"))
        path = self._folder / f"{name}.npy"
        np.save(path, np.asfortranarray(rows) if self._rng.random() < 0.1 else rows)
        return path

    def _choose_augmentation(self, height: int, width: int) -> None:
        rng = self._rng
        if rng.random() < 0.3:
            height = width = self._centre = max(1, min(height, width) - rng.randint(0, 5))
        if rng.random() < 0.15:
            return
        if abs(height - width) < 3 and rng.random() < 0.4:
            self._crop = max(1, min(height, width) - rng.randint(0, 2))
        square = height == width or self._crop is not None
        hflip, vflip, rot90 = rng.random() < 0.8, rng.random() < 0.7, square and rng.random() < 0.7
        presets = {(True, True, True): "d4", (True, True, False): "flips", (True, False, False): "hflip"}
        preset = None if self._crop else presets.get((hflip, vflip, rot90))
        self.augment = preset or fs.Augment(hflip=hflip, vflip=vflip, rot90=rot90, crop=self._crop)
        orientations = list(itertools.product(*({False, flag or rot90} for flag in (rot90, vflip, hflip))))
        if rot90 and not (hflip or vflip):
            orientations = [orientation for orientation in orientations if sum(orientation) % 2 == 0]
        corners = [range(side - (self._crop or side) + 1) for side in (height, width)]
        self._draws = list(itertools.product(orientations, *corners))

    def _choose_field(self, name: str) -> dict:
        rng, stored = self._rng, self.stored[name]
        sizes, kind = dict(zip(stored.axes, stored.samples.shape[1:])), stored.samples.dtype.kind
        field: dict = {"array": name}
        for option, axis in (("channels", "C"), ("steps", "T")):
            if axis in sizes and rng.random() < 0.6:
                field[option] = self._choose_selection(sizes[axis])
        if "H" in sizes:
            field.update(crop=self._centre, augment=rng.random() < 0.9)
            if kind in "if" and sizes.get("C", 0) > 1 and rng.random() < 0.3:
                y, x = rng.sample(range(sizes["C"]), 2)
                field["vectors"] = [fs.Vector(y=y, x=x, y_up=rng.random() < 0.5)]
                if sizes["C"] >= 4 and rng.random() < 0.5:
                    field["vectors"] = [fs.Tensor(*rng.sample(range(sizes["C"]), 4))]
                field["channels"] = rng.sample(range(sizes["C"]), sizes["C"])
            if stored.axes in ("CHW", "HWC") and not isinstance(field.get("channels"), int):
                field["to_layout"] = rng.choice([None, None, "CHW", "HWC"])
        if kind == "f" and rng.random() < 0.4:
            field["fill_nan"] = rng.choice([0.0, -7.5])
        if kind in "iuf" and rng.random() < 0.6:
            picked = np.arange(sizes.get("C", 1))[field.get("channels", slice(None))]
            count = len(picked) if "C" in sizes and picked.ndim and rng.random() < 0.7 else None
            mean, std = self._values.uniform(-50, 50, count), self._values.uniform(2, 60, count)
            field.update(mean=np.array(mean).tolist(), std=np.array(std).tolist())
        if kind != "c" and rng.random() < 0.5:
            field["dtype"] = rng.choice(
                [*_TOLERANCE, *[torch.int64] * 2 * (kind != "f" and "mean" not in field)]
            )
        return field

    def _choose_selection(self, size: int):
        rng = self._rng
        start = rng.randrange(size)
        mask = [number == start or rng.random() < 0.5 for number in range(size)]
        span = slice(start, rng.randint(start + 1, size), rng.choice([1, 1, 2]))
        return rng.choice([start, span, mask, rng.choices(range(size), k=rng.randint(1, 4))])

    def _expected(self, field: dict, rows: np.ndarray, draw: tuple) -> tuple[np.ndarray, torch.dtype, bool]:
        """The field's values in double precision, its type, and whether rounding may differ."""
        stored = self.stored[field["array"]]
        x, axes = stored.samples[rows], "N" + stored.axes
        dtype = torch.from_numpy(x[:0]).dtype
        dtype = field.get("dtype") or (torch.float32 if "mean" in field and x.dtype.kind != "f" else dtype)
        x = x.astype(np.result_type(x.dtype, np.float64))
        if "H" in axes:
            canonical = "".join(sorted(axes, key="NTCDHW".index))
            x = _transpose(
                self._orient(field, _transpose(x, axes, canonical), canonical, draw), canonical, axes
            )
        for option, axis in (("channels", "C"), ("steps", "T")):
            if option in field:
                picked = np.arange(x.shape[axes.index(axis)])[field[option]]
                x, axes = x.take(picked, axes.index(axis)), axes if picked.ndim else axes.replace(axis, "")
        if "fill_nan" in field:
            x = np.where(np.isnan(x), field["fill_nan"], x)
        if "mean" in field:
            shape = [-1 if axis == "C" else 1 for axis in axes]
            x = (x - np.reshape(field["mean"], shape)) / np.reshape(field["std"], shape)
        if field.get("to_layout"):
            x = _transpose(x, axes, "N" + field["to_layout"])
        return x, dtype, "mean" in field or (dtype.is_floating_point and stored.samples.dtype == np.float64)

    def _orient(self, field: dict, x: np.ndarray, axes: str, draw: tuple) -> np.ndarray:
        if self._centre:
            top, left = ((side - self._centre) // 2 for side in x.shape[-2:])
            x = x[..., top : top + self._centre, left : left + self._centre]
        if not field["augment"]:
            return x
        (transpose, flip_rows, flip_columns), top, left = draw
        if self._crop:
            x = x[..., top : top + self._crop, left : left + self._crop]
        x = (x.swapaxes(-1, -2) if transpose else x)[
            ..., :: -1 if flip_rows else 1, :: -1 if flip_columns else 1
        ]
        for vector in field.get("vectors", ()):
            planes = np.moveaxis(x, axes.index("C"), 0)
            if isinstance(vector, fs.Tensor):
                parts = [vector.yy, vector.yx, vector.xy, vector.xx]
                planes[parts] = planes[parts[::-1] if transpose else parts]
                planes[parts[1:3]] *= -1 if flip_rows != flip_columns else 1
                continue
            up = -1 if vector.y_up else 1
            down, right = up * planes[vector.y], planes[vector.x].copy()
            down, right = (right, down) if transpose else (down, right)
            planes[vector.y], planes[vector.x] = (
                up * (-down if flip_rows else down),
                -right if flip_columns else right,
            )
        return x


def _transpose(x: np.ndarray, axes: str, to: str) -> np.ndarray:
    return x.transpose([axes.index(axis) for axis in to])


def _agree(output: torch.Tensor, samples: np.ndarray, wanted: np.ndarray, dtype: torch.dtype, rounded: bool):
    """For each of `samples`, whether `output` holds the wanted values."""
    assert output.dtype == dtype, f"delivered {output.dtype}, expected {dtype}"
    assert output.shape[1:] == wanted.shape[1:], f"delivered {output.shape[1:]}, expected {wanted.shape[1:]}"
    wide = torch.complex128 if dtype.is_complex else torch.float64
    found = output.to(wide).numpy()[samples]
    if not rounded:
        wanted = torch.from_numpy(wanted.copy()).to(dtype).to(wide).numpy()
    tolerance = _TOLERANCE[dtype] if rounded else 0
    close = np.isclose(found, wanted, rtol=tolerance, atol=1e-5 * rounded, equal_nan=True)
    return close.all(axis=tuple(range(1, close.ndim)))
