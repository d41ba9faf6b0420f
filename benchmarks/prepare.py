"""Writer against a plain write, statistics against chunked NumPy, and a shuffle of ten times its memory.

python benchmarks/prepare.py FOLDER [--gib 2] [--only write statistics reshard]
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import fastshard as fs

ROWS = np.random.default_rng(0).standard_normal((256, 4, 64, 64), np.float32)  # 16 MiB.


def timed(work, *arguments):
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def plain_write(folder, batches):
    folder.mkdir()
    with open(folder / "plain", "wb", buffering=0) as file:
        for _ in range(batches):
            file.write(ROWS)
        os.fsync(file.fileno())


def write_shards(folder, batches):
    with fs.Writer(folder) as writer:
        for _ in range(batches):
            writer.append(ROWS)


def bench_write(folder, batches):
    seconds = {plain_write: [], write_shards: []}
    for work in [*seconds] * 3:
        seconds[work].append(timed(work, folder / "written", batches)[0])
        shutil.rmtree(folder / "written")
    plain, ours = (batches * ROWS.nbytes / 1e9 / np.median(times) for times in seconds.values())
    print(f"write: Writer {ours:.2f} GB/s, plain write and fsync {plain:.2f} GB/s, ratio {ours / plain:.2f}")


def numpy_statistics(folder, rows):
    """The quickest usual way, which neither skips NaN nor is stable: float64 sums and sums of squares."""
    count, total, squares, low, high = 0, 0, 0, np.inf, -np.inf
    for path in sorted(folder.glob("*.npy")):
        data = np.load(path, mmap_mode="r")
        for start in range(0, len(data), rows):
            chunk = np.asarray(data[start : start + rows])
            wide = chunk.astype(np.float64)
            count += chunk[:, 0].size
            total += wide.sum(axis=(0, 2, 3))
            squares += np.einsum("nchw,nchw->c", wide, wide)
            low, high = (
                np.minimum(low, chunk.min(axis=(0, 2, 3))),
                np.maximum(high, chunk.max(axis=(0, 2, 3))),
            )
    return total / count, np.sqrt(squares / count - (total / count) ** 2), low, high


def numpy_nan_statistics(folder, rows):
    """The same job as fastshard's: NaN is skipped, and each chunk's mean and variance are merged."""
    parts = []
    for path in sorted(folder.glob("*.npy")):
        data = np.load(path, mmap_mode="r")
        for start in range(0, len(data), rows):
            wide = np.array(data[start : start + rows], np.float64)
            figures = [
                figure(wide, axis=(0, 2, 3)) for figure in (np.nanmean, np.nanvar, np.nanmin, np.nanmax)
            ]
            parts.append([(~np.isnan(wide)).sum(axis=(0, 2, 3)), *figures])
    counts, means, variances, lows, highs = np.moveaxis(np.array(parts), 1, 0)
    mean = np.average(means, 0, counts)
    return mean, np.sqrt(np.average(variances + (means - mean) ** 2, 0, counts)), lows.min(0), highs.max(0)


def bench_statistics(folder, batches):
    def ours(threads):
        stats = fs.statistics(fs.Dataset(folder / "data"), num_workers=threads)
        return stats.mean, stats.std, stats.min, stats.max

    result = ours(None)  # It also warms the page cache.
    size = batches * ROWS.nbytes / 1e9
    one, every = (size / np.median([timed(ours, threads)[0] for _ in range(5)]) for threads in (1, None))
    print(f"statistics: {every:.1f} GB/s, {one:.1f} on one thread")
    for baseline, chunk_rows in ((numpy_statistics, (4, 16, 256)), (numpy_nan_statistics, (8,))):
        seconds, theirs = min(timed(baseline, folder / "data", rows) for rows in chunk_rows)
        np.testing.assert_allclose(result, theirs, rtol=1e-6)
        print(f"  {baseline.__name__}: {size / seconds:.2f} GB/s, ratio {every * seconds / size:.1f}")


def peak_memory(*words):
    """Of the command's own process: a child's ru_maxrss would start from this one's."""
    script = (
        "import sys; from fastshard._tools.cli import main; assert main(sys.argv[1:]) == 0; "
        "print(*(line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')))"
    )
    return int(subprocess.check_output([sys.executable, "-c", script, *map(str, words)]).split()[-1]) / 1024


def bench_reshard(folder, batches):
    size = batches * ROWS.nbytes
    idle = peak_memory("inspect", folder / "data")
    command = ("reshard", folder / "data", folder / "shuffled", "--shuffle", "--memory", size // 10)
    seconds, peak = timed(peak_memory, *command)
    print(
        f"reshard --shuffle: {size / 2**20:.0f} MiB under --memory {size / 10 / 2**20:.0f}MiB "
        f"in {seconds:.1f} s ({size / 1e9 / seconds:.2f} GB/s), "
        f"peak RSS {peak:.0f} MiB, of which Python and NumPy {idle:.0f} MiB"
    )


if __name__ == "__main__":
    benchmarks = {"write": bench_write, "statistics": bench_statistics, "reshard": bench_reshard}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", help="on the disk to measure, with room for three times the data")
    parser.add_argument("--gib", type=float, default=2)
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=list(benchmarks))
    args = parser.parse_args()
    batches = max(1, round(args.gib * 2**30 / ROWS.nbytes))
    with tempfile.TemporaryDirectory(dir=args.folder) as work:
        if args.only != ["write"]:
            write_shards(Path(work, "data"), batches)
        for name in args.only:
            benchmarks[name](Path(work), batches)
