"""From the descriptions of a column of pictures' bytes to the list of pictures that the core takes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..description import Description, Refused
from ..pictures import PictureList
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
    if len(headers) < len(files):
        raise Refused(
            "only some of its files are compressed. Open the two kinds apart, and join them with "
            "ConcatDataset"
        )
    members[:, 1] = np.cumsum(members[:, 2]) - members[:, 2]
    return PictureList(None, paths, members, files, np.concatenate(headers))


def mode_of(feature: dict[str, Any]) -> str | None:
    """What Hugging Face would convert them to."""
    if (mode := feature.get("mode")) not in (None, *MODES):
        raise Refused(
            f"Hugging Face would convert it to {mode}, and only RGB and L are made. Cast it to Image()"
        )
    return mode
