"""The members of archives that a pattern means. One regular expression runs over all their names."""

from __future__ import annotations

import fnmatch
import functools
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator

from .._base.errors import FormatError
from .access import HDF5_END, ZARR_MARKERS
from .archives import Archive
from .classes import NO_DATA
from .finder import ARRAY_KINDS, raw_candidates
from .formats import kind_of_name
from .formats.pictures import is_picture
from .globs import NUMPY_SUFFIXES, has_wildcard
from .members import Run
from .sample_keys import fields_in, in_natural_order, repeated_key, stray_sample

_TOKEN = re.compile(r"\*+|\?|\[!?\]?[^\]]*\]|.", re.DOTALL)
_IN_NAME = r"[^/\0]"
_FOLDERS = rf"(?:(?!\.){_IN_NAME}+/)*"
_MARKER = re.compile(rf"\0(?:([^\0]*)/)?(?:{'|'.join(map(re.escape, ZARR_MARKERS))})(?=\0)")
_METADATA = re.compile(r"(?<![^\0])__[^/\0]*__(?:/[^\0]*)?\0")  # What WebDataset skips.
_HOLDER_END = re.compile(rf"\.(?:tar|zip|npz)(?=/)|{HDF5_END.pattern}", re.IGNORECASE)
_SUFFIX = re.compile(r"\.[^./\0]*(?:\.gz)?(?=\0)")


def _token(text: str, has_sets: bool) -> str:
    if text[0] in "*?":
        return _IN_NAME + "*" * (text[0] == "*")
    if has_sets and len(text) > 2:
        return rf"(?![/\0]){fnmatch.translate(text)[:-2]}"  # Without its anchor.
    return re.escape(text)


@functools.lru_cache(64)
def _compiled(pattern: str, has_sets: bool) -> re.Pattern[str]:
    *folders, name = pattern.split("/")
    folders, name = ([*folders, "**"], "*") if name == "**" else (folders, name)

    def part(text: str) -> str:
        visible = "" if text.startswith(".") else r"(?!\.)"
        return visible + "".join(_token(token, has_sets) for token in _TOKEN.findall(text))

    above = "".join(_FOLDERS if each == "**" else part(each) + "/" for each in folders)
    return re.compile(rf"\0({above}{part(name)})(?=\0)", re.DOTALL)


def _matches(names: str, pattern: str) -> list[str]:
    """Brackets are literal if some name matches that way."""
    found = _compiled(pattern, False).findall("\0" + names)
    return found or (_compiled(pattern, True).findall("\0" + names) if "[" in pattern else [])


def _refuse_repeat(archive: Archive, name: str) -> None:
    raise FormatError(
        f"{archive.path} has several members named {name}, and which is meant cannot be told. Pack it again "
        "with each name once."
    )


def _in_order(archive: Archive, names: list[str]) -> Run:
    """A tar is written to be read from start to end, and a zip to be read as a folder."""
    if len(set(names)) < len(names):
        _refuse_repeat(archive, Counter(names).most_common(1)[0][0])
    run = Run.of(archive.path, names)
    return in_natural_order(run) if archive.is_zip else run


def _folders_above(name: str) -> Iterator[str]:
    return itertools.accumulate(name.split("/")[:-1], "{}/{}".format)


def _stores(archive: Archive, names: str, pattern: str) -> Run:
    """The Zarr stores among the folders that match, but not those within others."""
    marked = any(marker in names for marker in ZARR_MARKERS)
    folders = dict.fromkeys(_MARKER.findall("\0" + names) if marked else ())
    if pattern == "**" and "" in folders:
        return Run.of(archive.path, [""])
    named = [above for folder in folders for above in _folders_above(folder) if kind_of_name(above) == "Zarr"]
    found = set(_matches(Run.of("", filter(None, {*folders, *named})).names, pattern))
    return in_natural_order(
        Run.of(archive.path, (name for name in found if found.isdisjoint(_folders_above(name))))
    )


def _data_among(archive: Archive, names: list[str], raw: bool) -> list[str]:
    """As in a folder: NumPy's files, or else the one other format that there is."""
    if raw:
        return raw_candidates(archive.path, names)
    suffixes: dict[str, list[str]] = {}
    for suffix in sorted(set(_SUFFIX.findall(Run.of("", names).names))):
        kind = "NumPy" if suffix.lower() in NUMPY_SUFFIXES else "pictures" if is_picture(suffix) else None
        if kind := kind or kind_of_name(suffix):
            suffixes.setdefault(kind, []).append(suffix)
    tiers = (
        [kind for kind in suffixes if kind in tier] for tier in (("NumPy",), ARRAY_KINDS, ("WAV",), suffixes)
    )
    if len(kinds := next(filter(None, tiers), [])) > 1:
        raise ValueError(
            f"{archive.path} holds several formats, {' and '.join(kinds)}; choose one with a pattern such as "
            f"'{archive.path}/**/*{suffixes[kinds[0]][0]}'"
        )
    chosen = tuple(suffixes[kinds[0]]) if kinds else ()
    return [name for name in names if name.endswith(chosen)]


