"""A source's files examined one by one, so that a bad one does not hide the state of the rest."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

from .. import _native
from .._base.errors import FormatError
from .._data.samples import Raw
from .._files.manifest import Array, Shard
from .._files.sources import Search, Source

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclass
class File:
    path: str
    key: str | None  # Its array's name in the source.
    listed: tuple[Array, Shard] | None  # What a manifest says of it.
    size: int = 0
    arrays: list[_native.FileArray] = field(default_factory=list)
    problem: str = ""


def in_parallel(work: Callable[[_Item], _Result], items: Iterable[_Item], threads: int) -> Iterator[_Result]:
    """Results in order. An exception, Ctrl-C included, drops the work that has not begun."""
    pool = ThreadPoolExecutor(threads)
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class Survey:
    def __init__(self, source: Source, raw: Raw | None) -> None:
        search = Search(raw=raw is not None)
        found = search.arrays(source)
        self.problems = list(dict.fromkeys(search.problems))
        self.files = [File(path, key, search.listing(path)) for key, paths in found.items() for path in paths]
        self._raw = raw

    def _read_header(self, file: File) -> None:
        raw = ("bfloat16", False, None) if file.listed and file.listed[0].dtype == "bfloat16" else self._raw
        try:
            file.size = os.path.getsize(file.path)
            file.arrays = _native.describe_file(os.fsencode(file.path), raw and (*raw, 0))
        except (FormatError, OSError) as error:
            file.problem = str(error)

    def read_headers(self, advance: Callable[[], object]) -> None:
        for _ in in_parallel(self._read_header, self.files, 16):
            advance()
