"""Rewrite any readable source as .npy shards of equal size, in C order, with a manifest.

--shuffle puts the rows in a uniformly random order that depends only on --seed and their number. It needs
temporary space as large as the data. Nothing appears in OUTPUT until everything is written.

Windows cross no file's end, so moving the ends makes other samples. --keep-files leaves them where they are,
and ends a shard at each gap in even times too.

Samples that differ along their first axis, as --sequences gives them, are stored end to end with their
lengths. Their shuffle needs no temporary space, and reads them at random.
Scenes that differ along other axes are refused.

The shards hold the values that a Dataset gives, and declare nothing. So floats get NaN for declared
nodata other than 0, an integer --dtype keeps stored labels and their fill value, sparse rows become
dense, and categories bare codes.

A compressed archive too large for --memory is unpacked in --scratch first. The Writer's buffers never
shrink, so with --memory below 128MiB allow for those as well.
"""

from __future__ import annotations

import argparse
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..._base.arguments import warn
from ..._base.sizes import format_size
from ..._data.fields import Field
from ..._data.samples import Samples
from ..._files.reading import default_memory
from ..._files.sources import absolute_path
from ..._prepare.reshard import meaning
from ..._prepare.reshard.convert import convert, parse_dtype
from ..._prepare.reshard.read import Reader
from ..._prepare.reshard.sequences import read_sequences
from ..._prepare.reshard.shuffle import Batch, Shuffle
from ..._prepare.reshard.write import PlannedWriter
from ..._prepare.writer.rows import describe
from . import options, output

