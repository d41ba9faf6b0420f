"""Bare token files, checked against a Megatron index that lies beside them."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterable

import numpy as np

from .._base.errors import FormatError
from . import access
from .formats.containers import naming_errors
from .formats.kinds import stem_of_piece
from .formats.megatron import Index, how_to_join, pieces_of, read_index
from .globs import Listings
from .paths import FileName
from .raw import Raw


def _index_of(folder: str, stem: str, listings: Listings) -> Index | None:
    if not listings.has_file(folder, f"{stem}.idx"):
        return None
    with naming_errors(path := os.path.join(folder, f"{stem}.idx")):
        return read_index(path)


def _require_type(path: str, stem: str, index: Index, raw: Raw) -> None:
    declared = index.dtype(access.size_of(path)).name
    alike = raw.dtype == declared or {raw.dtype, declared} in ({"int32", "uint32"}, {"int64", "uint64"})
    if not alike or raw.big_endian:
        raise FormatError(
            f"{path} holds {declared}, as {stem}.idx says, and raw_dtype is "
            f"{'big-endian ' * raw.big_endian}{raw.dtype}. Leave out raw_dtype, or give {declared!r}."
        )


def _holds_whole_rows(stem: str, raw: Raw | None) -> bool:
    if raw is None or raw.shape is None or raw.offset:
        return False
    row = math.prod(raw.shape) * np.dtype(raw.dtype).itemsize
    return all(
        access.size_of(os.path.join(os.path.dirname(stem), each)) % row == 0 for each in pieces_of(stem)
    )


def check_token_files(files: Iterable[FileName], raw: Raw | None, listings: Listings) -> None:
    if raw and raw.any_file:
        return
    checked = set()
    files = [file for file in files if ".bin" in file.name]
    with contextlib.suppress(PermissionError):
        access.find_ahead(file.path[:-4] + ".idx" for file in files if raw and file.name.endswith(".bin"))
    for file in files:
        own, whole = file.name.removesuffix(".bin"), stem_of_piece(file.name)
        if raw and own != file.name and (index := _index_of(file.folder, own, listings)):
            _require_type(file.path, own, index, raw)
        elif (
            whole and (file.folder, whole) not in checked and not listings.has_file(file.folder, f"{own}.idx")
        ):
            checked.add((file.folder, whole))
            if (index := _index_of(file.folder, whole, listings)) is None:
                continue
            if raw:
                _require_type(file.path, whole, index, raw)
            if not _holds_whole_rows(stem := os.path.join(file.folder, whole), raw):
                raise FormatError(
                    f"{file.path} is a piece of the tokens of {whole}.idx, cut at an arbitrary byte. "
                    f"{how_to_join(stem)}."
                )
