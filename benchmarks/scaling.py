"""Costs that must not grow faster than the job, each at a usual size and at ten times that.

Every figure comes from a newly forked process. Times are CPU time. The exit status is 1 if a cost grows more
than twice as fast as it should.
"""

import argparse
import multiprocessing
import os
import pickle
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import netCDF4
import numpy as np
import torch
from harness import growing
from torch.utils.data import Subset

import fastshard as fs
from fastshard import DataLoader, Dataset


def status(key):
    """A figure of this process; sizes in MiB."""
    (line,) = (
        line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(key + ":")
    )
    return int(line.split()[1]) / (1024 if line.endswith("kB") else 1)


def milliseconds(work):
    """With that of worker processes which have ended."""
    start = time.process_time() + sum(os.times()[2:4])
    work()
    return (time.process_time() + sum(os.times()[2:4]) - start) * 1e3


def write_prefixes(count):
    """Copies of one Writer's files, which spares a sync for each."""
    with fs.Writer("model", prefix="scene") as writer:
        writer.append(np.arange(3))
    files = {path.name: path.read_bytes() for path in Path("model").iterdir()}
    os.mkdir("sets")
    for prefix in map("scene{}".format, range(count)):
        for name, content in files.items():
            Path("sets", name.replace("scene", prefix)).write_bytes(
                content.replace(b"scene", prefix.encode())
            )


def one_file_datasets(count):
    for number in range(count):
        np.save(f"{number}.npy", np.arange(3))
    return milliseconds(lambda: [Dataset(f"{number}.npy") for number in range(count)])


def one_shard_datasets(count):
    with fs.Writer("set", shard_size=8) as writer:
        writer.append(np.arange(count))
    return milliseconds(lambda: [Dataset(path) for path in Path("set").glob("*.npy")])


def prefixes_together(count):
    write_prefixes(count)
    return milliseconds(lambda: Dataset("sets"))


def prefixes_apart(count):
    write_prefixes(count)
    return milliseconds(lambda: [Dataset(f"sets/scene{number}-*.npy") for number in range(count)])


def opening_a_stack(source, names):
    Dataset(source, fs.Field(names[:2]))[0]  # So that imports do not count.
    return milliseconds(lambda: next(iter(DataLoader(Dataset(source, fs.Field(names)), 2, num_workers=0))))


def netcdf_variables(count):
    names = [f"v{number}" for number in range(count)]
    with netCDF4.Dataset("all.nc", "w") as file:
        file.createDimension("time", None)
        file.createDimension("x", 4)
        for variable in [file.createVariable(name, "f4", ("time", "x")) for name in names]:
            variable[:2] = 1
    return opening_a_stack("all.nc", names)


def arrays_in_memory(count):
    source = {f"v{number}": np.zeros((4, 4, 4), np.float32) for number in range(count)}
    return opening_a_stack(source, list(source))


def fields_of_files(count):
    source = {f"v{number}": f"{number}.npy" for number in range(count)}
    for path in source.values():
        np.save(path, np.arange(3))
    return milliseconds(lambda: next(iter(DataLoader(Dataset(source), 2, num_workers=0))))


def mix_of_tensors(count):
    tensors = torch.zeros(count, 4).unbind()

    def start():
        loader = DataLoader(fs.Mix(list(map(Dataset, tensors))), 2, num_workers=0)
        next(iter(loader))
        loader.state_dict()

    return milliseconds(start)


def subset_of_a_range(count):
    np.lib.format.open_memmap("tokens.npy", "w+", np.int16, (2 * count + 65,))
    subset = Subset(Dataset("tokens.npy", window=65), range(count))

    def start_passes():
        loader = DataLoader(subset, 8, num_workers=0)
        for _ in range(20):
            next(iter(loader))

    return milliseconds(start_passes)


def held_batches(count):
    np.lib.format.open_memmap("rows.npy", "w+", np.float32, (count, 32768))
    loader = DataLoader(Dataset("rows.npy"), 1, num_workers=0)
    next(iter(loader))
    before = status("VmSize")
    held = list(loader)
    return (status("VmSize") - before) / (sum(batch.nbytes for batch in held) / 2**20)


