"""The user's own code under our loader, against torch's loader, Grain and SPDL.

python benchmarks/workers.py [foreign] [map] [threads]

It needs `pip install albumentations grain spdl`, and leaves out what is not installed. Each side is tried
briefly at each of its settings. The best then take turns, and a ratio is the median of those rounds.
malloc is told to keep its memory, or torch's loader would pay for fresh pages in some runs and not in others.
"""

import argparse
import ctypes
import functools
import itertools
import os
import sys
import tempfile
import time
import warnings
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np
import torch

import fastshard as fs

CPUS = len(os.sched_getaffinity(0))
WORKERS = (0, 1, CPUS, 2 * CPUS)
BATCH = 32
_MALLOC = {-1: 1 << 30, -4: 0}  # M_TRIM_THRESHOLD and M_MMAP_MAX.


class Rows(torch.utils.data.Dataset):
    """It is long, so that no side pays for starting an epoch."""

    def __init__(self, rows, work):
        self.rows, self.work = rows, work

    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        return self.work(self.rows[index % len(self.rows)]), index


def mapped(folder, shape, dtype):
    path = folder / f"{'x'.join(map(str, shape))}.npy"
    np.save(path, np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8).astype(dtype))
    return path, np.asarray(np.load(path, "c"))


def rate(make, seconds):
    """Batches per second, once the workers have started and their queues are empty."""
    batches = make()
    next(batches)
    for duration in (seconds, seconds):
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < duration:
            next(batches)
            count += 1
    batches.close()
    return count / elapsed


def epochs(kind, dataset, size, **options):
    loader = kind(dataset, size, shuffle=True, **options)
    while True:
        yield from loader


def loaders(kind, dataset, size, workers=WORKERS, **options):
    settings = {f"{count} workers": {"num_workers": count} for count in workers}
    if kind is fs.DataLoader and workers == WORKERS:
        settings |= {f"{n} threads": {"num_workers": n, "worker_method": "thread"} for n in (1, CPUS)}
    return {
        name: functools.partial(epochs, kind, dataset, size, **own, **options)
        for name, own in settings.items()
    }


def compare(title, size, ours, peers, args):
    sides = [ours, *peers.values()]
    best = [max(side, key=lambda name: len(side) == 1 or rate(side[name], args.seconds)) for side in sides]
    rounds = [[rate(side[name], args.seconds) for side, name in zip(sides, best)] for _ in range(args.rounds)]
    own = median(each[0] for each in rounds) * size
    for at, peer in enumerate(peers, 1):
        ratio = median(each[0] / each[at] for each in rounds)
        print(f"| {title} | {own:,.0f}, {best[0]} | {peer}, {best[at]} | {ratio:.2f} |", flush=True)


def pictures():
    import albumentations as a
    import cv2

    cv2.setNumThreads(0)
    steps = [a.RandomResizedCrop((224, 224)), a.HorizontalFlip(), a.Normalize(), a.ToTensorV2()]
    return lambda row, pipeline=a.Compose(steps): pipeline(image=row)["image"]  # noqa: B008


def foreign(folder, args):
    cases = {
        "16 floats": (Rows(torch.rand(10_000, 16), lambda row: row), 64),
        "16 floats, in NumPy": (Rows(mapped(folder, (10_000, 16), "f4")[1], lambda row: row), 64),
        "Volumes of 128^3": (
            Rows(mapped(folder, (16, 128, 128, 128), "i2")[1], lambda row: row / np.float32(9)),
            2,
        ),
    }
    if find_spec("albumentations"):
        cases["Pictures, albumentations"] = Rows(mapped(folder, (512, 256, 256, 3), "u1")[1], pictures()), 32
    for title, (dataset, size) in cases.items():
        for workers in (WORKERS, [CPUS]):
            theirs = {"torch": loaders(torch.utils.data.DataLoader, dataset, size, workers)}
            compare(title, size, loaders(fs.DataLoader, dataset, size, workers), theirs, args)


def erase(image, rng):
    """A light step in place."""
    top, left = rng.integers(image.shape[1] - 16, size=2)
    image[:, top : top + 16, left : left + 16] = 0
    return image


