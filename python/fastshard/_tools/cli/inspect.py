"""Show the shapes, types and row counts of a source, and which files are odd. Only headers are read.

The exit status is 1 if there is a problem, and 0 if there are only notes.
"""

from __future__ import annotations

import argparse
from collections import Counter
from typing import Any

from ... import _native
from ..._base.sizes import format_size
from ..._files.pairing import ArrayFiles, pairing_warnings
from ..._prepare.survey import File, Survey
from . import options, output

Member = tuple[File, "_native.FileArray"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_source_arguments(parser, layout=False)
    output.add_json_argument(parser)


def _rows_and_shape(shape: tuple[int, ...], axis: int | None) -> tuple[int, tuple[int, ...]] | None:
    if axis is None:
        return 1, shape
    if not -len(shape) <= axis < len(shape):
        return None
    axis %= len(shape)
    return shape[axis], shape[:axis] + shape[axis + 1 :]


class _Findings:
    def __init__(self, survey: Survey, sample_axis: int | None) -> None:
        self.problems = [*survey.problems, *(file.problem for file in survey.files if file.problem)]
        self.notes = list(survey.warnings)
        self._rows: dict[str | None, list[tuple[str, int]]] = {}
        self.arrays: list[dict[str, Any]] = []
        self._sample_axis = sample_axis
        readable = [file for file in survey.files if not file.problem]
        members: dict[tuple[str | None, str], list[Member]] = {}
        for file in readable:
            for array in file.arrays:
                members.setdefault((file.key, array["name"]), []).append((file, array))
        for (key, member), found in members.items():
            alone = key is not None and sum(other == key for other, _ in members) == 1
            self._add_array(".".join(filter(None, [key, "" if alone else member])), found)
        self._compare_members(readable)
        self._compare_names(survey)
        totals = {array["name"]: array["rows"] for array in self.arrays}
        if len(set(totals.values())) > 1 and not self.problems:
            self.problems.append(f"named arrays need equal totals, but their rows are {totals}")

    def _compare_members(self, files: list[File]) -> None:
        for key in dict.fromkeys(file.key for file in files):
            names = {
                f.path: tuple(sorted(array["name"] for array in f.arrays)) for f in files if f.key == key
            }
            ((usual, _),) = Counter(names.values()).most_common(1)
            self.problems += (
                f"{path} holds the arrays {list(own)}, and most files hold {list(usual)}"
                for path, own in names.items()
                if own != usual
            )

    def _compare_names(self, survey: Survey) -> None:
        arrays = {
            key: ArrayFiles(
                [path for path, _ in files], [n for _, n in files], survey.found[key].in_own_order
            )
            for key, files in self._rows.items()
            if key is not None
        }
        self.notes += pairing_warnings(arrays)

    def _note(self, paths: list[str], what: str) -> None:
        others = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        if paths and (note := f"{what}: {paths[0]}{others}") not in self.notes:
            self.notes.append(note)

    def _add_array(self, name: str, members: list[Member]) -> None:
        usable = []
        for file, array in members:
            place = f"{file.path} (array {array['name']!r})" if array["name"] else file.path
            split = _rows_and_shape(array["shape"], self._sample_axis)
            if array["problem"]:
                self.problems.append(f"{place}: {array['problem']}")
            elif split is None:
                what = f"shape {array['shape']}" if array["shape"] else "a scalar"
                self.problems.append(
                    f"{place} holds {what}, with no axis {self._sample_axis}; check --sample-axis"
                )
            else:
                usable.append((file.path, split[0], (array["dtype"], split[1])))
        kinds = Counter(kind for _, rows, kind in usable if rows) or Counter(kind for _, _, kind in usable)
        if not kinds:
            return
        self._rows.setdefault(members[0][0].key, [(path, rows) for path, rows, _ in usable if rows])
        ((usual, _),) = kinds.most_common(1)
        self.problems += (
            f"{path} has {kind[0]} rows of shape {kind[1]}, and most files have {usual[0]} {usual[1]}"
            for path, rows, kind in usable
            if rows and kind != usual
        )
        self._note([path for path, rows, _ in usable if not rows], "no rows")
        slower = "which is slower to read (fastshard reshard converts it)"
        self._note([f.path for f, a in members if a["compressed"]], f"compressed, {slower}")
        self._note([f.path for f, a in members if a["big_endian"]], f"big-endian, {slower}")
        scattered = [f.path for f, a in members if a["fortran_order"] and sum(n > 1 for n in a["shape"]) > 1]
        self._note(scattered, f"Fortran order, {slower}")
        counts = [rows for _, rows, kind in usable if kind == usual]
        self.arrays.append(
            {
                "name": name or None,
                "dtype": usual[0],
                "row_shape": usual[1],
                "rows": sum(counts),
                "files": len(counts),
                "fewest_rows": min(counts),
                "most_rows": max(counts),
            }
        )


def run(args: argparse.Namespace) -> int:
    output.check_json_target(args)
    survey = Survey(options.source_from(args.source), options.raw_options(args))
    with output.progress("headers", len(survey.files), "file") as bar:
        survey.read_headers(bar.update)
    found = _Findings(survey, args.sample_axis)
    size = sum(file.size for file in survey.files)
    table = [("array", "type", "row shape", "rows", "files", "rows per file")] + [
        (
            array["name"] or "-",
            *(array[key] for key in ("dtype", "row_shape", "rows", "files")),
            " to ".join(map(str, sorted({array["fewest_rows"], array["most_rows"]}))),
        )
        for array in found.arrays
    ]
    lines = [f"{len(survey.files)} file(s), {format_size(size)}"]
    lines += [output.format_table(table)] if found.arrays else []
    lines += output.listed("note", found.notes) + output.listed("problem", found.problems)
    data = {"files": len(survey.files), "bytes": size, "arrays": found.arrays}
    output.report(args, {**data, "notes": found.notes, "problems": found.problems}, "\n".join(lines))
    return 1 if found.problems else 0
