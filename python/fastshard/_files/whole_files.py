"""Files of their own, local or objects. `access` adds the members of archives."""

from __future__ import annotations

import os
from io import BufferedReader
from typing import cast

from .objects import session
from .objects.reader import ObjectFile

STARTS = ("s3://", "gs://", "az://", "https://", "http://")


def is_remote(path: str) -> bool:
    return path.startswith(STARTS)


def open_file(path: str) -> BufferedReader:
    return cast(BufferedReader, ObjectFile(path)) if is_remote(path) else open(path, "rb")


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
