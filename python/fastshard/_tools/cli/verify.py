"""Check that files are whole: each header against its file's size, a Writer's shards against their
manifest and its checksums, and the members of .npz and .zip files against theirs. In other formats every
chunk or picture is decoded, which checks the checksums that it has.

Other files carry no checksum, so a changed value in one goes unnoticed; the report counts them.
The exit status is 1 if there is a problem.
"""

from __future__ import annotations

import argparse
import math
import os
import re
import threading
import zipfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import IO

from ..._base.checksum import crc32
from ..._base.errors import FormatError
from ..._data.fields import Field
from ..._data.samples import Samples
from ..._files import access
from ..._files.archives import split_member
from ..._files.formats import Summary, kind_of
from ..._files.formats.columns.container import KINDS as TABLE_KINDS
from ..._files.formats.columns.container import check_text
from ..._files.formats.containers import naming_errors
from ..._files.manifest import Array, Shard
from ..._files.objects import in_parallel
from ..._files.reading import default_memory
from ..._files.sources import Search
from ..._prepare.pictures import check_picture
from ..._prepare.survey import ARCHIVE_ERRORS, File, stored_files
from ..._prepare.writer.claim import Claim
from . import options, output

_READ_BYTES = 8 << 20
_READERS = 4
_COPY_AGAIN = re.compile(r"Copy (it|the file) again")
_BATCH_ELEMENTS = 1 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_source_arguments(parser, layout=False)
    parser.add_argument("--quick", action="store_true", help="check headers and sizes only")
    parser.add_argument(
        "--repair",
        action="store_true",
        help="first finish any set whose Writer was killed while publishing it",
    )
    output.add_json_argument(parser)


def _is_archive(file: File) -> bool:
    with access.open_file(file.path) as stream:
        return any(array["name"] for array in file.arrays) and stream.read(2) == b"PK"


def _damage_in_table(file: File) -> str:
    """Opening a table reads some columns whole. What it meets there is told from a refusal by its remedy."""
    problems = [each.problem for each in (file.variables or {}).values() if _COPY_AGAIN.search(each.problem)]
    return problems[0] if problems and kind_of(file.path) in TABLE_KINDS else ""


def _header_problem(file: File) -> str:
    if damage := _damage_in_table(file):
        return damage
    if len(file.arrays) == 1 and not file.arrays[0]["name"] and file.arrays[0]["problem"]:
        return f"{file.path}: {file.arrays[0]['problem']}"
    if file.listed is None:
        return ""
    array, shard = file.listed
    expected = [(array.dtype, (shard.rows, *array.row_shape), False, False)]
    if [(a["dtype"], a["shape"], a["fortran_order"], a["big_endian"]) for a in file.arrays] == expected:
        return ""
    return f"{file.path}: its header is not its manifest's {array.dtype} {expected[0][1]}; copy it again"


