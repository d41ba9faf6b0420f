"""The plain case, read from CSR matrices, sound, HDF5 groups, memory, or a selection of NetCDF files."""

from __future__ import annotations

from pathlib import Path

import h5py
import netCDF4
import numpy as np
import torch
from scipy import sparse
from scipy.io import wavfile

import fastshard as fs

from .cases import Case, Stored


class _OfOneArray(Case):
    """Its files name the array, so the source is their list."""

    _name: str | None = None

    def dataset(self, **options) -> fs.Dataset:
        fields = [fs.Field(**{**field, "array": self._name}) for field in self.fields]
        return self.open(self.source["x"], [*fields, fs.Index()], **options)

    def _choose_work(self, layout: str, sizes: dict[str, int]) -> None:
        stored = self.stored["x"]
        super()._choose_work(stored.axes, dict(zip(stored.axes, stored.samples.shape[1:])))

    def _pieces(self, rows: np.ndarray) -> list[np.ndarray]:
        return np.array_split(rows, self._rng.randint(1, min(4, len(rows))))


class SparseCase(_OfOneArray):
    _name = "X"

    def _make_arrays(self, layout: str, sizes: dict[str, int]) -> None:
        rng = self._rng
        rows = self._random_values(rng.choice(["f4", "f8", "i4", "u1"]), [rng.randint(1, 300) for _ in "NC"])
        rows[self._values.random(rows.shape) > rng.choice([0.01, 0.1, 0.9])] = 0
        self.stored["x"], self.source["x"] = Stored(rows, "C"), []
        for number, piece in enumerate(map(sparse.csr_matrix, self._pieces(rows))):
            self.source["x"].append(self._folder / f"{number}.h5ad")
            with h5py.File(self.source["x"][-1], "w") as file:
                file.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
                matrix, compression = file.create_group("X"), rng.choice([None, "gzip"])
                matrix.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0"})
                matrix.attrs["shape"] = piece.shape
                for name in ("data", "indices", "indptr"):
                    matrix.create_dataset(name, data=getattr(piece, name), compression=compression)


class SoundCase(_OfOneArray):
    def _make_arrays(self, layout: str, sizes: dict[str, int]) -> None:
        rng = self._rng
        shape = [rng.randint(1, 40), rng.randint(1, 3), rng.randint(1, 3000)]
        self.stored["x"] = Stored(self._random_values(rng.choice(["u1", "i2", "i4", "f4"]), shape), "CL")
        self.source["x"] = [self._folder / f"{number}.wav" for number in range(shape[0])]
        for path, sound in zip(self.source["x"], self.stored["x"].samples):
            wavfile.write(path, 16_000, sound.T)
        self.options["layout"] = "CL"


class SelectionCase(_OfOneArray):
    """The files differ in the order and direction of their axes, and in their origin of time."""

    _name = "values"

    def _make_arrays(self, layout: str, sizes: dict[str, int]) -> None:
        rng = self._rng
        shape = [rng.randint(1, 30), sizes["C"] % 8 + 1, sizes["H"] + 3, sizes["W"]]
        rows = self._random_values(rng.choice(["f4", "f8"]), shape)
        days, self.source["x"] = 0, []
        for number, piece in enumerate(self._pieces(rows)):
            self.source["x"].append(self._folder / f"{number}.nc")
            self._write(self.source["x"][-1], piece, days)
            days += len(piece)
        first, top = rng.randrange(days), rng.randint(0, 3)
        levels = rng.sample(range(shape[1]), rng.randint(1, shape[1]))
        dates = slice(_date(first), None)
        self.options["select"] = {
            "time": dates,
            "level": levels,
            "lat": slice(top / 2, (top + sizes["H"] - 1) / 2),
        }
        self.options["layout"] = "CHW"
        self.stored["x"] = Stored(rows[first:, levels, top : top + sizes["H"]], "CHW")

    def _write(self, path: Path, rows: np.ndarray, day: int) -> None:
        steps = {"time": 1, "level": 1, "lat": 0.5, "lon": 1}
        coordinates = {name: np.arange(size) * steps[name] for name, size in zip(steps, rows.shape)}
        order = list(range(4))
        if day:
            self._rng.shuffle(order)
            if self._rng.random() < 0.5:
                rows, coordinates["lat"] = rows[:, :, ::-1], coordinates["lat"][::-1]
        with netCDF4.Dataset(path, "w", format=self._rng.choice(["NETCDF4", "NETCDF3_CLASSIC"])) as file:
            for name, values in coordinates.items():
                file.createDimension(name, len(values))
                file.createVariable(name, "f8", (name,))[:] = values
            file["time"].units = f"days since {_date(day)}"
            names = [list(steps)[axis] for axis in order]
            file.createVariable("values", rows.dtype, names)[:] = rows.transpose(order)


def _date(day: int) -> str:
    return str(np.datetime64("2000-02-20") + day)


class GroupCase(Case):
    def _save(self, name: str, rows: np.ndarray) -> Path:
        with h5py.File(path := self._folder / f"part{self._rng.randrange(2)}.h5", "a") as file:
            file[f"{name}/values"] = rows
        return path / name


class MemoryCase(Case):
    def open(self, source, fields, remote: bool = False, **options) -> fs.Dataset:
        """It has no files to read or to stage."""
        return super().open(source, fields)

    def _save(self, name: str, rows: np.ndarray) -> torch.Tensor | np.ndarray:
        return torch.from_numpy(rows.copy()) if self._rng.random() < 0.5 else rows.copy()
