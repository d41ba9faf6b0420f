"""A source's files examined one by one, so that a bad one does not hide the state of the rest."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

from .. import _native
from .._base.errors import FormatError
from .._files.manifest import Array, Shard
from .._files.raw import BFLOAT16_BY_MANIFEST, Raw, RawOptions
from .._files.sources import Search, Source

try:
    from lzma import LZMAError
except ImportError:  # Some Pythons are built without it, and zipfile then raises RuntimeError.
    LZMAError = RuntimeError  # type: ignore[assignment, misc]

ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, LZMAError, EOFError, RuntimeError)
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclass
class File:
    path: str
    key: str | None  # Its array's name in the source.
    listed: tuple[Array, Shard] | None  # What a manifest says of it.
    raw: Raw | None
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
    def __init__(self, source: Source, raw: RawOptions) -> None:
        search = Search(raw)
        self.found = search.arrays(source)
        self.problems = list(dict.fromkeys(search.problems))
        self.warnings = list(dict.fromkeys(search.warnings))
        self.files = [
            File(path, key, search.listing(path), found.raw)
            for key, found in self.found.items()
            for path in found.paths
        ]

    def _read_header(self, file: File) -> None:
        is_bfloat16 = file.listed and file.listed[0].dtype == "bfloat16"
        raw = BFLOAT16_BY_MANIFEST if is_bfloat16 else file.raw
        try:
            file.size = os.path.getsize(file.path)
            file.arrays = _native.describe_file(os.fsencode(file.path), raw)
        except (FormatError, OSError) as error:
            file.problem = str(error)

    def read_headers(self, advance: Callable[[], object]) -> None:
        for _ in in_parallel(self._read_header, self.files, 16):
            advance()
        self.warnings += (
            file.arrays[0]["warning"] for file in self.files if file.arrays and file.arrays[0]["warning"]
        )
