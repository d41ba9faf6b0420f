"""From the descriptions of a column of pictures' bytes to the list of pictures that the core takes."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...path_table import PathTable
from ..description import Description, Refused
from ..pictures import PictureList, is_picture
from .elements import NO_BYTES, flatten
from .schema import Column
from .survey import row_offsets

MODES = ("RGB", "L")


def _offsets_in(file: Description, sizes: NDArray[Any]) -> NDArray[Any]:
    if file.runs is None:
        return np.zeros_like(sizes)
    return row_offsets(sizes, np.diff(file.runs["starts"]), file.runs["offsets"])


def pictures_in(files: list[Description]) -> PictureList:
    """Each is read by itself if all lie in their files as they are."""
    files = [file for file in files if file.lengths is not None and len(file.lengths)]
    sizes = [np.asarray(file.lengths, np.int64) for file in files]
    members = np.zeros((sum(map(len, sizes)), 5), np.int64)
    members[:, 0], members[:, 2] = np.repeat(range(len(files)), list(map(len, sizes))), np.concatenate(sizes)
    paths, headers = (
        [file.path for file in files],
        [file.headers for file in files if file.headers is not None],
    )
    if not headers:
        members[:, 1] = np.concatenate(list(map(_offsets_in, files, sizes)))
        return PictureList(None, paths, members)
    members[:, 1] = np.cumsum(members[:, 2]) - members[:, 2]
    return PictureList(None, paths, members, files, np.concatenate(headers))


def pictures_named_in(batches: Iterable[tuple[Any, Column]]) -> PictureList | None:
    """Of a column of files, each batch with its `path` and `bytes`. None unless all rows only name a file."""
    paths: list[str] = []
    for batch, column in batches:
        data, names = (flatten(batch, (*column.path[:-1], part), ()).values for part in ("bytes", "path"))
        own = names.to_pylist()
        if data.null_count < len(data) or not all(
            each and is_picture(each) and "://" not in each for each in own
        ):
            return None
        paths += map(os.path.abspath, own)
    return PictureList(PathTable.of(paths)) if paths else None


def refuse_absent(pictures: PictureList, rows: NDArray[np.int64] | range) -> None:
    """Among the `rows` that are used."""
    chosen = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
    if pictures.members is not None and not pictures.members[chosen, 2].all():
        raise Refused(NO_BYTES)


def mode_of(feature: dict[str, Any]) -> str | None:
    """What Hugging Face would convert them to."""
    if (mode := feature.get("mode")) not in (None, *MODES):
        raise Refused(
            f"Hugging Face would convert it to {mode}, and only RGB and L are made. Cast it to Image()"
        )
    return mode
