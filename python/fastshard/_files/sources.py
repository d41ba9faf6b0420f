"""From `Dataset`'s `source` to the files of each array. docs/files.md states the rules."""

from __future__ import annotations

import os
import pathlib
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Union

from .._base.errors import FormatError
from .globs import Listings, NaturalKey, has_wildcard, match_names, natural_key, refuse_dangling
from .manifest import MANIFEST_SUFFIX, UNFINISHED_SUFFIX, Array, Shard, ShardName
from .shard_sets import ShardSets

PathLike = Union[str, "os.PathLike[str]"]
Paths = Union[PathLike, Iterable[PathLike]]
Source = Union[Paths, Mapping[str, Paths]]

_NUMPY_SUFFIXES = (".npy", ".npz")
# Any bytes pass for headerless data, so a README among token files would be trained on without a word.
_NEVER_RAW = re.compile(
    r".*\.(cfg|crc|csv|gz|hdr|html|idx|ini|ipynb|jpg|jsonl?|lock|log|md5?|pdf|pickle|pkl|png|pt|py|rst|sh"
    r"|sha256|tar|tmp|toml|tsv|txt|xml|ya?ml|zip)|readme|licen[cs]e|makefile|(md5|sha256)sums|_success",
    re.IGNORECASE | re.DOTALL,
)


class _File(NamedTuple):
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


