"""One table on its own."""

from __future__ import annotations

import contextlib

from ..description import Container, Description, Refused
from ..kinds import kind_of
from .describing import describe, form_of, settled
from .ipc import ArrowFile
from .parquet import ParquetFile
from .schema import arrow, column_in, has_column, names_in
from .survey import TableFile

KINDS = ("Arrow", "Parquet")


def open_table(path: str) -> TableFile:
    return ParquetFile(path) if kind_of(path) == "Parquet" else ArrowFile(path)


class Table(Container):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._file = open_table(path)

    def names(self) -> dict[str, bool]:
        return dict.fromkeys(names_in(self._file.schema), False)

    def has(self, name: str) -> bool:
        return has_column(self._file.schema, name)

    def describe(self, name: str) -> Description:
        column = column_in(self._file.schema, name)
        survey = self._file.survey(column := settled(column, self._file.batches(column)))
        while (form := form_of(column, [survey], as_sequences=False)) is None:
            survey = self._file.survey(column := column.as_json())
        return describe(self._file, column, survey, form)

    def close(self) -> None:
        self._file.close()


def check_text(path: str, name: str) -> None:
    """Raises Refused unless all of a column's text is UTF-8."""
    with contextlib.closing(open_table(path)) as file:
        column, first = column_in(file.schema, name), 0
        for batch in file.batches(column):
            try:
                batch.validate(full=True)
            except arrow().ArrowInvalid as error:
                raise Refused(
                    f"its text is damaged in the batch from row {first} on ({error}). Copy the file again"
                ) from None
            first += len(batch)
