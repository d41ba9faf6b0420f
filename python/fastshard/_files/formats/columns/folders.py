"""Which tables in one of Hugging Face's folders are the data. Splits and caches lie side by side there."""

from __future__ import annotations

import json
import os
import re
from typing import Any

from ...._base.errors import FormatError
from ... import access
from ...paths import FileName
from ..description import MAX_METADATA_BYTES
from ..kinds import kind_of_name

_CACHE = re.compile(r"(cache-[0-9a-f]+(_\d+_of_\d+)?|tmp\w+)\.arrow")
_SPLIT = re.compile(r"(?:^|[-_.])(train|test|validation|valid|val|dev|eval)(?=[-_.])")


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
    data = [file for file in files if not _CACHE.fullmatch(file.name)]
    if is_folder and data and access.is_file(os.path.join(item, "dataset_info.json")):
        files = data
    if data and len(data) < len(files):
        raise ValueError(
            f"{item} holds both data, such as {data[0].name}, and what Hugging Face has cached of it, such "
            f"as {min(set(files) - set(data)).name}; choose with a narrower pattern, or give the Dataset "
            "itself"
        )
    examples = {
        match[1]: file.name[: match.end() + 1] for file in files if (match := _SPLIT.search(file.name))
    }
    if is_folder and len(examples) > 1:
        start = examples.get("train") or min(examples.values())
        raise ValueError(
            f"{item} holds the splits {sorted(examples)}; choose one, as in '{os.path.join(item, start)}*'"
        )
    return files
