"""A source's files examined one by one, so that a bad one does not hide the state of the rest."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from .. import _native
from .._base.errors import FormatError
from .._files import access
from .._files.formats import Summary, kind_of_name, list_arrays
from .._files.formats.kinds import is_described
from .._files.formats.pictures import is_picture
from .._files.manifest import Array, Shard
from .._files.meaning.request import Conflict, Request
from .._files.member_arrays import describe_file, is_one_sample
from .._files.members import Members
from .._files.objects import active_session, in_parallel
from .._files.opened import OpenedSource
from .._files.raw import BFLOAT16_BY_MANIFEST, Raw, RawOptions
from .._files.sources import Search, Source
from .pictures import summarise_picture

try:
    from lzma import LZMAError
except ImportError:  # Some Pythons are built without it, and zipfile then raises RuntimeError.
    LZMAError = RuntimeError  # type: ignore[assignment, misc]

ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, LZMAError, EOFError, RuntimeError)


@dataclass
class File:
    path: str
    key: str | None  # Its array's name in the source.
    listed: tuple[Array, Shard] | None  # What a manifest says of it.
    raw: Raw | None
    size: int = 0
    arrays: list[_native.FileArray] = field(default_factory=list)
    problem: str = ""
    variables: dict[str, Summary] | None = None  # In formats other than NumPy's, more on each of `arrays`.
    is_one_sample: bool = False  # A label or a caption in an archive.

    @property
    def is_picture(self) -> bool:
        return not self.raw and is_picture(self.path)


class Reading(NamedTuple):
    """An array of one file, as a dataset gives it."""

    dtype: str | None  # None if the array's files do not fit together.
    rows: int
    shape: tuple[int, ...]


def stored_files(path: str) -> Iterator[str]:
    """The files that hold the bytes of a source's file, which may be a Zarr store or a Megatron index."""
    if group := access.split_group(path):
        yield group[0]
        return
    if access.is_folder(path):
        yield from access.files_below(path)
        return
    yield path
    if kind_of_name(path) == "Megatron" and access.is_file(tokens := os.path.splitext(path)[0] + ".bin"):
        yield tokens


def _as_file_array(variable: Summary, path: str) -> _native.FileArray:
    place = f"{path} (array {variable.name!r}): " if variable.name else f"{path}: "
    return {
        "name": variable.name,
        "dtype": variable.dtype,
        "problem": variable.problem.removeprefix(place),
        "shape": tuple(variable.shape),
        "big_endian": variable.big_endian,
        "fortran_order": False,
        "offset": 0,
        "compressed": False,
        "dates": "",
        "warning": "",
    }


class Survey:
    def __init__(self, source: Source, raw: RawOptions, *, unpack: bool = True) -> None:
        self._unpack = unpack
        search = Search(raw)
        self.found = search.arrays(source)
        self.problems = list(dict.fromkeys(search.problems))
        self.warnings = list(dict.fromkeys(search.warnings))
        self.files = [
            File(
                path,
                key,
                None if is_picture(path) or isinstance(found.paths, Members) else search.listing(path),
                found.raw,
            )
            for key, found in self.found.items()
            for path in found.paths
        ]
        self._groups = Counter(group[0] for file in self.files if (group := access.split_group(file.path)))

    def _sharers(self, file: File) -> int:
        """The groups of one HDF5 file share its size."""
        return self._groups[group[0]] if self._groups and (group := access.split_group(file.path)) else 1

    def _read_header(self, file: File) -> None:
        is_bfloat16 = file.listed and file.listed[0].dtype == "bfloat16"
        raw = BFLOAT16_BY_MANIFEST if is_bfloat16 else file.raw
        try:
            file.size = sum(map(access.size_of, stored_files(file.path))) // self._sharers(file)
            if file.is_picture or is_described(file.path, raw):
                variables = (
                    [summarise_picture(file.path)]
                    if file.is_picture
                    else list_arrays(file.path, unpack=self._unpack)
                )
                file.variables = {variable.name: variable for variable in variables}
                file.arrays = [_as_file_array(variable, file.path) for variable in variables]
                file.problem = "" if variables else f"{file.path} holds no arrays"
            else:
                file.arrays, file.is_one_sample = describe_file(file.path, raw), is_one_sample(file.path, raw)
        except (FormatError, OSError) as error:
            file.problem = str(error)

    def read_headers(self, advance: Callable[[], object]) -> None:
        for _ in in_parallel(self._read_header, self.files, 16):
            advance()
        self.warnings += (
            file.arrays[0]["warning"] for file in self.files if file.arrays and file.arrays[0]["warning"]
        )

    def readings(self, request: Request) -> dict[tuple[str, str], Reading]:
        """By array and path, of files that declare something. Raises Conflict.

        It is empty if the source cannot be opened for another reason, which the files' own headers show.
        """
        if self.problems or not (len(self.found) > 1 or any(file.variables for file in self.files)):
            return {}
        files = {key: found.paths for key, found in self.found.items()}
        raw = {key: found.raw for key, found in self.found.items()}
        source = OpenedSource(files, raw, request, objects=active_session())
        source.pair([key for key, found in self.found.items() if found.in_own_order])
        try:
            decided = source.decisions()
        except Conflict:
            raise
        except (TypeError, ValueError, OSError) as error:
            if request.select:  # No header shows what is wrong with that.
                raise Conflict(str(error)) from error
            return {}
        types = {each["name"]: each["dtype"] for each in source.shards.arrays() if not each["problem"]}
        source.require_paired([name for name in types if name in (request.names or types)])
        return {
            (array.name, path): Reading(
                types.get(array.name),
                file.rows * (0 not in file.stored.shape),
                tuple(file.stored.shape[at] for at in file.order),
            )
            for array in decided
            for path, file in zip(files[source.key_of(array.name)], array.all_files)
        }
