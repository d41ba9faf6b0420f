"""Whether the sets that Writers left in a folder are finished and whole."""

from __future__ import annotations

import os
import shlex
from collections.abc import Collection, Iterator, Mapping

from .._base.errors import FormatError
from .globs import match_names, natural_key
from .manifest import (
    MANIFEST_SUFFIX,
    PART_SEPARATOR,
    READY,
    UNFINISHED_SUFFIX,
    Manifest,
    ShardName,
    prefix_of,
    read_manifest,
)


def _stems(names: Collection[str], suffix: str) -> list[str]:
    stems = (name[: -len(suffix)] for name in names if name.endswith(suffix) and not name.startswith("."))
    return sorted(stems, key=natural_key)


class ShardSets:
    """The manifests and unfinished parts of one folder. A folder that no Writer touched has none."""

    def __init__(self, folder: str, entries: Mapping[str, os.DirEntry[str]]) -> None:
        self.folder = folder
        self.unfinished = _stems(entries, UNFINISHED_SUFFIX)
        self.manifests: dict[str, Manifest] = {}
        self._entries = entries
        self._damaged: dict[str, str] = {}
        self._present: dict[str, list[str]] = {}
        stems = _stems(entries, MANIFEST_SUFFIX)
        for name in entries if stems else ():
            if shard := ShardName.parse(name):
                self._present.setdefault(shard.stem, []).append(name)
        for stem in stems:
            self._load(stem)
        arrays = [array for manifest in self.manifests.values() for array in manifest.arrays]
        self.listed = {shard.file: (array, shard) for array in arrays for shard in array.shards}

    def _path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def _load(self, stem: str) -> None:
        name = stem + MANIFEST_SUFFIX
        try:
            if self._entries[name].is_file():
                manifest = read_manifest(self._path(name), stem, has_shards=stem in self._present)
                if manifest is not None:
                    self.manifests[stem] = manifest
        except FormatError as error:
            self._damaged[stem] = str(error)  # Reported only to those who ask for this set.

    def _all_stems(self) -> list[str]:
        return [*self.manifests, *self._damaged, *self.unfinished]

    def prefixes_matching(self, pattern: str) -> set[str]:
        """The sets that a pattern asks for, even if the files that it would match are not there."""
        arrays = {None, *(array.name for m in self.manifests.values() for array in m.arrays)}
        expected = [str(ShardName(stem, 0, array)) for stem in self._all_stems() for array in arrays]
        return self.prefixes_of(match_names([*expected, *self.listed], pattern))

    def prefixes_of(self, names: Collection[str]) -> set[str]:
        known = {prefix_of(stem) for stem in self._all_stems()}
        shards = filter(None, map(ShardName.parse, names if known else ()))
        return known & {prefix_of(shard.stem) for shard in shards}

    def problems(self, prefixes: Collection[str], selected: Collection[str]) -> Iterator[str]:
        """What is wrong with these sets. Sizes cost a call each, so only `selected` files are measured."""
        for stem in self.unfinished:
            if prefix_of(stem) in prefixes:
                yield from self._unfinished(stem)
        yield from (message for stem, message in self._damaged.items() if prefix_of(stem) in prefixes)
        for prefix in sorted(prefixes):
            parts = {stem: m for stem, m in self.manifests.items() if prefix_of(stem) == prefix}
            yield from self._missing_parts(prefix, parts)
            for stem, manifest in parts.items():
                yield from self._disagreements(stem, manifest, selected)

    def _unfinished(self, stem: str) -> Iterator[str]:
        path = self._path(stem + UNFINISHED_SUFFIX)
        if os.path.isdir(os.path.join(path, READY)):
            yield (
                f"{path}: this set is unfinished, as its Writer has yet to move all shards into place; "
                f"if it has stopped, run: fastshard verify --repair {shlex.quote(self.folder)}"
            )
        # A finished set stays readable until its replacement is complete. That is not so of one with
        # parts, where others may be new already.
        elif PART_SEPARATOR in stem or stem not in self.manifests:
            yield (
                f"{path}: this set is unfinished, as its Writer is still running or was stopped; "
                "wait, or write it again, or delete that folder to read what is there without it"
            )

    def _missing_parts(self, prefix: str, parts: Mapping[str, Manifest]) -> Iterator[str]:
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

    def _disagreements(self, stem: str, manifest: Manifest, selected: Collection[str]) -> Iterator[str]:
        source = stem + MANIFEST_SUFFIX
        remedy = "or delete the manifest to read the files as they are"
        shards = manifest.shards()
        for name, shard in shards.items():
            if name not in self._entries:
                yield f"{self._path(name)} is missing, though {source} lists it; copy it again, {remedy}"
            elif name in selected and (size := self._entries[name].stat().st_size) != shard.bytes:
                yield (
                    f"{self._path(name)} has {size} bytes, but {source} says {shard.bytes}, so it is "
                    f"truncated or was changed; copy it again, {remedy}"
                )
        for name in self._present.get(stem, ()):
            if name in selected and name not in shards:
                yield f"{self._path(name)} is not listed in {source}; move it away, {remedy}"
