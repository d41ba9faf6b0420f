"""Members of archives and HDF5 groups: their rate, and the time to open them.

python benchmarks/archives.py [rate] [opening] [groups]

Rates are of shuffled epochs from the page cache, each contender at the best of its settings, in turns.
`rate` leaves WebDataset out if it is not installed, and `groups` needs h5py.
"""

import argparse
import importlib.util
import io
import os
import tarfile
import tempfile
import time
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import torch

import fastshard as fs

CPUS = len(os.sched_getaffinity(0))
BATCH = 256
SHARD_SAMPLES = 2000


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def write_tar(path, members):
    """tarfile itself would take minutes for millions."""
    blank = bytearray(tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT))
    blank[124:135], blank[148:156] = bytes(11), b" " * 8
    base = sum(blank)
    with open(path, "wb") as file:
        for name, data in members:
            header, name, size = blank.copy(), name.encode(), b"%011o" % len(data)
            header[: len(name)], header[124:135] = name, size
            header[148:155] = b"%06o\0" % (base + sum(name) + sum(size))
            file.write(header + data + bytes(-len(data) % 512))
        file.write(bytes(1024))


def timed(action):
    start = time.perf_counter()
    result = action()
    return time.perf_counter() - start, result


def rate_of(loader, count, seconds):
    """After one epoch, which must deliver every sample: each holds its own number."""
    found = torch.cat([batch.flatten(1)[:, 0].clone() for batch in loader])
    assert found.sort().values.tolist() == list(range(count))
    start, samples = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        samples += sum(map(len, loader))
    return samples / (time.perf_counter() - start)


def decode(sample):
    """Several times as fast as WebDataset's own decoder, since it skips the header."""
    return np.frombuffer(sample["npy"], np.float32, offset=128)


def webdataset_loaders(folder):
    import webdataset

    for workers in sorted({0, CPUS}):
        shards = webdataset.WebDataset(
            sorted(map(str, folder.glob("*.tar"))), shardshuffle=100, empty_check=False
        )
        batches = shards.shuffle(1000).map(decode).batched(BATCH, collation_fn=np.stack)
        yield torch.utils.data.DataLoader(batches, None, num_workers=workers, persistent_workers=workers > 0)


def our_loaders(source):
    for way in ("mmap", "pread"):
        with closing(
            fs.DataLoader(fs.Dataset(source, sample_axis=None, io=way), BATCH, shuffle=True)
        ) as loader:
            yield loader


def rate(folder, args):
    has_peer = importlib.util.find_spec("webdataset") is not None
    print("| Sample | Loose files/s | Tar | Zip | WebDataset | Tar / loose | Tar / WebDataset |")
    print("|-|-:|-:|-:|-:|-:|-:|")
    for label, elements, jitter in (
        ("4 KiB", 1024, 0),
        ("32 KiB", 8192, 0),
        ("32 KiB, unevenly spaced", 8192, 4096),
    ):
        with tempfile.TemporaryDirectory(dir=folder) as name:
            own, count = Path(name), args.samples
            members = [(f"{n:07}.npy", npy(np.full(elements, n, np.float32))) for n in range(count)]
            with zipfile.ZipFile(own / "all.zip", "w") as archive:
                for member, data in members:
                    (own / member).write_bytes(data)
                    archive.writestr(member, data)
            for first in range(0, count, SHARD_SAMPLES):
                shard = []
                for at, (member, data) in enumerate(members[first : first + SHARD_SAMPLES]):
                    shard += [
                        (member, data),
                        *[(member[:-3] + "txt", bytes(at * at * 331 % (jitter or 1)))] * bool(jitter),
                    ]
                write_tar(own / f"{first:07}.tar", shard)
            contenders = [
                lambda at=f"{own}/{each}": our_loaders(at) for each in ("*.npy", "*.tar/*.npy", "*.zip")
            ]
            contenders += [lambda own=own: webdataset_loaders(own)] * has_peer
            turns = [
                [max(rate_of(loader, count, args.seconds) for loader in make()) for make in contenders]
                for _ in range(args.turns)
            ]
        loose, tar, zipped, *peer = np.median(turns, axis=0)
        theirs, ratio = (f"{peer[0]:,.0f}", f"{tar / peer[0]:.1f}") if peer else ("not installed", "")
        print(
            f"| {label} | {loose:,.0f} | {tar:,.0f} | {zipped:,.0f} | {theirs} | {tar / loose:.2f} | "
            f"{ratio} |"
        )