def darken(image, rng):
    """A light step that makes a new array."""
    return image * rng.random(dtype=np.float32)


def by_hand(crop, step, row, rng):
    top, left, flip = rng.integers([row.shape[0] - crop + 1, row.shape[1] - crop + 1, 2])
    image = np.empty((3, crop, crop), np.float32)
    image[:] = row[top : top + crop, left : left + crop][:, :: 1 - 2 * flip].transpose(2, 0, 1)
    image -= 120
    image *= 1 / 60
    return step(image, rng)


class Stored:
    def __init__(self, path):
        self.path, self.count = path, len(np.load(path, "r"))

    def __len__(self):
        return self.count

    @functools.cached_property
    def rows(self):
        return np.asarray(np.load(self.path, "r"))

    def __getitem__(self, index):
        return self.rows[index]


def grain_batches(path, work, threads, workers):
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    data = grain.MapDataset.source(Stored(path)).seed(0).shuffle().repeat().random_map(work).batch(BATCH)
    data = data.to_iter_dataset(grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads))
    yield from data.mp_prefetch(grain.MultiprocessingOptions(workers))


def spdl_batches(rows, work, threads):
    from spdl.pipeline import PipelineBuilder

    def load(seed):
        rng = np.random.default_rng(seed)
        return torch.from_numpy(np.stack([work(rows[at], rng) for at in rng.integers(len(rows), size=BATCH)]))

    builder = PipelineBuilder().add_source(itertools.count()).pipe(load, concurrency=threads).add_sink(2)
    with (pipeline := builder.build(num_threads=threads)).auto_stop():
        yield from pipeline


def light_map(folder, args):
    path, rows = mapped(folder, (args.rows, 256, 256, 3), "u1")
    images = fs.Dataset(path, fs.Field(mean=120, std=60, to_layout="CHW"), layout="HWC")
    long = torch.utils.data.Subset(images, np.arange(1_000_000) % len(images))
    for crop, step in (224, erase), (128, erase), (224, darken), (128, darken):
        work = functools.partial(by_hand, crop, step)
        plain = Rows(rows, functools.partial(work, rng=np.random.default_rng()))
        peers = {"torch": loaders(torch.utils.data.DataLoader, plain, BATCH)}
        if find_spec("grain"):
            ways = (0, 0), (CPUS, 0), (0, CPUS)
            peers["Grain"] = {
                f"{t} threads, {w} workers": functools.partial(grain_batches, path, work, t, w)
                for t, w in ways
            }
        if find_spec("spdl"):
            peers["SPDL"] = {
                f"{n} threads": functools.partial(spdl_batches, rows, work, n) for n in WORKERS[1:]
            }
        ours = loaders(
            fs.DataLoader,
            long,
            BATCH,
            augment=fs.Augment(crop=crop, hflip=True),
            map=lambda x, rng, step=step: step(x.numpy(), rng),
        )
        compare(f"A crop of {crop}, then {step.__name__}", BATCH, ours, peers, args)


def count_up(sample, _):
    return sum(number * number for number in range(5000))


def threads(_, args):
    dataset, options = fs.Dataset(np.zeros((10**6, 4))), {"map": count_up, "worker_method": "thread"}
    many, one = (loaders(fs.DataLoader, dataset, BATCH, [count], **options) for count in (CPUS, 1))
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    compare(
        f"Pure Python in threads, {'with' if has_gil else 'no'} GIL", BATCH, many, {"fastshard": one}, args
    )


def main(arguments=None):
    parts = {"foreign": foreign, "map": light_map, "threads": threads}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--rows", type=int, default=4096, help="pictures to crop from")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--folder")
    args = parser.parse_args(arguments)
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no part {min(unknown)}; choose from {', '.join(parts)}")
    for option, value in _MALLOC.items() if arguments is None else ():
        ctypes.CDLL(None).mallopt(option, value)
    warnings.simplefilter("ignore")
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    print("| Work | fastshard's samples/s | Against | Ratio |\n|-|-|-|-:|")
    for name in args.parts or parts:
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            parts[name](Path(folder), args)


if __name__ == "__main__":
    main()
