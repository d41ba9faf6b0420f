"""Draw samples on a PNG contact sheet: a column for each sample, and for each channel a line as stored and
a line for each augmented view. Use it to check the layout, and that images and masks turn together.

Three uint8 channels are drawn in colour, and NaN in magenta. Of a volume, the middle slice is drawn.
"""

from __future__ import annotations

import argparse
import dataclasses
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._base.bfloat16 import BFLOAT16, widened
from ..._data.fields import Augment, Field
from ..._data.samples import Samples
from ..._prepare import contact_sheet
from . import options, output, scenes, transforms

_MOST_SAMPLES = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_source_arguments(parser)
    options.add_grid_arguments(parser)
    options.add_array_argument(parser)
    scenes.add_patch_argument(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=os.path.expanduser,
        default="preview.png",
        metavar="FILE",
        help="default: preview.png",
    )
    parser.add_argument(
        "-n", "--samples", type=options.positive, default=8, metavar="N", help="default 8, at most 64"
    )
    parser.add_argument(
        "--augment",
        choices=["d4", "flips", "hflip", "none"],
        help="default: none with --random, and else d4 for square pictures and flips for others",
    )
    transforms.add_arguments(parser)
    parser.add_argument(
        "--seed", type=options.seed, default=0, help="chooses the samples and their augmentation"
    )
    output.add_json_argument(parser)


def _check_output(path: str) -> None:
    if os.path.isfile(path):
        with open(path, "rb") as existing:
            if existing.read(4) not in (b"", b"\x89PNG"):
                raise output.UsageError(f"--output would overwrite {path}, which is not a PNG file")


def _black_and_white(field: Field) -> tuple[Any, Any]:
    """In the output's units, of a field that Color takes."""
    ends = (np.array(end, float) for end in field.clip or (0, 255))
    black, white = ((end - np.array(field.mean or 0)) / np.array(field.std or 1) for end in ends)
    return black, white


def _read(samples: Samples, rows: list[int], augments: list[Augment], seed: int) -> list[list[NDArray[Any]]]:
    """Each field's samples. They are read one by one, since they may differ in shape."""
    fields = zip(*(samples.read([row], augments or None, seed) for row in rows))
    return [
        [widened(batch[0].view(BFLOAT16)) if dtype == "bfloat16" else batch[0] for batch in batches]
        for batches, (dtype, _) in zip(fields, samples.types)
    ]


def run(args: argparse.Namespace) -> int:
    if args.samples > _MOST_SAMPLES:
        raise output.UsageError(f"--samples is {args.samples}, and the limit is {_MOST_SAMPLES}")
    output.check_json_target(args)
    _check_output(args.output)
    augments = transforms.augments_from(args.random, args.views)
    is_whole = not args.patch and transforms.rescales(args.field, augments)
    samples = options.open_samples(args) if is_whole else scenes.open_rows_or_patches(args)
    if samples.varies and samples.sequences is not None:
        raise ValueError(
            "SOURCE holds sequences, which have no one size to draw; give the files of one array"
        )
    options.warn_of_doubtful_layouts(args, samples)
    names = list(samples.structure) if isinstance(samples.structure, dict) else [None]
    pictures = [n for n, axes in enumerate(samples.native.axes()) if "H" in axes]
    if not pictures:
        shapes = " and ".join(str(shape) for _, shape in samples.types)
        raise ValueError(
            f"rows of shape {shapes} have no H and W axes to draw; check --sample-axis and --layout"
        )
    dtypes = {names[n]: samples.types[n][0] for n in pictures}
    names = list(dtypes)
    jitters = any(each.jitter or each.color for each in augments)
    fields = transforms.fields_from(args.field, dtypes, jitters=jitters)
    samples = options.open_samples(args, fields=fields, patches=samples.patches)
    if any("H" not in axes or "W" not in axes for axes in samples.native.axes()):
        raise output.UsageError("--field take drops H or W, which leaves no picture to draw")
    layouts = samples.native.axes()
    is_square = all(
        shape[a.index("H")] == (shape[a.index("W")] or -1) for a, (_, shape) in zip(layouts, samples.types)
    )
    preset = args.augment or ("none" if args.random else "d4" if is_square else "flips")
    augments = transforms.augments_from(args.random, args.views, None if preset == "none" else preset)
    augment = " ".join([preset] * (preset != "none") + args.random) or "none"

    random = np.random.default_rng(args.seed)
    rows = sorted(random.choice(len(samples), min(args.samples, len(samples)), replace=False).tolist())
    versions = {"": _read(samples, rows, [], args.seed)}
    if augment != "none":
        views = range(len(augments))
        in_views = [dataclasses.replace(field, view=view) for view in views for field in fields]
        viewed = options.open_samples(args, fields=in_views, patches=samples.patches)
        found = _read(viewed, rows, augments, args.seed)
        for view in views:
            versions[f", view {view}" if len(views) > 1 else ", augmented"] = found[view * len(fields) :]
    lines: list[tuple[str, contact_sheet.Tiles]] = []
    for number, (name, layout, field) in enumerate(zip(names, layouts, fields)):
        own = {remark: each[number] for remark, each in versions.items()}
        is_rgb = "C" in layout and own[""][0].shape[layout.index("C")] == 3
        colored = is_rgb and field.jitter and any(each.color for each in augments)
        lines += contact_sheet.lines(
            name or "data", layout, own, _black_and_white(field) if colored else None
        )
    with open(args.output, "wb") as file:
        file.write(contact_sheet.encode_png(contact_sheet.compose([tiles for _, tiles in lines])))

    captions = [caption for caption, _ in lines]
    text = f"{output.printable(args.output)}: samples {', '.join(map(str, rows))}; augmentation: {augment}\n"
    text += output.format_table((f"line {n}", caption) for n, caption in enumerate(captions, 1))
    output.report(args, {"output": args.output, "samples": rows, "augment": augment, "lines": captions}, text)
    return 0
