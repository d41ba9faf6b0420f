"""From the tables of a source to the descriptions of the columns that are wanted."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ..._base.errors import FormatError
from .columns.container import KINDS
from .columns.in_memory import describe_held
from .columns.objects import ViewedFiles
from .columns.partitions import as_table, partitions_of
from .columns.pictures import mode_of, pictures_in, pictures_named_in, refuse_absent
from .columns.schema import classes_of, column_in, feature_of, has_column, names_in
from .columns.sound import refuse_conversion
from .containers import naming_errors
from .description import Container, Description, Refused
from .kinds import kind_of
from .opening import DescribedArray, _choose
from .pictures import PictureList, list_pictures
from .table_files import FileGroup

_kept: weakref.WeakKeyDictionary[object, list[Any]] = weakref.WeakKeyDictionary()
_IN_MEMORY = "The table in memory"


def are_tables(paths: Sequence[str]) -> bool:
    return isinstance(paths, ViewedFiles) or kind_of(paths[0]) in KINDS


class _Names(Container):
    def __init__(self, schema: Any, shown: Collection[str] | None, partitions: dict[str, list[str]]) -> None:
        self._schema, self._shown, self._partitions = schema, shown, partitions

    def names(self) -> dict[str, bool]:
        """A folder that all files lie in is seldom meant as a column."""
        shown = (field for field in self._schema if self._shown is None or field.name in self._shown)
        alike = {name: len(set(values)) == 1 for name, values in self._partitions.items()}
        return dict.fromkeys(names_in(shown), False) | alike

    def has(self, name: str) -> bool:
        return name in self._partitions or has_column(self._schema, name)


def _rows_in(files: list[Description]) -> int:
    return sum(each.shape[0] if each.lengths is None else len(each.lengths) for each in files)


class _Columns:
    """Those of one source, wherever each of them lies."""

    def __init__(self, paths: Sequence[str], *, as_sequences: bool) -> None:
        self._view = view = paths.view if isinstance(paths, ViewedFiles) else None
        self._group, self._as_sequences = FileGroup(paths, view), as_sequences
        self.place = paths[0] if paths else _IN_MEMORY
        if view:
            self._schema = view.schema
        else:
            with self._group.opened(0) as first:
                self._schema = first.schema
        found = {} if view else partitions_of(paths)
        self._partitions = {name: each for name, each in found.items() if name not in self._schema.names}
        self.names = _Names(self._schema, view.shown if view else None, self._partitions)

    def _name_in_files(self, name: str) -> str | None:
        """None if it is held in memory."""
        if not (view := self._view):
            return name
        top = view.schema.field(column_in(view.schema, name).field).name
        return view.stored[top] + name[len(top) :] if top in view.stored else None

    def _describe(self, name: str) -> list[Description]:
        if not (view := self._view):
            return self._group.describe(name, as_sequences=self._as_sequences)
        if (stored := self._name_in_files(name)) is None:
            with naming_errors(_IN_MEMORY, name):
                options = {"as_sequences": self._as_sequences, "may_lack": view.rows is not None}
                files = [describe_held(view.held, name, _IN_MEMORY, **options)]
        else:
            files = self._group.describe(stored, as_sequences=self._as_sequences)
        if (rows := _rows_in(files)) != view.stored_rows:
            raise OSError(
                f"{files[0].path} and the dataset's other files have {rows} rows, and had {view.stored_rows} "
                "when it was loaded. Load it again."
            )
        return [copy.copy(each) for each in files * view.copies]

    def _pictures_by_path(self, name: str) -> PictureList | None:
        with naming_errors(self.place, name):
            column = column_in(self._schema, name)
        if column.kind != "file":
            return None
        if self._view and self._name_in_files(name) is None:
            column = column_in(self._view.held.schema, name)
            found = pictures_named_in((each, column) for each in self._view.held.column(column.field).chunks)
        else:
            found = pictures_named_in(self._group.whole_files(self._name_in_files(name) or name))
        copies = self._view.copies if self._view else 1
        return found if not found or copies == 1 else list_pictures(list(found.files) * copies)

    def array(self, name: str, member: str) -> DescribedArray:
        """`name` is the dataset's for it."""
        if values := self._partitions.get(member):
            table = as_table(member, values, self._group.rows())
            return DescribedArray(name, "", [describe_held(table, member, self.place, as_sequences=False)])
        with naming_errors(self.place, member):
            feature = feature_of(self._schema, member)
        is_raw = feature.get("decode") is False and has_column(self._schema, f"{member}.bytes")
        try:
            files = self._describe(f"{member}.bytes" if is_raw else member)
        except FormatError:
            if is_raw or not (named := self._pictures_by_path(member)):
                raise
            with naming_errors(self.place, member):
                return DescribedArray(name, "", [], named._replace(mode=mode_of(feature)))
        classes = classes_of(feature)
        if not self._view:
            self._group.refuse_other_classes(member, classes)
        for file in files if classes else ():
            file.declared = file.declared._replace(values=file.declared.values._replace(categories=classes))
        with naming_errors(self.place, member):
            refuse_conversion(feature, files[0].declared.values.rate, files[0].shape[-1])
            if (
                feature.get("_type") == "Image"
                and files[0].text == "bytes"
                and not is_raw
                and _rows_in(files)
            ):
                raise Refused(
                    "its pictures are in a format that is not decoded within tables, such as TIFF. Give "
                    f"Field('{name}.bytes'), and decode that in map"
                )
            if files[0].text != "picture":
                return DescribedArray(name, "", files)
            pictures = pictures_in(files)._replace(mode=mode_of(feature))
            if self._view and self._view.rows is not None:
                refuse_absent(pictures, self._view.rows)
            return DescribedArray(name, "", [], pictures)


