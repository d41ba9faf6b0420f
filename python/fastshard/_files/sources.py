"""From `Dataset`'s `source` to the files of each array. docs/files.md states the rules."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple, Union

from .._base.arguments import warn
from .._base.errors import FormatError
from .globs import Listings, NaturalKey, has_wildcard, natural_key, refuse_dangling
from .manifest import MANIFEST_SUFFIX, UNFINISHED_SUFFIX, Array, Shard, ShardName
from .pairing import are_paired, is_unordered
from .paths import FileName, PathLike, absolute_path
from .raw import BFLOAT16_BY_MANIFEST, Raw, RawOptions
from .shard_sets import ShardSets
from .written_arrays import group_by_array

__all__ = ["Found", "PathLike", "Search", "Source", "absolute_path", "find_arrays", "find_files"]

Paths = Union[PathLike, Iterable[PathLike]]
Source = Union[Paths, Mapping[str, Paths]]

_MOST_WITHOUT_LISTING = 32  # Files named in one folder. For more, one listing is cheaper than a call each.
_NUMPY_SUFFIXES = (".npy", ".npz")
# Any bytes pass for headerless data, so a README among token files would be trained on without a word.
_NEVER_RAW = re.compile(
    r".*\.(cfg|crc|csv|gz|hdr|html|idx|ini|ipynb|jpg|jsonl?|lock|log|md5?|pdf|pickle|pkl|png|pt|py|rst|sh"
    r"|sha256|tar|tmp|toml|tsv|txt|xml|ya?ml|zip)|readme|licen[cs]e|makefile|(md5|sha256)sums|_success",
    re.IGNORECASE | re.DOTALL,
)


class Found(NamedTuple):
    """The files of one array."""

    paths: list[str]
    raw: Raw | None
    in_own_order: bool  # The user named each file, in an order of their choice.
    repeat: tuple[str, str] | None  # Two of the paths that lead to one file, apparently by mistake.


def _raw_candidates(folder: str, names: list[str]) -> list[str]:
    by_suffix: dict[str, list[str]] = {}
    for name in names:
        suffix = os.path.splitext(name)[1].lower()
        if not _NEVER_RAW.fullmatch(name):
            kind = ".npy" if suffix in _NUMPY_SUFFIXES else ".N" if suffix[1:].isdigit() else suffix
            by_suffix.setdefault(kind, []).append(name)
    if len(by_suffix) > 1:
        examples = " and ".join(sorted(min(group) for group in by_suffix.values())[:3])
        raise ValueError(
            f"{folder} holds several kinds of file ({examples}), and raw_dtype would take any of them for "
            "data; choose with a glob such as '*.bin'"
        )
    return next(iter(by_suffix.values()), [])


def _items(paths: Paths, argument: str) -> list[str]:
    if isinstance(paths, (str, bytes, os.PathLike)):
        return [absolute_path(paths, argument)]
    if not isinstance(paths, Iterable) or isinstance(paths, Mapping):
        raise TypeError(f"{argument} must be a file, folder, glob or list, got {type(paths).__name__}")
    items = [absolute_path(path, f"each item of {argument}") for path in paths]
    if not items:
        raise ValueError(f"{argument} is an empty list; expected at least one file, folder or glob")
    # A set's order differs from rank to rank.
    return sorted(items, key=natural_key) if isinstance(paths, (set, frozenset)) else items


class Search:
    """One pass over a source. It collects `problems` with Writers' sets and `warnings`, for the caller."""

    def __init__(self, raw: RawOptions | None = None) -> None:
        self.problems: list[str] = []
        self.warnings: list[str] = []
        self.sets: dict[str, ShardSets] = {}
        self._raw = raw or RawOptions()
        self._listings = Listings()

    def arrays(self, source: Source) -> dict[str | None, Found]:
        """The files of each named array, under None if there are no names."""
        if isinstance(source, Mapping):
            self._raw.check_names(source)
            arrays = self._named_arrays(source)
        else:
            arrays = self._arrays_of(_items(source, "source"), None, chosen=True)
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
        folder, name = os.path.split(path)
        return self._sets_in(folder).listing(name)

    def _named_arrays(self, source: Mapping[str, Paths]) -> dict[str | None, Found]:
        if not source:
            raise ValueError("source is an empty dict; expected names and paths")
        arrays: dict[str | None, Found] = {}
        unordered: dict[str, list[str]] = {}
        for name, paths in source.items():
            if not isinstance(name, str):
                raise TypeError(f"the keys of source name arrays and must be str, got {name!r}")
            by_chance = is_unordered(paths)
            items = _items(paths, f"source[{name!r}]")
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
        for folder, count in Counter(map(os.path.dirname, items)).items():
            if count > _MOST_WITHOUT_LISTING:
                self._listings.visible(folder)
        by_item: dict[str, list[FileName]] = {}
        named_singly: dict[str, list[str]] = {}
        has_folder = False
        for item in dict.fromkeys(items):
            folder, name = os.path.split(item)
            if name.endswith((MANIFEST_SUFFIX, UNFINISHED_SUFFIX)) and len(items) > 1:
                by_item[item] = []  # The shell expanded `folder/*`.
            elif self._is_file(folder, name):
                by_item[item] = [FileName(folder, name)]
                named_singly.setdefault(folder, []).append(name)
            else:
                chosen = False
                has_folder |= os.path.isdir(item)
                by_item[item] = self._expand(item, self._raw.applies(key))
        for folder, names in named_singly.items():
            self.problems += self._sets_in(folder).problems(names)
        files = [file for item in items for file in by_item[item]]
        if not files and not self.problems:
            argument = "source" if key is None else f"source[{key!r}]"
            raise FileNotFoundError(f"{argument} names no data files, only {items[0]} and its like")
        arrays = self._group(files)
        # `*.image.npy` picks one array out of a set, and then needs no name.
        if len(arrays) == 1 and not has_folder:
            arrays = {None: arrays.popitem()[1]}
        unrepeated = [file for found in by_item.values() for file in found]
        return {
            name: Found(
                [file.path for file in own],
                self._raw.of(name if key is None else key) or self._raw_by_manifests(own),
                chosen,
                self._first_repeat(filter(set(own).__contains__, unrepeated)),
            )
            for name, own in arrays.items()
        }

    def _group(self, files: list[FileName]) -> dict[str | None, list[FileName]]:
        arrays, problems, left_out = group_by_array(files, self._sets_in, self._listings)
        self.problems += problems
        if left_out and not self.problems:
            self.warnings.append(
                f"left out {len(left_out)} file(s) such as {left_out[0].path}, which belong to none of the "
                f"arrays {list(arrays)} in that folder"
            )
        return arrays

    def _raw_by_manifests(self, files: list[FileName]) -> Raw | None:
        listings = (self._sets_in(file.folder).listing(file.name) for file in files)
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

    def _sets_in(self, folder: str) -> ShardSets:
        if folder not in self.sets:
            self.sets[folder] = ShardSets(folder, self._listings)
        return self.sets[folder]

    def _is_file(self, folder: str, name: str) -> bool:
        kind = self._listings.kind(folder, name)
        if kind is None and os.path.islink(path := os.path.join(folder, name)):
            refuse_dangling(path)
        if kind == "other":
            raise ValueError(
                f"{os.path.join(folder, name)} is a pipe or a device; expected a regular file, as rows are "
                "read by offset"
            )
        return kind == "file"

    def _expand(self, item: str, raw: bool) -> list[FileName]:
        known_problems = len(self.problems)
        if os.path.isdir(item):
            files = self._matches(item, "*", raw)
        else:
            parent, pattern = (item, "*") if os.path.basename(item) == "**" else os.path.split(item)
            folders = self._listings.folders(parent)
            files = [file for folder in folders for file in self._matches(folder, pattern, raw)]
            if not files:  # `run*` may mean folders.
                below = [path for folder in folders for path in self._listings.subfolders(folder, pattern)]
                files = [file for folder in below for file in self._matches(folder, "*", raw)]
        if not files and len(self.problems) == known_problems:
            raise FileNotFoundError(self._explain_nothing(item, raw))
        return files

    def _explain_nothing(self, item: str, raw: bool) -> str:
        kind = "data" if raw else ".npy or .npz"
        if not os.path.isdir(item):
            if has_wildcard(item):
                return f"no {kind} files match {item}; check the pattern"
            os.stat(item)  # Says whether it is missing or forbidden.
        if self._sets_in(item).has_manifest():
            return f"{item} holds no {kind} files: its Writer was given no rows"
        if self._listings.subfolders(item, "*"):
            return f"{item} holds no {kind} files; to search its subfolders, use '{item}/**'"
        return f"{item} holds no {kind} files" + ("" if raw else "; for headerless files give raw_dtype")

    def _matches(self, folder: str, pattern: str, raw: bool) -> list[FileName]:
        if folder.endswith(UNFINISHED_SUFFIX) or UNFINISHED_SUFFIX + os.sep in folder:
            return []
        listings = self._listings
        names = [
            name for name in listings.matches(folder, pattern) if listings.kind(folder, name) != "folder"
        ]
        suffix = os.path.splitext(pattern)[1]
        if not suffix or has_wildcard(suffix):  # The pattern does not say which kind of file it means.
            if raw:
                names = _raw_candidates(folder, names)
            else:
                names = [name for name in names if name.lower().endswith(_NUMPY_SUFFIXES)]
        names = [name for name in names if not name.endswith(MANIFEST_SUFFIX) and self._is_file(folder, name)]
        sets = self._sets_in(folder)
        self.problems += sets.problems(names, pattern)

        def order(name: str) -> tuple[NaturalKey, int, str]:
            shard = ShardName.parse(name) if sets.listing(name) else None
            stem, number = (shard.stem, shard.number) if shard else (os.path.splitext(name)[0], 0)
            return natural_key(stem), number, name

        return [FileName(folder, name) for name in sorted(names, key=order)]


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
    return {name: found.paths for name, found in find_arrays(source, raw).items()}
