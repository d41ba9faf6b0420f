"""Report the CPUs, memory, launcher and scratch space that a job has here. Run it inside the job.

Given a SOURCE, also try the loader's readers on it for a few seconds and print the arguments to use. The
files are not changed, but they are evicted from this node's page cache.

With --label or --label-channel it scores how well blocks mix the labels: the overlap of some batches'
histogram with the dataset's, as a share of a full shuffle's. One-hot rows count as classes. Continuous
targets, and the means of masks, are put in 16 quantiles. With --window it warns if blocks would fill
batches with near copies.

examples:
  fastshard doctor --ranks 4
  fastshard doctor 'image=patches/x_*.npy' 'label=patches/y_*.npy' --label label
"""

from __future__ import annotations

import argparse
import warnings
from dataclasses import asdict
from typing import Any

from ..._base.sizes import format_size
from ..doctor.node import Node, examine_node
from . import options, output, scenes
from .output import UsageError

_BLOCK_SIZES = (256, 2048, 16384, 131072)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_source_arguments(parser, required=False)
    options.add_array_argument(parser)
    options.add_sequences_argument(parser)
    scenes.add_patch_argument(parser)
    parser.add_argument(
        "--ranks",
        type=options.positive,
        metavar="N",
        help="plan for N ranks on this node, without a launcher",
    )
    parser.add_argument(
        "--seconds", type=float, default=0.75, metavar="S", help="the length of each trial (default 0.75)"
    )
    group = parser.add_argument_group("how well blocks mix")
    count: dict[str, Any] = {"type": options.positive, "metavar": "N"}
    group.add_argument("--window", help="a sample is this many consecutive rows", **count)
    group.add_argument("--stride", help="rows from one window's start to the next (default 1)", **count)
    group.add_argument("--block-size", help="the one to try (default: one that reads well)", **count)
    group.add_argument("--label", metavar="NAME", help="the named array that holds classes, targets or masks")
    group.add_argument("--label-channel", type=int, metavar="C", help="the channel or column that holds them")
    group.add_argument("--batch-size", default=256, help="default 256", **count)
    output.add_json_argument(parser)


def _node_rows(node: Node) -> list[tuple[str, str]]:
    scratch = node.scratch
    place = f"rank {node.rank} of {node.world_size}, {node.ranks_on_node} on this node"
    return [
        ("CPUs", f"{node.usable_cpus} usable of {node.machine_cpus}; {node.cpus_per_rank} for each rank"),
        ("memory", f"{format_size(node.memory_limit_bytes)} of {format_size(node.machine_memory_bytes)}"),
        ("OOM kills", "not counted here" if node.oom_kills is None else str(node.oom_kills)),
        ("job", node.job_id or "none"),
        ("launcher", f"{node.launcher}: {place}"),
        ("math threads", f"{node.math_threads} in each rank ({node.math_threads_source})"),
        (
            "scratch",
            f"{scratch.path} ({scratch.file_system}), {format_size(scratch.free_bytes)} free"
            if scratch
            else "none found on a local disk",
        ),
    ]


def _call(name: str, arguments: dict[str, object]) -> str:
    return f"  fs.{name}(..., {', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


def _examine_source(args: argparse.Namespace, node: Node) -> tuple[dict[str, Any], list[str]]:
    # These import torch, which the report on the node alone does not need.
    from ..doctor import reads
    from ..doctor.advice import advise
    from ..doctor.mixing import WINDOW_BATCHES, measure_mixing, open_labels

    windows = {"window": args.window, "stride": args.stride}
    patches = scenes.open_rows_or_patches(args, **windows).patches
    fields = options.chosen_fields(args)
    arguments = {
        **options.dataset_arguments(args),
        **windows,
        "fields": fields,
        "patches": patches,
        "sequences": args.sequences,
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # They have just been shown.
        data = reads.describe(arguments)
    labelled = args.label is not None or args.label_channel is not None
    labels = open_labels(arguments, args.label, args.label_channel) if labelled else None
    block_size = args.block_size or reads.block_size_for(data, node.memory_limit_bytes // node.ranks_on_node)
    trials, mixing = [], []
    with (
        output.progress("measuring", 2 * len(data.readers) + labelled, "trial") as bar,
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", UserWarning)  # They would be about the trials' settings.
        for size in (None, block_size):
            for io in data.readers:
                trials.append(reads.run_trial(arguments, data, io, size, node.cpus_per_rank, args.seconds))
                bar.update()
        if labels is not None:
            largest = min(data.samples, 4 * block_size)
            sizes = sorted({block_size, *(size for size in _BLOCK_SIZES if size <= largest)})
            mixing = measure_mixing(labels, sizes, args.batch_size, args.seconds)
    advice = advise(node, data, trials, mixing, args.batch_size)
    overlap = data.overlap(block_size, args.batch_size)

    place = (
        "a network"
        if data.file_system.network
        else "an in-memory"
        if data.file_system.in_memory
        else "a local"
    )
    speeds = [("reader", "order", "MB/s", "samples/s")] + [
        (
            trial.io,
            f"block_size={trial.block_size}" if trial.block_size else "full shuffle",
            f"{trial.megabytes_per_second:,.0f}",
            f"{trial.samples_per_second:,.0f}",
        )
        for trial in trials
    ]
    sections = [
        f"{data.samples:,} samples of {format_size(data.sample_bytes)} in {len(data.paths):,} file(s): "
        f"{format_size(data.size)} on {data.file_system.name}, "
        + ("an object store" if data.is_remote else f"{place} file system"),
        output.format_table(speeds),
    ]
    if mixing:
        table = [("block_size", f"one batch of {args.batch_size}", f"{WINDOW_BATCHES} batches in a row")]
        table += [
            (str(row.block_size), f"{row.one_batch:.0%}", f"{row.consecutive_batches:.0%}") for row in mixing
        ]
        sections.append("Label mixing, where a full shuffle is 100%:\n" + output.format_table(table))
    if overlap:
        sections.append(f"Warning: {overlap}")
    reasons = [f"- {output.printable(reason)}" for reason in advice.reasons]
    sections.append(
        "\n".join(["Use:", _call("Dataset", advice.dataset), _call("DataLoader", advice.loader), *reasons])
    )
    report = {
        "data": {
            "files": len(data.paths),
            "samples": data.samples,
            "sample_bytes": data.sample_bytes,
            "file_system": asdict(data.file_system),
        },
        "warnings": [*node.warnings(), *filter(None, [overlap])],
        "trials": [asdict(trial) for trial in trials],
        "mixing": [asdict(row) for row in mixing],
        "advice": asdict(advice),
    }
    return report, sections


def run(args: argparse.Namespace) -> int:
    if not 0 < args.seconds <= 600:
        raise UsageError(f"--seconds must be above 0 and at most 600, got {args.seconds}")
    if not args.source and {args.label, args.label_channel, args.window, args.stride, args.block_size} != {
        None
    }:
        raise UsageError("--label, --label-channel, --window, --stride and --block-size need a SOURCE")
    output.check_json_target(args)
    node = examine_node(args.ranks)
    report: dict[str, Any] = {"node": asdict(node), "warnings": node.warnings()}
    sections = [output.format_table(_node_rows(node))]
    if report["warnings"]:
        sections.append("\n".join(f"Warning: {output.printable(text)}" for text in report["warnings"]))
    if args.source:
        findings, more = _examine_source(args, node)
        report |= findings
        sections += more
    output.report(args, report, "\n\n".join(sections))
    return 0