_LEAST_MEMORY = 1 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_source_arguments(parser, layout=False)
    parser.add_argument("output", metavar="OUTPUT", help="the folder to write")
    options.add_grid_arguments(parser)
    options.add_array_argument(parser)
    options.add_sequences_argument(parser)
    parser.add_argument("--shuffle", action="store_true", help="shuffle all rows")
    parser.add_argument("--seed", type=options.seed, help="of the shuffle (default 0)")
    parser.add_argument(
        "--dtype",
        action="append",
        metavar="[NAME=]TYPE",
        help="convert every array, or the named one; floats are rounded, and any other loss is refused",
    )
    size: dict[str, Any] = {"type": options.size, "metavar": "SIZE"}
    parser.add_argument("--shard-size", help="the most data in a shard (default 2GiB)", **size)
    parser.add_argument(
        "--keep-files",
        action="store_true",
        help="end a shard only where SOURCE's files end or its times have a gap",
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
    given = options.per_array(words, "--dtype", parse_dtype)
    if not isinstance(given, dict):
        return {} if given is None else dict.fromkeys(names, given)
    if unknown := given.keys() - set(names):
        raise output.UsageError(f"--dtype names {unknown.pop()!r}, but the arrays are {names}")
    return given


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


def _ends_of_files(samples: Samples) -> list[int]:
    rows = (samples.source.file_rows(array)[1] for array in samples.arrays_read())
    return sorted(
        {end for counts in rows for end in itertools.accumulate(counts)} | meaning.gaps_in_time(samples)
    )


def _open(args: argparse.Namespace) -> tuple[Samples, dict[str | None, np.dtype[Any]]]:
    """Mapped files would count as this process's memory under some schedulers."""
    samples = options.open_samples(args, io="pread")
    samples.refuse_text("Shards hold", "Name the others with --array")
    names = list(samples.structure) if isinstance(samples.structure, dict) else [None]
    dtypes = _dtypes(args.dtype, names)
    labels, sounds = meaning.labels_among(samples, dtypes), meaning.uneven_sounds(samples)
    if labels or sounds:
        fields = {
            name: Field(
                name,
                dtype="int64" if (name or "") in labels else None,
                to_layout="LC" if (name or "") in sounds else None,
            )
            for name in names
        }
        layout = dict.fromkeys(sounds, "CL")
        samples = options.open_samples(args, io="pread", fields=fields.get(None, fields), layout=layout)
    if sounds:
        warn("sounds of unequal length lie end to end, so the copy's are (samples, channels)")
    return samples.variant(measures_pictures=True) if samples.has_pictures else samples, dtypes


def _copy_sequences(
    args: argparse.Namespace,
    samples: Samples,
    dtypes: dict[str | None, np.dtype[Any]],
    nodata: dict[str | None, set[float]],
    writer: PlannedWriter,
    memory: int,
) -> None:
    if args.keep_files:
        raise output.UsageError(
            "--keep-files is for windows, and those keep within the copy's sequences; leave it out"
        )
    names = list(samples.structure) if isinstance(samples.structure, dict) else [None]
    seed = (args.seed or 0) if args.shuffle else None
    with output.progress("writing", len(samples), "sample") as bar:
        for rows, lengths in read_sequences(samples, names, seed=seed, memory=memory // 2):
            meaning.warn_of_any(nodata, rows)
            writer._append_sequences(dict(next(_converted([rows], dtypes))), lengths)
            bar.update(len(next(iter(lengths.values()))))


def run(args: argparse.Namespace) -> int:
    output.check_json_target(args)
    memory = args.memory or min(default_memory(), 2 << 30)
    if memory < _LEAST_MEMORY:
        raise output.UsageError(f"--memory is {format_size(memory)}; give at least 1MiB")
    if args.seed is not None and not args.shuffle:
        raise output.UsageError("--seed has no effect without --shuffle")
    if args.keep_files and (args.shuffle or args.shard_size):
        other = "--shuffle moves rows between files" if args.shuffle else "--shard-size moves their ends"
        raise output.UsageError(f"--keep-files keeps each file's rows together, and {other}; give only one")
    folder = absolute_path(args.output, "OUTPUT")
    scratch = absolute_path(args.scratch or folder, "--scratch")
    samples, dtypes = _open(args)
    if samples.varies and (args.grid or args.spacing):
        raise ValueError(
            "on that grid or spacing the samples differ in shape, and shards hold one; leave the option out, "
            "and give it to Dataset, which needs no copy"
        )
    samples, nodata = meaning.with_nan(samples, dtypes)
    choices = {name: getattr(args, name) for name in ("prefix", "scratch", "overwrite")}
    choices["shard_size"] = args.shard_size or "2GiB"
    if samples.varies:
        ends = [len(samples)]
        with PlannedWriter(folder, len(samples), None, **choices) as writer:
            _copy_sequences(args, samples, dtypes, nodata, writer, memory)
    else:
        raw = options.raw_options(args)
        reader = Reader(samples, raw, memory=memory // 4 if args.shuffle else memory // 2, scratch=scratch)
        batches = _converted(meaning.watching_for(nodata, reader), dtypes)
        if args.shuffle:
            shuffle = Shuffle(seed=args.seed or 0, memory=memory // 2, scratch=scratch)
            batches = shuffle(_counted(batches, "reading", len(samples)), len(samples))
        ends = _ends_of_files(samples)
        with PlannedWriter(folder, len(samples), ends if args.keep_files else None, **choices) as writer:
            for batch in _counted(batches, "writing", len(samples)):
                writer.append(batch.get(None, batch))

    shards = [shard for array in writer.arrays() for shard in array.shards]
    written = {os.path.join(folder, shard.file) for shard in shards}
    if any(os.path.dirname(p) == folder and p not in written and os.path.exists(p) for p in samples.paths):
        warn(f"{folder} now holds both the source and its copy; read the copy as '{args.prefix}-*.npy'")
    size = sum(shard.bytes for shard in shards)
    written_samples = f"{len(samples)} {'sequences' if samples.varies else 'rows'}"
    text = f"wrote {written_samples} to {len(shards)} file(s), {format_size(size)}, in {folder}"
    new_ends = list(itertools.accumulate(shard.rows for shard in writer.arrays()[0].shards))
    moved = new_ends != ends and not samples.varies
    lines = [output.printable(text)]
    had_windows = len(ends) < len(samples)
    if moved and had_windows and not args.shuffle:
        lines.append(
            "note: the ends of files have moved, so window= gives other samples than from SOURCE; "
            "--keep-files keeps them"
        )
    elif moved and had_windows:
        lines.append("note: rows and the ends of files have moved, so the copy is of no use with window=")
    data = {"output": folder, "rows": len(samples), "files": len(shards), "bytes": size, "ends_moved": moved}
    output.report(args, data, "\n".join(lines))
    return 0
