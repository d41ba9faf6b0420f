"""Compute each channel's mean, standard deviation, range and count in one pass. NaN is skipped.

The --json report is what fastshard.Statistics.load reads.
"""

from __future__ import annotations

import argparse

from ..._prepare.statistics import summarise
from ..._prepare.summary import FIGURES, Statistics
from . import options, output

_MOST_LINES = 64  # For each array. The JSON has everything.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_source_arguments(parser)
    options.add_array_argument(parser)
    parser.add_argument("--nodata", action="append", metavar="[NAME=]VALUE", help="another value to skip")
    parser.add_argument(
        "--labels",
        action="append",
        nargs="?",
        metavar="NAME",
        help="count each value in the array NAME, or without NAME in every integer array",
    )
    parser.add_argument("--threads", type=options.positive, metavar="N", help="default: all usable CPUs")
    output.add_json_argument(parser)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"expected a number, got {text!r}") from None


def _describe(stats: Statistics, named: bool) -> str:
    lines = [f"{stats.samples} samples"]
    for name, field in zip(stats.keys(), stats):
        columns = [getattr(field, figure)[:_MOST_LINES].tolist() for figure in FIGURES]
        rows = [(n, *(f"{x:.7g}" for x in row[:-1]), row[-1]) for n, row in enumerate(zip(*columns))]
        lines += ["", output.printable(name)] if named else [""]
        lines.append(output.format_table([("channel", *FIGURES), *rows]))
        if field.labels:
            total = sum(field.labels.values())
            shares = [(label, times, f"{times / total:.2%}") for label, times in field.labels.items()]
            lines.append(output.format_table([("label", "count", "share"), *shares[:_MOST_LINES]]))
        if max(len(field.count), len(field.labels or ())) > _MOST_LINES:
            lines.append(f"(the first {_MOST_LINES}; --json gives all)")
    return "\n".join(lines)


def run(args: argparse.Namespace) -> int:
    output.check_json_target(args)
    nodata = options.per_array(args.nodata, "--nodata", _number)
    samples = options.open_samples(args)
    options.warn_of_doubtful_layouts(args, samples)
    with output.progress("samples", len(samples), "sample") as bar:
        stats = summarise(
            samples.view,
            [samples],
            nodata=nodata,
            labels=None in (args.labels or ()) or args.labels,
            num_workers=args.threads,
            progress=lambda done: bar.update(done - bar.n),
        )
    output.report(args, stats.to_dict(), _describe(stats, isinstance(samples.structure, dict)))
    return 0
