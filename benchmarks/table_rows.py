"""Shuffled rows of Arrow and Parquet tables, against Hugging Face datasets and pyarrow.

python benchmarks/table_rows.py [arrow] [parquet] [opening] [--mib 128] [--seconds 1] [--folder FOLDER]

The page cache is warm, and everyone may use all CPUs. Hugging Face's rate is the best of its ways to make
shuffled batches of tensors. pyarrow only decodes whole row groups, in order, and makes no batches.
"""

import argparse
import importlib.util
import itertools
import os
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch.nn.utils.rnn import pad_sequence

import fastshard as fs

CPUS = len(os.sched_getaffinity(0))
BATCH = 256
GROUPS = 64


def tokens(mib, equal):
    rng, count = np.random.default_rng(0), (mib << 20) // 2048
    lengths = np.full(count, 512) if equal else rng.lognormal(6, 0.7, count).astype(int).clip(1, 4096)
    starts = np.append(0, lengths.cumsum()).astype("i4")
    pool = rng.zipf(1.2, 1 << 20).clip(0, 50_000).astype("i4")  # Drawing each from the law is slow.
    ids = pa.ListArray.from_arrays(starts, rng.choice(pool, starts[-1]))
    return pa.table({"input_ids": ids, "label": rng.integers(9, size=count)})


