"""Whether the sets that Writers left in a folder are finished and whole.

Asking about some files costs in proportion to their number, however many others the folder holds.
"""

from __future__ import annotations

import os
import shlex
import weakref
from collections.abc import Collection, Iterator

from .._base.errors import FormatError
from . import access
from .folders import Folder, Stamp, stamp_of
from .globs import Listings, literal_start, match_names, natural_key
from .manifest import (
    MANIFEST_SUFFIX,
    PART_SEPARATOR,
    READY,
    UNFINISHED_SUFFIX,
    Array,
    Manifest,
    Shard,
    ShardName,
    prefix_of,
    read_manifest,
)

_REMEDY = "or delete the manifest to read the files as they are"


def _stems(names: Collection[str], suffix: str) -> list[str]:
    stems = (name[: -len(suffix)] for name in names if name.endswith(suffix) and not name.startswith("."))
    return sorted(stems, key=natural_key)


class _Set:
    """The parts with one prefix. It has none if no Writer used that prefix."""

    def __init__(self, folder: Folder, prefix: str) -> None:
        self._folder = folder.path
        names = [*folder.names_starting(prefix + "."), *folder.names_starting(prefix + "-")]
        self.unfinished = [stem for stem in _stems(names, UNFINISHED_SUFFIX) if prefix_of(stem) == prefix]
        stems = [stem for stem in _stems(names, MANIFEST_SUFFIX) if prefix_of(stem) == prefix]
        present = {shard.stem for shard in map(ShardName.parse, names if stems else ()) if shard}
        self.manifests: dict[str, Manifest] = {}
        self._stamps: dict[str, Stamp] = {}
        self._faults: list[str] = []
        access.read_ahead(self._path(stem + MANIFEST_SUFFIX) for stem in stems)
        for stem in stems:
            self._load(stem, has_shards=stem in present)
        arrays = [array for manifest in self.manifests.values() for array in manifest.arrays]
        self.listed = {shard.file: (array, shard) for array in arrays for shard in array.shards}
        self._faults += self._missing_parts(prefix)
        self._faults += (
            f"{self._path(name)} is missing, though {stem}{MANIFEST_SUFFIX} lists it; "
            f"copy it again, {_REMEDY}"
            for stem, manifest in self.manifests.items()
            for name in manifest.shards()
            if name not in folder.entries
        )

    def _path(self, name: str) -> str:
        return os.path.join(self._folder, name)

    def _load(self, stem: str, *, has_shards: bool) -> None:
        path = self._path(stem + MANIFEST_SUFFIX)
        if not access.is_file(path):
            return
        self._stamps[stem] = stamp_of(path)
        try:
            if (manifest := read_manifest(path, stem, has_shards=has_shards)) is not None:
                self.manifests[stem] = manifest
        except FormatError as error:
            self._faults.append(str(error))

    def is_current(self, stem: str) -> bool:
        """A manifest can be edited in place, which does not change its folder."""
        try:
            return stem not in self._stamps or self._stamps[stem] == stamp_of(
                self._path(stem + MANIFEST_SUFFIX)
            )
        except OSError:
            return False

    def problems(self) -> Iterator[str]:
        for stem in self.unfinished:
            yield from self._unfinished_problems(stem)
        yield from self._faults

    def _unfinished_problems(self, stem: str) -> Iterator[str]:
        path = self._path(stem + UNFINISHED_SUFFIX)
        if access.is_folder(os.path.join(path, READY)):
            yield (
                f"{path}: this set is unfinished, as its Writer has yet to move all shards into place; "
                f"if it has stopped, run: fastshard verify --repair {shlex.quote(self._folder)}"
            )
        # A finished set stays readable until its replacement is complete. That is not so of one with
        # parts, where others may be new already.
        elif PART_SEPARATOR in stem or stem not in self.manifests:
            yield (
                f"{path}: this set is unfinished, as its Writer is still running or was stopped; "
                "wait, or write it again, or delete that folder to read what is there without it"
            )

    def _missing_parts(self, prefix: str) -> Iterator[str]:
        parts = self.manifests
        counts = {manifest.parts for manifest in parts.values()}
        where = self._path(prefix)
        if len(counts) > 1:
            claims = " and ".join(sorted(map(str, counts)))
            yield (
                f"{where}*: the parts disagree on how many they are ({claims}), "
                "so they come from different runs; delete the old ones"
            )
        elif counts and (count := counts.pop()) is not None and len(parts) != count:
            stems = (f"{prefix}{PART_SEPARATOR}{number:05}" for number in range(len(parts) + 1))
            first = next(number for number, stem in enumerate(stems) if stem not in parts)
            yield f"{where}*: this set is unfinished, with {len(parts)} of {count} parts; write part {first}"


