"""Every row of a source in stored order, in bounded memory even from compressed archives of any size."""

from __future__ import annotations

import itertools
import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from ... import _native
from ..._base.bfloat16 import BFLOAT16
from ..._base.errors import FormatError
from ..._data.fields import Field
from ..._data.samples import Samples
from ..._files import access
from ..._files.formats.kinds import is_described
from ..._files.formats.pictures import is_picture
from ..._files.member_arrays import describe_file
from ..._files.members import Members
from ..._files.raw import RawOptions
from ..survey import ARCHIVE_ERRORS
from .shuffle import Batch

_BATCH_BYTES = 8 << 20
_BOOKKEEPING_BYTES = 128  # What the core needs for each row in flight.


def _bytes_of(dtype: str, shape: Sequence[int]) -> int:
    return math.prod(shape) * (2 if dtype == "bfloat16" else np.dtype(dtype or "u1").itemsize)


def _inflate(path: str, arrays: Sequence[str], target: IO[bytes]) -> None:
    try:
        with (
            access.open_file(path) as file,
            zipfile.ZipFile(file) as packed,
            zipfile.ZipFile(target, "w") as stored,
        ):
            for name in dict.fromkeys(packed.namelist()):  # Of members with one name, the last is opened.
                # A structured member holds several arrays, named `member.field`.
                if not any(f"{array}.".startswith(name.removesuffix(".npy") + ".") for array in arrays):
                    continue
                with packed.open(name) as source, stored.open(name, "w", force_zip64=True) as member:
                    shutil.copyfileobj(source, member, 1 << 20)
    except ARCHIVE_ERRORS as error:
        raise FormatError(f"{path} is damaged ({error}); copy it again") from None
    target.flush()


def _aligned(streams: list[Iterator[Batch]]) -> Iterator[Batch]:
    """Joins streams of equal totals whose batches end at different rows."""
    pending = [next(stream, None) for stream in streams]
    while batches := [batch for batch in pending if batch is not None]:
        sizes = [len(next(iter(batch.values()))) for batch in batches]
        if len(batches) < len(streams):
            raise OSError("the source's files changed while they were read; run the command again")
        count = min(sizes)
        yield {name: array[:count] for batch in batches for name, array in batch.items()}
        pending = [
            next(stream, None) if size == count else {name: array[count:] for name, array in batch.items()}
            for stream, batch, size in zip(streams, batches, sizes)
        ]


class Reader:
    def __init__(self, samples: Samples, raw: RawOptions, *, memory: int, scratch: str) -> None:
        self._samples = samples
        self._raw = raw
        self._memory = memory
        self._scratch = scratch
        self.names = list(samples.structure) if isinstance(samples.structure, dict) else [None]

    def __iter__(self) -> Iterator[Batch]:
        is_placed = self._samples.source.opened.places is not None  # No array can then be read by itself.
        if is_placed or not any(array["compressed"] for array in self._samples.shards.arrays()):
            return self._read(self._samples, self.names, self._memory)
        groups = {key: self._names_under(key) for key in self._samples.files}
        streams = [self._read_group(key, names) for key, names in groups.items() if names]
        return ({name: batch[name] for name in self.names} for batch in _aligned(streams))

    def _names_under(self, key: str | None) -> list[str | None]:
        return [name for name in self.names if self._samples.source.key_of(name or "") == key]

    def _read(self, samples: Samples, names: list[str | None], memory: int) -> Iterator[Batch]:
        row_bytes = sum(_bytes_of(dtype, shape) + _BOOKKEEPING_BYTES for dtype, shape in samples.types)
        batch_size = max(1, min(_BATCH_BYTES, memory // 16) // row_bytes)
        for arrays in samples.batches(batch_size, threads=1, memory=memory):
            yield {
                name: array.view(BFLOAT16) if dtype == "bfloat16" else array
                for name, array, (dtype, _) in zip(names, arrays, samples.types)
            }

    def _read_group(self, key: str | None, names: list[str | None]) -> Iterator[Batch]:
        memory = self._memory // len(self._samples.files)
        source = self._samples.source
        options: dict[str, Any] = {
            "sample_axis": 0 if isinstance(source.request.sample_axis, str) else source.request.sample_axis,
            "io": "pread",
            **self._raw.arguments_for(key),
        }

        def describe(path: str) -> list[_native.FileArray]:
            return describe_file(path, source.raw[key])

        def read(paths: list[str]) -> Iterator[Batch]:
            fields = [Field(name) for name in names]
            samples = Samples(paths if key is None else {key: paths}, fields, **options)
            return self._read(samples, names, memory)

        def is_large(path: str) -> bool:
            packed = (array for array in describe(path) if array["compressed"])
            return sum(_bytes_of(array["dtype"], array["shape"]) for array in packed) > memory // 8

        def has_rows(path: str) -> bool:
            return any(array["shape"] and 0 not in array["shape"] for array in describe(path))

        paths = self._samples.files[key]
        if isinstance(paths, Members) or is_picture(paths[0]) or is_described(paths[0], source.raw[key]):
            places = [self.names.index(name) for name in names]
            yield from self._read(self._samples.of_fields(places), names, memory)
            return
        filled = paths if source.request.sample_axis is None else filter(has_rows, paths)
        for large, run in itertools.groupby(filled, is_large):
            if not large:
                yield from read(list(run))
                continue
            for path in run:  # One at a time, through a file that no kill can leave behind.
                with tempfile.TemporaryFile(dir=self._scratch) as stored:
                    _inflate(path, [array["name"] for array in describe(path)], stored)
                    yield from read([f"/proc/self/fd/{stored.fileno()}"])
