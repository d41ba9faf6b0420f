"""Opens and reads files with a few bytes changed, which must work or raise ValueError, and soon.

python tests/damaged_files.py FOLDER SECONDS   # The file that failed stays in FOLDER.
"""

import contextlib
import itertools
import struct
import sys
import time
from pathlib import Path

import blosc2
import numpy as np
import xarray as xr
import zarr
from safetensors.numpy import save_file

import fastshard as fs


def write_files(folder):
    """Of the formats whose metadata fastshard parses itself: each source, and the file to damage."""
    values = np.arange(240, dtype="i2").reshape(4, 6, 10) // 7
    data = xr.Dataset({"v": (("t", "y", "x"), values, {"scale_factor": 0.5}), "w": ("t", np.ones(4))})
    data.to_netcdf(folder / "a.nc", format="NETCDF3_64BIT", unlimited_dims="t")
    blosc2.asarray(values, chunks=(2, 6, 10), blocks=(1, 6, 10), urlpath=str(folder / "a.b2nd"), mode="w")
    save_file({"v": values}, folder / "a.safetensors")
    values.tofile(folder / "a.bin")
    (folder / "a.idx").write_bytes(struct.pack("<9sQBQQiq2q", b"MMIDIDX", 1, 3, 1, 2, values.size, 0, 0, 1))
    options = {"data": values, "chunks": (2, 6, 5), "overwrite": True}
    zarr.create_array(folder / "2.zarr", zarr_format=2, **options)
    zarr.create_array(folder / "3.zarr", shards=values.shape, **options)
    names = [
        "a.nc",
        "a.b2nd",
        "a.safetensors",
        "a.idx",
        "2.zarr/.zarray",
        "3.zarr/zarr.json",
        "3.zarr/c/0/0/0",
    ]
    return [(folder / name.split("/")[0], folder / name) for name in names]


def survives(source, file, seed):
    """Returns whether it could still be read."""
    rng, whole = np.random.default_rng(seed), file.read_bytes()
    data = bytearray(whole[: rng.integers(1, len(whole))] if seed % 10 == 0 else whole)
    for at in rng.integers(len(data), size=rng.integers(1, 4)):
        data[at] = rng.choice([0, 1, 255, rng.integers(256), rng.integers(ord("0"), ord("9") + 1)])
    file.write_bytes(data)
    read = False
    with contextlib.suppress(ValueError):
        dataset = fs.Dataset(source)
        if all(np.prod(shape, dtype=float) < 1e6 for _, shape in dataset._samples.types):
            read = type(dataset[0]) is type(dataset[-1])
    file.write_bytes(whole)
    return read


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    files, end = write_files(Path(sys.argv[1])), time.monotonic() + float(sys.argv[2])
    seeds = itertools.takewhile(lambda _: time.monotonic() < end, itertools.count(time.time_ns()))
    outcomes = [survives(*files[seed % len(files)], seed) for seed in seeds]
    print(f"{len(outcomes):,} damaged files, of which {sum(outcomes):,} were read and the others refused")
