"""Measure patches at a target spacing against MONAI, and bands of several resolutions against torchgeo."""

from __future__ import annotations

import argparse
import importlib.util
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import rasterio
import torch
from harness import options
from harness.duel import wait_until_idle
from harness.runner import cpu_count

import fastshard as fs

SPACING, PATCH, CROPS = (1.5, 1.5, 2.0), (96, 96, 96), 4  # SwinUNETR's for BTCV, which takes 4 of each scan.
METRES = {
    **dict.fromkeys(["B02", "B03", "B04", "B08"], 10),
    **dict.fromkeys(["B05", "B06", "B07", "B8A", "B11", "B12"], 20),
    **dict.fromkeys(["B01", "B09"], 60),
}
SIDE, BATCH = 264, 16


def rate(loader: Iterable[Any], shape: tuple[int, ...], seconds: float) -> float:
    """Samples a second, after a time of warming up that also uses up what was prefetched."""

    def batches() -> Iterator[Any]:
        while True:
            yield from loader

    wait_until_idle()
    endless = batches()
    for length in (seconds / 2, seconds):
        samples, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < length:
            for _ in range(cpu_count()):
                image = next(endless)["image"]
                assert image.shape[1:] == shape, image.shape
                samples += len(image)
    return samples / elapsed


def at_its_best(make: Callable[..., Iterable[Any]], shape: tuple[int, ...], seconds: float) -> float:
    """In the main process, or with a worker for each CPU."""
    settings = ({}, {"num_workers": cpu_count(), "persistent_workers": True})
    return max(rate(make(**each), shape, seconds) for each in settings)


def ours(
    dataset: fs.Dataset, batch: int, shape: tuple[int, ...], seconds: float, augment: Any = None
) -> float:
    loader = fs.DataLoader(dataset, batch, shuffle=True, drop_last=True, augment=augment)
    try:
        return rate(loader, shape, seconds)
    finally:
        loader.close()


def report(title: str, own: float, peers: dict[str, float]) -> None:
    print(f"| {title} | Patches/s | fastshard is |\n|-|-:|-:|\n| fastshard | {own:,.1f} | |")
    for name, theirs in peers.items():
        print(f"| {name} | {theirs:,.1f} | {own / theirs:.1f}x |", flush=True)


def write_scans(work: Path, count: int) -> dict[str, list[Path]]:
    """Of BTCV's size and spacing, and like those stored from right to left."""
    rng, files = np.random.default_rng(0), {"image": [], "label": []}
    for number in range(count):
        shape, pixel = (512, 512, 120 + 10 * (number % 4)), 0.7 + 0.03 * (number % 4)
        label = np.zeros(shape, np.uint8)
        label[150:350, 200:330, 30:90] = 1 + number % 13
        for name, values in (("image", rng.integers(-1000, 1000, shape, np.int16)), ("label", label)):
            files[name].append(work / f"{name}{number}.nii")
            nibabel.save(nibabel.Nifti1Image(values, np.diag([-pixel, pixel, 3, 1])), files[name][-1])
    return files


