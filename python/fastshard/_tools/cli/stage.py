"""Copy a source's files into a node-local cache, as Dataset(SOURCE, stage=DIR) would while training.

FASTSHARD_STAGE_LIMIT caps the cache. The exit status is 1 unless every file is in it.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import time

from ..._base.sizes import format_size
from ..._data.fields import Field
from ..._data.samples import Samples
from ..._files import access
from ..._files.members import Members, whole_files
from ..._files.sources import find_arrays
from ..._prepare.survey import stored_files
from . import options, output, scenes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_source_arguments(parser, layout=False)
    parser.add_argument(
        "folder", metavar="DIR", help="a folder on this node's disk, or 'auto' for the scheduler's"
    )
    options.add_array_argument(parser)
    output.add_json_argument(parser)


def _open(args: argparse.Namespace) -> Samples:
    """Archives are copied whole, so if their arrays do not fit, one that lies in all of them will do."""
    try:
        return scenes.open_rows_or_patches(args, stage=args.folder)
    except ValueError:
        found = {} if args.array else find_arrays(options.source_from(args.source), options.raw_options(args))
        holders = {
            key: set(each.paths.holders) for key, each in found.items() if isinstance(each.paths, Members)
        }
        if not 1 < len(holders) == len(found):
            raise
        everything = set().union(*holders.values())
        for key in (key for key, own in holders.items() if own == everything):
            with contextlib.suppress(ValueError):
                return options.open_samples(args, fields=Field(key), stage=args.folder)
        raise


def run(args: argparse.Namespace) -> int:
    output.check_json_target(args)
    samples = _open(args)
    if samples.stage is None:
        raise ValueError("there is no scratch folder to stage in; name one in place of 'auto'")
    keys = {samples.source.key_of(array) for array in samples.arrays_read()}
    files = itertools.chain(*whole_files(samples.files[key] for key in keys))
    size = sum(access.size_of(path) for each in files for path in stored_files(each))
    with output.progress("staging", size) as bar:
        while not (state := samples.native.stage_progress())["finished"]:
            bar.update(max(state["staged_bytes"], state["copied_bytes"]) - bar.n)
            time.sleep(0.05)
    text = (
        f"{state['staged_files']} of {state['files']} file(s), {format_size(state['staged_bytes'])}, "
        f"are staged in {samples.stage}; {format_size(state['copied_bytes'])} copied now"
    )
    output.report(args, {"folder": samples.stage, **state}, output.printable(text))
    if state["staged_files"] == state["files"]:
        return 0
    output.complain("stage", f"error: {state['problem']}")
    return 1
