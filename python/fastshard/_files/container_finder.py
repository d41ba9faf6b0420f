"""Sources that go on inside archives and HDF5 files. docs/containers.md states the rules."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from . import access, inner_patterns
from .archives import archive_at, index_ahead
from .archives.index_cache import refuse_compressed
from .finder import Finder
from .globs import has_wildcard, natural_key
from .group_patterns import GroupSearch
from .members import Members, Run

_PACKED = r"tar\.(?:gz|bz2|xz|zstd?|lz4)|tgz|tbz2?|txz"
_HOLDER_END = re.compile(
    rf"\.(?:(?P<archive>tar|zip)|(?P<packed>{_PACKED}))(?=/|$)|{access.HDF5_END.pattern}", re.IGNORECASE
)
_RANGE = re.compile(r"\{([0-9]+)\.\.([0-9]+)\}")
_MOST_IN_RANGES = 1 << 20


class _Item(NamedTuple):
    holders: list[str]
    pattern: str  # Empty for all of an archive.
    is_archive: bool


class Inside(NamedTuple):
    arrays: dict[str | None, Members]
    are_named_singly: bool
    repeat: str | None  # A member that two different items name.
    class_folders: list[str]


def _expand_ranges(text: str, most: int = _MOST_IN_RANGES) -> list[str]:
    """WebDataset's `shard-{000..127}.tar`."""
    if not (found := _RANGE.search(text)):
        return [text]
    numbers = range(int(found[1]), int(found[2]) + 1)
    if not 0 < numbers.stop - numbers.start <= most:
        raise ValueError(f"{text} must count upwards, over at most {_MOST_IN_RANGES:,} files")
    ends = _expand_ranges(text[found.end() :], most // len(numbers))
    return [f"{text[: found.start()]}{n:0{len(found[1])}}{end}" for n in numbers for end in ends]


class ContainerFinder:
    def __init__(self, finder: Finder) -> None:
        self._finder, self._listings = finder, finder.listings
        self._holders: dict[str, list[str]] = {}

    def _files(self, pattern: str) -> list[str]:
        if self._finder.is_file(*access.split(pattern)):
            return [pattern]
        if not has_wildcard(pattern):
            return []
        parent, name = access.split(pattern)
        return [
            os.path.join(folder, match)
            for folder in self._listings.folders(parent)
            for match in sorted(
                self._listings.matches(folder, name), key=lambda n: natural_key(n.rpartition(".")[0])
            )
            if self._finder.is_file(folder, match)
        ]

    def _holders_of(self, text: str) -> list[str]:
        if text not in self._holders:
            patterns = [text] if os.path.exists(text) else _expand_ranges(text)
            access.find_ahead(each for each in patterns if not has_wildcard(each))
            found = list(map(self._files, patterns))
            if any(found) and not all(found):
                raise FileNotFoundError(
                    f"{patterns[found.index([])]} is missing from {text}; check the range"
                )
            self._holders[text] = [path for paths in found for path in paths]
        return self._holders[text]

    def _split(self, item: str, whole: bool) -> _Item | None:
        """None if no file is at the place of the container: a folder may be named like one."""
        for end in _HOLDER_END.finditer(item):
            pattern = item[end.end() + 1 :].rstrip("/")
            if (pattern or not whole) and (holders := self._holders_of(item[: end.end()])):
                if end["packed"]:
                    refuse_compressed(holders[0])
                    raise ValueError(
                        f"{holders[0]} is named as if it were compressed; give it the suffix .tar"
                    )
                return _Item(holders, pattern, end["archive"] is not None)
        return None

    def find(self, items: list[str], raw: bool, whole: bool = False) -> Inside | None:
        """None if the items are ordinary. `whole` says that an archive by itself is a file like any other."""
        split = {item: self._split(item, whole) for item in filter(_HOLDER_END.search, items)}
        if not (inner := {item: each for item, each in split.items() if each}):
            return None
        first = next(iter(inner))
        for item in items:
            if item not in inner or inner[item].is_archive != inner[first].is_archive:
                raise ValueError(
                    f"{first} and {item} are files of one array, which must all lie in archives, all in HDF5 "
                    "files, or all by themselves; make a Dataset of each kind, and add those with +"
                )
        if inner[first].is_archive:
            index_ahead(holder for each in inner.values() for holder in each.holders)
            by_item = self._in_archives(inner, raw)
        else:
            by_item = dict(_in_hdf5(inner))
        arrays = {
            name: Members(
                (run for item in items for run in by_item[item][name]), are_groups=not inner[first].is_archive
            )
            for name in by_item[first]
        }
        singly = all(
            [run.names for run in by_item[item].get(None, ())] == [each.pattern + "\0"]
            for item, each in inner.items()
        )
        firsts = {item: next(iter(each.values())) for item, each in by_item.items()}
        folders = [
            folder
            for item, runs in firsts.items()
            for run in (runs if inner[first].is_archive and not singly else ())
            for folder in inner_patterns.class_folders(
                archive_at(run.holder), inner[item].pattern or "**", run
            )
        ]
        return Inside(arrays, singly, _first_repeat(list(firsts.values())), folders)

    def _in_archives(self, items: dict[str, _Item], raw: bool) -> dict[str, dict[str | None, list[Run]]]:
        found: dict[str, dict[str | None, list[Run]]] = {}
        for item, (holders, pattern, _) in items.items():
            archives = list(map(archive_at, holders))
            if pattern or not (fields := inner_patterns.select_fields(archives)):
                runs = (
                    [inner_patterns.select(archive, pattern, raw) for archive in archives]
                    if pattern
                    else inner_patterns.select_all(archives, raw)
                )
                if not any(run.names for run in runs):
                    hint = inner_patterns.explain_nothing(archives[0], pattern)
                    raise FileNotFoundError(f"no data files match {item}{hint}")
                found[item] = {None: runs}
            else:
                found[item] = {**fields}  # type: ignore[dict-item]
            if found[item].keys() != (expected := next(iter(found.values()))).keys():
                ours, theirs = (list(filter(None, each)) or "one array" for each in (found[item], expected))
                raise ValueError(
                    f"{item} holds {ours}, and {next(iter(found))} {theirs}; name each array's members in a "
                    "dict"
                )
        return found

    def in_folders(self, items: list[str], raw: bool) -> Inside | None:
        """For folders and patterns that have no data files but archives."""
        for suffix in (".tar", ".zip"):
            patterns = [f"{item}/*" if self._listings.is_folder(item) else item for item in items]
            if all(each.endswith("*") for each in patterns):
                patterns = [
                    f"{each}/*{suffix}" if each.endswith("**") else each + suffix for each in patterns
                ]
                if all(map(self._holders_of, patterns)):
                    return self.find(patterns, raw)
        return None


def _in_hdf5(items: dict[str, _Item]) -> Iterator[tuple[str, dict[str | None, list[Run]]]]:
    with contextlib.closing(GroupSearch()) as search:
        for item, (holders, pattern, _) in items.items():
            runs = [Run.of(holder, search.find(holder, pattern)) for holder in holders]
            if not any(run.names for run in runs):
                some = ", ".join(search.names_near(holders[0], pattern)[:5]) or "nothing"
                raise FileNotFoundError(f"no groups or arrays match {item}; {holders[0]} has {some}")
            yield item, {None: runs}


def _first_repeat(by_item: list[list[Run]]) -> str | None:
    by_holder: dict[str, list[Run]] = {}
    for run in (run for runs in by_item for run in runs):
        by_holder.setdefault(run.holder, []).append(run)
    for holder, runs in by_holder.items():
        seen: set[str] = set()
        for name in (name for run in runs for name in run.listed()) if len(runs) > 1 else ():
            if name in seen:
                return f"{holder}/{name}"
            seen.add(name)
    return None
