"""From `Dataset`'s `source` to the files of each array. docs/files.md states the rules."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, Union

from .._base.arguments import warn
from .._base.errors import FormatError
from . import access
from .classes import class_folders
from .container_finder import ContainerFinder
from .finder import Finder
from .globs import natural_key
from .manifest import MANIFEST_SUFFIX, UNFINISHED_SUFFIX, Array, Shard
from .objects import Session, Variants, active_session
from .pairing import are_paired, is_unordered
from .paths import FileName, PathLike, absolute_path, source_path
from .picture_search import PictureSearch
from .raw import BFLOAT16_BY_MANIFEST, Raw, RawOptions
from .token_files import check_token_files
from .written_arrays import group_by_array

__all__ = ["Found", "PathLike", "Search", "Source", "absolute_path", "find_arrays", "find_files"]

Paths = Union[PathLike, Iterable[PathLike]]
Source = Union[Paths, Mapping[str, Paths]]

_MOST_WITHOUT_LISTING = 32  # Files named in one folder. For more, one listing is cheaper than a call each.


class Found(NamedTuple):
    """The files of one array."""

    paths: Sequence[str]
    raw: Raw | None
    in_own_order: bool  # The user named each file, in an order of their choice.
    repeat: tuple[str, str] | None  # Two of the paths that lead to one file, apparently by mistake.
    class_folders: Sequence[str] = ()


def _items(paths: Paths, argument: str, named: Variants) -> list[str]:
    if isinstance(paths, (str, bytes, os.PathLike)):
        return [source_path(paths, argument, named)]
    if not isinstance(paths, Iterable) or isinstance(paths, Mapping):
        raise TypeError(f"{argument} must be a file, folder, glob or list, got {type(paths).__name__}")
    is_set = isinstance(paths, (set, frozenset))  # Its order differs from rank to rank.
    ordered = sorted(paths, key=str) if is_set else paths
    if isinstance(paths, (list, tuple)) and paths and isinstance(paths[0], (int, float)):
        raise TypeError(f"{argument} is a list of numbers; give np.array of it, or a list of paths")
    items = [source_path(path, f"each item of {argument}", named) for path in ordered]
    if not items:
        raise ValueError(f"{argument} is an empty list; expected at least one file, folder or glob")
    return sorted(items, key=natural_key) if is_set else items


class Search:
    """One pass over a source. It collects `problems` with Writers' sets and `warnings`, for the caller."""

    def __init__(self, raw: RawOptions | None = None) -> None:
        self._finder = Finder()
        self._containers = ContainerFinder(self._finder)
        self._listings = self._finder.listings
        self.problems = self._finder.problems
        self.sets = self._finder.sets
        self.warnings: list[str] = []
        self._raw = raw or RawOptions()
        self._named: Variants = {}

    def arrays(self, source: Source) -> dict[str | None, Found]:
        """The files of each named array, under None if there are no names."""
        if active_session() is None:
            with Session().active():
                return self.arrays(source)
        if isinstance(source, Mapping):
            self._raw.check_names(source)
            arrays = self._named_arrays(source)
        else:
            arrays = self._arrays_of(_items(source, "source", self._named), None, chosen=True)
            self._raw.check_names(arrays)
        repeats = [found.repeat for found in arrays.values()]
        # One array alone may well repeat, as where equal masks are links to one file.
        if repeats and repeats[0] and all(repeats):
            first, second = repeats[0]
            names = "is named twice" if first == second else f"and {second} are one file"
            self.warnings.append(
                f"{first} {names}, so its samples come twice in each epoch. Narrow the patterns or remove "
                "the link; to repeat files on purpose, repeat the very same item in a list."
            )
        return arrays

    def listing(self, path: str) -> tuple[Array, Shard] | None:
        """What a manifest says of a file that was found."""
        folder, name = access.split(path)
        return self._finder.sets_in(folder).listing(name)

    def _named_arrays(self, source: Mapping[str, Paths]) -> dict[str | None, Found]:
        if not source:
            raise ValueError("source is an empty dict; expected names and paths")
        arrays: dict[str | None, Found] = {}
        unordered: dict[str, list[str]] = {}
        for name, paths in source.items():
            if not isinstance(name, str):
                raise TypeError(f"the keys of source name arrays and must be str, got {name!r}")
            by_chance = is_unordered(paths)
            items = _items(paths, f"source[{name!r}]", self._named)
            arrays[name] = self._named_array(
                items, name, not by_chance and not isinstance(paths, (set, frozenset))
            )
            if by_chance:
                unordered[name] = items
        first, *others = (found.paths for found in arrays.values())
        # Where the file system's order gives the right pairs it stays, since checkpoints depend on it.
        if unordered and not all(are_paired(first, other) for other in others):
            for name, items in unordered.items():
                arrays[name] = self._named_array(sorted(items, key=natural_key), name, chosen=False)
        return arrays

    def _named_array(self, items: list[str], name: str, chosen: bool) -> Found:
        found = self._arrays_of(items, name, chosen)
        if len(found) > 1 and name not in found:
            raise ValueError(
                f"source[{name!r}] holds the arrays {list(found)}; use one of those as its key, "
                f"or choose with a glob such as '*.{next(iter(found))}.npy'"
            )
        return found[name] if name in found else next(iter(found.values()), Found([], None, False, None))

    def _arrays_of(self, items: list[str], key: str | None, chosen: bool) -> dict[str | None, Found]:
        raw, own = self._raw.applies(key), self._raw.of(key)
        if not (inside := self._containers.find(items, raw, whole=bool(own and own.from_start))):
            try:
                return self._arrays_in_files(items, key, chosen)
            except FileNotFoundError:
                if not (inside := self._containers.in_folders(items, raw)):
                    raise
        repeat = (inside.repeat, inside.repeat) if inside.repeat else None
        chosen = chosen and inside.are_named_singly
        return {
            name: Found(
                paths, self._raw.of(name if key is None else key), chosen, repeat, inside.class_folders
            )
            for name, paths in inside.arrays.items()
        }

    def _arrays_in_files(self, items: list[str], key: str | None, chosen: bool) -> dict[str | None, Found]:
        if not self._raw.applies(key) and (pictures := PictureSearch(items, self._listings)).paths:
            repeat = None if pictures.repeat is None else (pictures.repeat, pictures.repeat)
            self.warnings += pictures.warnings
            folders = class_folders(pictures.searched, pictures.paths, self._listings)
            return {None: Found(pictures.paths, None, chosen and not pictures.searched, repeat, folders)}
        searched = []
        for folder, count in Counter(access.split(item)[0] for item in items).items():
            if count > _MOST_WITHOUT_LISTING and access.can_list(folder):
                self._listings.visible(folder)
        access.find_ahead(item for item in items if "*" not in item)
        by_item: dict[str, list[FileName]] = {}
        named_singly: dict[str, list[str]] = {}
        has_folder, raw = False, self._raw.applies(key)
        for item in dict.fromkeys(items):
            folder, name = access.split(item)
            if name.endswith((MANIFEST_SUFFIX, UNFINISHED_SUFFIX)) and len(items) > 1:
                by_item[item] = []  # The shell expanded `folder/*`.
            elif self._finder.is_file(folder, name) or self._finder.is_store(item, raw):
                by_item[item] = [FileName(folder, name)]
                named_singly.setdefault(folder, []).append(name)
            else:
                chosen = False
                searched.append(item)
                has_folder |= self._listings.is_folder(item)
                by_item[item] = self._finder.expand(item, raw)
        for folder, names in named_singly.items():
            self.problems += self._finder.sets_in(folder).problems(names)
        files = [file for item in items for file in by_item[item]]
        if not files and not self.problems:
            argument = "source" if key is None else f"source[{key!r}]"
            raise FileNotFoundError(f"{argument} names no data files, only {items[0]} and its like")
        check_token_files(files, self._raw.of(key), self._listings)
        arrays = self._group(files)
        # `*.image.npy` picks one array out of a set, and then needs no name.
        if len(arrays) == 1 and not has_folder:
            arrays = {None: arrays.popitem()[1]}
        unrepeated = [file for found in by_item.values() for file in found]
        return {
            name: Found(
                paths := [file.path for file in own],
                self._raw.of(name if key is None else key) or self._raw_by_manifests(own),
                chosen,
                self._first_repeat(filter(set(own).__contains__, unrepeated)),
                class_folders(searched, paths, self._listings),
            )
            for name, own in arrays.items()
        }

    def _group(self, files: list[FileName]) -> dict[str | None, list[FileName]]:
        arrays, problems, left_out = group_by_array(files, self._finder.sets_in, self._listings)
        self.problems += problems
        if left_out and not self.problems:
            self.warnings.append(
                f"left out {len(left_out)} file(s) such as {left_out[0].path}, which belong to none of the "
                f"arrays {list(arrays)} in that folder"
            )
        return arrays

    def _raw_by_manifests(self, files: list[FileName]) -> Raw | None:
        listings = (self._finder.sets_in(file.folder).listing(file.name) for file in files)
        return (
            BFLOAT16_BY_MANIFEST if all(each and each[0].dtype == "bfloat16" for each in listings) else None
        )

    def _first_repeat(self, files: Iterable[FileName]) -> tuple[str, str] | None:
        suspects: dict[Hashable, FileName] = {}
        confirmed: dict[Hashable, FileName] = {}
        for file in files:
            identity = self._listings.identity(*file)
            if identity not in suspects:
                suspects[identity] = file
                continue
            confirmed.setdefault(self._listings.identity(*suspects[identity], exact=True), suspects[identity])
            if (exact := self._listings.identity(*file, exact=True)) in confirmed:
                return confirmed[exact].path, file.path
            confirmed[exact] = file
        return None


def find_arrays(source: Source, raw: RawOptions | None = None) -> dict[str | None, Found]:
    """`Search.arrays`, raising its first problem and issuing its warnings."""
    search = Search(raw)
    arrays = search.arrays(source)
    if search.problems:
        raise FormatError(search.problems[0])
    for message in dict.fromkeys(search.warnings):
        warn(message)
    return arrays


def find_files(source: Source, raw: RawOptions | None = None) -> dict[str | None, list[str]]:
    return {name: list(found.paths) for name, found in find_arrays(source, raw).items()}
