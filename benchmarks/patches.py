"""Measure live patches against a bare copy, stored patches and other samplers, cold and at scale."""

from __future__ import annotations

import argparse
import itertools
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
import torch
from harness import options
from harness.crop_limit import METHODS, CropLimit
from harness.duel import wait_until_idle
from harness.patch_peers import PEERS
from harness.runner import cpu_count

import fastshard as fs
from fastshard._system.page_cache import evict

GIB = 2**30
MIB = 2**20
# A typical scene, in float32. The others differ by up to a tenth along each cut axis.
SCENES = {"1,000": (4, 1000, 1000), "10,000": (4, 3000, 10_000), "300^3": (1, 300, 300, 300)}


class Case(NamedTuple):
    scenes: str
    size: tuple[int, ...]
    batch: int

    @property
    def shape(self) -> tuple[int, ...]:
        return SCENES[self.scenes][0], *self.size

    @property
    def bytes(self) -> int:
        return 4 * math.prod(self.shape)

    def __str__(self) -> str:
        return f"{'x'.join(map(str, self.shape))} of {self.scenes}"


CASES = [
    *(
        Case(scenes, (side, side), batch)
        for scenes in ("1,000", "10,000")
        for side, batch in ((64, 256), (256, 16))
    ),
    Case("300^3", (128, 128, 128), 2),
]


def scene_files(work: Path, name: str, gib: float) -> list[Path]:
    """Made on first use."""
    folder, (channels, *sides) = work / name, SCENES[name]
    if gib < 1 and len(sides) == 2:
        sides[0] = max(300, int(sides[0] * gib))
    count = max(1, round(gib * GIB / (4 * channels * math.prod(sides))))
    paths = [folder / f"{number}.npy" for number in range(count)]
    if not folder.exists():
        folder.mkdir()
        rng = np.random.default_rng(0)
        for path in paths:
            shape = [int(side * rng.uniform(0.9, 1.1)) for side in sides]
            np.save(path, rng.random((channels, *shape), np.float32))
        os.sync()
    return paths


def open_scenes(paths: list[Path], patches: fs.Patches | fs.Tiles, fields=None, **reading) -> fs.Dataset:
    return fs.Dataset(paths, fields, sample_axis=None, patches=patches, **reading)


def endless(dataset: fs.Dataset, batch: int) -> Iterator[torch.Tensor]:
    loader = fs.DataLoader(dataset, batch, shuffle=True, seed=0, drop_last=True)
    try:
        while True:
            yield from loader
    finally:
        loader.close()


def rate(batches: Iterator[torch.Tensor], seconds: float, skip: int = 8) -> float:
    """Patches per second. What was prefetched while others ran does not count."""
    for _ in range(skip):
        next(batches)
    samples, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        samples += sum(len(next(batches)) for _ in range(cpu_count()))
    return samples / elapsed


