"""Emulate a training job as the DLIO benchmark does: real files and a real loader, and a sleep in place
of the model. Reports how busy the accelerators would have been.

examples:
  fastshard bench resnet50_h100 --scale 0.02 --ranks 4 dataset.data_folder=/scratch/me/bench
  fastshard bench workload.yaml train.epochs=2 --loader torch --json result.json --timeline ranks.png

The unet3d, resnet50 and cosmoflow presets borrow MLPerf Storage's sizes and step times. What they measure
is not an official MLPerf result.

keys, as SECTION.KEY:
  model       a name, or name and model_size_bytes
  workflow    generate_data, train, evaluation, checkpoint
  dataset     data_folder, format, file_prefix, num_files_train, num_files_eval, num_samples_per_file,
              num_subfolders_train, num_subfolders_eval, record_length or record_length_bytes (also with
              _stdev or _resize), record_dims, record_element_type, keep_files
  reader      batch_size, batch_size_eval, read_threads, prefetch_size, file_shuffle, sample_shuffle
              (the section may be called data_reader)
  train       epochs, computation_time (a number, or mean and stdev), computation_time_stdev,
              total_training_steps, seed, seed_change_epoch
  evaluation  eval_time (likewise), eval_time_stdev, eval_after_epoch, epochs_between_evals
  checkpoint  checkpoint_folder, checkpoint_after_epoch, epochs_between_checkpoints,
              steps_between_checkpoints, model_size, type
  metric      au, the threshold from 0 to 1
  fastshard   outputs (splits the channels), normalize and augment for both loaders; block_size, io,
              stage and memory for fastshard. DLIO ignores this section.

Hydra's ++workload.KEY=VALUE works too. Any other key gives a warning in a file, and an error here.

Only missing files are generated. The data folder is marked with fastshard-bench.json, and one whose
train or valid holds anything else is refused. A checkpoint is model_size bytes, synced and then
deleted. The exit status is 0 whether or not the threshold is met: the JSON has meets_threshold, with
accelerator_utilization in percent, samples_per_second and every setting.
"""

from __future__ import annotations

import argparse
import dataclasses
import os
import warnings
from typing import Any

from ..._system.ranks import Placement, find_placement
from ..bench import timeline
from ..bench.presets import MLPERF_PRESETS, PRESETS
from ..bench.summary import summarise
from ..bench.workload import (
    Workload,
    apply_settings,
    check,
    departures,
    fastshard_only_keys,
    is_supported,
    scale_data,
    with_suggestion,
)
from ..bench.yaml import parse_override, read_settings
from . import options, output
from .output import UsageError

_MAX_RANKS = 256


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "workload",
        type=os.path.expanduser,
        metavar="WORKLOAD",
        help=f"a DLIO YAML file, or {', '.join(PRESETS)}",
    )
    parser.add_argument(
        "overrides", nargs="*", default=[], metavar="KEY=VALUE", help="such as train.epochs=2"
    )
    parser.add_argument(
        "--loader", choices=("fastshard", "torch"), default="fastshard", help="the loader to measure"
    )
    parser.add_argument(
        "--cache",
        choices=("cold", "warm"),
        default="cold",
        help="evict the files before each epoch (the default), or read them all beforehand",
    )
    parser.add_argument(
        "--ranks",
        type=options.positive,
        metavar="N",
        help="accelerators to emulate on this node (default 1, or the launcher's ranks)",
    )
    parser.add_argument("--scale", type=float, default=1.0, metavar="F", help="multiply the data's size by F")
    parser.add_argument(
        "--timeline",
        type=os.path.expanduser,
        metavar="FILE",
        help="plot each rank's time to a .png, .svg or .pdf",
    )
    output.add_json_argument(parser)


def _load(args: argparse.Namespace) -> tuple[Workload, list[str], list[str]]:
    """The workload, the keys of its file that are not supported, and notes for the report."""
    unsupported: list[str] = []
    if os.path.exists(args.workload) and not os.path.isdir(args.workload):
        settings = read_settings(args.workload)
        if not any(map(is_supported, settings)):
            raise ValueError(f"{args.workload} has none of DLIO's keys, such as dataset.num_files_train")
        workload, unsupported = apply_settings(Workload(), settings)
    elif args.workload in PRESETS:
        workload = PRESETS[args.workload]
    else:
        raise UsageError(f"{args.workload} is neither a file nor one of the presets {', '.join(PRESETS)}")

    try:
        workload, unknown = apply_settings(workload, dict(map(parse_override, args.overrides)))
    except ValueError as error:
        raise UsageError(str(error)) from None
    if unknown:
        raise UsageError(f"not supported: {', '.join(map(with_suggestion, unknown))}")
    if not 0 < args.scale <= 1e6:
        raise UsageError(f"--scale must be above 0 and at most 1e6, got {args.scale}")

    notes = departures(workload)
    if args.loader == "torch" and (own := fastshard_only_keys(workload)):
        notes.append(f"torch's loader has no {', '.join(own)}")
    if args.workload in MLPERF_PRESETS:
        notes.append("sizes and step time are MLPerf Storage's, but this is not an official MLPerf result")
    if args.scale != 1:
        notes.append(f"the data was scaled by {args.scale:g}")
    return scale_data(workload, args.scale), unsupported, notes