def scans(work: Path, args: argparse.Namespace) -> None:
    files, shape = write_scans(work, args.scans), (1, *PATCH)
    fields = {
        "image": fs.Field(["image"], clip=(-175, 250), mean=-175, std=425),
        "label": fs.Field(["label"]),
    }
    patches = fs.Patches(PATCH, 10**6, focus=fs.Focus("label", range(1, 14), share=0.5))
    dataset = fs.Dataset(files, fields, spacing=SPACING, orient="RAS", patches=patches)
    own = ours(dataset, CROPS, shape, args.seconds, fs.Augment(hflip=True, vflip=True, dflip=True))
    if importlib.util.find_spec("monai") is None:
        report("BTCV; MONAI is not installed", own, {})
        return
    from monai import data, transforms

    keys = list(files)
    fixed = [
        transforms.LoadImaged(keys, ensure_channel_first=True),
        transforms.Orientationd(keys, "RAS", labels=None),
        transforms.Spacingd(keys, SPACING, mode=("bilinear", "nearest"), dtype=np.float32),
        transforms.ScaleIntensityRanged("image", -175, 250, 0, 1, clip=True),
        transforms.EnsureTyped(keys, dtype=(torch.float32, torch.uint8), track_meta=False),
        transforms.FgBgToIndicesd("label"),
    ]
    indices = {"fg_indices_key": "label_fg_indices", "bg_indices_key": "label_bg_indices"}
    drawn = [
        transforms.RandCropByPosNegLabeld(keys, "label", PATCH, num_samples=CROPS, **indices),
        transforms.SelectItemsd(keys),
        *(transforms.RandFlipd(keys, 0.5, axis) for axis in range(3)),
    ]
    items, steps = [dict(zip(keys, pair)) for pair in zip(*files.values())], transforms.Compose(fixed + drawn)
    whole = fs.Dataset(files, fields, spacing=SPACING, orient="RAS")[0]["image"]
    np.testing.assert_allclose(whole, transforms.Compose(fixed)(items[0])["image"], atol=2e-3)

    def peer(dataset: Any) -> float:
        sampler = torch.utils.data.RandomSampler(dataset, replacement=True, num_samples=10**6)
        return at_its_best(
            lambda **each: data.DataLoader(dataset, sampler=sampler, **each), shape, args.seconds
        )

    peers = {"MONAI": peer(data.Dataset(items, steps))}
    cached = data.CacheDataset(items, steps, copy_cache=False, progress=False)
    report("BTCV", own, {**peers, "MONAI, cached in RAM": peer(cached)})


def write_bands(work: Path, side: int) -> dict[str, Path]:
    """As in Sentinel-2's cloud-optimised GeoTIFFs, but with smaller tiles, which suit all readers."""
    rng, files = np.random.default_rng(0), {}
    storage = {"tiled": True, "blockxsize": 256, "blockysize": 256, "compress": "deflate", "predictor": 2}
    for band, metres in METRES.items():
        size, files[band] = side * 10 // metres, work / f"T33UUP_20220414T110751_{band}_{metres}m.tif"
        place = {"crs": "EPSG:32633", "transform": rasterio.Affine(metres, 0, 300_000, 0, -metres, 5_400_000)}
        with rasterio.open(
            files[band], "w", "GTiff", size, size, 1, dtype="uint16", **place, **storage
        ) as file:
            file.write(rng.integers(1000, 1200, (1, size, size), np.uint16))
    return files


def bands(work: Path, args: argparse.Namespace) -> None:
    files, shape = write_bands(work, 6 * (args.side // 6)), (len(METRES), SIDE, SIDE)
    fields = {"image": fs.Field(list(files), dtype="float32", resample="linear")}
    own = ours(
        fs.Dataset(files, fields, grid="B04", patches=fs.Patches(SIDE, 10**6)), BATCH, shape, args.seconds
    )
    if importlib.util.find_spec("torchgeo") is None:
        report("Sentinel-2; torchgeo is not installed", own, {})
        return
    from torchgeo import datasets, samplers

    class Bands(datasets.RasterDataset):
        """Its Sentinel2 finds only the files of one resolution."""

        filename_glob, filename_regex = "T*_B04_*.tif", r"T.*_(?P<date>\d{8}T\d{6})_(?P<band>B.._\d\dm)"
        date_format, separate_files = "%Y%m%dT%H%M%S", True
        all_bands = tuple(f"{band}_{metres}m" for band, metres in METRES.items())

    dataset = Bands(str(work), res=10)
    sampler = samplers.RandomGeoSampler(dataset, SIDE, 10**6)

    def make(**each: Any) -> Iterable[Any]:
        return torch.utils.data.DataLoader(
            dataset, 2, sampler=sampler, collate_fn=datasets.stack_samples, **each
        )

    report("Sentinel-2", own, {"torchgeo": at_its_best(make, shape, args.seconds)})


def main(argv: list[str] | None = None) -> None:
    parts = {part.__name__: part for part in (scans, bands)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--folder", help="where to put temporary data, on the disk to measure")
    parser.add_argument("--scans", type=options.count, default=4, help="of about 100 MB each")
    parser.add_argument("--side", type=options.count, default=5490, help="of the scene, in pixels of 10 m")
    parser.add_argument("--seconds", type=options.positive, default=4, help="length of each measurement")
    options.run_parts(parser, parser.parse_args(argv), parts)


if __name__ == "__main__":
    main()
