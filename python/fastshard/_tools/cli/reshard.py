"""Rewrite any readable source as .npy shards of equal size, in C order, with a manifest.

--shuffle puts the rows in a uniformly random order that depends only on --seed and their number. It needs
temporary space as large as the data. Nothing appears in OUTPUT until everything is written.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..._base.arguments import warn
from ..._base.sizes import format_size
from ..._files.reading import default_memory
from ..._files.sources import absolute_path
from ..._prepare.reshard.convert import convert, parse_dtype
from ..._prepare.reshard.read import Reader
from ..._prepare.reshard.shuffle import Batch, Shuffle
from ..._prepare.writer import EvenWriter
from ..._prepare.writer.rows import describe
from . import options, output

_LEAST_MEMORY = 1 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_source_arguments(parser, layout=False)
    parser.add_argument("output", metavar="OUTPUT", help="the folder to write")
    options.add_array_argument(parser)
    parser.add_argument("--shuffle", action="store_true", help="shuffle all rows")
    parser.add_argument("--seed", type=options.seed, help="of the shuffle (default 0)")
    parser.add_argument(
        "--dtype",
        action="append",
        metavar="[NAME=]TYPE",
        help="convert every array, or the named one; floats are rounded, and any other loss is refused",
    )
    size: dict[str, Any] = {"type": options.size, "metavar": "SIZE"}
    parser.add_argument(
        "--shard-size", default="2GiB", help="the most data in a shard (default 2GiB)", **size
    )
    parser.add_argument(
        "--memory", help="for buffers (default 2GiB, or half the job's limit if less)", **size
    )
    parser.add_argument("--prefix", default="shard", help="the start of the shards' names (default shard)")
    parser.add_argument(
        "--scratch", metavar="DIR", help="a local folder for temporary files (default OUTPUT)"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace OUTPUT's shards with this prefix")
    output.add_json_argument(parser)


def _dtypes(words: list[str] | None, names: list[str | None]) -> dict[str | None, np.dtype[Any]]:
    given = options.per_array(words, "--dtype") or {}
    wanted = dict.fromkeys(names, given) if isinstance(given, str) else dict(given.items())
    if unknown := wanted.keys() - set(names):
        raise output.UsageError(f"--dtype names {unknown.pop()!r}, but the arrays are {names}")
    try:
        return {name: parse_dtype(text) for name, text in wanted.items()}
    except ValueError as error:
        raise output.UsageError(error) from None


def _converted(batches: Iterable[Batch], dtypes: dict[str | None, np.dtype[Any]]) -> Iterator[Batch]:
    for batch in batches:
        yield {
            name: convert(array, dtypes.get(name, array.dtype), describe(name) if name else "the source")
            for name, array in batch.items()
        }


def _counted(batches: Iterable[Batch], description: str, total: int) -> Iterator[Batch]:
    with output.progress(description, total, "row") as bar:
        for batch in batches:
            bar.update(len(next(iter(batch.values()))))
            yield batch


def run(args: argparse.Namespace) -> int:
    output.check_json_target(args)
    memory = args.memory or min(default_memory(), 2 << 30)
    if memory < _LEAST_MEMORY:
        raise output.UsageError(f"--memory is {format_size(memory)}; give at least 1MiB")
    if args.seed is not None and not args.shuffle:
        raise output.UsageError("--seed has no effect without --shuffle")
    folder = absolute_path(args.output, "OUTPUT")
    scratch = absolute_path(args.scratch or folder, "--scratch")
    # Mapped files would count as this process's memory under some schedulers.
    samples = options.open_samples(args, io="pread")
    arguments = {**options.dataset_arguments(args), "io": "pread"}
    del arguments["source"]
    reader = Reader(samples, arguments, memory=memory // 4 if args.shuffle else memory // 2, scratch=scratch)
    batches = _converted(reader, _dtypes(args.dtype, reader.names))
    if args.shuffle:
        shuffle = Shuffle(seed=args.seed or 0, memory=memory // 2, scratch=scratch)
        batches = shuffle(_counted(batches, "reading", len(samples)), len(samples))

    choices = {name: getattr(args, name) for name in ("prefix", "shard_size", "scratch", "overwrite")}
    with EvenWriter(folder, len(samples), **choices) as writer:
        for batch in _counted(batches, "writing", len(samples)):
            writer.append(batch.get(None, batch))

    shards = writer.shards()
    written = {os.path.join(folder, shard.file) for shard in shards}
    if any(os.path.dirname(p) == folder and p not in written and os.path.exists(p) for p in samples.paths):
        warn(f"{folder} now holds both the source and its copy; read the copy as '{args.prefix}-*.npy'")
    size = sum(shard.bytes for shard in shards)
    text = f"wrote {len(samples)} rows to {len(shards)} file(s), {format_size(size)}, in {folder}"
    data = {"output": folder, "rows": len(samples), "files": len(shards), "bytes": size}
    output.report(args, data, output.printable(text))
    return 0
