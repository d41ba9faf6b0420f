"""What a selection by coordinate reads, and what it costs for each sample.

python benchmarks/selection.py [--steps 256] [--seconds 0.5] [--folder FOLDER]

The source has 13 levels of 121 x 240 in float32, and the page cache is warm. "read" is the bytes that one
epoch asks of the files, over those of the selected values or of the chunks that hold them, and "pages"
over those of the pages that hold them, since gaps under a page are read over. "CPU" is the time
for each sample, over that for a copy which holds only the selection, in the same chunks. xarray reads the
selection row by row, without dask. The last lines give the cost of a mean and std for each file.
"""

import argparse
import itertools
import tempfile
import time
import warnings
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import xarray as xr

import fastshard as fs

LEVELS = [50, 100, 150, 200, 250, 300, 400, 500, 600, 700, 850, 925, 1000]
CHUNK = (1, 1, 61, 120)
SELECTIONS = {
    "dates": {"time": slice("2000-01-09", "2000-01-24")},
    "one a day": {"time": slice(None, None, 4)},
    "2 levels": {"level": [500, 850]},
    "4 levels, listed": {"level": [850, 250, 500, 1000]},
    "region": {"lat": slice(75, 15), "lon": slice(0, 90)},
    "all three": {"time": slice("2000-01-09", None), "level": [500, 850], "lat": slice(90, 0)},
}
PAGE = 4096
FORMATS = ("contiguous.nc", "chunked.zarr")


def weather(steps):
    places = {
        "time": pd.date_range("2000", periods=steps, freq="6h"),
        "level": LEVELS,
        "lat": np.linspace(90, -90, 121),
        "lon": np.arange(240) * 1.5,
    }
    values = np.random.default_rng(0).random(tuple(map(len, places.values())), "f4")
    return xr.DataArray(values.round(2), places, list(places), "z")


def save(array, path):
    if path.suffix == ".nc":
        array.to_netcdf(path)
    else:
        chunks = tuple(map(min, CHUNK, array.shape))
        array.to_dataset().to_zarr(path, mode="w", zarr_format=2, encoding={"z": {"chunks": chunks}})
    return path


def needed_bytes(path, array, select):
    """Of the values or their chunks, and of their pages."""
    chosen = array.sel(select)
    indices = [array.indexes[name].get_indexer(chosen[name]) for name in array.dims]
    if path.suffix == ".nc":
        with h5py.File(path) as file:
            places = file["z"].id.get_offset() + 4 * np.ravel_multi_index(np.ix_(*indices), array.shape)
        return chosen.nbytes, PAGE * len(np.unique(places // PAGE))
    keys = itertools.product(*(set(own // each) for own, each in zip(indices, CHUNK)))
    return [sum((path / "z" / ".".join(map(str, key))).stat().st_size for key in keys)] * 2


def read_bytes(dataset):
    """Without what the loader has read ahead for the next epoch."""
    loader = fs.DataLoader(dataset, batch_size=8, shuffle=True)
    delivered = sum(batch.nbytes for batch in loader)
    return loader.stats().read_per_byte_delivered * delivered


def cpu_seconds(datasets, seconds, batch_size=8):
    """For each sample: the best of rounds that alternate."""
    best = [np.inf] * len(datasets)
    for _, (at, dataset) in itertools.product(range(3), enumerate(datasets)):
        count, start = 0, time.process_time()
        while time.process_time() - start < seconds / 3:  # A new loader has no chunks decoded.
            count += sum(map(len, fs.DataLoader(dataset, batch_size=batch_size, shuffle=True)))
        best[at] = min(best[at], (time.process_time() - start) / count)
    return best


def xarray_seconds(path, select):
    with xr.open_dataset(path, chunks=None, cache=False) as whole:
        chosen, start = whole.z.sel(select), time.process_time()
        rows = np.random.default_rng(0).permutation(len(chosen))[:16]
        for row in rows:
            chosen.variable[row].to_numpy()
        return (time.process_time() - start) / len(rows)


def selections(folder, steps, seconds):
    array = weather(steps)
    print(f"{'':15}{'':18}{'read':>6}{'pages':>6}{'CPU':>6}{'us':>8}{'xarray/ours':>13}")
    for name in FORMATS:
        path = save(array, folder / name)
        for label, select in SELECTIONS.items():
            copy = fs.Dataset(save(array.sel(select), folder / f"{label} {name}"), fs.Field("z"))
            dataset = fs.Dataset(path, fs.Field("z"), select=select)
            assert dataset[[0, -1]].equal(copy[[0, -1]])
            read = read_bytes(fs.Dataset(path, fs.Field("z"), select=select, io="pread"))
            ours, least = cpu_seconds([dataset, copy], seconds)
            exact, pages = needed_bytes(path, array, select)
            print(
                f"{name:15}{label:18}{read / exact:6.2f}{read / pages:6.2f}{ours / least:6.2f}"
                f"{ours * 1e6:8.0f}{xarray_seconds(path, select) / ours:13.1f}"
            )


def figures(folder, seconds):
    for side, files, rows in ((320, 16, 16), (32, 256, 32)):
        for number in range(files):
            with h5py.File(folder / f"{side}_{number}.h5", "w") as file:
                file["image"], file.attrs["max"] = np.ones((rows, side, side), "f4"), number + 2.0
        datasets = [fs.Dataset(folder / f"{side}_*.h5", fs.Field("image", std=std)) for std in ("@max", 2)]
        own, common = cpu_seconds(datasets, seconds, 64)
        print(
            f"std for each of {files} files, {side} x {side}: {own * 1e6:.1f} us, {own / common:.2f} of one "
            "for all"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--steps", type=int, default=256)
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--folder", type=Path)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        selections(Path(folder), args.steps, args.seconds)
        figures(Path(folder), args.seconds)


if __name__ == "__main__":
    main()
