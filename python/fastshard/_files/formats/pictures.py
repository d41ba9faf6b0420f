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


def _in_archives(members: Members, has_windows: bool) -> PictureList:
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
    # Windows end with each run. Nothing else needs those of folders, of which a shuffled tar has very many.
    folders = (each for run in members.runs for each in (run.by_folder() if has_windows else [run]))
    runs = ((os.fsencode(f"{folder}/"), os.fsencode(names)) for folder, names in folders)
    return PictureList(PathTable(_native.PathTable(runs, False)), list(archives), np.concatenate(tables))


def list_pictures(paths: Sequence[str], *, has_windows: bool = False) -> PictureList:
    if isinstance(paths, Members):
        return _in_archives(paths, has_windows)
    return PictureList(PathTable.of(paths))
