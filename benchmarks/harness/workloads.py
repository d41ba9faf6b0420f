"""The workloads, defined once for every contender, and the shards that they read."""

from __future__ import annotations

import math
import mmap
import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

SHARDS = 4


@dataclass(frozen=True)
class Array:
    """One stored array: its name, element type and row shape."""

    name: str
    dtype: str
    shape: tuple[int, ...]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Data:
    """Row-aligned arrays of at least `gib` GiB. A `flat` array is saved as one axis and read as windows."""

    name: str
    arrays: tuple[Array, ...]
    gib: float = 1
    flat: bool = False


@dataclass(frozen=True)
class Output:
    """One delivered tensor. `vector` names the stored channels that point along rows and columns."""

    array: int = 0
    channels: slice | tuple[int, ...] | None = None
    vector: tuple[int, int] | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    dtype: str = "float32"


@dataclass(frozen=True)
class Workload:
    """What to deliver from `data`. Pictures stored `channels_last` are delivered channels first."""

    name: str
    data: Data
    outputs: tuple[Output, ...]
    batch: int
    augment: str | None = None
    crop: int | None = None
    random_crop: bool = False
    channels_last: bool = False

    @property
    def orientations(self) -> list[tuple[bool, bool, bool]]:
        """The allowed (transpose, flip rows, flip columns), applied in that order."""
        count = {None: 1, "hflip": 2, "flips": 4, "d4": 8}[self.augment]
        return [(bool(code & 4), bool(code & 2), bool(code & 1)) for code in range(count)]

    @property
    def margin(self) -> int:
        """How many stored rows, and columns, the crop leaves out."""
        return self.row_shape(self.outputs[0])[-1] - self.crop if self.crop else 0

    def row_shape(self, output: Output) -> tuple[int, ...]:
        """The stored row's shape, channels first."""
        shape = self.data.arrays[output.array].shape
        return (shape[-1], *shape[:-1]) if self.channels_last else shape

    def channels(self, output: Output) -> list[int]:
        stored = range(self.row_shape(output)[0])
        return list(
            output.channels if isinstance(output.channels, tuple) else stored[output.channels or _ALL]
        )

    def shape(self, output: Output) -> tuple[int, ...]:
        """The shape of one delivered sample."""
        rest = self.row_shape(output)[1:]
        return (len(self.channels(output)), *((*rest[:-2], self.crop, self.crop) if self.crop else rest))

    def bytes_moved(self, array: int) -> tuple[int, int]:
        """The bytes of `array` that one sample needs, and the bytes delivered from them."""
        outputs = [output for output in self.outputs if output.array == array]
        used = {channel for output in outputs for channel in self.channels(output)}
        element = np.dtype(self.data.arrays[array].dtype).itemsize
        widths = [2 if out.dtype == "bfloat16" else np.dtype(out.dtype).itemsize for out in outputs]
        written = sum(math.prod(self.shape(out)) * width for out, width in zip(outputs, widths))
        return len(used) * math.prod(self.shape(outputs[0])[1:]) * element, written


_ALL = slice(None)


def _radar(name: str, size: int = 64, channels: int = 4, stored: str = "float32", **output: str) -> Workload:
    # The variants only have to be far larger than any processor cache.
    gib = 2 if (size, channels, stored) == (64, 4, "float32") else 0.5
    data = Data(f"{stored}-{channels}x{size}", (Array("x", stored, (channels, size, size)),), gib)
    mean, std = (-11.2, -18.4, -14.0), (4.1, 4.6, 3.9)
    rest = channels - 2
    outputs = (
        Output(channels=slice(0, 2), mean=mean[:2], std=std[:2], **output),
        Output(channels=slice(2, channels), mean=mean[:rest], std=std[:rest], **output),
    )
    return Workload(name, data, outputs, 256, "d4")


def _photos(name: str, dtype: str) -> Workload:
    image = Output(mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375), dtype=dtype)
    data = Data("photos", (Array("x", "uint8", (256, 256, 3)),))
    return Workload(name, data, (image,), 256, "hflip", crop=224, random_crop=True, channels_last=True)


def _columns(array: int, count: int) -> Output:
    return Output(
        array, mean=tuple(0.1 * k - 3 for k in range(count)), std=tuple(1 + 0.05 * k for k in range(count))
    )


_FLOOD = Workload(
    "flood",
    Data("flood", (Array("x", "float32", (14, 68, 68)),)),
    (
        Output(
            channels=(0, 1, 2, 5, 6, 7, 10),
            vector=(6, 7),
            mean=(-11.2, -18.4, 3.0, 1.5, 0.1, -0.2, 2.0),
            std=(4.1, 4.6, 2.0, 3.0, 1.4, 1.6, 5.0),
        ),
        Output(channels=slice(13, 14)),
    ),
    1024,
    "d4",
    crop=64,
)

