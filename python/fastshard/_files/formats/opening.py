"""From the files of a source to the descriptions of the arrays that are wanted from them."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

from tqdm import tqdm

from ..._base.errors import FormatError
from .. import access
from ..objects import in_parallel
from . import cache
from .containers import describe, naming_errors, open_container
from .description import Container, Description, Series
from .memory import describe_array, is_array
from .pictures import PictureList

_THREADS = 16


class Wanted(Protocol):
    """The arrays to open, by their names in the dataset."""

    @property
    def names(self) -> Collection[str] | None:
        """None and "" mean all data."""

    def unneeded(self, dimensions: Mapping[str, Sequence[str]]) -> list[str] | None:
        """Of these arrays' dimensions, those whose coordinates nothing is compared by."""


class DescribedArray(NamedTuple):
    name: str
    problem: str  # It matters only if a field reads this array.
    files: list[Description]
    pictures: PictureList | None = None  # In their place.


def _choose(container: Container, key: str | None, wanted: Collection[str]) -> dict[str, str]:
    """Names in the dataset, and in the file. Listing a file's arrays can be slow, so it is put off."""
    prefix = "" if key is None else f"{key}."
    members = {name: name[len(prefix) :] for name in wanted if name and name.startswith(prefix)}
    chosen = {name: member for name, member in members.items() if container.has(member)}
    if "" not in wanted and key not in wanted:
        return chosen
    if key and container.has(key):
        return {key: key, **chosen}
    listed = container.names()
    if not (data := [name for name, auxiliary in listed.items() if not auxiliary] or list(listed)):
        return chosen
    if key is not None and len(data) == 1:
        return {key: data[0], **chosen}
    return {**{prefix + member: member for member in data}, **chosen}


def list_names(path: str, key: str | None) -> list[str]:
    with open_container(path) as container, naming_errors(path):
        names = container.names()
    return list(names) if key is None else [key] if len(names) == 1 else [f"{key}.{name}" for name in names]


def _describe_file(
    path: str, members: Collection[str], first: str, series: Series
) -> list[Description | str]:
    found: list[Description | str] = []
    # A Zarr folder in a store is no object.
    version = None if access.is_remote(path) and access.is_folder(path) else access.version_of(path)
    with open_container(path) as container:
        for member in members:
            with naming_errors(path):
                present = container.has(member)
            if not present:
                what = f"array {member!r}" if member else "unnamed array"
                raise FormatError(f"{path} has no {what}, but {first} has. Narrow the source.")
            try:
                found.append(described := describe(container, member, series))
                described.version = version if described.path == path and described.memory is None else None
            except FormatError as error:
                found.append(str(error))
    return found


def _touch(paths: Sequence[str]) -> None:
    for path in paths:
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            file.read(1 << 14)


def _opened_ahead(paths: Sequence[str], threads: ThreadPoolExecutor) -> Generator[str, None, None]:
    """The libraries hold Python's lock, so only the waiting for storage can be done in parallel."""
    if len(paths) <= 8:
        yield from paths
        return
    with tqdm(paths, "Opening", leave=False, unit=" files", delay=2, disable=None) as shown:
        for number, path in enumerate(shown):
            if number % 64 == 0:
                later = paths[number and number + 64 : number + 128]
                for first in range(min(_THREADS, len(later))):  # A task costs more than a cached file.
                    threads.submit(_touch, later[first::_THREADS])
            yield path


def _describe_objects(paths: Sequence[str], members: list[str], unread: list[str] | None) -> cache.Found:
    access.find_ahead(paths)
    series = Series(unread)
    entry = cache.Entry(paths, members, unread, None) if not any(map(access.is_folder, paths)) else None
    if entry and (found := entry.load()) is not None:
        return found
    described = in_parallel(lambda path: _describe_file(path, members, paths[0], series), paths)
    found = list(tqdm(described, "Opening", len(paths), leave=False, unit=" files", delay=2, disable=None))
    if entry:
        entry.save(found)
    return found


def _describe_files(paths: Sequence[str], members: list[str], unread: list[str] | None) -> cache.Found:
    if any(map(access.is_remote, paths)):
        return _describe_objects(paths, members, unread)
    series = Series(unread)
    with ThreadPoolExecutor(_THREADS) as threads:
        entry = cache.Entry(paths, members, unread, threads)
        if (found := entry.load()) is None:
            with contextlib.closing(_opened_ahead(paths, threads)) as opened:
                found = [_describe_file(path, members, paths[0], series) for path in opened]
            entry.save(found)
    return found


def describe_group(
    key: str | None, items: Sequence[Any], wanted: Wanted, is_paired: bool
) -> list[DescribedArray]:
    """`items` are one key's paths or arrays in memory. `is_paired` says that other keys have files."""
    if is_array(items[0]):
        label = "The array in memory" if key is None else f"The array {key!r} in memory"
        with naming_errors(label):
            return [DescribedArray(key or "", "", [describe_array(item, label) for item in items])]
    names = [""] if wanted.names is None else wanted.names
    with open_container(items[0]) as container, naming_errors(items[0]):
        chosen = _choose(container, key, names or [""])
        dimensions = {name: container.dimensions(member) for name, member in chosen.items()}
    if not chosen and "" in names:
        raise FormatError(f"{items[0]} holds no arrays. Check that it was written to the end.")
    unread = None if is_paired else wanted.unneeded(dimensions)
    found = _describe_files(items, list(chosen.values()), unread) if chosen else []
    arrays = []
    for name, column in zip(chosen, zip(*found)):
        problem = next((each for each in column if isinstance(each, str)), "")
        arrays.append(DescribedArray(name, problem, [] if problem else list(column)))
    return arrays
