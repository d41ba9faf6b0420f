"""The few questions that are asked of files, for local ones and objects alike.

Unlike `os.path`'s, these raise if a store cannot tell: a failed request must never pass for an absent file.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from io import BufferedReader
from typing import BinaryIO, cast

from .. import _native
from .objects import in_parallel, session
from .objects.reader import ObjectFile

ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_STARTS = ("s3://", "gs://", "az://", "https://", "http://")


def is_remote(path: str) -> bool:
    return path.startswith(_STARTS)


def can_list(path: str) -> bool:
    return not path.startswith(_STARTS[3:])


def split(path: str) -> tuple[str, str]:
    """Unlike `os.path.split`, it keeps the `//` of a key: joining the two gives the path again."""
    folder, name = os.path.split(path)
    if is_remote(path) and len(path) - len(name) > len(folder) + 1:
        return path[: len(path) - len(name)], name
    return folder, name


def open_file(path: str) -> BufferedReader:
    return cast(BufferedReader, ObjectFile(path)) if is_remote(path) else open(path, "rb")


def read_at(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def size_of(path: str) -> int:
    return session().require(path).size if is_remote(path) else os.path.getsize(path)


def version_of(path: str) -> tuple[int, int]:
    """Its size, and a number that changes when it is written."""
    if is_remote(path):
        return session().require(path)
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def is_file(path: str) -> bool:
    if not is_remote(path):
        return os.path.isfile(path)
    return not session().is_listed_folder(path) and session().find(path) is not None


def is_folder(path: str) -> bool:
    if not is_remote(path):
        return os.path.isdir(path)
    if not can_list(path):
        return _is_zarr_on_web(path)
    if (listed := session().is_listed_folder(path)) is not None:
        return listed
    found = session().find(path)
    return not (found and found.size) and bool(session().names_in(path))


def _is_zarr_on_web(path: str) -> bool:
    """That is the only folder that can be told there. Asked for one, a server sends a page or any error."""
    failure = None
    if not path.endswith(".zarr"):
        try:
            if session().find(path) and not session().read(path, 0, 64).lstrip().startswith(b"<"):
                return False
        except OSError as error:
            failure = error
    try:
        if any(is_file(os.path.join(path, name)) for name in ZARR_MARKERS):
            return True
    except OSError as error:
        failure = failure or (error if path.endswith(".zarr") else None)
    if failure:
        raise failure
    return False


def names_in(folder: str) -> list[str]:
    return list(session().names_in(folder)) if is_remote(folder) else os.listdir(folder)


def list_below(folder: str) -> None:
    """Says that all of a tree will be listed, which a store can do in one go."""
    if is_remote(folder):
        session().names_in(folder, whole_tree=True)


def list_ahead(folders: Iterable[str]) -> None:
    if remote := [folder for folder in folders if is_remote(folder) and can_list(folder)]:
        list(in_parallel(session().names_in, remote))


def files_below(folder: str) -> Iterator[str]:
    if not is_remote(folder):
        yield from (os.path.join(above, name) for above, _, names in os.walk(folder) for name in names)
    elif can_list(folder):
        for name, is_below in session().names_in(folder, whole_tree=True).items():
            path = os.path.join(folder, name)
            yield from files_below(path) if is_below else [path]


def find_ahead(paths: Iterable[str], first_bytes: int = 1 << 16) -> None:
    """Looks for objects in parallel, and fetches the starts of those that no listing has shown."""

    def look(path: str) -> None:
        try:
            session().find(path, first_bytes)
        except OSError:
            if can_list(path):  # Else it may be a folder, and whoever needs it will ask again.
                raise

    if len(remote := [path for path in paths if is_remote(path) and session().is_unknown(path)]) > 1:
        list(in_parallel(look, remote))


def read_ahead(paths: Iterable[str]) -> None:
    """Fetches the starts of the objects that are there, in parallel."""
    if len(remote := list(filter(is_remote, paths))) > 1:
        list(in_parallel(lambda path: is_file(path) and session().read(path, 0, 1), remote))


def objects_among(paths: Iterable[str]) -> _native.ObjectList | None:
    """What the core must know to open these files; None if all are local."""
    remote = list(dict.fromkeys(filter(is_remote, paths)))
    find_ahead(remote)
    return session().for_the_core(remote) if remote else None