def idle_loaders(count, figure):
    np.save("rows.npy", np.ones((400, 1024), np.float32))
    data = Dataset("rows.npy", io="pread")
    before = status(figure)
    loaders = [DataLoader(data, 32, shuffle=True) for _ in range(count)]
    for loader in loaders:
        for _ in loader:
            pass
    time.sleep(3)
    return status(figure) - before


def inflated_beside_a_second_loader(count):
    for number in range(count):
        np.savez_compressed(f"{number}.npz", x=np.full((64, 16384), number % 256, np.uint8))
    data = Dataset(".")
    capped, others = DataLoader(data, 8, memory="8MiB"), []
    for step, _ in enumerate(capped):
        if step == 0:
            others.append(DataLoader(data, 8))
    return capped.stats().peak_memory_bytes / 2**20


def use(make_loader):
    loader = make_loader()
    for _ in loader:
        pass
    loader.load_state_dict(loader.state_dict())
    pickle.loads(pickle.dumps(loader.dataset))


def whole_use(write, count):
    for size in (2, count):  # The first is so that imports do not count.
        os.chdir(tempfile.mkdtemp(dir="."))
        spent = milliseconds(partial(use, write(size)))
    return spent


# What is measured, its unit, the usual size, how it should grow, and how to measure it.
CASES = [
    ("Opening N one-file datasets", "ms", 300, "linear", one_file_datasets),
    ("Opening a dataset for each of a Writer's N shards", "ms", 200, "linear", one_shard_datasets),
    ("Opening a folder of N Writer prefixes", "ms", 1000, "linear", prefixes_together),
    ("Opening a dataset for each of N Writer prefixes", "ms", 200, "linear", prefixes_apart),
    ("First batch of a stack of N NetCDF-4 variables", "ms", 200, "linear", netcdf_variables),
    ("First batch of a stack of N arrays in memory", "ms", 400, "linear", arrays_in_memory),
    ("First batch of N named files, each a field", "ms", 400, "linear", fields_of_files),
    ("First batch and state of a mix of N tensors", "ms", 300, "linear", mix_of_tensors),
    ("Starting 20 passes over `Subset(data, range(N))`", "ms", 10**7, "flat", subset_of_a_range),
    ("Address space of N held batches of 128 KiB", "times their size", 200, "flat", held_batches),
    ("Memory of N idle loaders over 1.6 MiB", "MiB", 10, "linear", lambda n: idle_loaders(n, "RssAnon")),
    ("Threads of N idle loaders", "threads", 10, "linear", lambda n: idle_loaders(n, "Threads")),
    (
        'Peak of `memory="8MiB"` over N MiB of compressed archives, beside a second loader',
        "MiB",
        32,
        "flat",
        inflated_beside_a_second_loader,
    ),
    *(
        (
            f"Opening, an epoch, the state and a pickle of N {what}",
            "ms",
            usual,
            "linear",
            partial(whole_use, write),
        )
        for what, usual, write in growing.KINDS
    ),
]


def measure_here(case, size, folder):
    os.chdir(folder)
    os.environ["FASTSHARD_CACHE"] = ""
    return CASES[case][-1](size)


def measure(case, size, parent):
    with (
        tempfile.TemporaryDirectory(dir=parent) as folder,
        ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool,
    ):
        return pool.submit(measure_here, case, size, os.path.abspath(folder)).result()


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="measures only the costs whose names hold one of these")
    parser.add_argument("--folder", help="for the data; by default the temporary folder")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    args = parser.parse_args(argv)
    print("| Cost | N | At N | At 10 N | Growth | Should be |\n|-|-|-|-|-|-|")
    failed = False
    for case, (name, unit, usual, kind, _) in enumerate(CASES):
        if args.words and not any(word in name for word in args.words):
            continue
        size = max(2, round(usual * args.scale))
        small, large = (measure(case, count, args.folder) for count in (size, 10 * size))
        growth = max(large, 1) / max(small, 1)
        too_fast = growth > 2 * {"flat": 1, "linear": 10}[kind]
        failed |= too_fast
        verdict = f"{kind}, but is not" if too_fast else kind
        print(
            f"| {name} | {size:,} | {small:,.1f} {unit} | {large:,.1f} | {growth:.1f} | {verdict} |",
            flush=True,
        )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
