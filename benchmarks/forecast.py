"""Stacked forecasting pairs with a random lead, against NumPy and xarray datasets under torch's loader.

python benchmarks/forecast.py [FORMAT...] [--mib 512] [--grid 128 256] [--seconds 1.5] [--folder FOLDER]

A sample is two input frames and one target frame of eight variables, normalised, and two static fields.
The page cache is warm. Peers normalise in place, and each is shown at the best of its ways to index and its
numbers of workers. fastshard has too little memory to keep more than a few decoded chunks.
"""

import argparse
import itertools
import os
import tempfile
import time
import warnings
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
import xarray as xr

import fastshard as fs

CPUS = len(os.sched_getaffinity(0))
BATCH = 8
VARIABLES = ["t2m", "msl", "u10", "v10", "z500", "t850", "q700", "tcwv"]
STATIC = ["terrain", "land"]
LONGEST_LEAD = 12
MEAN, STD = np.arange(8, dtype=np.float32), np.arange(1, 9, dtype=np.float32)


def make_weather(mib, grid):
    rng = np.random.default_rng(0)
    frames = max((mib << 20) // (4 * len(VARIABLES) * grid[0] * grid[1]), LONGEST_LEAD + 2 + 2 * BATCH)
    smooth = rng.standard_normal((frames + len(VARIABLES), *grid), np.float32).cumsum(-1)
    data = xr.Dataset({name: (("time", "y", "x"), smooth[n:][:frames]) for n, name in enumerate(VARIABLES)})
    return data.assign({name: (("y", "x"), smooth[n]) for n, name in enumerate(STATIC)})


class Pairs(torch.utils.data.Dataset):
    """`open_reader` gives a function from frame numbers to each variable's frames, once in each worker."""

    def __init__(self, open_reader, weather):
        self.open_reader, self.read = open_reader, None
        self.length = weather.sizes["time"] - LONGEST_LEAD - 1
        self.static = weather[STATIC].to_array().to_numpy()

    def __len__(self):
        return self.length

    def pair(self, index, step):
        self.read = self.read or self.open_reader()
        frames = np.empty((3, len(VARIABLES), *self.static.shape[1:]), np.float32)
        for channel, variable in enumerate(self.read([index, index + 1, index + step])):
            for frame, stored in zip(frames[:, channel], variable):
                np.subtract(stored, MEAN[channel], out=frame)
                frame *= 1 / STD[channel]
        return frames[:2], frames[2], self.static, step, index

    def __getitem__(self, index):
        return self.pair(index, int(torch.randint(2, LONGEST_LEAD + 2, ())))


def npy(folder, weather):
    source = {name: folder / f"{name}.npy" for name in weather}
    for name, path in source.items():
        np.save(path, weather[name].to_numpy())

    def mapped():
        arrays = [np.asarray(np.load(source[name], mmap_mode="r")) for name in VARIABLES]
        return lambda times: ([array[each] for each in times] for array in arrays)

    return ".npy for each variable", source, "NumPy", [mapped]


def xarray_readers(path, **options):
    def reader(together):
        opened = xr.open_dataset(path, chunks=None, cache=False, **options)
        variables = [opened[name].variable for name in VARIABLES]
        if together:
            return lambda times: (variable[times].to_numpy() for variable in variables)
        return lambda times: ([variable[each].to_numpy() for each in times] for variable in variables)

    return [lambda: reader(False), lambda: reader(True)]


def netcdf(folder, weather):
    weather.to_netcdf(path := folder / "a.nc", encoding={name: {"_FillValue": None} for name in weather})
    return "NetCDF 4, uncompressed", path, "xarray", xarray_readers(path)


def zarr(folder, weather):
    encoding = {name: {"chunks": (1, *weather[name].shape[1:])} for name in VARIABLES}
    weather.to_zarr(path := folder / "a.zarr", encoding=encoding, zarr_format=2, consolidated=False)
    return (
        "Zarr, Blosc, a chunk a frame",
        path,
        "xarray",
        xarray_readers(path, engine="zarr", consolidated=False),
    )


def rate(loader, seconds, check):
    def batches():
        for epoch in itertools.count():
            if isinstance(loader, fs.DataLoader):
                loader.set_epoch(epoch)
            yield from loader

    stream = batches()
    check(next(stream))
    for duration in (seconds / 4, seconds):  # The first round maps the pages, and empties the queue.
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < duration:
            count += len(next(stream)[-1])
    return count / elapsed


def check_against(weather):
    arrays = [weather[name].to_numpy() for name in VARIABLES]
    reference = Pairs(lambda: lambda times: (array[times] for array in arrays), weather)

    def check(batch):
        for *found, step, index in zip(*batch):
            for ours, expected in zip(found, reference.pair(int(index), int(step))):
                np.testing.assert_allclose(ours, expected, rtol=1e-6)

    return check


def our_rate(source, weather, seconds):
    fields = [
        fs.Field(VARIABLES, steps=steps, mean=MEAN, std=STD)
        for steps in ([0, 1], fs.Range(2, LONGEST_LEAD + 1))
    ]
    fields += [fs.Field(STATIC, static=True), fs.Info("step"), fs.Index()]
    data = fs.Dataset(source, fields, window=LONGEST_LEAD + 2)
    memory = 10 * BATCH * sum(each.nbytes for each in data[0]) + (16 << 20)
    with closing(fs.DataLoader(data, BATCH, shuffle=True, num_workers=CPUS, memory=memory)) as loader:
        return rate(loader, seconds, check_against(weather))


def peer_rate(open_reader, workers, weather, seconds):
    data = Pairs(open_reader, weather)
    endless = torch.utils.data.RandomSampler(data, replacement=True, num_samples=10**9)
    loader = torch.utils.data.DataLoader(data, BATCH, sampler=endless, num_workers=workers)
    return rate(loader, seconds, check_against(weather))


def main():
    formats = {each.__name__: each for each in (npy, netcdf, zarr)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("formats", nargs="*", metavar="FORMAT", help=", ".join(formats))
    parser.add_argument("--mib", type=int, default=512)
    parser.add_argument("--grid", type=int, nargs=2, default=(128, 256))
    parser.add_argument("--seconds", type=float, default=1.5)
    parser.add_argument("--folder")
    args = parser.parse_args()
    if unknown := set(args.formats) - set(formats):
        parser.error(f"no format {min(unknown)}; choose from {', '.join(formats)}")
    warnings.simplefilter("ignore")
    weather = make_weather(args.mib, args.grid)
    print(f"Pairs per second of {args.grid[0]} x {args.grid[1]} frames, on {CPUS} CPUs\n")
    print("| Stored as | fastshard | Peer | Its best | Workers | Ratio |\n|-|-|-|-|-|-|")
    for name in args.formats or formats:
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            title, source, peer, readers = formats[name](Path(folder), weather)
            os.sync()
            theirs, workers = max(
                (peer_rate(reader, workers, weather, args.seconds), workers)
                for reader in readers
                for workers in (2 * CPUS, CPUS, 0)
            )
            ours = our_rate(source, weather, args.seconds)
        print(
            f"| {title} | {ours:,.0f} | {peer} | {theirs:,.0f} | {workers} | {ours / theirs:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
