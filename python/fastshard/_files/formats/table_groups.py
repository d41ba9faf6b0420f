"""From the tables of a source to the descriptions of the columns that are wanted.

Unlike in other formats, no file can be described alone: whether a column's rows are alike, and whether it has
nulls, is decided over all of them.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from numpy.typing import NDArray
from tqdm import tqdm

from ..._base.errors import FormatError
from ..._system.resources import usable_cpus
from .. import access
from ..objects import in_parallel
from ..objects.reader import failing_with_requests
from .columns import survey_cache
from .columns.container import KINDS, open_table
from .columns.describing import describe, form_of, settled
from .columns.in_memory import describe_held
from .columns.objects import View, ViewedFiles
from .columns.pictures import mode_of, pictures_in
from .columns.schema import Column, column_in, feature_of, has_column, names_in
from .columns.sound import refuse_resampling
from .columns.survey import Survey, TableFile
from .containers import naming_errors
from .description import Container, Description
from .kinds import kind_of
from .opening import DescribedArray, _choose

_T = TypeVar("_T")
_kept: weakref.WeakKeyDictionary[object, list[Any]] = weakref.WeakKeyDictionary()
_MOST_THREADS = 8  # Each may hold a decoded row group.


def are_tables(paths: Sequence[str]) -> bool:
    return isinstance(paths, ViewedFiles) or kind_of(paths[0]) in KINDS


class _Names(Container):
    def __init__(self, schema: Any, shown: Collection[str] | None = None) -> None:
        self._schema, self._shown = schema, shown

    def names(self) -> dict[str, bool]:
        shown = (field for field in self._schema if self._shown is None or field.name in self._shown)
        return dict.fromkeys(names_in(shown), False)

    def has(self, name: str) -> bool:
        return has_column(self._schema, name)


class _Group:
    """Its files are open only while they are worked on, and keep what they have learnt."""

    def __init__(self, paths: Sequence[str]) -> None:
        access.find_ahead(paths)
        self._paths = paths
        self._threads = 32 if any(map(access.is_remote, paths)) else min(usable_cpus(), _MOST_THREADS)
        self._versions = list(in_parallel(access.version_of, paths))
        self._files: list[TableFile | None] = [None] * len(paths)

    @contextlib.contextmanager
    def opened(self, number: int, name: str = "") -> Iterator[TableFile]:
        path = self._paths[number]
        with failing_with_requests(), naming_errors(path, name):
            file = self._files[number] = self._files[number] or open_table(path)
            with contextlib.closing(file):
                yield file

    def _each(self, work: Callable[[int], _T]) -> list[_T]:
        numbers = range(len(self._paths))
        done = in_parallel(work, numbers, self._threads) if len(numbers) > 1 else map(work, numbers)
        return list(tqdm(done, "Opening", len(numbers), leave=False, unit=" files", delay=2, disable=None))

    def _columns(self, name: str) -> list[Column]:
        def find(number: int) -> Column | None:
            with self.opened(number, name) as file:
                return column_in(file.schema, name) if has_column(file.schema, name) else None

        found = self._each(find)
        for path, column in zip(self._paths, found):
            if column is None:
                raise FormatError(
                    f"{path} has no column {name!r}, but {self._paths[0]} has. Narrow the source."
                )
            if found[0] and (column.kind, len(column.extents)) != (found[0].kind, len(found[0].extents)):
                raise FormatError(
                    f"The column {name!r} has one type in {self._paths[0]}, and another in {path}. Narrow "
                    "the source, or cast them alike."
                )
        columns = list(filter(None, found))
        for number, column in enumerate(columns if columns[0].kind == "file" else ()):
            with self.opened(number, name) as file:
                if (kind := settled(column, file.batches(column)).kind) != "file":
                    return [each._replace(kind=kind) for each in columns]
        return columns

    def _surveys(self, name: str, columns: list[Column]) -> list[Survey]:
        def survey(number: int) -> Survey:
            with self.opened(number, name) as file:
                return file.survey(columns[number])

        return survey_cache.cached(self._paths, f"{columns[0].kind} {name}", lambda: self._each(survey))

    def describe(self, name: str, *, as_sequences: bool) -> list[Description]:
        columns = self._columns(name)
        while True:
            surveys = self._surveys(name, columns)
            with naming_errors(self._paths[0], name):
                if form := form_of(columns[0], surveys, as_sequences=as_sequences):
                    break
            columns = [column.as_json() for column in columns]

        def one(number: int) -> Description:
            with self.opened(number, name) as file:
                described = describe(file, columns[number], surveys[number], form)
            described.version = self._versions[number]
            return described

        return self._each(one)


def _rows_in(files: list[Description]) -> int:
    return sum(each.shape[0] if each.lengths is None else len(each.lengths) for each in files)


def _of_view(view: View, group: _Group, name: str, *, as_sequences: bool) -> list[Description]:
    with naming_errors(label := "The table in memory", name):
        top = view.schema.field(column_in(view.schema, name).field).name
        if top not in view.stored:
            return [describe_held(view.held, name, label, as_sequences=as_sequences)]
    files = group.describe(view.stored[top] + name[len(top) :], as_sequences=as_sequences)
    if (rows := _rows_in(files)) != view.stored_rows:
        raise OSError(
            f"{files[0].path} and the dataset's other files have {rows} rows, and had {view.stored_rows} "
            "when it was loaded. Load it again."
        )
    return files


def describe_tables(
    key: str | None, paths: Sequence[str], wanted: Collection[str] | None, *, as_sequences: bool
) -> list[DescribedArray]:
    """With `as_sequences`, lists count as unequal even if they happen to be alike."""
    group, view = _Group(paths), paths.view if isinstance(paths, ViewedFiles) else None
    with naming_errors("The table") if view else group.opened(0) as first:
        schema = first.schema if first else view and view.schema
        names = _Names(schema, view.shown if view else None)
        chosen, listed = _choose(names, key, wanted or [""]), list(names.names())
    for name in wanted or ():
        if (
            name
            and name not in chosen
            and (key is None or name.startswith(f"{key}."))
            and not (key and name == key)
        ):
            shown = ", ".join(map(repr, listed[:50])) + ", ..." * bool(listed[50:])
            raise ValueError(f"The array {name!r} is named, but the table has only {shown}.")
    arrays = []
    for name, member in chosen.items():
        try:
            with naming_errors(place := paths[0] if paths else "The table in memory", member):
                feature = feature_of(schema, member)
            member += ".bytes" * (feature.get("decode") is False and has_column(schema, f"{member}.bytes"))
            if view:
                files = _of_view(view, group, member, as_sequences=as_sequences)
            else:
                files = group.describe(member, as_sequences=as_sequences)
            with naming_errors(place, member):
                refuse_resampling(feature, files[0].declared.values.rate)
                pictures = (
                    pictures_in(files)._replace(mode=mode_of(feature)) if files[0].text == "picture" else None
                )
        except FormatError as error:
            arrays.append(DescribedArray(name, str(error), []))
        else:
            arrays.append(DescribedArray(name, "", [] if pictures else files, pictures))
    return arrays


class TableColumn(NamedTuple):
    """What a dataset must know of it beyond its array."""

    lengths: list[NDArray[Any]] | None = None  # By file, if its rows are unequal.
    text: str = ""
    digest: int = 0  # If it is in memory.
    is_sound: bool = False
    mode: str | None = None


def _column_of(array: DescribedArray) -> TableColumn:
    if array.pictures or not array.files:
        return TableColumn(mode=array.pictures.mode if array.pictures else None)
    first, lengths = array.files[0], [each.lengths for each in array.files if each.lengths is not None]
    return TableColumn(
        lengths or None, first.text, first.digest, bool(lengths and first.declared.values.rate)
    )


def columns_among(arrays: Iterable[DescribedArray]) -> dict[str, TableColumn]:
    return {array.name: column for array in arrays if any(column := _column_of(array))}


def keep_decoders(reader: object, arrays: Iterable[DescribedArray]) -> None:
    """For as long as `reader` lives."""
    files = (file for array in arrays for file in (array.pictures.column if array.pictures else array.files))
    if kept := [file.keeps for file in files if file.keeps]:
        _kept[reader] = kept