def _find_job(ranks: int | None) -> tuple[Placement, bool]:
    """The ranks to emulate, and whether a launcher has already started them."""
    job = find_placement()
    if job.world_size > 1:
        if ranks not in (None, job.world_size):
            raise UsageError(f"--ranks is {ranks}, but {job.source} started {job.world_size}; leave it out")
        return job, True
    if (ranks := ranks or 1) > _MAX_RANKS:
        raise UsageError(f"--ranks must be at most {_MAX_RANKS} on one node, got {ranks}")
    return dataclasses.replace(job, world_size=ranks, local_size=ranks), False


def _check_outputs(args: argparse.Namespace) -> None:
    """Before the run, so that hours of it are not lost to a mistyped folder."""
    if args.timeline is not None:
        timeline.check_target(args.timeline)
    for option, path in (("--json", args.json), ("--timeline", args.timeline)):
        if path not in (None, "-"):
            target = path if os.path.exists(path) else os.path.dirname(path) or "."
            if not path or os.path.isdir(path) or not os.access(target, os.W_OK):
                raise UsageError(f"{option} cannot write {path!r}; give a file in an existing folder")
    output.check_json_target(args)


def _title(result: dict[str, Any]) -> str:
    return (
        f"{result['workload']}: {result['loader']} loader, {result['ranks']} rank(s), {result['cache']} cache"
    )


def _text(result: dict[str, Any]) -> str:
    def figures(row: dict[str, Any]) -> list[str]:
        return [
            f"{row['accelerator_utilization']:.1f}%",
            f"{row['samples_per_second']:,.1f}",
            f"{row['megabytes_per_second']:,.1f}",
        ]

    table = [["", "steps", "seconds", "utilisation", "samples/s", "MB/s"]]
    for key, label in (("epochs", "epoch"), ("evaluations", "evaluation")):
        for row in result[key]:
            table.append([f"{label} {row['epoch']}", row["steps"], f"{row['seconds']:.2f}", *figures(row)])
    for number, row in enumerate(result["checkpoints"], 1):
        rate = f"{row['megabytes_per_second']:,.1f}"
        table.append([f"checkpoint {number}", "", f"{row['seconds']:.2f}", "", "", rate])
    table.append(["training mean", "", "", *figures(result)])

    outcome = "meets" if result["meets_threshold"] else "misses"
    lines = [_title(result), "", output.format_table(table), ""]
    lines.append(f"Accelerator utilisation {outcome} the threshold of {result['threshold']:g}%.")
    if result["verdict"]:
        lines.append(f"Rank 0's stats(): {result['verdict']}.")
    return "\n".join([*lines, *(f"Note: {note}." for note in result["notes"])])


def run(args: argparse.Namespace) -> int:
    workload, unsupported, notes = _load(args)
    job, launched = _find_job(args.ranks)
    if unsupported and job.rank == 0:
        names = ", ".join(map(with_suggestion, unsupported))
        warnings.warn(f"not supported, and ignored: {names}", stacklevel=1)
    check(workload, job.world_size)
    _check_outputs(args)
    if args.timeline and not workload.train:
        raise UsageError("--timeline has nothing to draw, because workflow.train is false")

    from ..bench.run import Benchmark  # Imports torch, which a mistyped key should not wait for.

    cold = args.cache == "cold"
    benchmark = Benchmark(workload, args.loader, cold, job, output.progress)
    timings = benchmark.run_as_launched() if launched else benchmark.run_here()
    if job.rank != 0:
        return 0
    if not workload.train:
        files = workload.train_files + workload.eval_files
        text = f"{output.printable(workload.data_folder)} holds the workload's {files:,} file(s)."
        output.report(args, {"data_folder": workload.data_folder, "files": files}, text)
        return 0

    result = summarise(workload, timings, args.loader, cold, nodes=max(1, job.world_size // job.local_size))
    result["notes"] += notes
    result["unsupported_keys"] = unsupported
    output.report(args, result, _text(result))
    if args.timeline:
        timeline.draw(timings, _title(result), args.timeline)
    return 0
