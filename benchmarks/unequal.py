"""Padded and packed batches of documents with log-normal lengths.

python benchmarks/unequal.py [padding] [planning] [limit] [peers]

`peers` needs `pip install datasets trl grain`. TRL's packing is done beforehand and is not timed. Each peer
is shown at the best of its settings.
"""

import argparse
import itertools
import json
import os
import tempfile
import time
import warnings
from contextlib import closing
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import torch
from harness.duel import wait_until_idle
from harness.sequence_limit import PREFETCHED_BYTES, SequenceLimit

import fastshard as fs

CPUS = len(os.sched_getaffinity(0))
CONTEXT = 4096


def log_normal(count, typical=400):
    return np.random.default_rng(0).lognormal(np.log(typical), 0.9, count).astype(np.int64).clip(1, CONTEXT)


def write_corpus(folder, mib, dtype, typical=400):
    lengths = log_normal(int(mib * 2**20 / np.dtype(dtype).itemsize / typical / 1.5), typical)
    path = folder / f"{dtype}-{typical}.npy"
    np.save(path, np.random.default_rng(0).integers(1, 50_000, lengths.sum(), dtype))
    return path, lengths


def loaders(dataset, tokens, **options):
    """Those whose batches hold up to that many."""
    options = {"shuffle": True, "seed": 0, **options}
    return {
        "Padded": lambda: fs.DataLoader(dataset, batching=fs.Padded(budget=tokens), **options),
        "Joined": lambda: fs.DataLoader(dataset, batching=fs.Joined(budget=tokens), **options),
        "Packed": lambda: fs.DataLoader(fs.Packed(dataset, CONTEXT), tokens // CONTEXT, **options),
        "Packed, split": lambda: fs.DataLoader(
            fs.Packed(dataset, CONTEXT, split=True), tokens // CONTEXT, **options
        ),
    }


def unstored(folder, lengths, fields):
    """Its tokens are a hole in a file."""
    with open(path := folder / f"{len(lengths)}.bin", "wb") as file:
        file.truncate(int(lengths.sum()))
    return fs.Dataset(path, fields, raw_dtype="uint8", sequences=fs.Sequences(lengths=lengths))


def padding(folder, args):
    print("| Documents | Batches | Padding | Batches or packs that recur in the next epoch |\n|-|-|-:|-:|")
    for count in (5000, args.documents // 1000):
        lengths = log_normal(count)
        dataset = unstored(folder, lengths, [fs.Info("valid"), fs.Index(), fs.Field()])
        for name in ("Padded", "Packed"):
            loader, epochs = loaders(dataset, 4 * CONTEXT)[name](), []
            for _ in range(2):
                groups, positions, found = [], 0, np.zeros(count, np.int64)
                for valid, index, _ in loader:
                    groups += [frozenset(row.unique().tolist()) - {-1} for row in torch.atleast_2d(index)]
                    np.add.at(found, index.view(len(valid), -1).expand_as(valid)[valid], 1)
                    positions += valid.numel()
                assert (found == lengths).all(), "tokens were lost or repeated"
                epochs.append(set(groups))
            recurring = len(epochs[0] & epochs[1]) / len(epochs[0])
            print(f"| {count:,} | {name} | {1 - lengths.sum() / positions:.2%} | {recurring:.1%} |")


def planning(folder, args):
    print(f"| {args.documents:,} documents | Seconds to the first batch | Bytes each | A state's bytes |")
    print("|-|-:|-:|-:|")
    lengths, process = log_normal(args.documents), psutil.Process()
    for name in loaders(None, 0):
        before, start = process.memory_info(), time.perf_counter()
        with closing(loaders(unstored(folder, lengths, fs.Field()), 4 * CONTEXT)[name]()) as loader:
            next(iter(loader))
            seconds, after = time.perf_counter() - start, process.memory_info()
            each = ((after.rss - after.shared) - (before.rss - before.shared)) / args.documents
            print(f"| {name} | {seconds:.1f} | {each:.1f} | {len(json.dumps(loader.state_dict()))} |")
        del loader


def rate(batches, seconds):
    """Batches per second, once those that were made ahead are taken."""
    for duration in (seconds / 4, seconds):
        count, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < duration:
            next(batches)
            count += 1
    return count / elapsed


def endless(loader):
    return itertools.chain.from_iterable(itertools.repeat(loader))


def limit(folder, args):
    print(
        "| Tokens | Median length | MiB a batch | "
        + " | ".join(loaders(None, 0))
        + " |\n|-|-:|-:|"
        + "-:|" * 4
    )
    for (stored, made), typical in itertools.product([("int32", "int32"), ("uint16", "int64")], (400, 100)):
        path, lengths = write_corpus(folder, args.mib, stored, typical)
        dataset = fs.Dataset(path, fs.Field(dtype=made), sequences=fs.Sequences(lengths=lengths))
        for mib in (1, 8):
            tokens, ratios = (mib << 20) // np.dtype(made).itemsize, []
            bare = SequenceLimit(np.load(path, "r"), lengths, tokens, CPUS, folder)
            for make in loaders(dataset, tokens).values():
                with closing(make()) as loader:
                    batches, rounds = endless(loader), []
                    for _ in range(len(loader)):
                        next(batches)
                    for _ in range(args.rounds):
                        ours = rate(batches, args.seconds / 10) * lengths.sum() / len(loader)
                        wait_until_idle()
                        rounds.append([ours / bare.run(each, args.seconds / 20) for each in PREFETCHED_BYTES])
                ratios.append(f"{min(map(median, zip(*rounds))):.2f}")
            print(f"| {stored} to {made} | {typical} | {mib} | {' | '.join(ratios)} |", flush=True)
        path.unlink()


def trl_loaders(path, lengths, rows, folder):
    import datasets
    import pyarrow
    from trl import pack_dataset
    from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

    datasets.disable_progress_bars()
    column = pyarrow.ListArray.from_arrays(np.r_[0, lengths.cumsum()].astype("i4"), np.load(path))
    packed = pack_dataset(datasets.Dataset(pyarrow.table({"input_ids": column})), CONTEXT)
    packed = packed.map(lambda rows: {"labels": rows["input_ids"]}, batched=True)
    packed.save_to_disk(folder / "packed")
    packed, collate = (
        datasets.load_from_disk(folder / "packed"),
        DataCollatorForLanguageModeling(0, padding_free=True),
    )
    for form, workers in itertools.product((None, "numpy"), (0, CPUS, 2 * CPUS)):
        sampler = torch.utils.data.RandomSampler(packed, replacement=True, num_samples=10**9)
        options = {"sampler": sampler, "collate_fn": collate, "num_workers": workers}
        yield iter(torch.utils.data.DataLoader(packed.with_format(form), rows, **options))


class Documents:
    def __init__(self, path, lengths):
        self.path, self.starts, self.tokens = path, np.r_[0, lengths.cumsum()], None

    def __len__(self):
        return len(self.starts) - 1

    def __getitem__(self, index):
        if self.tokens is None:
            self.tokens = np.asarray(np.load(self.path, "r"))
        return {"input_ids": self.tokens[self.starts[index] : self.starts[index + 1]]}


def grain_loaders(path, lengths, rows, _):
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    for bins, workers in itertools.product((32, 256), (0, CPUS)):
        documents = grain.MapDataset.source(Documents(path, lengths)).shuffle(0).repeat()
        packs = grain.experimental.FirstFitPackIterDataset(
            documents.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)),
            length_struct={"input_ids": CONTEXT},
            num_packing_bins=bins,
        )
        yield iter(packs.batch(rows).mp_prefetch(grain.MultiprocessingOptions(workers)))


