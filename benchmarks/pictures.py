"""JPEG and PNG files under our loader and under its peers, by the CPU time of all their processes.

python benchmarks/pictures.py PHOTOGRAPHS [training] [masks] [opening] [--peers-python PYTHON]

PHOTOGRAPHS is a folder of large photographs, such as Debian's mate-backgrounds. Files like ImageNet's are cut
from them. It needs `pip install torchvision psutil`, takes spdl, nvidia-dali-cuda120 and ffcv if they are
installed, and names those that are not. Each measurement has a process of its own. Each side is tried at
each of its settings, the best then take turns, and a ratio is the median of those rounds.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from peers import pictures as peers
from PIL import Image

CPUS = len(os.sched_getaffinity(0))
# Or torch's loader would pay for fresh pages in each batch.
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_MAX_": "0"}
SIZES = [(500, 375)] * 5 + [(500, 333)] * 2 + [(375, 500), (333, 500), (640, 480)]  # ImageNet's commonest.


def photographs(folder):
    paths = sorted(path for path in Path(folder).rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    found = [Image.open(path).convert("RGB") for path in paths if path.stat().st_size > 300_000]
    if not found:
        sys.exit(f"{folder} holds no large JPEG files.")
    return found


def write_photos(sources, folder, count):
    """ImageNet's files average 110 KB, and most have no subsampling."""
    rng = np.random.default_rng(0)
    for number in range(count):
        source, (width, height) = sources[number % len(sources)], SIZES[rng.integers(len(SIZES))]
        zoom = min(source.width / width, source.height / height) * rng.uniform(0.5, 1)
        left, top = rng.uniform(0, (source.width - width * zoom, source.height - height * zoom))
        part = source.resize((width, height), box=(left, top, left + width * zoom, top + height * zoom))
        (folder / str(number % 10)).mkdir(parents=True, exist_ok=True)
        part.save(folder / str(number % 10) / f"{number}.jpg", quality=96, subsampling=0 if number % 4 else 2)


def write_masks(sources, folder, count):
    """Regions of 19 classes, of Cityscapes' size: half as grey levels, and half with a palette."""
    (folder / "0").mkdir(parents=True)
    for number in range(count):
        coarse = (
            sources[number % len(sources)].resize((96, 48)).rotate(number).resize((2048, 1024), Image.BICUBIC)
        )
        mask = Image.fromarray(np.asarray(coarse.convert("L")) // 14)
        if number % 2:
            mask.putpalette(bytes(range(256)) * 3)
        mask.save(folder / "0" / f"{number}.png")


def cpu_seconds():
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:4]) for each in (own, *own.children(recursive=True)))


def measure(name, folder, workers, seconds):
    """Samples for each second of CPU time, and for each of the clock's."""
    batches = getattr(peers, name)(Path(folder), int(workers))
    for duration in (float(seconds) / 2, float(seconds)):  # The first empties the queues.
        count, start, cpu = 0, time.perf_counter(), cpu_seconds()
        while (elapsed := time.perf_counter() - start) < duration or count == 0:
            count += len(next(batches)[0])
        found = count / (cpu_seconds() - cpu), count / elapsed
    print(json.dumps(found), flush=True)
    for child in psutil.Process().children(recursive=True):
        child.kill()
    os._exit(0)


def in_own_process(python, *arguments):
    command = [python, __file__, "--one", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ | KEEP_MEMORY)
    return json.loads(done.stdout.splitlines()[-1]) if done.returncode == 0 else done.stderr.splitlines()[-1]


def compare(names, folder, args):
    def run(name, workers):
        python = args.peers_python if name in ("ffcv", "spdl") else sys.executable
        return in_own_process(python, "measure", name, folder, workers, args.seconds)

    best = {}
    for name in names:
        tried = {
            workers: run(name, workers) for workers in sorted({1, CPUS, *peers.MORE_WORKERS.get(name, ())})
        }
        if isinstance(failure := tried[1], str):
            print(f"| {name} | absent: {failure} | | |")
        else:
            best[name] = max(tried, key=lambda workers: tried[workers][0])
    rounds = [{name: run(name, workers) for name, workers in best.items()} for _ in range(args.rounds)]
    for name, workers in best.items():
        rate = median(each[name][0] for each in rounds)
        ratio = median(each[names[0]][0] / each[name][0] for each in rounds)
        print(f"| {name} | {workers} | {rate:,.0f} | {ratio:.2f} |", flush=True)


def open_once(folder):
    import ctypes

    import fastshard as fs

    def resident():
        ctypes.CDLL(None).malloc_trim(0)
        return psutil.Process().memory_info().rss

    fs.Dataset(f"{folder}/n00000000")
    before, start = resident(), time.perf_counter()
    data = fs.Dataset(folder, (fs.Field(), fs.Info("folder")))
    next(
        iter(
            fs.DataLoader(
                data, 1, True, augment=fs.Augment(crop=8, area=(0.08, 1)), num_workers=0, memory="64MiB"
            )
        )
    )
    print(json.dumps([time.perf_counter() - start, (resident() - before) / len(data)]))


def opening(folder, files):
    """ImageNet's names. A folder's files are links to one, which spares the disk."""
    for label in range(max(files // 1280, 1)):
        (own := folder / f"n{label:08}").mkdir(parents=True)
        Image.new("RGB", (500, 375)).save(first := own / f"n{label:08}_0.JPEG")
        for number in range(1, 1280):
            os.link(first, own / f"n{label:08}_{number * 7}.JPEG")
    seconds, each = min(in_own_process(sys.executable, "open_once", folder) for _ in range(2))
    print(f"\n{files:,} files: {seconds:.1f} s to the first batch, and {each:.0f} bytes each")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photographs")
    parser.add_argument("parts", nargs="*", default=["training", "masks", "opening"])
    parser.add_argument(
        "--peers-python", default=sys.executable, help="for FFCV and SPDL, which need OpenCV and FFmpeg"
    )
    parser.add_argument("--pictures", type=int, default=1000)
    parser.add_argument("--files", type=int, default=1_280_000, help="for opening")
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    sources, head = (
        photographs(args.photographs),
        "| Loader | Threads or workers | Per CPU second | Ours to it |\n|-|-|-|-|",
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "training" in args.parts:
            write_photos(sources, folder / "photos", args.pictures)
            size = np.mean([path.stat().st_size for path in folder.glob("photos/*/*")])
            print(f"\nImageNet's training recipe, on files of {size / 1000:.0f} KB\n\n{head}")
            compare(
                ["fastshard", "pillow", "torchvision", "dali", "spdl", "ffcv", "fastshard_keeping"],
                folder / "photos",
                args,
            )
        if "masks" in args.parts:
            write_masks(sources, folder / "masks", 96)
            print(f"\nWhole masks of 2048x1024\n\n{head}")
            compare(["fastshard_masks", "pillow_masks"], folder / "masks", args)
        if "opening" in args.parts:
            opening(folder / "many", args.files)


if __name__ == "__main__":
    globals()[sys.argv[2]](*sys.argv[3:]) if sys.argv[1:2] == ["--one"] else main()
