"""Copy a source's files into a node-local cache, as Dataset(SOURCE, stage=DIR) would while training.

FASTSHARD_STAGE_LIMIT caps the cache. The exit status is 1 unless every file is in it.
"""

from __future__ import annotations

import argparse
import itertools
import time

from ..._base.sizes import format_size
from ..._files import access
from ..._files.members import whole_files
from ..._prepare.survey import stored_files
from . import options, output, scenes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_source_arguments(parser, layout=False)
    parser.add_argument(
        "folder", metavar="DIR", help="a folder on this node's disk, or 'auto' for the scheduler's"
    )
    options.add_array_argument(parser)
    output.add_json_argument(parser)


def run(args: argparse.Namespace) -> int:
    output.check_json_target(args)
    samples = scenes.open_rows_or_patches(args, stage=args.folder)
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
