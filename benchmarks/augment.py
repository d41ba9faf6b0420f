"""Warps, resized crops, jitter and value transforms against a bare crop copy and other libraries.

Every contender reads the same mapped files on one thread, and delivers normalised float32. Figures are CPU
time, as medians of alternating rounds. Peers that are not installed are left out:

    pip install opencv-python-headless torchvision monai batchgeneratorsv2 blosc2 nvidia-dali-cuda120 ffcv
"""

import argparse
import itertools
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from harness.options import count, positive
from harness.warp_limit import TILES, WarpLimit
from peers import augmentation as peers

import fastshard as fs

NORMAL = {"mean": peers.MEAN, "std": peers.STD}
NNUNET = fs.Augment(
    hflip=True,
    vflip=True,
    dflip=True,
    rotate=[fs.Range(-30, 30, chance=0.2)] * 3,
    scale=fs.Range(0.7, 1.4, chance=0.2),
    jitter=fs.Jitter(
        noise=fs.Range(0, 0.1, chance=0.1),
        blur=fs.Range(0.5, 1, chance=0.1),
        brightness=fs.Range(0.75, 1.25, chance=0.15),
        contrast=fs.Range(0.75, 1.25, chance=0.15),
        coarsen=fs.Range(0.5, 1, chance=0.125),
        gamma=fs.Range(0.7, 1.5, chance=0.4),  # As much work as its two gammas, of 0.1 and 0.3.
    ),
)


def ours(dataset, batch_size, augment):
    """Like each peer, a generator that does some work and yields how many samples that was."""
    loader = fs.DataLoader(dataset, batch_size, shuffle=True, augment=augment, num_workers=0)
    for epoch in itertools.count():
        loader.set_epoch(epoch)
        yield sum(len(batch[0]) for batch in loader)


def save(path, rows, make_row):
    first = make_row()
    array = np.lib.format.open_memmap(path, "w+", first.dtype, (max(2, round(rows)), *first.shape))
    array[:] = first
    array.flush()
    return path


def noise(*shape):
    return lambda: np.random.default_rng(0).random(shape, np.float32)


def organs(labels, side):
    """Balls of each label, which together fill a good part of the volume."""
    rng, grid = np.random.default_rng(0), np.ogrid[:side, :side, :side]
    mask = np.zeros((1, side, side, side), np.int8)
    for label in range(1, labels):
        centre = rng.uniform(0.3, 0.7, 3) * side
        mask[0, sum((axis - at) ** 2 for axis, at in zip(grid, centre)) < (side / 7) ** 2] = label
    return lambda: mask


def affine_2d(folder, size):
    path = save(folder / "scenes.npy", 64 * size, noise(4, 1024, 1024))
    data = fs.Dataset(path, [fs.Field(**NORMAL)])
    scenes = np.load(path, mmap_mode="r")
    scenes[..., 0].max()  # Maps every page.
    bare = WarpLimit(scenes, peers.MEAN, peers.STD, folder)
    return {
        "fastshard": ours(data, 16, fs.Augment(crop=256, rotate=180, scale=(0.7, 1.4))),
        "Crop copy": ours(data, 16, fs.Augment(crop=256)),
        **{f"A bare program, in tiles of {tile}": bare.batches(tile) for tile in TILES},
        "OpenCV": peers.opencv_affine(path),
        "`grid_sample`": peers.grid_sample_affine_2d(path),
        "torchvision": peers.torchvision_affine(path),
    }


def resized_crop(folder, size):
    path = save(folder / "photos.npy", 1024 * size, lambda: (noise(375, 500, 3)() * 256).astype(np.uint8))
    data = fs.Dataset(path, [fs.Field(**NORMAL, to_layout="CHW")], layout="HWC")
    return {
        "fastshard": ours(data, 32, fs.Augment(crop=224, area=(0.08, 1), hflip=True)),
        "Crop copy": ours(data, 32, fs.Augment(crop=224, hflip=True)),
        "OpenCV, without antialiasing": peers.opencv_resized_crop(path),
        "torchvision": peers.torchvision_resized_crop(path),
        "DALI (CPU)": peers.dali_resized_crop(path),
        "FFCV": peers.ffcv_resized_crop(path),
    }


def multi_crop(folder, size):
    path = save(folder / "photos.npy", 256 * size, lambda: (noise(375, 500, 3)() * 256).astype(np.uint8))
    fields = [fs.Field(**NORMAL, to_layout="CHW", jitter=True, view=view) for view in range(10)]
    color = fs.Color(brightness=0.4, contrast=0.4, saturation=0.2, hue=0.1, chance=0.8, grey=0.2)
    common = {"hflip": True, "color": color, "jitter": fs.Jitter(blur=fs.Range(0.1, 2, chance=0.5))}
    views = [fs.Augment(crop=side, area=area, **common) for side, area in peers.MULTI_CROP]
    return {
        "fastshard": ours(fs.Dataset(path, fields, layout="HWC"), 16, views),
        "torchvision, on tensors": peers.torchvision_multi_crop(path, pillow=False),
        "torchvision, with Pillow": peers.torchvision_multi_crop(path, pillow=True),
    }


