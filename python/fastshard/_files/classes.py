"""Folders as classes, numbered as torchvision's ImageFolder does."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Sequence

from .globs import Listings, has_wildcard
from .path_table import folder_runs

NO_DATA = ("lost+found", "__MACOSX")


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
    return [folder for folder in found if os.path.basename(folder) not in NO_DATA]


class Classes:
    """A file's class is the one of `folders` that it lies under, or else its own folder.

    If that gives all files one class, the first level at which their folders differ decides.
    """

    def __init__(self, paths: Sequence[str], folders: Collection[str]) -> None:
        own = {folder.rstrip(os.sep) for folder, _ in folder_runs(paths)}
        self._folders = frozenset(folders)
        if len(own) > 1 and len(self._all_names(own)) == 1:
            shared = len(os.path.commonprefix([folder.split(os.sep) for folder in own]))
            self._folders = frozenset(os.sep.join(folder.split(os.sep)[: shared + 1]) for folder in own)
        self.names = sorted(self._all_names(own))
        self._numbers = {name: number for number, name in enumerate(self.names)}

    def _all_names(self, own: Iterable[str]) -> set[str]:
        return {*map(self._name, own), *map(os.path.basename, self._folders)}

    def number(self, folder: str) -> int:
        return self._numbers[self._name(folder)]

    def _name(self, folder: str) -> str:
        above = folder = folder.rstrip(os.sep)
        while self._folders and above not in self._folders and above != os.path.dirname(above):
            above = os.path.dirname(above)
        if above in self._folders:
            return os.path.basename(above)
        name = os.path.basename(folder)
        return name.removesuffix(".tar").removesuffix(".zip")  # There may be an archive for each class.
