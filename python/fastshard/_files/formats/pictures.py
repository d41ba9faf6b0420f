"""Arrays whose rows are JPEG, PNG or other pictures. The core reads each one's header when it needs it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ... import _native
from ..._base.errors import FormatError
from ..archives import index_ahead
from ..archives.archive import DEFLATED, STORED
from ..members import Members
from ..path_table import PathTable
from .description import Description

SUFFIXES = tuple(_native.picture_suffixes())


class PictureList(NamedTuple):
    """The twin of the one in cpp/fastshard/files/picture_list.hpp."""

    paths: (
        PathTable | None
    )  # Without `holders`, each is a file. With them these are names, and may be absent.
    holders: Sequence[str] = ()
    # For each picture: its holder's number, offset and size, and if it is deflated that size and its CRC.
    members: NDArray[Any] | None = None
    # If their bytes must be decoded or are in memory: that array, in which the offsets then count, and each
    # picture's packed header.
    column: Sequence[Description] = ()
    headers: NDArray[Any] | tuple[()] = ()
    mode: str | None = None  # That of a field which gives none.

    @property
    def files(self) -> Sequence[str]:
        return self.holders or self.paths or ()


def is_picture(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def _in_archives(members: Members) -> PictureList:
    archives = {each.path: (number, each) for number, each in enumerate(index_ahead(members.holders))}
    tables = []
    for holder, names in members.runs:
        number, archive = archives[holder]
        offsets, stored_sizes, sizes, methods, crcs = archive.places(names).T
        if len(odd := np.flatnonzero((methods != STORED) & (methods != DEFLATED))):
            raise FormatError(
                f"{holder}/{names.split(chr(0))[odd[0]]} is compressed by another method than deflate. Pack "
                "the pictures with zip -0."
            )
        columns = np.full_like(sizes, number), offsets, sizes, stored_sizes * (methods == DEFLATED), crcs
        tables.append(np.column_stack(columns))
    runs = ((os.fsencode(f"{holder}/"), os.fsencode(names)) for holder, names in members.runs)
    return PictureList(PathTable(_native.PathTable(runs, False)), list(archives), np.concatenate(tables))


def list_pictures(paths: Sequence[str]) -> PictureList:
    return _in_archives(paths) if isinstance(paths, Members) else PictureList(PathTable.of(paths))
