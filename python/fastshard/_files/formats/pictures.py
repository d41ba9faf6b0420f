"""Arrays whose rows are JPEG, PNG or other pictures. The core reads each one's header when it needs it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from ... import _native
from ..path_table import PathTable

SUFFIXES = tuple(_native.picture_suffixes())


class PictureList(NamedTuple):
    """The twin of the one in cpp/fastshard/files/picture_list.hpp."""

    paths: (
        PathTable | None
    )  # Without `holders`, each is a file. With them these are names, and may be absent.
    holders: Sequence[str] = ()
    # For each picture: its holder's number, offset and size, and if it is deflated that size and its CRC.
    members: NDArray[Any] | None = None

    @property
    def files(self) -> Sequence[str]:
        return self.holders or self.paths or ()


def is_picture(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def list_pictures(paths: Sequence[str]) -> PictureList:
    return PictureList(PathTable.of(paths))
