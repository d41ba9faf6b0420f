"""Glob patterns and natural order.

The standard `glob` would misread a folder called `run[1]`, loop through symlinks and hide unreadable
folders. Here each folder is listed once, since metadata calls are what hurts cluster file systems.
"""

from __future__ import annotations

import contextlib
import fnmatch
import os
import re
import stat
from collections.abc import Hashable, Iterator, Sequence
from typing import Union

from . import access
from .folders import Entry, Folder, list_folder
from .formats import is_zarr, kind_of_name
from .objects import session

NUMPY_SUFFIXES = (".npy", ".npz")
_DIGITS = re.compile(r"([0-9]+)")
_WILDCARD = re.compile(r"[*?[]")

NaturalKey = tuple[list[Union[str, int]], str]


def natural_key(name: str) -> NaturalKey:
    """Puts `2` before `10`. The name itself breaks ties, so that every rank finds the same order."""
    pieces = _DIGITS.split(name)
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)], name


def has_wildcard(text: str) -> bool:
    return _WILDCARD.search(text) is not None


def literal_start(pattern: str) -> str:
    return _WILDCARD.split(pattern, maxsplit=1)[0]


def match_names(names: Sequence[str], pattern: str) -> list[str]:
    """The names that match. Brackets are literal if some name matches that way, else a set of characters."""
    if not pattern.startswith("."):
        names = [name for name in names if not name.startswith(".")]
    if "[" in pattern and (literal := fnmatch.filter(names, pattern.replace("[", "[[]"))):
        return literal
    return fnmatch.filter(names, pattern)