def box(scenes: list[np.ndarray], place: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return scenes[place[0]][(slice(None), *(slice(at, at + side) for at, side in zip(place[1:], size)))]


def warm_batches(paths: list[Path], case: Case, args) -> Iterator[torch.Tensor]:
    """With its values checked, and the scenes' pages mapped."""
    scenes, patches = [np.load(path, mmap_mode="r") for path in paths], fs.Patches(case.size, 10**7)
    checked = open_scenes(paths, patches, (fs.Field(), fs.Info("place")))
    for patch, place in zip(*next(iter(fs.DataLoader(checked, case.batch, shuffle=True)))):
        np.testing.assert_array_equal(patch, box(scenes, place.numpy(), case.size))
    batches = endless(open_scenes(paths, patches), case.batch)
    for _ in range(math.ceil(6 * args.gib * GIB / case.bytes / case.batch)):
        next(batches)
    return batches


def limit(work: Path, args) -> None:
    print(
        "| Patches | Patches/s | To a bare crop copy | Range | To stored patches | Range |\n|-|-:|-:|-|-:|-|"
    )
    for case in CASES:
        paths = scene_files(work, case.scenes, args.gib)
        scenes = [np.load(path, mmap_mode="r") for path in paths]
        count = max(2 * case.batch, int(args.gib * GIB / case.bytes))
        listing = fs.DataLoader(
            open_scenes(paths, fs.Patches(case.size, 10**7), fs.Info("place")), 16 * count, True
        )
        places = next(iter(listing)).numpy()
        listing.close()
        bare = CropLimit(scenes, places, case.shape, case.batch, work)
        np.save(work / "stored.npy", np.stack([box(scenes, place, case.size) for place in places[:count]]))
        os.sync()
        live, stored = warm_batches(paths, case, args), endless(fs.Dataset(work / "stored.npy"), case.batch)
        rate(stored, 0.01, skip=count // case.batch)
        ours, theirs, surveys = [], [], []
        for _ in range(args.rounds):
            for rates, batches in (ours, live), (theirs, stored):
                rates.append(rate(batches, args.seconds))
                wait_until_idle()
            surveys.append([bare.run(cpu_count(), method, args.seconds / 2) for method in METHODS])
        live.close()
        stored.close()
        (work / "stored.npy").unlink()
        ratios = [np.divide(ours, other) for other in (max(zip(*surveys), key=median), theirs)]
        cells = " | ".join(f"{median(each):.2f} | {min(each):.2f}-{max(each):.2f}" for each in ratios)
        print(f"| {case} | {median(ours):,.0f} | {cells} |", flush=True)


def peers(work: Path, args) -> None:
    print("fastshard's rate as a multiple of each peer's, at the best number of workers (in brackets).\n")
    print(f"| Patches | Patches/s | {' | '.join(PEERS)} |\n|-|-:|{'-:|' * len(PEERS)}")
    for case in CASES:
        paths = scene_files(work, case.scenes, args.gib)
        # torch wants arrays that it could write to. Nothing does, so they stay in the page cache.
        scenes = [np.asarray(np.load(path, mmap_mode="c")) for path in paths]
        live, ours, cells = warm_batches(paths, case, args), [], []
        for start, settings in PEERS.values():
            rates = {}
            try:
                for workers, setting in itertools.product((0, cpu_count()), settings):
                    wait_until_idle()
                    batches = start(scenes, case.size, case.batch, workers, **setting)
                    assert next(batches).shape == (case.batch, *case.shape)
                    rate(batches, 4 * args.seconds, skip=0)  # Each worker maps the pages anew.
                    rates[rate(batches, 4 * args.seconds, skip=0)] = workers
                    del batches
            except ModuleNotFoundError as error:
                cells.append(f"needs {error.name}")
                continue
            ours.append(median(rate(live, args.seconds) for _ in range(3)))
            cells.append(f"{ours[-1] / max(rates):.1f} ({rates[max(rates)]})")
        live.close()
        print(f"| {case} | {median(ours):,.0f} | {' | '.join(cells)} |", flush=True)


def counter(file: str, name: str) -> int:
    lines = Path("/proc/self", file).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def cold(work: Path, args) -> None:
    """Bytes asked for count in full, since the page cache would hide a second read of data this small."""
    memory = 768 * MIB
    print(f"Bytes are an epoch's, over the scenes'. Block shuffle, pread, memory={memory // MIB}MiB.\n")
    print(
        "| Patches | Cut | block_size | Bytes asked for | Bytes from disk | Private MiB | Scenes in a batch |"
    )
    print("|-|-|-:|-:|-:|-:|-:|")
    for case in CASES:
        paths = scene_files(work, case.scenes, args.gib)
        total, block = sum(path.stat().st_size for path in paths), 256 * MIB // case.bytes
        once = math.ceil(total / case.bytes)
        cuts = {
            "Tiles": fs.Tiles(case.size),
            "Patches, covering once": fs.Patches(case.size, once),
            "Patches, covering 4 times": fs.Patches(case.size, 4 * once),
        }
        for name, patches in cuts.items():
            dataset = open_scenes(paths, patches, (fs.Field(), fs.Info("place")), io="pread")
            # A block holds the same part of the scenes, however densely that is cut.
            size = block * max(1, round(len(dataset) / once))
            for path in paths:
                evict(str(path))
            disk, private = counter("io", "read_bytes"), counter("status", "RssAnon")
            loader = fs.DataLoader(dataset, case.batch, shuffle=True, seed=0, block_size=size, memory=memory)
            mixed, peak, totals = [], 0, []
            # A loader reads on into the next epoch, so one epoch's bytes lie between the ends of two.
            for _ in range(2):
                for _, place in loader:
                    mixed.append(len(set(place[:, 0].tolist())))
                    peak = max(peak, counter("status", "RssAnon") - private)
                wait_until_idle()
                totals.append(counter("io", "rchar"))
            loader.close()
            asked, fetched = totals[1] - totals[0], counter("io", "read_bytes") - disk
            print(
                f"| {case} | {name} | {size:,} | {asked / total:.2f} | {fetched / total:.2f} "
                f"| {peak / 1024:.0f} | {median(mixed):.0f} of {len(paths)} |",
                flush=True,
            )


def scale(work: Path, args) -> None:
    files = max(100, int(100_000 * min(args.gib, 1)))
    for name, varied in ("rows", 0), ("scenes", 1):
        (work / name).mkdir()
        for number in range(files):
            np.save(work / name / f"{number}.npy", np.zeros((16, 16 + varied * (number % 7)), np.uint8))
    np.lib.format.open_memmap(work / "billion.npy", "w+", np.uint8, (10**9, 8, 8))
    np.save(work / "scene.npy", np.zeros((1000, 1000), np.uint8))

    def first_batch(dataset: fs.Dataset) -> None:
        loader = fs.DataLoader(dataset, 256, shuffle=True)
        next(iter(loader))
        loader.close()

    billion = fs.Patches(8, 10**9)
    trials = {
        f"Opening {files:,} files": (
            lambda: fs.Dataset(work / "rows", sample_axis=None),
            lambda: fs.Dataset(work / "scenes", sample_axis=None, patches=billion),
        ),
        "The first batch of 10^9": (
            lambda: first_batch(fs.Dataset(work / "billion.npy")),
            lambda: first_batch(open_scenes([work / "scene.npy"], billion)),
        ),
    }
    print("| Step | Rows, s | Patches, s | Ratio |\n|-|-:|-:|-:|")
    for name, actions in trials.items():
        seconds: tuple[list[float], ...] = ([], [])
        for _, (times, action) in itertools.product(range(3), zip(seconds, actions)):
            start = time.perf_counter()
            action()
            times.append(time.perf_counter() - start)
        rows, patches = map(median, seconds)
        print(f"| {name} | {rows:.3f} | {patches:.3f} | {patches / rows:.2f} |", flush=True)


def scan(work: Path, args) -> None:
    print("| Patches | Scan, million positions/s | Opening again from the cache, s |\n|-|-:|-:|")
    os.environ["FASTSHARD_CACHE"] = str(work / "cache")
    for case in CASES:
        paths = scene_files(work, case.scenes, args.gib)
        masks = [path.with_suffix(".mask") for path in paths]
        for path, mask in zip(paths, masks):
            sides = np.load(path, mmap_mode="r").shape[1:]
            coarse = np.random.default_rng(0).choice(
                np.uint8([0, 0, 1, 2, 255]), [side // 20 + 1 for side in sides]
            )
            with mask.open("wb") as file:
                np.save(file, coarse[np.ix_(*(np.arange(side) // 20 for side in sides))])
        patches = fs.Patches(
            case.size, 1000, focus=fs.Focus(None, [1, 2]), avoid=fs.Avoid(None, [255], share=0.2)
        )
        seconds = []
        for _ in range(2):
            start = time.perf_counter()
            dataset = open_scenes(masks, patches, layout="DHW"[-len(case.size) :])
            seconds.append(time.perf_counter() - start)
        positions = sum(map(math.prod, dataset.scenes))
        print(f"| {case} | {positions / seconds[0] / 1e6:,.0f} | {seconds[1]:.3f} |", flush=True)


def main(argv: list[str] | None = None) -> None:
    parts = {part.__name__: part for part in (limit, peers, scan, cold, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--folder", help="where to put temporary data, on the disk to measure")
    parser.add_argument(
        "--gib", type=options.positive, default=1.0, help="size of each of three sets of scenes"
    )
    parser.add_argument("--rounds", type=options.count, default=5, help="turns that each side takes")
    parser.add_argument("--seconds", type=options.positive, default=0.15, help="length of a turn")
    options.run_parts(parser, parser.parse_args(argv), parts)


if __name__ == "__main__":
    main()
