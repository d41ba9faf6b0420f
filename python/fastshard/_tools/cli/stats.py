"""Compute each channel's mean, standard deviation, range and count in one pass. What is missing is skipped.
Of scenes that differ in size, each element counts once.

The --json report is what fastshard.Statistics.load reads.
"""

from __future__ import annotations

import argparse
from typing import Any

from ..._base.arguments import warn
from ..._data.fields import Field
from ..._data.patches import Tiles
from ..._data.samples import Samples
from ..._prepare.findings import ArrayFacts
from ..._prepare.statistics import summarise
from ..._prepare.summary import FIGURES, FieldStatistics, Statistics
from . import options, output, scenes

_MOST_LINES = 64  # For each array. The JSON has everything.
_TEXTS = ("str", "json", "bytes")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_source_arguments(parser)
    options.add_grid_arguments(parser)
    options.add_array_argument(parser)
    options.add_sequences_argument(parser)
    parser.add_argument("--nodata", action="append", metavar="[NAME=]VALUE", help="another value to skip")
    parser.add_argument(
        "--labels",
        action="append",
        nargs="?",
        metavar="NAME",
        help="count each value in the array NAME, or without NAME in every integer array",
    )
    parser.add_argument(
        "--joint",
        action="store_true",
        help="count a position only where no channel of any array with its axes is NaN or --nodata",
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


def _summarise(args: argparse.Namespace, samples: Samples, nodata: Any, labels: Any) -> Statistics:
    options.warn_of_doubtful_layouts(args, samples)
    with output.progress("samples", len(samples), "sample") as bar:
        return summarise(
            [samples],
            lambda substitutes: substitutes[samples].collection,
            nodata=nodata,
            labels=labels,
            joint=args.joint,
            num_workers=args.threads,
            progress=lambda done: bar.update(done - bar.n),
        )


def _every_element(args: argparse.Namespace, arrays: list[ArrayFacts]) -> Samples:
    fields = {array.name or "0": Field(array.name) for array in arrays}
    sides = scenes.sides_among(args, arrays)
    tiles = Tiles(max(sides, key=len), edge="pad") if sides else None
    return options.open_samples(args, fields=fields, patches=tiles)


def _summarise_scenes(
    args: argparse.Namespace, arrays: list[ArrayFacts], nodata: Any, labels: Any
) -> Statistics:
    """An array at a time unless they share a mask, since they need not agree on a scene's size."""
    by_name = {array.name or "0": array for array in arrays}
    if labels is True:
        labels = [name for name, array in by_name.items() if "float" not in array.dtype] or list(by_name)
    if not isinstance(nodata, dict):
        nodata = dict.fromkeys(by_name, nodata)
    if unknown := {*nodata, *(labels or ()), *(args.array or ())} - by_name.keys():
        raise ValueError(f"there is no array {unknown.pop()!r}, only {list(by_name)}")
    warn("the rows differ in shape, so they are taken for scenes")
    fields: dict[str, FieldStatistics] = {}
    for names in [list(by_name)] if args.joint else [[name] for name in by_name]:
        samples = _every_element(args, [by_name[name] for name in names])
        skipped = {name: nodata[name] for name in names if nodata.get(name) is not None}
        counted = [name for name in names if name in (labels or ())]
        fields.update(zip(names, _summarise(args, samples, skipped, counted)))
    return Statistics(fields, arrays[0].rows)


def _without_text(args: argparse.Namespace) -> Samples:
    """Captions have no statistics."""
    samples = options.open_samples(args)
    if args.array or not samples.has_text:
        return samples
    texts = {name for name, column in samples.source.opened.columns.items() if column.text in _TEXTS}
    args.array = [name for name in samples.arrays_read() if name not in texts]
    return options.open_samples(args) if args.array else samples


def run(args: argparse.Namespace) -> int:
    output.check_json_target(args)
    nodata = options.per_array(args.nodata, "--nodata", _number)
    labels = None in (args.labels or ()) or args.labels
    try:
        samples = options.require_even(_without_text(args))
    except ValueError as refusal:
        arrays = scenes.uneven_arrays(args, refusal)
        stats, named = _summarise_scenes(args, arrays, nodata, labels), arrays[0].name is not None
    else:
        stats, named = _summarise(args, samples, nodata, labels), isinstance(samples.structure, dict)
    output.report(args, stats.to_dict(), _describe(stats, named))
    return 0
