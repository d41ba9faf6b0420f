"""Finds the pictures that a source means. There may be millions, so it keeps nothing of a listing."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator, Sequence

from . import access
from .classes import NO_DATA
from .folders import is_remembered
from .formats import kind_of_name
from .formats.pictures import SUFFIXES, is_picture
from .globs import NUMPY_SUFFIXES, Listings, has_wildcard, match_names, natural_key
from .manifest import MANIFEST_SUFFIX, UNFINISHED_SUFFIX
from .path_table import PathTable, Run

# Beside these, and most formats that have a kind, a picture is a preview or a cover.
_OTHER_DATA = (*NUMPY_SUFFIXES, MANIFEST_SUFFIX, UNFINISHED_SUFFIX, *access.ZARR_MARKERS, ".bin", ".img")
# These are as likely to be what is known about the pictures.
_COMPANIONS = (".pt", ".pth", ".parquet", ".arrow", ".feather", ".h5ad")


class _NotPictures(Exception):
    pass


def _identity(folder: str) -> Hashable:
    try:
        return os.stat(folder)[1:3]  # Inode, device.
    except (OSError, ValueError):  # It is in an object store.
        return folder


class _Walk:
    """Of one item of a source."""

    def __init__(self, listings: Listings, item: str) -> None:
        self._listings = listings
        self._item = item
        self._seen: dict[Hashable, list[str]] = {}
        self.twins: list[tuple[str, str]] = []  # Two names of one folder.
        self.companion: str | None = None

    def runs(self) -> Iterator[Run]:
        item, listings = self._item, self._listings
        if listings.is_folder(item):
            if not access.can_list(item):  # A Zarr store on a web server.
                raise _NotPictures
            yield from self._folder(item)
            return
        parent, pattern = (item, "*") if os.path.basename(item) == "**" else access.split(item)
        suffix = os.path.splitext(pattern)[1]
        if not has_wildcard(item) or (suffix and not has_wildcard(suffix) and not is_picture(pattern)):
            raise _NotPictures
        if os.path.basename(parent) == "**":
            for root in listings.folders(os.path.dirname(parent)):
                yield from self._tree(root, pattern)
            return
        folders, found = listings.folders(parent), False
        for folder in folders:
            names = self._list(folder, pattern)[0]
            found = found or bool(names)
            yield folder, names
        for folder in () if found or suffix else folders:  # `n0*` may mean folders.
            for below in listings.subfolders(folder, pattern):
                yield from self._folder(below)

    def _folder(self, root: str) -> Iterator[Run]:
        """Its own pictures, or else all those below it, as in a folder for each class."""
        runs = (run for run in self._tree(root, "*", once=False) if run[1])
        if (first := next(runs, None)) is None:
            return
        yield first
        if first[0] != root:
            yield from runs
            return
        try:
            below = next(runs, None)
        except _NotPictures:
            return
        if below:
            raise ValueError(
                f"{root} holds pictures, and so does {below[0]}; choose with '{root}/*/**' for those in its "
                f"subfolders, '{root}/*' for its own, or '{root}/**' for all"
            )

    def _tree(self, root: str, pattern: str, *, once: bool = True) -> Iterator[Run]:
        """Follows links, but never in a circle. With `once`, it enters no folder twice."""
        pending = [root]
        while pending:
            folder = pending.pop()
            identity = _identity(folder)
            if earlier := self._seen.setdefault(identity, []):
                if once or folder.startswith(tuple(earlier)):
                    continue
                self.twins.append((earlier[0], folder))
            earlier.append(os.path.join(folder, ""))
            names, below = self._list(folder, pattern)
            yield folder, names
            below = sorted((name for name in below if name not in NO_DATA), key=natural_key, reverse=True)
            pending += (os.path.join(folder, name) for name in below)
            access.list_ahead(pending[-len(below) :] if below else ())

    def _note_other(self, name: str) -> None:
        if name.lower().endswith(_COMPANIONS):
            self.companion = name
        elif name.lower().endswith(_OTHER_DATA) or kind_of_name(name):
            raise _NotPictures

    def _entries(self, folder: str, shared: bool) -> Iterator[tuple[str, bool]]:
        if shared or not os.path.isdir(folder) or is_remembered(folder):
            for name in self._listings.folder(folder).entries:
                yield name, self._listings.kind(folder, name) == "folder"
            return
        with os.scandir(folder) as entries:
            for entry in entries:
                yield entry.name, entry.is_dir()

    def _list(self, folder: str, pattern: str) -> tuple[list[str], list[str]]:
        """The pictures that match, and the subfolders."""
        if not (is_picture(pattern) or pattern == "*"):  # It is likely to be for other data, and one of many.
            for name in self._listings.matches(folder, pattern):
                self._note_other(name)
        pictures, below = [], []
        for name, is_folder in self._entries(folder, not (is_picture(pattern) or pattern == "*")):
            if not is_folder and name.lower().endswith(SUFFIXES):
                pictures.append(name)
                continue
            is_store = name.lower().endswith((".zarr", ".b2nd", UNFINISHED_SUFFIX))
            if is_folder and not is_store:
                below += [] if name.startswith(".") else [name]
            elif pattern == "*" and (name in access.ZARR_MARKERS or not name.startswith(".")):
                self._note_other(name)
        return match_names(pictures, pattern), below


class PictureSearch:
    """`paths` is None unless every item means pictures."""

    def __init__(self, items: Sequence[str], listings: Listings) -> None:
        self._listings = listings
        self.searched: list[str] = []  # The items that are folders or patterns.
        self.repeat: str | None = None  # A picture that two different items lead to.
        self.warnings: list[str] = []
        self.paths: PathTable | None = None
        if all(map(self._is_one, items)):
            access.find_ahead(items)
            self.paths = PathTable.of(items)
            return
        try:
            self.paths = PathTable.of_runs(self._runs(items), sorts=True)
        except _NotPictures:
            return

    def _is_one(self, item: str) -> bool:
        return is_picture(item) and (
            not has_wildcard(item) or self._listings.kind(*access.split(item)) == "file"
        )

    def _runs(self, items: Sequence[str]) -> Iterator[Run]:
        taken: dict[str, dict[str, list[str]]] = {}  # By folder and item.
        for item in items:
            is_one, found = self._is_one(item), False
            self.searched += [] if is_one else [item]
            own = [(os.path.dirname(item), [os.path.basename(item)])] if is_one else None
            walk = _Walk(self._listings, item)
            for folder, names in own or walk.runs():
                names = list(names)
                found = found or bool(names)
                if len(items) > 1:
                    self._note_repeat(folder, names, taken.setdefault(folder, {}), item)
                yield folder, names
            if not found and item is items[0]:
                raise _NotPictures
            self.warnings += (
                f"{first} and {second} are one folder, so its samples come twice in each epoch."
                for first, second in walk.twins[:1]
            )
            if found and walk.companion:
                raise ValueError(
                    f"{item} holds pictures and {walk.companion}; choose with a glob, such as '**/*.jpg' or "
                    f"'*{os.path.splitext(walk.companion)[1]}'"
                )
            if not found:
                raise FileNotFoundError(f"{item} holds no pictures, but {items[0]} does; check it")

    def _note_repeat(self, folder: str, names: list[str], earlier: dict[str, list[str]], item: str) -> None:
        if item not in earlier and (twice := set(names).intersection(n for e in earlier.values() for n in e)):
            self.repeat = self.repeat or os.path.join(folder, min(twice))
        earlier[item] = names
