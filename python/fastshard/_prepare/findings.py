"""What the headers of a source's files add up to: its arrays, and which files are odd."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field

from .. import _native
from .._files.formats import Summary
from .._files.manifest import lengths_name
from .._files.meaning.request import Conflict, Request
from .survey import File, Reading, Survey

Shape = tuple[int, ...]
_Member = tuple[File, "_native.FileArray"]


@dataclass
class ArrayFacts:
    name: str | None
    dtype: str
    files: list[tuple[str, int, Shape]]  # Path, rows, and their shape.
    variables: list[Summary] = field(default_factory=list)  # In formats other than NumPy's.
    lengths: tuple[int, int] | None = None  # The least and the most, along an axis before those shapes.

    @property
    def rows(self) -> int:
        return sum(rows for _, rows, _ in self.files)

    @property
    def shapes(self) -> Counter[Shape]:
        """How many files have each. A file without rows says nothing about the others."""
        return Counter(shape for _, rows, shape in self.files if rows or not self.rows)

    @property
    def usual_shape(self) -> Shape:
        return self.shapes.most_common(1)[0][0]

    @property
    def middling_shape(self) -> Shape:
        shapes = sorted(self.shapes.elements(), key=math.prod)
        return shapes[len(shapes) // 2]

    @property
    def extents(self) -> list[tuple[int, int]]:
        """The least and the most along each axis."""
        return [*filter(None, [self.lengths]), *((min(axis), max(axis)) for axis in zip(*self.shapes))]

    @property
    def is_uneven(self) -> bool:
        return len(self.shapes) > 1

    @property
    def are_pictures(self) -> bool:
        """Whether the files are pictures, TIFF or NIfTI, in which any size is to be expected."""
        return any(variable.one_sample for variable in self.variables)

    @property
    def has_usual_shape(self) -> bool:
        return 2 * self.shapes[self.usual_shape] > sum(self.shapes.values())


def _rows_and_shape(
    shape: Shape, axis: int | str | None, variable: Summary | None
) -> tuple[int, Shape] | None:
    if axis is None or (variable and variable.one_sample):
        return 1, shape
    if isinstance(axis, str):
        if variable is None or axis not in variable.dimensions:
            return None
        axis = variable.dimensions.index(axis)
    if not -len(shape) <= axis < len(shape):
        return None
    axis %= len(shape)
    return shape[axis], shape[:axis] + shape[axis + 1 :]


def _variable(member: _Member) -> Summary | None:
    file, array = member
    return file.variables[array["name"]] if file.variables else None


def _is_auxiliary(members: list[_Member]) -> bool:
    return bool((variable := _variable(members[0])) and variable.auxiliary)


class Findings:
    """Rows that differ in shape are scenes if `scenes` says so, or if no shape is that of most files."""

    def __init__(self, survey: Survey, request: Request, *, scenes: bool = False) -> None:
        self.problems = [*survey.problems, *(file.problem for file in survey.files if file.problem)]
        self.notes = list(survey.warnings)
        self.arrays: list[ArrayFacts] = []
        axis, only = request.sample_axis, request.names
        self._sample_axis = axis if isinstance(axis, (int, str, type(None))) else 0
        self._readings: dict[tuple[str, str], Reading] = {}
        try:
            self._readings = survey.readings(request)
        except Conflict as conflict:
            self.problems.append(str(conflict))
        self._scenes = scenes
        readable = [file for file in survey.files if not file.problem]
        members: dict[tuple[str | None, str], list[_Member]] = {}
        for file in readable:
            for array in file.arrays:
                members.setdefault((file.key, array["name"]), []).append((file, array))
        per_key = Counter(key for (key, _), found in members.items() if not _is_auxiliary(found))
        unread: list[str] = []
        names = []
        for (key, member), found in members.items():
            auxiliary = _is_auxiliary(found) and per_key[key] > 0
            alone = key is not None and per_key[key] == 1 and not auxiliary
            is_namesake = member == key and _variable(found[0])
            names.append(name := ".".join(filter(None, [key, "" if alone or is_namesake else member])))
            if auxiliary and not only:
                unread.append(name)
            if name in only if only else not auxiliary:
                self._add_array(name, found)
        self.problems += (
            f"there is no array {name!r}, only {names}" for name in only or () if name not in names
        )
        if unread:
            self.notes.append(
                f"coordinates, scalars and annotations, read only if named: {', '.join(unread)}"
            )
        self._compare_members(readable)
        names_found = {array.name for array in self.arrays}
        divided = [
            array.name for array in self.arrays if array.name and lengths_name(array.name) in names_found
        ]
        if divided:
            self.notes.append(f"sequences, end to end beside their lengths: {', '.join(divided)}")
        totals = {array.name: array.rows for array in self.arrays if array.name not in divided}
        if len(set(totals.values())) > 1 and not self.problems:
            if len(per_key) == 1 and not only and all(array.variables for array in self.arrays):
                self.notes.append(
                    "the variables differ in length, so choose among them with fields or --array"
                )
            else:
                self.problems.append(f"named arrays need equal totals, but their rows are {totals}")

    def _compare_members(self, files: list[File]) -> None:
        for key in dict.fromkeys(file.key for file in files):
            names = {
                file.path: tuple(sorted(a["name"] for a in file.arrays if not _is_auxiliary([(file, a)])))
                for file in files
                if file.key == key
            }
            ((usual, _),) = Counter(names.values()).most_common(1)
            self.problems += (
                f"{path} holds the arrays {list(own)}, and most files hold {list(usual)}"
                for path, own in names.items()
                if own != usual
            )

    def _note(self, paths: list[str], what: str) -> None:
        others = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
        if paths and (note := f"{what}: {paths[0]}{others}") not in self.notes:
            self.notes.append(note)

    def _usable(self, name: str, members: list[_Member]) -> list[tuple[str, int, str, Shape]]:
        usable = []
        for file, array in members:
            variable = _variable((file, array))
            place = f"{file.path} (array {array['name']!r})" if array["name"] else file.path
            reading = self._readings.get((name, file.path))
            split = (
                (reading.rows, reading.shape)
                if reading
                else _rows_and_shape(
                    array["shape"], None if file.is_one_sample else self._sample_axis, variable
                )
            )
            if array["problem"]:
                self.problems.append(f"{place}: {array['problem']}")
            elif split is None:
                what = f"shape {array['shape']}" if array["shape"] else "a scalar"
                self.problems.append(
                    f"{place} holds {what}, with no axis {self._sample_axis}; check --sample-axis"
                )
            else:
                usable.append((file.path, split[0], (reading and reading.dtype) or array["dtype"], split[1]))
        return usable

    def _like_most_pictures(
        self, usable: list[tuple[str, int, str, Shape]]
    ) -> list[tuple[str, int, str, Shape]]:
        """A field can convert the others."""
        ((usual, _),) = Counter((dtype, shape[0]) for _, _, dtype, shape in usable).most_common(1)
        odd = [path for path, _, dtype, shape in usable if (dtype, shape[0]) != usual]
        self._note(odd, f"not {usual[1]} channel(s) of {usual[0]} like most, so they need Field(mode=)")
        return [(path, rows, usual[0], (usual[1], *shape[1:])) for path, rows, _, shape in usable]

    def _add_unequal_column(self, name: str, members: list[_Member]) -> bool:
        """Returns whether it is one. In some of its files all lists may happen to be alike."""
        found = [(member[0].path, each) for member in members if (each := _variable(member))]
        if any(each.problem for _, each in found) or not (
            spans := [v.lengths for _, v in found if v.lengths and v.shape[0]]
        ):
            return False
        filled = [each for _, each in found if each.shape[0]]
        spans += [(each.shape[1], each.shape[1]) for each in filled if each.shape[1:] and not each.lengths]
        files = [(path, each.shape[0], each.shape[2:]) for path, each in found]
        dtype = filled[0].text or filled[0].dtype
        lengths = None if filled[0].text else (min(spans)[0], max(most for _, most in spans))
        self.arrays.append(ArrayFacts(name, dtype, files, [each for _, each in found], lengths))
        return True

    def _add_array(self, name: str, members: list[_Member]) -> None:
        if self._add_unequal_column(name, members):
            return
        usable = self._usable(name, members)
        if not usable:
            return
        if members[0][0].is_picture:
            usable = self._like_most_pictures(usable)
        filled = [each for each in usable if each[1]] or usable
        ((kind, _),) = Counter((dtype, len(shape)) for _, _, dtype, shape in filled).most_common(1)
        alike = [(path, rows, shape) for path, rows, dtype, shape in usable if (dtype, len(shape)) == kind]
        facts = ArrayFacts(name or None, kind[0], alike, list(filter(None, map(_variable, members))))
        usual = facts.usual_shape
        any_size = self._scenes or facts.are_pictures or members[0][0].is_one_sample
        are_scenes = facts.is_uneven and (any_size or not facts.has_usual_shape)
        if are_scenes:
            self.notes.append(
                f"the rows{f' of {name!r}' if name else ''} differ in shape, so they need patches=, "
                "batching=, crop or resize"
            )
        else:
            facts.files = [(path, rows, shape) for path, rows, shape in alike if shape == usual]
        for path, rows, dtype, shape in usable:
            is_alike = (dtype, len(shape)) == kind
            if rows and not (is_alike and (are_scenes or shape == usual)):
                self.problems.append(
                    f"{path} has {dtype} rows of shape {shape}, and most files have {kind[0]} {usual}"
                    + ("; if they are scenes to cut patches from, give --patch" if is_alike else "")
                )
        self._note([path for path, rows, _, _ in usable if not rows], "no rows")
        slower = "which is slower to read (fastshard reshard converts it)"
        self._note([f.path for f, a in members if a["compressed"]], f"compressed, {slower}")
        self._note([f.path for f, a in members if a["big_endian"]], f"big-endian, {slower}")
        scattered = [f.path for f, a in members if a["fortran_order"] and sum(n > 1 for n in a["shape"]) > 1]
        self._note(scattered, f"Fortran order, {slower}")
        lacking = [
            member[0].path for member in members if (each := _variable(member)) and each.missing_chunks
        ]
        count = sum(variable.missing_chunks for variable in facts.variables)
        self._note(
            lacking, f"{count} chunk(s) of {name or 'the array'} are absent, and read as the fill value"
        )
        self.arrays.append(facts)
