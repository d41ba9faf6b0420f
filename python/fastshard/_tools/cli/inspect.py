"""Show the shapes, types and row counts of a source, and which files are odd. Only headers are read.

Of other formats than NumPy's it also shows chunks, codecs and coordinates, and counts absent chunks.
Shapes are those after turning, and what a Dataset would refuse is a problem. If most files share one
shape, the others are problems too, unless --patch says that they are scenes.

The exit status is 1 if there is a problem, and 0 if there are only notes.
"""

from __future__ import annotations

import argparse
from typing import Any

from ..._base.sizes import format_size
from ..._data.patches import Tiles
from ..._prepare.findings import ArrayFacts, Findings
from . import options, output, scenes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_source_arguments(parser)
    options.add_grid_arguments(parser)
    options.add_array_argument(parser)
    scenes.add_patch_argument(parser)
    output.add_json_argument(parser)


def _span(least: int, most: int) -> str:
    return str(least) if least == most else f"{least} to {most}"


def _storage(array: ArrayFacts) -> dict[str, Any]:
    """Of the first file."""
    first = next((variable for variable in array.variables if not variable.problem), None)
    return (
        {"stored_dtype": first.stored_dtype, "chunks": first.chunks, "codecs": first.codecs} if first else {}
    )


def _stored_as(array: ArrayFacts) -> str:
    stored = _storage(array)
    words = [stored["stored_dtype"]] if stored.get("stored_dtype", array.dtype) != array.dtype else []
    words += [f"chunks {tuple(stored['chunks'])}"] if stored.get("chunks") else []
    return ", ".join([*words, *stored.get("codecs", ())]) or "plain"


def _as_data(array: ArrayFacts) -> dict[str, Any]:
    counts = [rows for _, rows, _ in array.files]
    return {
        "name": array.name,
        "dtype": array.dtype,
        "row_shape": (None, *array.usual_shape) if array.lengths else array.usual_shape,
        "smallest_row_shape": [least for least, _ in array.extents],
        "largest_row_shape": [most for _, most in array.extents],
        "rows": array.rows,
        "files": len(counts),
        "fewest_rows": min(counts),
        "most_rows": max(counts),
        **_storage(array),
    }


def _as_line(array: ArrayFacts) -> tuple[object, ...]:
    counts = [rows for _, rows, _ in array.files]
    spans = f"({', '.join(_span(*axis) for axis in array.extents)})"
    shape = spans if array.is_uneven or array.lengths else array.usual_shape
    return array.name or "-", array.dtype, shape, array.rows, len(counts), _span(min(counts), max(counts))


def run(args: argparse.Namespace) -> int:
    output.check_json_target(args)
    survey = options.survey(args)
    is_placed = bool(args.grid or args.spacing)
    found = Findings(survey, options.request_of(args), scenes=args.patch is not None or is_placed)
    found.problems = list(map(options.in_flags, found.problems))
    if (args.patch or options.grid_arguments(args)) and not found.problems:
        try:
            samples = options.open_samples(args, patches=args.patch and Tiles(args.patch))
            shapes = " and ".join(str(shape).replace("None", "varying") for _, shape in samples.types)
            found.notes += [f"on that grid or spacing, a sample has the shape {shapes}"] * is_placed
        except ValueError as error:
            found.problems.append(str(error))
    size = sum(file.size for file in survey.files)
    table = [("array", "type", "row shape", "rows", "files", "rows per file"), *map(_as_line, found.arrays)]
    if any(array.variables for array in found.arrays):
        table = [(*line, last) for line, last in zip(table, ["stored as", *map(_stored_as, found.arrays)])]
    lines = [f"{len(survey.files)} file(s), {format_size(size)}"]
    lines += [output.format_table(table)] if found.arrays else []
    lines += output.listed("note", found.notes) + output.listed("problem", found.problems)
    data = {"files": len(survey.files), "bytes": size, "arrays": list(map(_as_data, found.arrays))}
    output.report(args, {**data, "notes": found.notes, "problems": found.problems}, "\n".join(lines))
    return 1 if found.problems else 0
