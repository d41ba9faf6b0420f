"""Paths as users give them."""

from __future__ import annotations

import os
import pathlib
import re
from typing import NamedTuple, Union

from .objects import Variants, session
from .objects.tickets import without_secrets

__all__ = ["FileName", "PathLike", "absolute_path", "source_path", "without_secrets"]

PathLike = Union[str, "os.PathLike[str]"]


class FileName(NamedTuple):
    folder: str
    name: str

    @property
    def path(self) -> str:
        return os.path.join(self.folder, self.name)


def absolute_path(path: object, argument: str) -> str:
    """Expands `~`. Links and `..` stay as they are: resolving either can change a file's name or folder."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise TypeError(f"{argument} must be a path, got {type(path).__name__}")
    text = os.fsdecode(path)
    if not text:
        raise ValueError(f"{argument} is an empty path; use '.' for the current folder")
    if "://" in text and not os.path.exists(text):
        shown = without_secrets(text)
        raise ValueError(f"{argument} is the address {shown}; expected a path on a mounted file system")
    return str(pathlib.Path(os.path.expanduser(text)).absolute())


def source_path(path: object, argument: str, named: Variants) -> str:
    """An absolute path, or an object's address without its secrets."""
    text = os.fsdecode(path) if isinstance(path, (str, bytes, os.PathLike)) else ""
    if "://" in text and not os.path.exists(text):
        return session().path_of(text, argument, named)
    if (mangled := re.match("(s3|gs|az|https?):/", text)) and not os.path.exists(mangled[0]):
        raise ValueError(f"{argument} starts with {mangled[0]}, as pathlib leaves {mangled[0]}/; give a str")
    return absolute_path(path, argument)