class _Checker:
    def __init__(self, advance: Callable[[int], object]) -> None:
        self.cancelled = threading.Event()
        self._advance = advance
        self._mutex = threading.Lock()

    def __call__(self, file: File) -> str:
        """How the file was checked. Sets its `problem`."""
        if split_member(file.path) and (way := self._check_members(file)):
            return way
        if file.variables is not None and kind_of(file.path) != "torch":  # That is a zip.
            return self._check_variables(file, [each for each in file.variables.values() if not each.problem])
        try:
            if file.listed is not None:
                self._check_shard(file, file.listed)
            elif file.variables or _is_archive(file):
                self._check_archive(file)
            else:
                self._count(file.size)
                return "size"
        except (OSError, *ARCHIVE_ERRORS) as error:
            failed = isinstance(error, OSError) and access.is_remote(file.path) and error.strerror
            file.problem = failed or f"{file.path}: {error}; copy it again"
        return "checksum"

    def _check_members(self, file: File) -> str:
        """Those of a zip, of which a Zarr store has many. Empty for a tar's, which have no checksum."""
        for path in stored_files(file.path):
            inside = split_member(path)
            if inside is None or (expected := inside[0].require(inside[1]).crc) is None:
                return ""
            try:
                with access.open_file(path) as stream:
                    crc = 0
                    while data := stream.read(_READ_BYTES):
                        crc = crc32(memoryview(data), crc)
                        self._count(len(data))
                if crc != expected:
                    file.problem = (
                        f"{path}: its checksum is {crc}, but its archive says {expected}; copy it again"
                    )
            except (OSError, *ARCHIVE_ERRORS) as error:
                file.problem = f"{path}: {error}; copy it again"
        return "checksum"

    def _check_variables(self, file: File, variables: list[Summary]) -> str:
        try:
            for variable in variables:
                if file.is_picture:
                    check_picture(file.path)
                elif variable.text in ("str", "json") and kind_of(file.path) in TABLE_KINDS:
                    with naming_errors(file.path, variable.name):
                        check_text(file.path, variable.name)
                elif variable.shape and 0 not in variable.shape:
                    self._decode(file.path, variable)
        except (OSError, FormatError) as error:
            file.problem = str(error)
        self._count(file.size)
        return "decoding" if any(variable.codecs for variable in variables) else "size"

    def _decode(self, path: str, variable: Summary) -> None:
        field = Field(variable.name or None, mode="L" if variable.text == "picture" else None)
        samples = Samples(path, field, unpack=False, io="pread")
        if variable.chunks or variable.codecs or field.mode:  # Of the others, opening has checked the size.
            rows = max(
                1,
                _BATCH_ELEMENTS
                // (math.prod(variable.shape[1:] if samples.varies else samples.types[0][1]) + 16),
            )
            for _ in samples.batches(
                1 if variable.text == "picture" else rows, threads=1, memory=default_memory() // _READERS
            ):
                self._count(0)

    def _count(self, size: int) -> None:
        if self.cancelled.is_set():
            raise CancelledError
        with self._mutex:
            self._advance(size)

    def _check_shard(self, file: File, listed: tuple[Array, Shard]) -> None:
        buffer, crc = memoryview(bytearray(min(_READ_BYTES, file.size))), 0
        with access.open_file(file.path) as stream:
            self._count(stream.seek(file.arrays[0]["offset"]))
            while size := stream.readinto(buffer):
                crc = crc32(buffer[:size], crc)
                self._count(size)
        if crc != listed[1].crc32:
            file.problem = (
                f"{file.path}: its checksum is {crc}, but its manifest says {listed[1].crc32}; copy it again"
            )

    def _check_archive(self, file: File) -> None:
        with access.open_file(file.path) as packed, zipfile.ZipFile(packed) as archive:
            # torch can be told to leave the checksums out.
            for member in (each for each in archive.infolist() if each.CRC or not file.variables):
                with archive.open(member) as stream:
                    self._read_through(stream)  # zipfile compares the checksum at the end.
                self._count(member.compress_size)
        for array in file.arrays:
            if "truncated" in array["problem"] or "malformed" in array["problem"]:
                file.problem = f"{file.path} (array {array['name']!r}): {array['problem']}"

    def _read_through(self, stream: IO[bytes]) -> None:
        while stream.read(_READ_BYTES):
            self._count(0)


def _repair(args: argparse.Namespace) -> list[str]:
    search = Search(options.raw_options(args))
    search.arrays(options.source_from(args.source))
    parts = [(folder, stem) for folder, sets in search.sets.items() for stem in sets.unfinished()]
    if remote := [folder for folder, _ in parts if access.is_remote(folder)]:
        raise ValueError(f"--repair cannot write to {remote[0]}; repair the set on disk, and upload it again")
    return [os.path.join(folder, stem) for folder, stem in parts if Claim(folder, stem).repair()]


def run(args: argparse.Namespace) -> int:
    output.check_json_target(args)
    if args.select:
        raise output.UsageError(
            "checksums are of whole files, so --select cannot apply; narrow SOURCE instead"
        )
    repaired = _repair(args) if args.repair else []
    survey = options.survey(args)
    for file in survey.files:
        file.problem = file.problem or _header_problem(file)
    sound = [] if args.quick else [file for file in survey.files if not file.problem]
    with output.progress("checksums", sum(file.size for file in sound)) as bar:
        checker = _Checker(bar.update)
        try:
            ways = Counter(in_parallel(checker, sound, _READERS))
        finally:
            checker.cancelled.set()
    problems = [*survey.problems, *(file.problem for file in survey.files if file.problem)]
    verdict = f"{len(problems)} problem(s)" if problems else "OK"
    total, summed, decoded = len(survey.files), ways["checksum"], ways["decoding"]
    unread = (each.problem for file in survey.files for each in (file.variables or {}).values() if each.name)
    survey.warnings += (
        f"not checked: {problem}" for problem in unread if problem and problem not in problems
    )
    lines = [
        *output.listed("repaired", repaired),
        *output.listed("warning", survey.warnings),
        *output.listed("problem", problems),
    ]
    lines.append(
        f"{verdict}: {total} file(s), {summed} checked by checksum"
        + (f", {decoded} by decoding" if decoded else "")
        + f" and {total - summed - decoded} by size only"
    )
    data = {
        "ok": not problems,
        "files": total,
        "checksummed": summed,
        "decoded": decoded,
        "repaired": repaired,
        "warnings": survey.warnings,
        "problems": problems,
    }
    output.report(args, data, "\n".join(lines))
    return 1 if problems else 0