MAIN = (
    _radar("radar-256"),
    replace(_radar("radar-2048"), batch=2048),
    _FLOOD,
    _photos("photos-float32", "float32"),
    _photos("photos-bfloat16", "bfloat16"),
    Workload(
        "volumes",
        Data("volumes", (Array("x", "int16", (1, 64, 128, 128)),)),
        (Output(mean=(40.0,), std=(400.0,), dtype="float16"),),
        4,
        "flips",
    ),
    Workload(
        "table",
        Data("table", (Array("x", "float32", (124,)), Array("y", "float32", (128,)))),
        (_columns(0, 124), _columns(1, 128)),
        4096,
    ),
    Workload(
        "tokens",
        Data("tokens", (Array("x", "uint16", (1025,)),), flat=True),
        (Output(channels=slice(0, 1024), dtype="int64"), Output(channels=slice(1, 1025), dtype="int64")),
        16,
    ),
)

OFF_SIZE = (
    _radar("radar-63", size=63),
    _radar("radar-65", size=65),
    _radar("radar-97", size=97),
    _radar("radar-5ch", channels=5),
    _radar("radar-int16", stored="int16"),
    _radar("radar-float16", stored="float16", dtype="float16"),
    _radar("radar-uint8", stored="uint8"),
    replace(
        _radar("radar-bytes", stored="uint8"),
        outputs=(Output(channels=slice(0, 2), dtype="uint8"), Output(channels=slice(2, 4), dtype="uint8")),
    ),
    replace(_FLOOD, name="flood-62", crop=62),
    replace(_photos("photos-223", "float32"), crop=223),
)

WORKLOADS = {workload.name: workload for workload in MAIN + OFF_SIZE}


def select(names: list[str]) -> list[Workload]:
    """Workloads by name or family (`radar`, `photos`), or the groups `main`, `off-size` and `all`."""
    known = {"main": MAIN, "off-size": OFF_SIZE, "all": MAIN + OFF_SIZE}
    known.update(
        {family: tuple(w for w in MAIN if w.name.startswith(family)) for family in ("radar", "photos")}
    )
    known.update({name: (workload,) for name, workload in WORKLOADS.items()})
    for name in names:
        if name not in known:
            raise ValueError(f"unknown workload {name!r}; choose from {', '.join(known)}")
    return list({workload.name: workload for name in names for workload in known[name]}.values())


def default_work_folder() -> Path:
    return Path(
        os.environ.get("FASTSHARD_BENCHMARK_DIR") or Path(__file__).parents[2] / "build" / "benchmarks"
    )


@dataclass(frozen=True, eq=False)
class Job:
    """A workload at some scale, with its files under `work`."""

    workload: Workload
    work: Path
    scale: float = 1

    @property
    def rows(self) -> int:
        data = self.workload.data
        wanted = data.gib * self.scale * 2**30 / sum(array.row_bytes for array in data.arrays)
        # Whole batches, so that no contender is measured on a short last one.
        unit = max(SHARDS, *(w.batch for w in WORKLOADS.values() if w.data == data))
        unit = unit if wanted >= unit else 16
        return math.ceil(wanted / unit) * unit

    @property
    def batch(self) -> int:
        """The workload's batch, unless the data is scaled down so far that a shard holds less."""
        return min(self.workload.batch, self.rows // SHARDS)

    @property
    def bytes(self) -> int:
        return self.rows * sum(array.row_bytes for array in self.workload.data.arrays)

    @property
    def folder(self) -> Path:
        return self.work / "npy" / f"{self.workload.data.name}-{self.rows}"

    def paths(self, array: Array) -> list[Path]:
        return [self.folder / f"{array.name}_{shard}.npy" for shard in range(SHARDS)]

    def open_shards(self) -> list[list[np.ndarray]]:
        """For each shard, its mapped arrays. Plain views skip `np.memmap`'s slow indexing in Python."""
        arrays = self.workload.data.arrays
        return [
            [np.asarray(np.load(p, mmap_mode="r")).reshape(-1, *a.shape) for a, p in zip(arrays, paths)]
            for paths in zip(*map(self.paths, arrays))
        ]

    def create(self) -> None:
        """Write the shards unless they exist. The folder appears only when it is complete."""
        if self.folder.exists():
            return
        partial = self.folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        rng = np.random.default_rng(0)
        for array in self.workload.data.arrays:
            for path in self.paths(array):
                values = _random_values(rng, array.dtype, (self.rows // SHARDS, *array.shape))
                np.save(partial / path.name, values.reshape(-1) if self.workload.data.flat else values)
        partial.rename(self.folder)


def _random_values(rng: np.random.Generator, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    if np.dtype(dtype).kind != "f":
        low, high = {"uint8": (0, 256), "int16": (-1024, 3072), "uint16": (0, 50257)}[dtype]
        return rng.integers(low, high, shape, dtype=dtype)
    values = rng.random(shape, dtype=np.float32)
    values *= 40
    values -= 30
    return values.astype(dtype, copy=False)


def warm(folder: Path) -> None:
    """Bring every file under `folder` into the page cache, and leave none waiting to be written."""
    for path in sorted(folder.rglob("*")):
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_SEQUENTIAL)
                touch_pages(np.memmap(file, np.uint8, "r"))


def touch_pages(array: np.ndarray) -> None:
    """Read a byte of each page, so that the pages are cached and mapped."""
    array.reshape(-1).view(np.uint8)[:: mmap.PAGESIZE].max()
