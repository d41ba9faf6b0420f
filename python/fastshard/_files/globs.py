"""Folder listings, glob patterns and natural order.

The standard `glob` would misread a folder called `run[1]`, loop through symlinks and hide unreadable
folders. Here each folder is listed once, since metadata calls are what hurts cluster file systems.
"""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from typing import Union

_DIGITS = re.compile(r"([0-9]+)")
_WILDCARD = re.compile(r"[*?[]")

NaturalKey = tuple[list[Union[str, int]], str]


def natural_key(name: str) -> NaturalKey:
    """Puts `2` before `10`. The name itself breaks ties, so that every rank finds the same order."""
    pieces = _DIGITS.split(name)
    return [int(piece) if position % 2 else piece for position, piece in enumerate(pieces)], name


def has_wildcard(text: str) -> bool:
    return _WILDCARD.search(text) is not None


def match_names(names: Sequence[str], pattern: str) -> list[str]:
    """The names that match. Brackets are literal if some name matches that way, else a set of characters."""
    if not pattern.startswith("."):
        names = [name for name in names if not name.startswith(".")]
    if "[" in pattern and (literal := fnmatch.filter(names, pattern.replace("[", "[[]"))):
        return literal
    return fnmatch.filter(names, pattern)


class Listings:
    """The folders seen during one search."""

    def __init__(self) -> None:
        self._entries: dict[str, dict[str, os.DirEntry[str]]] = {}

    def entries(self, folder: str) -> dict[str, os.DirEntry[str]]:
        if folder not in self._entries:
            with os.scandir(folder) as found:
                self._entries[folder] = {entry.name: entry for entry in found}
        return self._entries[folder]

    def subfolders(self, folder: str, pattern: str) -> list[str]:
        entries = self.entries(folder)
        names = [name for name in match_names(list(entries), pattern) if entries[name].is_dir()]
        return [entries[name].path for name in sorted(names, key=natural_key)]

    def folders(self, pattern: str) -> list[str]:
        """The folders that an absolute pattern matches, in natural order."""
        found = [os.sep]
        for part in filter(None, pattern.split(os.sep)):
            if part == "**":
                found = list(self._trees(found))
            else:
                found = [match for folder in found for match in self._step(folder, part)]
        return found

    def _step(self, folder: str, part: str) -> Iterator[str]:
        literal = os.path.join(folder, part)
        if os.path.isdir(literal):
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
            status = os.stat(folder)
            if (status.st_dev, status.st_ino) not in seen:
                seen.add((status.st_dev, status.st_ino))
                yield folder
                below = reversed(self.subfolders(folder, "*"))
                # Only root can list the lost+found at the top of a disk.
                pending += (path for path in below if os.path.basename(path) != "lost+found")


def refuse_dangling(link: str) -> None:
    if not os.path.exists(link):
        raise FileNotFoundError(
            f"{link} is a link to {os.readlink(link)}, which does not exist; "
            "fetch or mount the target, or remove the link"
        )