def peers(folder, args):
    path, lengths = write_corpus(folder, args.mib / 4, "int32")
    labels = fs.Field(dtype="int64", first=-100, blank=-100)
    cases = {
        "datasets and TRL's collator": (trl_loaders, [fs.Field(dtype="int64"), labels, fs.Positions()]),
        "Grain's first fit": (grain_loaders, [fs.Field(), fs.Index(), fs.Positions()]),
    }
    print("| Peer | Rows a batch | Its rows/s | fastshard's | Ratio |\n|-|-:|-:|-:|-:|")
    for (name, (settings, fields)), rows in itertools.product(cases.items(), (4, 32)):
        theirs = 0
        for batches in settings(path, lengths, rows, Path(tempfile.mkdtemp(dir=folder))):
            next(batches)
            theirs = max(theirs, rate(batches, args.seconds) * rows)
            getattr(batches, "close", int)()
            del batches
        dataset = fs.Dataset(path, fields, sequences=fs.Sequences(lengths=lengths))
        with closing(loaders(dataset, rows * CONTEXT)["Packed"]()) as loader:
            ours = rate(endless(loader), args.seconds) * rows
        print(f"| {name} | {rows} | {theirs:,.0f} | {ours:,.0f} | {ours / theirs:.0f} |", flush=True)


def main(arguments=None):
    parts = {each.__name__: each for each in (padding, planning, limit, peers)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--documents", type=int, default=10**8, help="to plan")
    parser.add_argument("--mib", type=float, default=512, help="of tokens")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--folder")
    args = parser.parse_args(arguments)
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no part {min(unknown)}; choose from {', '.join(parts)}")
    warnings.simplefilter("ignore")
    for name in args.parts or parts:
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            parts[name](Path(folder), args)
        print()


if __name__ == "__main__":
    main()