_remembered: weakref.WeakKeyDictionary[Folder, dict[str, _Set]] = weakref.WeakKeyDictionary()


class ShardSets:
    """One search's view of the sets in one folder, which is listed only if a name looks like a shard's."""

    def __init__(self, folder: str, listings: Listings) -> None:
        self._path = folder
        self._listings = listings
        self._by_stem: dict[str, _Set] = {}

    def _set_of(self, stem: str) -> _Set:
        if stem not in self._by_stem:
            folder, prefix = self._listings.visible(self._path), prefix_of(stem)
            sets = _remembered.setdefault(folder, {})
            if prefix not in sets or not sets[prefix].is_current(stem):
                sets[prefix] = _Set(folder, prefix)
            self._by_stem[stem] = sets[prefix]
        return self._by_stem[stem]

    def unfinished(self) -> list[str]:
        return _stems(self._listings.visible(self._path).entries, UNFINISHED_SUFFIX)

    def has_manifest(self) -> bool:
        return any(self.manifest(stem) for stem in self._stems_near(""))

    def manifest(self, stem: str) -> Manifest | None:
        return self._set_of(stem).manifests.get(stem)

    def listing(self, name: str) -> tuple[Array, Shard] | None:
        """What a manifest says of a file."""
        shard = ShardName.parse(name)
        return shard and self._set_of(shard.stem).listed.get(name)

    def _stems_near(self, start: str) -> list[str]:
        """The parts whose shards' names could begin with `start`."""
        folder = self._listings.visible(self._path)
        suffixes = (MANIFEST_SUFFIX, UNFINISHED_SUFFIX)
        shorter = [start[:at] + suffix for at, c in enumerate(start) if c == "-" for suffix in suffixes]
        names = [*folder.names_starting(start), *(name for name in shorter if name in folder.entries)]
        return [stem for suffix in suffixes for stem in _stems(names, suffix)]

    def _stems_asked_for(self, pattern: str, known: Collection[str]) -> Iterator[str]:
        """Other parts that a pattern means, though the files that it would match are not there."""
        near = self._stems_near(literal_start(pattern))
        others = [stem for stem in near if stem not in known]
        manifests = filter(None, map(self.manifest, near if others else ()))
        arrays = {None, *(array.name for manifest in manifests for array in manifest.arrays)}
        for stem in others:
            manifest = self.manifest(stem)
            names = list(manifest.shards()) if manifest else []
            if match_names(names or [str(ShardName(stem, 0, array)) for array in arrays], pattern):
                yield stem

    def problems(self, names: Collection[str], pattern: str | None = None) -> Iterator[str]:
        """What is wrong with the sets of these files. Sizes cost a call each, so only these are measured."""
        stems = {name: shard.stem for name in names if (shard := ShardName.parse(name))}
        asked = dict.fromkeys(stems.values())
        asked.update(dict.fromkeys(self._stems_asked_for(pattern, asked) if pattern else ()))
        for each in {prefix_of(stem): self._set_of(stem) for stem in asked}.values():
            yield from each.problems()
        for name, stem in stems.items():
            if self.manifest(stem) is None:
                continue
            path, source = os.path.join(self._path, name), stem + MANIFEST_SUFFIX
            if (listing := self._set_of(stem).listed.get(name)) is None:
                yield f"{path} is not listed in {source}; move it away, {_REMEDY}"
            elif (size := self._listings.size(path)) not in (None, listing[1].bytes):
                yield (
                    f"{path} has {size} bytes, but {source} says {listing[1].bytes}, so it is "
                    f"truncated or was changed; copy it again, {_REMEDY}"
                )
