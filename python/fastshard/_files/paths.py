"""Paths as users give them."""

from __future__ import annotations

import os
import pathlib
from typing import NamedTuple, Union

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
        raise ValueError(f"{argument} is the address {text}; expected a path on a mounted file system")
    return str(pathlib.Path(os.path.expanduser(text)).absolute())
