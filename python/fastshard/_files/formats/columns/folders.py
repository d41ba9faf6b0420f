"""Which tables in one of Hugging Face's folders are the data. Splits and caches lie side by side there."""

from __future__ import annotations

import fnmatch
import json
import os
import re
from typing import Any

from ...._base.arguments import warn
from ...._base.errors import FormatError
from ... import access
from ...paths import FileName
from ..description import MAX_METADATA_BYTES
from ..kinds import kind_of_name

_CACHE = re.compile(r"(cache-[0-9a-f]+(_\d+_of_\d+)?|tmp\w+)\.arrow")
_SPLIT = re.compile(r"(?:^|[-_.])(train|test|validation|valid|val|dev|eval)(?=[-_.])")
_SHARD = re.compile(r"(.*)-(\d{5,})-of-(\d{5,})(.*)", re.DOTALL)


def _entry(folder: str, name: str, key: str) -> Any:
    """None if there is no such file, or it is not Hugging Face's."""
    if not access.is_file(path := os.path.join(folder, name)):
        return None
    with access.open_file(path) as file:
        try:
            found = json.loads(file.read(min(access.size_of(path), MAX_METADATA_BYTES)))
        except (ValueError, RecursionError):
            raise FormatError(f"{path} is damaged. Copy it again, or name the tables by a pattern.") from None
    return found.get(key) if isinstance(found, dict) else None


def _saved(folder: str, listed: list[Any], names: set[str]) -> list[FileName]:
    if _entry(folder, "state.json", "_indices_data_files"):
        raise FormatError(f"{folder} was saved with a table of indices. Load it, and save it again.")
    wanted = [str(each.get("filename")) if isinstance(each, dict) else "" for each in listed]
    for name in wanted:
        if name not in names:
            raise FormatError(
                f"{os.path.join(folder, name)} is missing, though state.json lists it. Copy it again."
            )
    return [FileName(folder, name) for name in wanted]


def _stem(name: str) -> str:
    return match[1] if (match := _SHARD.fullmatch(name)) else os.path.splitext(name)[0]


def _splits_in(folder: str, files: list[FileName]) -> dict[str, str]:
    """Each with the name of one of its files. The surest sign that tells any apart is taken."""
    declared = sorted(map(str, _entry(folder, "dataset_info.json", "splits") or ()), key=len, reverse=True)

    def by_info(name: str) -> str | None:
        return next((each for each in declared if f"-{_stem(name)}".endswith(f"-{each}")), None)

    def by_shards(name: str) -> str | None:
        return _stem(name) if _SHARD.fullmatch(name) else None

    def by_words(name: str) -> str:
        return "_".join(_SPLIT.findall(name)) or "another"

    for split_of in by_info, by_shards, by_words:
        found = {split: file.name for file in reversed(files) if (split := split_of(file.name))}
        if len(found) > 1:
            return found
    return {}


def _refuse_splits(folder: str, files: list[FileName]) -> None:
    if splits := _splits_in(folder, files):
        name = splits.get("train") or min(splits.values(), key=lambda name: ("train" not in name, name))
        example = f"{_stem(name)}-*" if _SHARD.fullmatch(name) else name
        raise ValueError(
            f"{folder} holds the splits {sorted(splits)}; choose with a pattern, as in "
            f"'{os.path.join(folder, example)}'"
        )


def _check_shards(item: str, files: list[FileName], *, is_folder: bool) -> None:
    """Some of a large set are often downloaded on purpose, so a pattern only leads to a warning."""
    sets: dict[tuple[str, str, str], dict[int, re.Match[str]]] = {}
    for file in files:
        if match := _SHARD.fullmatch(file.name):
            sets.setdefault((os.path.dirname(file.path), match[1], match[3]), {})[int(match[2])] = match
    for (folder, stem, total), found in sets.items():
        if len(found) >= int(total):
            continue
        first, some = int(int(total) in found), next(iter(found.values()))
        number = next(each for each in range(first, first + int(total)) if each not in found)
        name = f"{stem}-{number:0{len(some[2])}}-of-{total}{some[4]}"
        problem = f"{folder} has {len(found)} of the {int(total)} files of {stem}, and lacks {name}"
        if is_folder:
            raise FormatError(f"{problem}. Copy it again, or choose the others with a pattern.")
        if fnmatch.fnmatchcase(name, os.path.basename(item)):
            warn(f"{problem}. Its rows are left out.")


def _is_hidden(file: FileName, item: str) -> bool:
    """Spark and others keep unfinished output and logs in folders such as _temporary."""
    named = item.split("/")
    return any(part.startswith("_") and part not in named for part in _below(file.path, item)[:-1])


def _below(path: str, pattern: str) -> list[str]:
    """The parts of a path that the pattern's wildcards have led to."""
    fixed = os.path.dirname(re.split(r"[*?[{]", pattern)[0])
    return path[len(fixed) :].split("/") if path.startswith(fixed) else []


def chosen_tables(item: str, files: list[FileName], *, is_folder: bool) -> list[FileName]:
    """Of the `files` that a folder or a pattern has led to. A pattern may join splits on purpose."""
    if is_folder and not files and (splits := _entry(item, "dataset_dict.json", "splits")):
        raise ValueError(
            f"{item} holds the splits {splits}; choose one, as in '{os.path.join(item, splits[0])}'"
        )
    if not files or kind_of_name(files[0].name) not in ("Arrow", "Parquet"):
        return files
    if is_folder and (listed := _entry(item, "state.json", "_data_files")):
        return _saved(item, listed, {file.name for file in files})
    files = [file for file in files if is_folder or not _is_hidden(file, item)]
    data = [file for file in files if not _CACHE.fullmatch(file.name)]
    if is_folder and data and access.is_file(os.path.join(item, "dataset_info.json")):
        files = data
    if data and len(data) < len(files):
        raise ValueError(
            f"{item} holds both data, such as {data[0].name}, and what Hugging Face has cached of it, such "
            f"as {min(set(files) - set(data)).name}; choose with a narrower pattern, or give the Dataset "
            "itself"
        )
    if is_folder:
        _refuse_splits(item, files)
    _check_shards(item, files, is_folder=is_folder)
    return files
