"""Sorts the files that a Writer made into its named arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .globs import Listings
from .manifest import ShardName
from .paths import FileName
from .shard_sets import ShardSets

SetsIn = Callable[[str], ShardSets]


class Grouping(NamedTuple):
    arrays: dict[str | None, list[FileName]]
    problems: list[str]
    left_out: list[FileName]


def _shard_names(files: Sequence[FileName], sets_in: SetsIn, listings: Listings) -> list[ShardName | None]:
    """A Writer's files are known by their manifest, or without one by the pattern of their names."""
    shards = [ShardName.parse(file.name) for file in files]
    places = {(file.folder, shard.stem, shard.number) for file, shard in zip(files, shards) if shard}
    all_named = all(
        shard and shard.array and str(shard._replace(number=0)) in listings.visible(file.folder).entries
        for file, shard in zip(files, shards)
    )
    if all_named and len(places) < len(set(files)):
        return shards
    return [s if s and sets_in(file.folder).listing(file.name) else None for file, s in zip(files, shards)]


def group_by_array(files: Sequence[FileName], sets_in: SetsIn, listings: Listings) -> Grouping:
    arrays: dict[str | None, list[FileName]] = {}
    places: dict[str, list[tuple[str, str, int]]] = {}
    unnamed: list[FileName] = []
    for file, shard in zip(files, _shard_names(files, sets_in, listings)):
        if shard is None or shard.array is None:
            unnamed.append(file)
        else:
            arrays.setdefault(shard.array, []).append(file)
            places.setdefault(shard.array, []).append((file.folder, shard.stem, shard.number))
    if not arrays:
        return Grouping({None: list(files)} if files else {}, [], [])
    first = next(iter(places))
    problems = [
        f"the files of the arrays {first!r} and {name!r} in {files[0].folder} do not pair up, so "
        "their rows would not match; choose the same shards of each, from one set"
        for name in places
        if places[name] != places[first]
    ]
    named_folders = {folder for folder, _, _ in places[first]}
    if any(f.folder not in named_folders or sets_in(f.folder).listing(f.name) for f in unnamed):
        problems.append(
            f"{unnamed[0].path} has no array name, but other files hold the arrays {list(arrays)}; "
            "choose one set with a glob, or name every array with a dict"
        )
    folder, stem, _ = places[first][0]
    manifest = sets_in(folder).manifest(stem)
    written = [array.name for array in (manifest.arrays if manifest else ()) if array.name in arrays]
    return Grouping({name: arrays[name] for name in dict.fromkeys([*written, *arrays])}, problems, unnamed)
