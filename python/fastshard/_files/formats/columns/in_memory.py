"""A column that pyarrow holds, read where it is."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..description import Description
from .describing import form_of, outline, settled
from .elements import elements_of
from .schema import column_in
from .survey import scan

_PROBES = 1024


class _First(np.ndarray):
    """The first batch's elements, which keep the others."""

    others: Any = None


def _digest_of(parts: list[NDArray[Any]]) -> int:
    """Of values from all over, wherever its batches end. States keep it, so it may never change."""
    starts = np.cumsum([0, *map(len, parts)])
    places = np.unique((starts[-1] - 1) * np.arange(_PROBES) // (_PROBES - 1))[: starts[-1]]
    owners = np.searchsorted(starts, places, "right") - 1
    return 1 + zlib.crc32(
        b"".join(parts[at][places[owners == at] - starts[at]].tobytes() for at in np.unique(owners))
    )


def describe_held(
    table: Any, name: str, label: str, *, as_sequences: bool, may_lack: bool = False
) -> Description:
    column = column_in(table.schema, name)._replace(may_lack=may_lack)
    batches = [each for each in table.column(column.field).chunks if len(each)]
    survey = scan(column := settled(column, batches), batches)
    while (form := form_of(column, [survey], as_sequences=as_sequences)) is None:
        survey = scan(column := column.as_json(), batches)
    described, counts = outline(label, column, survey, form)
    parts = [elements_of(batches[at], column, form) for at in np.flatnonzero(counts)]
    if form.has_nulls or len(parts) < 2:  # Only values in one piece can be converted.
        parts, described.runs = parts if len(parts) == 1 else [np.concatenate(parts or [np.zeros(0)])], None
    described.memory = first = parts[0].view(_First)
    first.others = parts
    if described.runs is not None:
        described.runs["offsets"] = (
            np.array([part.ctypes.data for part in parts], np.int64) - first.ctypes.data
        )
    described.digest = _digest_of(parts)
    return described
