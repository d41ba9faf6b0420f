"""From one folder or pattern to the data files that it means."""

from __future__ import annotations

import os
import re

from .globs import Listings, NaturalKey, has_wildcard, natural_key, refuse_dangling
from .manifest import MANIFEST_SUFFIX, UNFINISHED_SUFFIX, ShardName
from .paths import FileName
from .shard_sets import ShardSets

_NUMPY_SUFFIXES = (".npy", ".npz")
# Any bytes pass for headerless data, so a README among token files would be trained on without a word.
_NEVER_RAW = re.compile(
    r".*\.(cfg|crc|csv|gz|hdr|html|idx|ini|ipynb|jpg|jsonl?|lock|log|md5?|pdf|pickle|pkl|png|pt|py|rst|sh"
    r"|sha256|tar|tmp|toml|tsv|txt|xml|ya?ml|zip)|readme|licen[cs]e|makefile|(md5|sha256)sums|_success",
    re.IGNORECASE | re.DOTALL,
)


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


class Finder:
    """It collects the `problems` of the Writers' sets that it meets, for the caller to judge."""

    def __init__(self) -> None:
        self.problems: list[str] = []
        self.sets: dict[str, ShardSets] = {}
        self.listings = Listings()

    def sets_in(self, folder: str) -> ShardSets:
        if folder not in self.sets:
            self.sets[folder] = ShardSets(folder, self.listings)
        return self.sets[folder]

    def is_file(self, folder: str, name: str) -> bool:
        kind = self.listings.kind(folder, name)
        if kind is None and os.path.islink(path := os.path.join(folder, name)):
            refuse_dangling(path)
        if kind == "other":
            raise ValueError(
                f"{os.path.join(folder, name)} is a pipe or a device; expected a regular file, as rows are "
                "read by offset"
            )
        return kind == "file"

    def expand(self, item: str, raw: bool) -> list[FileName]:
        known_problems = len(self.problems)
        if os.path.isdir(item):
            files = self._matches(item, "*", raw)
        else:
            parent, pattern = (item, "*") if os.path.basename(item) == "**" else os.path.split(item)
            folders = self.listings.folders(parent)
            files = [file for folder in folders for file in self._matches(folder, pattern, raw)]
            if not files:  # `run*` may mean folders.
                below = [path for folder in folders for path in self.listings.subfolders(folder, pattern)]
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
        if self.sets_in(item).has_manifest():
            return f"{item} holds no {kind} files: its Writer was given no rows"
        if self.listings.subfolders(item, "*"):
            return f"{item} holds no {kind} files; to search its subfolders, use '{item}/**'"
        return f"{item} holds no {kind} files" + ("" if raw else "; for headerless files give raw_dtype")

    def _matches(self, folder: str, pattern: str, raw: bool) -> list[FileName]:
        if folder.endswith(UNFINISHED_SUFFIX) or UNFINISHED_SUFFIX + os.sep in folder:
            return []
        listings = self.listings
        names = [
            name for name in listings.matches(folder, pattern) if listings.kind(folder, name) != "folder"
        ]
        suffix = os.path.splitext(pattern)[1]
        if not suffix or has_wildcard(suffix):  # The pattern does not say which kind of file it means.
            if raw:
                names = _raw_candidates(folder, names)
            else:
                names = [name for name in names if name.lower().endswith(_NUMPY_SUFFIXES)]
        names = [name for name in names if not name.endswith(MANIFEST_SUFFIX) and self.is_file(folder, name)]
        sets = self.sets_in(folder)
        self.problems += sets.problems(names, pattern)

        def order(name: str) -> tuple[NaturalKey, int, str]:
            shard = ShardName.parse(name) if sets.listing(name) else None
            stem, number = (shard.stem, shard.number) if shard else (os.path.splitext(name)[0], 0)
            return natural_key(stem), number, name

        return [FileName(folder, name) for name in sorted(names, key=order)]
