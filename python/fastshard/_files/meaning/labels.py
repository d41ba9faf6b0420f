"""Bands, variables or stations that are named by text come in one order."""

from __future__ import annotations

from collections.abc import Sequence

from .arrays import TurnedArray, TurnedFile
from .kinds import kind_of
from .request import Conflict


def refuse_other_orders(arrays: Sequence[TurnedArray]) -> None:
    firsts: dict[object, tuple[tuple[str, ...], TurnedArray, TurnedFile]] = {}
    for array in arrays:
        for number, file in enumerate(array.files):
            for at, axis in enumerate(file.stored.declared.axes):
                if not axis.labels:
                    continue
                # A TIFF's bands have no name. Rows go only with those of the other arrays' files.
                name = axis.name or "band"
                key = kind_of(axis) or name, frozenset(axis.labels), number if at == file.row_axis else None
                labels, lead, first = firsts.setdefault(key, (axis.labels, array, file))
                if labels != axis.labels and len(labels) == len(axis.labels) == len(key[1]):
                    index = next(n for n, label in enumerate(labels) if label != axis.labels[n])
                    raise Conflict(
                        f"{lead.place(first)} and {array.place(file)} have the same labels along {name!r} in "
                        f"different orders: at index {index}, one has {labels[index]!r} and the other "
                        f"{axis.labels[index]!r}.",
                        "Write them in one order",
                        "grid",
                    )