def volumes(folder, size, labels):
    return {
        "image": save(folder / "image.npy", 8 * size, noise(1, 300, 300, 300)),
        "mask": save(folder / "mask.npy", 8 * size, organs(labels, 300)),
    }


def affine_3d(folder, size):
    paths = volumes(folder, size, 15)
    data = fs.Dataset(paths, [fs.Field("image", **NORMAL), fs.Field("mask")])
    return {
        "fastshard": ours(data, 2, fs.Augment(crop=(128,) * 3, rotate=[30] * 3, scale=(0.7, 1.4))),
        "Crop copy": ours(data, 2, fs.Augment(crop=(128,) * 3)),
        "`grid_sample`": peers.grid_sample_affine(paths),
        "MONAI": peers.monai_affine(paths),
    }


def nnunet(labels, *, compressed=False):
    def job(folder, size):
        paths = volumes(folder, size / 2, labels)
        paths = peers.to_blosc2(paths) if compressed else paths
        mask = fs.Field("mask", resample="vote", pad=-1, remap={-1: 0}, dtype="int16")
        focus = fs.Focus("mask", list(range(1, labels)))
        patches = fs.Patches((128,) * 3, count=max(2, round(50 * size)), focus=focus)
        data = fs.Dataset(paths, [fs.Field("image", jitter=True), mask], patches=patches)
        return {"fastshard": ours(data, 2, NNUNET), "batchgeneratorsv2": peers.nnunet(paths, size)}

    return job


def radar(folder, size):
    patch = noise(4, 64, 64)()
    patch[:, :3] = -9999
    path = save(folder / "radar.npy", 8192 * size, lambda: patch)
    decibels = fs.Field(nodata=-9999, fill_nan=1e-3, log="db", clip=(-30, 5), **NORMAL)
    return {
        "fastshard": ours(fs.Dataset(path, [decibels]), 256, "d4"),
        "Without them": ours(fs.Dataset(path, [fs.Field(**NORMAL)]), 256, "d4"),
    }


JOBS = {
    "affine-2d": ("2-D affine, 4x256x256", affine_2d),
    "resized-crop": ("Resized crop of uint8 to 3x224x224", resized_crop),
    "multi-crop": ("DINO's ten views, with colour and blur", multi_crop),
    "affine-3d": ("3-D affine, 128^3, with a mask", affine_3d),
    "nnunet-2": ("nnU-Net's training pipeline, 2 labels", nnunet(2)),
    "nnunet-15": ("nnU-Net's training pipeline, 15 labels", nnunet(15)),
    "nnunet-b2nd": ("nnU-Net's training pipeline, 2 labels, from `.b2nd`", nnunet(2, compressed=True)),
    "radar": ('Radar with `nodata`, `log="db"` and `clip`', radar),
}


def cost(work, seconds):
    """CPU seconds a sample."""
    start, samples = time.process_time(), 0
    while samples == 0 or time.process_time() - start < seconds:
        samples += next(work)
    return (time.process_time() - start) / samples


def compare(title, contenders, rounds, seconds):
    costs = {}
    for name, work in contenders.items():
        try:
            next(work)  # Imports, compiles and maps pages.
            costs[name] = []
        except ImportError as error:
            print(f"| {title} | {name} | needs {error.name} | |")
    for _, name in itertools.product(range(rounds), costs):
        costs[name].append(cost(contenders[name], seconds))
    # Rounds of a pipeline whose steps are rare differ by design, so there it is their mean that counts.
    average = statistics.mean if "batchgeneratorsv2" in contenders else statistics.median
    for name, each in costs.items():
        ratio = average(each) / average(costs["fastshard"])
        relation = f"{ratio:.1f}x as fast" if ratio >= 1 else f"{1 / ratio:.2f}x its time"
        print(
            f"| {title} | {name} | {average(each) * 1e3:.3g} | {'' if ratio == 1 else relation} |", flush=True
        )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)}; all by default")
    parser.add_argument("--scale", type=positive, default=1.0, help="multiplies the size of the data")
    parser.add_argument("--rounds", type=count, default=5)
    parser.add_argument(
        "--seconds", type=positive, default=0.4, help="of each contender in a round, at least"
    )
    parser.add_argument("--work", type=Path, help="a folder for up to 1.2 GB of data")
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(JOBS):
        parser.error(f"no such job: {', '.join(sorted(unknown))}")
    torch.set_num_threads(1)
    print("| Job | Contender | CPU ms a sample | fastshard is, or takes |\n|-|-|-:|-|")
    for title, job in (JOBS[name] for name in args.jobs or JOBS):
        with tempfile.TemporaryDirectory(dir=args.work) as folder:
            try:
                compare(title, job(Path(folder), args.scale), args.rounds, args.seconds)
            except ImportError as error:
                print(f"| {title} | | needs {error.name} | |")


if __name__ == "__main__":
    main()