def _without_metadata(archive: Archive) -> str:
    names = archive.names()
    return _METADATA.sub("", names) if names.startswith("__") or "\0__" in names else names


def select_all(archives: list[Archive], raw: bool) -> list[Run]:
    """The one array of archives that are named by themselves."""
    runs = [select(archive, "**", raw, _without_metadata(archive)) for archive in archives]
    if first := next((run for run in runs if run.names), None):
        for archive in (archive for archive, run in zip(archives, runs) if not run.names):
            _refuse_strays(archive, _without_metadata(archive), "", first.holder)
    return runs


def _refuse_strays(archive: Archive, names: str, taken: str, first: str) -> None:
    if names.count("\0") == taken.count("\0"):
        return
    if stray := stray_sample(Run.of("", _matches(names, "**")).names, taken):
        raise FormatError(
            f"{archive.path} has {stray}, whose sample has none of the endings that are read in {first}. "
            "Leave that archive out, or choose the members with a pattern."
        )


def select(archive: Archive, pattern: str, raw: bool, names: str | None = None) -> Run:
    """Among `names`, or else all."""
    if archive.find(pattern):
        if pattern in archive.repeated:
            _refuse_repeat(archive, pattern)
        return Run.of(archive.path, [pattern])
    if not raw and any(archive.find(f"{pattern}/{marker}") for marker in ZARR_MARKERS):
        return Run.of(archive.path, [pattern])
    names, suffix = archive.names() if names is None else names, os.path.splitext(pattern)[1]
    if suffix and not has_wildcard(suffix) and (found := _matches(names, pattern)):
        return _in_order(archive, found)
    if not raw and (stores := _stores(archive, names, pattern)).names:
        return stores
    for each in (pattern, f"{pattern}/*"):  # `run*` may mean folders.
        if found := _data_among(archive, _matches(names, each), raw):
            return _in_order(archive, found)
    below = [
        name for name in _matches(names, f"{pattern}/**") if is_picture(name)
    ]  # A folder for each class.
    return _in_order(archive, below)


def class_folders(archive: Archive, pattern: str, run: Run) -> list[str]:
    """As among folders: those right below the pattern's start, or that its first wildcard matches."""
    parts = pattern.split("/")
    literal = list(itertools.takewhile(lambda part: not has_wildcard(part), parts))
    root = "".join(part + "/" for part in literal)
    below = re.compile(rf"\0({re.escape(root)}{_IN_NAME}+)/")
    if "/" not in run.names or not below.search("\0" + run.names):
        return []
    folders = Run.of(
        "", dict.fromkeys(below.findall("\0" + archive.names() + archive.listed_folders()))
    ).names
    wildcard = [*parts, "*"][len(literal)].replace("**", "*")
    found = _matches(folders, root + wildcard)
    return [f"{archive.path}/{name}" for name in found if os.path.basename(name) not in NO_DATA]


def select_fields(archives: list[Archive]) -> dict[str, list[Run]]:
    """A WebDataset's members by what follows their keys. Empty if the first archive is no shard of one."""
    first = next((archive for archive in archives if archive.index.names()), archives[0])
    names = _without_metadata(first)
    if _stores(first, names, "**").names:
        return {}
    found: dict[str, list[Run]] = {field: [] for field in fields_in(Run.of("", _matches(names, "**")).names)}
    patterns = [re.compile(rf"\0({_FOLDERS}[^./\0]+\.(?i:{re.escape(field)}))(?=\0)") for field in found]
    for archive in archives if found else ():
        names = _without_metadata(archive)
        for (field, runs), pattern in zip(found.items(), patterns):
            runs.append(run := _in_order(archive, pattern.findall("\0" + names)))
            if run.names.count(f".{field}\0") < run.names.count("\0") and (key := repeated_key(run.names)):
                _refuse_repeat(archive, f"{key}.{field} but for their case")
        _refuse_strays(archive, names, "".join(runs[-1].names for runs in found.values()), first.path)
    return found


def explain_nothing(archive: Archive, pattern: str) -> str:
    names = archive.names()
    if pattern and (deeper := _matches(names, f"**/{pattern}")) and has_wildcard(pattern):
        return f"; it has {deeper[0]}, so search its folders with '**/{pattern}'"
    for end in _HOLDER_END.finditer(pattern):
        if inner := _matches(names, holder := pattern[: end.end()]):
            return (
                f"; a pattern does not go on inside {inner[0]}, which is itself in an archive. Unpack it, or "
                f"open '{archive.path}/{holder}' and name an array with a Field"
            )
    if not (some := names.split("\0", 3)[:-1]):
        return f"; {archive.path} is empty"
    example = f"{archive.path}/**/*{os.path.splitext(some[0])[1]}"
    return f"; {archive.path} has members such as {', '.join(some)}. Choose some, as with '{example}'"