def describe_tables(
    key: str | None, paths: Sequence[str], wanted: Collection[str] | None, *, as_sequences: bool
) -> list[DescribedArray]:
    """With `as_sequences`, lists count as unequal even if they happen to be alike."""
    columns = _Columns(paths, as_sequences=as_sequences)
    with naming_errors(columns.place):
        chosen, listed = _choose(columns.names, key, wanted or [""]), list(columns.names.names())
    for name in wanted or ():
        if name and name not in chosen and (key is None or name.startswith(f"{key}.")):
            shown = ", ".join(map(repr, listed[:50])) + ", ..." * bool(listed[50:])
            raise ValueError(f"The array {name!r} is named, but the table has only {shown}.")
    arrays = []
    for name, member in chosen.items():
        try:
            arrays.append(columns.array(name, member))
        except FormatError as error:
            arrays.append(DescribedArray(name, str(error), []))
    return arrays


class TableColumn(NamedTuple):
    """What a dataset must know of it beyond its array."""

    lengths: list[NDArray[Any]] | None = None  # By file, if its rows are unequal.
    text: str = ""
    digest: int = 0  # If it is in memory.
    is_sound: bool = False
    mode: str | None = None
    beyond_floats: bool = False


def _column_of(array: DescribedArray) -> TableColumn:
    if array.pictures or not array.files:
        return TableColumn(mode=array.pictures.mode if array.pictures else None)
    first, lengths = array.files[0], [each.lengths for each in array.files if each.lengths is not None]
    is_sound, beyond = bool(lengths and first.declared.values.rate), any(f.beyond_floats for f in array.files)
    return TableColumn(lengths or None, first.text, first.digest, is_sound, beyond_floats=beyond)


def columns_among(arrays: Iterable[DescribedArray]) -> dict[str, TableColumn]:
    return {array.name: column for array in arrays if any(column := _column_of(array))}


def keep_decoders(reader: object, arrays: Iterable[DescribedArray]) -> None:
    """For as long as `reader` lives."""
    files = (file for array in arrays for file in (array.pictures.column if array.pictures else array.files))
    if kept := [file.keeps for file in files if file.keeps]:
        _kept[reader] = kept