class Search:
    """One pass over a source. It collects `problems` with Writers' sets, for the caller to judge."""

    def __init__(self, *, raw: bool = False) -> None:
        self.problems: list[str] = []
        self.sets: dict[str, ShardSets] = {}
        self._raw = raw
        self._listings = Listings()

    def arrays(self, source: Source) -> dict[str | None, list[str]]:
        if not isinstance(source, Mapping):
            return self._arrays_of(source, "source")
        if not source:
            raise ValueError("source is an empty dict; expected names and paths")
        arrays: dict[str | None, list[str]] = {}
        for name, paths in source.items():
            if not isinstance(name, str):
                raise TypeError(f"the keys of source name arrays and must be str, got {name!r}")
            found = self._arrays_of(paths, f"source[{name!r}]")
            if len(found) > 1 and name not in found:
                raise ValueError(
                    f"source[{name!r}] holds the arrays {list(found)}; use one of those as its key, "
                    f"or choose with a glob such as '*.{next(iter(found))}.npy'"
                )
            arrays[name] = found[name] if name in found else next(iter(found.values()), [])
        return arrays

    def listing(self, path: str) -> tuple[Array, Shard] | None:
        """What a manifest says of a file that was found."""
        folder, name = os.path.split(path)
        return self._sets_in(folder).listed.get(name)

    def _arrays_of(self, paths: Paths, argument: str) -> dict[str | None, list[str]]:
        if isinstance(paths, (str, bytes, os.PathLike)):
            items = [absolute_path(paths, argument)]
        elif isinstance(paths, Iterable) and not isinstance(paths, Mapping):
            items = [absolute_path(path, f"each item of {argument}") for path in paths]
            if isinstance(paths, (set, frozenset)):  # Their order differs from rank to rank.
                items.sort(key=natural_key)
        else:
            raise TypeError(f"{argument} must be a file, folder, glob or list, got {type(paths).__name__}")
        if not items:
            raise ValueError(f"{argument} is an empty list; expected at least one file, folder or glob")
        files: list[_File] = []
        named_singly: dict[str, set[str]] = {}
        has_folder = False
        for item in items:
            folder, name = os.path.split(item)
            if name.endswith((MANIFEST_SUFFIX, UNFINISHED_SUFFIX)) and len(items) > 1:
                continue  # The shell expanded `folder/*`.
            if self._is_file(folder, name):
                files.append(_File(folder, name))
                named_singly.setdefault(folder, set()).add(name)
            else:
                has_folder |= os.path.isdir(item)
                files += self._expand(item)
        for folder, names in named_singly.items():
            sets = self._sets_in(folder)
            self.problems += sets.problems(sets.prefixes_of(names), names)
        if not files and not self.problems:
            raise FileNotFoundError(f"{argument} names no data files, only {items[0]} and its like")
        arrays = self._group(files)
        # `*.image.npy` picks one array out of a set, and then needs no name.
        return {None: arrays.popitem()[1]} if len(arrays) == 1 and not has_folder else arrays

    def _visible(self, folder: str) -> Mapping[str, os.DirEntry[str]]:
        try:
            return self._listings.entries(folder)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return {}  # A file can be readable in a folder that cannot be listed.

    def _sets_in(self, folder: str) -> ShardSets:
        if folder not in self.sets:
            self.sets[folder] = ShardSets(folder, self._visible(folder))
        return self.sets[folder]

    def _is_file(self, folder: str, name: str) -> bool:
        path = os.path.join(folder, name)
        entry = self._visible(folder).get(name)
        if entry.is_file() if entry else os.path.isfile(path):
            return True
        if os.path.islink(path):
            refuse_dangling(path)
        if os.path.exists(path) and not os.path.isdir(path):
            raise ValueError(
                f"{path} is a pipe or a device; expected a regular file, as rows are read by offset"
            )
        return False

    def _expand(self, item: str) -> list[_File]:
        known_problems = len(self.problems)
        if os.path.isdir(item):
            files = self._matches(item, "*")
        else:
            parent, pattern = (item, "*") if os.path.basename(item) == "**" else os.path.split(item)
            folders = self._listings.folders(parent)
            files = [file for folder in folders for file in self._matches(folder, pattern)]
            if not files:  # `run*` may mean folders.
                below = [path for folder in folders for path in self._listings.subfolders(folder, pattern)]
                files = [file for folder in below for file in self._matches(folder, "*")]
        if not files and len(self.problems) == known_problems:
            raise FileNotFoundError(self._explain_nothing(item))
        return files

    def _explain_nothing(self, item: str) -> str:
        kind = "data" if self._raw else ".npy or .npz"
        if not os.path.isdir(item):
            if has_wildcard(item):
                return f"no {kind} files match {item}; check the pattern"
            os.stat(item)  # Says whether it is missing or forbidden.
        if self._sets_in(item).manifests:
            return f"{item} holds no {kind} files: its Writer was given no rows"
        if self._listings.subfolders(item, "*"):
            return f"{item} holds no {kind} files; to search its subfolders, use '{item}/**'"
        return f"{item} holds no {kind} files" + (
            "" if self._raw else "; for headerless files give raw_dtype"
        )

    def _matches(self, folder: str, pattern: str) -> list[_File]:
        if folder.endswith(UNFINISHED_SUFFIX) or UNFINISHED_SUFFIX + os.sep in folder:
            return []
        entries = self._listings.entries(folder)
        names = [name for name in match_names(list(entries), pattern) if not entries[name].is_dir()]
        suffix = os.path.splitext(pattern)[1]
        if not suffix or has_wildcard(suffix):  # The pattern does not say which kind of file it means.
            if self._raw:
                names = _raw_candidates(folder, names)
            else:
                names = [name for name in names if name.lower().endswith(_NUMPY_SUFFIXES)]
        names = [name for name in names if not name.endswith(MANIFEST_SUFFIX) and self._is_file(folder, name)]
        sets = self._sets_in(folder)
        self.problems += sets.problems(sets.prefixes_matching(pattern) | sets.prefixes_of(names), set(names))

        def order(name: str) -> tuple[NaturalKey, int, str]:
            shard = ShardName.parse(name) if name in sets.listed else None
            stem, number = (shard.stem, shard.number) if shard else (os.path.splitext(name)[0], 0)
            return natural_key(stem), number, name

        return [_File(folder, name) for name in sorted(names, key=order)]

    def _shard_names(self, files: Sequence[_File]) -> list[ShardName | None]:
        """A Writer's files are known by their manifest, or without one by the pattern of their names."""
        shards = [ShardName.parse(file.name) for file in files]
        places = {(file.folder, shard.stem, shard.number) for file, shard in zip(files, shards) if shard}
        all_named = all(
            shard and shard.array and str(shard._replace(number=0)) in self._visible(file.folder)
            for file, shard in zip(files, shards)
        )
        if all_named and len(places) < len(set(files)):
            return shards
        return [
            s if file.name in self._sets_in(file.folder).listed else None for file, s in zip(files, shards)
        ]

    def _group(self, files: Sequence[_File]) -> dict[str | None, list[str]]:
        arrays: dict[str | None, list[str]] = {}
        places: dict[str, list[tuple[str, str, int]]] = {}
        unnamed: list[_File] = []
        for file, shard in zip(files, self._shard_names(files)):
            if shard is None or shard.array is None:
                unnamed.append(file)
            else:
                arrays.setdefault(shard.array, []).append(file.path)
                places.setdefault(shard.array, []).append((file.folder, shard.stem, shard.number))
        if not arrays:
            return {None: [file.path for file in files]} if files else {}
        first = next(iter(places))
        for name in places:
            if places[name] != places[first]:
                self.problems.append(
                    f"the files of the arrays {first!r} and {name!r} in {files[0].folder} do not pair up, so "
                    "their rows would not match; choose the same shards of each, from one set"
                )
        named_folders = {folder for folder, _, _ in places[first]}
        if any(f.folder not in named_folders or f.name in self._sets_in(f.folder).listed for f in unnamed):
            self.problems.append(
                f"{unnamed[0].path} has no array name, but other files hold the arrays {list(arrays)}; "
                "choose one set with a glob, or name every array with a dict"
            )
        elif unnamed and not self.problems:
            warnings.warn(
                f"left out {len(unnamed)} file(s) such as {unnamed[0].path}, which belong to none of the "
                f"arrays {list(arrays)} in that folder",
                stacklevel=2,
            )
        return self._in_written_order(arrays, files)

    def _in_written_order(
        self, arrays: dict[str | None, list[str]], files: Sequence[_File]
    ) -> dict[str | None, list[str]]:
        manifests = self._sets_in(files[0].folder).manifests.values()
        written = [array.name for manifest in manifests for array in manifest.arrays if array.name in arrays]
        return {name: arrays[name] for name in dict.fromkeys([*written, *arrays])}


def find_source(source: Source, *, raw: bool = False) -> tuple[dict[str | None, list[str]], bool]:
    """As `find_files`, and whether manifests say that the files' untyped arrays are bfloat16."""
    search = Search(raw=raw)
    arrays = search.arrays(source)
    if search.problems:
        raise FormatError(search.problems[0])
    listings = (search.listing(path) for paths in arrays.values() for path in paths)
    types = {listing and listing[0].dtype for listing in listings}
    return arrays, "bfloat16" in types and None not in types


def find_files(source: Source, *, raw: bool = False) -> dict[str | None, list[str]]:
    """The absolute paths of each named array, under None if there are no names.

    With `raw`, files without a NumPy suffix count too.
    """
    return find_source(source, raw=raw)[0]