class Listings:
    """What one search has learnt of the file system."""

    def __init__(self) -> None:
        self._folders: dict[str, Folder] = {}
        self._unlisted: dict[str, Folder] = {}
        self._statuses: dict[str, os.stat_result | None] = {}

    def folder(self, path: str) -> Folder:
        if path not in self._folders:
            self._folders[path] = list_folder(path)
        return self._folders[path]

    def visible(self, path: str) -> Folder:
        """A file can be readable in a folder that cannot be listed."""
        if access.can_list(path):
            with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                return self.folder(path)
        if path not in self._unlisted:
            names = session().names_seen_in(path) if access.is_remote(path) else []
            self._unlisted[path] = Folder(path, 0, dict.fromkeys(names, Entry("file", 0)))
        return self._unlisted[path]

    def status(self, path: str) -> os.stat_result | None:
        if path not in self._statuses:
            try:
                self._statuses[path] = os.stat(path)
            except (OSError, ValueError):
                self._statuses[path] = None
        return self._statuses[path]

    def _listed(self, folder: str, name: str) -> Entry | None:
        entry = self._folders[folder].entries.get(name) if folder in self._folders else None
        return entry if entry and entry.kind != "link" else None

    def kind(self, folder: str, name: str) -> str | None:
        """What a name leads to: "file", "folder", "other" or nothing. A listed name costs no call."""
        if entry := self._listed(folder, name):
            return entry.kind
        if access.is_remote(folder):
            path = os.path.join(folder, name)
            return "folder" if self.is_folder(path) else "file" if self._is_object(path) else None
        if (status := self.status(os.path.join(folder, name))) is None:
            return None
        return (
            "file" if stat.S_ISREG(status.st_mode) else "folder" if stat.S_ISDIR(status.st_mode) else "other"
        )

    def has_file(self, folder: str, name: str) -> bool:
        """For a file that may lie beside a source's. If the folder was listed, its absence costs no call."""
        if (
            not access.is_remote(folder)
            and folder in self._folders
            and name not in self._folders[folder].entries
        ):
            return False
        with contextlib.suppress(
            PermissionError
        ):  # So a store answers for an absent key, if it may not be listed.
            return self.kind(folder, name) == "file"
        return False

    def _is_pattern(self, path: str) -> bool:
        """Asking a store for what is almost surely a pattern would be a waste, or be denied."""
        return access.is_remote(path) and "*" in path and session().is_unknown(path)

    def is_folder(self, path: str) -> bool:
        return not self._is_pattern(path) and access.is_folder(path)

    def _is_object(self, path: str) -> bool:
        return not self._is_pattern(path) and access.is_file(path)

    def size(self, path: str) -> int | None:
        if access.is_remote(path):
            return access.size_of(path)
        return status.st_size if (status := self.status(path)) else None

    def identity(self, folder: str, name: str, *, exact: bool = False) -> Hashable:
        """Equal for all names of one file. Some listings give all files one number, unless it is `exact`."""
        if access.is_remote(folder):
            return os.path.join(folder, name)
        if not exact and (entry := self._listed(folder, name)):
            return self._folders[folder].device, entry.inode
        status = self.status(os.path.join(folder, name))
        return (status.st_dev, status.st_ino) if status and status.st_ino else (folder, name)

    def is_store(self, folder: str) -> bool:
        """Whether a folder is Zarr's or Blosc2's, and so counts as one file."""
        if kind_of_name(folder) == "Blosc2" and self.has_file(folder, "chunks.b2frame"):
            return True
        named = kind_of_name(folder) == "Zarr"
        if (named or not access.can_list(folder)) and is_zarr(folder):
            return True  # It may have millions of chunks, so it is not listed.
        names = self.visible(folder).entries
        marked = named or not names.keys().isdisjoint(access.ZARR_MARKERS)
        return marked and not any(name.lower().endswith(NUMPY_SUFFIXES) for name in names)

    def matches(self, folder: str, pattern: str) -> list[str]:
        return match_names(list(self.folder(folder).names_starting(literal_start(pattern))), pattern)

    def subfolders(self, folder: str, pattern: str) -> list[str]:
        names = [name for name in self.matches(folder, pattern) if self.kind(folder, name) == "folder"]
        return [os.path.join(folder, name) for name in sorted(names, key=natural_key)]

    def folders(self, pattern: str) -> list[str]:
        """The folders that an absolute pattern matches, in natural order."""
        found, parts = [os.sep], list(filter(None, pattern.split(os.sep)))
        if access.is_remote(pattern):  # Folders above the pattern need not be open to listing.
            parts = pattern.removesuffix("/").split("/")
            literal = next((at for at in range(3, len(parts)) if has_wildcard(parts[at])), len(parts))
            found, parts = ["/".join(parts[:literal]) + "/" * (not parts[literal - 1])], parts[literal:]
        for part in parts:
            access.list_ahead(found)
            if part == "**":
                found = list(self._trees(found))
            else:
                found = [match for folder in found for match in self._step(folder, part)]
        access.list_ahead(found)
        return found

    def _step(self, folder: str, part: str) -> Iterator[str]:
        literal = os.path.join(folder, part) + "/" * (not part)
        if self.is_folder(literal):
            yield literal
        elif has_wildcard(part):
            yield from self.subfolders(folder, part)
        elif os.path.islink(literal):
            refuse_dangling(literal)

    def _trees(self, roots: list[str]) -> Iterator[str]:
        """Follows links, but enters no folder twice: `latest -> run3` must not double the data."""
        seen = set()
        pending = roots[::-1]
        while pending:
            folder = pending.pop()
            identity: Hashable = (
                folder if access.is_remote(folder) else os.stat(folder)[1:3]
            )  # Inode, device.
            if identity not in seen:
                seen.add(identity)
                yield folder
                below = self.subfolders(folder, "*")[::-1]
                access.list_ahead(below)
                # Only root can list the lost+found at the top of a disk.
                pending += (
                    path
                    for path in below
                    if os.path.basename(path) != "lost+found" and not self.is_store(path)
                )


def refuse_dangling(link: str) -> None:
    if not os.path.exists(link):
        raise FileNotFoundError(
            f"{link} is a link to {os.readlink(link)}, which does not exist; "
            "fetch or mount the target, or remove the link"
        )
