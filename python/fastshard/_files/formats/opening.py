"""From the files of a source to the descriptions of the arrays that are wanted from them."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, NoReturn, Protocol

from tqdm import tqdm

from ..._base.errors import FormatError
from .. import access
from ..archives import Archive, index_ahead
from ..members import Members, Run
from ..objects import in_parallel
from . import cache
from .attributes import attributes_of, has_member
from .containers import describe, naming_errors, open_container
from .description import Container, Description, Series
from .hdf5 import Hdf5
from .hdf5_groups import Group, Lookalikes
from .in_archives import relocate
from .kinds import kind_of
from .memory import describe_array, is_array
from .pictures import PictureList, is_picture
from .wav import describe_wav_files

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
    # For each that is a member or a group: its path, the file that holds it, and the array's place in that.
    within: Sequence[tuple[str, str, str]] = ()


def _choose(container: Container, key: str | None, wanted: Collection[str]) -> dict[str, str]:
    """Names in the dataset, and in the file. Listing a file's arrays can be slow, so it is put off."""
    prefix = "" if key is None else f"{key}."
    members = {name: name[len(prefix) :] for name in wanted if name and name.startswith(prefix)}
    chosen = {name: member for name, member in members.items() if has_member(container, member)}
    for name in (name for name in wanted if key and name.startswith(f"{key}@")):
        # The key stands for an array of its name, or else the only one, or else the file.
        data = [each for each, auxiliary in container.names().items() if not auxiliary]
        owners = [name.partition("@")[0], *(data if len(data) == 1 else ()), ""]
        candidates = [f"{owner}@{name.partition('@')[2]}" for owner in owners]
        chosen.update([(name, each) for each in candidates if has_member(container, each)][:1])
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


def refuse_absent(name: str, key: str | None, path: str) -> NoReturn:
    """Says what the key's first file has instead."""
    if "@" in name and not is_picture(path):
        owner = name.partition("@")[0][len(key or "") :].lstrip(".")
        with open_container(path) as container, naming_errors(path):
            attributes = list(attributes_of(container, owner))[:50]
        place = f"{owner!r} in {path}" if owner else path
        raise ValueError(f"The attribute {name!r} is named, but {place} has only {attributes}.")
    names = [key or ""] if is_picture(path) else list_names(path, key)
    if names == [""]:
        raise ValueError(f"The array {name!r} is named, but the source has one unnamed array.")
    listed = ", ".join(map(repr, names[:50])) + (", ..." if names[50:] else "")
    raise ValueError(f"The array {name!r} is named, but {path} has only {listed}.")


def _describe_arrays(
    container: Container, members: Collection[str], first: str, series: Series
) -> list[Description | str]:
    found: list[Description | str] = []
    for member in members:
        with naming_errors(container.path):
            present = has_member(container, member)
        if not present:
            what = f"array {member!r}" if member else "unnamed array"
            raise FormatError(f"{container.path} has no {what}, but {first} has. Narrow the source.")
        try:
            found.append(describe(container, member, series))
        except FormatError as error:
            found.append(str(error))
    return found


def _stamp(found: list[Description | str], path: str, version: tuple[int, int] | None) -> None:
    for each in found:
        if isinstance(each, Description) and each.path == path and each.memory is None:
            each.version = version


def _describe_file(
    path: str, members: Collection[str], first: str, series: Series
) -> list[Description | str]:
    # A Zarr folder in a store is no object.
    version = None if access.is_remote(path) and access.is_folder(path) else access.version_of(path)
    with open_container(path) as container:
        found = _describe_arrays(container, members, first, series)
    _stamp(found, path, version)
    return found


def _describe_member(
    path: str, archive: Archive, members: list[str], first: str, series: Series
) -> list[Description | str]:
    with open_container(path) as container:
        found = _describe_arrays(container, members, first, series)
    for at, each in enumerate(found):
        try:
            with naming_errors(path, members[at]):
                if isinstance(each, Description):
                    relocate(each, archive)
        except FormatError as error:
            found[at] = str(error)
    return found


def _describe_groups(
    run: Run, members: list[str], first: str, series: Series
) -> Iterator[list[Description | str]]:
    version = access.version_of(run.holder)
    with open_container(run.holder) as file:
        assert isinstance(file, Hdf5)
        lookalikes = Lookalikes(file)
        for name in run.listed():
            group = Group(f"{run.holder}/{name}", file, name)
            found: list[Description | str] = []
            for member in members:
                if (each := lookalikes.describe(member, group.inner(member))) is not None:
                    found.append(each)
                    continue
                found += _describe_arrays(group, [member], first, series)
                _stamp(found, run.holder, version)
                if isinstance(found[-1], Description):
                    lookalikes.learn(member, group.inner(member), found[-1])
                file.forget()
            yield found


def _describe_within(paths: Members, members: list[str], unread: list[str] | None) -> cache.Found:
    access.find_ahead(paths.holders)
    entry = cache.Entry(paths.holders, [paths.digest(), *members], unread, None)
    if (found := entry.load()) is not None:
        return found
    series, first = Series(unread), paths[0]
    described: Iterable[list[Description | str]]
    if paths.are_groups:
        described = (each for run in paths.runs for each in _describe_groups(run, members, first, series))
    else:
        archives = index_ahead(run.holder for run in paths.runs)
        held = [
            (f"{each.path}/{name}", each) for run, each in zip(paths.runs, archives) for name in run.listed()
        ]
        described = (in_parallel if access.is_remote(first) else map)(
            lambda each: _describe_member(*each, members, first, series), held
        )
    found = list(tqdm(described, "Opening", len(paths), leave=False, unit=" files", delay=2, disable=None))
    entry.save(found)
    return found


def _within(paths: Members, member: str, files: Sequence[Description]) -> list[tuple[str, str, str]]:
    places = ((run.holder, name) for run in paths.runs for name in run.listed())
    return [
        (
            f"{holder}/{name}",
            file.path if paths.are_groups else holder,  # A link may lead to another file.
            f"{name}/{member}" if name and member else name or member,
        )
        for (holder, name), file in zip(places, files)
    ]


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
    if isinstance(paths, Members):
        return _describe_within(paths, members, unread)
    if any(map(access.is_remote, paths)):
        return _describe_objects(paths, members, unread)
    series = Series(unread)
    with ThreadPoolExecutor(_THREADS) as threads:
        if members == [""] and kind_of(paths[0]) == "WAV":  # Quicker than the cache.
            sounds = zip(paths, describe_wav_files(paths, threads))
            return [
                [each] if each else _describe_file(path, members, paths[0], series) for path, each in sounds
            ]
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
        files: list[Description] = [] if problem else list(column)
        within = _within(items, chosen[name], files) if isinstance(items, Members) else ()
        arrays.append(DescribedArray(name, problem, files, within=within))
    return arrays