def vectors(mib):
    values = np.random.default_rng(0).standard_normal((mib << 20) // 4 // 768 * 768, np.float32)
    return pa.table({"embedding": pa.FixedSizeListArray.from_arrays(values, 768)})


def scalars(mib):
    rng = np.random.default_rng(0)
    return pa.table({f"x{at}": rng.standard_normal((mib << 20) // 8 // 32, np.float32) for at in range(8)})


TABLES = {
    "512 tokens and a label": lambda mib: tokens(mib, equal=True),
    "Unequal tokens, padded": lambda mib: tokens(mib, equal=False),
    "768 floats": vectors,
    "8 columns of floats": scalars,
}


def rate(batches, seconds):
    """Rows per second, once those that were made ahead are taken."""
    for duration in (seconds / 4, seconds):
        rows, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < duration:
            rows += len(next(iter(next(batches).values())))
    return rows / elapsed


def endless(loader):
    return itertools.chain.from_iterable(itertools.repeat(loader))


def padded(rows):
    return pad_sequence([torch.as_tensor(row) for row in rows], batch_first=True)


def to_tensor(column):
    """The quickest that was found: whole Arrow arrays, and no rows in Python unless they differ."""
    column = column.combine_chunks()
    if not pa.types.is_nested(column.type):
        return torch.from_numpy(column.to_numpy().copy())
    values, lengths = torch.from_numpy(column.flatten().to_numpy().copy()), column.value_lengths().tolist()
    return values.view(len(column), -1) if len(set(lengths)) == 1 else padded(values.split(lengths))


class Batches(torch.utils.data.Dataset):
    def __init__(self, dataset, kind):
        self.dataset, self.kind = dataset.with_format(kind), kind

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, indices):
        batch = self.dataset[indices]
        if self.kind == "arrow":
            return {name: to_tensor(batch[name]) for name in batch.column_names}
        return {name: padded(each) if isinstance(each, list) else each for name, each in batch.items()}


def hugging_face(dataset, seconds):
    """The best rate with its torch format, and with its Arrow format and a collation by hand."""
    best = {}
    for kind, workers in itertools.product(("torch", "arrow"), (0, CPUS)):
        order = torch.utils.data.RandomSampler(dataset, replacement=True, num_samples=10**12)
        sampler = torch.utils.data.BatchSampler(order, BATCH, drop_last=True)
        batches = iter(
            torch.utils.data.DataLoader(Batches(dataset, kind), None, sampler=sampler, num_workers=workers)
        )
        next(batches)
        best[kind] = max(best.get(kind, 0), rate(batches, seconds))
        del batches
    return best


def loader_of(source, **options):
    dataset = fs.Dataset(source)
    batching = fs.Padded() if any(None in shape for _, shape in dataset._samples.types) else None
    return fs.DataLoader(dataset, BATCH, shuffle=True, seed=0, batching=batching, **options)


def save_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=1000)
    return str(path)


def arrow(folder, args):
    if not importlib.util.find_spec("datasets"):
        print("datasets is not installed")
        return
    import datasets

    print("| Arrow | Rows/s | datasets, torch format | Ratio | Its Arrow format | Ratio |\n|-|" + "-:|" * 5)
    for name, make in TABLES.items():
        dataset = datasets.Dataset.from_file(save_stream(make(args.mib), folder / "table.arrow"))
        theirs = hugging_face(dataset, args.seconds)
        with closing(loader_of(dataset)) as loader:
            ours = rate(endless(loader), args.seconds)
        cells = " | ".join(f"{each:,.0f} | {ours / each:.1f}" for each in theirs.values())
        print(f"| {name} | {ours:,.0f} | {cells} |", flush=True)
        (folder / "table.arrow").unlink()


def seconds_to_decode(path):
    def decode(groups):
        with pq.ParquetFile(path, memory_map=True) as file:
            for group in groups:
                file.read_row_group(group, use_threads=False)

    groups, start = range(pq.read_metadata(path).num_row_groups), time.perf_counter()
    with ThreadPoolExecutor(CPUS) as threads:
        list(threads.map(decode, [groups[first::CPUS] for first in range(CPUS)]))
    return time.perf_counter() - start


def parquet(folder, args):
    print("| Parquet, first epoch | pyarrow's rows/s | All fits `memory` | Half of it fits |\n|-|-:|-:|-:|")
    for name, make in TABLES.items():
        table, path = make(args.mib), folder / "table.parquet"
        group, size = -(-len(table) // GROUPS), table.nbytes
        pq.write_table(table, path, row_group_size=group)
        rounds = []
        for _ in range(args.rounds):
            rounds.append([seconds_to_decode(path)])
            for memory in (4 * size + (64 << 20), max(size // 2, 64 << 20)):
                with closing(loader_of(path, block_size=8 * group, memory=memory)) as loader:
                    start = time.perf_counter()
                    assert sum(len(next(iter(batch.values()))) for batch in loader) == len(table)
                    rounds[-1].append(rounds[-1][0] / (time.perf_counter() - start))
        bare, *ratios = map(median, zip(*rounds))
        print(
            f"| {name} | {len(table) / bare:,.0f} | " + " | ".join(f"{r:.2f}" for r in ratios) + " |",
            flush=True,
        )


def opening(folder, args):
    print(
        f"| {args.rows:,} rows in batches of 1,000 | Seconds | From the cache | Bytes a row |\n|-|-:|-:|-:|"
    )
    count, process = args.rows // 10, psutil.Process()
    lengths = np.random.default_rng(0).integers(3, size=count)
    ids = pa.ListArray.from_arrays(np.append(0, lengths.cumsum()).astype("i4"), np.zeros(lengths.sum(), "i1"))
    first = save_stream(pa.table({"label": np.zeros(count, "i1"), "ids": ids}), folder / "0.arrow")
    for number in range(1, 10):
        os.link(first, folder / f"{number}.arrow")
    for column in ("label", "ids"):
        cells = []
        for _ in range(2):
            before, start = process.memory_info().rss, time.perf_counter()
            dataset = fs.Dataset(folder / "?.arrow", fs.Field(column))
            cells.append(time.perf_counter() - start)
            grown = max(process.memory_info().rss - before, 0) / len(dataset)
            del dataset
        print(
            f"| {'A number' if column == 'label' else 'A list'} | {cells[0]:.2f} | {cells[1]:.2f} | "
            f"{grown:.1f} |"
        )


PARTS = {"arrow": arrow, "parquet": parquet, "opening": opening}


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="PART")
    parser.add_argument("--mib", type=int, default=128)
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--folder")
    args = parser.parse_args(argv)
    for part in args.parts:
        with tempfile.TemporaryDirectory(dir=args.folder) as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            PARTS[part](Path(folder), args)
        print()


if __name__ == "__main__":
    os.environ["HF_HUB_OFFLINE"] = "1"
    with tempfile.TemporaryDirectory() as os.environ["FASTSHARD_CACHE"]:
        main()
