"""Folders as classes, numbered as torchvision's ImageFolder does."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Sequence

from .globs import Listings, has_wildcard
from .path_table import folder_runs


def class_folders(items: Iterable[str], paths: Sequence[str], listings: Listings) -> list[str]:
    """Those right below a source's folders, or that the first wildcard of its patterns matches.

    One without files counts too, so that a set which lacks a class numbers the others as a full one does.
    """
    folders = {folder for folder, _ in folder_runs(paths)}
    found: list[str] = []
    for item in dict.fromkeys(items):
        root, pattern = item.rstrip(os.sep), "*"
        while has_wildcard(root) and not listings.is_folder(root):
            root, pattern = os.path.split(root)
        start = os.path.join(root, "")
        if any(folder.startswith(start) and folder != start for folder in folders):
            found += listings.subfolders(root, pattern)
    return [folder for folder in found if os.path.basename(folder) != "lost+found"]


class Classes:
    """A file's class is the one of `folders` that it lies under, or else its own folder."""

    def __init__(self, paths: Sequence[str], folders: Collection[str]) -> None:
        self._folders = frozenset(folders)
        own = {self._name(folder) for folder, _ in folder_runs(paths)}
        self.names = sorted(own.union(map(os.path.basename, folders)))
        self._numbers = {name: number for number, name in enumerate(self.names)}

    def number(self, folder: str) -> int:
        return self._numbers[self._name(folder)]

    def _name(self, folder: str) -> str:
        above = folder = folder.rstrip(os.sep)
        while self._folders and above not in self._folders and above != os.path.dirname(above):
            above = os.path.dirname(above)
        if above in self._folders:
            return os.path.basename(above)
        return (
            os.path.basename(folder).removesuffix(".tar").removesuffix(".zip")
        )  # An archive for each class.