def opening(folder, args):
    print("| Members | First opening | Once indexed | To the first batch |\n|-|-:|-:|-:|")
    arrays = [npy(np.zeros(size, "u1")) for size in range(1, 300)]
    cases = {
        "equal arrays": (lambda n: [(f"{n:09}.npy", arrays[7])], 1),
        "unequal arrays": (lambda n: [(f"{n:09}.npy", arrays[n * 31 % len(arrays)])], 1),
        "arrays and labels, paired": (
            lambda n: [(f"{n:09}.npy", arrays[7]), (f"{n:09}.cls", b"%d" % (n % 1000))],
            2,
        ),
    }
    for label, (members_of, each) in cases.items():
        with tempfile.TemporaryDirectory(dir=folder) as own:
            count = args.members // each
            for first in range(0, count, 10_000):
                numbers = range(first, min(first + 10_000, count))
                write_tar(f"{own}/{first:09}.tar", (member for n in numbers for member in members_of(n)))
            first, again = (timed(lambda own=own: len(fs.Dataset(own, sample_axis=None))) for _ in range(2))
            assert first[1] == again[1] == count

            def first_batch(own=own, label=label):
                batching = fs.Padded() if label == "unequal arrays" else None
                with closing(
                    fs.DataLoader(fs.Dataset(own, sample_axis=None), BATCH, True, batching=batching)
                ) as loader:
                    next(iter(loader))

            print(
                f"| {args.members:,} {label} | {first[0]:.2f} s | {again[0]:.2f} s | "
                f"{timed(first_batch)[0]:.2f} s |"
            )


def groups(folder, args):
    import h5py

    def look_up(path):
        with h5py.File(path) as file:
            return [demo[key].shape for demo in file["data"].values() for key in keys]

    def visit(path):
        found = []
        with h5py.File(path) as file:
            file.visititems(lambda _, item: found.append(getattr(item, "shape", None)))

    keys = ("actions", "obs/state")
    os.environ["FASTSHARD_CACHE"] = ""
    print("| Groups | Storage | fastshard, uncached | h5py's walk | Ratio |\n|-:|-|-:|-:|-:|")
    for count, compression in ((args.groups // 10, None), (args.groups, None), (args.groups // 10, "gzip")):
        with h5py.File(path := folder / "demos.hdf5", "w") as file:
            for n in range(count):
                for key in keys:
                    file.create_dataset(
                        f"data/demo_{n}/{key}", data=np.ones((5 + n % 20, 7)), compression=compression
                    )
        ways = (lambda at: len(fs.Dataset(f"{at}/data/demo_*", window=4)), look_up, visit)
        turns = [[timed(lambda way=way, at=path: way(at))[0] for way in ways] for _ in range(args.turns)]
        ours, *theirs = np.min(turns, axis=0)
        print(
            f"| {count:,} | {compression or 'contiguous'} | {ours:.2f} s | {min(theirs):.2f} s | "
            f"{ours / min(theirs):.2f} |"
        )


def main():
    parts = {part.__name__: part for part in (rate, opening, groups)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(parts))
    parser.add_argument("--samples", type=int, default=8000)
    parser.add_argument("--members", type=int, default=1_000_000)
    parser.add_argument("--groups", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=0.3)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--work", help="a folder with 2 GB of room")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"the parts are {', '.join(parts)}, not {', '.join(unknown)}")
    for name in args.parts:
        with tempfile.TemporaryDirectory(dir=args.work) as folder:
            os.environ["FASTSHARD_CACHE"] = f"{folder}/cache"
            parts[name](Path(folder), args)
        print()


if __name__ == "__main__":
    main()
