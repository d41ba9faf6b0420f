"""The columns that Hive, Spark and pandas keep in the names of folders, such as year=2020/."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np

from .schema import arrow

_NULL = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(r"-?\d{1,18}")


def partitions_of(paths: Sequence[str]) -> dict[str, list[str]]:
    """By the keys that all files have, the value of each."""
    found = [
        {
            unquote(key): unquote(value)
            for key, _, value in (p.partition("=") for p in path.split("/")[:-1] if "=" in p[1:])
        }
        for path in paths
    ]
    keys = (key for key in (found[0] if found else ()) if all(key in each for each in found))
    return {key: [each[key] for each in found] for key in keys}


def as_table(name: str, values: Sequence[str], rows: Sequence[int]) -> Any:
    """`rows` are each file's. Whole numbers become int64, and all else is text."""
    is_numeric = all(each == _NULL or _INTEGER.fullmatch(each) for each in values)
    typed = [None if each == _NULL else int(each) if is_numeric else each for each in values]
    each_once = arrow().array(typed, "int64" if is_numeric else "large_string")
    return arrow().table({name: each_once.take(np.repeat(np.arange(len(values)), rows))})
